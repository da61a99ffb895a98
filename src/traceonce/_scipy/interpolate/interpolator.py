"""The base of the traced interpolators, and how SciPy's own objects reach their rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.deep_guards import guard_reachable
from traceonce._frontend.tracer.protocols import StandIn
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.linalg.solves import BandedSolve
from traceonce._numpy.registry import invoke, unsupported
from traceonce._numpy.values import as_array, new_array
from traceonce._scipy.partial_values import implements_on_data

ZERO_DERIVATIVES = {"clamped": 1, "natural": 2}
"""For each named boundary condition, the order of the derivative that is zero."""
_UNLISTED = ("copy", "x_bds")
"""The attributes of SciPy's objects that neither their classes nor our objects have."""


class Interpolator(StandIn):
    """Stands for an instance of the class `name` of `scipy.interpolate`, with traced arrays.

    It is frozen, since the front end would not see an assignment in a staged branch or loop.
    """

    __guard_attributes__ = True

    def __init__(self, name: str, **attributes: Any) -> None:
        vars(self).update(attributes, _name=name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return scipy_class(self._name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (hasattr(self.__class__, name) or name in _UNLISTED):
            raise AttributeError(f"this interpolator has no attribute '{name}'")
        raise unsupported(f"{self._name}.{name} with traced data")

    def __repr__(self) -> str:
        return f"<traced {self._name}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise unsupported(f"copying a {self._name} with traced data")

    def __setattr__(self, name: str, value: Any) -> None:
        raise unsupported(f"assigning to {self._name}.{name} with traced data")


def scipy_class(name: str) -> Any:
    import scipy.interpolate

    return getattr(scipy.interpolate, name)


def read_object(real: Any, name: str) -> None:
    """Guard all that one of SciPy's objects holds, which becomes a constant of the trace."""
    # A subclass may have changed any step, and `BPoly` shares its methods with `PPoly`.
    if not (isinstance(real, scipy_class(name)) and type(real).__module__.startswith("scipy.")):
        raise unsupported(f"a {type(real).__name__} on traced points")
    if capture := active_capture():
        guard_reachable(capture, [real], frozenset())


def private_part(real: Any, name: str) -> Any:
    """An attribute that SciPy does not promise. Without it, SciPy has to do the work."""
    if (part := getattr(real, name, None)) is None:
        raise unsupported(f"a {type(real).__name__} of this version of SciPy")
    return part


def implement_methods(name: str, convert: Callable[[Any], Any], *methods: str) -> None:
    """Trace some methods of SciPy's own objects as those of what `convert` makes of them."""

    def rule(method: str, real: Any, /, *args: Any, **kwargs: Any) -> Any:
        read_object(real, name)
        return invoke(f"{name}.{method}", getattr(convert(real), method), args, kwargs)

    for method in methods:
        implements_on_data(f"scipy.interpolate.{name}.{method}")(functools.partial(rule, method))


def is_pair(value: Any) -> bool:
    return np.iterable(value) and len(list(value)) == 2


def as_double(values: Any) -> Any:
    """Float64 or complex128. As in SciPy, an array that is so already is not copied."""
    values = as_array(values)
    return values.astype(np.promote_types(values.dtype, np.float64), copy=False)


def real_points(values: Any) -> Any:
    if (values := as_double(values)).dtype.kind == "c":
        raise unsupported("interpolation at complex points")
    return values


def spread(array: Any, like: Any) -> Any:
    """An array with axes of size 1 added at the end, up to the rank of another."""
    return as_array(array)[(..., *[None] * (np.ndim(like) - np.ndim(array)))]


def points_at_axis(values: Any, rank: int, axis: int) -> Any:
    """Move the `rank` leading axes, those of the points, to where the data had its own."""
    return np.moveaxis(as_array(values), range(rank), range(axis, axis + rank))


def interval_of(knots: Any, x: Any, first: Any, last: Any) -> Any:
    """For each point, the index from `first` to `last` of the knot that begins its interval."""
    return np.clip(np.searchsorted(knots, x, "right") - 1, first, last)


def wrapped(x: Any, start: Any, end: Any) -> Any:
    return start + (x - start) % (end - start)


def periodic_integral(primitive: Callable[[Any], Any], a: Any, b: Any, start: Any, end: Any) -> Any:
    """The integral of a periodic function, from its antiderivative over one period."""
    periods = (b - start) // (end - start) - (a - start) // (end - start)
    within = primitive(wrapped(b, start, end)) - primitive(wrapped(a, start, end))
    return within + periods * (primitive(end) - primitive(start))


def solve_banded(bands: Any, right: Any) -> Any:
    """Solve along the first axis, with as many bands above the diagonal as below."""
    width, count = bands.shape[0] // 2, right.shape[0]
    columns = right.reshape(count, math.prod(right.shape[1:]))
    solved = BandedSolve(width, width)(node_of(bands.astype(right.dtype)), node_of(columns))
    return new_array(solved).reshape(right.shape)
