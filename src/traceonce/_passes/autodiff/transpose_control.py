"""Reverse derivatives of the control ops. Each recomputes its body beside the body's transpose.

The cotangent of a captured array goes into the op and comes out increased, so that a body which
reads a few elements adds to a few.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Protocol, TypeVar

from traceonce._errors import TraceError
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, inline
from traceonce._ir.graph.closures import Body, close
from traceonce._ir.graph.core_ops import as_size, constant, from_size, parameter, results
from traceonce._ir.graph.graph import Graph, ancestors, subgraphs
from traceonce._ir.graph.node import Node, Op, Tangent, current_trace
from traceonce._ir.graph.sizes import SMALL, Shape, Size, next_serial
from traceonce._ir.graph.source_info import located
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.buffers import BufferLength, ReadBuffer, to_buffer
from traceonce._ir.ops.checkpoint import Checkpointed, behind_barrier
from traceonce._ir.ops.control import (
    Cond,
    Control,
    Map,
    Nodes,
    Scan,
    Sweep,
    While,
    cond,
    map_rows,
    row_type,
    scan,
    while_loop,
)
from traceonce._ir.ops.elementwise import maximum
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast, or_zeros, zeros
from traceonce._passes.autodiff.activity import active_slots
from traceonce._passes.autodiff.callback_replay import transcribed
from traceonce._passes.autodiff.effects import repeated_callback, without_effects
from traceonce._passes.autodiff.masks import Mask, MaskedCotangent, masked, unmasked
from traceonce._passes.autodiff.residuals import (
    choose_residuals,
    counted_size,
    elements,
    furthest_residual,
)
from traceonce._passes.autodiff.transpose import Cotangents, Pull, Pulled, Take, Tangents
from traceonce._passes.loops.inductions import induction_steps
from traceonce._passes.rewriting import map_subgraphs
from traceonce._records import record

STACKED_AT_MOST = 64
"""A map stays parallel if its shared cotangents have few enough elements to stack and then sum."""

Item = TypeVar("Item")


class BodyVjp(Protocol):
    """How to differentiate a body in reverse mode. `_ReverseMode` in `vjp.py` implements it."""

    @property
    def follows_rules(self) -> bool: ...

    def in_loop(self) -> BodyVjp: ...

    def is_transient(self, node: Node) -> bool:
        """Whether an enclosing loop would have to save a value for its backward pass."""

    def through(
        self,
        graph: Graph,
        operands: Nodes,
        active: Sequence[bool],
        cotangents: Cotangents,
        totals: Cotangents,
        *,
        gives_masks: bool = False,
    ) -> Cotangents: ...


def control_pull(node: Node, active: Sequence[bool], mode: BodyVjp) -> tuple[Pull, list[bool]]:
    """The transpose of a control op's derivative, and which of its results have a tangent."""
    assert isinstance(node.op, Control)
    active_inputs, active_results = active_slots(node.op, active, mode.follows_rules)
    # Its recording belongs to the forward pass, which may be over by the time `pull` is called.
    replay = transcribed(node)

    def transposed(op: Op, inputs: Nodes, cotangents: Cotangents, take: Take) -> Pulled:
        if isinstance(op, While):
            op = _as_scan(op, inputs)
        own = len(node.inputs) - isinstance(op, Cond)
        flags = [*active_inputs[:own], *[False] * (len(inputs) - own)]
        if isinstance(op, Cond):
            return [*_cond(op, inputs, flags, cotangents, take, mode)[:own], None]
        assert isinstance(op, Sweep)
        return _LoopTranspose(op, inputs, flags, mode).pull(cotangents, take)[:own]

    def pull(cotangents: Cotangents, take: Take) -> Pulled:
        op, take = map_subgraphs(node.op, without_effects), functools.cache(take)
        start = next_serial()
        found = transposed(op, node.inputs, cotangents, take)
        if replay is not None and _repeats_effects(op, found, start):
            op, start = replay[0], next_serial()
            found = transposed(*replay, cotangents, take)
        if _repeats_effects(op, found, start):
            raise TraceError(located(repeated_callback(node.op), node.origin))
        return found

    return pull, active_results


def _repeats_effects(op: Op, found: Pulled, start: int) -> bool:
    """Whether cotangents need one of an op's effects, in a node made since the serial `start`."""
    effects = {each.op for graph in subgraphs(op) for each in _walk(graph.nodes)}
    if not any(each.has_effect for each in effects):
        return False
    values = [each.value for each in masked(found) if each is not None]
    made = (each for each in ancestors(values) if each.serial > start)
    return any(each.op.has_effect and each.op in effects for each in _walk(made))


def _walk(nodes: Iterable[Node]) -> Iterable[Node]:
    """The nodes, and all those inside their branches and loops."""
    for node in nodes:
        yield node
        if isinstance(node.op, Control):
            yield from _walk(each for graph in subgraphs(node.op) for each in graph.nodes)


