"""Complex arrays and numbers against NumPy and Python, and derivatives that pass through them."""

import cmath
import operator

import numpy as np
import pytest
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on, assert_same
from support.primitives import STRUCTURAL, sample

import traceonce as to

ANALYTIC = [
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
    *("arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh"),
]
UNARY = [*ANALYTIC, "absolute", "sign", "square", "rint", "conjugate", "negative", "angle"]
BINARY = ["add", "subtract", "multiply", "divide", "maximum", "fmin", "less", "greater_equal"]
BOTH = ("forward", "reverse")
PRECISIONS = ["complex128", pytest.param("complex64", marks=pytest.mark.slow)]


def numbers(shape, dtype=np.complex128, seed=0):
    return sample(shape, dtype, seed=seed)


def grid(values, dtype):
    """Every number with these parts, or their negatives."""
    values = np.array([*values, *(-x for x in values)])
    z = np.empty((len(values),) * 2, dtype)
    z.real, z.imag = values[:, None], values
    return z.ravel()


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.skipif("os.name == 'nt'", reason="NumPy has other complex edge values on Windows")
def test_functions_over_the_whole_range(dtype):
    info = np.finfo(dtype)
    small = [0.0, info.smallest_subnormal, info.tiny * 8, 1e-10, 0.5, 1 - info.eps, 1, 1 + info.eps]
    large = [2, 25, np.log(info.max) + 0.3, 1e4, info.max**0.6, info.max / 2, np.inf, np.nan]
    z = np.concatenate([grid(small + large, dtype), numbers(500, dtype)])
    # These may fuse a product, and NumPy's own lose the digits of a small result.
    rough = {"square": slice(-500, None), "log1p": slice(-500, None)}

    def fn(z):
        return {name: getattr(np, name)(z[rough.get(name, ...)]) for name in UNARY}

    with np.errstate(all="ignore"):
        found, expected = to.function(fn)(z), fn(z)
    for name, wanted in expected.items():
        got, is_finite = found[name], np.isfinite(wanted)
        for part in (np.real, np.imag):
            # The signs of zeros choose the side of a cut. C leaves that of inf beside NaN open.
            signs = [np.signbit(part(each))[~np.isnan(wanted)] for each in (got, wanted)]
            is_signed = np.isfinite(z[rough.get(name, ...)])[~np.isnan(wanted)]
            assert name == "expm1" or (signs[0] == signs[1])[is_signed].all(), name
            np.testing.assert_allclose(*(abs(part(x[~is_finite])) for x in (got, wanted)), 1e-6)
        assert_same(got[is_finite], wanted[is_finite], 16 * info.eps, info.tiny, name)


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_arithmetic_and_order_on_special_values(dtype):
    def fn(x, y):
        tests = np.isnan(x), np.isinf(x), np.isfinite(x), x == y, x.astype(bool), np.reciprocal(x)
        return [getattr(np, name)(x, y) for name in BINARY], tests, x * 1, x + 0, x**-1

    agree(fn, *np.meshgrid(*[grid([0.0, 1, 2.5, np.inf, np.nan], dtype)] * 2))


def test_quotients_and_sizes_do_not_overflow_early():
    x, y = np.array([1e300 + 1e300j, 1e-300j]), np.array([2e300 - 1e300j, 3e-300 + 4e-300j])
    agree(lambda x, y: (x / y, abs(y)), x, y, atol=0)


def test_powers():
    def fn(z, w):
        return z**w, z**2, z**-3, z**0.5, z[0, 0] ** 5, 2**z

    z, w = np.meshgrid(grid([0.0, 1, 2.5], complex), [0, 1, 2, 3, -1, -7, 99, 0.5, 2j, 1 - 1j])
    agree(fn, z, w)
    agree(lambda z, n: z**n, np.array([1j, -1, 1 + 1j]), np.arange(20)[:, None], rtol=0, atol=0)


@pytest.mark.slow
def test_every_structural_primitive():
    def fn(x, y):
        return [row.fn(x, y) for row in STRUCTURAL]

    calls = [(numbers((3, n)), numbers((3, n), seed=1)) for n in (1, 7, 17)]
    outcomes = agree_on(fn, [*calls, (numbers((9, 3)).T, numbers((3, 9), seed=1))], open_sizes=True)
    assert all(isinstance(each, list) for each in outcomes)


