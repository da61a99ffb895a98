"""`checkpoint`: a function whose intermediate values reverse mode recomputes.

The function is traced in the open, like any other code, so its effects, writes and Python values
need no care. Its pure work is then copied into a branch that is always taken.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from traceonce._api.inputs import expect_callable
from traceonce._frontend.tracer.nests import flatten
from traceonce._frontend.tracer.recording import active_recording, call_user, recording
from traceonce._frontend.tracer.tracer import Tracer, storage_of
from traceonce._ir.graph.sizes import next_serial
from traceonce._ir.graph.types import is_inexact
from traceonce._passes.autodiff.rematerialization import rematerialized

P = ParamSpec("P")
R = TypeVar("R")


def checkpoint(fn: Callable[P, R]) -> Callable[P, R]:
    """The same function, of which reverse mode stores only the inputs and recomputes the rest.

    Its effects and random draws happen once. Long loops need none: they are checkpointed anyway.
    """
    expect_callable(fn=fn)

    @functools.wraps(fn, updated=())
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if active_recording() is None:
            return fn(*args, **kwargs)
        start = next_serial()
        with recording().writes.watching() as written:
            value = call_user(fn, *args, **kwargs)
        returned = (storage_of(leaf) for leaf in flatten(value)[0] if isinstance(leaf, Tracer))
        arrays = [each for each in dict.fromkeys([*returned, *written]) if each.scope.is_visible]
        floats = [each for each in arrays if is_inexact(each.node.dtype)]
        copies = rematerialized([each.node for each in floats], start)
        for storage in floats:  # The values are equal, so this is no write.
            storage.node = copies.get(storage.node, storage.node)
        return value

    return checkpointed
