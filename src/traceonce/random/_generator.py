"""`Generator`: the methods of NumPy's, each handing its arguments to a sampler."""

from __future__ import annotations

import builtins
import operator
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from traceonce import DeviceArray, TraceError
from traceonce.extend import apply_op, as_array, error, is_traced, is_tracing, is_variable
from traceonce.random import _continuous as continuous
from traceonce.random import _discrete as discrete
from traceonce.random import _positions as positions
from traceonce.random._state import GeneratorState, Sampler


class Generator(GeneratorState):
    """Random numbers, with the methods and keywords of `np.random.Generator`.

    A seed gives the same draws in and outside `to.function`, on any number of threads. They are
    not NumPy's draws. The seed is None, an integer or a sequence of them, and may be traced.
    """

    def random(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Uniform on [0, 1)."""
        return self._fill(continuous.random, size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = np.float64, out: Any = None) -> Any:
        """Normal, with mean 0 and variance 1."""
        return self._fill(continuous.standard_normal, size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = np.float64, method: str = "zig", out: Any = None
    ) -> Any:
        """Exponential, with mean 1. `method` changes nothing."""
        return self._fill(continuous.standard_exponential, size, dtype, out)

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = np.float64, out: Any = None
    ) -> Any:
        """Gamma, with scale 1."""
        return self._fill(continuous.standard_gamma, size, dtype, out, shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        """Uniform from `low` up to `high`."""
        return self._draw(continuous.uniform, size, *_floats(low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Normal, with mean `loc` and standard deviation `scale`."""
        return self._draw(continuous.normal, size, *_floats(loc, scale))

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        """The exponential of a normal."""
        return self._draw(continuous.lognormal, size, *_floats(mean, sigma))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        """Exponential, with mean `scale`."""
        return self._draw(continuous.exponential, size, *_floats(scale))

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        """Gamma, with mean `shape * scale`."""
        return self._draw(continuous.gamma, size, *_floats(shape, scale))

    def beta(self, a: Any, b: Any, size: Any = None) -> Any:
        """Beta, with mean `a / (a + b)`."""
        return self._draw(continuous.beta, size, *_floats(a, b))

    def chisquare(self, df: Any, size: Any = None) -> Any:
        """The sum of `df` squared normals."""
        return self._draw(continuous.chisquare, size, *_floats(df))

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Any:
        """The sum of `df` squared normals, whose squared means sum to `nonc`."""
        return self._draw(discrete.noncentral_chisquare, size, *_floats(df, nonc))

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Any:
        """Fisher's F."""
        return self._draw(continuous.f, size, *_floats(dfnum, dfden))

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Any:
        """Fisher's F, with a noncentral numerator."""
        return self._draw(discrete.noncentral_f, size, *_floats(dfnum, dfden, nonc))

    def standard_t(self, df: Any, size: Any = None) -> Any:
        """Student's t."""
        return self._draw(continuous.standard_t, size, *_floats(df))

    def standard_cauchy(self, size: Any = None) -> Any:
        """Cauchy, with median 0 and quartiles -1 and 1."""
        return self._draw(continuous.standard_cauchy, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Exponential on both sides of `loc`."""
        return self._draw(continuous.laplace, size, *_floats(loc, scale))

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Logistic, with mean `loc`."""
        return self._draw(continuous.logistic, size, *_floats(loc, scale))

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """Gumbel's distribution of maxima, with mode `loc`."""
        return self._draw(continuous.gumbel, size, *_floats(loc, scale))

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        """The length of a pair of normals."""
        return self._draw(continuous.rayleigh, size, *_floats(scale))

    def weibull(self, a: Any, size: Any = None) -> Any:
        """An exponential to the power `1 / a`."""
        return self._draw(continuous.weibull, size, *_floats(a))

    def pareto(self, a: Any, size: Any = None) -> Any:
        """Pareto's second kind, which starts at 0."""
        return self._draw(continuous.pareto, size, *_floats(a))

    def power(self, a: Any, size: Any = None) -> Any:
        """On [0, 1], with density `a * x**(a - 1)`."""
        return self._draw(continuous.power, size, *_floats(a))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
        """With a density that rises to `mode` and falls again, in straight lines."""
        return self._draw(continuous.triangular, size, *_floats(left, mode, right))

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Any:
        """Inverse Gaussian."""
        return self._draw(continuous.wald, size, *_floats(mean, scale))

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Any:
        """An angle in [-pi, pi], gathered around `mu`."""
        return self._draw(continuous.vonmises, size, *_floats(mu, kappa))

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Any:
        """Poisson, with mean `lam`."""
        return self._draw(discrete.poisson, size, *_floats(lam))

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """The failures before `n` successes."""
        return self._draw(discrete.negative_binomial, size, *_floats(n, p))

    def geometric(self, p: Any, size: Any = None) -> Any:
        """The trials up to and including the first success."""
        return self._draw(discrete.geometric, size, *_floats(p))

    def logseries(self, p: Any, size: Any = None) -> Any:
        """From 1, with mass in proportion to `p**k / k`."""
        return self._draw(discrete.logseries, size, *_floats(p))

    def zipf(self, a: Any, size: Any = None) -> Any:
        """From 1, with mass in proportion to `k**-a`."""
        return self._draw(discrete.zipf, size, *_floats(a))

    def dirichlet(self, alpha: Any, size: Any = None) -> Any:
        """Shares that sum to 1 along a last axis."""
        return self._run(continuous.dirichlet, size, *_floats(alpha))

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Any:
        """Correlated normals along a last axis. A traced `cov` can raise, but cannot warn."""
        if method not in ("svd", "eigh", "cholesky"):
            raise error(ValueError, "method must be one of {'eigh', 'svd', 'cholesky'}")
        if check_valid not in ("warn", "raise", "ignore"):
            raise error(ValueError, "check_valid must equal 'warn', 'raise', or 'ignore'")
        mean, cov = _floats(mean, cov)
        tolerance = tol if check_valid == "raise" else None
        sampler = continuous.multivariate_normal
        drawn = self._run(sampler, size, mean, cov, method=method, tolerance=tolerance)
        may_warn = check_valid == "warn" and method != "cholesky" and not _is_followed(cov)
        if may_warn and not continuous.is_root(continuous.symmetric_root(cov), cov, tol):
            warnings.warn(continuous.NOT_A_COVARIANCE, RuntimeWarning, stacklevel=2)
        return drawn

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        """Uniform from `low` up to `high`, or from 0 up to `low` alone."""
        if np.dtype(dtype).kind not in "biu":
            raise error(TypeError, f"Unsupported dtype {np.dtype(dtype)!r} for integers")
        low, high = (0, low) if high is None else (low, high)
        if type(high) is int and high == 2**64 and not endpoint:  # No dtype holds it.
            high, endpoint = high - 1, True
        options = {"dtype": np.dtype(dtype), "endpoint": bool(endpoint)}
        return self._run(discrete.integers, size, *_integers(low, high), **options)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Any:
        """The successes in `n` trials."""
        return self._draw(discrete.binomial, size, *_counts(n), *_floats(p))

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Any:
        """The good items in a sample without replacement."""
        return self._draw(discrete.hypergeometric, size, *_counts(ngood, nbad, nsample))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Any:
        """How often each outcome comes in `n` trials. The last takes what probability is left."""
        return self._run(discrete.multinomial, size, *_counts(n), *_floats(pvals))

    def multivariate_hypergeometric(
        self, colors: Any, nsample: Any, size: Any = None, method: str = "marginals"
    ) -> Any:
        """The items of each colour in a sample without replacement. `method` changes nothing."""
        return self._run(discrete.multivariate_hypergeometric, size, *_counts(colors, nsample))

    def bytes(self, length: int) -> builtins.bytes:
        """Random bytes, outside `to.function`."""
        return self.integers(256, size=length, dtype=np.uint8).tobytes()  # type: ignore[no-any-return]

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """Items along an axis of `a`, or numbers below an integer. The order is always random."""
        items = as_array(a)
        if not items.ndim and items.dtype.kind not in "iu":
            raise error(ValueError, f"a must be a sequence or an integer, not {a!r}")
        axis = normalize_axis_index(axis, items.ndim) if items.ndim else 0
        (total,) = _counts(items.shape[axis] if items.ndim else items)
        p = None if p is None else as_array(p)
        chosen = self._run(positions.choice, size, total, p, replace=bool(replace))
        if items.ndim:
            return np.take(items, chosen, axis)
        return chosen.item() if size is None else chosen

    def permutation(self, x: Any, axis: int = 0) -> Any:
        """A shuffled copy of an array, or of the numbers below an integer."""
        if isinstance(x, int | np.integer):
            return self._run(positions.permutation, (x if (x >= 0) is True else np.maximum(x, 0),))
        items = as_array(x)
        axis = normalize_axis_index(axis, items.ndim)
        return np.take(items, self._run(positions.permutation, (items.shape[axis],)), axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Shuffle an array along an axis in place, or a list outside `to.function`."""
        if isinstance(x, np.ndarray | DeviceArray) or is_variable(x):
            _target(x)[...] = self.permutation(x, axis)
        elif is_tracing():
            raise error(
                TraceError, "only an array can be shuffled in a traced function. Use np.array(x)"
            )
        elif operator.index(axis):
            raise NotImplementedError("Axis argument is only supported on ndarray objects")
        else:
            for at, item in enumerate([x[source] for source in self.permutation(len(x))]):
                x[at] = item

    def permuted(self, x: Any, *, axis: int | None = None, out: Any = None) -> Any:
        """Each line along an axis shuffled by itself, or all the elements together."""
        items = as_array(x)
        if axis is None:
            return _delivered(self.permutation(items.reshape(-1)).reshape(items.shape), out)
        axis = normalize_axis_index(axis, items.ndim)
        orders = self._run(positions.orders, items.shape, axis=axis)
        return _delivered(np.take_along_axis(items, orders, axis), out)

    def _fill(self, sampler: Sampler, size: Any, dtype: Any, out: Any, *parameters: Any) -> Any:
        dtype = np.dtype(dtype)
        if dtype not in (np.float32, np.float64):
            raise error(TypeError, f"Unsupported dtype {dtype!r} for {sampler.__name__}")
        if out is not None and out.dtype != dtype:
            message = f"Supplied output array has the wrong type. Expected {dtype}, got {out.dtype}"
            raise error(TypeError, message)
        size = out.shape if size is None and out is not None else size
        return _delivered(self._draw(sampler, size, *_floats(*parameters), dtype=dtype), out)


def _is_followed(value: Any) -> bool:
    """Whether a trace or a tape would lose sight of the value as a plain array."""
    return is_variable(value) or is_traced(value)


def _floats(*values: Any) -> list[Any]:
    def floats(value: Any) -> Any:
        if not _is_followed(value):
            return np.asarray(value).astype(np.float64, casting="safe", copy=False)
        return as_array(value).astype(np.float64, casting="safe")

    return list(map(floats, values))


def _integers(*values: Any) -> list[Any]:
    """Of any width. A float is truncated, as in NumPy."""
    arrays = [as_array(value) if _is_followed(value) else np.asarray(value) for value in values]
    if any(array.dtype.kind not in "biuf" for array in arrays):
        raise error(ValueError, f"expected integers that fit in 64 bits, not {values!r}")
    return [each if each.dtype == np.uint64 else each.astype(np.int64) for each in arrays]


def _counts(*values: Any) -> list[Any]:
    return [each.astype(np.int64) for each in _integers(*values)]


def _target(array: Any) -> Any:
    if is_tracing() and isinstance(array, np.ndarray) and not is_traced(array):
        message = "a draw cannot be written into a plain ndarray. Pass the array as an argument"
        raise error(TraceError, message)
    return array


def _delivered(drawn: Any, out: Any) -> Any:
    if out is None:
        return drawn
    message = "the result must have the shape of `out`"
    if is_traced(drawn) and drawn.ndim == out.ndim:
        drawn = apply_op("conform", drawn, shape=out.shape, what=message)
    elif drawn.shape != out.shape:
        raise error(ValueError, f"{message}: {drawn.shape} is not {out.shape}")
    _target(out)[...] = drawn
    return out
