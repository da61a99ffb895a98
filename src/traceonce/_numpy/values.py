"""From the arguments of NumPy's functions to nodes and sizes, and from nodes back to results."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.tracer import (
    PYTHON_DTYPES,
    Kind,
    Tracer,
    holds_tracer,
    kind_of,
    node_of,
    own_dtype,
    refusal,
    storage_of,
    supported_dtype,
    views_between,
    wrap,
    write,
)
from traceonce._frontend.tracer.views import Diagonal, Transposed
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, constant, from_size, literal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import BOOL, FLOAT64, INT64, STRING, DType
from traceonce._ir.ops.elementwise import (
    Extent,
    Fresh,
    Require,
    common_shape,
    convert,
    equal,
    where,
)
from traceonce._ir.ops.shaping import broadcast, broadcast_together, conform, reshape


def _numpys_sentinel() -> object:
    """NumPy's `<no value>`, which has no public name, or an object of our own in its absence."""
    try:
        default = inspect.signature(np.diff).parameters["prepend"].default
    except (KeyError, ValueError):
        return object()
    return object() if default is None else default


MISSING: Any = _numpys_sentinel()
"""The default of keywords where None has a meaning. NumPy's wrappers pass the same object."""
_FORTRAN = np.empty((2, 2), order="F")


def error(kind: type[Exception], message: str) -> Exception:
    """An exception whose message ends with the user's line."""
    return kind(located(message, user_line()))


def as_array(value: Any) -> Any:
    """`np.asarray`, with a traced result."""
    if isinstance(value, Tracer) and kind_of(value) is Kind.ARRAY:
        return value
    return wrap(node_of(value), Kind.ARRAY)


def new_array(node: Node, like: Iterable[Any] = ()) -> Any:
    """A fresh array. NumPy would lay it out in memory after the arrays that it is `like`."""
    tracer = wrap(node, Kind.ARRAY)
    if node.rank > 1 and not all(map(is_in_c_order, like)):
        storage_of(tracer).is_in_c_order = False
    return tracer


def result(node: Node, like: Iterable[Any] = ()) -> Any:
    """A fresh array, or a NumPy scalar if it has no axes."""
    return new_array(node, like) if node.rank else wrap(node, Kind.SCALAR)


def layout_for(order: str | None, *sources: Any) -> tuple[Any, ...]:
    """The `like` argument of `new_array` for an `order` keyword."""
    return {"C": (), "F": (_FORTRAN,)}.get(order or "K", sources)


def is_in_c_order(value: Any) -> bool:
    """Whether an array's strides are known to shrink from each axis to the next."""
    if not isinstance(value, Tracer):
        return not (isinstance(value, np.ndarray) and value.flags.fnc)
    views = views_between(value) or ()
    is_permuted = any(isinstance(view, Transposed | Diagonal) for view in views)
    if storage_of(value).is_in_c_order and not is_permuted:
        return True
    return sum(size != 1 for size in node_of(value).shape) < 2


def writable(target: Any) -> Tracer:
    """The target of a write, which must be a traced array."""
    if isinstance(target, Tracer):
        if kind_of(target) is Kind.ARRAY:
            return target
    elif isinstance(target, np.ndarray):
        raise refusal(
            "a traced value cannot be written into a plain ndarray. Pass the array as an argument, "
            "make it with np.zeros_like of a traced array, or write `a = a + b` for `a += b`"
        )
    raise error(TypeError, f"only an array can be written to, not a {target.__class__.__name__}")


def result_or_out(node: Node, out: Any, like: Iterable[Any] = (), casting: Any = "unsafe") -> Any:
    """A function's result: a new value, or written into `out`, which must have just its shape."""
    if out is None:
        return result(node, like)
    old = node_of(writable(out))
    check_cast(node.dtype, old.dtype, casting)
    if node.rank != old.rank:
        raise error(ValueError, f"`out` has {old.rank} dimensions, and the result has {node.rank}")
    write(out, conform(convert(node, old.dtype), old.shape, "the result must fit `out`"))
    return out


