"""Emits a kernel's loops and terms as LLVM instructions, on scalars or on vectors."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame, work_of
from traceonce._backends.cpu.kernels.interleaving import Group, find_groups
from traceonce._backends.cpu.kernels.polling import choose_polling
from traceonce._backends.cpu.kernels.slp import LANES
from traceonce._backends.cpu.kernels.vectorize import (
    BAND_ROWS,
    STRIP_COLUMNS,
    Vectorization,
    column_reduction,
    is_probably_one,
)
from traceonce._backends.llvm import arithmetic, dtypes
from traceonce._backends.llvm.builder import F64, I8, I64, U64, Local, Value
from traceonce._backends.llvm.vectors import (
    LINE_BYTES,
    Lanes,
    VectorAccess,
    first_true,
    fold,
    prefetch,
)
from traceonce._ir.ops.reductions import neutral
from traceonce._schedule.costs import GRAIN, typical_count
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import LoopNest
from traceonce._schedule.terms import Term

_BLOCK = 128
"""A sum is moved to its total after this many iterations, which keeps it as accurate as NumPy's."""
_UNCACHED, _AHEAD = 1 << 19, 2048
"""A reduction over an array of so many elements prefetches so many bytes ahead."""
_CACHED_WORK = 16 * GRAIN
"""A shorter loop gives each thread one equal chunk, so that from one kernel to the next the same
part of an array stays in the same core's cache."""
_LONG = 512
"""An inner loop over so many elements is aligned. Lying across two cache lines can cost a tenth."""
_INLINE_MATHS = 32
"""A kernel with more expensive functions than this calls them, and inlines none."""


Ranges: TypeAlias = Mapping[Loop, tuple[Value, Value]]
"""The first iteration and the end of loops that run only in part."""


class _Band(NamedTuple):
    """The rows of a reduction that are being read, in a strip of columns that starts at `left`."""

    rows: Loop
    left: Value
    top: Value
    height: Value
    saved: dict[Term, Value]
    """Where each column's total waits for the next band."""


