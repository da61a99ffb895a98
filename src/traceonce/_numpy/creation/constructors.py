"""Arrays from shapes, numbers and lists.

NumPy dispatches none of these functions, so they trace only when converted code calls them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.control.values import is_packed
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    exact_node_of,
    holds_tracer,
    kind_of,
    node_of,
    storage_of,
    strides_of,
    supported_dtype,
    wrap,
)
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import DTYPES
from traceonce._numpy.composing import arange, at_least_rank, checked, filled
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_objects, cast, error, layout_for, new_array, shape_of


@implements(np.full)
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Any:
    if dtype is not None and np.dtype(dtype).hasobject:
        fill_value = _array(fill_value, dtype)
    dtype = node_of(fill_value).dtype if dtype is None else dtype
    return new_array(node_of(filled(shape, fill_value, dtype)), layout_for(order))


def _filled_with(value: int) -> Callable[..., Any]:
    def function(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
        return _full(shape, value, np.dtype(dtype), order)

    return function


implements(np.zeros, np.empty)(_filled_with(0))
implements(np.ones)(_filled_with(1))


@implements(np.eye)
def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None
) -> Any:
    columns = N if M is None else M
    shape_of((N, columns))
    is_set = arange(N)[:, None] + k == arange(columns)
    return new_array(cast(is_set, supported_dtype(dtype)), layout_for(order))


implements(np.identity)(lambda n, dtype=None: _eye(n, dtype=dtype))


@implements(np.array)
def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Any:
    is_array = isinstance(object, Tracer) and kind_of(object) is Kind.ARRAY
    wanted = None if dtype is None else supported_dtype(dtype)
    if wanted is not None and wanted.hasobject:
        return at_least_rank(new_array(as_objects(_cast_parts(object, wanted))), ndmin)
    may_stay = is_array and not copy and (wanted is None or wanted == object.dtype)
    if may_stay and (order in ("K", "A", None) or (order == "C" and _is_contiguous(object))):
        storage_of(object).is_from_list &= wanted is None
        return at_least_rank(object, ndmin) if ndmin > object.ndim else object
    if copy is False:
        raise error(ValueError, "Unable to avoid copy while creating an array as requested.")
    node = node_of(object) if wanted is None else _cast_parts(object, wanted)
    array = new_array(node, layout_for(order, *[object] * is_array))
    return at_least_rank(array, ndmin) if ndmin > node.rank else array


def _is_contiguous(array: Any) -> bool:
    return is_packed(array) and (array.ndim != 1 or strides_of(array) == (1,))


def _cast_parts(value: Any, dtype: Any) -> Any:
    """Cast each number in a nested list straight to the dtype, and not by way of a common one."""
    if dtype.hasobject and is_string(value):
        return exact_node_of(value)
    if not isinstance(value, list | tuple) or not holds_tracer(value):
        return cast(value, dtype)
    return node_of([wrap(_cast_parts(part, dtype), Kind.ARRAY) for part in value])


@implements(np.asarray, np.asanyarray)
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    return _array(a, dtype, copy=copy, order=order)


implements(np.ascontiguousarray)(
    lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1)
)
implements(np.asfortranarray)(lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1))


@implements(np.asarray_chkfinite)
def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    array = _asarray(a, dtype, order)
    return checked(array, np.isfinite(array), ValueError, "array must not contain infs or NaNs")


@implements(np.isscalar)
def _isscalar(element: Any) -> bool:
    return isinstance(element, Tracer) and kind_of(element) is not Kind.ARRAY


def _scalar_type(dtype: Any) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        node = _cast_parts(value, dtype)
        return _asarray(value, dtype) if node.rank else wrap(node, Kind.SCALAR)

    return convert


for _dtype in DTYPES.values():
    implements(_dtype.type)(_scalar_type(_dtype))
