"""Writes a loop nest as C: a kernel for its iterations, and one that merges its reductions."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.builder import GLOBAL_THREAD, KernelBuilder
from traceonce._backends.gpu.c.dialects import GROUP_SIZE, KernelSource
from traceonce._backends.gpu.c.groups import WHOLE_GROUP, Folder, Partial, update_atomically
from traceonce._backends.gpu.operands import Operands, polynomial
from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, DTYPES, INT64
from traceonce._schedule.grids.nests import GridNest
from traceonce._schedule.nests.statements import (
    Access,
    Allocate,
    Block,
    Branch,
    Carry,
    Check,
    Fold,
    Loop,
    NotScheduled,
    Reduction,
    Scalar,
    Store,
    access_of,
    walk,
)

_MOST_PARAMETERS = 128
"""All that OpenCL promises."""
_POLL_MASK = 1023
"""A `while` looks this often whether another thread has given up, since its own may never end."""

_CHECKED = """\
FUNCTION i64 checked_add(i64 x, i64 y, bool* overflowed) {
  i64 total = (i64)((u64)x + (u64)y);
  *overflowed |= ((x ^ total) & (y ^ total)) < 0;
  return total;
}
FUNCTION i64 checked_multiply(i64 x, i64 y, bool* overflowed) {
  i64 product = (i64)((u64)x * (u64)y);
  *overflowed |= multiply_high(x, y) != product >> 63;
  return product;
}"""


class NestKernel(NamedTuple):
    """Its parameters are a range, the number of threads, the extents of the inner rows, the parts
    of the reductions, the scratch arrays, some of the results, and then the operands."""

    source: KernelSource
    results: list[int]
    operands: Operands


def write_kernels(grid: GridNest) -> list[NestKernel]:
    """The kernel for a nest's iterations, and perhaps one for what has to wait for them all."""
    nest = grid.nest
    after = nest.body[nest.body.index(nest.root) + 1 :]
    if not grid.rows or not (nest.root.carries or any(map(access_of, walk(after)))):
        return [_RootWriter(grid).iterations(finishes=True)]
    return [_RootWriter(grid).iterations(finishes=False), _RootWriter(grid).merge()]


