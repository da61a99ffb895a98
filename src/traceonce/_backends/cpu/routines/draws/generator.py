"""Samplers for `np.random.Generator`, which call NumPy's own C functions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from traceonce._backends.cpu.routines.draws.samplers import (
    FINITE,
    POSITIVE,
    SAMPLERS,
    WORK,
    DrawSite,
    NativeStream,
    Sampler,
    Test,
    between,
    each,
    elementwise,
    libm,
)
from traceonce._backends.cpu.routines.draws.ziggurat import EXPONENTIAL, NORMAL
from traceonce._backends.llvm.builder import F32, F64, I32, I64, U32, U64, VOID, Type, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph.types import FLOAT32, INT64
from traceonce._ir.ops.effects.draws import GENERATOR, LEGACY

BINOMIAL_WORDS = 32
"""More than a `binomial_t` takes. It caches the set-up for the latest parameters."""


def _from_c(name: str, returns: Type = F64) -> Callable[..., Value]:
    return lambda stream, *values: stream.numpy(name, returns, *values)


def _standard(name: str, double: Callable[..., Value], *tests: Test) -> Sampler:
    """The sampler for a `standard_*` method, which takes a dtype."""

    def write(site: DrawSite) -> None:
        def single(stream: NativeStream, *values: Value) -> Value:
            return stream.numpy(f"{name}_f", F32, *(value.cast(F32) for value in values))

        is_single = dict(site.op.options).get("dtype", INT64) == FLOAT32
        if dict(site.op.options).get("method", "zig") == "zig":
            elementwise(single if is_single else double, each(*tests))(site)
        else:
            elementwise(_by_inversion(F32 if is_single else F64))(site)

    return write


def _by_inversion(type: Type) -> Callable[[NativeStream], Value]:
    def sample(stream: NativeStream) -> Value:
        name = f"standard_exponential_inv_fill{'_f' * (type == F32)}"
        stream.numpy(name, VOID, stream.code.constant(1, I64), cell := stream.code.stack(type))
        return cell.load(type)

    return sample


def bounded(stream: NativeStream, last: Value, *, is_masked: bool) -> Value:
    """An int64 from 0 to `last`. The legacy methods reject by a mask, and the new by Lemire's."""
    code, last = stream.code, last.cast(U64)
    if is_masked:
        return stream.numpy("interval", U64, last).cast(I64)
    zero = last.like(0)
    return stream.numpy("bounded_uint64", U64, zero, last, zero, code.constant(0, I32)).cast(I64)


def _integers(site: DrawSite) -> None:
    """NumPy draws narrow integers several to a word, so only one call can fill their array."""
    op, code = site.op, site.scope.code
    dtype, is_masked = np.dtype(dict(op.options)["dtype"]), op.family == LEGACY
    if len(site.operands) != 2 or (dtype.itemsize < 8 and any(x.rank for x in site.operands)):
        code.jump(site.in_python)
        return
    gap = 0 if dict(op.options).get("endpoint") else 1
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    site.require_each(
        lambda low, high: (
            (low >= least)
            & (low < high if gap else low <= high)
            & (high - gap <= min(most, 2**63 - 1))
        )
    )
    if dtype.itemsize == 8:
        site.fill(lambda stream, a, b: a + bounded(stream, b - gap - a, is_masked=is_masked))
        return
    (low, high), type = map(site.element, site.operands), memory_type(dtype)
    name = "bool" if dtype.kind == "b" else f"uint{type.bits}"
    # C extends a narrow argument to 32 bits.
    offset, span = (x.cast(Type("uint", type.bits)).cast(U32) for x in (low, high - gap - low))
    arguments = offset, span, site.count, code.constant(is_masked, I32), site.result
    site.stream.numpy(f"bounded_{name}_fill", VOID, *arguments)
    site.scope.frame.charge(site.count * WORK)


def _binomial(stream: NativeStream, count: Value, chance: Value) -> Value:
    cache = stream.code.zeroed_stack(I64, BINOMIAL_WORDS)
    return stream.numpy("binomial", I64, chance, count, cache)


def _is_triangle(left: Value, mode: Value, right: Value) -> Value:
    return (left <= mode) & (mode <= right) & (left < right)


def _is_urn(good: Value, bad: Value, sample: Value) -> Value:
    modest = between(0, 10**9 - 1)
    return each(modest, modest)(good, bad) & (sample >= 0) & (sample <= good + bad)


def exponentiated(normal: Callable[[NativeStream], Value]) -> Callable[..., Value]:
    return lambda stream, mean, sigma: libm("exp", mean + sigma * normal(stream))


_SHARED = {
    "random": _standard("standard_uniform", NativeStream.double),
    "laplace": elementwise(_from_c("laplace"), each(FINITE, POSITIVE)),
    "gumbel": elementwise(_from_c("gumbel"), each(FINITE, POSITIVE)),
    "logistic": elementwise(_from_c("logistic"), each(FINITE, POSITIVE)),
    "triangular": elementwise(_from_c("triangular"), _is_triangle),
    "poisson": elementwise(_from_c("poisson", I64), between(0, 2e9)),
}
_REAL = {
    "beta": each(POSITIVE, POSITIVE),
    "chisquare": POSITIVE,
    "f": each(POSITIVE, POSITIVE),
    "lognormal": each(FINITE, POSITIVE),
    "noncentral_chisquare": each(POSITIVE, POSITIVE),
    "noncentral_f": each(POSITIVE, POSITIVE, POSITIVE),
    "pareto": POSITIVE,
    "power": POSITIVE,
    "rayleigh": POSITIVE,
    "standard_cauchy": None,
    "standard_t": POSITIVE,
    "vonmises": each(FINITE, POSITIVE),
    "wald": each(POSITIVE, POSITIVE),
    "weibull": POSITIVE,
}
_COUNTS: dict[str, Callable[..., Value]] = {
    "geometric": between(1e-300, 1),
    "hypergeometric": _is_urn,
    "logseries": between(1e-300, 1 - 2**-53),
    "negative_binomial": each(between(1e-6, 1e6), between(1e-6, 1)),
    "zipf": between(1 + 2**-52),
}
_OWN = {
    **{name: elementwise(_from_c(name), test) for name, test in _REAL.items()},
    **{name: elementwise(_from_c(name, I64), test) for name, test in _COUNTS.items()},
    "standard_normal": _standard("standard_normal", NORMAL),
    "standard_exponential": _standard("standard_exponential", EXPONENTIAL),
    "standard_gamma": _standard("standard_gamma", _from_c("standard_gamma"), POSITIVE),
    "binomial": elementwise(_binomial, each(between(0, 2**62), between(0, 1))),
    "integers": _integers,
}
SAMPLERS.update({(GENERATOR, name): sampler for name, sampler in (_SHARED | _OWN).items()})
SAMPLERS.update({(LEGACY, name): sampler for name, sampler in _SHARED.items()})
SAMPLERS[LEGACY, "randint"] = _integers
