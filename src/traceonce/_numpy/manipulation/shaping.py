"""Functions that give another view of an array, and the attributes that describe one."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    become_view,
    kind_of,
    node_of,
    own_dtype,
    refusal,
    storage_of,
    strides_of,
    view_of,
)
from traceonce._frontend.tracer.views import (
    Broadcasted,
    Reshaped,
    Squeezed,
    Transposed,
    View,
    axis_groups,
)
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, not_for_strings
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.ops import shaping as ops
from traceonce._numpy.registry import attribute, implements, settable
from traceonce._numpy.values import (
    as_array,
    axes_of,
    axis_of,
    broadcast_to,
    error,
    extent,
    joint_shape,
    new_array,
    python_int,
    same_size,
    shape_of,
    sizes_of,
)


@attribute("shape")
@implements(np.shape)
def _shape(a: Any) -> tuple[Any, ...]:
    return tuple(map(python_int, node_of(a).shape))


@attribute("ndim")
@implements(np.ndim)
def _ndim(a: Any) -> int:
    return node_of(a).rank


@attribute("size")
@implements(np.size)
def _size(a: Any, axis: Any = None) -> Any:
    shape = node_of(a).shape
    return python_int(sizes.product(shape[each] for each in axes_of(axis, len(shape))))


@attribute("itemsize")
def _item_size(a: Any) -> int:
    if a.dtype.hasobject:  # A traced string has no fixed width.
        raise not_for_strings("itemsize")
    return int(a.dtype.itemsize)


attribute("dtype")(own_dtype)
attribute("nbytes")(lambda self: self.size * self.itemsize)
implements(np.iterable)(lambda y: not isinstance(y, Tracer) or node_of(y).rank > 0)
attribute("device")(lambda self: "cpu")


settable("shape", lambda self, shape: become_view(self, lambda array: array.reshape(shape)))


def _viewed(a: Any, view: View) -> Any:
    """A view of an array. A NumPy scalar stays one for as long as it has no axes."""
    viewed = view_of(as_array(a), view)
    return a if kind_of(a) is Kind.SCALAR and not node_of(viewed).rank else viewed


def reshaped(a: Any, shape: Shape) -> Any:
    """A view where NumPy gives one, and a copy where it copies."""
    return _view_or_copy(a, shape, _needs_no_copy(as_array(a), shape))


def _view_or_copy(a: Any, shape: Shape, is_view: Node | bool | None) -> Any:
    """A view or a copy. If that is not known yet, a copy that refuses writes which would differ."""
    if is_view is True:
        return _viewed(a, Reshaped(shape))
    array = as_array(a)
    copy = new_array(ops.reshape(node_of(array), shape))
    if is_view is not False:
        when = constant(True) if is_view is None else is_view
        recording().aliases.add(storage_of(array), storage_of(copy), Alias(when, is_whole=False))
    return copy


def _needs_no_copy(array: Tracer, shape: Shape) -> Node | bool | None:
    """Whether the axes that a reshape merges follow one another in memory. None if unknown."""
    old = node_of(array).shape
    merged = [pair for run, _ in axis_groups(old, shape) for pair in itertools.pairwise(run)]
    if not merged:
        return True
    if (strides := strides_of(array)) is None:
        return None
    conditions: list[Node] = []
    for outer, inner in merged:
        if strides[outer] != strides[inner] * old[inner]:
            ways = [same_size(strides[outer], strides[inner] * old[inner])]
            ways += [same_size(old[axis], 1) for axis in (outer, inner)]
            if not (open_ways := [way for way in ways if isinstance(way, Node)]):
                return False
            conditions.append(functools.reduce(operator.or_, open_ways))
    return functools.reduce(operator.and_, conditions) if conditions else True


def _resolved(old: Shape, new: Shape) -> Shape:
    """A requested shape, with its -1 replaced by the size that it stands for."""
    unknown = [at for at, size in enumerate(new) if isinstance(size, int) and size < 0]
    if len(unknown) > 1:
        raise error(ValueError, "can only specify one unknown dimension")
    new = tuple(1 if at in unknown else extent(size) for at, size in enumerate(new))
    if not unknown:
        return new
    if 0 in new:
        raise error(ValueError, "cannot reshape an array into a shape with both 0 and -1")
    # Cancelling equal sizes keeps the result a polynomial, and so provably right.
    left: list[Size] = list(old)
    divisor: Size = 1
    for size in new:
        if size in left:
            left.remove(size)
        else:
            divisor = divisor * size
    total = sizes.product(left)
    return ops.with_item(new, unknown[0], total // sizes.maximum(divisor, 1))


def _in_order(a: Any, order: Any, function: Callable[[Any], Any]) -> Any:
    if order not in ("C", "F", None):
        raise refusal(f"order={order!r} depends on the layout in memory. Use 'C' or 'F'")
    return function(as_array(a).T).T if order == "F" else function(a)


@implements(np.reshape)
def _reshape(a: Any, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    new = _resolved(node_of(a).shape, sizes_of(shape))[:: -1 if order == "F" else 1]
    viewed = _in_order(a, order, lambda each: reshaped(each, new))
    if copy is False and storage_of(viewed) is not storage_of(a):
        raise refusal("reshape with copy=False may need a copy here. Leave the keyword out")
    return viewed.copy() if copy else viewed


@implements(method="reshape")
def _reshape_method(self: Any, *shape: Any, order: Any = "C", copy: bool | None = None) -> Any:
    return _reshape(self, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements(np.ravel, method="ravel")
def _ravel(a: Any, order: Any = "C") -> Any:
    return _in_order(a, order, _packed_vector)


def _packed_vector(a: Any) -> Any:
    """A contiguous vector. Unlike `reshape`, `ravel` copies an array that has gaps."""
    vector = reshaped(a, (sizes.product(node_of(a).shape),))
    shape, strides = node_of(vector).shape, strides_of(vector)
    if strides == (1,) or shape == (1,):
        return vector
    return _view_or_copy(vector, shape, None if strides is None else same_size(strides[0], 1))


@implements(method="flatten")
def _flatten(self: Any, order: Any = "C") -> Any:
    return _ravel(self, order).copy()


@attribute("T")
@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> Any:
    rank = node_of(a).rank
    order = tuple(reversed(range(rank))) if axes is None else axes_of(axes, rank)
    if len(order) != rank:
        raise error(ValueError, "axes don't match array")
    return _viewed(a, Transposed(order))


@implements(method="transpose")
def _transpose_method(self: Any, *axes: Any) -> Any:
    return _transpose(self, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def _swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    order = list(range(np.ndim(a)))
    first, second = axis_of(axis1, len(order)), axis_of(axis2, len(order))
    order[first], order[second] = second, first
    return _transpose(a, order)


@attribute("mT")
@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Any) -> Any:
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    rank = np.ndim(a)
    sources, destinations = axes_of(source, rank), axes_of(destination, rank)
    if len(sources) != len(destinations):
        raise error(ValueError, "`source` and `destination` must have the same number of elements")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(rank) if axis not in sources)
    return _transpose(a, [moved[at] if at in moved else next(others) for at in range(rank)])


@implements(np.squeeze, method="squeeze")
def _squeeze(a: Any, axis: Any = None) -> Any:
    shape = node_of(a).shape
    if axis is None:  # The rank depends on the sizes, so the trace does too.
        axis = [at for at, size in enumerate(shape) if python_int(size) == 1]
    axes = axes_of(axis, len(shape))
    kept = tuple(size for at, size in enumerate(shape) if at not in axes)
    return _viewed(a, Squeezed(kept, axes))


@implements(np.expand_dims)
def _expand_dims(a: Any, axis: Any) -> Any:
    shape = list(node_of(a).shape)
    added = axis if isinstance(axis, tuple | list) else (axis,)
    for at in sorted(normalize_axis_tuple(added, len(shape) + len(added))):
        shape.insert(at, 1)
    return _viewed(a, Reshaped(tuple(shape)))


def _at_least(*keys: Any) -> Callable[..., Any]:
    """`keys` has the index that adds the missing axes for each rank that is too low."""

    def function(*arys: Any) -> Any:
        arrays = [a[keys[a.ndim]] if a.ndim < len(keys) else a for a in map(as_array, arys)]
        return arrays[0] if len(arrays) == 1 else tuple(arrays)

    return function


implements(np.atleast_1d)(_at_least(None))
implements(np.atleast_2d)(_at_least((None, None), None))
implements(np.atleast_3d)(_at_least((None, None, None), (None, ..., None), (..., None)))


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> Any:
    return view_of(
        as_array(array), Broadcasted(broadcast_to(node_of(array), shape_of(shape)).shape)
    )


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Any, ...]:
    arrays = [as_array(each) for each in args]
    shape = joint_shape(*map(node_of, arrays))
    return tuple(a if node_of(a).shape == shape else view_of(a, Broadcasted(shape)) for a in arrays)


@implements(np.flip)
def _flip(m: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, np.ndim(m))
    return as_array(m)[
        tuple(slice(None, None, -1 if at in axes else 1) for at in range(np.ndim(m)))
    ]


implements(np.flipud)(lambda m: _flip(m, 0))
implements(np.fliplr)(lambda m: _flip(m, 1))


@implements(np.unstack)
def _unstack(x: Any, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(_moveaxis(x, axis, 0))


@implements(np.array_split)
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    array = as_array(ary)
    axis = axis_of(axis, array.ndim)
    if np.iterable(indices_or_sections):
        cuts = list(indices_or_sections)
    elif (count := int(indices_or_sections)) > 0:
        each, extra = divmod(array.shape[axis], count)
        cuts = [
            each * at + python_int(sizes.minimum(*sizes_of((extra, at)))) for at in range(1, count)
        ]
    else:
        raise error(ValueError, "number sections must be larger than 0.")
    ends = itertools.pairwise([None, *cuts, None])
    return [array[(slice(None),) * axis + (slice(*pair),)] for pair in ends]


@implements(np.split)
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
    if np.iterable(indices_or_sections):
        return _array_split(ary, indices_or_sections, axis)
    shape, count = node_of(ary).shape, int(indices_or_sections)
    axis = axis_of(axis, len(shape))
    if same_size(shape[axis] % count, 0) is False:
        raise error(ValueError, "array split does not result in an equal division")
    parts = reshaped(ary, (*shape[:axis], count, shape[axis] // count, *shape[axis + 1 :]))
    return list(_unstack(parts, axis=axis))


implements(np.vsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2))


@implements(np.hsplit)
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    return _split(ary, indices_or_sections, int(np.ndim(ary) > 1))
