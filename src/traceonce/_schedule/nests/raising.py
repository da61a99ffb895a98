"""Raises a graph's loop to a nest, in which arrays are updated in place and indices are sizes."""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import cast

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant, Result, SizeValue
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size, is_small
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Cond, Sweep, While
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.reductions import Reduce
from traceonce._ir.ops.shaping import Concatenate, UpdateSlice
from traceonce._passes.loops.inductions import induction_steps
from traceonce._schedule.access import VIEWS, is_fusable, is_literal, window_index
from traceonce._schedule.costs import op_cost, typical_count
from traceonce._schedule.loops import Index, flat_offset
from traceonce._schedule.nests import elements, inequalities
from traceonce._schedule.nests.builder import NestBuilder
from traceonce._schedule.nests.dependence import reads_own_writes
from traceonce._schedule.nests.elements import ArrayValue, elements_of, in_memory, in_registers
from traceonce._schedule.nests.statements import Array, Carry, Loop, Nest, NotScheduled, Scalar
from traceonce._schedule.ops import BlockReduce

_STATEMENTS = (Constant, Result, SizeValue, Extent, Cond, While, Sweep, Scatter, UpdateSlice)
_CHEAP = 8
"""An element that costs no more than this is computed again wherever it is needed."""
_TALLEST = 24


def raise_loop(node: Node, *, may_copy: bool = False) -> Nest:
    """The nest for a loop. Raises `NotScheduled` if it has none, which `may_copy` makes rarer."""
    op = node.op
    assert isinstance(op, While | Sweep)
    for each in (node, *op.body.walk()):
        if any(type.is_buffer for type in each.types):
            raise NotScheduled("it appends to a list")
        if not (is_fusable(each) or isinstance(each.op, _STATEMENTS)):
            raise NotScheduled(f"it calls {each.op.name}")
        if any(type.dtype.kind not in "biuf" for type in each.types):
            raise NotScheduled("it moves complex numbers")
    builder = NestBuilder(may_copy=may_copy)
    builder.origin = node.origin
    outside = _Outside(builder)
    captured, carried, *rest = ([*map(outside.get, each)] for each in op.split(node.inputs))
    length, sliced = (outside.size(op.length), rest[0]) if isinstance(op, Sweep) else (None, [])
    arrays = [
        Array(type.dtype, outside.shape(type.shape), result=position)
        for position, type in enumerate(node.types)
    ]
    for position, source in enumerate(carried):
        if not is_small(source.shape) or _is_scattered(op.body, node.types[position]):
            carried[position] = in_memory(builder, arrays[position])
    made = _run_loop(builder, op, length, captured, carried, sliced, arrays[len(carried) :])
    results = {at: elements_of(each) for at, each in enumerate(made) if each.array is None}
    root = next(each for each in builder.block if isinstance(each, Loop) and each.is_users)
    split = builder.block.index(root)
    return Nest(builder.block[:split], builder.block[split:], root, results)


class _Values:
    """The sources of one graph's nodes."""

    def __init__(self, builder: NestBuilder) -> None:
        self._builder = builder
        self._sources: dict[Node, ArrayValue] = {}

    def get(self, node: Node) -> ArrayValue:
        return self._sources[node]

    def size(self, size: Size) -> Size:
        return self._builder.simplified(sizes.substitute(size, lambda x: self.get(x).scalar.size))

    def shape(self, shape: Shape) -> Shape:
        return tuple(map(self.size, shape))

    def _scalar(self, value: Scalar) -> ArrayValue:
        return in_registers(self._builder, value.dtype, (), [value])

    def _given(self, node: Node) -> ArrayValue:
        """A node that is computed before the nest."""
        builder, op = self._builder, node.op
        if isinstance(op, Constant) and is_literal(op):
            value = builder.literal(op.value.item(), node.dtype)
            return in_registers(builder, node.dtype, node.shape, [value])
        return in_memory(builder, Array(node.dtype, self.shape(node.shape), node))


