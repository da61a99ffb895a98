"""Dtypes and kinds of results: arrays, NumPy's scalars and Python's numbers."""

import itertools
import math
import numbers
import operator

import numpy as np
import pytest
from support.oracle import agree, agree_on, assert_same
from support.primitives import sample

import traceonce as to
from traceonce._ir.graph.types import DTYPES
from traceonce._numpy.ufuncs import FORMULAS


def attempt(fn, *args):
    try:
        return fn(*args)
    except to.TraceError:
        raise
    except (TypeError, OverflowError) as error:
        return "overflow" if isinstance(error, OverflowError) else "no loop"


def interpreted(fn, *args):
    with np.errstate(all="ignore"):
        assert_same(to.function(fn, jit_compile=False)(*args), fn(*args))


def test_every_ufunc_on_numbers_is_traced():
    ufuncs = {f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature}
    assert ufuncs - set(FORMULAS) == {np.isnat}


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_every_ufunc(dtype):
    ufuncs = [f for f in FORMULAS if f is getattr(np, f.__name__, None)]  # SciPy's are apart.
    if np.frexp(np.inf)[1]:  # C leaves this exponent open, and Windows gives -1.
        ufuncs.remove(np.frexp)

    def fn(x, y):
        return {f.__name__: attempt(f, *(x, y)[: f.nin]) for f in ufuncs}

    if DTYPES[dtype].kind == "f":
        info = np.finfo(dtype)
        values = [0, -0.0, 1, -2, 0.3, -7.5, np.inf, -np.inf, np.nan, info.smallest_subnormal]
    else:
        values = [1, 2, 6, 9, 127]
    interpreted(fn, *np.meshgrid(*[np.array(values, dtype)] * 2))


def test_neighbouring_floats_are_exact():
    x = np.array([0, 5e-324, -5e-324, 2.0**-1022, 1, -1, 1 - 2.0**-53, 3e300, 2.0**1023])

    def fn(x):
        mantissa, exponent = np.frexp(x)
        neighbours = np.nextafter(x, np.inf), np.nextafter(x, -np.inf), np.spacing(x)
        return neighbours, mantissa, exponent, np.ldexp(mantissa, exponent - 3)

    agree(fn, x, rtol=0, atol=0)


@pytest.mark.parametrize("op", [operator.add, operator.truediv, operator.lt, operator.and_])
def test_pairs_of_dtypes_and_kinds(op):
    def fn(arrays):
        values = [*arrays, arrays[1][0], arrays[-2][0], 3, -300, 2.5, True, arrays[2][0].item()]
        return [attempt(op, *pair) for pair in itertools.product(values, values)]

    interpreted(fn, [np.array([5, 7], dtype) for dtype in DTYPES.values()])


def test_signed_and_unsigned_compare_exactly():
    def fn(x, y):
        return x < y, y <= x, x == y, y > -1, x < 2**70, y > x[0].item()

    agree(fn, np.array([-1, 2**63 - 1, 5]), np.array([2**64 - 1, 2**63, 5], np.uint64))


@pytest.mark.parametrize(
    "name", ["add", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "xor", "le"]
)
def test_python_numbers(name):
    def fn(x, y):
        return getattr(operator, name)(x.item(), y.item())

    ints = [(7, 2), (-7, 3), (0, 0), (5, 0), (-2, 61)]
    floats = [(7.5, -2.0), (0.0, -1.0), (1.5, 0.0), (1e200, 2.0), (2, 0.5), (True, True)]
    calls = [(np.array(x), np.array(y)) for x, y in ints + floats]
    agree_on(fn, calls, may_raise=(ArithmeticError, TypeError))


@pytest.mark.parametrize(
    "fn", [lambda n: n * n, lambda n: n**7, lambda n: n << 40, lambda n: 3**n, lambda n: n << n]
)
def test_python_ints_do_not_wrap_around(fn):
    with pytest.raises(OverflowError):
        to.function(lambda x: fn(x.item()), strict=True)(np.array(2**40))


def test_long_integer_arithmetic_stays_small():
    def fn(x):
        n = x.item()
        for _ in range(40):
            n = (n * n + 1) % 1009
        return n, -n, abs(-n), ~n, divmod(n, -7)

    agree(fn, np.array(5))


def test_rounding_to_python_ints():
    calls = [(x,) for x in (2.5, -3.5, math.nan, math.inf)]
    agree_on(
        lambda x: (round(x), math.floor(x), math.ceil(x), math.trunc(x)),
        calls,
        raises=(ValueError, OverflowError),
    )


def test_a_traced_python_int_must_fit():
    calls = [(sample(n, np.int8),) for n in (3, 127, 128)]
    assert isinstance(
        agree_on(lambda x: x + x.shape[0], calls, raises=OverflowError)[-1], OverflowError
    )


def test_isinstance_answers_as_for_the_real_thing():
    def fn(x, rate):
        values = [x, x[0], x.sum() > 0, rate, x.shape[0], rate > 0]
        types = [np.ndarray, np.floating, np.generic, float, int, bool, numbers.Real]
        return [
            [*(isinstance(v, t) for t in types), np.isscalar(v), hasattr(v, "T")] for v in values
        ]

    agree_on(fn, [(sample(n, np.float32), 0.5) for n in (2, 3)])


def test_sizes_serve_as_python_ints():
    def fn(x):
        n = x.shape[0]
        return [0] * n, list(range(n)), np.zeros(n), np.arange(n), np.ones((n, 2)), f"{n:03}"

    agree_on(fn, [(sample(n),) for n in (2, 3, 4)])
