"""The distributions of `np.random.Generator` and `np.random.RandomState`."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, supported_dtype, wrap
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import FLAG, FLOAT32, FLOAT64, INT64, ArrayType, DType
from traceonce._ir.ops.effects.draws import GENERATOR, LEGACY
from traceonce._numpy.random.rules import TracedGenerator, check, operand, rule, scalar
from traceonce._numpy.values import as_array, broadcast_to, joint_shape, shape_of

BOTH = GENERATOR, LEGACY
_LONG = supported_dtype("long")


def count_dtype(rng: TracedGenerator) -> DType:
    return INT64 if rng.family == GENERATOR else _LONG


def _shape(size: Any, *parameters: Node) -> Shape | None:
    """The shape of a draw, or None for a single number."""
    if size is not None:
        return shape_of(size)
    return joint_shape(*parameters) if any(node.rank for node in parameters) else None


def _draw(
    rng: TracedGenerator,
    method: str,
    shape: Shape | None,
    /,
    *parameters: Node,
    returns: DType = FLOAT64,
    **options: Any,
) -> Any:
    stretched = (broadcast_to(node, shape or ()) if node.rank else node for node in parameters)
    type = ArrayType(returns, shape or ())
    return wrap(rng.draw(method, type, *stretched, size=shape, **options), Kind.ARRAY)


def _result(value: Any, shape: Shape | None) -> Any:
    if shape is not None:
        return as_array(value)
    return wrap(operand(value, FLOAT64 if value.dtype.kind == "f" else INT64), Kind.PYTHON)


def _scaled(
    rng: TracedGenerator, method: str, size: Any, loc: Any, scale: Any, *parameters: Node
) -> Any:
    """`loc + scale * draw`, rounded at each step as NumPy's own is."""
    factors = [operand(each, FLOAT64) for each in (scale, loc) if each is not None]
    shape = _shape(size, *factors, *parameters)
    first, *rest = (
        wrap(broadcast_to(x, shape or ()) if x.rank else x, Kind.ARRAY) for x in factors
    )
    product = _draw(rng, method, shape, *parameters) * first
    return _result(sum(rest, product), shape)


def _check_scale(scale: Any, name: str = "scale") -> None:
    check(~np.signbit(scale) | np.isnan(scale), ValueError, f"{name} < 0")


