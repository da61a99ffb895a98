"""Real ndarrays in converted code.

One that the body makes from constants is traced from the start, since a traced value may be
written into it or any view of it later. One from outside stays real, so that NumPy folds the work
on it, unless the body writes to it: it is then an input of the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.reads import memory_of
from traceonce._frontend.capture.retracing import Hint, Retrace
from traceonce._frontend.python.state.conversion import active_conversion, trace_local
from traceonce._frontend.python.values.constants import concretize, is_constant
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, refusal, storage_of, wrap
from traceonce._frontend.tracer.write_barriers import WriteBarrier
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.types import DTYPES

_SUPPORTED = frozenset(DTYPES.values())
_MOST_PARTS = 64
_CAPTURED = (
    "this writes to an array that the function captured, and did not make. "
    "Pass that array as an argument, keep it in a to.Variable, or write to a copy"
)
_SHARED = (
    "this writes to an array of which a library holds or returned a view, which would miss the "
    "write. Use a copy"
)


class _LatestResult:
    """The result of the latest operation on real arrays, until `trace_result` has seen it."""

    def __init__(self) -> None:
        self.pending: tuple[Any, list[Any]] | None = None
        """The result, and the memory of the arrays that the operation was given."""


_latest = trace_local(_LatestResult)
_barriers = trace_local(dict[str, WriteBarrier])


def note_result(result: Any, given: Iterable[Any] = ()) -> Any:
    """Remember an operation's result for `trace_result`. Views of arrays `given` are not new."""
    if type(result) in (np.ndarray, tuple, list) or isinstance(result, tuple):
        older = [memory_of(x) for x in given if issubclass(type(x), np.ndarray)]
        _latest().pending = result, older
    return result


def trace_result(value: Any) -> Any:
    """The result of an operation, with new arrays traced and a constant number made concrete."""
    if active_conversion() is None:
        return value
    if type(value) is Tracer:
        is_number = kind_of(value) is not Kind.ARRAY
        return concretize(value, "") if is_number and is_constant(value) else value
    latest = _latest()
    if latest.pending is None or latest.pending[0] is not value:
        return value
    older, latest.pending = set(map(id, latest.pending[1])), None
    if type(value) is np.ndarray:
        return _adopt(value) if _is_new(value, older) else value
    if len(value) > _MOST_PARTS or not any(_is_new(part, older) for part in value):
        return value
    arrays = {id(part): part for part in value if _is_new(part, older)}
    traced = {address: _adopt(array) for address, array in arrays.items()}
    if len({id(memory_of(array)) for array in arrays.values()}) < len(arrays):
        for each in traced.values():
            WriteBarrier(_SHARED).protect(each)
    return nests.assemble(type(value), (), (traced.get(id(part), part) for part in value))


def _is_new(array: Any, older: set[int]) -> bool:
    if type(array) is not np.ndarray or array.dtype not in _SUPPORTED or not array.flags.writeable:
        return False
    memory, capture = memory_of(array), active_capture()
    is_outer = capture is not None and bool(capture.reads.arrays_behind(array))
    return bool(memory.flags.owndata) and id(memory) not in older and not is_outer


def _adopt(array: Any) -> Tracer:
    """A traced array in the place of a real one that nothing else refers to."""
    tracer = wrap(constant(array), Kind.ARRAY)
    storage_of(tracer).is_in_c_order = array.flags.c_contiguous
    return tracer


def protected_copy(array: Any) -> Any:
    """A traced copy of a real array, through which nothing may be written."""
    capture, known = active_capture(), _barriers()
    reason: str | Retrace = _CAPTURED
    for outer in capture.reads.arrays_behind(array)[:1] if capture else ():
        if capture and (Hint.INPUT, outer.source.label) not in capture.hints:
            reason = Retrace(Hint.INPUT, outer.source.label)
    if (barrier := known.get(str(reason))) is None:
        barrier = known[str(reason)] = WriteBarrier(reason)
    return barrier.protect(array)


def write_constants(array: Any, write: Callable[[], Any]) -> Any:
    """Write constants to a real array. An outer one has to become an input for that."""
    capture = active_capture()
    for outer in capture.reads.arrays_behind(array) if capture else ():
        assert capture is not None
        capture.require_hint(Hint.INPUT, outer.source.label)
        if capture.speculations:
            raise refusal(_CAPTURED)
        capture.impure_read(f"`{outer.source.label}`, which this writes to,", "Use a to.Variable")
    return write()


def are_constant(arguments: Any) -> bool:
    """Whether every traced value in a nest is the same in every call."""
    leaves = nests.flatten(arguments)[0]
    return all(is_constant(leaf) for leaf in leaves if isinstance(leaf, Tracer))


def call_on_values(function: Callable[..., Any], args: Any, kwargs: Any, why: str = "") -> Any:
    """Call a function on concrete copies of its traced arguments, and copy back its writes."""
    leaves, structure = nests.flatten((args, kwargs))
    traced = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tracer)}
    if not traced:
        return function(*args, **kwargs)
    values = {address: concretize(leaf, why) for address, leaf in traced.items()}
    args, kwargs = nests.unflatten(structure, (values.get(id(x), x) for x in leaves))
    result = function(*args, **kwargs)
    for address, leaf in traced.items():
        if kind_of(leaf) is Kind.ARRAY:
            if constant(values[address]) is not constant(concretize(leaf, why)):
                leaf[...] = values[address]
            if result is values[address]:
                result = leaf
            elif _may_keep(result, values[address]):
                WriteBarrier(_SHARED).protect(leaf)
    return result


def _may_keep(result: Any, array: Any) -> bool:
    """Whether a result may refer to an array's memory."""
    if isinstance(result, np.ndarray):
        return result.dtype.hasobject or np.may_share_memory(result, array)
    if isinstance(result, tuple | list):
        return any(_may_keep(part, array) for part in result)
    return not isinstance(result, int | float | complex | str | np.generic | None)
