"""`print`, `check` and `numpy_function`: effects that happen in every call, in program order."""

from __future__ import annotations

import builtins
import itertools
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TextIO

import numpy as np

from traceonce._api.inputs import expect_callable
from traceonce._errors import CheckError
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.control.stage import as_extent, emit_effect
from traceonce._frontend.tracer.nests import flatten, flatten_like, map_leaves, unflatten
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable, Proxy
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    kind_of,
    node_of,
    refusal,
    supported_dtype,
    wrap,
)
from traceonce._ir.graph.core_ops import as_size, constant, literal, results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, SIZE, ArrayType, DType, as_dtype
from traceonce._ir.ops.effects.callbacks import (
    FORMS,
    STREAMS,
    Callback,
    Print,
    PureCallback,
    as_promised,
)
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._ir.ops.reductions import reduce
from traceonce._state.array_box import snapshots
from traceonce._state.module_contents import ModuleContents
from traceonce._state.transactions import reading_uncommitted

_FORM_OF = {Kind.ARRAY: "array", Kind.SCALAR: "scalar", Kind.PYTHON: "python"}
_FIELD = re.compile("\0(str|repr) (\\d+)\0")


class _PrintField:
    """A placeholder for a traced value, while Python formats the nest around it."""

    def __init__(self, number: int) -> None:
        self._number = number

    def __str__(self) -> str:
        return f"\0str {self._number}\0"

    def __repr__(self) -> str:
        return f"\0repr {self._number}\0"


def print(*values: Any, sep: str = " ", end: str = "\n", file: TextIO | None = None) -> None:
    """Python's `print`, each time that the function runs. `file` is a standard stream."""
    values = snapshots(values)
    if active_recording() is None:
        builtins.print(*values, sep=sep, end=end, file=file)
        return
    streams = {None: "stdout"} | {getattr(sys, name): name for name in STREAMS}
    if file not in streams:
        raise refusal("to.print writes to sys.stdout or sys.stderr. Use to.numpy_function")
    traced: list[Tracer] = []

    def field(leaf: Any) -> Any:
        if not isinstance(leaf, Tracer):
            return leaf
        traced.append(leaf)
        return _PrintField(len(traced) - 1)

    parts = _FIELD.split(sep.join(str(map_leaves(field, value)) for value in values) + end)
    shown = [traced[int(number)] for number in parts[2::3]]
    forms = tuple(_FORM_OF[kind_of(value)] for value in shown)
    emit_effect(
        Print(tuple(parts[::3]), forms, tuple(parts[1::3]), streams[file]), *map(node_of, shown)
    )


def check(cond: Any, message: str) -> None:
    """Raise `CheckError` with `message` unless every element of `cond` is true."""
    if not isinstance(message, str):
        raise TypeError(f"the message must be a string, not a {type(message).__name__}")
    if active_recording() is None:
        if not np.all(cond):
            raise CheckError(message)
        return
    node = convert(node_of(cond), BOOL)
    if literal(node) is not True:
        emit_effect(Require(CheckError, message), reduce(node, "multiply", range(node.rank)))


def numpy_function(fn: Callable[..., Any], args: Sequence[Any], result_spec: Any) -> Any:
    """Call `fn(*args)` in Python, on copies of the real values, each time that the function runs.

    `result_spec` is a nest like the result. Each leaf is a `TensorSpec`, an array whose dtype and
    shape the result has, or a dtype for a scalar. It is None if there is no result.
    """
    expect_callable(fn=fn)
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple or a list, not a {type(args).__name__}")
    call = _PythonCall(fn, args, result_spec)
    if active_recording() is None:
        arrays: list[Any] = call()
        return unflatten(call.structure, (array if array.ndim else array[()] for array in arrays))
    nodes = call.stage()
    return unflatten(
        call.structure, (wrap(n, Kind.ARRAY if n.rank else Kind.SCALAR) for n in nodes)
    )


