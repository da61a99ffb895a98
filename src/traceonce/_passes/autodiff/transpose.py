"""Transposes the linear part of a derivative, which turns forward mode into reverse mode."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from traceonce._errors import TraceError
from traceonce._ir.graph.core_ops import Result
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent, current_trace
from traceonce._ir.graph.sizes import SMALL
from traceonce._ir.graph.source_info import located
from traceonce._ir.graph.types import BOOL, ArrayType
from traceonce._ir.ops.buffers import ReadBuffer, WriteBuffer, add_buffers
from traceonce._ir.ops.elementwise import (
    Pointwise,
    Where,
    add_tangents,
    convert,
    where,
)
from traceonce._ir.ops.indexing import Gather, Indexed, Nonzero, Scatter
from traceonce._ir.ops.reductions import Reduce
from traceonce._ir.ops.shaping import (
    Conform,
    Linear,
    Reshape,
    Slice,
    Transpose,
    UpdateSlice,
    Window,
    Zero,
    broadcast,
    iota,
    reshape,
    with_item,
    zeros_like,
)
from traceonce._ir.ops.unbroadcast import unbroadcast
from traceonce._ir.ops.windows import Sliding
from traceonce._passes.autodiff.residuals import elements
from traceonce._records import record

Tangents: TypeAlias = Sequence[Tangent]
Take: TypeAlias = Callable[[int], Tangent]
"""Removes and returns an input's cotangent so far, so that the caller can add to it in place."""
Pulled: TypeAlias = Sequence["Tangent | MaskedCotangent"]
Pull: TypeAlias = Callable[[Tangents, Take], Pulled]
"""A pullback: from the cotangents of an op's results to those of its inputs."""

_VIEWS = (Reshape, Conform, Transpose, Slice, Gather)


@record
class Opaque(Op):
    """A linear map of which only the transpose is known. It never reaches a finished graph."""

    takes_buffers = True
    types: tuple[ArrayType, ...]
    pull: Pull

    @property
    def name(self) -> str:
        return "opaque"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        return self.types


class MaskedCotangent(NamedTuple):
    """A cotangent that counts as exactly zero wherever its mask is false.

    The mask comes from a `where`, and keeps a NaN on the side not taken out of the gradient.
    """

    value: Node
    mask: Node | None = None
    is_cleared: bool = False
    """Whether the value already is zero there."""

    def cleared(self) -> Node:
        if self.mask is None or self.is_cleared:
            return self.value
        return where(self.mask, self.value, Zero(self.value.dtype)())


class _Patch(NamedTuple):
    """A sparse cotangent: that of the part of an array that a slice or a gather has read."""

    reads: tuple[Node, ...]
    """The nodes that lead from the array to the part. Each is the first input of the next."""
    value: Node
    mask: Node | None

    def add_to(self, total: Node | None) -> Node:
        op, (array, *positions) = self.reads[0].op, self.reads[0].inputs
        start = zeros_like(array) if total is None else total
        if len(self.reads) > 1:
            # The same reads, made from each element's own position, say where the part lies.
            axes = tuple(range(array.rank))
            positions = [broadcast(iota(array.shape, axis), array.shape) for axis in axes]
            for read in self.reads:
                positions = [read.op(each, *read.inputs[1:]) for each in positions]
            return Scatter(axes, "add")(start, self.value, *positions)
        if isinstance(op, ReadBuffer):
            return WriteBuffer(op.start, "add")(start, self.value)
        if isinstance(op, Gather):
            return Scatter(op.axes, "add")(start, self.value, *positions)
        assert isinstance(op, Slice)
        part = self.value if total is None else op(total) + self.value
        return UpdateSlice(op.starts, op.steps)(start, part)


def transpose(
    variables: Sequence[Node],
    seeds: Iterable[tuple[Node, Node]],
    pull_of: Callable[[Node, Sequence[bool]], Pull | None],
    in_loop: bool,
) -> list[Tangent]:
    """A cotangent for each variable, given some for nodes that are linear in the variables.

    `pull_of(node, linear)` gives the transpose of a node whose op has no rule of its own.
    """
    seeds = list(seeds)
    linear = _between(variables, [node for node, _ in seeds])
    sums = _CotangentSums({*variables, *linear}, in_loop)
    for node, cotangent in seeds:
        sums.add(node, MaskedCotangent(cotangent))
    trace = current_trace()
    for node in reversed(linear):
        with trace.at_origin(node.origin):
            sums.propagate(node, pull_of)
    return [sums.take(variable) for variable in variables]


