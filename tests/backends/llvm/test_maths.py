"""The inline vector maths, against wider arithmetic, NumPy and SciPy."""

import functools

import numpy as np
import pytest
from support import maths_oracle as oracle

from traceonce._backends.cpu.runtime import codegen
from traceonce._backends.llvm.maths import FUNCTIONS
from traceonce._backends.llvm.target import Target, host

TARGETS = oracle.runnable_targets()

each_function = pytest.mark.parametrize("name", FUNCTIONS)
each_width = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


@pytest.fixture(autouse=True)
def quiet_numpy():
    with np.errstate(all="ignore"):
        yield


@functools.lru_cache(maxsize=1)
def samples(name, dtype):
    needs_mpmath = name.startswith("erf") and dtype == np.float64
    operands = oracle.sample_operands(name, dtype, 300 if needs_mpmath else 3000)
    return operands, oracle.reference(name, operands)


def assert_within(limit, actual, exact, operands):
    errors = oracle.ulp_errors(actual, exact)
    worst = errors.argmax()
    arguments = [operand[worst] for operand in operands]
    assert errors[worst] <= limit, f"{arguments} gave {actual[worst]!r}, not {exact[worst]!r}"


@each_target
@each_width
@each_function
def test_error_is_within_four_ulp(name, dtype, target):
    operands, exact = samples(name, dtype)
    actual = oracle.evaluate(name, operands, target)
    assert_within(0 if name == "fmod" else 4, actual, exact, operands)


@each_target
@each_width
@each_function
def test_special_values_are_numpys(name, dtype, target):
    operands = oracle.special_operands(name, dtype)
    actual, expected = oracle.evaluate(name, operands, target), oracle.ufunc(name)(*operands)
    assert_within(4, actual, expected, operands)
    special = np.isin(abs(expected), [0, 1, np.inf])
    np.testing.assert_array_equal(actual[special], expected[special])


@each_width
@each_function
def test_a_lane_depends_on_nothing_but_its_operands(name, dtype):
    parts = oracle.sample_operands(name, dtype, 1000), oracle.special_operands(name, dtype)
    operands = np.random.default_rng(0).permutation(np.concatenate(parts, axis=1), axis=1)
    operands = np.ascontiguousarray(operands)
    expected = oracle.evaluate(name, operands, host())
    native = host().vector_bits // np.finfo(dtype).bits
    for lanes in (1, 2, 4, 4 * native):
        assert_within(0, oracle.evaluate(name, operands, host(), lanes), expected, operands)


@each_target
@each_width
def test_tangent_where_its_roundings_add_up(dtype, target):
    random = np.random.default_rng(0)
    turns = np.round(2 ** random.uniform(0, 23, 200_000))
    operands = [(turns * (np.pi / 2) + random.uniform(0.7, 0.87, len(turns))).astype(dtype)]
    actual = oracle.evaluate("tan", operands, target)
    assert_within(3.75, actual, oracle.reference("tan", operands), operands)


def exact_cases(dtype):
    """Rows of a name, operands, and results that a float holds exactly."""
    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(1.0, exponents)
    decades = np.arange(11 if dtype == np.float32 else 23)
    tens = [float(10 ** int(decade)) for decade in decades]
    whole = np.arange(-255, 256)
    (anything,) = oracle.sample_operands("exp", dtype, 1000)
    small_powers = [
        (base, exponent, base**exponent)
        for base in range(-40, 41)
        for exponent in range(34)
        if abs(base**exponent) < 2**info.nmant
    ]
    bases, degrees, powers = np.transpose(small_powers)
    return [
        ("exp2", [exponents], twos),
        ("log2", [twos], exponents),
        ("log10", [tens], decades),
        ("power", [2, exponents], twos),
        ("power", [10, decades], tens),
        ("power", [bases, degrees], powers),
        ("power", [whole**2, 0.5], abs(whole)),
        ("power", [twos[info.nmant :], -1], 1 / twos[info.nmant :]),
        ("power", [anything, 1], anything),
        ("power", [anything, 0], 1),
        ("cbrt", [whole**3], whole),
        ("hypot", [3 * twos[:-3], 4 * twos[:-3]], 5 * twos[:-3]),
        ("hypot", [anything, 0], abs(anything)),
        ("sin", [[np.pi / 2, -np.pi / 2]], [1, -1]),
        ("cos", [[1e-9, np.pi, 2 * np.pi]], [1, -1, 1]),
        ("arcsin", [[1, -1]], [np.pi / 2, -np.pi / 2]),
        ("arccos", [[1, 0, -1]], [0, np.pi / 2, np.pi]),
        ("arctan", [[1, np.inf]], [np.pi / 4, np.pi / 2]),
        ("arctan2", [[1, 1, 0], [1, 0, -1]], [np.pi / 4, np.pi / 2, np.pi]),
    ]


@each_target
@each_width
def test_exact_results_are_exact(dtype, target):
    for name, operands, expected in exact_cases(dtype):
        *operands, expected = np.array(np.broadcast_arrays(*operands, expected), dtype)
        np.testing.assert_array_equal(oracle.evaluate(name, operands, target), expected, name)


@each_target
@each_width
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("sin", -1, 1),
        ("cos", -1, 1),
        ("tanh", -1, 1),
        ("erf", -1, 1),
        ("erfc", 0, 2),
        ("expm1", -1, np.inf),
        ("cosh", 1, np.inf),
    ],
)
def test_results_stay_in_the_range_of_the_function(name, low, high, dtype, target):
    actual = oracle.evaluate(name, oracle.sample_operands(name, dtype, 10_000), target)
    assert low <= np.nanmin(actual) <= np.nanmax(actual) <= high


@each_width
@each_function
def test_compiles_for_arm(name, dtype):
    target = Target("aarch64-unknown-linux-gnu", "generic", ("neon",))
    object_code = codegen.compile_object(str(oracle.build_module(name, dtype, target)), target)
    elf_machine_aarch64 = 183
    assert object_code[18] == elf_machine_aarch64
