"""Prefix scans, for `Cumulate` and `Nonzero`.

An array is seen as (outer, length, inner), with one line to scan for each outer and inner position.
A work group takes some lines, with some lanes for each, and walks along them by tiles. If there are
too few lines to fill the device, they are cut into blocks: one launch finds each block's total, the
totals are scanned in turn, and a last launch starts each block from the total before it.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.builder import KernelBuilder
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.failures import FailureWriter
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.operands import Arguments
from traceonce._backends.gpu.routines.templates import (
    ITEMS,
    TemplateBuilder,
    ceil_divide,
    log2,
)
from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import BOOL, INT64, DType
from traceonce._ir.ops.indexing import Nonzero
from traceonce._ir.ops.reductions import Cumulate, neutral
from traceonce._schedule.grids.kernels import power_of_two
from traceonce._schedule.grids.limits import ENOUGH_GROUPS, GROUP_SIZE

_RUN = 32
"""So many adjacent elements are enough for their loads to coalesce."""
_LEAST_TILES = 4
"""A block with fewer is not worth the two further launches."""

# Without a `target` it writes each block's total. With one, `totals` has their scan, if any.
# Unrolled in full, its loads and stores take over 100 registers for their offsets, and not 32.
_SCAN = """\
GLOBAL const $SOURCE* RESTRICT source, GLOBAL $T* RESTRICT target, GLOBAL $T* totals,
i64 outer, i64 length, i64 inner, i64 log_lanes, i64 log_width, i64 block_length, i64 blocks

  SHARED $T tile[$PADDED_TILE];
  SHARED $T sums[2][$GROUP_SIZE];
  const i32 lanes = 1 << log_lanes, width = 1 << log_width, span = lanes * $ITEMS;
  const i32 across = (i32)log_width, down = across + (i32)log_lanes;
  const i32 column = THREAD & (width - 1), lane = (THREAD >> across) & (lanes - 1);
  const i64 strips = (inner + width - 1) >> across, block = GROUP / strips % blocks;
  const i64 first_row = GROUP / strips / blocks * ($GROUP_SIZE >> down);
  const i64 row = first_row + (THREAD >> down), within = GROUP % strips * width + column;
  const i64 end = min(length, (block + 1) * block_length);
  const i64 total_at = (row * blocks + block) * inner + within;
  const bool has_line = row < outer && within < inner;
  const i32 own = (THREAD - column) * $ITEMS + column;
  $T carry = $NEUTRAL;
  if (target && block > 0 && has_line) carry = totals[total_at - inner];
  for (i64 start = block * block_length; start < end; start += span) {
    // A thread loads into the slots that it last stored from, so this needs no barrier before it.
    #pragma unroll 4
    for (i32 item = 0; item < $ITEMS; item++) {
      const i32 slot = item * $GROUP_SIZE + THREAD;
      const i64 line = first_row + (slot >> down) / $ITEMS;
      const i64 position = start + ((slot >> across) & (span - 1));
      const i64 at = (line * length + position) * inner + within;
      const bool is_inside = line < outer && position < end && within < inner;
      tile[padded(slot)] = is_inside ? ($T)$ELEMENT : $NEUTRAL;
    }
    BARRIER();
    $T sum = $NEUTRAL;
    for (i32 item = 0; item < $ITEMS; item++) sum = $COMBINE(sum, tile[padded(own + item * width)]);
    // Each round reads one half of `sums` and writes the other, so one barrier is enough.
    i32 side = 0;
    sums[side][THREAD] = sum;
    BARRIER();
    for (i32 reach = 1; reach < lanes; reach *= 2) {
      if (lane >= reach) sum = $COMBINE(sums[side][THREAD - reach * width], sum);
      side ^= 1;
      sums[side][THREAD] = sum;
      BARRIER();
    }
    if (target) {
      $T running = lane > 0 ? $COMBINE(carry, sums[side][THREAD - width]) : carry;
      for (i32 item = 0; item < $ITEMS; item++) {
        const i32 slot = padded(own + item * width);
        tile[slot] = running = $COMBINE(running, tile[slot]);
      }
      sum = running;
    }
    // A single lane goes on from its last result, which is the order of a serial loop.
    carry = target && lanes == 1
      ? sum : $COMBINE(carry, sums[side][THREAD + (lanes - 1 - lane) * width]);
    BARRIER();
    #pragma unroll 2
    for (i32 item = 0; target && item < $ITEMS; item++) {
      const i32 slot = item * $GROUP_SIZE + THREAD;
      const i64 line = first_row + (slot >> down) / $ITEMS;
      const i64 position = start + ((slot >> across) & (span - 1));
      const i64 at = (line * length + position) * inner + within;
      const $T value = tile[padded(slot)];
      if (line < outer && position < end && within < inner) { $STORE }
    }
  }
  if (!target && has_line && lane == 0) totals[total_at] = carry;"""
_COMBINE = "FUNCTION $T $COMBINE($T x, $T y) { return $COMBINED; }"


def _builder(combine: str, source: DType, dtype: DType, store: str) -> TemplateBuilder:
    # Adding 0.0 would lose the sign of a leading -0.0.
    start = -0.0 if combine == "add" and dtype.kind == "f" else neutral(combine, dtype)
    return TemplateBuilder(
        _SCAN,
        _COMBINE,
        SOURCE=dtypes.memory_type(source),
        T=dtypes.memory_type(dtype),
        ELEMENT=dtypes.from_memory("source[at]", source),
        NEUTRAL=f"({dtypes.memory_type(dtype)}){dtypes.literal(start, dtype)}",
        COMBINE=f"scan_{combine}_{dtype.name}",
        COMBINED=arithmetic.apply(KernelBuilder(), combine, dtype, "x", "y"),
        STORE=store,
    )


@functools.cache
def _scan_kernel(combine: str, dtype: DType) -> KernelSource:
    return _builder(combine, dtype, dtype, "target[at] = value;").finish("scan")


class _Tiling(NamedTuple):
    """How a scan is divided. It depends on the sizes alone, and so does the order of the terms."""

    groups: int
    blocks: int
    arguments: tuple[int, ...]

    @staticmethod
    def of(outer: int, length: int, inner: int) -> _Tiling:
        least_width = min(power_of_two(inner), _RUN)
        wanted = max(ENOUGH_GROUPS * GROUP_SIZE // (outer * inner), _RUN // (ITEMS * least_width))
        useful = ceil_divide(length, ITEMS)
        lanes = min(power_of_two(min(wanted, useful)), GROUP_SIZE // least_width)
        width = min(power_of_two(inner), GROUP_SIZE // lanes)
        groups = ceil_divide(outer, GROUP_SIZE // (lanes * width)) * ceil_divide(inner, width)
        tiles = ceil_divide(useful, lanes)
        share = max(ceil_divide(tiles, max(ENOUGH_GROUPS // groups, 1)), _LEAST_TILES)
        blocks = ceil_divide(tiles, share)
        arguments = outer, length, inner, log2(lanes), log2(width), share * lanes * ITEMS, blocks
        return _Tiling(groups * blocks, blocks, arguments)


class _Scan(NamedTuple):
    """A scan's kernel, and the one that scans the totals of its blocks."""

    kernel: KernelSource
    of_totals: KernelSource
    dtype: DType

    def launch(
        self,
        device: Device,
        source: Memory,
        target: Memory,
        shape: tuple[int, int, int],
        more: Arguments = (),
    ) -> None:
        (outer, _, inner), (groups, blocks, arguments) = shape, _Tiling.of(*shape)
        scanned = None
        if blocks > 1:
            nbytes = outer * blocks * inner * self.dtype.itemsize
            totals, scanned = device.pool.allocate(nbytes), device.pool.allocate(nbytes)
            device.launch(self.kernel, groups, source, None, totals, *arguments, *more)
            rest = self._replace(kernel=self.of_totals)
            rest.launch(device, totals, scanned, (outer, blocks, inner))
        device.launch(self.kernel, groups, source, target, scanned, *arguments, *more)


