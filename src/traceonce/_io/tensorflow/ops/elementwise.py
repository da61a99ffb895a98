"""Ops that work element by element."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce import nn
from traceonce._api.derivatives.forward import stop_gradient
from traceonce._io.tensorflow.conversion.arrays import checked, conformed, is_traced, traced
from traceonce._io.tensorflow.conversion.registry import CONVERTERS, converts
from traceonce._io.tensorflow.conversion.values import (
    ShapeTensor,
    Tensor,
    Tensors,
    Value,
    tensor_of,
)
from traceonce._io.tensorflow.format.tensors import STRING, DType
from traceonce._ir.ops.elementwise import Elementwise
from traceonce._scipy.special.functions import on_arrays
from traceonce._scipy.special.ops import gamma, gaussian, logarithmic


def _unary(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


def _rounding(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda x: x if x.dtype.kind in "iu" else function(x)


def _activation(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """A converter that keeps its input's dtype. The activations of `nn` make floats of integers."""
    return lambda x: function(x).astype(x.dtype)


def _add(x: Tensor, y: Tensor) -> Tensor:
    """Strings are joined. The object arrays of `ShapeTensor` hold none, and are never traced."""
    is_text = x.dtype == STRING and is_traced(x)
    return CONVERTERS["StringJoin"]([x, y], {}) if is_text else np.add(x, y)


def _unless_zero(scale: Tensor, value: Tensor) -> Tensor:
    return np.where(scale == 0, 0, value)


def _divisor(y: Tensor) -> Tensor:
    if y.dtype.kind not in "iu":
        return y
    return checked(y, y != 0, ZeroDivisionError, "integer division by zero")


def _truncated_quotient(x: Tensor, y: Tensor) -> Tensor:
    return np.trunc(x / y) if x.dtype.kind == "f" else (x - np.fmod(x, _divisor(y))) // y


def _extreme(is_beyond: np.ufunc) -> Callable[..., Any]:
    """At a tie the first has all of the derivative, where NumPy's maximum would share it."""
    return lambda x, y: np.where(is_beyond(x, y) | (x != x), x, y)


maximum, minimum = _extreme(np.greater_equal), _extreme(np.less_equal)

_UNARY: dict[str, Callable[[Any], Any]] = {
    "Abs ComplexAbs": np.abs,
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Angle": np.angle,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Ceil": _rounding(np.ceil),
    "Conj": np.conjugate,
    "Cos": np.cos,
    "Cosh": np.cosh,
    "Digamma": on_arrays(gamma.digamma),
    "Elu": nn.elu,
    "Erf": on_arrays(Elementwise("erf")),
    "Erfc": on_arrays(Elementwise("erfc")),
    "Erfinv": on_arrays(gaussian.erfinv),
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Floor": _rounding(np.floor),
    "Imag": np.imag,
    "Inv Reciprocal": np.reciprocal,
    "Invert": np.invert,
    "IsFinite": np.isfinite,
    "IsInf": np.isinf,
    "IsNan": np.isnan,
    "Lgamma": on_arrays(gamma.gammaln),
    "Log": np.log,
    "Log1p": np.log1p,
    "LogicalNot": np.logical_not,
    "Ndtri": on_arrays(gaussian.ndtri),
    "Real": np.real,
    "Relu": _activation(nn.relu),
    "Relu6": _activation(nn.activations.relu6),
    "Rint Round": _rounding(np.rint),
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Selu": nn.selu,
    "Sigmoid": nn.sigmoid,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sinh": np.sinh,
    "Softplus": nn.softplus,
    "Softsign": nn.activations.softsign,
    "Sqrt": np.sqrt,
    "Square": np.square,
    "Tan": np.tan,
    "Tanh": np.tanh,
}

_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Atan2": np.arctan2,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    "Div": lambda x, y: _truncated_quotient(x, y) if x.dtype.kind in "iu" else x / y,
    "DivNoNan": lambda x, y: _unless_zero(y, x / y),
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "LeftShift": lambda x, y: x << np.clip(y, 0, 8 * x.itemsize - 1),
    "Less": np.less,
    "LessEqual": np.less_equal,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Maximum": maximum,
    "Minimum": minimum,
    "Mod TruncateMod": lambda x, y: np.fmod(x, _divisor(y)),
    "MulNoNan": lambda x, y: _unless_zero(y, x * y),
    "Pow": np.power,
    "RealDiv": lambda x, y: x / y if x.dtype.kind in "fc" else _truncated_quotient(x, y),
    "RightShift": lambda x, y: x >> np.clip(y, 0, 8 * x.itemsize - 1),
    "SquaredDifference": lambda x, y: (x - y) * np.conjugate(x - y),
    "TruncateDiv": _truncated_quotient,
    "Xdivy": lambda x, y: _unless_zero(x, x / y),
    "Xlog1py": on_arrays(logarithmic.xlog1py),
    "Xlogy": on_arrays(logarithmic.xlogy),
}