def overwrite(target: Any, node: Node, mask: Any = True) -> None:
    """Broadcast a node over an array, wherever the mask is true."""
    old = node_of(writable(target))
    node = broadcast_to(convert(node, old.dtype), old.shape)
    write(target, node if mask is True else where(mask_for(mask, old.shape), node, old))


def mask_for(mask: Any, shape: Shape) -> Node:
    """The `where` keyword of a ufunc."""
    node = node_of(mask)
    if isinstance(mask, np.ndarray):
        check_cast(node.dtype, BOOL, "safe")
    return broadcast_to(convert(node, BOOL), shape)


def broadcast_to(node: Node, shape: Shape) -> Node:
    """`np.broadcast_to` for a node."""
    if node.rank > len(shape):
        message = f"could not broadcast an array with {node.rank} dimensions into {len(shape)}"
        raise error(ValueError, message)
    return broadcast(node, shape)


def joint_shape(*nodes: Node) -> Shape:
    """The shape that some arrays broadcast to."""
    return common_shape(where, broadcast_together(*nodes))


def broadcast_assigned(node: Node, shape: Shape) -> Node:
    """Broadcast as assignment does, which also drops leading axes of size 1."""
    if (extra := node.rank - len(shape)) > 0:
        kept = node.shape[extra:]
        what = "could not broadcast the assigned array"
        node = reshape(conform(node, (1,) * extra + kept, what), kept)
    return broadcast(node, shape)


def as_objects(node: Node) -> Node:
    """`astype(object)`: the same strings, which no longer have a fixed width."""
    return Fresh()(convert(node, STRING))


def check_cast(source: DType, target: DType, casting: Any) -> None:
    if source != target and not np.can_cast(source, target, casting):
        message = f"Cannot cast from {source!r} to {target!r} according to the rule {casting!r}"
        raise error(TypeError, message)


