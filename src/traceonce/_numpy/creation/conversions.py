"""Arrays from other arrays: copies, casts and `*_like`, and the queries about their dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    kind_of,
    node_of,
    storage_of,
    supported_dtype,
    wrap,
)
from traceonce._ir.ops.elementwise import convert
from traceonce._numpy.registry import implements, special_method
from traceonce._numpy.values import (
    as_objects,
    broadcast_assigned,
    cast,
    check_cast,
    common_dtype,
    error,
    layout_for,
    new_array,
    overwrite,
    promotion_type,
    shape_of,
)


@implements(np.copy)
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return new_array(node_of(a), layout_for(order, a))


@implements(method="copy")
def _copy_method(self: Any, order: Any = "C") -> Any:
    return _copy(self, order) if kind_of(self) is Kind.ARRAY else wrap(node_of(self), kind_of(self))


@special_method("__copy__", "__deepcopy__")
def _copy_object(self: Any, memo: Any = None) -> Any:
    return _copy_method(self, "K")


@implements(method="astype")
def _astype(
    self: Any,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    node, dtype = node_of(self), supported_dtype(dtype)
    check_cast(node.dtype, dtype, casting)
    node = as_objects(node) if dtype.hasobject else node
    if not copy and dtype == node.dtype and order == "K" and not dtype.hasobject:
        storage_of(self).is_from_list = False
        return self
    if kind_of(self) is not Kind.ARRAY:
        return wrap(convert(node, dtype), Kind.SCALAR)
    return new_array(convert(node, dtype), layout_for(order, self))


@implements(np.astype)
def _astype_function(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Any:
    return _astype(x, dtype, copy=copy)


@implements(np.full_like)
def _full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    node = node_of(a)
    value = cast(fill_value, node.dtype if dtype is None else supported_dtype(dtype))
    return new_array(
        broadcast_assigned(value, node.shape if shape is None else shape_of(shape)),
        layout_for(order, a),
    )


def _filled_like(value: int) -> Callable[..., Any]:
    def function(
        a: Any,
        dtype: Any = None,
        order: Any = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Any:
        return _full_like(a, value, dtype, order, subok, shape)

    return function


implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))


@implements(method="fill")
def _fill(self: Any, value: Any) -> None:
    if np.ndim(value):
        raise error(ValueError, "setting an array element with a sequence.")
    self[...] = value


@implements(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, is_weak = node_of(dst), kind_of(src) is Kind.PYTHON
    check_cast(common_dtype(src, dst) if is_weak else node_of(src).dtype, target.dtype, casting)
    overwrite(dst, broadcast_assigned(cast(src, target.dtype), target.shape), where)


@implements(np.result_type)
def _result_type(*arrays_and_dtypes: Any) -> Any:
    def stand_in(value: Any) -> Any:
        known = promotion_type(value)
        return known() if isinstance(known, type) else known

    return np.result_type(*(stand_in(a) if isinstance(a, Tracer) else a for a in arrays_and_dtypes))


@implements(np.can_cast)
def _can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(from_.dtype if isinstance(from_, Tracer) else from_, to, casting)


@implements(np.common_type)
def _common_type(*arrays: Any) -> Any:
    return np.common_type(*(np.empty(0, array.dtype) for array in arrays))


@implements(method="to_device")
def _to_device(self: Any, device: Any, *, stream: Any = None) -> Any:
    np.empty(0).to_device(device, stream=stream)  # Checks the arguments.
    return self


@special_method("__array_namespace__")
def _array_namespace(self: Any, *, api_version: Any = None) -> Any:
    return np.empty(0).__array_namespace__(api_version=api_version)
