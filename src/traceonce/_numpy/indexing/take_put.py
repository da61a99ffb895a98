"""Reading and writing by position or by mask, and choosing among several arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.tracer import Tracer, node_of, write
from traceonce._ir.ops.shaping import iota, reshape
from traceonce._numpy.composing import arange, checked, filled, flat_copy, on_axis
from traceonce._numpy.registry import attribute, implements, settable
from traceonce._numpy.values import (
    as_array,
    axis_of,
    cast,
    common_dtype,
    error,
    new_array,
    node_and_axis,
    overwrite,
    result_or_out,
    writable,
)


def cycled(values: Any, count: Any, dtype: Any) -> Any:
    """A vector of `count` elements, made by repeating the values."""
    pool = flat_copy(new_array(cast(values, dtype)))
    if node_of(pool).shape in ((1,), node_of(arange(count)).shape):
        return filled(count, pool, dtype)
    return pool[arange(count) % pool.size]


def _refill(array: Any, elements: Any) -> None:
    """Overwrite an array with the elements of a flat one."""
    overwrite(array, reshape(node_of(elements), node_of(array).shape))


def bounded(indices: Any, size: Any, mode: str) -> Any:
    """Positions as int64s, wrapped or clipped into an axis if the mode says so."""
    if mode not in ("raise", "wrap", "clip"):
        raise error(ValueError, f"mode must be 'clip', 'raise' or 'wrap', not {mode!r}")
    if isinstance(indices, np.ndarray) and indices.dtype.kind in "fc":
        raise error(TypeError, "indices must be integers")
    places = new_array(cast(indices, np.dtype(np.int64)))
    if mode == "raise":
        return places
    return as_array(places % size if mode == "wrap" else np.clip(places, 0, size - 1))


class FlatIterator:
    """`array.flat`: the elements in C order, whatever the layout."""

    def __init__(self, base: Any) -> None:
        self.base = base

    def copy(self) -> Any:
        return flat_copy(self.base)

    def __getitem__(self, key: Any) -> Any:
        return self.copy()[key]

    def __setitem__(self, key: Any, values: Any) -> None:
        elements = self.copy()
        chosen = as_array(elements[key])
        elements[key] = cycled(values, chosen.size, elements.dtype).reshape(chosen.shape)
        _refill(self.base, elements)

    def __len__(self) -> int:
        return len(self.copy())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.copy(), dtype)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*map(_unflat, args), **{key: _unflat(x) for key, x in kwargs.items()})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, kwargs)

    def __eq__(self, other: object) -> Any:
        return self.copy() == other

    def __ne__(self, other: object) -> Any:
        return self.copy() != other


def _unflat(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return type(argument)(map(_unflat, argument))
    if not isinstance(argument, FlatIterator):
        return argument
    elements = argument.copy()
    return np.broadcast_to(elements, elements.shape)  # Read-only, since a write would be lost.


attribute("flat")(lambda self: FlatIterator(as_array(self)))
settable("flat", lambda self, values: FlatIterator(self).__setitem__(slice(None), values))


@implements(np.take, method="take")
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    node, axis = node_and_axis(node_of(a), axis)
    array = new_array(node)
    return result_or_out(
        node_of(array[on_axis(axis, bounded(indices, array.shape[axis], mode))]), out
    )


@implements(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    FlatIterator(writable(a))[flat_copy(bounded(ind, a.size, mode))] = v


@implements(method="put")
def _put_method(self: Any, indices: Any, values: Any, mode: str = "raise") -> None:
    _put(self, indices, values, mode)


def _flat_mask(array: Any, mask: Any) -> Any:
    message = "mask and data must be the same size"
    flags = flat_copy(mask).astype(bool)
    return checked(flags, flags.size == writable(array).size, ValueError, message).reshape(
        array.size
    )


def _safely_cast(values: Any, dtype: Any) -> Any:
    return values.astype(dtype, casting="safe") if isinstance(values, np.ndarray) else values


@implements(np.place)
def _place(arr: Any, mask: Any, vals: Any) -> None:
    FlatIterator(arr)[_flat_mask(arr, mask)] = _safely_cast(vals, arr.dtype)


@implements(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    flags, values = _flat_mask(a, mask), _safely_cast(values, a.dtype)
    _refill(a, np.where(flags, cycled(values, a.size, a.dtype), flat_copy(a)))


@implements(np.compress)
def _compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if as_array(condition).ndim != 1:
        raise error(ValueError, "condition must be a 1-d array")
    return _take(a, np.flatnonzero(as_array(condition)), axis, out)


@implements(method="compress")
def _compress_method(self: Any, condition: Any, axis: Any = None, out: Any = None) -> Any:
    return _compress(condition, self, axis, out)


@implements(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return _compress(flat_copy(condition), arr)


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not 0 < len(condlist) == len(choicelist):
        raise error(ValueError, "select needs some conditions, and a choice for each")
    dtype = common_dtype(*choicelist, default)
    chosen = as_array(default).astype(dtype)
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        if as_array(condition).dtype != bool:
            raise error(TypeError, "each entry in condlist should be a boolean ndarray")
        chosen = np.where(condition, as_array(choice).astype(dtype), chosen)
    return chosen


@implements(np.choose)
def _choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    is_stacked = isinstance(choices, Tracer)
    count = choices.shape[0] if is_stacked else len(choices)
    which = bounded(as_array(a), count, mode)
    which = checked(
        which, (which >= 0) & (which < count), ValueError, "invalid entry in choice array"
    )
    if not is_stacked:
        return result_or_out(
            node_of(_select([which == at for at in range(count)], choices, False)), out
        )
    return result_or_out(node_of(choices[(which, *np.ix_(*map(arange, choices.shape[1:])))]), out)


@implements(method="choose")
def _choose_method(self: Any, *choices: Any, out: Any = None, mode: str = "raise") -> Any:
    return _choose(self, choices[0] if len(choices) == 1 else choices, out, mode)


@implements(np.piecewise)
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x, masks = as_array(x), as_array(condlist).astype(bool)
    conditions = [masks] if masks.ndim == (1 if x.ndim else 0) else list(masks)
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise error(ValueError, "piecewise needs a function for each condition, or one more")
    pieces = np.zeros_like(x)
    for mask, piece in zip(conditions, funclist, strict=True):
        pieces[mask] = call_user(piece, x[mask], *args, **kw) if callable(piece) else piece
    return pieces


def _along_axis(array: Any, indices: Any, axis: Any) -> tuple[Any, ...]:
    """The key that takes `indices` along one axis, and every position along the others."""
    shape = node_of(array).shape
    if node_of(indices).dtype.kind not in "iu":
        raise error(IndexError, "`indices` must be an integer array")
    if np.ndim(indices) != len(shape):
        raise error(ValueError, "`indices` and `arr` must have the same number of dimensions")
    axis = axis_of(axis, len(shape))
    return tuple(indices if at == axis else new_array(iota(shape, at)) for at in range(len(shape)))


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, axis = (as_array(arr).flatten(), 0) if axis is None else (as_array(arr), axis)
    return array[_along_axis(array, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array, axis = (writable(arr).flatten(), 0) if axis is None else (writable(arr).copy(), axis)
    array[_along_axis(array, indices, axis)] = values
    write(arr, reshape(node_of(array), node_of(arr).shape))
