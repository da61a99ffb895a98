"""How generated code calls LAPACK and BLAS, which take columns where programs keep rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import F64, I8, I32, I64, PTR, VOID, Type, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import DType

_CALL = 100
"""What any call of the library costs, in vector instructions."""
_LONG = 1 << 17
"""From this much work on, a call lets go of the GIL first."""
_THREADED = 1 << 19
"""From about this many multiply-adds on, the library shares one matrix among its own threads."""
_STRIP = 16
"""Transposing this many rows at a time uses all of each cache line."""

_PREFIXES = {"f": "s", "d": "d", "F": "c", "D": "z"}
_COMPLEX_NAMES = {"syevd": "heevd", "syevr": "heevr", "orgqr": "ungqr"}

Argument: TypeAlias = Value | int | float | str


def _bytes(element: Type) -> int:
    return element.bits // 8 * element.lanes


class Matrix(NamedTuple):
    """One matrix of an input or a result, in C order."""

    address: Value
    rows: Value
    columns: Value
    element: Type

    @property
    def length(self) -> Value:
        return self.rows * self.columns

    @property
    def height(self) -> Value:
        """LAPACK's leading dimension for a copy in column order."""
        return self.rows.maximum(1)

    def at(self, row: Value | int, column: Value | int) -> Value:
        return self.address.at(self.element, self.columns * row + column)


class Lapack:
    """Emits calls of LAPACK and BLAS for one dtype, and allocates their workspaces."""

    def __init__(self, outer: GraphScope, frame: Frame, dtype: DType) -> None:
        self._outer, self._frame, self.code = outer, frame, frame.code
        self._prefix, self.is_complex = _PREFIXES[dtype.char], dtype.kind == "c"
        self.element = memory_type(dtype)
        self.real = self.element.scalar

    def size(self, size: Size) -> Value:
        return self._frame.capture(self._outer.size(size))

    def number(self, value: float, element: Type | None = None) -> Value:
        """A constant with no imaginary part."""
        element = element or self.element
        if element.lanes == 1:
            return self.code.constant(value, element)
        return self.code.vector([value, 0], element.scalar)

    def _reference(self, argument: Argument) -> Value:
        """An argument by reference. SciPy's Cython interface takes each integer as a C `int`."""
        if isinstance(argument, str):
            value = self.code.constant(ord(argument), I8)
        elif not isinstance(argument, Value):
            value = self.code.constant(argument, I32 if isinstance(argument, int) else self.real)
        elif argument.type == PTR:
            return argument
        else:
            value = argument.cast(I32) if argument.type == I64 else argument
        return self.code.variable(value).address

    def call(self, name: str, *arguments: Argument, library: str = "lapack") -> None:
        symbol = (
            f"{library}_{self._prefix}{_COMPLEX_NAMES.get(name, name) if self.is_complex else name}"
        )
        self.code.call(symbol, VOID, *map(self._reference, arguments))

    def status(self, name: str, *arguments: Argument) -> Value:
        """Call a routine, and return its last argument, `info`."""
        info = self._reference(0)
        self.call(name, *arguments, info)
        return info.load(I32).cast(I64)

    def with_workspace(
        self, name: str, *arguments: Argument, after: Sequence[Argument] = ()
    ) -> Value:
        """Like `status`, with a workspace whose best length is queried on the first call."""
        code, length = self.code, self.code.zeroed_stack(I64)
        with code.when(length.load(I64).equals(0)):
            answer = self._reference(self.number(0))
            self.status(name, *arguments, answer, -1, *after)
            # The answer is a float, which may have been rounded down.
            wanted = answer.load(self.real).cast(F64) * (1 + 2**-20) + 1
            length.store(wanted.maximum(1).minimum(2**31 - 1).cast(I64))
        count = length.load(I64)
        return self.status(name, *arguments, self.scratch(count), count, *after)

    def scratch(self, count: Value, element: Type | None = None) -> Value:
        return self._frame.reserve(count.maximum(1) * (_bytes(element or self.element))).load(PTR)

    def real_workspace(self, count: Value, *, with_length: bool = False) -> list[Value]:
        """The further arguments that a routine takes for complex numbers alone."""
        if not self.is_complex:
            return []
        return [self.scratch(count, self.real), *[count] * with_length]

    def copy(self, target: Matrix, source: Value) -> None:
        self.code.memcpy(target.address, source, target.length * _bytes(target.element))

    def copy_lower(self, target: Matrix, source: Matrix) -> None:
        """Copy the lower triangle of a square, with zeros above it."""
        code, size = self.code, _bytes(target.element)
        with code.loop(0, target.rows) as row:
            code.memcpy(target.at(row, 0), source.at(row, 0), (row + 1) * size)
            code.memzero(target.at(row, row + 1), (target.columns - row - 1) * size)

    def fill(self, matrix: Matrix, number: float) -> None:
        with self.code.loop(0, matrix.length) as position:
            matrix.at(0, position).store(self.number(number, matrix.element))

    @contextmanager
    def elements(self, matrix: Matrix) -> Iterator[tuple[Value, Value]]:
        code = self.code
        with code.loop(0, matrix.rows, _STRIP) as first:
            last = (first + _STRIP).minimum(matrix.rows)
            with code.loop(0, matrix.columns) as column, code.loop(first, last) as row:
                yield row, column

    def to_column_major(
        self, matrix: Matrix, into: Value | None = None, height: Value | None = None
    ) -> Value:
        """A copy in column order, for LAPACK to overwrite."""
        columns = self.scratch(matrix.length) if into is None else into
        height = matrix.rows if height is None else height
        with self.elements(matrix) as (row, column):
            value = matrix.at(row, column).load(self.element)
            columns.at(self.element, column * height + row).store(value)
        return columns

    def from_column_major(
        self,
        matrix: Matrix,
        columns: Value,
        height: Value | None = None,
        kept: Callable[[Value, Value], Value] | None = None,
    ) -> None:
        """Fill a result from columns, with zeros wherever an element is not `kept`."""
        height = matrix.rows if height is None else height
        with self.elements(matrix) as (row, column):
            value = columns.at(self.element, column * height + row).load(self.element)
            matrix.at(row, column).store(kept(row, column).select(value, 0) if kept else value)

    def fill_nan_if(self, status: Value, *matrices: Matrix) -> None:
        with self.code.when(status.differs(0), rarely=True):
            for matrix in matrices:
                self.fill(matrix, math.nan)

    @contextmanager
    def if_finite(
        self, matrix: Matrix, status: Matrix, used: Callable[[Value, Value], Value] | None = None
    ) -> Iterator[None]:
        """Run the block, or else set the status: to 1 for a NaN, and otherwise to -1."""
        code = self.code
        status.address.store(code.constant(0, I64))
        with code.loop(0, matrix.rows) as row, code.loop(0, matrix.columns) as column:
            value = matrix.at(row, column).load(self.element)
            is_bad = _has_nan(value - value)
            with code.when(is_bad & used(row, column) if used else is_bad, rarely=True):
                has_nan = _has_nan(value) | (status.address.load(I64) > 0)
                status.address.store(has_nan.cast(I64) * 2 - 1)
        with code.when(status.address.load(I64).equals(0)):
            yield


