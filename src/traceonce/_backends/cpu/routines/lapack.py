"""The native routine of each op of linear algebra."""

from __future__ import annotations

from traceonce._backends.cpu.routines.lapack_calls import Argument, Lapack, Matrix, for_each_matrix
from traceonce._backends.llvm.builder import I32, I64, Value
from traceonce._ir.ops.linalg.factorizations import LU, QR, Cholesky
from traceonce._ir.ops.linalg.schur import CompleteRoot, Schur, Sylvester
from traceonce._ir.ops.linalg.solves import BandedSolve, SwapRows, TriangularSolve
from traceonce._ir.ops.linalg.spectral import SVD, Eig, Eigh, LeastSquares

_SHORT = 24
"""Up to this many rows and columns, a triangular solve is quicker than a call of BLAS."""


@for_each_matrix(SwapRows, passes=1, subject=1)
def _swap_rows(lapack: Lapack, op: SwapRows, swaps: Matrix, b: Matrix, x: Matrix) -> None:
    code = lapack.code
    lapack.copy(x, b.address)
    with code.loop(0, x.rows) as step:
        row = x.rows - 1 - step if op.transposed else step
        other = swaps.at(row, 0).load(I64)
        with code.when((other > row) & (other < x.rows)), code.loop(0, x.columns) as column:
            first, second = x.at(row, column), x.at(other, column)
            held = first.load(x.element)
            first.store(second.load(x.element))
            second.store(held)


@for_each_matrix(TriangularSolve, passes=1, subject=1)
def _triangular_solve(lapack: Lapack, op: TriangularSolve, a: Matrix, b: Matrix, x: Matrix) -> None:
    """BLAS sees each matrix transposed, so it solves from the right with the other triangle."""
    if not lapack.is_complex and all(0 < (n.number or 0) <= _SHORT for n in (x.rows, x.columns)):
        _substitute(lapack, op, a, b, x)
        return
    lapack.copy(x, b.address)
    half, unit, matrix = "LU"[op.lower], "NU"[op.unit], (a.address, a.height)
    for is_vector in lapack.code.cases(x.columns.equals(1)):
        if is_vector:
            options = (half, "TN"[op.transposed], unit, a.rows)
            lapack.call("trsv", *options, *matrix, x.address, 1, library="blas")
        else:
            right = ("R", half, "NT"[op.transposed], unit, x.columns, x.rows, lapack.number(1))
            lapack.call("trsm", *right, *matrix, x.address, x.columns.maximum(1), library="blas")


def _substitute(lapack: Lapack, op: TriangularSolve, a: Matrix, b: Matrix, x: Matrix) -> None:
    """Forward or back substitution, with each row of the solution in one vector."""
    code, lanes = lapack.code, x.columns.number
    assert lanes is not None
    vector = x.element.with_lanes(lanes)

    def in_order(step: Value) -> Value:
        return step if op.lower != op.transposed else x.rows - 1 - step

    def entry(row: Value, column: Value) -> Value:
        return (a.at(column, row) if op.transposed else a.at(row, column)).load(a.element)

    with code.loop(0, x.rows) as step:
        row = in_order(step)
        rest = code.variable(b.at(row, 0).load(vector))
        with code.loop(0, step) as earlier:
            known = in_order(earlier)
            rest.set(rest.get() - x.at(known, 0).load(vector) * entry(row, known))
        x.at(row, 0).store(rest.get() if op.unit else rest.get() / entry(row, row))


