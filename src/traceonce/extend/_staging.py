"""Running a library's own code, and the user's, in a trace."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ParamSpec, TypeVar

from numpy.typing import DTypeLike

from traceonce._errors import TraceError
from traceonce._frontend.tracer import recording as recordings
from traceonce._frontend.tracer.recording import active_recording, call_user, recording
from traceonce._frontend.tracer.tracer import node_of, supported_dtype
from traceonce._function.internal import internal_function
from traceonce._function.options import FunctionOptions
from traceonce._function.transient import run_staged
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.types import ArrayType
from traceonce._numpy.values import new_array, shape_of
from traceonce._user_code import adopt, is_ours

P = ParamSpec("P")
R = TypeVar("R")


def register_library(package: str) -> None:
    """Treat a top-level package as one of our own libraries. Call it first in its `__init__.py`.

    The user's code then calls it on traced values as it is, unconverted, and errors name the
    user's line. Its globals are taken not to change, except where it calls `guard`.
    """
    if not isinstance(package, str) or not package.isidentifier() or package == "__main__":
        raise ValueError(f"register_library takes a top-level package's name, not {package!r}")
    adopt(package)


def expect_trace(name: str) -> None:
    if not is_tracing():
        raise TraceError(f"{name} works only while tracing. Use it under extend.stage")


def is_tracing() -> bool:
    """Whether this thread is tracing a function."""
    return active_recording() is not None


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of the user's. In a trace it is converted, and what it reads is guarded."""
    return call_user(function, *args, **kwargs)


def stage(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`body(*args, **kwargs)`, as part of the running trace, or else as compiled code.

    The body is converted unless it is a registered library's. It is known by its code and by what
    it captures, so a fresh lambda finds earlier traces.
    """
    if is_tracing() and is_ours(getattr(body, "__module__", None)):
        return run_staged(body, *args, **kwargs)  # The user's call of the library has guarded all.
    return run_staged(call_user, body, *args, **kwargs)


def compiled(
    body: Callable[P, R],
    input_signature: Sequence[Any] | None = None,
    *,
    jit_compile: bool = True,
) -> Callable[P, R]:
    """`to.function` for a library's own code: it never falls back, runs eagerly or warns.

    The body is converted unless it is a registered library's. What a function among its arguments
    captures is data, so a new closure costs no trace.
    """
    signature = None if input_signature is None else tuple(input_signature)
    return internal_function(
        body, FunctionOptions(signature, jit_compile, device=None), lifts_closures=True
    )


def init_scope() -> AbstractContextManager[None]:
    """A block for work that later calls skip, such as making weights. It costs no second trace."""
    return recordings.setting_up()


@contextmanager
def without_effects() -> Iterator[None]:
    """A block of a trace whose prints, checks, draws and writes to arrays are left out."""
    expect_trace("without_effects")
    with recording().writes.watching(alone=True) as before:
        try:
            yield
        finally:
            for storage, node in before.items():
                storage.node = node


@contextmanager
def restoring_modules() -> Iterator[None]:
    """A block of a trace, after which modules lose the weights that `to.flatten` gave them in it.

    So a function that loads a network from a vector, and then calls it, has no effect.
    """
    expect_trace("restoring_modules")
    record = recording()
    with record.writes.watching() as before:
        try:
            yield
        finally:
            for slot in record.variables.slots:
                if slot.is_loaded and slot.storage in before:
                    slot.storage.node = before[slot.storage]


def placeholder(shape: Any, dtype: DTypeLike) -> Any:
    """A traced array with no value, for finding out shapes. No result may depend on it."""
    expect_trace("placeholder")
    return new_array(Parameter(ArrayType(supported_dtype(dtype), shape_of(shape)))())


def is_repeated(value: Any) -> bool:
    """Whether a map or a scan of the user's is being traced, whose rows all have this value."""
    if not is_tracing() or not recording().maps:
        return False
    varying = {node.scope for node in ancestors([node_of(value)]) if isinstance(node.op, Parameter)}
    return not varying.issuperset(recording().maps)


def depends_on(value: Any, *others: Any) -> bool:
    """Whether a traced value is computed from any of some others."""
    expect_trace("depends_on")
    return not set(map(node_of, others)).isdisjoint(ancestors([node_of(value)]))
