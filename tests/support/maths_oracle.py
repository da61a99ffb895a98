"""Run the vector maths on arrays, and measure its error in units in the last place."""

import ctypes
import functools
import itertools

import mpmath
import numpy as np
import scipy.special

from traceonce._backends.cpu.runtime import codegen, support
from traceonce._backends.llvm.builder import I64, PTR, VOID, ModuleBuilder, Type
from traceonce._backends.llvm.maths import FUNCTIONS
from traceonce._backends.llvm.target import Target, host

MOST_LANES = 64


def runnable_targets():
    """The host, and the lesser x86 processors whose code it can run."""
    targets = {"host": host()}
    if "avx512f" in host().features:
        targets["avx2"] = Target(host().triple, "haswell", ("avx2", "fma"))
    if host().triple.startswith("x86_64"):
        targets["sse2"] = Target(host().triple, "x86-64", ("sse2",))
    return targets


def ufunc(name):
    return getattr(scipy.special if name.startswith("erf") else np, name)


def build_module(name, dtype, target, lanes=None):
    """A module whose function `apply` maps the named function over arrays."""
    bits = np.finfo(dtype).bits
    vector = Type("float", bits, lanes or target.vector_bits // bits)
    module = ModuleBuilder(target)
    code = module.function("apply", VOID, count=I64, out=PTR, first=PTR, second=PTR)
    count, out, *inputs = code.arguments
    with code.loop(0, count, vector.lanes) as i:
        operands = [data.at(vector.scalar, i).load(vector) for data in inputs[: ufunc(name).nin]]
        out.at(vector.scalar, i).store(FUNCTIONS[name](*operands))
    return module


@functools.cache
def _library(name, dtype, target, lanes):
    module = build_module(name, dtype, target, lanes)
    return support.load([codegen.compile_object(str(module), target)], ["apply"], module.imports())


def evaluate(name, operands, target, lanes=None):
    padded = [np.pad(operand, (0, -len(operand) % MOST_LANES)) for operand in operands]
    out = np.empty_like(padded[0])
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * 3)
    apply = signature(_library(name, out.dtype, target, lanes)["apply"])
    apply(len(out), out.ctypes.data, padded[0].ctypes.data, padded[-1].ctypes.data)
    return out[: len(operands[0])]


def reference(name, operands):
    """The function's values, in a wider type than its operands'."""
    if operands[0].dtype == np.float32:
        return ufunc(name)(*(operand.astype(np.float64) for operand in operands))
    if not name.startswith("erf"):
        return ufunc(name)(*(operand.astype(np.longdouble) for operand in operands))
    (x,) = operands
    values = ufunc(name)(x).astype(np.longdouble)
    inside = (abs(x) < 28) & (x != 0)
    with mpmath.workprec(80):
        values[inside] = [np.longdouble(str(getattr(mpmath, name)(v))) for v in x[inside].tolist()]
    return values


def ulp_errors(actual, exact):
    """Each error in ULP. A wrong NaN, infinity or sign of zero is an infinite error."""
    info = np.finfo(actual.dtype)
    rounded = exact.astype(actual.dtype)
    exponent = np.frexp(np.maximum(abs(exact), info.smallest_normal))[1]
    errors = abs(actual - exact) / np.ldexp(np.ones_like(exact), exponent - info.nmant - 1)
    errors[(actual == rounded) & np.isinf(rounded)] = 0
    errors[np.isnan(errors) | (np.signbit(actual) != np.signbit(rounded))] = np.inf
    errors[np.isnan(actual) & np.isnan(rounded)] = 0
    return errors


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 3, info.max, np.inf]
    sizes += [2.0**info.nmant + 1, 2.0**info.nmant - 0.5, 2.0 ** (info.nmant + 1), np.nan]
    return np.array([*sizes, *np.negative(sizes)], dtype)


def special_operands(name, dtype):
    return list(np.array([*itertools.product(special_values(dtype), repeat=ufunc(name).nin)]).T)


def _edges(dtype):
    """The floats around each point where a result overflows or vanishes, or a method changes."""
    info = np.finfo(dtype)
    exponents = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    points = [*exponents, *exponents * np.log(2), np.log(2) / 2, np.log(2) / 4, 0.5**0.5, 2**0.5]
    points += [0.5, 1, 4, 6, 10, 20, 2**16, 2**23, 2**24, 2**40, 2**53, np.pi / 4]
    bits = np.array(points, dtype).view(f"i{info.bits // 8}")
    near = np.add.outer(bits, np.arange(-4, 5, dtype=bits.dtype)).view(dtype).ravel()
    return np.concatenate([near, -near])


def _spread(dtype, count, random):
    """Every kind of argument: any bits, ordinary sizes, near one, and near multiples of pi/2."""
    limit = 1.1 * np.log(np.finfo(dtype).max)
    signs = random.choice([-1, 1], count)
    parts = [
        np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype),
        *(random.uniform(-size, size, count) for size in (1, 3, 8, 30, limit)),
        signs * 2 ** random.uniform(-60, 60, count),
        signs + random.normal(size=count) * 2 ** random.uniform(-50, 0, count),
        signs * np.round(2 ** random.uniform(0, 42, count)) * (np.pi / 2),
        random.uniform(-2, 2, count) * np.finfo(dtype).smallest_normal,
        _edges(dtype),
    ]
    values = np.concatenate([part.astype(dtype) for part in parts])
    # Signalling NaNs never come from arithmetic, and C libraries differ over them.
    return np.where(np.isnan(values), np.nan, values)


def sample_operands(name, dtype, count):
    """Ten times `count` operands or more, the same ones each time."""
    random = np.random.default_rng(0)
    x = _spread(dtype, count, random)
    if ufunc(name).nin == 1:
        return [x]
    y = _spread(dtype, count, random)
    if name == "power":  # Exponents that put the result anywhere in the range of floats.
        related = random.uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp / np.log2(abs(x))
        related = np.where(x < 0, np.round(related), related)
    else:
        related = x * random.uniform(-4, 4, len(x))
    return [np.tile(x, 3), np.concatenate([y, random.permutation(y), related.astype(dtype)])]