def test_extremes_with_nan_or_nothing():
    calls = [(np.array(z, complex),) for z in ([1, complex(2, np.nan), 3], [1 + 2j, 1 + 3j], [])]
    found = agree_on(
        lambda z: (z.max(), z.argmin(), np.sort(z)), calls, open_sizes=True, raises=ValueError
    )
    assert isinstance(found[-1], ValueError)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_every_width_of_vector_loop(dtype):
    calls = [(numbers(n, dtype), numbers(n, dtype, 1)) for n in [*range(18), 31, 33, 65, 100_003]]
    agree_on(lambda x, y: (x * y, x.imag, np.exp(y.real * 1j)), calls, open_sizes=True)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16"])
def test_other_alternating_elements(dtype):
    def fn(x):
        x[::2] = x[0]
        return x[1::2].max(), np.stack([x, x * x], 1)

    agree_on(fn, [(sample(n, dtype),) for n in (2, 65, 66, 259)], open_sizes=True)


def write_parts(z):
    view = z.imag[::2]
    z.real[1] = 7
    z.imag = z.imag * 2
    view += 1
    z[2:] *= 1j
    return view, z.real.reshape(-1, 1), z.copy().view(np.float64)


def escape_times(c):
    z, count = np.zeros_like(c), np.zeros_like(c, int)
    for _ in range(6):
        inside = abs(z) <= 2
        z[inside] = z[inside] ** 2 + c[inside]
        count += inside
    return count, z