class _Outside(_Values):
    """The graph around the nest. Its sizes stay expressions, which shows how they are related."""

    def get(self, node: Node) -> ArrayValue:
        if node not in self._sources:
            if isinstance(node.op, SizeValue):
                self._sources[node] = self._scalar(self._builder.size(self.size(node.op.size)))
            else:
                self._sources[node] = self._given(node)
        return self._sources[node]


class _GraphRaiser(_Values):
    """Turns the nodes of one graph into statements, in order."""

    def __init__(self, builder: NestBuilder, graph: Graph, operands: Sequence[ArrayValue]) -> None:
        super().__init__(builder)
        self._graph = graph
        self._sources.update(zip(graph.parameters, operands, strict=True))
        self._members: dict[Node, list[ArrayValue]] = {}
        self._uses = collections.Counter(each for node in graph.nodes for each in node.inputs)
        self._uses.update(graph.results)

    def results(self) -> list[ArrayValue]:
        for node in self._graph.nodes:
            self._builder.origin = node.origin or self._builder.origin
            for requirement in node.requirements:
                self._require(requirement)
            self._uses.subtract(node.inputs)
            self._visit(node)
        return [self.get(node) for node in self._graph.results]

    def _require(self, requirement: Requirement) -> None:
        builder = self._builder
        alternatives = [self.shape(each) for each in requirement.alternatives]
        if len(alternatives) == 1:
            for size in alternatives[0]:
                builder.require(size)
            return
        facts = [*builder.facts, *(-1 - each[0] for each in alternatives[:1] if len(each) == 1)]
        proves = functools.partial(inequalities.proves, facts)
        if not inequalities.contradict(builder.facts, facts[len(builder.facts) :]) and not any(
            all(map(proves, each)) for each in alternatives
        ):
            tests = [builder.all([*map(builder.is_nonnegative, each)]) for each in alternatives]
            builder.check(builder.any(tests))

    def _visit(self, node: Node) -> None:
        op, builder = node.op, self._builder
        if isinstance(op, Cond):
            self._members[node] = self._branch(node)
        elif isinstance(op, While | Sweep):
            self._members[node] = self._loop(node, op)
        elif isinstance(op, Result):
            self._sources[node] = self._members[node.inputs[0]][op.position]
        elif isinstance(op, Constant):
            self._sources[node] = self._given(node)
        elif isinstance(op, SizeValue):
            self._sources[node] = self._scalar(builder.size(self.size(op.size)))
        elif isinstance(op, Extent):
            self._sources[node] = self.get(node.inputs[0])
        elif isinstance(op, Scatter | UpdateSlice):
            self._sources[node] = self._update(node)
        else:
            self._sources[node] = self._fused(node)

    def _fused(self, node: Node) -> ArrayValue:
        builder, op, shape = self._builder, node.op.map_sizes(self.size), self.shape(node.shape)
        if isinstance(op, BlockReduce):  # Blocks are for a kernel's threads, so one will do.
            whole = self._reduction(node, Reduce(op.combine, op.axes), shape[1:])
            return dataclasses.replace(whole, shape=(1, *whole.shape), at=lambda x: whole.at(x[1:]))
        if isinstance(op, Reduce):
            return self._reduction(node, op, shape)
        if isinstance(op, Concatenate) and builder.may_copy and not is_small(shape):
            return elements.joined(builder, op.axis, shape, [*map(self.get, node.inputs)])
        count = typical_count(node.shape)
        sources = [
            self._cheap(each) if typical_count(each.shape) < count else self.get(each)
            for each in node.inputs
        ]
        at = elements.recipe(builder, node, op, shape, sources)
        if is_small(node.shape):
            scalars = [at(index) for index in elements.indices(shape)]
            return in_registers(builder, node.dtype, shape, scalars)
        return self._deferred(node, shape, at, 0 if isinstance(op, VIEWS) else op_cost(op.name))

    def _reduction(self, node: Node, op: Reduce, shape: Shape) -> ArrayValue:
        builder, operand = self._builder, self.get(node.inputs[0])
        if is_small(shape):
            scalars = elements.reduced(builder, op, operand, elements.indices(shape))
            return in_registers(builder, node.dtype, shape, scalars)
        terms = typical_count(operand.shape[axis] for axis in op.axes)
        return self._deferred(
            node, shape, elements.recipe(builder, node, op, shape, [operand]), terms
        )

    def _deferred(self, node: Node, shape: Shape, at: elements.ElementOf, cost: int) -> ArrayValue:
        """A large node as a recipe, unless that would repeat much work."""
        sources = [self.get(each) for each in dict.fromkeys(node.inputs)]
        source = ArrayValue(
            node.dtype,
            shape,
            elements.remembered(self._builder, at),
            frozenset().union(*(each.reads for each in sources)),
            cost=cost + sum(each.cost for each in sources),
            height=1 + max((each.height for each in sources), default=0),
        )
        users = (
            sum(node in each.inputs for each in self._graph.nodes) if self._uses[node] > 1 else 1
        )
        is_repeated = users > 1 and source.cost > _CHEAP
        return (
            elements.stored(self._builder, source)
            if is_repeated or source.height > _TALLEST
            else source
        )

    def _cheap(self, node: Node) -> ArrayValue:
        """A node's source, for a user that reads each element many times."""
        if self.get(node).cost > 1:
            self._sources[node] = elements.stored(self._builder, self.get(node))
        return self.get(node)

    def _take(self, node: Node, others: Iterable[Node]) -> ArrayValue:
        """A node in memory that may now be changed. What still needs the old contents is stored."""
        source = self.get(node)
        if source.array is None:
            return elements.stored(self._builder, source)
        needed = [*others, *(each for each in self._sources if self._uses[each] > 0)]
        for each in dict.fromkeys(needed):
            if source.array in self.get(each).reads:
                if self.get(each).array is not None and source.array.result is not None:
                    self._builder.copy_or_refuse("it copies an array that it changes")
                self._sources[each] = elements.stored(self._builder, self.get(each))
        return source

    def _update(self, node: Node) -> ArrayValue:
        builder, op = self._builder, node.op.map_sizes(self.size)
        base, value, *positions = map(self.get, node.inputs)
        combine = op.combine if isinstance(op, Scatter) else "set"

        def place(index: Index) -> Index:
            if isinstance(op, UpdateSlice):
                return window_index(op, index)
            return elements.selected(builder, node, base.shape, positions, index)

        if base.array is None and is_small(base.shape) and is_small(value.shape):
            return _update_registers(builder, base, value, place, combine)
        if builder.may_copy and base.array is not None:
            value, *positions = (
                elements.stored(builder, each) if base.array in each.reads else each
                for each in (value, *positions)
            )
        array = cast("Array", self._take(node.inputs[0], ()).array)
        loops = elements.write(builder, value, array, place, combine)
        is_read = any(array in each.reads for each in (value, *positions))
        if is_read and any(reads_own_writes(loop, array) for loop in loops):
            raise NotScheduled("it moves elements within an array")
        array.version += 1
        return in_memory(builder, array)

    def _branch(self, node: Node) -> list[ArrayValue]:
        builder, (*inputs, choice) = self._builder, node.inputs
        condition, graphs = self.get(choice).scalar, subgraphs(node.op)
        handed = {at for g in graphs for each in g.results if each.rank for at in _origins(g, each)}
        changed = {
            position: self._take(each, inputs[:position] + inputs[position + 1 :])
            for position, each in enumerate(inputs)
            if self.get(each).array is not None and position in handed
        }
        operands = [changed.get(at) or _read_only(self.get(each)) for at, each in enumerate(inputs)]
        if condition.kind == "literal":
            return _GraphRaiser(builder, graphs[not condition.number], operands).results()
        arrays = [cast("Array", source.array) for source in changed.values()]
        before, latest = [array.version for array in arrays], 0
        arms, sides = [], []
        homes = {
            position: elements.allocate(builder, type.dtype, self.shape(type.shape))
            for position, type in enumerate(node.types)
            if builder.may_copy and not is_small(type.shape)
        }
        arrays += homes.values()
        before += [0] * len(homes)
        for graph, truth in zip(graphs, (True, False), strict=True):
            for array, version in zip(arrays, before, strict=True):
                array.version = version
            with builder.arm(condition, truth=truth) as block:
                made = _GraphRaiser(builder, graph, operands).results()
                for position, home in homes.items():
                    elements.write(builder, made[position], home, lambda index: index)
                    made[position] = in_memory(builder, home)
                sides.append([_leaving(each, arrays) for each in made])
            arms.append(block)
            latest = max([latest, *(array.version for array in arrays)])
        for array in arrays:
            array.version = latest + 1
        pairs: list[tuple[Scalar, Scalar]] = []
        for one, other in zip(*sides, strict=True):
            if isinstance(one, list) and isinstance(other, list):
                pairs += zip(one, other, strict=True)
            elif one is not other:
                raise NotScheduled("a branch in it chooses between arrays")
        merged = iter(builder.branch(condition, arms, pairs))
        return [
            in_registers(builder, type.dtype, type.shape, [next(merged) for _ in side])
            if isinstance(side, list)
            else in_memory(builder, side)
            for type, side in zip(node.types, sides[0], strict=True)
        ]

    def _loop(self, node: Node, op: While | Sweep) -> list[ArrayValue]:
        builder = self._builder
        captured, carried, *rest = op.split(node.inputs)
        sliced = rest[0] if rest else ()
        initial = []
        for position, each in enumerate(carried):
            is_stored = self.get(each).array is not None and _is_scattered(op.body, each.array_type)
            others = [*captured, *sliced, *carried[position + 1 :]]
            if is_stored or not is_small(each.shape):
                initial.append(self._take(each, others))
            else:
                scalars = elements_of(self.get(each))
                initial.append(in_registers(builder, each.dtype, each.shape, scalars))
        stacked = [
            elements.allocate(builder, type.dtype, self.shape(type.shape))
            for type in node.types[len(carried) :]
        ]
        return _run_loop(
            builder,
            op,
            self.size(op.length) if isinstance(op, Sweep) else None,
            [_read_only(self._cheap(each)) for each in captured],
            initial,
            [self.get(each) for each in sliced],
            stacked,
        )


