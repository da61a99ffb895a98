"""Special functions, shapes and sums over events, on traced arrays of any size."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from traceonce import stop_gradient
from traceonce.extend import apply_op, as_array, error, is_traced, require, rule_for

Shape = tuple[Any, ...]
"""A size is an int, or a traced int."""

arange, full = rule_for(np.arange), rule_for(np.full)


def _special(function: str, *values: Any) -> Any:
    """A function of `scipy.special`, with no import of SciPy. Integers count as float64."""
    dtype = np.result_type(*values)
    floats = (as_array(each).astype(dtype if dtype.kind == "f" else float) for each in values)
    return apply_op("special", *floats, function=function)


gammaln, betaln, expit, log_expit, xlogy, xlog1py = (
    functools.partial(_special, name)
    for name in ("gammaln", "betaln", "expit", "log_expit", "xlogy", "xlog1py")
)


digamma, log_betainc, log_poch = (
    functools.partial(_special, name) for name in ("digamma", "log_betainc", "log_poch")
)


def identity(size: Any) -> Any:
    """As bools, which take the dtype of whatever they meet."""
    return arange(size)[:, None] == arange(size)


def cholesky(matrix: Any) -> Any:
    """NaN for a matrix that is not positive definite, so that a sampler rejects it and goes on."""
    return apply_op("cholesky", matrix)


def log1m_exp(x: Any) -> Any:
    """`log(1 - exp(x))`, with all its digits at both ends."""
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def log_sub_exp(larger: Any, smaller: Any) -> Any:
    """`log(exp(larger) - exp(smaller))`. A difference that rounds below zero counts as zero."""
    gap = smaller - larger
    return np.where(smaller == -np.inf, larger, larger + log1m_exp(np.where(gap > 0, 0, gap)))


def log_add_exp(a: Any, b: Any) -> Any:
    """`np.logaddexp`, in which a term of zero has no say in the derivatives."""
    return np.where(a == -np.inf, b, np.where(b == -np.inf, a, np.logaddexp(a, b)))


def flat_at_zero(logs: Any) -> Any:
    """The same logs. That of zero has no slope, which would make NaN of a sum's derivative."""
    return np.where(logs == -np.inf, -np.inf, logs)


def multiply_no_nan(count: Any, logarithm: Any) -> Any:
    """A product in which a count of zero outweighs the logarithm of zero."""
    return np.where((count == 0) & np.isinf(logarithm), 0, count * logarithm)


def neg_abs(x: Any) -> Any:
    """`-abs(x)`, with a slope of -1 at zero, so that smooth functions of it stay smooth."""
    return np.where(x < 0, x, -x)


def log_sum_exp(x: Any) -> Any:
    """Over the last axis."""
    largest = stop_gradient(x.max(axis=-1))
    shift = np.where(np.isfinite(largest), largest, 0)
    return shift + np.log(np.exp(x - shift[..., None]).sum(axis=-1))


def log_softmax(x: Any) -> Any:
    return x - log_sum_exp(x)[..., None]


def added(terms: Iterable[Any]) -> Any:
    """The sum of at least one array, smallest first, so that small sums stay small."""
    return functools.reduce(operator.add, sorted(terms, key=np.ndim))


def any_of(masks: Iterable[Any]) -> Any:
    return functools.reduce(operator.or_, masks, np.False_)


def broadcast_shapes(*shapes: Shape) -> Shape:
    if len(shapes := tuple(filter(None, shapes))) < 2:
        return shapes[0] if shapes else ()
    if is_traced(shapes):
        return tuple(rule_for(np.broadcast_shapes)(*shapes))
    return np.broadcast_shapes(*shapes)


def split(shape: Shape, rank: int) -> tuple[Shape, Shape]:
    """The leading axes, and the last `rank` of them."""
    at = max(len(shape) - rank, 0)
    return tuple(shape[:at]), tuple(shape[at:])


def last_axes(count: int) -> tuple[int, ...]:
    return tuple(range(-count, 0))


def sum_last(term: Any, shape: Shape, count: int) -> Any:
    """The sum over the last axes of a term, once it has been broadcast against `shape`."""
    repeats, sizes = split(split(shape, count)[1], np.ndim(term))
    if sizes:
        whole = broadcast_shapes(term.shape, sizes)
        term = np.broadcast_to(term, whole).sum(axis=last_axes(len(sizes)))
    return term * math.prod(repeats) if repeats else term


def any_last(mask: Any, count: int) -> Any:
    """Whether a mask holds anywhere in those of the last axes that it has."""
    return np.any(mask, axis=last_axes(min(count, np.ndim(mask))))


def as_shape(sizes: Any, what: str) -> Shape:
    """An integer or a sequence of them, as a tuple of Python ints."""
    is_sequence = getattr(sizes, "ndim", isinstance(sizes, list | tuple | range))
    shape = []
    for size in sizes if is_sequence else (sizes,):
        if is_traced(size):
            shape.append(size if size.__class__ is int else size.item())
        elif not hasattr(size, "__index__"):
            raise error(TypeError, f"{what} must be an integer or a sequence of them: {sizes!r}")
        elif size < 0:
            raise error(ValueError, f"{what} must not be negative: {sizes!r}")
        else:
            shape.append(operator.index(size))
    return tuple(shape)


def check_trailing_shape(value: Any, shape: Shape, what: str, *, stretches: bool = False) -> Any:
    """The same array, whose last axes must be `shape`. If it `stretches`, a 1 there fits any."""
    fits: Any = value.ndim >= len(shape)
    for size, actual in zip(shape[::-1], value.shape[::-1], strict=False):
        fits = fits & (((size == actual) | (size == 1)) if stretches else size == actual)
    message = f"{what} has shape {_template(value.shape)}, which does not end in {_template(shape)}"
    return require(value, fits, ValueError, message, *filter(is_traced, (*value.shape, *shape)))


def _template(shape: Shape) -> str:
    """A shape as text, with a gap for each size that is traced."""
    shown = ["{}" if is_traced(size) else str(size) for size in shape]
    return f"({', '.join(shown)}{',' * (len(shown) == 1)})"