class CumulateTask(DeviceTask):
    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, Cumulate)
        kernel = _scan_kernel(node.op.combine, node.dtype)
        super().__init__(node, kernel)
        self._axis, self._scan = node.op.axis, _Scan(kernel, kernel, node.dtype)

    def run(self, frame: HostFrame) -> None:
        node, axis = self.node, self._axis
        target, shape = frame.allocate(node), frame.shape(node.shape)
        if all(shape):
            lines = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
            self._scan.launch(frame.device, frame.memory(node.inputs[0]), target, lines)

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"prefix scan along {show(self.node.shape[self._axis])}, in work groups"]


class NonzeroTask(DeviceTask):
    """The prefix sum of a mask says where each true element's position goes."""

    def __init__(self, node: Node) -> None:
        store = "if (source[at] && value <= count) target[value - 1] = position;"
        code = _builder("add", BOOL, INT64, store)
        code.parameter("i64 count")
        failures = FailureWriter(code)
        with code.block("if (target && end == length && THREAD == 0 && carry != count)"):
            failures.fail(node, "0", ["count"])
        self._scan = _Scan(code.finish("nonzero"), _scan_kernel("add", INT64), INT64)
        super().__init__(node, self._scan.kernel, self._scan.of_totals)

    def run(self, frame: HostFrame) -> None:
        node, (mask,) = self.node, self.node.inputs
        assert isinstance(node.op, Nonzero)
        target, count = frame.allocate(node), frame.size(node.op.count)
        if length := frame.size(mask.shape[0]):
            more = count, *frame.call.failures.arguments([node])
            self._scan.launch(frame.device, frame.memory(mask), target, (1, length, 1), more)
        elif count:
            raise node.op.failure.exception([count], node.origin)

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"prefix sum over {show(self.node.inputs[0].shape[0])}, in work groups"]
