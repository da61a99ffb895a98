"""Every primitive: compiled, interpreted and in plain NumPy."""

import numpy as np
import pytest
from support.oracle import agree_on
from support.primitives import ELEMENTWISE, PRIMITIVES, STRUCTURAL, sample

import traceonce as to
from traceonce._ir.graph.types import DTYPES
from traceonce._ir.ops.elementwise import DEFINITIONS

WIDTHS = [0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65]
SIGNATURE = {name: [to.TensorSpec(("m", "n"), dtype)] * 2 for name, dtype in DTYPES.items()}


def pairs(dtype, widths):
    for width in widths:
        yield sample((3, width), dtype), sample((3, width), dtype, seed=1)
    yield sample((9, 3), dtype).T, sample((6, 18), dtype, seed=1)[::2, ::-2]


def together(rows, dtype):
    chosen = [row for row in rows if DTYPES[dtype].kind in row.kinds]
    return lambda x, y: {f"{row.name} {at}": row.fn(x, y) for at, row in enumerate(chosen)}


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "complex" not in name])
def test_elementwise(dtype):
    if DTYPES[dtype].kind == "f":
        edges = [0.0, -0.0, 1.0, -1.0, 2.5, np.inf, -np.inf, np.nan]
    else:
        limits = np.iinfo("u1" if dtype == "bool" else dtype)
        edges = [0, 1, 2, limits.max, limits.min + 1, max(limits.min, -1)]
    calls = [*pairs(dtype, WIDTHS), tuple(np.meshgrid(*[np.array(edges, dtype)] * 2))]
    outcomes = agree_on(together(ELEMENTWISE, dtype), calls, signature=SIGNATURE[dtype])
    assert all(isinstance(each, dict) for each in outcomes)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("needs_elements", [False, True])
def test_structural(dtype, needs_elements):
    rows = [row for row in STRUCTURAL if row.needs_elements == needs_elements]
    outcomes = agree_on(
        together(rows, dtype),
        pairs(dtype, WIDTHS),
        signature=SIGNATURE[dtype],
        raises=ValueError if needs_elements else (),
    )
    assert all(isinstance(each, dict) for each in outcomes[needs_elements:])


def test_structural_in_float16():
    calls = pairs("float16", [1, 9, 17])
    agree_on(together(STRUCTURAL, "float16"), calls, signature=SIGNATURE["float16"], atol=0.03)


def test_each_row_reaches_its_primitive():
    for row in PRIMITIVES:
        specs = SIGNATURE["float64" if "f" in row.kinds else "int64"]
        graph = to.function(row.fn).get_concrete_function(*specs).graph
        assert row.name in {node.op.name for node in graph.walk()}


def test_every_elementwise_function_of_numpy_has_a_row():
    assert {name for name in DEFINITIONS if hasattr(np, name)} <= {row.name for row in PRIMITIVES}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_nan_anywhere_is_the_maximum(dtype):
    extremes = to.function(
        lambda x: (x.max(), x.min(), x.argmax()), input_signature=[to.TensorSpec((None,), dtype)]
    )
    long = 300_007
    for size, positions in [
        (1, [0]),
        (7, range(7)),
        (131, range(131)),
        (long, range(0, long, 9091)),
    ]:
        x = sample(size, dtype)
        for position in [*positions, size - 1]:
            x[position] = np.nan
            highest, lowest, found = extremes(x)
            assert np.isnan(highest) and np.isnan(lowest) and found == position
            x[position] = 0