def promotion_type(value: Any) -> Any:
    """A value's dtype, or its class for a Python number, which has none of its own."""
    cls = value.__class__
    if cls is float or cls is int or cls is complex:
        return cls
    if isinstance(value, Tracer):
        return own_dtype(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OSUT":
        return supported_dtype(value.dtype)
    return node_of(value).dtype


def common_dtype(*values: Any) -> DType:
    types = set(map(promotion_type, values))
    return np.result_type(*(each() if isinstance(each, type) else each for each in types))


def cast(value: Any, dtype: DType, *, is_element: bool = False) -> Node:
    """A value in a dtype. As in NumPy, a Python number must fit, and anything else wraps around.

    So must a NumPy scalar, if it `is_element` of a signed array: assigned by a basic index.
    """
    must_fit = is_element and dtype.kind == "i"
    if must_fit and isinstance(value, np.integer | np.floating):
        value = value.item()
    if not isinstance(value, Tracer):
        is_python = type(value) in PYTHON_DTYPES or isinstance(value, list | tuple)
        if is_python and not holds_tracer(value):
            return constant(value, dtype)
        return convert(node_of(value), dtype)
    node = node_of(value)
    if value.__class__ is complex and dtype.kind not in "bc":
        raise error(TypeError, f"a Python complex cannot be converted to {dtype}. Use its .real")
    must_fit = kind_of(value) is Kind.PYTHON or (must_fit and kind_of(value) is Kind.SCALAR)
    if must_fit and dtype.kind in "iu" and not np.can_cast(node.dtype, dtype):
        limits = np.iinfo(dtype)
        if node.dtype.kind == "f":
            node = convert(node, FLOAT64)
            node = require(
                node, equal(node, node), ValueError, "cannot convert float NaN to integer"
            )
            fits = (node - float(limits.min) > -1) & (node < float(limits.max + 1))
            node = require(node, fits, OverflowError, f"Python float out of bounds for {dtype}")
        elif node.dtype.kind in "iu":
            own = np.iinfo(node.dtype)
            fits = (node >= max(limits.min, own.min)) & (node <= min(limits.max, own.max))
            message = f"Python integer {{}} out of bounds for {dtype}"
            node = require(node, fits, OverflowError, message, convert(node, INT64))
    return convert(node, dtype)


def require(
    node: Node, condition: Node | bool, kind: type[Exception], message: str, *details: Node
) -> Node:
    """The same node, which raises unless the condition holds: while tracing, if that is known."""
    if isinstance(condition, Node):
        if node.rank and not any(each.rank for each in (condition, *details)):
            # On its own, the check is made even for no elements, and ahead of checks on sizes.
            condition = Require(kind, message)(condition, condition, *details)
        return Require(kind, message)(node, condition, *details)
    if not condition:
        raise error(kind, message.format(*map(literal, details)))
    return node


def at_least(size: Size, bound: Size) -> Node | bool:
    """Whether `size >= bound`: a bool if that can be proved or disproved."""
    if sizes.is_nonnegative(size - bound):
        return True
    return not sizes.is_nonnegative(bound - size - 1) and from_size(size) >= from_size(bound)


def same_size(first: Size, second: Size) -> Node | bool:
    """Whether two sizes are equal: a bool if that can be proved or disproved."""
    gap = first - second
    return gap == 0 if isinstance(gap, int) else equal(from_size(first), from_size(second))


def size_of(value: Any) -> Size:
    """An integer argument, which may be traced, as a size."""
    if not isinstance(value := snapshot(value), Tracer):
        return operator.index(value)
    node = node_of(value)
    if node.rank or node.dtype.kind in "fc":
        raise error(TypeError, f"{value!r} cannot be interpreted as an integer")
    return as_size(convert(node, INT64))


def extent(size: Size) -> Size:
    """A size, checked not to be negative so that it can be the length of an axis."""
    if isinstance(size, int) and size < 0:
        raise error(ValueError, "negative dimensions are not allowed")
    return size if sizes.is_nonnegative(size) else as_size(Extent()(from_size(size)))


def sizes_of(shape: Any) -> Shape:
    """An integer or a sequence of them, as a tuple of sizes."""
    is_sequence = node_of(shape).rank if isinstance(shape, Tracer) else np.iterable(shape)
    return tuple(map(size_of, shape)) if is_sequence else (size_of(shape),)


def shape_of(shape: Any) -> Shape:
    return tuple(map(extent, sizes_of(shape)))


def python_int(size: Size) -> Any:
    """A size as the user sees it: an int, or a traced Python int."""
    return size if isinstance(size, int) else wrap(from_size(size), Kind.PYTHON)


def axis_of(axis: Any, rank: int) -> int:
    return normalize_axis_index(operator.index(axis), rank)


def axes_of(axis: Any, rank: int) -> tuple[int, ...]:
    """An `axis` argument as a tuple of axes. None stands for all."""
    return tuple(range(rank)) if axis is None else normalize_axis_tuple(axis, rank)


def flat(node: Node) -> Node:
    return reshape(node, (sizes.product(node.shape),))


def node_and_axis(node: Node, axis: Any) -> tuple[Node, int]:
    """An array and one of its axes, for the functions that flatten it when the axis is None."""
    if axis is None or not node.rank:
        return flat(node), axis_of(axis or 0, 1)
    return node, axis_of(axis, node.rank)


def promoted(values: Sequence[Any], dtype: Any = None, casting: Any = "same_kind") -> list[Node]:
    """The values as nodes of one dtype: their common one, or else `dtype`."""
    nodes = [node_of(value) for value in values]
    common = np.result_type(*(n.dtype for n in nodes)) if dtype is None else supported_dtype(dtype)
    for node in nodes:
        check_cast(node.dtype, common, casting)
    return [convert(node, common) for node in nodes]