def _between(variables: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """The nodes on a path from a variable to a root, in topological order."""
    oldest = min((node.serial for node in variables), default=float("inf"))
    pending, found = list(roots), set()
    while pending:
        node = pending.pop()
        if node.serial > oldest and node not in found:
            found.add(node)
            pending.extend(node.inputs)
    reached, path = set(variables), []
    for node in sorted(found, key=lambda node: node.serial):
        if not reached.isdisjoint(node.inputs):
            reached.add(node)
            path.append(node)
    return path


class _CotangentSums:
    """Accumulates the cotangents of the linear nodes, and propagates them to their inputs."""

    def __init__(self, linear: set[Node], in_loop: bool) -> None:
        self._linear, self._in_loop = linear, in_loop
        self._terms: dict[Node, list[MaskedCotangent]] = defaultdict(list)
        # Patches are added last and in place, so that none costs as much as the whole array.
        self._patches: dict[Node, list[_Patch]] = defaultdict(list)
        self._members: dict[Node, dict[int, Node]] = defaultdict(dict)

    def add(self, node: Node, term: MaskedCotangent) -> None:
        """Add a cotangent to a node's total, summed over any axes that were broadcast."""
        if node not in self._linear:
            return
        if term.value.shape != node.shape:
            narrow = functools.partial(unbroadcast, shape=node.shape)
            mask = _moved_mask(term, narrow)
            term = MaskedCotangent(narrow(term.cleared()), mask, is_cleared=True)
        self._terms[node].append(term)

    def take(self, node: Node) -> Tangent:
        total = self._pop(node)
        return None if total is None else total.cleared()

    def _pop(self, node: Node) -> MaskedCotangent | None:
        terms, patches = self._terms.pop(node, []), self._patches.pop(node, [])
        if node.is_buffer and terms:
            terms = [
                MaskedCotangent(functools.reduce(add_buffers, (term.cleared() for term in terms)))
            ]
        masks = {term.mask for term in terms}
        if len(masks) == 1 and not patches:
            value = functools.reduce(operator.add, (term.value for term in terms))
            return MaskedCotangent(value, terms[0].mask, all(term.is_cleared for term in terms))
        total = add_tangents(term.cleared() for term in terms)
        for patch in patches:
            total = patch.add_to(total)
        if total is None:
            return None
        each_mask = dict.fromkeys(
            [*(term.mask for term in terms), *(each.mask for each in patches)]
        )
        present = [mask for mask in each_mask if mask is not None]
        mask = None if None in each_mask else functools.reduce(operator.or_, present)
        return MaskedCotangent(total, mask, is_cleared=True)

    def propagate(self, node: Node, pull_of: Callable[[Node, Sequence[bool]], Pull | None]) -> None:
        """Pass a node's finished cotangent on to its inputs."""
        op, linear = node.op, [each in self._linear for each in node.inputs]
        if self._in_loop and isinstance(op, _VIEWS) and node.inputs[0].rank:
            self._pass_patches_on(node)
        term = self._pop(node)
        members = self._members.pop(node, {})
        if term is None and not members:
            return
        if term is not None and isinstance(op, Result):
            self._members[node.inputs[0]][op.position] = term.cleared()
            return
        try:
            if term is None:
                raise NoRule(f"{op.name} is not linear")
            self._by_rule(node, term, linear)
        except NoRule as missing:
            pull = op.pull if isinstance(op, Opaque) else pull_of(node, linear)
            if pull is None:
                reason = f"reverse mode needs a derivative that is linear, but {missing}"
                raise TraceError(located(reason, node.origin)) from None
            given = [term.cleared()] if term else list(map(members.get, range(len(node.types))))
            found = pull(given, lambda position: self.take(node.inputs[position]))
            for each, cotangent in zip(node.inputs, found, strict=True):
                if cotangent is not None:
                    self.add(
                        each,
                        MaskedCotangent(cotangent) if isinstance(cotangent, Node) else cotangent,
                    )

    def _pass_patches_on(self, view: Node) -> None:
        """Move a view's small patches to its base, so that no iteration builds the whole view."""
        for patch in self._patches.pop(view, []):
            if elements(view) > max(SMALL, 4 * elements(patch.value)):
                self._patches[view.inputs[0]].append(
                    _Patch((view, *patch.reads), patch.value, None)
                )
            else:
                self._patches[view].append(patch)

    def _by_rule(self, node: Node, term: MaskedCotangent, linear: Sequence[bool]) -> None:
        op = node.op
        if isinstance(op, Where):
            condition = node.inputs[0]
            for choice, mask in zip(node.inputs[1:], (condition, ~condition), strict=True):
                self.add(
                    choice,
                    MaskedCotangent(term.value, mask if term.mask is None else mask & term.mask),
                )
            return
        if isinstance(op, Pointwise):
            is_cleared = term.is_cleared and op.name not in ("multiply", "divide")
            for each, value in zip(
                node.inputs, op.transpose(node, term.value, linear), strict=True
            ):
                if value is not None:
                    self.add(each, MaskedCotangent(value, term.mask, is_cleared))
            return

        def mask_for(position: int) -> Node | None:
            def move(mask: Node) -> Node:
                # The rules of these ops fill gaps with zeros of their own dtype.
                dtype = node.dtype if isinstance(op, Window | Sliding | Indexed) else BOOL
                moved = op.transpose(node, convert(mask, dtype), linear)[position]
                assert moved is not None
                return convert(moved, BOOL)

            return _moved_mask(term, move) if isinstance(op, Linear | Reduce | Indexed) else None

        if isinstance(op, Slice | Gather | ReadBuffer):
            selected = _selected_by(node) if term.mask is None else mask_for(0)
            self._patches[node.inputs[0]].append(_Patch((node,), term.cleared(), selected))
            return
        for position, value in enumerate(op.transpose(node, term.cleared(), linear)):
            if value is not None and linear[position]:
                self.add(
                    node.inputs[position],
                    MaskedCotangent(value, mask_for(position), is_cleared=True),
                )


def _selected_by(read: Node) -> Node | None:
    """The mask if a read is `array[mask]`, and otherwise None."""
    array, *positions = read.inputs
    if not isinstance(read.op, Gather) or [type(each.op) for each in positions] != [Nonzero]:
        return None
    (mask,), (axis,) = positions[0].inputs, read.op.axes
    if mask.shape[0] != array.shape[axis]:
        return None
    return reshape(mask, with_item((1,) * array.rank, axis, mask.shape[0]))


def _moved_mask(term: MaskedCotangent, move: Callable[[Node], Node]) -> Node | None:
    """The mask of `move(term.value)`. `move` only rearranges and adds, which on bools is "any"."""
    if term.mask is None or not term.mask.rank:
        return term.mask
    return move(broadcast(term.mask, term.value.shape))