PROGRAMS = {
    "parts": write_parts,
    "masks": escape_times,
    "statistics": lambda z: (z.mean(), z.var(ddof=1), z.std(), z.astype("F").mean(), z.any()),
    "products": lambda z: (np.vdot(z, z[::-1]), np.vecdot(z, z**2), np.einsum("i,j,j", z, z, z)),
    "tiled": lambda z: (m := np.outer(z, z.real) + z) @ m.conj().T,
    "casts": lambda z: (z.astype("f"), z.astype(int), z.real.astype("F"), z.astype("F") + z[0]),
    "helpers": lambda z: (z.round(1), np.iscomplex(z), np.sort_complex(z.real), np.angle(z, True)),
    "constants": lambda z: (np.where(z.real > 0, z, 1j), z + np.arange(24) * 1j, z.sum() * 2j),
    "bytes": lambda z: (
        z.byteswap().view("u8"),
        z.real.copy().view("D"),
        z.astype("F")[0].view("i8"),
    ),
    "orders": lambda z: (z.prod(), z.cumprod(), z.cumsum(), np.sort(z), z[np.argsort(z)[::2]]),
    "wrong index": lambda z: z[z],
    "no floor": lambda z: z // 2,
    "lost part": lambda z: operator.iadd(z.real, z),
    "no part": lambda z: setattr(z.real, "imag", 1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    errors = {"wrong index": IndexError} | dict.fromkeys(
        ["no floor", "lost part", "no part"], TypeError
    )
    agree(PROGRAMS[name], numbers(24), raises=errors.get(name, ()))


@pytest.mark.parametrize("name", ["add", "truediv", "pow", "eq", "lt", "mod"])
def test_python_numbers(name):
    def fn(x, y):
        return getattr(operator, name)(x, y), abs(x), x.conjugate(), -x.imag

    calls = [(1 + 2j, 3 - 1j), (1j, 0j), (0j, -1 + 0j), (1e200 + 1j, 2 + 0j)]
    agree_on(
        fn, calls, raises=TypeError if name in ("lt", "mod") else (), may_raise=ArithmeticError
    )


def test_python_takes_a_float64_for_a_float():
    agree_on(
        lambda x: (2j * x, x * 2j, 1j / x),
        [(np.float64(3),), (np.float64(0),)],
        raises=ZeroDivisionError,
    )


CMATH = [name for name in dir(cmath) if callable(getattr(cmath, name)) and name[0] != "_"]


@pytest.mark.parametrize("name", [*CMATH, "complex"])
@pytest.mark.skipif("os.name == 'nt'", reason="NumPy has other complex edge values on Windows")
def test_cmath(name):
    def fn(z):
        if name in ("rect", "complex"):
            return (
                cmath.rect(z.real, z.imag) if name == "rect" else (complex(z.imag), complex(z, z))
            )
        return getattr(cmath, name)(*[z, z + 1e-12][: 1 + (name == "isclose")])

    values = grid([0.0, 1, 2.5, 800, np.inf], complex).tolist()
    calls = [(z,) for z in [*values, complex(np.nan, 1)]]
    agree_on(fn, calls, modes=["interpreted"], may_raise=(ValueError, OverflowError))


def test_a_python_complex_is_weak_data():
    function = to.function(lambda z, c: z * c)
    z = numbers(3, np.complex64)
    for c in (1j, 2 - 1j):
        assert_same(function(z, c), z * c)
    assert function.trace_count == 1
    agree(lambda x, c: x.__setitem__(0, c), sample(3), 1j, raises=TypeError)


def test_a_signature_takes_lists_and_other_widths():
    function = to.function(lambda z: z, input_signature=[to.TensorSpec((None,), np.complex64)])
    for given in ([1, 2], [1.0, 2.0], [1 + 0j, 2], np.array([1, 2], complex)):
        assert_same(function(given), np.array([1, 2], np.complex64))


def orbit(c):
    z, count = to.while_loop(
        lambda z, count: (abs(z) <= 2) & (count < 12),
        lambda z, count: (z * z + c, count + 1),
        (0, 0),
    )
    return to.cond(count < 12, lambda: np.log(z), lambda: 1.0)


def plain_orbit(c):
    z = 0
    for count in range(1, 13):
        if abs(z := z * z + c) > 2:
            return np.log(z) if count < 12 else 1
    return 1


def test_control_flow_and_maps(tmp_path):
    def fn(cs):
        def step(state, c):
            state[1] += c * state[0]
            return state * 0.5j, state

        return to.vectorized_map(orbit, cs), to.scan(step, cs[:20].copy(), cs)[1]

    cs, state, states = numbers(50) / 3, numbers(50)[:20] / 3, []
    for c in cs:
        state[1] += c * state[0]
        states.append(state)
        state = state * 0.5j
    expected = np.array([*map(plain_orbit, cs)]), np.array(states)
    function = to.function(fn, input_signature=[to.TensorSpec((None,), complex)])
    to.save(function, tmp_path / "orbits.tonce")
    for each in (function, to.load(tmp_path / "orbits.tonce")):
        assert_same(each(cs), expected)


def test_callbacks_and_prints(capsys):
    @to.function
    def fn(z):
        to.print(z[0] * 2)
        return to.numpy_function(np.flip, [z * 1j], to.TensorSpec((2,), complex)) + 1

    assert_same(fn(np.array([1j, 2])), np.array([1 + 2j, 0]))
    assert capsys.readouterr().out == "2j\n"


def through_loops(z):
    total = to.scan(lambda s, x: (s * x + 1, None), z[0, 0], z[1])[0]
    return total + to.vectorized_map(orbit, z[0] / 3).sum()


def updated(z):
    z = z.copy()
    z.imag[0] *= z.real[1]
    np.add.at(z, [0, 0], z.conj())
    return np.where(z.real > 0, z, z**2)


DIFFERENTIATED = {
    "analytic": lambda z: sum(getattr(np, name)(z / 2) for name in ANALYTIC),
    "arithmetic": lambda z: z[0] ** z[1] / z + np.reciprocal(z) * z**3,
    "not analytic": lambda z: abs(z) * np.sign(z) + np.angle(z) * z.conj() + z.var(),
    "reductions": lambda z: z.prod() + z.cumprod(1) + z.max() + np.sort(z) + z @ z.T.conj() @ z,
    "updates": updated,
    "loops": through_loops,
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_derivatives_through_complex_values(name):
    def fn(x, y):
        w = DIFFERENTIATED[name](x + 1j * y)
        return w.real, w.imag

    order = 1 if name in ("analytic", "loops") else 2
    check_derivatives(fn, sample((2, 3)), sample((2, 3), seed=1), order=order, modes=BOTH)


def test_compiled_derivatives_of_a_wave():
    def fn(x):
        return np.exp(1j * x).real.sum() + (abs(0j * x) ** 2).sum()

    x = sample(5)
    assert_same(to.grad(fn)(x), -np.sin(x))
    assert_same(to.laplacian(fn)(x), -np.cos(x).sum())
    assert_same(to.jvp(lambda x: np.exp(1j * x), (x,), (x,))[1], 1j * x * np.exp(1j * x))


def test_a_forward_rule_may_take_complex_values():
    @to.custom_jvp
    def frozen(z):
        return z * z

    frozen.defjvp(lambda primals, tangents: (frozen(*primals), 1j * tangents[0]))
    assert to.grad(lambda x: frozen(x * 3j).real)(2.0) == -3


@pytest.mark.parametrize(
    "call",
    [
        lambda: to.grad(lambda x: x * 1j)(1.0),
        lambda: to.jvp(np.sin, (1.0,), (1j,)),
    ],
)
def test_a_complex_loss_or_a_complex_tangent_of_a_real_is_refused(call):
    with pytest.raises(to.TraceError, match="complex"):
        call()
