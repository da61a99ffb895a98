"""No file can make LAPACK read or write out of bounds."""

import numpy as np
import pytest

import traceonce as to
from traceonce._errors import GraphError
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.graph.core_ops import parameter, results
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import DTYPES, ArrayType
from traceonce._ir.ops.elementwise import Surrogate
from traceonce._ir.ops.linalg.factorizations import LU, QR, Cholesky
from traceonce._ir.ops.linalg.functions import Determinant
from traceonce._ir.ops.linalg.solves import BandedSolve, Solve, SwapRows, TriangularSolve
from traceonce._ir.ops.linalg.spectral import SVD, Eig, Eigh, LeastSquares


def given(*shape, dtype="float64"):
    return ArrayType(DTYPES[dtype], shape)


SQUARE, SWAPS = given(5, 5), given(5, 1, dtype="int64")


@pytest.mark.parametrize(
    ("op", "types"),
    [
        (Cholesky(), [given(5, 6)]),
        (Cholesky(), [given(5)]),
        (Cholesky(), [given(5, 5, dtype="float16")]),
        (LU(), [given(6, 5)]),
        (LU(), [SQUARE, SQUARE]),
        (QR("other"), [SQUARE]),
        (SVD("other"), [SQUARE]),
        (Eig(vectors=True), [given(5, 4)]),
        (Eigh(True, True, "other"), [SQUARE]),
        (Eigh(True, True, "evd", (0, 2)), [SQUARE]),
        (Eigh(True, True, "evr", (0,)), [SQUARE]),
        (TriangularSolve(lower=True), [SQUARE, given(6, 1)]),
        (TriangularSolve(lower=True), [given(5, 5, dtype="float32"), given(5, 1)]),
        (TriangularSolve(lower=True), [given(1, 5, 5), given(2, 5, 1)]),
        (SwapRows(transposed=False), [SWAPS, given(6, 1)]),
        (Solve(), [SQUARE, given(6, 6), SWAPS, SQUARE]),
        (BandedSolve(2, 3), [SQUARE, SQUARE]),
        (BandedSolve(-1, 5), [SQUARE, SQUARE]),
        (LeastSquares(), [SQUARE, given(1, 1), given(4, 1)]),
        (LeastSquares(), [SQUARE, given(0, 1), SQUARE]),
        (Determinant(), [given(1, 2), SQUARE]),
        (Surrogate(), [SQUARE, given(5, 1)]),
    ],
)
def test_the_type_rules_that_loading_applies(op, types):
    with new_trace(), pytest.raises(GraphError, match=op.kind):
        op(*map(parameter, types))


def loaded(op, path, *dtypes):
    def apply(*arrays):
        return wrap(results(op(*map(node_of, arrays)))[0], Kind.ARRAY)

    specs = [to.TensorSpec(shape, dtype) for shape, dtype in dtypes]
    to.save(to.function(lambda *args: apply(*args), input_signature=specs), path / "op.tonce")
    return to.load(path / "op.tonce")


def test_swaps_that_name_no_row_are_ignored(tmp_path):
    swap = loaded(SwapRows(transposed=False), tmp_path, (("n", 1), int), (("n", 2), float))
    rows = np.arange(10.0).reshape(5, 2)
    swaps = np.array([[1], [-(2**62)], [5], [2**32 + 4], [0]])
    np.testing.assert_array_equal(swap(swaps, rows), rows[[1, 0, 2, 3, 4]])


def test_a_subset_is_checked_when_it_runs(tmp_path):
    eigenvalues = loaded(Eigh(False, True, "evr", (3, 4)), tmp_path, (("n", "n"), float))
    np.testing.assert_allclose(eigenvalues(np.diag(np.arange(7.0))), [[3, 4, 5, 6]])
    with pytest.raises(ValueError, match="3 to 6 are not valid at order 6"):
        eigenvalues(np.eye(6))


def test_a_side_beyond_32_bits_is_refused(tmp_path):
    triangle = loaded(QR("none"), tmp_path, ((None, None), float))
    with pytest.raises(ValueError, match="too large for LAPACK"):
        triangle(np.empty((0, 2**32 + 1)))
