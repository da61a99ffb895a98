"""`Sort`, as a stable merge sort.

The first launch sorts tiles in shared memory, each of which has many short rows or a part of a long
one. Each further pass merges pairs of sorted runs. A merge is divided evenly, among work groups and
then among threads, by a binary search for where its merge path crosses each diagonal.
"""

from __future__ import annotations

import functools
import math

from traceonce._backends.gpu.c.builder import groups_for
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.routines.ordering import PRECEDES, order_words
from traceonce._backends.gpu.routines.templates import ITEMS, TILE, ceil_divide, instantiate, log2
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64, DType
from traceonce._ir.ops.indexing import Sort
from traceonce._schedule.grids.kernels import power_of_two

_MERGE_ITEMS = """\
// The elements from `rank` on in the merge of two adjacent runs of a tile, and their slots.
// A tie goes to the left run. Ranks beyond the end give nothing of use, but read nothing outside.
FUNCTION void merge_$PRECEDES(
    LOCAL const $T* tile, i32 begin, i32 middle, i32 end, i32 rank, $T* keys, i32* slots) {
  i32 low = max(0, rank - (end - middle)), high = min(rank, middle - begin);
  while (low < high) {
    const i32 half_way = (low + high) >> 1;
    const $T right = tile[padded(middle + rank - 1 - half_way)];
    if ($PRECEDES(right, tile[padded(begin + half_way)])) high = half_way;
    else low = half_way + 1;
  }
  i32 left = begin + low, right = middle + rank - low;
  $T x = tile[padded(min(left, end - 1))], y = tile[padded(min(right, end - 1))];
  #pragma unroll
  for (i32 item = 0; item < $ITEMS; item++) {
    const bool takes_right = right < end && (left >= middle || $PRECEDES(y, x));
    const i32 slot = takes_right ? right : left;
    const $T next = tile[padded(min(slot + 1, end - 1))];
    keys[item] = takes_right ? y : x;
    slots[item] = slot;
    if (takes_right) { right++; y = next; } else { left++; x = next; }
  }
}"""

# A tile has runs of `width` slots. Those beyond a row's end hold `$LAST`, and so they stay there.
_SORT_TILES = """\
GLOBAL const $T* RESTRICT source, GLOBAL $T* RESTRICT target, GLOBAL i64* RESTRICT positions,
i64 rows, i64 length, i64 log_width, i64 tiles_per_row

  SHARED $T tile[$PADDED_TILE];
  SHARED i32 origins[$HAS_POSITIONS ? $PADDED_TILE : 1];
  const i32 shift = (i32)log_width, width = 1 << shift, own = THREAD * $ITEMS;
  const i64 first_row = GROUP / tiles_per_row * ($TILE >> shift);
  const i64 start = GROUP % tiles_per_row * $TILE;
  #pragma unroll
  for (i32 item = 0; item < $ITEMS; item++) {
    const i32 slot = item * $GROUP_SIZE + THREAD;
    const i64 row = first_row + (slot >> shift), at = start + (slot & (width - 1));
    tile[padded(slot)] = row < rows && at < length ? source[row * length + at] : ($T)$LAST;
  }
  BARRIER();
  $T keys[$ITEMS];
  i32 slots[$ITEMS];
  #pragma unroll
  for (i32 item = 0; item < $ITEMS; item++) {
    keys[item] = tile[padded(own + item)];
    slots[item] = own + item;
  }
  // Exchanging only neighbours is stable, which the shorter sorting networks are not.
  #pragma unroll
  for (i32 turn = 0; turn < $ITEMS; turn++) {
    #pragma unroll
    for (i32 item = 0; item < $ITEMS - 1; item++) {
      if ((item ^ turn) & 1 || !$PRECEDES(keys[item + 1], keys[item])) continue;
      const $T key = keys[item]; keys[item] = keys[item + 1]; keys[item + 1] = key;
      const i32 slot = slots[item]; slots[item] = slots[item + 1]; slots[item + 1] = slot;
    }
  }
  $PUBLISH
  for (i32 run = $ITEMS; run < width; run *= 2) {
    const i32 begin = own & -(2 * run);
    merge_$PRECEDES(tile, begin, begin + run, begin + 2 * run, own - begin, keys, slots);
    #pragma unroll
    for (i32 item = 0; item < $ITEMS; item++)
      if ($HAS_POSITIONS) slots[item] = origins[padded(slots[item])];
    BARRIER();
    $PUBLISH
  }
  for (i32 item = 0; item < $ITEMS; item++) {
    const i32 slot = item * $GROUP_SIZE + THREAD;
    const i64 row = first_row + (slot >> shift), at = start + (slot & (width - 1));
    if (row >= rows || at >= length) continue;
    if (target) target[row * length + at] = tile[padded(slot)];
    if ($HAS_POSITIONS)
      positions[row * length + at] = start + (origins[padded(slot)] & (width - 1));
  }"""

_PUBLISH = """
  #pragma unroll
  for (i32 item = 0; item < $ITEMS; item++) {
    tile[padded(own + item)] = keys[item];
    if ($HAS_POSITIONS) origins[padded(own + item)] = slots[item];
  }
  BARRIER();"""