@for_each_matrix(BandedSolve, passes=4, subject=1)
def _banded_solve(lapack: Lapack, op: BandedSolve, bands: Matrix, b: Matrix, x: Matrix) -> None:
    order, right = b.rows, lapack.to_column_major(b)
    if (op.below, op.above) == (1, 1):
        own = bands._replace(address=lapack.scratch(bands.length))
        lapack.copy(own, bands.address)
        three = (own.at(2, 0), own.at(1, 0), own.at(0, 1))
        status = lapack.status("gtsv", order, b.columns, *three, right, b.height)
    else:
        height = bands.rows + op.below  # Swapping rows fills further bands.
        padded, swaps = lapack.scratch(height * order), lapack.scratch(order, I32)
        lapack.to_column_major(bands, padded.at(b.element, op.below), height)
        shape = (order, op.below, op.above, b.columns)
        status = lapack.status("gbsv", *shape, padded, height, swaps, right, b.height)
    lapack.from_column_major(x, right)
    lapack.fill_nan_if(status, x)


@for_each_matrix(Cholesky, passes=1)
def _cholesky(lapack: Lapack, op: Cholesky, a: Matrix, factor: Matrix, status: Matrix) -> None:
    """LAPACK sees the matrix transposed, so its upper factor is the lower one, already in place."""
    lapack.copy_lower(factor, a)
    status.address.store(info := lapack.status("potrf", "U", a.rows, factor.address, a.height))
    lapack.fill_nan_if(info, factor)


@for_each_matrix(LU, passes=1)
def _lu(lapack: Lapack, op: LU, a: Matrix, factors: Matrix, swaps: Matrix) -> None:
    columns, pivots = lapack.to_column_major(a), lapack.scratch(a.rows, I32)
    lapack.status("getrf", a.rows, a.rows, columns, a.height, pivots)
    lapack.from_column_major(factors, columns)
    with lapack.code.loop(0, a.rows) as row:
        swaps.at(row, 0).store(pivots.at(I32, row).load(I32).cast(I64) - 1)


@for_each_matrix(Eigh, passes=20)
def _eigh(lapack: Lapack, op: Eigh, a: Matrix, values: Matrix, *rest: Matrix) -> None:
    *vectors, status = rest
    job, half, columns = "NV"[op.vectors], "UL"[op.lower], lapack.to_column_major(a)
    matrix, room = (half, a.rows, columns, a.height), a.height * 10 + 3
    integers = (lapack.scratch(room, I32), room)
    if op.driver == "evd":
        found, length = columns, a.length * (2 * op.vectors) + a.rows * 5 + 1
        after = [*lapack.real_workspace(length, with_length=True), *integers]
        info = lapack.with_workspace("syevd", job, *matrix, values.address, after=after)
        status.address.store(info)
    else:
        found, supports = lapack.scratch(a.length), lapack.scratch(a.height * 2, I32)
        first, spectrum = lapack.size(op.subset[0] if op.subset else 0), lapack.scratch(a.rows)
        chosen = (0.0, 0.0, first + 1, first + values.columns, 0.0)
        arguments = (job, "I", *matrix, *chosen, 0, spectrum, found, a.height, supports)
        after = [*lapack.real_workspace(a.height * 24, with_length=True), *integers]
        with lapack.if_finite(a, status, Value.__ge__ if op.lower else Value.__le__):
            status.address.store(lapack.with_workspace("syevr", *arguments, after=after))
        lapack.copy(values, spectrum)
    for each in vectors:
        lapack.from_column_major(each, found)
    lapack.fill_nan_if(status.address.load(I64), values, *vectors)


@for_each_matrix(Eig, passes=50)
def _eig(lapack: Lapack, op: Eig, a: Matrix, values: Matrix, *rest: Matrix) -> None:
    *vectors, status = rest
    found = a._replace(address=lapack.scratch(a.length * op.vectors))
    parts = [values.address] if lapack.is_complex else [lapack.scratch(a.rows) for _ in "xy"]
    matrix, right = (a.rows, lapack.to_column_major(a), a.height), (found.address, a.height)
    arguments: tuple[Argument, ...] = ("N", "NV"[op.vectors], *matrix, *parts, 0.0, 1, *right)
    after = lapack.real_workspace(a.rows * 2)
    with lapack.if_finite(a, status):
        status.address.store(lapack.with_workspace("geev", *arguments, after=after))
    if lapack.is_complex:
        for each in vectors:
            lapack.from_column_major(each, found.address)
    else:
        _pair_up(lapack, parts, found, values, *vectors)
    lapack.fill_nan_if(status.address.load(I64), values, *vectors)


