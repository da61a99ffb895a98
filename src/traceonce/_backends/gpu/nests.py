"""Launches a loop whose iterations are threads, and runs it another way if that cannot be done."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterator, Sequence

from traceonce._backends.gpu.c.builder import groups_for
from traceonce._backends.gpu.c.dialects import GROUP_SIZE
from traceonce._backends.gpu.frames import Frame
from traceonce._backends.gpu.host import CpuTask
from traceonce._backends.gpu.nest_writer import NestKernel, write_kernels
from traceonce._backends.gpu.operands import Arguments
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.runtime.values import Value
from traceonce._backends.gpu.tasks import SizeNamer, Task
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import place
from traceonce._ir.ops.control import Sweep, While
from traceonce._locks import cached_property
from traceonce._schedule.grids.nests import map_loop
from traceonce._schedule.nests.printing import nest_lines
from traceonce._schedule.nests.statements import Loop, NotScheduled, loops_in

_LAUNCH_WORK = 20_000
"""A thread runs about so many instructions while the host launches the kernels of one iteration."""
_MOST_PARTS = 1 << 16
"""The threads of a reduction, each of which leaves a part for one work group to merge."""
_MOST_THREADS = 1 << 30
_MOST_SCRATCH = 1 << 28
"""Fewer threads take more iterations each, if their scratch arrays would pass so many bytes."""


class NestTask(Task):
    """Raises `NotScheduled` if a loop has no nest. `by_kernels` gives the same as a host loop."""

    def __init__(self, node: Node, unused: Container[int], by_kernels: Callable[[], Task]) -> None:
        self._grid, self._make_host_loop = map_loop(node, unused), by_kernels
        if self._is_too_serial(lambda size: size if isinstance(size, int) else None):
            raise NotScheduled(self._grid.nest.root.obstacle or "it has few iterations")
        self._kernels = write_kernels(self._grid)
        super().__init__(node, *(each.source for each in self._kernels))
        self._on_cpu = CpuTask(node)
        nest = self._grid.nest
        self._may_give_up, self._may_spoil = nest.may_give_up, nest.may_give_up_midway
        self.nodes = [node, *node.op.body.walk()]  # type: ignore[attr-defined]

    @cached_property
    def _host_loop(self) -> Task:
        return self._make_host_loop()

    def run(self, frame: Frame) -> Sequence[Value] | None:
        grid, op = self._grid, self.node.op
        assert isinstance(op, Sweep | While)
        if self._is_too_serial(frame.size):
            frame.device.compile(self._host_loop.sources)
            return self._host_loop.run(frame)
        frame.call.failures.check()  # On garbage, a loop might never end.
        carried = op.split(self.node.inputs)[1]
        made = [
            self._contents(frame, carried[position])
            if position < len(carried) and position not in grid.nest.results
            else frame.empty(type)
            for position, type in enumerate(self.node.types)
        ]
        self._launch(frame, [each.memory for each in made])
        if self._may_give_up and frame.call.failures.check():
            return self._on_cpu.run(frame)
        return made

    def _is_too_serial(self, value_of: Callable[[Size], int | None]) -> bool:
        """Whether kernels for the inner loops are known to be quicker than one thread for them."""
        if self._grid.serial_work is None:
            return False
        work, length = map(value_of, [self._grid.serial_work, *self._grid.rows.values(), 1][:2])
        return work is not None and length is not None and work > _LAUNCH_WORK * length

    def _contents(self, frame: Frame, carry: Node) -> Value:
        return frame.value(carry).copy() if self._may_spoil else frame.take(carry)

    def _launch(self, frame: Frame, results: list[Memory]) -> None:
        extents = [max(frame.size(each), 0) for each in self._grid.rows.values()]
        device, root, (main, *merging) = frame.device, self._grid.nest.root, self._kernels
        length, inner = extents[0] if extents else 1, [max(each, 1) for each in extents[1:]]
        row_bytes = [frame.size(n * x.dtype.itemsize) for x, n in self._grid.scratch.items()]
        most = _MOST_PARTS if root.reductions else _MOST_THREADS
        threads = min(length * math.prod(inner), most, _MOST_SCRATCH // max(sum(row_bytes), 1))
        threads = max(threads, 1)
        groups = groups_for(threads)
        scratch = [device.pool.allocate(each * threads) for each in row_bytes]
        count = sum(len(each.carries) for each in root.reductions)
        parts = device.pool.allocate(8 * count * groups * GROUP_SIZE)

        def launch(kernel: NestKernel, groups: int, *own: int) -> None:
            written = (results[position] for position in kernel.results)
            given: Arguments = (*own, threads, *inner, parts, *scratch, *written)
            device.launch(kernel.source, groups, *given, *kernel.operands.arguments(frame))

        for begin, end in _ranges(length, frame.shape(tuple(self._grid.split_points))):
            launch(main, groups, begin, end)
        for kernel in merging:
            launch(kernel, 1, 0, groups * GROUP_SIZE)

    def describe(self, show: SizeNamer) -> Iterator[str]:
        yield from nest_lines(self._grid.nest, self._verdicts())
        if self._grid.serial_work is not None:
            yield "# if the inner loops are long, the host launches each iteration instead:"
            yield from self._host_loop.describe(show)

    def notes(self, show: SizeNamer) -> list[str]:
        return [f"{place(loop.origin)}: {text}" for loop, text in self._verdicts().items()]

    def _verdicts(self) -> dict[Loop, str]:
        nest, rows = self._grid.nest, self._grid.rows
        found = {x: "threads" if x in rows else "within a thread" for x in loops_in(nest.body)}
        return found if rows else found | {nest.root: f"one thread: {nest.root.obstacle}"}


def _ranges(length: int, split_points: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The runs of iterations, in order, in which each split point is alone."""
    cuts = {cut for point in split_points for cut in (point, point + 1) if 0 < cut < length}
    yield from zip([0, *sorted(cuts)], [*sorted(cuts), length], strict=True)
