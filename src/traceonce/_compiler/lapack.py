"""Linear algebra through LAPACK and BLAS, which take columns where programs keep rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

from traceonce._compiler import abi
from traceonce._compiler.dtypes import memory_type
from traceonce._compiler.frames import Frame
from traceonce._compiler.ir import BOOL, F64, I8, I32, I64, PTR, VOID, Type, Value
from traceonce._compiler.routines import routine
from traceonce._compiler.scopes import Scope
from traceonce._graph import sizes
from traceonce._graph.node import Node, Op
from traceonce._ops.linalg.factors import LU, QR, SVD, Cholesky, Eigh
from traceonce._ops.linalg.solves import BandedSolve, SwapRows, TriangularSolve

_CALL = 100
"""What any call of the library costs, in vector instructions."""
_LONG = 1 << 17
"""From this much work on, a call lets go of the GIL first."""
_THREADED = 1 << 19
"""From about this many multiply-adds on, the library shares one matrix among its own threads."""
_STRIP = 16
"""Transposing this many rows at a time uses all of each cache line."""

_Argument: TypeAlias = Value | int | float | str


class _Matrix(NamedTuple):
    """One matrix of an input or a result, in C order."""

    address: Value
    rows: Value
    columns: Value
    element: Type

    @property
    def count(self) -> Value:
        return self.rows * self.columns

    @property
    def height(self) -> Value:
        """LAPACK's leading dimension for a copy in column order."""
        return self.rows.maximum(1)

    def at(self, row: Value | int, column: Value | int) -> Value:
        return self.address.at(self.element, self.columns * row + column)


