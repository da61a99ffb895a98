"""Functional programming: `vectorize`, `apply_along_axis` and `reduceat`, traced as maps."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.control.scan_map import Rows, map_rows
from traceonce._frontend.tracer.recording import call_user, recording
from traceonce._frontend.tracer.tracer import node_of, refusal
from traceonce._numpy.composing import checked, conformed
from traceonce._numpy.indexing.take_put import bounded
from traceonce._numpy.registry import implements
from traceonce._numpy.ufuncs import ufunc_method
from traceonce._numpy.values import as_array, axis_of, error, result_or_out


def _mapped(function: Callable[..., Any], arrays: Sequence[Any], depth: int) -> Any:
    """Map over some leading axes, which all the arrays have."""
    if not depth:
        return function(*arrays)
    rows = Rows(list(arrays), "the array")
    return map_rows(lambda each: _mapped(function, each, depth - 1), rows, 0)[0]


@implements(np.apply_along_axis)
def _apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    array = as_array(arr)
    axis, depth = axis_of(axis, array.ndim), array.ndim - 1

    def apply(line: Any) -> Any:
        return as_array(call_user(func1d, line, *args, **kwargs))

    stacked = _mapped(apply, [np.moveaxis(array, axis, -1)], depth).copy()
    for size in stacked.shape[:depth]:
        stacked = checked(
            stacked, size > 0, ValueError, "there is no line to apply the function to"
        )
    made = range(stacked.ndim - depth)
    return np.moveaxis(stacked, [depth + at for at in made], [axis + at for at in made])


@implements(np.apply_over_axes)
def _apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    array = as_array(a)
    for axis in (axis_of(each, array.ndim) for each in np.ravel(axes)):
        reduced = as_array(call_user(func, array, axis))
        if reduced.ndim not in (array.ndim, array.ndim - 1):
            raise error(ValueError, "function is not returning an array of the correct shape")
        array = reduced if reduced.ndim == array.ndim else np.expand_dims(reduced, axis)
    return array


def _core_axes(signature: str | None, count: int) -> list[list[str]]:
    """The names of each argument's core axes, from a gufunc signature."""
    if signature is None:
        return [[]] * count
    cores = [re.findall(r"\w+", core) for core in re.findall(r"\(.*?\)", signature.split("->")[0])]
    if len(cores) != count:
        raise error(TypeError, f"expected {len(cores)} arguments, and got {count}")
    return cores


def _broadcast_outside(arrays: list[Any], cores: list[list[str]]) -> tuple[list[Any], int]:
    """The arrays with their loop axes broadcast together, and the number of those axes."""
    known: dict[str, Any] = {}
    fitted, outsides = [], []
    for array, core in zip(arrays, cores, strict=True):
        if (spare := array.ndim - len(core)) < 0:
            raise error(ValueError, f"an argument has too few dimensions for the core {core}")
        inner = [known.setdefault(*pair) for pair in zip(core, array.shape[spare:], strict=True)]
        array = conformed(array, (*array.shape[:spare], *inner), "inconsistent core dimensions")
        fitted.append((array, inner))
        outsides.append(np.broadcast_to(as_array(0), array.shape[:spare]))
    shape = np.broadcast_arrays(*outsides)[0].shape
    return [np.broadcast_to(array, (*shape, *inner)).copy() for array, inner in fitted], len(shape)


@implements(np.vectorize.__call__)
def _call_vectorized(self: Any, *args: Any, **kwargs: Any) -> Any:
    given: dict[Any, Any] = dict([*enumerate(args), *kwargs.items()])
    keys = [key for key in given if key not in self.excluded]

    def apply(*values: Any) -> tuple[Any, ...]:
        merged = {**given, **dict(zip(keys, values, strict=True))}
        returned = call_user(self.pyfunc, *(merged.pop(at) for at in range(len(args))), **merged)
        return returned if isinstance(returned, tuple) else (returned,)

    if not keys:
        return call_user(self.pyfunc, *args, **kwargs)
    cores = _core_axes(self.signature, len(keys))
    arrays, depth = _broadcast_outside([as_array(given[key]) for key in keys], cores)
    earlier = len(recording().diagnostics.promotions)
    outputs = [as_array(each) for each in _mapped(apply, [each[()] for each in arrays], depth)]
    dtypes = self.otypes or [each.dtype for each in outputs]
    if not self.otypes and not set(dtypes).isdisjoint(recording().diagnostics.promotions[earlier:]):
        raise refusal(
            "np.vectorize takes its dtype from whichever branch the first element takes, and "
            "here the branches differ. Give it `otypes`"
        )
    if self.signature is None:  # NumPy's scalars decide the dtypes, and Python's give the values.
        outputs = _mapped(lambda *values: apply(*(x.item() for x in values)), arrays, depth)
    results = [as_array(each).astype(dtype) for each, dtype in zip(outputs, dtypes, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


@ufunc_method("reduceat")
def _reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    if as_array(indices).ndim != 1:
        raise error(ValueError, "the indices of reduceat must be one-dimensional")
    rows, starts = np.moveaxis(as_array(array), axis, 0), bounded(indices, None, "raise")
    size = rows.shape[0]
    message = f"an index is out-of-bounds in {ufunc.__name__}.reduceat"
    starts = checked(starts, (starts >= 0) & (starts < size), IndexError, message)
    stops = conformed(np.append(starts, size)[1:], starts.shape, "indices")

    def reduce(start: Any, stop: Any) -> Any:
        return ufunc.reduce(rows[start : np.maximum(stop, start + 1)], 0, dtype)

    return result_or_out(node_of(np.moveaxis(_mapped(reduce, [starts, stops], 1), 0, axis)), out)