def _as_scan(op: While, inputs: Nodes) -> Scan:
    """A while loop as a scan, whose length comes from running the loop once to count."""
    captured, carried = op.split(inputs)

    def counting(state: list[Node]) -> list[Node]:
        return [*inline(op.body, [*captured, *state[:-1]]), state[-1] + 1]

    trip_count = counted_size(while_loop(counting, [*carried, constant(0, INT64)])[-1])
    return Scan(op.body, trip_count, len(captured), len(carried), reverse=False)


def _cond(
    op: Cond,
    inputs: Nodes,
    active: Sequence[bool],
    cotangents: Cotangents,
    take: Take,
    mode: BodyVjp,
) -> Pulled:
    *captured, choice = inputs
    is_checkpoint = isinstance(choice.op, Checkpointed)
    totals = [take(position) if flag else None for position, flag in enumerate(active[:-1])]
    scopes, sides = [], []
    for graph in (op.if_true, op.if_false):
        with current_trace().nested() as scope:
            scopes.append(scope)
            operands = list(map(behind_barrier, captured)) if is_checkpoint else captured
            sides.append(
                mode.through(graph, operands, active[:-1], cotangents, totals, gives_masks=True)
            )
    before = unmasked(totals)
    changed = [
        not (first is second is total)
        for total, first, second in zip(before, *map(unmasked, sides), strict=True)
    ]
    if not any(changed):
        return [*totals, None]
    pairs = _kept(list(zip(*sides, strict=True)), changed)
    # Where a side leaves part of a cotangent at zero, the branch gives the mask too.
    like = _kept(captured, changed)
    shapes = list(map(_mask_shape, pairs, like))
    bodies = []
    for scope, side in zip(scopes, sides, strict=True):
        with current_trace().nested(scope):
            found = _kept(side, changed)
            flags = [_flags_of(x, s) for x, s in zip(found, shapes, strict=True) if s is not None]
            bodies.append(Body(scope, (), [*map(or_zeros, unmasked(found), like), *flags]))
    graphs, outer = close(*bodies)
    if is_checkpoint:
        made = results(Cond(*graphs)(*outer, Checkpointed(is_recomputed=True)()))
    else:
        terms = list(filter(None, [*cotangents, *totals]))
        late = {*(each.value for each in terms), *(x.mask.flags for x in terms if x.mask)}
        made = _branch_on_parts(choice, graphs, outer, late, mode)
    flags_made, pulled = iter(made[len(pairs) :]), []
    for value, (first, second), shape in zip(made, pairs, shapes, strict=False):
        mask = None
        if shape is not None:
            own = (each.mask.is_selective for each in (first, second) if each and each.mask)
            mask = Mask(next(flags_made), all(own))
        elif (first is None or second is None) and not is_checkpoint:
            # What only one side uses gets exactly zero from the other, as with `where`.
            mask = Mask(choice if second is None else ~choice)
        pulled.append(MaskedCotangent(value, mask, is_cleared=True))
    remaining = iter(pulled)
    return [*(next(remaining) if f else x for f, x in zip(changed, totals, strict=True)), None]


def _mask_shape(sides: Cotangents, primal: Node) -> Shape | None:
    """The shape that holds the masks of both sides, or None if neither has one."""
    ranks = [each.mask.flags.rank for each in sides if each and each.mask]
    return None if not ranks else primal.shape if any(ranks) else ()


def _flags_of(cotangent: MaskedCotangent | None, shape: Shape) -> Node:
    flags = cotangent.mask.flags if cotangent and cotangent.mask else constant(bool(cotangent))
    return broadcast(flags, shape)


def _branch_on_parts(
    choice: Node, graphs: Sequence[Graph], outer: Nodes, late: set[Node], mode: BodyVjp
) -> list[Node]:
    """Run the chosen graph as two branches, so that an enclosing loop has less to save.

    The first reads from the transient arrays, and needs no `late` value. The loop can then save
    what was read instead of the arrays.
    """
    parts = []
    for graph in graphs:
        given = _kept(graph.parameters, [node in late for node in outer])
        wholes = [node for node in _transient(graph, outer, mode) if node not in given]
        saved = choose_residuals(graph, set(graph.parameters), wholes, given)
        parts.append([node for node in saved if node not in wholes])

    def read(side: int) -> list[Node]:
        made: list[Node] = []
        for index, (graph, nodes) in enumerate(zip(graphs, parts, strict=True)):
            copy = NodeMap(zip(graph.parameters, outer, strict=True))
            blanks = (zeros(copy.type(node.array_type)) for node in nodes)
            made += _copied(nodes, graph.parameters, outer) if index == side else blanks
        return made

    def finish(side: int, values: Nodes) -> list[Node]:
        graph = graphs[side]
        return _copied(graph.results, [*graph.parameters, *parts[side]], [*outer, *values])

    values = cond(choice, lambda: read(0), lambda: read(1)) if any(parts) else []
    split = len(parts[0])
    return cond(choice, lambda: finish(0, values[:split]), lambda: finish(1, values[split:]))