class _BlockWriter:
    """Writes statements as one thread runs them."""

    def __init__(self, grid: GridNest) -> None:
        self.code = code = KernelBuilder()
        self._grid, self._nest = grid, grid.nest
        self._range = code.integer("begin"), code.integer("end")
        self._threads = code.integer("threads")
        self._extents = [code.integer("extent") for _ in list(grid.rows)[1:]]
        self._parts = code.array(DTYPES["uint64"], is_written=True)
        self._arrays = {each: code.array(each.dtype, is_written=True) for each in grid.scratch}
        accesses = filter(None, map(access_of, walk(grid.nest.body)))
        arrays = {x.array.result: x.array for x in accesses if x.array.result is not None}
        self._arrays |= {x: code.array(x.dtype, is_written=True) for x in arrays.values()}
        self._small = {
            position: code.array(scalars[0].dtype, is_written=True)
            for position, scalars in grid.nest.results.items()
            if scalars
        }
        self._results = [*arrays, *self._small]
        self._operands = Operands(code)
        self._values: dict[Scalar, str] = {}
        self._dealt: dict[Loop, str] = {}
        """For a loop that is dealt to threads, this thread's iteration."""

    def give_up_if(self, condition: str, *, leaves: bool = True) -> None:
        with self.code.block(f"if ({condition})"):
            self.code.line(f"{self._operands.failures.gave_up} = 1;{' return;' * leaves}")

    def size(self, size: Size) -> str:
        return polynomial(size, functools.partial(self._factor, is_checked=False))

    def checked_size(self, size: Size) -> str:
        """A size. The nest gives up if it overflows."""
        code = self.code
        code.include(_CHECKED)
        overflowed, total = code.variable(BOOL, "false"), None
        for term, count in sizes.terms(size).items():
            if not -(2**63) <= count < 2**63:
                count, overflowed = 0, code.variable(BOOL, "true")
            factors = [self._factor(each, is_checked=True) for each in term]
            factors += [dtypes.literal(count, INT64)] * (count != 1 or not term)
            product = factors[0]
            for factor in factors[1:]:
                product = code.index(f"checked_multiply({product}, {factor}, &{overflowed})")
            total = code.index(
                f"checked_add({total}, {product}, &{overflowed})" if total else product
            )
        self.give_up_if(overflowed)
        return total or self.size(0)

    def _factor(self, factor: sizes.Factor, *, is_checked: bool) -> str:
        if isinstance(factor, Scalar):
            return self._values[factor]
        assert isinstance(factor, sizes.Call)
        code, value_of = self.code, self.checked_size if is_checked else self.size
        first, *others = (code.index(value_of(each)) for each in factor.arguments)
        if factor.name == "floordiv":
            (divisor,), known = others, factor.arguments[1]
            if isinstance(known, int) and known > 0 and known.bit_count() == 1:
                return f"({first} >> {known.bit_length() - 1})"
            if is_checked and not sizes.is_nonnegative(known - 1):
                lowest = dtypes.literal(-(2**63), INT64)
                self.give_up_if(f"{divisor} == 0 || ({divisor} == -1 && {first} == {lowest})")
        name = {"floordiv": "floor_divide", "max": "maximum", "min": "minimum"}.get(factor.name)
        for other in others:
            joined = f"{first} == 1 ? {other} : {first}"
            first = code.index(
                arithmetic.apply(code, name, INT64, first, other) if name else joined
            )
        return first

    def block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Scalar():
                    self._values[statement] = self.code.let(statement.dtype, self._value(statement))
                case Store():
                    self._store(statement)
                case Check():
                    self.give_up_if(f"!{self._values[statement.condition]}")
                case Allocate(array=array) if array not in self._grid.scratch:
                    name = self._arrays[array] = self.code.name("private")
                    count = max(sizes.static_count(array.shape) or 0, 1)
                    self.code.line(f"{dtypes.memory_type(array.dtype)} {name}[{count}];")
                case Branch():
                    self._branch(statement)
                case Loop():
                    self._loop(statement)

    def _value(self, scalar: Scalar) -> str:
        code, kind, dtype = self.code, scalar.kind, scalar.dtype
        operands = [self._values[each] for each in scalar.operands]
        match kind:
            case "literal" | "zero":
                return dtypes.literal(scalar.number if kind == "literal" else 0, dtype)
            case "size":
                return self.size(scalar.detail)
            case "checked":
                return self.checked_size(scalar.detail)
            case "load" | "input":
                array, offset = scalar.detail.array, self._offset(scalar.detail)
                if array.node is not None:
                    return self._operands.element(array.node, offset)
                return dtypes.from_memory(f"{self._arrays[array]}[{offset}]", dtype)
            case "wrap":
                return "{0} < 0 ? {0} + {1} : {0} < {1} ? {0} : {0} - {1}".format(*operands)
            case "lookup":
                size = code.index(self.size(scalar.detail))
                found = code.index("{0} < 0 ? {0} + {1} : {0}".format(operands[0], size))
                self.give_up_if(f"(u64){found} >= (u64){size}")
                return found
        return arithmetic.elementwise(code, kind, dtype, scalar.operands[0].dtype, operands)

    def _offset(self, access: Access) -> str:
        offset = self.size(access.offset)
        if access.array not in self._grid.scratch:
            return offset
        # Each element is followed by the other threads' copies of it, so accesses coalesce.
        return f"({offset} * {self._threads} + {GLOBAL_THREAD})"

    def _store(self, store: Store) -> None:
        code, array, value = self.code, store.access.array, self._values[store.value]
        offset = code.index(self._offset(store.access))
        if store.is_sum:
            update_atomically(code, self._arrays[array], offset, array.dtype, "add", value)
        else:
            code.line(f"{self._arrays[array]}[{offset}] = {dtypes.to_memory(value, array.dtype)};")

    def _branch(self, branch: Branch) -> None:
        merged = [self.code.variable(each.dtype) for each in branch.merges]
        heads = f"if ({self._values[branch.condition]})", "else"
        for side, (head, arm) in enumerate(zip(heads, branch.arms, strict=True), 1):
            with self.code.block(head):
                self.block(arm)
                for variable, merge in zip(merged, branch.merges, strict=True):
                    self.code.line(f"{variable} = {self._values[merge.operands[side]]};")
        self._values.update(zip(branch.merges, merged, strict=True))

    def _loop(self, loop: Loop) -> None:
        code = self.code
        cells = {x: code.variable(x.inside.dtype, self._values[x.initial]) for x in loop.carries}
        if loop.extent is None:
            counter = code.name("i")
            with code.block(f"for (i64 {counter} = 0; {cells[loop.carries[0]]}; {counter}++)"):
                if self._grid.rows and self._nest.may_give_up_midway:
                    flag = self._operands.failures.gave_up
                    code.line(f"if (({counter} & {_POLL_MASK}) == {_POLL_MASK} && {flag}) return;")
                self.iteration(loop, cells, counter)
        elif loop in self._dealt:
            with code.block(f"if ({self._dealt[loop]} < {self.size(loop.extent)})"):
                self.iteration(loop, cells, self._dealt[loop])
        else:
            with code.loop(0, code.index(self.size(loop.extent))) as counter:
                self.iteration(loop, cells, counter)
        self._values.update({carry.final: cell for carry, cell in cells.items()})

    def iteration(self, loop: Loop, cells: Mapping[Carry, str], number: str) -> None:
        self._values[loop.counter] = number
        for carry, cell in cells.items():
            self._values[carry.inside] = self.code.let(carry.inside.dtype, cell)
        self.block(loop.body)
        for carry, cell in cells.items():
            self.code.line(f"{cell} = {self._values[carry.next]};")


