"""`Gemm`, by the vendor's BLAS where there is one, and otherwise by our own kernels.

If there are too few results to fill the device, the inner axis is split. Each part has its own copy
of the result, and those are added in a fixed order.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from traceonce._backends.gpu.c import dtypes
from traceonce._backends.gpu.c.builder import groups_for
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.routines.templates import ceil_divide, instantiate
from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.driver import BlasProduct
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT32, FLOAT64, DType
from traceonce._schedule.grids.kernels import power_of_two
from traceonce._schedule.grids.limits import ENOUGH_GROUPS, GROUP_SIZE
from traceonce._schedule.grids.rewrites import Gemm

_SIDE = math.isqrt(GROUP_SIZE)
"""A group's threads form a square. This is also how much of the inner axis a tile has."""
_LONGEST_TILE = 4 * _SIDE
_LEAST_TERMS = 256
"""A part of the inner axis with fewer is not worth adding up afterwards."""
_FAN_IN = 32
"""One launch adds so many parts together."""

# Each side has three strides: between matrices, along its own axis, and along the inner axis.
_PARAMETERS = """\
GLOBAL $T* RESTRICT result, GLOBAL const $T* RESTRICT left, GLOBAL const $T* RESTRICT right,
i64 count, i64 rows, i64 inner, i64 columns, i64 parts,
i64 left_matrix, i64 left_own, i64 left_inner, i64 right_matrix, i64 right_own, i64 right_inner

"""

_LOAD_TILE = """\
// Neighbouring threads take neighbours in memory. Two spare slots keep them in different banks.
FUNCTION void load_tile_$T(
    LOCAL $T* tile, i32 side, GLOBAL const $T* source, i64 own, i64 inner, i64 size, i64 depth) {
  for (i32 done = 0; done < side * $SIDE; done += $GROUP_SIZE) {
    const u32 slot = done + THREAD;
    const i32 i = inner == 1 ? slot / $SIDE : slot % side;
    const i32 k = inner == 1 ? slot % $SIDE : slot / side;
    tile[k * (side + 2) + i] = i < size && k < depth ? source[i * own + k * inner] : 0;
  }
}"""

# A thread's results are `$SIDE` apart, so that its neighbours' are adjacent.
_TILED = """\
  SHARED $T lefts[$SIDE * ($HEIGHT + 2)];
  SHARED $T rights[$SIDE * ($WIDTH + 2)];
  const i32 x = THREAD % $SIDE, y = THREAD / $SIDE;
  const i64 strips = (columns + $WIDTH - 1) / $WIDTH, bands = (rows + $HEIGHT - 1) / $HEIGHT;
  const i64 column = GROUP % strips * $WIDTH, row = GROUP / strips % bands * $HEIGHT;
  const i64 copy = GROUP / strips / bands, matrix = copy % count;
  left += matrix * left_matrix + row * left_own;
  right += matrix * right_matrix + column * right_own;
  $T sums[$HEIGHT / $SIDE][$WIDTH / $SIDE] = {{0}};
  for (i64 start = copy / count * $SIDE; start < inner; start += parts * $SIDE) {
    load_tile_$T(
      lefts, $HEIGHT, left + start * left_inner, left_own, left_inner, rows - row, inner - start);
    load_tile_$T(
      rights, $WIDTH, right + start * right_inner, right_own, right_inner, columns - column,
      inner - start);
    BARRIER();
    for (i32 k = 0; k < $SIDE; k++) {
      #pragma unroll
      for (i32 i = 0; i < $HEIGHT / $SIDE; i++) {
        const $T factor = lefts[k * ($HEIGHT + 2) + i * $SIDE + y];
        #pragma unroll
        for (i32 j = 0; j < $WIDTH / $SIDE; j++)
          sums[i][j] = fma(factor, rights[k * ($WIDTH + 2) + j * $SIDE + x], sums[i][j]);
      }
    }
    BARRIER();
  }
  #pragma unroll
  for (i32 i = 0; i < $HEIGHT / $SIDE; i++) {
    #pragma unroll
    for (i32 j = 0; j < $WIDTH / $SIDE; j++) {
      const i64 down = row + i * $SIDE + y, across = column + j * $SIDE + x;
      if (down < rows && across < columns)
        result[(copy * rows + down) * columns + across] = sums[i][j];
    }
  }"""

# For matrices that would leave a tile nearly empty. The threads of one matrix share their loads
# through the cache, and those of its next part read the next terms.
_DIRECT = """\
  const i64 at = GROUP * $GROUP_SIZE + THREAD, area = rows * columns;
  const i64 copy = at / area, element = at % area, matrix = copy / parts, part = copy % parts;
  if (matrix >= count) return;
  left += matrix * left_matrix + element / columns * left_own;
  right += matrix * right_matrix + element % columns * right_own;
  $T sum = 0;
  for (i64 k = part; k < inner; k += parts)
    sum = fma(left[k * left_inner], right[k * right_inner], sum);
  result[(part * count + matrix) * area + element] = sum;"""

