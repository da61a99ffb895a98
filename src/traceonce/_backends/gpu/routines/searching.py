"""`Search`, as a binary search by one thread for each key."""

from __future__ import annotations

import math

from traceonce._backends.gpu.c.builder import groups_for
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.routines.ordering import PRECEDES, order_words
from traceonce._backends.gpu.routines.templates import instantiate
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.searching import Search

_SEARCH = """\
GLOBAL const $T* RESTRICT tables, GLOBAL const $T* RESTRICT keys, GLOBAL i64* RESTRICT places,
i64 count, i64 keys_per_table, i64 length, i64 after_equal

  const i64 at = GROUP * $GROUP_SIZE + THREAD;
  if (at >= count) return;
  GLOBAL const $T* table = tables + at / keys_per_table * length;
  const $T key = keys[at];
  i64 low = 0, high = length;
  while (low < high) {
    const i64 middle = (low + high) >> 1;
    const $T entry = table[middle];
    if (after_equal ? !$PRECEDES(key, entry) : $PRECEDES(entry, key)) low = middle + 1;
    else high = middle;
  }
  places[at] = low;"""


class SearchTask(DeviceTask):
    def __init__(self, node: Node) -> None:
        words = order_words(node.inputs[0].dtype)
        super().__init__(node, instantiate("search", _SEARCH, PRECEDES, **words))

    def run(self, frame: HostFrame) -> None:
        node = self.node
        assert isinstance(node.op, Search)
        arrays = *map(frame.memory, node.inputs), frame.allocate(node)
        shape, length = frame.shape(node.shape), frame.size(node.inputs[0].shape[-1])
        count = math.prod(shape)
        arguments = count, shape[-1], length, int(node.op.after_equal)
        frame.device.launch(self.sources[0], groups_for(count), *arrays, *arguments)

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"binary search of {show(self.node.inputs[0].shape[-1])}, in a thread for each key"]