def _pair_up(
    lapack: Lapack, parts: list[Value], found: Matrix, values: Matrix, *vectors: Matrix
) -> None:
    """Make real `geev`'s results complex. It stores two conjugate vectors as the parts of one."""
    code, real, order = lapack.code, lapack.real, found.rows

    def joined(x: Value, y: Value) -> Value:
        return x.splat(2).with_lane(1, y)

    with code.loop(0, order) as column:
        x, y = (part.at(real, column).load(real) for part in parts)
        values.at(0, column).store(joined(x, y))
        first = (column - (y < 0).cast(I64)).maximum(0)
        for each in vectors:
            with code.loop(0, order) as row:
                u, v = (
                    found.at(at, row).load(real) for at in (first, (first + 1).minimum(order - 1))
                )
                each.at(row, column).store(joined(u, (y > 0).select(v, (y < 0).select(-v, 0))))


@for_each_matrix(Schur, passes=50)
def _schur(lapack: Lapack, op: Schur, a: Matrix, *results: Matrix) -> None:
    form, values, basis, status = results
    columns, found, real = lapack.to_column_major(a), lapack.scratch(a.length), lapack.real
    parts = [values.address] if lapack.is_complex else [lapack.scratch(a.rows) for _ in "xy"]
    # With no sorting, the function that selects and the last workspace are never used.
    matrix, vectors = (a.rows, columns, a.height), (found, a.height)
    arguments: tuple[Argument, ...] = ("V", "N", 0, *matrix, 0, *parts, *vectors)
    after: list[Argument] = [*lapack.real_workspace(a.rows), 0]
    with lapack.if_finite(a, status):
        status.address.store(lapack.with_workspace("gees", *arguments, after=after))
    lapack.from_column_major(form, columns)
    lapack.from_column_major(basis, found)
    if not lapack.is_complex:
        with lapack.code.loop(0, a.rows) as row:
            x, y = (part.at(real, row).load(real) for part in parts)
            values.at(row, 0).store(x.splat(2).with_lane(1, y))
    lapack.fill_nan_if(status.address.load(I64), form, values, basis)


def _trsyl(lapack: Lapack, rows: Value, columns: Value, *matrices: Value) -> Value:
    """Solve in place, given three matrices in column order, each followed by its height."""
    code, (*_, solution, height) = lapack.code, matrices
    scale = code.variable(code.constant(1, lapack.real))
    status = lapack.status("trsyl", "N", "N", 1, rows, columns, *matrices, scale.address)
    element = lapack.element
    with code.when(scale.get() < 1, rarely=True), code.loop(0, columns) as column:
        divisor = scale.get().splat(2) if lapack.is_complex else scale.get()
        with code.loop(0, rows) as row:
            address = solution.at(element, column * height + row)
            address.store(address.load(element) / divisor)
    return status


@for_each_matrix(Sylvester, passes=10, subject=2)
def _sylvester(lapack: Lapack, op: Sylvester, a: Matrix, b: Matrix, c: Matrix, x: Matrix) -> None:
    left, right, solution = map(lapack.to_column_major, (a, b, c))
    status = _trsyl(lapack, c.rows, c.columns, left, a.height, right, b.height, solution, c.height)
    lapack.from_column_major(x, solution)
    if not op.perturbs:
        lapack.fill_nan_if(status, x)


