"""The native routine of each op of linear algebra."""

from __future__ import annotations

from traceonce._backends.cpu.routines.lapack_calls import Argument, Library, Matrix, for_each_matrix
from traceonce._backends.llvm.builder import I32, I64, Value
from traceonce._ir.ops.linalg.factors import LU, QR, Cholesky
from traceonce._ir.ops.linalg.solves import BandedSolve, SwapRows, TriangularSolve
from traceonce._ir.ops.linalg.spectra import SVD, Eig, Eigh, LeastSquares


@for_each_matrix(SwapRows, passes=1, subject=1)
def _swap_rows(library: Library, op: SwapRows, swaps: Matrix, b: Matrix, x: Matrix) -> None:
    code = library.code
    library.copy(x, b.address)
    with code.loop(0, x.rows) as turn:
        row = x.rows - 1 - turn if op.transposed else turn
        other = swaps.at(row, 0).load(I64)
        with code.when((other > row) & (other < x.rows)), code.loop(0, x.columns) as column:
            first, second = x.at(row, column), x.at(other, column)
            held = first.load(x.element)
            first.store(second.load(x.element))
            second.store(held)


@for_each_matrix(TriangularSolve, passes=1, subject=1)
def _triangular_solve(
    library: Library, op: TriangularSolve, a: Matrix, b: Matrix, x: Matrix
) -> None:
    """BLAS sees each matrix transposed, so it solves from the right with the other triangle."""
    library.copy(x, b.address)
    half, unit, matrix = "LU"[op.lower], "NU"[op.unit], (a.address, a.height)
    for is_vector in library.code.cases(x.columns.equals(1)):
        if is_vector:
            options = (half, "TN"[op.transposed], unit, a.rows)
            library.call("trsv", *options, *matrix, x.address, 1, library="blas")
        else:
            right = ("R", half, "NT"[op.transposed], unit, x.columns, x.rows, library.number(1))
            library.call("trsm", *right, *matrix, x.address, x.columns.maximum(1), library="blas")


@for_each_matrix(BandedSolve, passes=4, subject=1)
def _banded_solve(library: Library, op: BandedSolve, bands: Matrix, b: Matrix, x: Matrix) -> None:
    order, right = b.rows, library.by_columns(b)
    if (op.below, op.above) == (1, 1):
        own = bands._replace(address=library.scratch(bands.length))
        library.copy(own, bands.address)
        three = (own.at(2, 0), own.at(1, 0), own.at(0, 1))
        status = library.status("gtsv", order, b.columns, *three, right, b.height)
    else:
        height = bands.rows + op.below  # Swapping rows fills further bands.
        padded, swaps = library.scratch(height * order), library.scratch(order, I32)
        library.by_columns(bands, padded.at(b.element, op.below), height)
        shape = (order, op.below, op.above, b.columns)
        status = library.status("gbsv", *shape, padded, height, swaps, right, b.height)
    library.deliver(x, right)
    library.spoil_if(status, x)


@for_each_matrix(Cholesky, passes=1)
def _cholesky(library: Library, op: Cholesky, a: Matrix, factor: Matrix, status: Matrix) -> None:
    columns = library.by_columns(a)
    status.address.store(info := library.status("potrf", "L", a.rows, columns, a.height))
    library.deliver(factor, columns, kept=lambda row, column: row >= column)
    library.spoil_if(info, factor)


@for_each_matrix(LU, passes=1)
def _lu(library: Library, op: LU, a: Matrix, factors: Matrix, swaps: Matrix) -> None:
    columns, pivots = library.by_columns(a), library.scratch(a.rows, I32)
    library.status("getrf", a.rows, a.rows, columns, a.height, pivots)
    library.deliver(factors, columns)
    with library.code.loop(0, a.rows) as row:
        swaps.at(row, 0).store(pivots.at(I32, row).load(I32).cast(I64) - 1)


@for_each_matrix(Eigh, passes=20)
def _eigh(library: Library, op: Eigh, a: Matrix, values: Matrix, *rest: Matrix) -> None:
    *vectors, status = rest
    job, half, columns = "NV"[op.vectors], "UL"[op.lower], library.by_columns(a)
    matrix, room = (half, a.rows, columns, a.height), a.height * 10 + 3
    integers = (library.scratch(room, I32), room)
    if op.driver == "evd":
        found, length = columns, a.length * (2 * op.vectors) + a.rows * 5 + 1
        after = [*library.real_workspace(length, with_length=True), *integers]
        info = library.with_workspace("syevd", job, *matrix, values.address, after=after)
        status.address.store(info)
    else:
        found, supports = library.scratch(a.length), library.scratch(a.height * 2, I32)
        first, spectrum = library.size(op.subset[0] if op.subset else 0), library.scratch(a.rows)
        chosen = (0.0, 0.0, first + 1, first + values.columns, 0.0)
        arguments = (job, "I", *matrix, *chosen, 0, spectrum, found, a.height, supports)
        after = [*library.real_workspace(a.height * 24, with_length=True), *integers]
        with library.if_finite(a, status, Value.__ge__ if op.lower else Value.__le__):
            status.address.store(library.with_workspace("syevr", *arguments, after=after))
        library.copy(values, spectrum)
    for each in vectors:
        library.deliver(each, found)
    library.spoil_if(status.address.load(I64), values, *vectors)