_ON_SHAPES: dict[str, Callable[[Any, Any], Any]] = {
    "Add AddV2": _add,
    "FloorDiv": lambda x, y: np.floor(x / y) if x.dtype.kind == "f" else x // _divisor(y),
    "FloorMod": lambda x, y: x % _divisor(y),
    "Mul": np.multiply,
    "Sub": np.subtract,
}

for _ops, _function in _UNARY.items():
    converts(_ops)(_unary(_function))
for _ops, _operation in (_BINARY | _ON_SHAPES).items():
    converts(_ops, on_shapes=_ops in _ON_SHAPES)(_binary(_operation))
converts("Neg", on_shapes=True)(_unary(np.negative))


def _can_broadcast(x: Tensor, y: Tensor) -> bool:
    pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
    return all(is_traced([a, b]) or a == b or 1 in (a, b) for a, b in pairs)


@converts("Equal")
def _equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    return np.equal(x, y) if incompatible_shape_error or _can_broadcast(x, y) else np.False_


@converts("NotEqual")
def _not_equal(x: Tensor, y: Tensor, *, incompatible_shape_error: bool = True) -> Tensor:
    return ~_equal(x, y, incompatible_shape_error=incompatible_shape_error)


@converts("ApproximateEqual")
def _approximately_equal(x: Tensor, y: Tensor, *, tolerance: float = 1e-5) -> Tensor:
    return np.abs(x - y) < tolerance


@converts("AddN AccumulateNV2")
def _add_all(terms: Tensors) -> Tensor:
    return functools.reduce(np.add, terms)


@converts("LeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.2) -> Tensor:
    return nn.leaky_relu(x, alpha)


@converts("ClipByValue")
def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return maximum(minimum(x, high), low)


@converts("Select")
def _select_rows(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if condition.ndim:
        condition = conformed(condition, x.shape[: condition.ndim], "the condition of Select")
    return np.where(condition[(..., *[None] * (x.ndim - condition.ndim))], x, y)


@converts("SelectV2")
def _select(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return np.where(condition, x, y)


@converts("Complex")
def _complex(real: Tensor, imag: Tensor) -> Tensor:
    return real + 1j * imag


@converts("Cast")
def _cast(x: Value, *, DstT: DType) -> Value:
    # Only a symbolic size is sure to fit.
    fits = isinstance(x, ShapeTensor) and all(isinstance(each, int) for each in x.elements.flat)
    if fits and DstT in (np.int32, np.int64):
        return ShapeTensor(x.elements, DstT)
    x = tensor_of(x)
    return (x.real if x.dtype.kind == "c" and DstT.kind not in "bc" else x).astype(DstT)


@converts("Bitcast")
def _bitcast(x: Tensor, *, type: DType) -> Tensor:
    if type.itemsize == x.itemsize:
        return x.view(type)
    return x[..., None].view(type) if type.itemsize < x.itemsize else x.copy().view(type)[..., 0]


@converts("CheckNumerics CheckNumericsV2")
def _check_numerics(x: Tensor, *, message: str) -> Tensor:
    text = f"{message}: a tensor holds NaN or infinity".replace("{", "(").replace("}", ")")
    return checked(x, np.isfinite(x), ValueError, text)


@converts("Bucketize")
def _bucketize(x: Tensor, *, boundaries: tuple[float, ...]) -> Tensor:
    edges = traced(np.array(boundaries, np.float32))
    x = x if x.dtype == np.float64 else x.astype(np.float32)
    return np.searchsorted(edges, x, "right").astype(np.int32)


@converts("FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def _quantize(
    x: Tensor, low: Tensor, high: Tensor, *, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    """Round to the nearest of the levels, which are shifted so that zero is one of them."""
    first, last = int(narrow_range), 2**num_bits - 1
    step = (high - low) / (last - first)
    zero = np.clip(np.floor(first - low / step + 0.5), first, last)
    fixed = stop_gradient(((first - zero) * step, (last - zero) * step, step))
    # The derivative passes through the rounding, and goes to an end where that clips.
    clipped = _clip(x, low + stop_gradient(fixed[0] - low), high + stop_gradient(fixed[1] - high))
    rounded = np.floor((clipped - fixed[0]) / fixed[2] + 0.5) * fixed[2] + fixed[0]
    return np.where((low == 0) & (high == 0), 0, clipped + stop_gradient(rounded - clipped))


@converts("FakeQuantWithMinMaxArgs")
def _quantize_between(
    x: Tensor, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Tensor:
    ends = np.float32(min), np.float32(max)
    return _quantize(x, *ends, num_bits=num_bits, narrow_range=narrow_range)