_ADD_PARTS = """\
GLOBAL $T* RESTRICT target, GLOBAL const $T* RESTRICT source, i64 size, i64 parts, i64 kept

  const i64 at = GROUP * $GROUP_SIZE + THREAD;
  if (at >= kept * size) return;
  $T sum = 0;
  for (i64 each = at; each < parts * size; each += kept * size) sum += source[each];
  target[at] = sum;"""


class _Kernels(NamedTuple):
    tiled: KernelSource
    direct: KernelSource
    add_parts: KernelSource


@functools.cache
def _kernels(dtype: DType, height: int, width: int) -> _Kernels:
    words = {"T": dtypes.memory_type(dtype), "SIDE": _SIDE, "HEIGHT": height, "WIDTH": width}
    return _Kernels(
        instantiate("matmul_tiled", _PARAMETERS + _TILED, _LOAD_TILE, **words),
        instantiate("matmul_direct", _PARAMETERS + _DIRECT, **words),
        instantiate("add_parts", _ADD_PARTS, **words),
    )


def _tile_side(size: Size) -> int:
    """A size that is fixed and small, such as a layer's channels, gets a tile to fit."""
    wanted = power_of_two(size) if isinstance(size, int) else _LONGEST_TILE
    return min(max(wanted, _SIDE), _LONGEST_TILE)


def gemm_task(node: Node) -> DeviceTask | None:
    return _GemmTask(node) if node.dtype in (FLOAT32, FLOAT64) else None


class _GemmTask(DeviceTask):
    """It lists no sources, since only the device knows whether they are needed."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, Gemm)
        super().__init__(node)
        self._is_transposed = node.op.is_transposed
        self._inner = node.inputs[0].shape[-2 if node.op.is_transposed[0] else -1]
        self._tile = _tile_side(node.shape[-2]), _tile_side(node.shape[-1])

    def run(self, frame: HostFrame) -> None:
        node, device = self.node, frame.device
        result, product = frame.allocate(node), self._product(frame)
        if not device.driver.has_blas:
            device.compile(_kernels(node.dtype, *self._tile))
        if not product.batch * product.rows * product.inner * product.columns:
            device.clear(result, 0, frame.values[node].nbytes)
            return
        left, right = map(frame.memory, node.inputs)
        if device.driver.has_blas:
            device.driver.multiply(product, result.block, left.block, right.block)
        else:
            self._multiply(device, product, result, left, right)

    def _product(self, frame: HostFrame) -> BlasProduct:
        *leading, rows, columns = frame.shape(self.node.shape)
        shapes = (frame.shape(each.shape) for each in self.node.inputs)
        left, right = (math.prod(x[-2:]) if math.prod(x[:-2]) > 1 else 0 for x in shapes)
        extents = math.prod(leading), rows, frame.size(self._inner), columns
        return BlasProduct(self.node.dtype, *extents, (left, right), self._is_transposed)

    def _multiply(
        self, device: Device, product: BlasProduct, result: Memory, left: Memory, right: Memory
    ) -> None:
        dtype, count, rows, inner, columns, strides, is_transposed = product
        kernels, (height, width) = _kernels(dtype, *self._tile), self._tile
        size, tiles = (
            count * rows * columns,
            ceil_divide(rows, height) * ceil_divide(columns, width),
        )
        is_tiled = 8 * rows * columns > height * width
        threads = count * tiles * GROUP_SIZE if is_tiled else size
        parts = max(min(ENOUGH_GROUPS * GROUP_SIZE // threads, inner // _LEAST_TERMS), 1)

        def room_for(copies: int) -> Memory:
            return device.pool.allocate(copies * size * dtype.itemsize) if copies > 1 else result

        device.launch(
            kernels.tiled if is_tiled else kernels.direct,
            groups_for(parts * threads),
            *(made := room_for(parts), left, right, count, rows, inner, columns, parts),
            *(strides[0], *((1, rows) if is_transposed[0] else (inner, 1))),
            *(strides[1], *((inner, 1) if is_transposed[1] else (1, columns))),
        )
        while parts > 1:
            target = room_for(kept := ceil_divide(parts, _FAN_IN))
            groups = groups_for(kept * size)
            device.launch(kernels.add_parts, groups, target, made, size, parts, kept)
            made, parts = target, kept

    def describe(self, show: SizeNamer) -> list[str]:
        rows, columns = self.node.shape[-2:]
        extents = " by ".join(map(show, (rows, self._inner, columns)))
        return [f"{extents}, by the device's BLAS or else by tiles in shared memory"]