@for_each_matrix(CompleteRoot, passes=5)
def _complete_root(lapack: Lapack, op: CompleteRoot, a: Matrix, root: Matrix) -> None:
    code, order = lapack.code, a.rows
    columns, first = a._replace(address=lapack.to_column_major(a)), code.variable(order.like(0))
    with code.forever() as done:
        code.jump_if((start := first.get()) >= order, done)
        width = order.like(1)
        if not lapack.is_complex:
            below = a.at((start + 1).minimum(order - 1), start).load(a.element)
            width = (below.differs(0) & (start + 1 < order)).cast(I64) + 1
        blocks = (columns.address, order, columns.at(start, start), order, columns.at(start, 0))
        _trsyl(lapack, start, width, *blocks, order)
        first.set(start + width)
    lapack.from_column_major(root, columns.address)


@for_each_matrix(QR, passes=4)
def _qr(lapack: Lapack, op: QR, a: Matrix, r: Matrix, q: Matrix | None = None) -> None:
    count, room = a.rows.minimum(a.columns), a.length.maximum(q.length) if q else a.length
    columns, scales = lapack.to_column_major(a, lapack.scratch(room)), lapack.scratch(count)
    lapack.with_workspace("geqrf", a.rows, a.columns, columns, a.height, scales)
    lapack.from_column_major(r, columns, a.rows, kept=lambda row, column: row <= column)
    if q:
        lapack.with_workspace("orgqr", q.rows, q.columns, count, columns, q.height, scales)
        lapack.from_column_major(q, columns)


@for_each_matrix(SVD, passes=30)
def _svd(lapack: Lapack, op: SVD, a: Matrix, values: Matrix, *rest: Matrix) -> None:
    *bases, status = rest
    job = {"none": "N", "reduced": "S", "complete": "A"}[op.basis]
    found = [(lapack.scratch(each.length), each.height) for each in bases]
    u, vt = found or [(values.address, a.height)] * 2  # Without bases, these are not used.
    arguments = (
        job,
        a.rows,
        a.columns,
        lapack.to_column_major(a),
        a.height,
        values.address,
        *u,
        *vt,
    )
    count = values.columns
    length = count * 7 + (a.length * 2 + count * count * 5 if bases else 0)
    after = [*lapack.real_workspace(length), lapack.scratch(count * 8, I32)]
    with lapack.if_finite(a, status):
        status.address.store(lapack.with_workspace("gesdd", *arguments, after=after))
    for basis, (columns, _) in zip(bases, found, strict=True):
        for is_empty in lapack.code.cases(a.length.equals(0)):
            if is_empty:  # LAPACK has written nothing.
                with lapack.elements(basis) as (row, column):
                    basis.at(row, column).store(row.equals(column).select(lapack.number(1), 0))
            else:
                lapack.from_column_major(basis, columns)
    lapack.fill_nan_if(status.address.load(I64), values, *bases)


@for_each_matrix(LeastSquares, passes=10)
def _least_squares(
    lapack: Lapack, op: LeastSquares, a: Matrix, cutoff: Matrix, b: Matrix, *results: Matrix
) -> None:
    x, values, rank, status = results
    # The solution takes the place of the right-hand sides, of which LAPACK wants at least one.
    height, width = a.height.maximum(a.columns), b.columns.maximum(1)
    right = lapack.scratch(height * width)
    lapack.fill(Matrix(right, width, height, b.element), 0)
    lapack.to_column_major(b, right, height)
    found = lapack.code.variable(lapack.code.constant(0, I32))
    # Enough for a tree of subproblems that is 24 levels deep.
    length = values.columns * (8 * 24 + 60) + (width + 1) * (a.columns + 77) + 26**2
    after = [*lapack.real_workspace(length), lapack.scratch(values.columns * (3 * 24 + 11), I32)]
    arguments = (a.rows, a.columns, width, lapack.to_column_major(a), a.height, right, height)
    outputs = (values.address, cutoff.address, found.address)
    with lapack.if_finite(a, status):
        info = lapack.with_workspace("gelsd", *arguments, *outputs, after=after)
        status.address.store(info)
    rank.address.store(found.get().cast(I64))
    lapack.from_column_major(x, right, height)
    lapack.fill_nan_if(status.address.load(I64), x, values)