class KernelWriter:
    """Emits one loop nest into one function. `values` starts with its sizes and addresses."""

    def __init__(
        self,
        frame: Frame,
        nest: LoopNest,
        vectors: dict[Loop, Vectorization],
        values: dict[Term, Value],
        ranges: Ranges | None = None,
    ) -> None:
        self._ranges = ranges or {}
        self._frame, self._code, self._nest = frame, frame.code, nest
        self._vectors, self._values = vectors, values
        self._polling = choose_polling(nest, self._ranges)
        self._along: Loop | None = None
        self._lanes = Lanes()
        self._band: _Band | None = None
        self._partials: dict[Term, Local] = {}
        self._totals: dict[Term, Local] = {}
        terms = list(nest.terms(nest.root))
        self._inline = sum(arithmetic.is_expensive(t.kind, t.dtype) for t in terms) <= _INLINE_MATHS
        self._reductions = {term.operands[0]: term for term in terms if term.kind == "total"}
        self._groups: dict[Term, Group] = {}
        for loop in () if nest.is_ordered else vectors:
            self._groups |= find_groups(nest.terms(loop), loop)
        self._pending: dict[Term, Value] = {}
        """What one access of a group has loaded for the others, or left for the last to store."""
        self._packed: dict[Term, Value] = {}
        """What the first member of a pack has computed for the others."""

    def write_root(self, works: dict[Loop, Value]) -> None:
        """Emit the nest. The outer loops in `works` may run on threads, and have those costs."""
        for item in self._nest.bodies[self._nest.root]:
            if isinstance(item, Loop) and item in works:
                task = self._frame.task(functools.partial(self._write_chunk, item))
                count, work = self._get(self._nest.extents[item]), self._frame.capture(works[item])
                self._frame.run_by_cost(task, count, work, self._chunk_multiple(item, count, work))
            else:
                self._write(item)

    def _chunk_multiple(self, loop: Loop, count: Value, work: Value) -> Value:
        """What the length of each thread's chunk of a loop must be a multiple of."""
        vectors, threads = self._vectors.get(loop), abi.threads(self._code)
        share, step = (count + threads - 1) // threads, vectors.step if vectors else 1
        if vectors and column_reduction(self._nest, loop, vectors):
            # The wider the strips, the longer the runs in which memory is read.
            length = share.minimum(STRIP_COLUMNS)
        else:
            length = (count.cast(F64) * work.cast(F64) < 16 * _CACHED_WORK).select(share, 1)
        return (length + step - 1).maximum(step) & -step

    def _write_chunk(self, loop: Loop, frame: Frame, begin: Value, end: Value) -> None:
        ranges = {loop: (begin, end)}
        KernelWriter(frame, self._nest, self._vectors, self._values, ranges)._write(loop)

    def _get(self, term: Term) -> Value:
        return self._frame.capture(self._values[term])

    def _write(self, item: Term | Loop) -> None:
        if isinstance(item, Loop):
            whole = self._code.constant(0, I64), self._get(self._nest.extents[item])
            self._write_loop(item, *self._ranges.get(item, whole))
        elif item.kind not in ("size", "buffer", "counter"):
            self._values[item] = self._compute(item)

    def _write_loop(self, loop: Loop, begin: Value, end: Value) -> None:
        for partial, total in self._reductions.items():
            if total.detail.loops[0] is loop:
                self._totals[partial] = self._code.variable(self._empty_total(total))
        if self._band is not None and loop is self._band.rows:
            self._write_band(self._band)
            return
        with self._polled(loop, begin, end) as (begin, end):
            if (vectors := self._vectors.get(loop)) is None:
                self._write_iterations(loop, begin, end, 1, masked=False)
            elif (rows := column_reduction(self._nest, loop, vectors)) is None:
                self._write_vectors(loop, begin, end)
            else:
                self._write_by_bands(loop, rows, begin, end)

    @contextmanager
    def _polled(self, loop: Loop, begin: Value, end: Value) -> Iterator[tuple[Value, Value]]:
        """Count a loop's work, and yield the part of it to run. See `polling.py`."""
        polling, lanes = self._polling.get(loop), self._native(loop)
        if polling and polling.by_stretches:
            with self._frame.polling_stretches(begin, end, polling.cost, lanes) as stretch:
                yield stretch
            return
        yield begin, end
        if polling and polling.is_charged:
            self._frame.charge_and_poll(work_of(end, polling.cost, lanes))

    def _native(self, loop: Loop) -> int:
        return self._vectors[loop].native if loop in self._vectors else 1

    def _empty_total(self, total: Term) -> Value:
        is_sum = total.detail.combine == "add" and total.dtype.kind == "f"
        return self._neutral(total).cast(F64) if is_sum else self._neutral(total)

    def _write_vectors(self, loop: Loop, begin: Value, end: Value) -> None:
        vectors, self._along, was_inline = self._vectors[loop], loop, self._inline
        if vectors.lanes:
            rest = end - ((end - begin) & (vectors.lanes - 1)) if vectors.masked_lanes else end
            self._write_iterations(loop, begin, rest, vectors.lanes, masked=False)
            begin, self._inline = rest, self._inline and bool(self._nest.children(loop))
        if vectors.masked_lanes:
            self._write_iterations(loop, begin, end, vectors.masked_lanes, masked=True)
        self._along, self._lanes, self._inline = None, Lanes(), was_inline

    def _write_by_bands(self, columns: Loop, rows: Loop, begin: Value, end: Value) -> None:
        """Reduce down columns a few rows at a time, so that memory is still read along the rows."""
        code, height = self._code, self._get(self._nest.extents[rows])
        saved = {
            partial: code.stack(I64, STRIP_COLUMNS)
            for partial in self._reductions
            if partial.loop is rows
        }
        with (
            code.loop(begin, end, STRIP_COLUMNS) as left,
            code.loop(0, height.maximum(1), BAND_ROWS) as top,
        ):
            self._band = _Band(rows, left, top, height, saved)
            self._write_vectors(columns, left, (left + STRIP_COLUMNS).minimum(end))
            if rows in self._polling:
                width, cost = (
                    (end - left).minimum(STRIP_COLUMNS),
                    BAND_ROWS * self._polling[rows].cost,
                )
                self._frame.charge_and_poll(work_of(width, cost, self._native(columns)))
        self._band = None

    def _write_band(self, band: _Band) -> None:
        """Take up the totals where the band above left them, and go on only after the last."""
        code, column = self._code, self._iteration - band.left
        with code.when(band.top > 0):
            for partial, strip in band.saved.items():
                total = self._totals[partial]
                total.set(strip.at(I64, column).load(total.type))
        bottom, following = (band.top + BAND_ROWS).minimum(band.height), self._next_iteration
        self._write_iterations(band.rows, band.top, bottom, 1, masked=False)
        with code.when(bottom < band.height):
            for partial, strip in band.saved.items():
                strip.at(I64, column).store(self._totals[partial].get())
            code.jump(following)

    def _write_iterations(
        self, loop: Loop, begin: Value, end: Value, step: int, *, masked: bool
    ) -> None:
        if loop is self._along:
            self._lanes = Lanes(step)
        is_hot = (
            not (masked or self._nest.children(loop)) and typical_count([loop.longest]) >= _LONG
        )
        with (
            self._blocks(loop, begin, end, step) as bounds,
            self._code.loop(*bounds, step, is_aligned=is_hot) as iteration,
        ):
            if masked:
                self._lanes = Lanes.limited(step, end - iteration)
            self._iteration, self._next_iteration = (
                iteration,
                (following := self._code.label("next")),
            )
            for item in self._nest.bodies[loop]:
                if isinstance(item, Term) and item.kind == "counter":
                    self._values[item] = iteration
                self._write(item)
            self._code.place(following)

    @contextmanager
    def _blocks(
        self, loop: Loop, begin: Value, end: Value, step: int
    ) -> Iterator[tuple[Value, Value]]:
        """Run a loop in blocks, and add each block's partial results to the totals."""
        partials = [partial for partial in self._reductions if partial.loop is loop]
        if not partials:
            yield begin, end
            return
        length = _BLOCK * step

        def poll() -> None:
            if (polling := self._polling.get(loop)) and not (
                self._band and loop is self._band.rows
            ):
                self._frame.charge_and_poll(length * polling.cost // self._native(loop))

        decided = self._code.label("decided")
        with self._code.loop(begin, end, length, between=poll) as first:
            for partial in partials:
                self._partials[partial] = self._code.variable(self._neutral(partial))
            yield first, (first + length).minimum(end)
            for partial in partials:
                combine = functools.partial(arithmetic.apply, partial.detail.combine, partial.dtype)
                value, total = self._partials[partial].get(), self._totals[partial]
                if self._along in partial.detail.loops:
                    value = fold(value, combine)
                total.set(combine(total.get(), value.cast(total.type.scalar)))
            if loop is self._along and self._only_tests_flags(loop):
                self._code.jump_if(total.get().differs(self._neutral(partial).lane(0)), decided)
        self._code.place(decided)

    def _only_tests_flags(self, loop: Loop) -> bool:
        """Whether a loop is one `any` or `all` with no effect, which may stop at the answer."""
        terms = list(self._nest.terms(loop))
        effects = [
            term for term in terms if term.kind in ("accumulate", "store", "lookup", "require")
        ]
        return (
            len(effects) == 1 and effects[0].dtype.kind == "b" and loop in effects[0].detail.loops
        )

    def _neutral(self, term: Term) -> Value:
        lanes = self._lanes.count if term.is_vector(self._along) else 1
        type = dtypes.register_type(term.dtype).with_lanes(lanes)
        return self._code.constant(neutral(term.detail.combine, term.dtype), type)

    def _compute(self, term: Term) -> Value:
        code, type = self._code, dtypes.register_type(term.dtype)
        if term.kind == "total":
            return self._totals[term.operands[0]].get().cast(type)
        if term in self._nest.packs:
            return self._from_pack(term)
        operands = [self._get(each) for each in term.operands]
        match term.kind:
            case "literal" | "zero":
                return code.constant(0 if term.kind == "zero" else term.number, type)
            case "advance":
                return operands[0] + operands[1] * operands[2]
            case "position":
                first: Value = operands[0] + term.detail.shift
                if not term.is_vector(self._along):
                    return first
                return first + code.vector(range(self._lanes.count), I64) * self._stride(term)
            case "load":
                return dtypes.from_memory(self._load(term, operands), term.dtype)
            case "store":
                self._store(term, operands)
                return operands[-1]
            case "lookup":
                return self._look_up(term, *operands)
            case "require":
                self._fail_where(~operands[0], term, operands[1:])
                return operands[0]
            case "accumulate":
                return self._accumulate(term, operands)
        inline = self._inline and term.loop is not self._nest.root
        source = term.operands[0].dtype
        return arithmetic.elementwise(term.kind, term.dtype, source, operands, inline=inline)

    def _from_pack(self, term: Term) -> Value:
        if term not in self._packed:
            members, vectors = self._nest.packs[term], []
            for first, *others in zip(*(each.operands for each in members), strict=True):
                vectors.append(self._get(first).splat(LANES))
                for lane, other in enumerate(others, 1):
                    vectors[-1] = vectors[-1].with_lane(lane, self._get(other))
            results = arithmetic.apply(term.kind, term.dtype, *vectors, inline=False)
            self._packed |= {each: results.lane(lane) for lane, each in enumerate(members)}
        return self._packed.pop(term)

    def _look_up(self, term: Term, position: Value, size: Value) -> Value:
        def checked(wrapped: Value) -> Value:
            self._fail_where(wrapped.cast(U64) >= size.cast(U64), term, [position, size])
            return wrapped

        if position.type.lanes > 1:
            return checked((position < 0).select(position + size, position))
        # Negative positions are rare, so the others pay for one comparison only.
        found = self._code.variable(position)
        with self._code.when(position.cast(U64) >= size.cast(U64), rarely=True):
            found.set(checked(position + size))
        return found.get()

    def _fail_where(self, condition: Value, term: Term, details: list[Value]) -> None:
        condition = self._lanes.only_active(condition)
        with self._code.when(condition.any(), rarely=True):
            lane = first_true(condition)
            site = self._frame.manifest.site(term.detail)
            self._frame.fail(site, [detail.lane(lane) for detail in details])

    def _accumulate(self, term: Term, operands: list[Value]) -> Value:
        partial = self._partials[term]
        total = before = partial.get()
        if term.detail.is_dot:
            for left, right in zip(operands[::2], operands[1::2], strict=True):
                total = self._code.multiply_add(left, right, total)
        else:
            combine = functools.partial(arithmetic.apply, term.detail.combine, term.dtype)
            total = combine(total, functools.reduce(combine, operands))
        if self._lanes.mask is not None and self._along in term.detail.loops:
            total = self._lanes.mask.select(total, before)
        partial.set(total)
        return total

    def _stride(self, term: Term) -> Value:
        stride = term.detail.stride(self._along)
        return self._code.constant(0, I64) if stride is None else self._get(stride)

    def _access(self, term: Term, operands: list[Value]) -> VectorAccess:
        buffer, offset, looked_up = operands[:3]
        element = dtypes.memory_type(term.dtype)
        first = buffer.at(element, offset).at(element, term.detail.shift)
        if not term.is_vector(self._along):
            return VectorAccess(element, Lanes(), first.at(element, looked_up), offset.like(1))
        if looked_up.type.lanes > 1:
            return VectorAccess(element, self._lanes, first, self._stride(term), looked_up)
        return VectorAccess(element, self._lanes, first.at(element, looked_up), self._stride(term))

    def _group(self, term: Term, access: VectorAccess) -> Group | None:
        group = self._groups.get(term)
        is_usable = group and group.is_possible(access, is_store=term.kind == "store")
        return group if is_usable else None

    def _load(self, term: Term, operands: list[Value]) -> Value:
        access, stride = self._access(term, operands), term.detail.stride(self._along)
        if stride is not None and stride.number == 1:
            self._prefetch(term, access)
        if group := self._group(term, access):
            if term not in self._pending:
                self._pending |= group.load(term, access)
            return self._pending.pop(term)
        if stride is None or not is_probably_one(stride):
            return access.load()
        loaded = self._code.variable(
            self._code.constant(0, access.element.with_lanes(self._lanes.count))
        )
        for is_one in self._code.cases(access.stride.equals(1)):
            if is_one:
                loaded.set(dataclasses.replace(access, stride=access.stride.like(1)).load())
            elif access.offsets is None:
                loaded.set(access.first.load(access.element))
            else:
                loaded.set(access.load())
        return loaded.get()

    def _prefetch(self, load: Term, access: VectorAccess) -> None:
        """Prefetch for a long reduction, since the hardware prefetcher stops at each page."""
        is_summing = self._along is not None and self._along.is_reduction
        is_plain = access.lanes.mask is None and access.offsets is None
        if is_summing and is_plain and typical_count(load.operands[0].detail.shape) >= _UNCACHED:
            for offset in range(0, access.lanes.count * load.dtype.itemsize, LINE_BYTES):
                prefetch(access.first.at(I8, _AHEAD + offset))

    def _store(self, term: Term, operands: list[Value]) -> None:
        def combine(*stored: Value) -> Value:
            values = (dtypes.from_memory(each, term.dtype) for each in stored)
            joined = arithmetic.apply(term.detail.combine, term.dtype, *values)
            return dtypes.to_memory(joined, term.dtype)

        value = dtypes.to_memory(operands[-1], term.dtype)
        access = self._access(term, operands)
        if group := self._group(term, access):
            self._pending[term] = value
            if self._pending.keys() >= group.members.keys():
                group.store(term, access, {each: self._pending.pop(each) for each in group.members})
        else:
            access.store(value, None if term.detail.combine == "set" else combine)