def _run_loop(
    builder: NestBuilder,
    op: While | Sweep,
    length: Size | None,
    captured: Sequence[ArrayValue],
    carried: Sequence[ArrayValue],
    sliced: Sequence[ArrayValue],
    stacked: Sequence[Array],
) -> list[ArrayValue]:
    """The results of a loop. A carry that is in an array stays there."""
    outside = dict(zip(op.body.parameters, captured, strict=False))
    steps = {
        position: builder.simplified(sizes.substitute(step, lambda x: outside[x].scalar.size))
        for position, step in induction_steps(op).items()
    }
    arrays = [each.array for each in carried if each.array is not None]
    initial = [[] if each.array else elements_of(each) for each in carried]
    if length is not None:  # The last values are checked first, while nothing has been stored.
        for position, step in steps.items():
            builder.size(initial[position][0].size + step * length)
    with builder.loop(length, [x for each in initial for x in each], is_users=True) as loop:
        remaining, count = iter(loop.carries), loop.counter.size
        carries = [[next(remaining) for _ in each] for each in initial]
        for array in arrays:
            array.version += 1

        def state(position: int, scalars: list[Scalar], done: Size | None) -> ArrayValue:
            source = carried[position]
            if position in steps and done is not None:
                scalars = [builder.size(initial[position][0].size + steps[position] * done)]
            if source.array is not None:
                return in_memory(builder, source.array)
            return in_registers(builder, source.dtype, source.shape, scalars)

        states = [state(at, [x.inside for x in own], count) for at, own in enumerate(carries)]
        row = (
            length - 1 - count
            if isinstance(op, Sweep) and op.is_reversed and length is not None
            else count
        )
        rows = [elements.row_of(builder, each, row) for each in sliced]
        made = _GraphRaiser(builder, op.body, [*captured, *states, *rows]).results()
        for source, array in zip(made[len(carried) :], stacked, strict=True):
            elements.write(builder, source, array, lambda index: (row, *index))
        _hand_on(builder, carried, made, carries)
    for array in arrays:
        array.version += 1
    finals = [state(at, [x.final for x in own], length) for at, own in enumerate(carries)]
    return [*finals, *(in_memory(builder, array) for array in stacked)]