class _Library:
    """Calls in one precision, and the memory that they work in."""

    def __init__(self, frame: Frame, element: Type) -> None:
        self.frame, self.code, self.element = frame, frame.code, element

    def _reference(self, argument: _Argument) -> Value:
        if isinstance(argument, str):
            value = self.code.constant(ord(argument), I8)
        elif not isinstance(argument, Value):
            value = self.code.constant(argument, I32 if isinstance(argument, int) else self.element)
        elif argument.type == PTR:
            return argument
        else:
            value = argument.cast(I32)
        return self.code.variable(value).address

    def call(self, name: str, *arguments: _Argument, library: str = "lapack") -> None:
        prefix = "s" if self.element.bits == 32 else "d"
        self.code.call(f"{library}_{prefix}{name}", VOID, *map(self._reference, arguments))

    def status(self, name: str, *arguments: _Argument) -> Value:
        """Call a routine whose last argument reports how it went."""
        info = self._reference(0)
        self.call(name, *arguments, info)
        return info.load(I32).cast(I64)

    def with_workspace(
        self, name: str, *arguments: _Argument, after: Sequence[_Argument] = ()
    ) -> Value:
        """Call a routine that takes a workspace and its length, which it is asked for only once."""
        code, length = self.code, self.code.zeroed_stack(I64)
        with code.when(length.load(I64).equals(0)):
            answer = self._reference(0.0)
            self.status(name, *arguments, answer, -1, *after)
            # The answer is a float, which may have been rounded down.
            wanted = answer.load(self.element).cast(F64) * (1 + 2**-20) + 1
            length.store(wanted.maximum(1).minimum(2**31 - 1).cast(I64))
        count = length.load(I64)
        return self.status(name, *arguments, self.scratch(count), count, *after)

    def scratch(self, count: Value, element: Type | None = None) -> Value:
        return self.frame.reserve(count.maximum(1) * ((element or self.element).bits // 8)).load(
            PTR
        )

    def copy(self, target: Value, source: Value, count: Value) -> None:
        arguments = (count * (self.element.bits // 8), self.code.constant(0, BOOL))
        self.code.call("llvm.memcpy.p0.p0.i64", VOID, target, source, *arguments)

    @contextmanager
    def elements(self, matrix: _Matrix) -> Iterator[tuple[Value, Value]]:
        code = self.code
        with code.loop(0, matrix.rows, _STRIP) as first:
            last = (first + _STRIP).minimum(matrix.rows)
            with code.loop(0, matrix.columns) as column, code.loop(first, last) as row:
                yield row, column

    def by_columns(self, matrix: _Matrix, into: Value | None = None, height: Any = None) -> Value:
        """A copy in column order, for LAPACK to overwrite."""
        columns = self.scratch(matrix.count) if into is None else into
        height = matrix.rows if height is None else height
        with self.elements(matrix) as (row, column):
            value = matrix.at(row, column).load(self.element)
            columns.at(self.element, column * height + row).store(value)
        return columns

    def deliver(
        self,
        matrix: _Matrix,
        columns: Value,
        height: Value | None = None,
        kept: Callable[[Value, Value], Value] | None = None,
    ) -> None:
        """Fill a result from columns, with zeros wherever an element is not `kept`."""
        height = matrix.rows if height is None else height
        with self.elements(matrix) as (row, column):
            value = columns.at(self.element, column * height + row).load(self.element)
            matrix.at(row, column).store(kept(row, column).choose(value, 0) if kept else value)

    def spoil_if(self, status: Value, *matrices: _Matrix) -> None:
        with self.code.when(status.differs(0), rarely=True):
            for matrix in matrices:
                with self.code.loop(0, matrix.count) as position:
                    matrix.at(0, position).store(self.code.constant(math.nan, self.element))

    @contextmanager
    def if_finite(
        self, matrix: _Matrix, status: _Matrix, used: Callable[[Value, Value], Value] | None = None
    ) -> Iterator[None]:
        """Run the block, or else set the status to 1."""
        bad = self.code.variable(self.code.constant(0, BOOL))
        with self.elements(matrix) as (row, column):
            value = matrix.at(row, column).load(self.element)
            is_bad = (value - value).differs(0)
            bad.set(bad.get() | (is_bad & used(row, column) if used else is_bad))
        status.address.store(bad.get().cast(I64))
        with self.code.when(~bad.get()):
            yield


_Body: TypeAlias = Callable[..., None]


def _for_each_matrix(kind: type[Op], passes: int) -> Callable[[_Body], _Body]:
    """Register `body(library, op, *inputs, *results)`, which is given one matrix of each.

    It takes about `passes` times the work of multiplying the last input by a square.
    """

    def register(body: _Body) -> _Body:
        @routine(kind)
        def emit(scope: Scope, node: Node, op: Op, results: Sequence[Value]) -> None:
            types = [*(each.array_type for each in node.inputs), *node.types]
            addresses = [*map(scope.whole, node.inputs), *results]
            sides = [[scope.size(size) for size in type.shape[-2:]] for type in types]
            rows, columns = sides[len(node.inputs) - 1]
            # In floats, since the sizes of an empty stack are not bounded by memory.
            volume = rows.cast(F64) * columns.cast(F64) * sides[0][0].minimum(sides[0][1]).cast(F64)
            volume = volume.minimum(2.0**40).cast(I64)
            work = volume * passes + _CALL * passes

            def run(frame: Frame, begin: Value, end: Value) -> None:
                library = _Library(frame, memory_type(node.inputs[-1].dtype))
                with frame.code.loop(begin, end) as index:
                    with frame.code.when(frame.bring(work) > _LONG):
                        frame.check(abi.poll(frame.code, frame.call))
                    matrices = []
                    for type, address, shape in zip(types, addresses, sides, strict=True):
                        (height, width), element = map(frame.bring, shape), memory_type(type.dtype)
                        start = frame.bring(address).at(element, index * height * width)
                        matrices.append(_Matrix(start, height, width, element))
                    body(library, op, *matrices)

            task, count = scope.frame.task(run), scope.size(sizes.product(types[0].shape[:-2]))
            for is_threaded in scope.code.cases(volume > _THREADED):
                if is_threaded:
                    scope.frame.run(task, count)
                else:
                    scope.frame.distribute(task, count, work * 16)

        return body

    return register


@_for_each_matrix(SwapRows, passes=1)
def _swap_rows(library: _Library, op: SwapRows, swaps: _Matrix, b: _Matrix, x: _Matrix) -> None:
    code = library.code
    library.copy(x.address, b.address, b.count)
    with code.loop(0, x.rows) as turn:
        row = x.rows - 1 - turn if op.transposed else turn
        other = swaps.at(row, 0).load(I64)
        with code.when((other > row) & (other < x.rows)), code.loop(0, x.columns) as column:
            first, second = x.at(row, column), x.at(other, column)
            held = first.load(x.element)
            first.store(second.load(x.element))
            second.store(held)


@_for_each_matrix(TriangularSolve, passes=1)
def _triangular_solve(
    library: _Library, op: TriangularSolve, a: _Matrix, b: _Matrix, x: _Matrix
) -> None:
    """BLAS sees each matrix transposed, so it solves from the right with the other triangle."""
    library.copy(x.address, b.address, b.count)
    half, unit, matrix = "LU"[op.lower], "NU"[op.unit], (a.address, a.height)
    for is_vector in library.code.cases(x.columns.equals(1)):
        if is_vector:
            options = (half, "TN"[op.transposed], unit, a.rows)
            library.call("trsv", *options, *matrix, x.address, 1, library="blas")
        else:
            right = ("R", half, "NT"[op.transposed], unit, x.columns, x.rows, 1.0)
            library.call("trsm", *right, *matrix, x.address, x.columns.maximum(1), library="blas")


@_for_each_matrix(BandedSolve, passes=4)
def _banded_solve(
    library: _Library, op: BandedSolve, bands: _Matrix, b: _Matrix, x: _Matrix
) -> None:
    order, right = b.rows, library.by_columns(b)
    if (op.below, op.above) == (1, 1):
        own = bands._replace(address=library.scratch(bands.count))
        library.copy(own.address, bands.address, bands.count)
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


@_for_each_matrix(Cholesky, passes=1)
def _cholesky(
    library: _Library, op: Cholesky, a: _Matrix, factor: _Matrix, status: _Matrix
) -> None:
    columns = library.by_columns(a)
    status.address.store(info := library.status("potrf", "L", a.rows, columns, a.height))
    library.deliver(factor, columns, kept=lambda row, column: row >= column)
    library.spoil_if(info, factor)


@_for_each_matrix(LU, passes=1)
def _lu(library: _Library, op: LU, a: _Matrix, factors: _Matrix, swaps: _Matrix) -> None:
    columns, pivots = library.by_columns(a), library.scratch(a.rows, I32)
    library.status("getrf", a.rows, a.rows, columns, a.height, pivots)
    library.deliver(factors, columns)
    with library.code.loop(0, a.rows) as row:
        swaps.at(row, 0).store(pivots.at(I32, row).load(I32).cast(I64) - 1)


@_for_each_matrix(Eigh, passes=20)
def _eigh(library: _Library, op: Eigh, a: _Matrix, values: _Matrix, *rest: _Matrix) -> None:
    *vectors, status = rest
    job, half, columns = "NV"[op.vectors], "UL"[op.lower], library.by_columns(a)
    matrix, room = (half, a.rows, columns, a.height), a.height * 10 + 3
    integers = (library.scratch(room, I32), room)
    if op.driver == "evd":
        found = columns
        info = library.with_workspace("syevd", job, *matrix, values.address, after=integers)
        status.address.store(info)
    else:
        found, supports = library.scratch(a.count), library.scratch(a.height * 2, I32)
        unused_range, count = (0.0, 0.0, 0, 0, 0.0), 0
        outputs = (count, values.address, found, a.height, supports)
        with library.if_finite(a, status, Value.__ge__ if op.lower else Value.__le__):
            arguments = (job, "A", *matrix, *unused_range, *outputs)
            status.address.store(library.with_workspace("syevr", *arguments, after=integers))
    for each in vectors:
        library.deliver(each, found)
    library.spoil_if(status.address.load(I64), values, *vectors)


@_for_each_matrix(QR, passes=4)
def _qr(library: _Library, op: QR, a: _Matrix, r: _Matrix, q: _Matrix | None = None) -> None:
    count, room = a.rows.minimum(a.columns), a.count.maximum(q.count) if q else a.count
    columns, scales = library.by_columns(a, library.scratch(room)), library.scratch(count)
    library.with_workspace("geqrf", a.rows, a.columns, columns, a.height, scales)
    library.deliver(r, columns, a.rows, kept=lambda row, column: row <= column)
    if q:
        library.with_workspace("orgqr", q.rows, q.columns, count, columns, q.height, scales)
        library.deliver(q, columns)


@_for_each_matrix(SVD, passes=30)
def _svd(library: _Library, op: SVD, a: _Matrix, values: _Matrix, *rest: _Matrix) -> None:
    *bases, status = rest
    job = {"none": "N", "reduced": "S", "complete": "A"}[op.basis]
    found = [(library.scratch(each.count), each.height) for each in bases]
    u, vt = found or [(0.0, 1)] * 2
    arguments = (job, a.rows, a.columns, library.by_columns(a), a.height, values.address, *u, *vt)
    integers = library.scratch(values.columns * 8, I32)
    with library.if_finite(a, status):
        status.address.store(library.with_workspace("gesdd", *arguments, after=[integers]))
    for basis, (columns, _) in zip(bases, found, strict=True):
        for is_empty in library.code.cases(a.count.equals(0)):
            if is_empty:  # LAPACK has written nothing.
                with library.elements(basis) as (row, column):
                    basis.at(row, column).store(row.equals(column).cast(basis.element))
            else:
                library.deliver(basis, columns)
    library.spoil_if(status.address.load(I64), values, *bases)