# For each tile of a pass's result, how many of the elements before it come from the left run.
_PARTITION = """\
GLOBAL const $T* RESTRICT source, GLOBAL i64* RESTRICT splits,
i64 tiles, i64 length, i64 tiles_per_row, i64 run

  const i64 index = GROUP * $GROUP_SIZE + THREAD;
  if (index >= tiles) return;
  GLOBAL const $T* row = source + index / tiles_per_row * length;
  const i64 start = index % tiles_per_row * $TILE, begin = start & -(2 * run), rank = start - begin;
  const i64 middle = min(begin + run, length), end = min(middle + run, length);
  i64 low = max(I64(0), rank - (end - middle)), high = min(rank, middle - begin);
  while (low < high) {
    const i64 half_way = (low + high) >> 1;
    if ($PRECEDES(row[middle + rank - 1 - half_way], row[begin + half_way])) high = half_way;
    else low = half_way + 1;
  }
  splits[index] = low;"""

_MERGE = """\
GLOBAL const $T* RESTRICT source, GLOBAL const i64* RESTRICT old_positions,
GLOBAL $T* RESTRICT target, GLOBAL i64* RESTRICT positions, GLOBAL const i64* RESTRICT splits,
i64 length, i64 tiles_per_row, i64 run

  SHARED $T tile[$PADDED_TILE];
  SHARED i32 origins[$HAS_POSITIONS ? $PADDED_TILE : 1];
  const i64 row = GROUP / tiles_per_row * length;
  const i64 start = GROUP % tiles_per_row * $TILE, begin = start & -(2 * run);
  const i64 middle = min(begin + run, length), end = min(middle + run, length);
  const i64 split = splits[GROUP], next = start + $TILE < end ? splits[GROUP + 1] : middle - begin;
  const i32 count = (i32)min((i64)$TILE, end - start), lefts = (i32)(next - split);
  // Adding its slot to one of these gives an element's offset.
  const i64 left = row + begin + split, right = row + middle + (start - begin - split) - lefts;
  #pragma unroll
  for (i32 item = 0; item < $ITEMS; item++) {
    const i32 slot = item * $GROUP_SIZE + THREAD;
    if (slot < count) tile[padded(slot)] = source[(slot < lefts ? left : right) + slot];
  }
  BARRIER();
  $T keys[$ITEMS];
  i32 slots[$ITEMS];
  const i32 own = THREAD * $ITEMS;
  merge_$PRECEDES(tile, 0, lefts, count, min(own, count), keys, slots);
  BARRIER();
  $PUBLISH
  #pragma unroll
  for (i32 item = 0; item < $ITEMS; item++) {
    const i32 slot = item * $GROUP_SIZE + THREAD;
    if (slot >= count) continue;
    if (target) target[row + start + slot] = tile[padded(slot)];
    if ($HAS_POSITIONS) {
      const i32 origin = origins[padded(slot)];
      positions[row + start + slot] = old_positions[(origin < lefts ? left : right) + origin];
    }
  }"""


@functools.cache
def _kernels(dtype: DType, has_positions: bool) -> list[KernelSource]:
    words = {**order_words(dtype), "HAS_POSITIONS": int(has_positions)}
    templates = {"sort_tiles": _SORT_TILES, "partition": _PARTITION, "merge": _MERGE}
    return [
        instantiate(stem, text.replace("$PUBLISH", _PUBLISH), PRECEDES, _MERGE_ITEMS, **words)
        for stem, text in templates.items()
    ]


def sort_task(node: Node) -> DeviceTask | None:
    return _SortTask(node) if node.inputs[0].dtype.kind in "biuf" else None


class _SortTask(DeviceTask):
    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, Sort)
        self._dtype, self._has_positions = node.inputs[0].dtype, node.op.positions
        kernels = _kernels(self._dtype, self._has_positions)
        super().__init__(node, *kernels[: 1 if sizes.is_small(node.shape[-1:], TILE) else None])

    def run(self, frame: HostFrame) -> None:
        node, device = self.node, frame.device
        *leading, length = frame.shape(node.shape)
        result, rows = frame.allocate(node), math.prod(leading)
        if not rows * length:
            return
        width, per_row = min(max(power_of_two(length), ITEMS), TILE), ceil_divide(length, TILE)
        tiles, passes = ceil_divide(rows, TILE // width) * per_row, log2(power_of_two(per_row))

        def scratch(dtype: DType) -> Memory | None:
            return device.pool.allocate(rows * length * dtype.itemsize) if passes else None

        # The passes go back and forth between two pairs of keys and positions, and end in `last`.
        last: tuple[Memory | None, Memory | None] = (result, None)
        other = (scratch(self._dtype), scratch(INT64) if self._has_positions else None)
        if self._has_positions:
            last = (scratch(self._dtype) if passes > 1 else None, result)
        made, spare = (other, last) if passes % 2 else (last, other)
        arguments = rows, length, log2(width), per_row
        device.launch(self.sources[0], tiles, frame.memory(node.inputs[0]), *made, *arguments)
        for step in range(passes):
            (_, partition, merge), shape = self.sources, (length, per_row, TILE << step)
            splits = device.pool.allocate(tiles * INT64.itemsize)
            device.launch(partition, groups_for(tiles), made[0], splits, tiles, *shape)
            device.launch(merge, tiles, *made, *spare, splits, *shape)
            made, spare = spare, made

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"merge sort along {show(self.node.shape[-1])}, in work groups"]