def _has_nan(value: Value) -> Value:
    flags = value.differs(value)
    return flags.any() if value.type.lanes > 1 else flags


_Body: TypeAlias = Callable[..., None]


def for_each_matrix(kind: type[Op], passes: int, subject: int = 0) -> Callable[[_Body], _Body]:
    """Register `body(lapack, op, *inputs, *results)`, which is given one matrix of each.

    The body takes about `passes` times the work of multiplying input number `subject` by a square.
    """

    def register(body: _Body) -> _Body:
        @routine(kind)
        def emit(scope: GraphScope, node: Node, op: Op, results: Sequence[Value]) -> None:
            types = [*(each.array_type for each in node.inputs), *node.types]
            addresses = [*map(scope.address, node.inputs), *results]
            sides = [[scope.size(size) for size in type.shape[-2:]] for type in types]
            rows, columns = sides[subject]
            # In floats, since the sizes of an empty stack are not bounded by memory.
            volume = rows.cast(F64) * columns.cast(F64) * sides[0][0].minimum(sides[0][1]).cast(F64)
            volume = volume.minimum(2.0**40).cast(I64)
            work = volume * passes + _CALL * passes

            def run(frame: Frame, begin: Value, end: Value) -> None:
                lapack = Lapack(scope, frame, types[subject].dtype)
                with frame.code.loop(begin, end) as index:
                    with frame.code.when(frame.capture(work) > _LONG):
                        frame.check(abi.poll(frame.code, frame.call))
                    matrices = []
                    for type, address, shape in zip(types, addresses, sides, strict=True):
                        (height, width), element = (
                            map(frame.capture, shape),
                            memory_type(type.dtype),
                        )
                        start = frame.capture(address).at(element, index * height * width)
                        matrices.append(Matrix(start, height, width, element))
                    body(lapack, op, *matrices)

            task, count = scope.frame.task(run), scope.size(sizes.product(types[0].shape[:-2]))
            for is_threaded in scope.code.cases(volume > _THREADED):
                if is_threaded:
                    scope.frame.run(task, count)
                else:
                    scope.frame.run_by_cost(task, count, work * 16)

        return body

    return register
