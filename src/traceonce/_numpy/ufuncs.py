"""Calling a ufunc: NumPy chooses the loop, and the operands are cast, broadcast and written out."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of, supported_dtype
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, not_for_strings
from traceonce._ir.graph.types import BOOL, INT64, DType
from traceonce._ir.ops.elementwise import equal
from traceonce._ir.ops.shaping import broadcast, broadcast_together
from traceonce._ir.ops.strings import is_text
from traceonce._numpy import registry
from traceonce._numpy.values import (
    as_array,
    cast,
    check_cast,
    joint_shape,
    layout_for,
    overwrite,
    promotion_type,
    require,
    result,
    writable,
)

FORMULAS: dict[np.ufunc, Callable[..., Any]] = {}
"""Each elementwise ufunc, on nodes that have the dtypes of its loop and broadcast."""
METHODS: dict[str, registry.Implementation] = {}
"""The implementations of `reduce`, `outer` and the like, which take the ufunc first."""

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def define_ufunc(ufunc: np.ufunc | str, formula: Callable[..., Any]) -> None:
    """Register a ufunc's formula. SciPy's are given by dotted name, to avoid importing it."""

    def define(found: np.ufunc) -> None:
        FORMULAS[found] = formula
        registry.implements(found)(functools.partial(apply, found))

    registry.when_imported(ufunc, define)


def ufunc_method(name: str) -> Callable[[registry.F], registry.F]:
    """Register a method that every ufunc has, such as `reduce`."""

    def register(implementation: registry.F) -> registry.F:
        METHODS[name] = implementation
        return implementation

    return register


@registry.special_method("__array_ufunc__")
def _array_ufunc(self: Tracer, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if ufunc.nout == 1 and "out" in kwargs:
        (kwargs["out"],) = kwargs["out"]
    if method == "__call__":
        return registry.call(ufunc, inputs, kwargs)
    name = f"{registry.name_of(ufunc)}.{method}"
    if not registry.implementation_of(ufunc) or ufunc not in FORMULAS or method not in METHODS:
        raise registry.unsupported(name)
    return registry.invoke(name, METHODS[method], (ufunc, *inputs), kwargs)


@functools.lru_cache(maxsize=None, typed=True)  # Typed, since a float64 dtype equals `float`.
def loop_dtypes(ufunc: np.ufunc, dtype: Any, casting: Any, *types: Any) -> tuple[DType, ...]:
    """The dtypes of the inputs and outputs of the loop that NumPy would run."""
    if ufunc in COMPARISONS and all(each is int for each in types):
        return (INT64, INT64, BOOL)
    fixed: Any = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,) * ufunc.nout}
    loop = ufunc.resolve_dtypes((*types, *(None,) * ufunc.nout), casting=casting, **fixed)
    return tuple(map(supported_dtype, loop))


def operands(
    ufunc: np.ufunc, inputs: Sequence[Any], dtype: Any = None, casting: Any = "same_kind"
) -> list[Node]:
    """The inputs, cast for the loop that they select."""
    wanted = None if dtype is None else np.dtype(dtype)
    loop = loop_dtypes(ufunc, wanted, casting, *map(promotion_type, inputs))
    if loop[0].hasobject:
        return _strings(ufunc, [cast(value, loop[0]) for value in inputs])
    if ufunc in COMPARISONS and loop[0].kind in "iu":
        return [_compared(value, each) for value, each in zip(inputs, loop, strict=False)]
    return [cast(value, each) for value, each in zip(inputs, loop, strict=False)]


def _strings(ufunc: np.ufunc, nodes: list[Node]) -> list[Node]:
    if ufunc not in COMPARISONS:
        raise not_for_strings(registry.name_of(ufunc))
    if ufunc in (np.equal, np.not_equal):
        return nodes
    left, right = broadcast_together(*nodes)
    is_alike = equal(is_text(left), is_text(right))
    return [require(left, is_alike, TypeError, "bytes and str have no order between them"), right]


def _compared(value: Any, dtype: DType) -> Node:
    """An integer operand of a comparison. A Python int need not fit the other side's dtype."""
    if value.__class__ is not int:
        return cast(value, dtype)
    if isinstance(value, Tracer):
        return node_of(value)
    limits = np.iinfo(dtype)
    if limits.min <= value <= limits.max:
        return constant(value, dtype)
    return constant(np.inf if value > 0 else -np.inf)


def apply(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
    subok: bool = True,
) -> Any:
    """Trace a call of an elementwise ufunc."""
    nodes = broadcast_together(*operands(ufunc, inputs, dtype, casting))
    computed = FORMULAS[ufunc](*nodes)
    like = layout_for(order, *inputs)
    if ufunc.nout == 1:
        return _finish(computed, out, where, casting, like)
    outs = out or (None,) * ufunc.nout
    return tuple(_finish(*pair, where, casting, like) for pair in zip(computed, outs, strict=True))


def _finish(node: Node, out: Any, mask: Any, casting: Any, like: Sequence[Any]) -> Any:
    if out is not None:
        check_cast(node.dtype, node_of(writable(out)).dtype, casting)
        overwrite(out, node, mask)
        return out
    if mask is not True:  # NumPy leaves the other elements uninitialised, so any value will do.
        node = broadcast(node, joint_shape(node, node_of(mask)))
    return result(node, like)


@ufunc_method("outer")
def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    left, right = as_array(a), as_array(b)
    return apply(ufunc, left[(..., *[None] * right.ndim)], right, **options)
