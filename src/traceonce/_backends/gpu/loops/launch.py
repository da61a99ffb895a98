"""Runs a loop nest in the way that is cheapest for the sizes of a call."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Container, Iterator, Sequence

from traceonce._backends.gpu.c.builder import groups_for
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.host import CpuTask
from traceonce._backends.gpu.loops.kernels import NestKernel, write_kernels
from traceonce._backends.gpu.operands import Arguments
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._errors import FallbackWarning
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import located, place
from traceonce._ir.ops.control import Sweep, While
from traceonce._locks import cached_property
from traceonce._schedule.grids.limits import ENOUGH_THREADS, GROUP_SIZE
from traceonce._schedule.grids.nest_costs import Way
from traceonce._schedule.grids.nests import map_loop
from traceonce._schedule.nests.printing import nest_lines
from traceonce._schedule.nests.statements import Loop, loops_in

_MOST_PARTS = ENOUGH_THREADS // 4
"""The threads of a reduction, each of which leaves a part for one work group to merge."""
_MOST_WORKERS = 1 << 30
_MOST_SCRATCH = 1 << 28
"""Fewer workers take more iterations each, if their scratch arrays would pass so many bytes."""


class NestTask(DeviceTask):
    """Raises `NotScheduled` if a loop has no nest. `host_loop` makes its task for `LAUNCHES`.

    A *worker* is what takes an iteration: a thread or a work group.
    """

    def __init__(
        self, node: Node, unused: Container[int], host_loop: Callable[[], DeviceTask]
    ) -> None:
        assert isinstance(node.op, Sweep | While)
        self._grid, self._make_host_loop = map_loop(node, unused), host_loop
        nest, ways = self._grid.nest, self._grid.costs.keys() & self._grid.scratch.keys()
        self._kernels = {way: write_kernels(self._grid, way) for way in Way if way in ways}
        super().__init__(node, *(x.source for each in self._kernels.values() for x in each))
        self.nodes = [node, *node.op.body.walk()]
        self._carried, self._on_cpu = node.op.split(node.inputs)[1], CpuTask(node)
        self._may_give_up, self._may_spoil = nest.may_give_up, nest.may_give_up_midway
        self._has_warned = False

    @cached_property
    def _host_loop(self) -> DeviceTask:
        return self._make_host_loop()

    def run(self, frame: HostFrame) -> Sequence[DeviceValue] | None:
        costs = self._grid.costs
        way = min(costs, key=lambda way: frame.estimate(costs[way]))
        frame.call.note(way.value)
        if way is Way.CPU:
            return self._on_cpu.run(frame)
        if way is Way.LAUNCHES:
            frame.device.compile(self._host_loop.sources)
            return self._host_loop.run(frame)
        if self._grid.has_open_loop:
            frame.call.failures.check()  # On garbage, it might never end.
        made = [
            self._contents(frame, self._carried[position])
            if position < len(self._carried) and position not in self._grid.nest.results
            else frame.empty(type)
            for position, type in enumerate(self.node.types)
        ]
        self._launch(frame, way, [each.memory for each in made])
        has_given_up = self._may_give_up and frame.call.failures.check()
        return self._run_again(frame) if has_given_up else made

    def _contents(self, frame: HostFrame, carry: Node) -> DeviceValue:
        return frame.value(carry).copy() if self._may_spoil else frame.take(carry)

    def _run_again(self, frame: HostFrame) -> Sequence[DeviceValue] | None:
        """The CPU raises the loop's first error, or else copes with what the nest could not."""
        made = self._on_cpu.run(frame)
        frame.call.note(message := "it gave up, and ran again on the host")
        if not self._has_warned:
            self._has_warned = True
            cause = "as it may for an index that counts from the end, or iterations that overlap"
            text = located(
                f"a loop was to run on the device, but {message}, {cause}", self.node.origin
            )
            warnings.warn(text, FallbackWarning, stacklevel=1)
        return made

    def _launch(self, frame: HostFrame, way: Way, results: list[Memory]) -> None:
        device, grid, (main, *merging) = frame.device, self._grid, self._kernels[way]
        length, *inner = [frame.size(each) for each in grid.rows.values()] or [1]
        length, inner = max(length, 0), [max(each, 1) for each in inner]
        arrays = [(frame.size(n), x.dtype.itemsize) for x, n in grid.scratch[way].items()]
        room = _MOST_SCRATCH // max(sum(map(math.prod, arrays)), 1)
        most = _MOST_PARTS if grid.nest.root.reductions else _MOST_WORKERS
        workers = max(min(length * math.prod(inner), most, room), 1)
        groups = workers if way is Way.GROUPS else groups_for(workers)
        scratch = [x for n, size in arrays for x in (device.pool.allocate(n * size * workers), n)]
        count = sum(len(each.carries) for each in grid.nest.root.reductions)
        parts = device.pool.allocate(8 * count * groups * GROUP_SIZE)

        def launch(kernel: NestKernel, groups: int, *own: int) -> None:
            written = (results[position] for position in kernel.results)
            given: Arguments = (*own, workers, *inner, parts, *scratch, *written)
            device.launch(kernel.source, groups, *given, *kernel.operands.arguments(frame))

        for begin, end in _ranges(length, frame.shape(tuple(grid.split_points))):
            launch(main, groups, begin, end)
        for kernel in merging:
            launch(kernel, 1, 0, groups * GROUP_SIZE)

    def describe(self, show: SizeNamer) -> Iterator[str]:
        ways, obstacle = self._grid.costs, self._grid.nest.root.obstacle
        if len(ways) > 1:
            yield f"# by its sizes, {', or '.join(way.value for way in ways)}"
        elif not self._kernels:
            yield f"# {next(iter(ways)).value}: {obstacle or 'each has much work'}"
        if self._kernels:
            yield from nest_lines(self._grid.nest, self._verdicts())
        if Way.LAUNCHES in ways:
            yield from ["# what the host would launch:"] * (len(ways) > 1)
            yield from self._host_loop.describe(show)

    def notes(self, show: SizeNamer) -> list[str]:
        obstacle = self._grid.nest.root.obstacle
        return [f"serial: {obstacle}"] if obstacle else []

    def host_work(self) -> Iterator[str]:
        if Way.CPU in (ways := self._grid.costs):
            where = f"{self.kind} at {place(self.node.origin)} runs on the host"
            yield f"{where}{' if it is long' * (len(ways) > 1)}: {self._grid.nest.root.obstacle}"

    def _verdicts(self) -> dict[Loop, str]:
        grid, may_spread = self._grid, Way.GROUPS in self._kernels
        found = dict.fromkeys(loops_in(grid.nest.body), "in order")
        found |= {
            x: "a group's threads" for chain in grid.spread.values() for x in chain if may_spread
        }
        found |= dict.fromkeys(grid.rows, "threads")
        return (
            found if grid.rows else found | {grid.nest.root: f"serial: {grid.nest.root.obstacle}"}
        )


def _ranges(length: int, split_points: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The runs of iterations, in order, in which each split point is alone."""
    cuts = {cut for point in split_points for cut in (point, point + 1) if 0 < cut < length}
    yield from zip([0, *sorted(cuts)], [*sorted(cuts), length], strict=True)
