"""Writes a nest's statements as C, for one thread to run."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.builder import GLOBAL_THREAD, KernelBuilder
from traceonce._backends.gpu.c.groups import update_atomically
from traceonce._backends.gpu.operands import Operands, polynomial
from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, DTYPES, INT64
from traceonce._schedule.grids.nest_costs import Way
from traceonce._schedule.grids.nests import GridNest
from traceonce._schedule.nests.statements import (
    Access,
    Allocate,
    Array,
    Block,
    Branch,
    Carry,
    Check,
    Loop,
    Scalar,
    Store,
    access_of,
    walk,
)

_POLL_MASK = 1023
"""A `while` looks this often whether another thread has given up, since its own may never end."""

CHECKED = """\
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


class StatementWriter:
    """Starts a kernel, with the parameters that all of a nest's have."""

    worker = GLOBAL_THREAD
    polls = True

    def __init__(self, grid: GridNest, way: Way) -> None:
        self.code = code = KernelBuilder()
        self.grid, self.range = grid, (code.integer("begin"), code.integer("end"))
        self.workers = code.integer("workers")
        self.extents = [code.integer("extent") for _ in list(grid.rows)[1:]]
        self.parts = code.array(DTYPES["uint64"], is_written=True)
        self._arrays: dict[Array, str] = {}
        self._capacities: dict[Array, str] = {}
        """The elements of each worker's copy of a scratch array in the pool."""
        for each in grid.scratch[way]:
            self._arrays[each] = code.array(each.dtype, is_written=True)
            self._capacities[each] = code.integer("capacity")
        accesses = filter(None, map(access_of, walk(grid.nest.body)))
        arrays = {x.array.result: x.array for x in accesses if x.array.result is not None}
        self._arrays |= {x: code.array(x.dtype, is_written=True) for x in arrays.values()}
        self.small_results = {
            position: code.array(scalars[0].dtype, is_written=True)
            for position, scalars in grid.nest.results.items()
            if scalars
        }
        self.results, self.operands = [*arrays, *self.small_results], Operands(code)
        self.values: dict[Scalar, str] = {}
        self._dealt: dict[Loop, str] = {}
        """For a loop that is flattened into the one around it, this thread's iteration."""
        self._leave = "return;"

    def go_alone(self) -> None:
        """Note that only one thread runs what follows."""

    def give_up_if(self, condition: str, *, leaves: bool = True) -> None:
        with self.code.block(f"if ({condition})"):
            self.code.line(f"{self.operands.failures.gave_up} = 1; {self._leave * leaves}".strip())

    def size(self, size: Size) -> str:
        return polynomial(size, functools.partial(self._factor, is_checked=False))

    def checked_size(self, size: Size) -> str:
        """A size. The nest gives up if it overflows."""
        code = self.code
        code.include(CHECKED)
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
            return self.values[factor]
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
                    self.values[statement] = self.code.let(statement.dtype, self._value(statement))
                case Store():
                    self._store(statement)
                case Check():
                    self.give_up_if(f"!{self.values[statement.condition]}")
                case Allocate(array=array) if array not in self._capacities:
                    name = self._arrays[array] = self.code.name("private")
                    count = max(sizes.static_count(array.shape) or 0, 1)
                    self.code.line(f"{dtypes.memory_type(array.dtype)} {name}[{count}];")
                case Branch():
                    self._branch(statement)
                case Loop():
                    self._loop(statement)

    def _value(self, scalar: Scalar) -> str:
        code, kind, dtype = self.code, scalar.kind, scalar.dtype
        operands = [self.values[each] for each in scalar.operands]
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
                    return self.operands.element(array.node, offset)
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
        return self._scratch_offset(access, offset) if access.array in self._capacities else offset

    def _scratch_offset(self, access: Access, offset: str) -> str:
        # Each element is followed by the other threads' copies of it, so accesses coalesce.
        return f"({offset} * {self.workers} + {GLOBAL_THREAD})"

    def _store(self, store: Store) -> None:
        code, array, value = self.code, store.access.array, self.values[store.value]
        offset = code.index(self._offset(store.access))
        if store.is_sum:
            update_atomically(code, self._arrays[array], offset, array.dtype, "add", value)
        else:
            code.line(f"{self._arrays[array]}[{offset}] = {dtypes.to_memory(value, array.dtype)};")

    def _branch(self, branch: Branch) -> None:
        merged = [self.code.variable(each.dtype) for each in branch.merges]
        heads = f"if ({self.values[branch.condition]})", "else"
        for side, (head, arm) in enumerate(zip(heads, branch.arms, strict=True), 1):
            with self.code.block(head):
                self.block(arm)
                for variable, merge in zip(merged, branch.merges, strict=True):
                    self.code.line(f"{variable} = {self.values[merge.operands[side]]};")
        self.values.update(zip(branch.merges, merged, strict=True))

    def _loop(self, loop: Loop) -> None:
        code = self.code
        cells = {x: code.variable(x.inside.dtype, self.values[x.initial]) for x in loop.carries}
        if loop.extent is None:
            counter = code.name("i")
            with code.block(f"for (i64 {counter} = 0; {cells[loop.carries[0]]}; {counter}++)"):
                if self.polls and self.grid.rows and self.grid.nest.may_give_up_midway:
                    flag = self.operands.failures.gave_up
                    code.line(f"if (({counter} & {_POLL_MASK}) == {_POLL_MASK} && {flag}) return;")
                self.iteration(loop, cells, counter)
        elif loop in self._dealt:
            with code.block(f"if ({self._dealt[loop]} < {self.size(loop.extent)})"):
                self.iteration(loop, cells, self._dealt[loop])
        else:
            with code.loop(0, code.index(self.size(loop.extent))) as counter:
                self.iteration(loop, cells, counter)
        self.values.update({carry.final: cell for carry, cell in cells.items()})

    def iteration(self, loop: Loop, cells: Mapping[Carry, str], number: str) -> None:
        self.values[loop.counter] = number
        for carry, cell in cells.items():
            self.values[carry.inside] = self.code.let(carry.inside.dtype, cell)
        self.block(loop.body)
        for carry, cell in cells.items():
            self.code.line(f"{cell} = {self.values[carry.next]};")

    def share(
        self,
        chain: Sequence[Loop],
        cells: Mapping[Carry, str],
        bounds: tuple[str, str],
        extents: Sequence[str],
        first: str,
        step: str,
    ) -> None:
        """Run every so many iterations of nested loops as one. The inner have these `extents`."""
        code, (begin, end) = self.code, bounds
        with code.loop(
            first, code.index(" * ".join([f"({end} - {begin})", *extents])), step
        ) as flat:
            outer, *inner = code.unflatten(flat, ["", *extents])
            self._dealt.update(zip(chain[1:], inner, strict=True))
            self.iteration(chain[0], cells, code.index(f"{begin} + {outer}"))
