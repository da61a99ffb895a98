"""`Transpose` of a stack of matrices, through shared memory so that both sides coalesce."""

from __future__ import annotations

from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.routines.templates import ceil_divide, instantiate, log2
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph.node import Node
from traceonce._schedule.access import matrices
from traceonce._schedule.grids.kernels import power_of_two

_SIDE = 32
_AREA = _SIDE * _SIDE

# An odd pitch puts a column's elements in different banks. At a width of 2 it takes half as much
# room again.
_TRANSPOSE = """\
GLOBAL const $T* RESTRICT source, GLOBAL $T* RESTRICT target,
i64 count, i64 rows, i64 columns, i64 log_height, i64 log_width

  SHARED $T tile[$AREA + $AREA / 2];
  const i32 down = (i32)log_height, across = (i32)log_width;
  const i32 height = 1 << down, width = 1 << across, pitch = width | 1;
  const i64 strips = (columns + width - 1) >> across, bands = (rows + height - 1) >> down;
  const i64 first = GROUP / strips / bands * ($AREA >> (down + across));
  const i64 top = GROUP / strips % bands * height, left = GROUP % strips * width;
  #pragma unroll
  for (i32 done = 0; done < $AREA; done += $GROUP_SIZE) {
    const i32 at = done + THREAD, matrix = at >> (down + across);
    const i32 y = (at >> across) & (height - 1), x = at & (width - 1);
    if (first + matrix < count && top + y < rows && left + x < columns)
      tile[(matrix * height + y) * pitch + x] =
        source[((first + matrix) * rows + top + y) * columns + left + x];
  }
  BARRIER();
  #pragma unroll
  for (i32 done = 0; done < $AREA; done += $GROUP_SIZE) {
    const i32 at = done + THREAD, matrix = at >> (down + across);
    const i32 x = (at >> down) & (width - 1), y = at & (height - 1);
    if (first + matrix < count && top + y < rows && left + x < columns)
      target[((first + matrix) * columns + left + x) * rows + top + y] =
        tile[(matrix * height + y) * pitch + x];
  }"""


class TransposeTask(DeviceTask):
    """A tile is square if it can be. Else it is longer, or holds several small matrices."""

    def __init__(self, node: Node) -> None:
        shape, bits = matrices(node), 8 * node.dtype.itemsize
        assert shape is not None
        type = f"u{bits}" if bits <= 64 else "c128"
        super().__init__(node, instantiate("transpose", _TRANSPOSE, T=type, AREA=_AREA))
        self._shape = shape

    def run(self, frame: HostFrame) -> None:
        arrays = frame.memory(self.node.inputs[0]), frame.allocate(self.node)
        count, rows, columns = frame.shape(self._shape)
        height = min(power_of_two(rows), _AREA // min(power_of_two(columns), _SIDE))
        width = min(power_of_two(columns), _AREA // height)
        tiles = ceil_divide(rows, height) * ceil_divide(columns, width)
        groups = ceil_divide(count, _AREA // (height * width)) * tiles
        arguments = count, rows, columns, log2(height), log2(width)
        frame.device.launch(self.sources[0], groups, *arrays, *arguments)

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"{' by '.join(map(show, self._shape[1:]))}, by tiles in shared memory"]