class _RootWriter(_BlockWriter):
    """Writes one whole kernel."""

    def iterations(self, *, finishes: bool) -> NestKernel:
        code, root = self.code, self._nest.root
        thread = code.index(GLOBAL_THREAD)
        if not self._grid.rows:
            code.line(f"if ({thread}) return;")
        self._start()
        if self._grid.rows:
            self._deal(thread)
        else:
            self.block([root])
        if finishes:
            code.line(f"if ({thread}) return;")
            self._finish()
        return self._kernel("nest")

    def _start(self) -> None:
        nest = self._nest
        self.block(nest.setup)
        for margin in nest.margins:
            self.give_up_if(f"{self.checked_size(margin)} < 0")
        self.block(nest.body[: nest.body.index(nest.root)])

    def _finish(self) -> None:
        nest = self._nest
        self.block(nest.body[nest.body.index(nest.root) + 1 :])
        for position, array in self._small.items():
            for offset, scalar in enumerate(nest.results[position]):
                stored = dtypes.to_memory(self._values[scalar], scalar.dtype)
                self.code.line(f"{array}[{offset}] = {stored};")

    def _kernel(self, stem: str) -> NestKernel:
        if self.code.parameter_count > _MOST_PARAMETERS:
            raise NotScheduled("it uses too many arrays for one kernel")
        return NestKernel(self.code.finish(stem), self._results, self._operands)

    def _deal(self, thread: str) -> None:
        """Run this thread's iterations, and leave its part of each reduction."""
        code, root, (begin, end) = self.code, self._nest.root, self._range
        cells = {}
        for reduction in root.reductions:
            is_sum = isinstance(reduction, Fold) and reduction.combine in ("add", "bitwise_xor")
            for carry in reduction.carries:
                dtype = carry.inside.dtype
                zero = dtypes.literal(-0.0 if dtype.kind == "f" else 0, dtype)
                cells[carry] = code.variable(dtype, zero if is_sum else self._values[carry.initial])
        count = " * ".join([f"({end} - {begin})", *self._extents])
        count = code.index(f"{thread} < {self._threads} ? {count} : 0")
        with code.loop(thread, count, self._threads) as flat:
            first, *inner = code.unflatten(flat, ["", *self._extents])
            self._dealt = dict(zip(list(self._grid.rows)[1:], inner, strict=True))
            self.iteration(root, cells, code.index(f"{begin} + {first}"))
        for number, (carry, cell) in enumerate(cells.items()):
            place = f"{self._parts}[{number} * GROUPS * {GROUP_SIZE} + {thread}]"
            code.line(f"{place} = {dtypes.to_bits(cell, carry.inside.dtype)};")

    def merge(self) -> NestKernel:
        """One work group merges the parts, whose number is the end of its range."""
        code, root, count = self.code, self._nest.root, self._range[1]
        carries = [carry for each in root.reductions for carry in each.carries]

        def part(reduction: Reduction, thread: str) -> list[str]:
            places = (f"{carries.index(x)} * {count} + {thread}" for x in reduction.carries)
            types = [carry.inside.dtype for carry in reduction.carries]
            words = (f"{self._parts}[{place}]" for place in places)
            return [*map(code.let, types, map(dtypes.from_bits, words, types))]

        partials = []
        for each in root.reductions:
            types = [carry.inside.dtype for carry in each.carries]
            variables = [*map(code.variable, types, part(each, "THREAD"))]
            partials.append(Partial(variables, types, functools.partial(self._combine, each)))
        with code.loop(f"THREAD + {GROUP_SIZE}", count, GROUP_SIZE) as thread:
            for reduction, partial in zip(root.reductions, partials, strict=True):
                partial.merge(code, part(reduction, thread))
        Folder(code, WHOLE_GROUP).fold(partials)
        with code.block("if (THREAD == 0)"):
            self._start()
            for reduction, partial in zip(root.reductions, partials, strict=True):
                initial = [self._values[carry.initial] for carry in reduction.carries]
                totals = self._combine(reduction, initial, partial.variables)
                for carry, total in zip(reduction.carries, totals, strict=True):
                    self._values[carry.final] = code.let(carry.final.dtype, total)
            self._finish()
        return self._kernel("merge")

    def _combine(self, reduction: Reduction, one: Sequence[str], other: Sequence[str]) -> list[str]:
        """The state of a reduction, from those of two parts."""
        if isinstance(reduction, Fold):
            return [self._fold(reduction, *one, *other)]
        wins = f"{other[0]} {'<' if reduction.keeps_first else '>'} {one[0]}"
        if reduction.prefers is not None:
            is_better = f"{other[1]} {'>' if reduction.prefers == 'maximum' else '<'} {one[1]}"
            wins = f"{is_better} || ({wins} && {other[1]} == {one[1]})"
        wins = self.code.let(BOOL, wins)
        return [f"{wins} ? {new} : {old}" for old, new in zip(one, other, strict=True)]

    def _fold(self, fold: Fold, left: str, right: str) -> str:
        """No thread leaves here, since others may wait for it at a barrier."""
        code, dtype = self.code, fold.carry.inside.dtype
        if fold.combine in ("greater", "lesser"):
            if fold.is_checked:  # Python keeps the first of 0.0 and -0.0, which is not known.
                bits = (dtypes.to_bits(each, dtype) for each in (left, right))
                self.give_up_if(f"{left} == {right} && {' != '.join(bits)}", leaves=False)
            return f"{right} {'>' if fold.combine == 'greater' else '<'} {left} ? {right} : {left}"
        if not fold.is_checked:
            return arithmetic.apply(code, fold.combine, dtype, left, right)
        code.include(_CHECKED)
        overflowed = code.variable(BOOL, "false")
        total = code.index(f"checked_add({left}, {right}, &{overflowed})")
        self.give_up_if(overflowed, leaves=False)
        return total