def _hand_on(
    builder: NestBuilder,
    carried: Sequence[ArrayValue],
    made: Sequence[ArrayValue],
    carries: list[list[Carry]],
) -> None:
    """Make the results of an iteration the carries of the next."""
    rewritten = []
    for old, new, own in zip(carried, made, carries, strict=False):
        if old.array is None:
            for carry, value in zip(own, elements_of(new), strict=True):
                carry.next = value
        elif new.array is not old.array:
            if is_small(old.shape):
                new = in_registers(builder, new.dtype, new.shape, elements_of(new))
            else:
                builder.copy_or_refuse("each iteration makes a new array from the last")
                new = elements.stored(builder, new)
            rewritten.append((old.array, new))
    for array, source in rewritten:
        elements.write(builder, source, array, lambda index: index)


def _is_scattered(graph: Graph, type: ArrayType) -> bool:
    """Whether a small array of this type may be written at places that are not constant."""
    return any(isinstance(node.op, Scatter) and node.type == type for node in graph.walk())


def _origins(graph: Graph, node: Node) -> set[int]:
    """The positions of the parameters whose memory a result may be left in."""
    while isinstance(node.op, Scatter | UpdateSlice):
        node = node.inputs[0]
    if not isinstance(node.op, Result):
        return {graph.parameters.index(node)} if node in graph.parameters else set()
    (producer,), position = node.inputs, node.op.position
    given: Sequence[Node] = ()
    if isinstance(producer.op, Cond):
        found = (
            at for arm in subgraphs(producer.op) for at in _origins(arm, arm.results[position])
        )
        given = [producer.inputs[at] for at in set(found)]
    elif isinstance(producer.op, While | Sweep):
        given = producer.op.split(producer.inputs)[1][position : position + 1]
    return {at for each in given for at in _origins(graph, each)}


def _read_only(source: ArrayValue) -> ArrayValue:
    return dataclasses.replace(source, array=None)


def _leaving(source: ArrayValue, arrays: Sequence[Array]) -> Array | list[Scalar]:
    """A result of an arm, in a form that outlasts it."""
    if source.array is not None and source.array in arrays:
        return source.array
    if not is_small(source.shape):
        raise NotScheduled("a branch in it chooses between arrays")
    return elements_of(source)


def _update_registers(
    builder: NestBuilder,
    base: ArrayValue,
    value: ArrayValue,
    place: Callable[[Index], Index],
    combine: str,
) -> ArrayValue:
    scalars = list(elements_of(base))
    for index in elements.indices(value.shape):
        offset, given = flat_offset(base.shape, place(index)), value.at(index)
        for position, old in enumerate(scalars):
            new = given if combine == "set" else builder.apply(combine, base.dtype, old, given)
            is_here = elements.is_at(builder, offset, position)
            scalars[position] = builder.apply("where", base.dtype, is_here, new, old)
    return in_registers(builder, base.dtype, base.shape, scalars)
