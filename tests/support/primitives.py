"""A NumPy expression for every primitive that array code can reach."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    name: str
    """The op that the expression must produce."""
    fn: Callable
    """Takes two matrices of one shape and dtype."""
    kinds: str = "biuf"
    domain: tuple[float, float] = (-3.0, 3.0)
    """Where floats give finite values and derivatives."""
    needs_elements: bool = False


def ufunc(name, kinds="f", domain=(-3.0, 3.0)):
    function = getattr(np, name)
    return Row(name, lambda x, y: function(*(x, y)[: function.nin]), kinds, domain)


def update_slice(x, y):
    z = x.copy()
    z[:, 1::2] = y[:, 1::2]
    return z


def scatter(apply):
    def fn(x, y):
        z = x.copy()
        apply(z, (slice(None), np.argsort(y[0], stable=True) // 2), y)
        return z

    return fn


POSITIVE, UNIT = (0.5, 3.0), (-0.9, 0.9)

ELEMENTWISE = [
    *(ufunc(name, "biuf") for name in ["add", "multiply", "absolute", "maximum", "minimum"]),
    *(ufunc(name, "biuf") for name in ["equal", "not_equal", "less", "less_equal"]),
    *(ufunc(name, "iuf") for name in ["subtract", "negative", "sign"]),
    *(ufunc(name, "iuf", POSITIVE) for name in ["floor_divide", "remainder", "fmod"]),
    *(ufunc(name, "biu") for name in ["bitwise_and", "bitwise_or", "bitwise_xor", "invert"]),
    *(ufunc(name, "iu") for name in ["left_shift", "right_shift"]),
    *map(ufunc, ["copysign", "signbit", "floor", "ceil", "trunc", "rint", "hypot", "arctan2"]),
    *map(ufunc, ["exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh"]),
    *map(ufunc, ["arctan", "arcsinh"]),
    *(ufunc(name, "f", POSITIVE) for name in ["divide", "sqrt", "cbrt", "log", "log2", "log10"]),
    *(ufunc(name, "f", UNIT) for name in ["log1p", "tan", "arcsin", "arccos", "arctanh"]),
    ufunc("arccosh", "f", (1.5, 3.0)),
    Row("power", lambda x, y: x ** abs(y), "iuf", POSITIVE),
    Row("where", lambda x, y: np.where(x < y, x, y * y)),
    Row("convert", lambda x, y: (x.astype(np.float64), x.astype(np.float32), y.astype(bool))),
]

STRUCTURAL = [
    Row("broadcast", lambda x, y: np.broadcast_to(x, (2, *x.shape))),
    Row("transpose", lambda x, y: x.T),
    Row("reshape", lambda x, y: x.reshape(-1)),
    Row("slice", lambda x, y: x[::-1, 1::2]),
    Row("update_slice", update_slice),
    Row("concatenate", lambda x, y: (np.concatenate([x, y]), np.concatenate([x, y], 1))),
    Row("reduce", lambda x, y: (x.sum(0), x.sum(1), y.sum(), x.prod(0))),
    Row("reduce", lambda x, y: (x.max(0), x.min(1), y.max()), needs_elements=True),
    Row("iota", lambda x, y: (x.argmax(1), y.argmin()), needs_elements=True),
    Row("cumulate", lambda x, y: (x.cumsum(1), x.cumprod(0), np.maximum.accumulate(y, 1))),
    Row("matmul", lambda x, y: (x @ y.T, x.T @ y)),
    Row("sort", lambda x, y: (np.sort(x), np.argsort(y, axis=0, stable=True))),
    Row("gather", lambda x, y: x[:, np.argsort(y[0], stable=True) // 2]),
    Row("scatter", scatter(lambda z, key, y: z.__setitem__(key, y))),
    *(Row("scatter", scatter(f.at)) for f in (np.add, np.multiply, np.maximum, np.minimum)),
    Row("nonzero", lambda x, y: (x[x < y], np.flatnonzero(y))),
]

PRIMITIVES = ELEMENTWISE + STRUCTURAL


def sample(shape, dtype=np.float64, domain=(-3.0, 3.0), seed=0):
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "c":
        return np.asarray(
            random.uniform(*domain, shape) + 1j * random.uniform(*domain, shape), dtype
        )
    if dtype.kind == "f":
        return np.asarray(random.uniform(*domain, shape), dtype)
    low, high = {"b": (0, 2), "u": (0, 20), "i": (-9, 10)}[dtype.kind]
    return np.asarray(random.integers(low, high, shape), dtype)