def _transient(graph: Graph, outer: Nodes, mode: BodyVjp) -> list[Node]:
    """The parameters for the large captured arrays that an enclosing loop would have to save."""
    flags = [mode.is_transient(node) and elements(node) > SMALL for node in outer]
    return _kept(graph.parameters, flags)


def _copied(wanted: Nodes, known: Nodes, values: Nodes) -> list[Node]:
    """Clone the `wanted` nodes of a graph into the current trace, given values for `known`."""
    copy = NodeMap(zip(known, values, strict=True))
    copy.add(ancestors(wanted, known=copy))
    return [copy[node] for node in wanted]


@record
class _BackwardStep:
    """The body of the backward loop, which still takes the forward loop's carries as parameters."""

    graph: Graph
    """From captured values, carries, rows, carried cotangents and the cotangents of stacked rows,
    to carried cotangents and the cotangents of sliced rows."""
    captured: Nodes
    reached: list[bool]
    """Which of the loop's inputs get a cotangent."""


@record
class _LoopTranspose:
    """Transposes a scan or map: a forward loop saves residuals for a backward loop."""

    op: Sweep
    inputs: Nodes
    active: Sequence[bool]
    mode: BodyVjp

    def pull(self, cotangents: Cotangents, take: Take) -> Tangents:
        op = self.op
        final = unmasked(cotangents[: op.carry_count])
        # In a scan, what a dropped row holds could still reach the others through a carry.
        stacked = cotangents[op.carry_count :]
        stacked = stacked if isinstance(op, Map) else masked(unmasked(stacked))
        captured, carried, sliced = op.split(self.inputs)
        summed = sizes.static_count(
            (sum(sizes.product(n.shape) for n in _kept(captured, op.split(self.active)[0])),)
        )
        is_parallel = isinstance(op, Map) and summed is not None and summed <= STACKED_AT_MOST
        step = self._trace_step([each is not None for each in final], stacked, not is_parallel)
        if not any(step.reached):
            return [None] * len(self.inputs)
        shared = op.split(step.reached)[0]
        taken = (take(at) if flag and not is_parallel else None for at, flag in enumerate(shared))
        totals = unmasked(taken)
        starts = list(map(or_zeros, [*totals, *final], [*captured, *carried]))
        initial = [] if is_parallel else _kept(starts, step.reached)
        made = self._run_backwards(step, initial, _as_arrays(stacked), is_parallel)
        if is_parallel:
            made[: sum(shared)] = [reduce(each, "add", [0]) for each in made[: sum(shared)]]
        return _merged(made, step.reached, [None] * (len(starts) + len(sliced)))

    def _trace_step(
        self, live: list[bool], stacked: Cotangents, accumulates: bool
    ) -> _BackwardStep:
        """Trace the backward body, until the set of carries with `live` cotangents is fixed."""
        op = self.op
        captured, carried, sliced = op.split(self.inputs)
        shared = [flag and accumulates for flag in op.split(self.active)[0]]
        while True:
            with current_trace().nested() as scope:
                own = [parameter(node.array_type) for node in carried]
                own += [parameter(row_type(node)) for node in sliced]
                running = [
                    parameter(node.array_type) if flag else None
                    for node, flag in zip([*captured, *carried], [*shared, *live], strict=True)
                ]
                rows = [parameter(row_type(each)) for each in _as_arrays(stacked)]
                totals = [*running[: len(captured)], *[None] * len(own)]
                operands, mode = [*captured, *own], self.mode.in_loop()
                given = [*masked(running[len(captured) :]), *_from_arrays(rows, stacked)]
                found = unmasked(
                    mode.through(op.body, operands, self.active, given, masked(totals))
                )
                filled = list(map(or_zeros, found, operands))
            reached = [each is not total for each, total in zip(found, totals, strict=True)]
            gained = list(map(bool.__or__, live, op.split(reached)[1]))
            if gained == live:
                break
            live = gained
        reached[len(captured) : len(running)] = live
        taken = [*own, *_present(_kept(running, reached)), *rows]
        (graph,), outer = close(Body(scope, taken, _kept(filled, reached)))
        return _BackwardStep(graph, outer, reached)

    def _run_backwards(
        self, step: _BackwardStep, initial: Nodes, stacked: Nodes, is_parallel: bool
    ) -> list[Node]:
        op, graph = self.op, step.graph
        _, carried, sliced = op.split(self.inputs)
        remaining = iter(graph.parameters)
        outer, carries, rows, running, given = (
            [next(remaining) for _ in group]
            for group in (step.captured, carried, sliced, initial, stacked)
        )
        wholes = _transient(graph, step.captured, self.mode)
        # A counter is counted back down. Saved, it would be data, and no longer an affine index.
        inductions = self._inductions()
        counters = [carries[position] for position in inductions]
        others = [node for node in carries if node not in counters]
        saved = choose_residuals(graph, set(outer), [*wholes, *others], [*running, *given])
        saved = [node for node in saved if node not in wholes]
        if not wholes and not any(node.is_buffer for node in saved):
            saved = furthest_residual(graph, set(outer), saved, [*running, *given])

        def copied(wanted: Nodes, known: Nodes, values: Nodes) -> list[Node]:
            return _copied(wanted, [*outer, *known], [*step.captured, *values])

        def advance(wanted: Nodes, state: Nodes, read: Nodes) -> tuple[list[Node], list[Node]]:
            returned = inline(op.body, [*op.split(self.inputs)[0], *state, *read])
            return returned[: len(state)], copied(wanted, [*carries, *rows], [*state, *read])

        # A buffer that is needed whole is saved as an array, at the greatest length that it has.
        buffers = [node for node in saved if node.is_buffer]

        def measure(state: list[Node], read: list[Node]) -> list[Node]:
            following, found = advance(buffers, state[: len(carried)], read)
            return [*following, *map(maximum, state[len(carried) :], map(BufferLength(), found))]

        starts = [*carried, *(constant(0, INT64) for _ in buffers)]
        most = scan(measure, starts, sliced, op.length, op.is_reversed) if buffers else []
        as_array = {
            node: ReadBuffer((0,), counted_size(length))
            for node, length in zip(buffers, most[len(carried) :], strict=True)
        }

        def forward(state: list[Node], read: list[Node]) -> list[Node]:
            following, found = advance(saved, state, read)
            pairs = zip(saved, found, strict=True)
            return [*following, *(as_array[node](x) if node.is_buffer else x for node, x in pairs)]

        def backward(state: Nodes, read: Nodes) -> list[Node]:
            known = [*running, *counters, *saved, *rows, *given]
            pairs = zip(known, [*state, *read], strict=True)
            values = [to_buffer(x) if node in as_array else x for node, x in pairs]
            made, steps = copied(graph.results, known, values), (x[1] for x in inductions.values())
            counts = zip(state[len(running) :], steps, strict=True)
            made[len(running) : len(running)] = [from_size(as_size(x) - by) for x, by in counts]
            return made

        residuals = scan(forward, carried, sliced, op.length, op.is_reversed) if saved else []
        arrays = [*residuals[len(carried) :], *sliced, *stacked]
        if isinstance(op, Map) and is_parallel:
            return map_rows(lambda read: backward((), read), arrays, op.length, op.threads)
        lasts = [from_size(first + by * (op.length - 1)) for first, by in inductions.values()]
        made = scan(backward, [*initial, *lasts], arrays, op.length, not op.is_reversed)
        return made[: len(initial)] + made[len(initial) + len(lasts) :]

    def _inductions(self) -> dict[int, tuple[Size, Size]]:
        """The first value and the step of each induction variable, by its position."""
        captured, carried, _ = self.op.split(self.inputs)
        outside = NodeMap(zip(self.op.body.parameters, captured, strict=False))
        steps = induction_steps(self.op).items()
        return {at: (as_size(carried[at]), outside.size(step)) for at, step in steps}


def _as_arrays(cotangents: Cotangents) -> list[Node]:
    """Each cotangent that is present, followed by the flags of its mask if it has one."""
    arrays = []
    for each in filter(None, cotangents):
        flags = [broadcast(each.mask.flags, each.value.shape)] if each.mask else []
        arrays += [each.cleared(), *flags]
    return arrays


def _from_arrays(arrays: Nodes, like: Cotangents) -> Cotangents:
    """The inverse of `_as_arrays`."""
    remaining = iter(arrays)
    return [
        each
        and MaskedCotangent(
            next(remaining), each.mask and each.mask._replace(flags=next(remaining)), True
        )
        for each in like
    ]


def _present(tangents: Tangents) -> list[Node]:
    return [each for each in tangents if each is not None]


def _kept(items: Sequence[Item], flags: Sequence[bool]) -> list[Item]:
    return [item for item, flag in zip(items, flags, strict=False) if flag]


def _merged(made: Nodes, flags: Sequence[bool], otherwise: Tangents) -> list[Tangent]:
    """The inverse of `_kept`: `made` where the flags are set, and `otherwise` elsewhere."""
    remaining = iter(made)
    return [next(remaining) if flag else each for flag, each in zip(flags, otherwise, strict=True)]