@for_each_matrix(Eig, passes=50)
def _eig(library: Library, op: Eig, a: Matrix, values: Matrix, *rest: Matrix) -> None:
    *vectors, status = rest
    found = a._replace(address=library.scratch(a.length * op.vectors))
    parts = [values.address] if library.is_complex else [library.scratch(a.rows) for _ in "xy"]
    matrix, right = (a.rows, library.by_columns(a), a.height), (found.address, a.height)
    arguments: tuple[Argument, ...] = ("N", "NV"[op.vectors], *matrix, *parts, 0.0, 1, *right)
    after = library.real_workspace(a.rows * 2)
    with library.if_finite(a, status):
        status.address.store(library.with_workspace("geev", *arguments, after=after))
    if library.is_complex:
        for each in vectors:
            library.deliver(each, found.address)
    else:
        _pair_up(library, parts, found, values, *vectors)
    library.spoil_if(status.address.load(I64), values, *vectors)


def _pair_up(
    library: Library, parts: list[Value], found: Matrix, values: Matrix, *vectors: Matrix
) -> None:
    """Two conjugate vectors are kept as the real and the imaginary part of the first."""
    code, real, order = library.code, library.real, found.rows

    def joined(x: Value, y: Value) -> Value:
        return x.spread(2).with_lane(1, y)

    with code.loop(0, order) as column:
        x, y = (part.at(real, column).load(real) for part in parts)
        values.at(0, column).store(joined(x, y))
        first = (column - (y < 0).cast(I64)).maximum(0)
        for each in vectors:
            with code.loop(0, order) as row:
                u, v = (
                    found.at(at, row).load(real) for at in (first, (first + 1).minimum(order - 1))
                )
                each.at(row, column).store(joined(u, (y > 0).choose(v, (y < 0).choose(-v, 0))))


@for_each_matrix(QR, passes=4)
def _qr(library: Library, op: QR, a: Matrix, r: Matrix, q: Matrix | None = None) -> None:
    count, room = a.rows.minimum(a.columns), a.length.maximum(q.length) if q else a.length
    columns, scales = library.by_columns(a, library.scratch(room)), library.scratch(count)
    library.with_workspace("geqrf", a.rows, a.columns, columns, a.height, scales)
    library.deliver(r, columns, a.rows, kept=lambda row, column: row <= column)
    if q:
        library.with_workspace("orgqr", q.rows, q.columns, count, columns, q.height, scales)
        library.deliver(q, columns)


@for_each_matrix(SVD, passes=30)
def _svd(library: Library, op: SVD, a: Matrix, values: Matrix, *rest: Matrix) -> None:
    *bases, status = rest
    job = {"none": "N", "reduced": "S", "complete": "A"}[op.basis]
    found = [(library.scratch(each.length), each.height) for each in bases]
    u, vt = found or [(values.address, a.height)] * 2  # Without bases, these are not used.
    arguments = (job, a.rows, a.columns, library.by_columns(a), a.height, values.address, *u, *vt)
    count = values.columns
    length = count * 7 + (a.length * 2 + count * count * 5 if bases else 0)
    after = [*library.real_workspace(length), library.scratch(count * 8, I32)]
    with library.if_finite(a, status):
        status.address.store(library.with_workspace("gesdd", *arguments, after=after))
    for basis, (columns, _) in zip(bases, found, strict=True):
        for is_empty in library.code.cases(a.length.equals(0)):
            if is_empty:  # LAPACK has written nothing.
                with library.elements(basis) as (row, column):
                    basis.at(row, column).store(row.equals(column).choose(library.number(1), 0))
            else:
                library.deliver(basis, columns)
    library.spoil_if(status.address.load(I64), values, *bases)


@for_each_matrix(LeastSquares, passes=10)
def _least_squares(
    library: Library, op: LeastSquares, a: Matrix, cutoff: Matrix, b: Matrix, *results: Matrix
) -> None:
    x, values, rank, status = results
    # The solution takes the place of the right-hand sides, of which LAPACK wants at least one.
    height, width = a.height.maximum(a.columns), b.columns.maximum(1)
    right = library.scratch(height * width)
    library.fill(Matrix(right, width, height, b.element), 0)
    library.by_columns(b, right, height)
    found = library.code.variable(library.code.constant(0, I32))
    # Enough for a tree of subproblems that is 24 levels deep.
    length = values.columns * (8 * 24 + 60) + (width + 1) * (a.columns + 77) + 26**2
    after = [*library.real_workspace(length), library.scratch(values.columns * (3 * 24 + 11), I32)]
    arguments = (a.rows, a.columns, width, library.by_columns(a), a.height, right, height)
    outputs = (values.address, cutoff.address, found.address)
    with library.if_finite(a, status):
        info = library.with_workspace("gelsd", *arguments, *outputs, after=after)
        status.address.store(info)
    rank.address.store(found.get().cast(I64))
    library.deliver(x, right, height)
    library.spoil_if(status.address.load(I64), x, values)