class _PythonCall:
    """One `numpy_function` call. Given the values of its traced inputs, it gives checked arrays."""

    _has_proxies = False
    """A pickle from release 0.1.0 lacks it."""

    def __init__(self, fn: Callable[..., Any], args: Sequence[Any], result_spec: Any) -> None:
        self._fn, self._label = fn, getattr(fn, "__name__", type(fn).__name__)
        is_tracing = active_recording() is not None
        leaves, self._layout = flatten(snapshots(tuple(args)) if is_tracing else tuple(args))
        self._has_proxies = self._layout.has_proxies
        if self._has_proxies:
            given = _map_proxies(lambda x: x._for_callback(), unflatten(self._layout, leaves))
            leaves, self._layout = flatten(given)
        traced = {at: x for at, x in enumerate(leaves) if is_tracing and isinstance(x, Tracer)}
        self._pending = _assigned_within_reach(fn)
        self._inputs = [*map(node_of, traced.values()), *(node for _, node in self._pending)]
        self._forms = {at: FORMS[_FORM_OF[kind_of(leaf)]] for at, leaf in traced.items()}
        self._fixed = {at: _copy(leaf) for at, leaf in enumerate(leaves) if at not in traced}
        specs, self.structure = flatten(result_spec, lambda part: hasattr(part, "shape"))
        self._names = self.structure.paths("the result")
        self._specs = list(map(_result_type, specs))
        self._waiting: dict[int, list[Any]] = {}
        """By ticket, the results whose sizes `_begin` has reported, until they are fetched."""
        self._tickets = itertools.count()

    def __call__(self, *arrays: Any) -> list[Any]:
        leaves = {at: _copy(leaf) for at, leaf in self._fixed.items()}
        leaves |= {at: form(x) for (at, form), x in zip(self._forms.items(), arrays, strict=False)}
        with reading_uncommitted(
            (variable for variable, _ in self._pending), arrays[len(self._forms) :]
        ):
            args = unflatten(self._layout, (leaves[at] for at in sorted(leaves)))
            if self._has_proxies:
                args = _map_proxies(lambda x: x._in_callback(), args)
            returned = self._fn(*args)
            returned = map_leaves(_copy, returned) if self._pending and self._specs else returned
        if not self._specs:
            return []
        values = flatten_like(self.structure, returned, f"the result of {self._label}")
        checked = []
        named: dict[str, int] = {}
        for value, (dtype, shape), name in zip(values, self._specs, self._names, strict=True):
            for size, actual in zip(shape, np.shape(value), strict=False):
                if isinstance(size, str):
                    named.setdefault(size, actual)
            known = tuple(size if isinstance(size, int) else named.get(size) for size in shape)
            what = f"{name} of to.numpy_function({self._label})"
            checked.append(as_promised(value, dtype, known, what))
        return checked

    def stage(self) -> list[Node]:
        """Add the call to the trace, and give the nodes of its results."""
        shapes = [shape for _, shape in self._specs]
        unknown = [size for shape in shapes for size in shape if isinstance(size, str | None)]
        if not unknown:
            is_pure = recording().has_pure_callbacks
            return self._callback(self, shapes, *self._inputs, is_pure=is_pure)
        # Results need their sizes before they exist, so a first callback reports those.
        ranks = sum(map(len, shapes))
        types, names = (SIZE,) * (1 + ranks), ("a size",) * (1 + ranks)
        ticket, *found = emit_effect(
            Callback(self._begin, self._label, names, types), *self._inputs
        )
        reported = iter(found)
        named: dict[str, Size] = {}

        def settle(size: Any, node: Node) -> Size:
            if isinstance(size, str):
                return named.setdefault(size, as_extent(node))
            return as_extent(node) if size is None else size

        shapes = [tuple(settle(size, next(reported)) for size in shape) for shape in shapes]
        return self._callback(lambda number: self._waiting.pop(int(number)), shapes, ticket)

    def __getstate__(self) -> dict[str, Any]:
        """Without the nodes and symbolic sizes, which only `stage` needs."""
        specs = [
            (dtype, tuple(size if isinstance(size, int | str) else None for size in shape))
            for dtype, shape in self._specs
        ]
        pending = [(holder, None) for holder, _ in self._pending]
        tickets = iter(range(2**62))  # From Python 3.14, `itertools.count` does not pickle.
        changes = {"_inputs": [], "_pending": pending, "_specs": specs, "_tickets": tickets}
        return vars(self) | changes

    def _begin(self, *arrays: Any) -> list[int]:
        """Make the call and keep its results. Give a ticket for them, and then their sizes."""
        ticket = next(self._tickets)
        self._waiting[ticket] = checked = self(*arrays)
        return [ticket, *(size for array in checked for size in array.shape)]

    def _callback(
        self, function: Callable[..., Any], shapes: Any, *inputs: Node, is_pure: bool = False
    ) -> list[Node]:
        types = (ArrayType(spec[0], shape) for spec, shape in zip(self._specs, shapes, strict=True))
        fields = function, self._label, tuple(self._names), tuple(types)
        if is_pure:
            return results(PureCallback(*fields)(constant(True), *inputs))[1:]
        return emit_effect(Callback(*fields), *inputs)


def _assigned_within_reach(fn: Callable[..., Any]) -> list[tuple[BaseVariable, Node]]:
    """The variables that a callback may read and that the trace has assigned, with their values."""
    record = active_recording()
    slots = [slot for slot in record.variables.slots if slot.is_assigned] if record else []
    if not record or not slots:
        return []
    reached = list(ReachableSet([(fn, "fn")], by_name=True).objects.values())
    held = [
        x
        for each in reached
        if isinstance(each, BaseModule)
        for x in ModuleContents(each).variables
    ]
    ids = set(map(id, reached + held))
    variables = [x for slot in slots if (x := slot.variable()) is not None and id(x) in ids]
    return [(variable, record.variables.contents(variable)) for variable in variables]


def _map_proxies(function: Callable[[Proxy], Any], nest: Any) -> Any:
    leaves, structure = flatten(nest, lambda part: isinstance(part, Proxy))
    return unflatten(structure, (function(x) if isinstance(x, Proxy) else x for x in leaves))


def _copy(leaf: Any) -> Any:
    if isinstance(leaf, BaseVariable):
        return np.array(leaf)  # No tape can follow what the callback does with it.
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _result_type(spec: Any) -> tuple[DType, tuple[Any, ...]]:
    """The dtype in a leaf of `result_spec`, and for each axis a size, a name or None."""
    is_dtype = isinstance(spec, type | str | np.dtype)
    shape = () if is_dtype else spec.shape
    return supported_dtype(as_dtype(spec if is_dtype else spec.dtype)), tuple(
        as_size(node_of(size)) if isinstance(size, Tracer) else size for size in shape
    )