@rule("normal", *BOTH)
def _normal(rng: TracedGenerator, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    _check_scale(scale)
    return _scaled(rng, "standard_normal", size, loc, scale)


@rule("exponential", *BOTH)
def _exponential(rng: TracedGenerator, scale: Any = 1.0, size: Any = None) -> Any:
    _check_scale(scale)
    return _scaled(rng, "standard_exponential", size, None, scale)


@rule("gamma", *BOTH)
def _gamma(rng: TracedGenerator, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    _check_scale(scale)
    return _scaled(rng, "standard_gamma", size, None, scale, operand(shape, FLOAT64))


@rule("uniform", *BOTH)
def _uniform(rng: TracedGenerator, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    width = np.subtract(high, low, dtype=np.float64)
    check(np.isfinite(width), OverflowError, "high - low range exceeds valid bounds")
    if rng.family == GENERATOR:
        _check_scale(width, "high - low")
    return _scaled(rng, "random", size, low, width)


def _standard(
    method: str, rng: TracedGenerator, size: Any, dtype: Any, /, *parameters: Node, **options: Any
) -> Any:
    if (dtype := np.dtype(dtype)) not in (FLOAT32, FLOAT64):
        raise refusal(f"{method} cannot be traced with dtype {dtype}")
    if dtype == FLOAT32:
        options["dtype"] = dtype
    shape = _shape(size, *parameters)
    return _result(_draw(rng, method, shape, *parameters, returns=dtype, **options), shape)


def _with_dtype(method: str, rng: TracedGenerator, size: Any = None, dtype: Any = FLOAT64) -> Any:
    return _standard(method, rng, size, dtype)


def _with_size(method: str, rng: TracedGenerator, size: Any = None) -> Any:
    return _standard(method, rng, size, FLOAT64)


def _with_axes(method: str, rng: TracedGenerator, *shape: Any) -> Any:
    return _standard(method, rng, shape or None, FLOAT64)


for _method, _by_axes in {"random": "rand", "standard_normal": "randn"}.items():
    rule(_method, GENERATOR)(functools.partial(_with_dtype, _method))
    rule(_method, LEGACY)(functools.partial(_with_size, _method))
    rule(_by_axes, LEGACY)(functools.partial(_with_axes, _method))
rule("random_sample", LEGACY)(functools.partial(_with_size, "random"))
rule("standard_exponential", LEGACY)(functools.partial(_with_size, "standard_exponential"))


@rule("standard_exponential", GENERATOR)
def _standard_exponential(
    rng: TracedGenerator, size: Any = None, dtype: Any = FLOAT64, method: str = "zig"
) -> Any:
    return _standard("standard_exponential", rng, size, dtype, method=method)


@rule("standard_gamma", GENERATOR)
def _standard_gamma(
    rng: TracedGenerator, shape: Any, size: Any = None, dtype: Any = FLOAT64
) -> Any:
    return _standard("standard_gamma", rng, size, dtype, operand(shape, FLOAT64))


def _distribution(method: str, parameters: str, *, is_count: bool = False) -> None:
    """Register a method that the generator runs whole.

    `parameters` lists its parameters as `name`, `name=default` or `name:int`.
    """
    words, kind = parameters.split(), inspect.Parameter.POSITIONAL_OR_KEYWORD
    declared = [
        inspect.Parameter(
            name, kind, default=float(default) if default else inspect.Parameter.empty
        )
        for name, _, default in (word.removesuffix(":int").partition("=") for word in words)
    ]
    signature = inspect.Signature([*declared, inspect.Parameter("size", kind, default=None)])
    dtypes = [INT64 if word.endswith(":int") else FLOAT64 for word in words]

    @rule(method, *(LEGACY,) if method == "standard_gamma" else BOTH)
    def draw(rng: TracedGenerator, /, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        *given, size = bound.args
        nodes = list(map(operand, given, dtypes))
        shape, dtype = _shape(size, *nodes), count_dtype(rng) if is_count else FLOAT64
        return _result(_draw(rng, method, shape, *nodes, returns=dtype), shape)


_REALS = {
    "beta": "a b",
    "chisquare": "df",
    "f": "dfnum dfden",
    "gumbel": "loc=0 scale=1",
    "laplace": "loc=0 scale=1",
    "logistic": "loc=0 scale=1",
    "lognormal": "mean=0 sigma=1",
    "noncentral_chisquare": "df nonc",
    "noncentral_f": "dfnum dfden nonc",
    "pareto": "a",
    "power": "a",
    "rayleigh": "scale=1",
    "standard_cauchy": "",
    "standard_gamma": "shape",
    "standard_t": "df",
    "triangular": "left mode right",
    "vonmises": "mu kappa",
    "wald": "mean scale",
    "weibull": "a",
}
_COUNTS = {
    "binomial": "n:int p",
    "geometric": "p",
    "hypergeometric": "ngood:int nbad:int nsample:int",
    "logseries": "p",
    "negative_binomial": "n p",
    "poisson": "lam=1",
    "zipf": "a",
}
for _method, _parameters in (_REALS | _COUNTS).items():
    _distribution(_method, _parameters, is_count=_method in _COUNTS)


def integers(
    rng: TracedGenerator, low: Any, high: Any, size: Any, dtype: Any, **options: Any
) -> Any:
    method = "integers" if rng.family == GENERATOR else "randint"
    bounds = [
        int(x) if type(x) is float else x for x in ((0, low) if high is None else (low, high))
    ]
    returns = _LONG if dtype is int and rng.family == LEGACY else supported_dtype(dtype)
    if returns.kind not in "biu" or not np.dtype(dtype).isnative:
        raise refusal(f"{method} cannot be traced with dtype {dtype}")
    if all(type(each) is int for each in bounds) and max(bounds) >= 2**63:
        options, bounds = options | {"low": bounds[0], "high": bounds[1]}, []
    nodes = [operand(each, INT64) for each in bounds]
    shape = _shape(size, *nodes)
    drawn = _draw(rng, method, shape, *nodes, returns=returns, dtype=returns, **options)
    if shape is not None:
        return drawn
    if dtype is int:
        return _result(drawn, None)
    return wrap(node_of(drawn), Kind.PYTHON if dtype is bool else Kind.SCALAR)


@rule("integers", GENERATOR)
def _integers(
    rng: TracedGenerator,
    low: Any,
    high: Any = None,
    size: Any = None,
    dtype: Any = INT64,
    endpoint: bool = False,
) -> Any:
    return integers(rng, low, high, size, dtype, endpoint=bool(endpoint))


@rule("randint", LEGACY)
def _randint(
    rng: TracedGenerator, low: Any, high: Any = None, size: Any = None, dtype: Any = int
) -> Any:
    return integers(rng, low, high, size, dtype)


@rule("seed", LEGACY)
def _seed(rng: TracedGenerator, seed: Any = None) -> None:
    rng.draw("seed", FLAG, *() if seed is None else [operand(seed, INT64)])


def _vectors(
    rng: TracedGenerator, method: str, size: Any, dtype: DType, /, *parameters: Node, **options: Any
) -> Any:
    """A draw of vectors that are as long as the last parameter."""
    shape = _shape(size)
    type = ArrayType(dtype, (*(shape or ()), parameters[-1].shape[0]))
    return wrap(rng.draw(method, type, *parameters, size=shape, **options), Kind.ARRAY)


def _of_rank(value: Any, rank: int) -> Node:
    """A parameter of some rank, in its own dtype, since NumPy chooses some tolerances by that."""
    operand(value, FLOAT64)
    if (node := node_of(value)).rank != rank:
        raise refusal(f"this draw can be traced only for a parameter with {rank} dimensions")
    return node


@rule("multivariate_normal", *BOTH)
def _multivariate_normal(
    rng: TracedGenerator,
    mean: Any,
    cov: Any,
    size: Any = None,
    check_valid: str = "warn",
    tol: float = 1e-8,
    **options: str,
) -> Any:
    parameters = _of_rank(mean, 1), _of_rank(cov, 2)
    settings = {"check_valid": check_valid, "tol": float(tol), **options}
    return _vectors(rng, "multivariate_normal", size, FLOAT64, *parameters, **settings)


@rule("dirichlet", *BOTH)
def _dirichlet(rng: TracedGenerator, alpha: Any, size: Any = None) -> Any:
    return _vectors(rng, "dirichlet", size, FLOAT64, _of_rank(alpha, 1))


@rule("multinomial", *BOTH)
def _multinomial(rng: TracedGenerator, n: Any, pvals: Any, size: Any = None) -> Any:
    return _vectors(rng, "multinomial", size, count_dtype(rng), scalar(n), _of_rank(pvals, 1))
