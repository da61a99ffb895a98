"""Decides which nodes get a buffer, and which kernel computes what.

One pass goes from the results back to the parameters. By the time it reaches a node, it knows
every element of it that any kernel wants. The node is either computed on the spot in each of those
places, or stored once by a kernel, which it shares with other nodes that loop over the same sizes.
Either way it then wants elements of its own inputs.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant, Parameter, Result
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Shape, Size, is_small
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.elementwise import Pointwise, Require
from traceonce._ir.ops.reductions import Reduce
from traceonce._ir.ops.shaping import (
    Concatenate,
    Conform,
    Reshape,
    Transpose,
    UpdateSlice,
    Window,
    with_item,
)
from traceonce._ir.ops.windows import OverlapAdd, Windows
from traceonce._passes.lower.split_complex import Pairs
from traceonce._schedule import access
from traceonce._schedule.access import storage
from traceonce._schedule.analysis import FusionAnalysis, overwritten
from traceonce._schedule.costs import op_cost, typical_count
from traceonce._schedule.loops import (
    WRITING,
    Domain,
    Element,
    Index,
    Loop,
    lookups_in,
    previous_axis,
)
from traceonce._schedule.matmul_fusion import fuse_epilogues, is_symmetric, packing
from traceonce._schedule.ops import BlockReduce, BlockScatter
from traceonce._schedule.steps import CopyOnWrite, Kernel, MatMulStep, Step, Write
from traceonce._schedule.toposort import topological_order

_STORE_COST = 24
"""Writing an element and reading it back costs about this much arithmetic."""
_CACHED_STORE_COST, _CACHED = 6, 4096
"""It costs less in an array that is known to have at most so many elements."""
_KERNEL_LIMIT = 500
"""Compile time grows faster than a basic block does, so kernels stop growing here."""
_EXPANDED_FACTOR = 40
"""Both limits are this much higher for a table of all pairs, to keep that out of memory."""
_CACHED_COUNT = 1 << 14
"""A table that fits in the cache is cheap to store, so its factor is its size in these units."""
_TILED_SIDE, _TILED_COUNT = 16, 4096


@dataclass
class Wants:
    """The consumers of a node: kernels that need some elements, and steps that need its buffer."""

    elements: dict[Kernel, dict[Index, None]] = field(default_factory=dict)
    phases: dict[Kernel, int] = field(default_factory=dict)
    whole: list[Step] = field(default_factory=list)

    def steps(self) -> list[Step]:
        return [*self.elements, *self.whole]


def plan(graph: Graph) -> list[Step]:
    """The steps that compute a graph, in order. The last is the return, and only reads."""
    return Planner(graph).steps()


class Planner:
    """The state of the backward pass over one graph. A subclass may change what fuses."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._analysis = graph, FusionAnalysis(graph)
        self._wants: dict[Node, Wants] = collections.defaultdict(Wants)
        self._producers: dict[Node, list[Step]] = collections.defaultdict(list)
        self._open: dict[Shape, list[Kernel]] = collections.defaultdict(list)
        self._weight: collections.Counter[Kernel] = collections.Counter()
        self._directions: dict[Kernel, dict[tuple[Node, int], bool]] = collections.defaultdict(dict)
        self._overwriters: dict[Node, Step] = {}
        self._uses = collections.Counter(each for node in graph.nodes for each in node.inputs)
        self._uses.update(graph.results)

    def steps(self) -> list[Step]:
        end = Step(max(self._graph.results, key=lambda node: node.serial), stage=0)
        for node in self._graph.results:
            self._want_whole(node, end)
        for node in self._graph.nodes:
            if node.requirements:
                self._want_symbols(node, end)
        for node in reversed(self._graph.parameters + self._graph.nodes):
            if node in self._wants:
                self._visit(node, self._wants[node])
                del self._wants[node]
        # As near to program order as fusion allows, so that the first error is the one raised.
        steps = dict.fromkeys(step for producers in self._producers.values() for step in producers)
        ordered = sorted(steps, key=lambda step: step.node.serial)
        return fuse_epilogues(topological_order([*ordered, end], self._needs), self._needs)

    def _needs(self, step: Step) -> list[Step]:
        return [
            *step.after,
            *(producer for node in step.reads for producer in self._producers[node]),
        ]

    def _visit(self, node: Node, wants: Wants) -> None:
        if self._is_fusable(node) and not self._must_store(node, wants):
            for kernel, indices in wants.elements.items():
                self._compute(kernel, node, indices, wants.phases[kernel])
                for overwriter in self._overwriters_of(node):
                    # Unless the reader goes first, the update has to copy.
                    if kernel.stage > overwriter.stage and not kernel.is_packing:
                        overwriter.after.append(kernel)
            return
        if not self._store_as_side_output(node, wants):
            stage = self._earliest_stage(node, wants.steps())
            if isinstance(node.op, Concatenate):
                self._store_pieces(node, node.op, stage)
            elif isinstance(node.op, access.UPDATES):
                self._update(node, stage)
            elif isinstance(node.op, MatMul):
                self._multiply(node, stage)
            elif self._is_plain_transpose(node):
                self._run_alone(Step(node, stage), node.inputs)
            elif self._is_fusable(node):
                self._store(node, stage)
            elif isinstance(node.op, Pairs):
                for step in wants.steps():
                    self._want_whole(node, step)
            elif isinstance(node.op, Result):
                self._producers[node] = self._producers[node.inputs[0]]
                self._wants[node.inputs[0]].whole += wants.steps()
            elif not isinstance(node.op, Constant | Parameter):
                self._run_alone(Step(node, stage), node.inputs)
        for step in wants.steps():
            is_aliased = isinstance(step, Kernel) and node in step.aliases
            if not is_aliased and step not in self._producers[node]:
                step.reads[node] = None
        for kernel, indices in wants.elements.items():
            kernel.loads[node] = indices

    def _is_fusable(self, node: Node) -> bool:
        return access.is_fusable(node)

    def _must_store(self, node: Node, wants: Wants) -> bool:
        """Whether a fusable node gets a buffer, and is not recomputed by each consumer."""
        if wants.whole or isinstance(node.op, BlockReduce) or self._has_hazard(node, wants):
            return True
        if isinstance(node.op, Require) and not node.rank and node.inputs[0] is node.inputs[1]:
            return True
        elements = [Element(node, at) for indices in wants.elements.values() for at in indices]
        if isinstance(node.op, Concatenate) and not all(map(access.concatenated_element, elements)):
            return True
        if isinstance(node.op, Reshape | Conform):
            return False  # Its input's buffer would serve as well.
        if isinstance(node.op, Windows):
            return False  # Its input is smaller.
        analysis = self._analysis
        runs = sum(k.innermost(at).trips for k, indices in wants.elements.items() for at in indices)
        repeats = runs / analysis.count[node] - 1
        if (
            isinstance(node.op, Reduce)
            and access.reduced_domain(elements[0], analysis.collapsible)[0].extents
        ):
            # The order of a sum depends on its kernel, so each must be computed in one place.
            if len(wants.elements) > 1 or repeats > 0.25 or any(lookups_in(e.at) for e in elements):
                return True
            (kernel,) = wants.elements
            if self._crosses(kernel, node):
                return True
            # Inside another reduction, it would be hidden from the threads.
            is_nested = any(loop.is_reduction for loop in kernel.innermost(elements[0].at).nest)
            return kernel.is_packing or (is_nested and not self._is_table(node))
        # Packing waits for memory, and one array is quicker to read again than several.
        if (
            repeats > 0.2
            and len(analysis.large_sources[node]) > 1
            and any(k.is_packing for k in wants.elements)
        ):
            return True
        allowance = _EXPANDED_FACTOR if analysis.is_expanded(node) else 1
        if any(self._weight[kernel] > _KERNEL_LIMIT * allowance for kernel in wants.elements):
            return analysis.cost[node] > 0
        if count := sizes.static_count(node.shape):
            allowance = min(allowance, max(1, count // _CACHED_COUNT))
        return repeats * analysis.cost[node] > _store_cost(node.shape) * allowance

    def _is_table(self, reduction: Node) -> bool:
        """Whether a reduction has so many results that they had better stay out of memory."""
        return self._analysis.is_expanded(reduction)

    def _is_plain_transpose(self, node: Node) -> bool:
        """Whether a node turns large matrices, which is quicker by tiles than in a kernel."""
        if not isinstance(node.op, Transpose) or (matrices := access.matrices(node)) is None:
            return False
        (source,), count = node.inputs, self._analysis.count[node]
        is_stored = not access.is_fusable(storage(source))
        is_dense = isinstance(source.op, Pointwise) and self._analysis.footprint[source] == count
        is_wide = all(typical_count([size]) >= _TILED_SIDE for size in matrices[1:])
        return is_wide and count >= _TILED_COUNT and (is_stored or is_dense)

    def _has_hazard(self, node: Node, wants: Wants) -> bool:
        """Whether a kernel would compute the node from a buffer that is overwritten by then."""
        for buffer in self._analysis.hazards[node]:
            if (overwriter := self._overwriters.get(buffer)) is not None:
                for kernel in wants.elements:
                    if kernel.stage <= overwriter.stage and buffer not in kernel.aliases:
                        return True
        return False

    def _earliest_stage(self, node: Node, users: Iterable[Step]) -> int:
        return 1 + max(step.stage for step in [*users, *self._overwriters_of(node)])

    def _overwriters_of(self, node: Node) -> list[Step]:
        """The steps that change a buffer which computing this node may read."""
        hazards = self._analysis.hazards
        buffers = [b for each in node.inputs for b in (storage(each), *hazards[each])]
        return [self._overwriters[buffer] for buffer in buffers if buffer in self._overwriters]

    def _add_producer(self, node: Node, step: Step) -> None:
        self._producers[node].append(step)
        for overwriter in self._overwriters_of(node):
            if overwriter.node is not node:
                overwriter.after.append(step)

    def _want_whole(self, node: Node, step: Step) -> None:
        while node is not storage(node):
            self._want_symbols(node, step)
            node = node.inputs[0]
        self._wants[node].whole.append(step)

    def _want_symbols(self, node: Node, step: Step) -> None:
        for symbol in access.size_symbols(node):
            self._want_whole(symbol, step)

    def _want(self, kernel: Kernel, element: Element, phase: int) -> None:
        wants = self._wants[element.node]
        wants.elements.setdefault(kernel, {})[element.at] = None
        wants.phases[kernel] = max(phase, wants.phases.get(kernel, 0))

    def _compute(self, kernel: Kernel, node: Node, indices: Iterable[Index], phase: int) -> None:
        """Fuse some elements of a node into a kernel, which then wants their operands."""
        self._want_symbols(node, kernel)
        self._directions[kernel] |= self._analysis.directions(node)
        if isinstance(node.op, Reshape) and not access.is_fusable_reshape(
            node, self._analysis.collapsible
        ):
            self._wants[node.inputs[0]].whole.append(kernel)
        for index in indices:
            element = Element(node, index)
            recipe = kernel.recipes[element] = access.recipe(
                kernel, element, phase, self._analysis.collapsible
            )
            for operand in [*recipe.operands, *(lookup.element for lookup in recipe.lookups)]:
                self._want(kernel, operand, phase + bool(recipe.loops))
            if not isinstance(node.op, access.VIEWS):
                self._weight[kernel] += min(op_cost(node.op.name), 4)

    def _domain(self, node: Node) -> Domain:
        blocks = [0] if isinstance(node.op, BlockReduce) else []
        return Domain(node.shape, range(node.rank), self._analysis.collapsible[node], rolled=blocks)

    def _store_as_side_output(self, node: Node, wants: Wants) -> bool:
        """Have the first kernel that needs a node write it too, if that visits all of it."""
        if not wants.elements or not self._is_fusable(node) or isinstance(node.op, Concatenate):
            return False
        kernel = max(wants.elements, key=lambda kernel: kernel.stage)
        others = [step for step in wants.elements if step is not kernel] + wants.whole
        if not others or kernel.stage < self._earliest_stage(node, others):
            return False
        indices, domain = wants.elements[kernel], self._domain(node)
        loop = kernel.innermost(next(iter(indices)))
        if tuple(each.extent for each in loop.nest) != domain.extents:
            return False
        own = domain.indices(loop.nest, (0,) * node.rank)
        if not self._can_write_in(kernel, loop) or not set(indices) <= set(own):
            return False
        self._write_own(kernel, node, own, loop, wants.phases[kernel])
        return True

    def _can_write_in(self, kernel: Kernel, loop: Loop) -> bool:
        """Whether a kernel can take one more write, in this loop."""
        return self._has_room(kernel) and not (kernel.is_ordered or kernel.is_packing)

    def _store(self, node: Node, stage: int) -> None:
        domain = self._domain(node)
        # A check gets its own kernel, or it could be put off until after later work.
        is_check = isinstance(node.op, Require) and not domain.extents
        kernel = Kernel(node, stage) if is_check else self._kernel(node, domain, stage)
        loops = kernel.root.descend(domain.extents, WRITING)
        indices = domain.indices(loops, (0,) * node.rank)
        self._write_own(kernel, node, indices, [kernel.root, *loops][-1], phase=0)

    def _write_own(
        self, kernel: Kernel, node: Node, indices: list[Index], loop: Loop, phase: int
    ) -> None:
        kernel.writes += [Write(node, index, Element(node, index), loop) for index in indices]
        kernel.targets.append(node)
        self._add_producer(node, kernel)
        self._compute(kernel, node, indices, phase)

    def _has_room(self, kernel: Kernel) -> bool:
        return self._weight[kernel] <= _KERNEL_LIMIT

    def _crosses(self, kernel: Kernel, node: Node) -> bool:
        """Whether they would sum one array by rows and by columns, which no vector loop suits."""
        taken, own = self._directions[kernel], self._analysis.directions(node)
        return any(taken.get(key, is_along) != is_along for key, is_along in own.items())

    def _kernel(self, node: Node, domain: Domain, stage: int) -> Kernel:
        """The latest kernel over these extents that runs early enough, or else a new one."""
        kernels = self._open[domain.extents]
        fitting = [each for each in kernels[-16:] if each.stage >= stage and self._has_room(each)]
        fitting = [each for each in fitting if not self._crosses(each, node)]
        if not fitting:
            kernels.append(Kernel(node, stage))
        return min(fitting or kernels[-1:], key=lambda kernel: kernel.stage)

    def _write(
        self,
        kernel: Kernel,
        target: Node,
        value: Node,
        domain: Domain,
        place: Callable[[Index], Index],
        blocks: Loop | None = None,
        first: Size = 0,
    ) -> None:
        """Copy all of `value` into part of `target`. Each of `blocks` starts at the row `first`."""
        outer = blocks or kernel.root
        loops = outer.descend(domain.extents, WRITING)
        combine = getattr(target.op, "combine", "set")
        for index in domain.indices(loops, (first, *(0,) * value.rank)[: value.rank]):
            write = Write(target, place(index), Element(value, index), [outer, *loops][-1], combine)
            kernel.writes.append(write)
            for element in [write.value, *(lookup.element for lookup in lookups_in(write.at))]:
                self._want(kernel, element, phase=0)
        self._want_symbols(target, kernel)
        kernel.targets.append(target)
        self._add_producer(target, kernel)

    def _window_domain(self, target: Node, value: Node, steps: tuple[int, ...]) -> Domain:
        collapsible = {
            axis
            for axis in self._analysis.collapsible[value]
            if value.shape[axis] == target.shape[axis]
            and (previous := previous_axis(value.shape, axis)) == previous_axis(target.shape, axis)
            and steps[axis] == steps[previous] == 1
        }
        return Domain(value.shape, range(value.rank), collapsible)

    def _pieces(self, node: Node, op: Concatenate, corner: Shape) -> Iterator[tuple[Node, Shape]]:
        """Each piece and its place. A nested concatenation with no other use is flattened."""
        for piece, start in zip(node.inputs, op.starts(node.inputs), strict=True):
            place = with_item(corner, op.axis, corner[op.axis] + start)
            if isinstance(piece.op, Concatenate) and self._uses[piece] == 1:
                yield from self._pieces(piece, piece.op, place)
            else:
                yield piece, place

    def _store_pieces(self, node: Node, op: Concatenate, stage: int) -> None:
        steps = (1,) * node.rank
        for piece, place in self._pieces(node, op, (0,) * node.rank):
            window = Window(place, steps)
            domain = self._window_domain(node, piece, steps)
            kernel = self._kernel(node, domain, stage)
            self._write(kernel, node, piece, domain, functools.partial(access.window_index, window))
            for symbol in symbols_of([*place, *piece.shape]):
                self._want_whole(symbol, kernel)

    def _update(self, node: Node, stage: int) -> None:
        """Plan an update as two steps: one gets the buffer, and a kernel writes into it."""
        op, (base, value) = node.op, node.inputs[:2]
        kernel = Kernel(node, stage)
        copy_on_write = CopyOnWrite(node, stage + 1)
        kernel.after.append(copy_on_write)
        self._run_alone(copy_on_write, [base])
        if (
            self._overwriters.get(base) is copy_on_write
            and base in self._analysis.hazards[value]
            and (isinstance(op, UpdateSlice) or not is_small(value.shape))
        ):
            if self._analysis.can_update_in_place(node):
                kernel.aliases[base] = node
            elif _leaves_only_a_border(node):
                # To copy the border into new memory is less work than to copy the value back.
                del self._overwriters[base]
        if isinstance(op, UpdateSlice):
            copy_on_write.is_border_enough = not kernel.aliases and _leaves_only_a_border(node)
            domain = self._window_domain(node, value, op.steps)
            self._write(kernel, node, value, domain, functools.partial(access.window_index, op))
        else:
            self._scatter(kernel, node)

    def _scatter(self, kernel: Kernel, node: Node) -> None:
        """Write updates that may meet in one place, and so must keep their order."""
        op, (_, value, *positions) = node.op, node.inputs
        kernel.is_ordered = True
        shape, blocks = value.shape, None
        first: Size = 0
        known: Index = ()
        if isinstance(op, BlockScatter):
            (blocks,) = kernel.root.descend([shape[0] // op.block + 1], WRITING)
            first, known = blocks.counter * op.block, (blocks.counter * op.spacing,)
            shape = with_item(shape, 0, sizes.minimum(op.block, shape[0] - first))

        def place(index: Index) -> Index:
            if isinstance(op, OverlapAdd):
                return op.source(index)
            return access.selected_index(kernel, node, positions, index, known)[0]

        domain = Domain(shape, range(value.rank), (), rolled=range(value.rank))
        self._write(kernel, node, value, domain, place, blocks, first)

    def _multiply(self, node: Node, stage: int) -> None:
        product = MatMulStep(node, stage, is_symmetric=is_symmetric(node))
        for operand in node.inputs:
            kernel = Kernel(node, stage, product.reads, is_packing=True)
            product.operands.append(packing(kernel, operand, self._analysis.collapsible))
            self._want(kernel, product.operands[-1].element, phase=0)
        self._run_alone(product, [])

    def _run_alone(self, step: Step, inputs: Iterable[Node]) -> None:
        """Add a step that fuses with nothing, and so needs the buffers of `inputs`."""
        self._add_producer(step.node, step)
        for buffer in overwritten(step.node):
            if buffer not in self._wants:  # Nothing later reads it.
                self._overwriters[buffer] = step
        for each in inputs:
            self._want_whole(each, step)
        self._want_symbols(step.node, step)


def _store_cost(shape: Shape) -> int:
    if is_small(shape):
        return 0
    count = sizes.static_count(shape)
    return _CACHED_STORE_COST if count is not None and count <= _CACHED else _STORE_COST


def _leaves_only_a_border(update: Node) -> bool:
    """Whether an update is sure to write most of its array, in one block."""
    base, value = update.inputs[:2]
    if not isinstance(update.op, UpdateSlice) or set(update.op.steps) != {1}:
        return False
    margins = (whole - part for whole, part in zip(base.shape, value.shape, strict=True))
    is_most = 2 * typical_count(value.shape) > typical_count(base.shape)
    return is_most and not is_small(base.shape) and all(isinstance(each, int) for each in margins)
