"""The arguments of the decorator."""

from typing import Any, NamedTuple


class FunctionOptions(NamedTuple):
    """The keywords of `to.function`. Pickles hold them by position, so a new one goes last."""

    input_signature: tuple[Any, ...] | None = None
    jit_compile: bool = True
    autograph: bool = True
    reduce_retracing: bool = True
    strict: bool = False
