"""Stages a conditional: traces both sides, unifies their results and emits a `Cond`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._frontend.control.stage import TracedBody, as_extent, staging, store
from traceonce._frontend.control.values import (
    AbstractValue,
    AliasKey,
    can_be_equal,
    cast,
    describe,
    is_same,
    leaves_like,
    record_aliases,
    show_shape,
    truth,
)
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Result, as_size, constant, from_size, literal
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, UNBOUNDED
from traceonce._ir.ops.buffers import ReadBuffer, to_buffer
from traceonce._ir.ops.control import Cond, cond, cond_of
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.shaping import conform


def branch(
    condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any], name: str = "result"
) -> Any:
    """`if_true() if condition else if_false()`. Each runs at most once.

    A leaf that both return is passed on as it is, and need not be data.
    """
    choice = truth(condition)
    if (known := literal(choice)) is not None:
        return if_true() if known else if_false()
    with staging() as first:
        leaves, structure = flatten(if_true())
        first.returns(leaves)
    with staging() as second:
        second.returns(leaves_like(structure, if_false(), name, "Both branches must agree on it"))
    return unflatten(structure, join(choice, first, second, structure.paths(name)))


def join(
    choice: Node, first: TracedBody, second: TracedBody, names: list[str], *, is_loose: bool = False
) -> list[Any]:
    """Emit the `Cond` for two traced sides, store their writes, and return its leaves.

    If it `is_loose`, arrays may differ in size, and an integer scalar may meet a float64.
    """
    avals = {
        position: _common_aval(choice, first, second, position, name, is_loose)
        for position, name in enumerate(names)
        if not is_same(first.leaves[position], second.leaves[position])
    }
    storages = list(first.written | second.written)
    pairs: dict[AliasKey, bool] = {}
    for pair, alias in [*first.shared.items(), *second.shared.items()]:
        if pair[0] in avals:
            pairs[pair] = pairs.get(pair, True) and alias.is_whole

    def results(stage: TracedBody) -> list[Node]:
        with stage.reopened():
            nodes = []
            for position, aval in avals.items():
                what = f"{names[position]} must have one shape in both branches"
                node = stage.values[position].node
                shape = (node.shape[0], *aval.shape[1:]) if aval.type.is_buffer else aval.shape
                node = cast(conform(node, shape, what), aval.dtype, names[position])
                is_moved = aval.type.is_buffer and not node.is_buffer
                nodes += [from_size(shape[0]), to_buffer(node)] if is_moved else [node]
            nodes += [stage.written.get(storage, storage.node) for storage in storages]
            apart = Alias(constant(False), True)
            return nodes + [stage.shared.get(pair, apart).when for pair in pairs]

    made = iter(cond_of(choice, first.body((), results(first)), second.body((), results(second))))
    fresh = {}
    for position, aval in avals.items():
        node = next(made)
        if aval.type.is_buffer and not first.values[position].node.is_buffer:
            node = ReadBuffer((0,), as_extent(node))(next(made))
        fresh[position] = aval.wrap(node)
    for storage in storages:
        store(storage, next(made))
    record_aliases(fresh, {pair: Alias(next(made), is_whole) for pair, is_whole in pairs.items()})
    return [fresh.get(position, leaf) for position, leaf in enumerate(first.leaves)]


def possible_sizes(size: Size) -> set[Size]:
    """The sizes among which earlier conditionals have chosen this one, or else just itself."""
    node = sizes.as_factor(size)
    if not isinstance(node, Node) or not isinstance(node.op, Extent):
        return {size}
    (chosen,) = node.inputs
    if not isinstance(chosen.op, Result) or not isinstance(chosen.inputs[0].op, Cond):
        return {size}
    (choice,), found = chosen.inputs, set[Size]()
    for graph in subgraphs(choice.op):
        outer = NodeMap(zip(graph.parameters, choice.inputs, strict=False))
        for each in possible_sizes(as_size(graph.results[chosen.op.position])):
            if not all(symbol in outer for symbol in symbols_of([each])):
                return {size}
            found |= possible_sizes(outer.size(each))
    return found


def _common_aval(
    choice: Node, first: TracedBody, second: TracedBody, position: int, name: str, is_loose: bool
) -> AbstractValue:
    """The abstract value that holds one result of both sides. Raises if there is none."""
    if position not in first.values or position not in second.values:
        one, other = (describe(stage.leaves[position]) for stage in (first, second))
        raise refusal(
            f"{name} is {one} in one branch and {other} in the other. "
            "Only arrays and numbers can depend on a traced condition"
        )
    left, right = first.values[position].aval, second.values[position].aval
    # `best = np.inf` becomes a float64 in a loop, and an integer may then take its place.
    is_widened = is_loose and not left.shape and left.promoted(right).dtype == FLOAT64
    is_widened = is_widened and {left.dtype.kind, right.dtype.kind} != {"f"}
    if left.dtype != right.dtype and not (left.is_weak or right.is_weak or is_widened):
        raise refusal(
            f"{name} has dtype {left.dtype} in one branch and {right.dtype} in the other. "
            "Convert one with astype"
        )
    if left.dtype != right.dtype:
        recording().diagnostics.promotions.append(left.promoted(right).dtype)
    if not (
        len(left.shape) == len(right.shape) if is_loose else can_be_equal(left.shape, right.shape)
    ):
        raise refusal(
            f"{name} has shape {show_shape(left.shape)} in one branch and "
            f"{show_shape(right.shape)} in the other. Give both one shape"
        )

    def common_size(one: Size, other: Size) -> Size:
        if not (first.makes(one) or second.makes(other) or (is_loose and one != other)):
            return min(one, other, key=sizes.complexity)
        (size,) = cond(
            choice,
            lambda: [first.measure(one, {}, name)],
            lambda: [second.measure(other, {}, name)],
        )
        return as_extent(size)

    # Rows whose number is costly to find leave the branch in a buffer, along with that number.
    is_buffered = bool(left.shape) and (
        first.repeats_to_measure(left.shape[0]) or second.repeats_to_measure(right.shape[0])
    )
    leading = (UNBOUNDED,) if is_buffered else ()
    others = map(common_size, left.shape[len(leading) :], right.shape[len(leading) :])
    return left.promoted(right)._replace(shape=(*leading, *others))
