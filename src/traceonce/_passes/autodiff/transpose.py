"""Transposes the linear part of a derivative, which turns forward mode into reverse mode."""

from __future__ import annotations

import cmath
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from traceonce._errors import TraceError
from traceonce._ir.graph.core_ops import Result, constant, literal
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent, current_trace
from traceonce._ir.graph.sizes import SMALL
from traceonce._ir.graph.source_info import located
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.buffers import ReadBuffer, add_buffers
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.convolution import Convolution
from traceonce._ir.ops.elementwise import Pointwise, Where, add_tangents
from traceonce._ir.ops.indexing import Gather, Indexed, Scatter
from traceonce._ir.ops.reductions import Cumulate, Reduce
from traceonce._ir.ops.shaping import Conform, Linear, Reshape, Slice, Transpose, UpdateSlice
from traceonce._ir.ops.unbroadcast import unbroadcast
from traceonce._passes.autodiff import masks
from traceonce._passes.autodiff.masks import Mask, MaskedCotangent
from traceonce._passes.autodiff.residuals import elements
from traceonce._passes.autodiff.sparse_cotangents import Patch, add_patches, mask_of
from traceonce._records import record

Tangents: TypeAlias = Sequence[Tangent]
Cotangents: TypeAlias = Sequence[MaskedCotangent | None]
Take: TypeAlias = Callable[[int], MaskedCotangent | None]
"""Removes and returns an input's cotangent so far, so that the caller can add to it in place."""
Pulled: TypeAlias = Sequence[Node | MaskedCotangent | None]
Pull: TypeAlias = Callable[[Cotangents, Take], Pulled]
"""A pullback: from the cotangents of an op's results to those of its inputs."""

_VIEWS = (Reshape, Conform, Transpose, Slice, Gather)
_MOVES = (Linear, Indexed, Reduce, Cumulate)
"""The ops that only move and add elements."""
_PRODUCTS = (MatMul, Convolution)


@record
class Opaque(Op):
    """A linear map of which only the transpose is known. It never reaches a finished graph."""

    takes_buffers = True
    types: tuple[ArrayType, ...]
    pull: Pull
    takes_masks: bool = False

    @property
    def name(self) -> str:
        return "opaque"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        return self.types


def transpose(
    variables: Sequence[Node],
    seeds: Iterable[tuple[Node, MaskedCotangent]],
    pull_of: Callable[[Node, Sequence[bool]], Pull | None],
    *,
    in_loop: bool,
    gives_masks: bool,
) -> Cotangents:
    """A cotangent for each variable, given some for nodes that are linear in the variables.

    `pull_of(node, linear)` gives the transpose of a node whose op has no rule of its own.
    """
    seeds = list(seeds)
    linear = _between(variables, [node for node, _ in seeds])
    exposed = _exposed(variables if gives_masks else (), linear, in_loop)
    sums = _CotangentSums({*variables, *linear}, exposed, in_loop)
    for node, cotangent in seeds:
        sums.add(node, cotangent)
    trace = current_trace()
    for node in reversed(linear):
        with trace.at_origin(node.origin):
            sums.propagate(node, pull_of)
    return [sums.take(variable) for variable in variables]


def _exposed(variables: Sequence[Node], linear: Sequence[Node], in_loop: bool) -> set[Node]:
    """The nodes whose cotangents go on to meet a factor that may be infinite, and so need masks.

    An iteration that touches a small part of a large array must not make a mask for all of it.
    """
    found = {node for node in variables if not in_loop or elements(node) <= SMALL}
    for node in linear:
        op = node.op
        if isinstance(op, Opaque):
            is_exposed = op.takes_masks
        elif isinstance(op, Result):
            is_exposed = node.inputs[0] in found and (not in_loop or elements(node) <= SMALL)
        elif op.name in ("multiply", "divide") and not any(map(_is_plain_factor, node.inputs)):
            is_exposed = True
        elif in_loop and isinstance(op, UpdateSlice | Scatter):
            is_most = elements(node) <= max(SMALL, 4 * elements(node.inputs[1]))
            is_exposed = node.inputs[0] in found or (is_most and node.inputs[1] in found)
        else:
            passes = isinstance(op, (Pointwise, *_MOVES)) and not found.isdisjoint(node.inputs)
            is_exposed = passes or isinstance(op, _PRODUCTS)
        if is_exposed and not node.is_buffer:
            found.add(node)
    return found


def _is_plain_factor(node: Node) -> bool:
    return (number := literal(node)) is not None and number != 0 and cmath.isfinite(number)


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

    def __init__(self, linear: set[Node], exposed: set[Node], in_loop: bool) -> None:
        self._linear, self._exposed, self._in_loop = linear, exposed, in_loop
        self._terms: dict[Node, list[MaskedCotangent]] = defaultdict(list)
        self._patches: dict[Node, list[Patch]] = defaultdict(list)
        self._members: dict[Node, dict[int, MaskedCotangent]] = defaultdict(dict)

    def add(self, node: Node, term: MaskedCotangent) -> None:
        """Add a cotangent to a node's total, summed over any axes that were broadcast."""
        if node not in self._linear:
            return
        if term.mask is not None and node not in self._exposed and term.mask.flags.rank:
            term = MaskedCotangent(term.cleared())
        if term.value.shape != node.shape:
            narrow = functools.partial(unbroadcast, shape=node.shape)
            mask = term.mask and term.mask.moved(term.value.shape, narrow)
            term = MaskedCotangent(narrow(term.cleared()), mask, is_cleared=True)
        self._terms[node].append(term)

    def take(self, node: Node) -> MaskedCotangent | None:
        total = self._pop(node)
        return total and total.settled()

    def _pop(self, node: Node) -> MaskedCotangent | None:
        terms, patches = self._terms.pop(node, []), self._patches.pop(node, [])
        if node.is_buffer and terms:
            terms = [
                MaskedCotangent(functools.reduce(add_buffers, (term.cleared() for term in terms)))
            ]
        each_mask = [term.mask for term in terms]
        if len(set(each_mask)) == 1 and not patches:
            value = functools.reduce(operator.add, (term.value for term in terms))
            return MaskedCotangent(value, terms[0].mask, all(term.is_cleared for term in terms))
        total = add_patches(add_tangents(term.cleared() for term in terms), patches)
        if total is None:
            return None
        if node not in self._exposed or None in each_mask:
            return MaskedCotangent(total)
        if patches:
            each_mask.append(mask_of(patches, node))
        return MaskedCotangent(total, masks.union(each_mask), is_cleared=True)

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
            self._members[node.inputs[0]][op.position] = term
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
            given = [term] if term else list(map(members.get, range(len(node.types))))
            found = pull(given, lambda position: self.take(node.inputs[position]))
            for each, cotangent in zip(node.inputs, masks.masked(found), strict=True):
                if cotangent is not None:
                    self.add(each, cotangent)

    def _pass_patches_on(self, view: Node) -> None:
        """Move a view's small patches to its base, so that no iteration builds the whole view."""
        for patch in self._patches.pop(view, []):
            if elements(view) > max(SMALL, 4 * elements(patch.value)):
                self._patches[view.inputs[0]].append(patch._replace(reads=(view, *patch.reads)))
            else:
                self._patches[view].append(patch)

    def _by_rule(self, node: Node, term: MaskedCotangent, linear: Sequence[bool]) -> None:
        op = node.op
        if isinstance(op, Where):
            pairs = zip(node.inputs[1:], masks.sides(node.inputs[0], term.mask), strict=True)
            for choice, mask in pairs:
                self.add(choice, MaskedCotangent(term.value, mask))
        elif isinstance(op, Pointwise):
            is_cleared = term.is_cleared and op.name not in ("multiply", "divide")
            for each, value in zip(
                node.inputs, op.transpose(node, term.value, linear), strict=True
            ):
                if value is not None:
                    self.add(each, MaskedCotangent(value, term.mask, is_cleared))
        elif isinstance(op, Slice | Gather | ReadBuffer):
            self._patches[node.inputs[0]].append(Patch((node,), term.cleared(), term.mask))
        elif isinstance(op, _PRODUCTS) and term.mask and term.mask.is_selective:
            position = linear.index(True)
            product, flags = masks.through_product(node, term.mask.flags, position)
            value = op.transpose(product, term.cleared(), linear)[position]
            assert value is not None
            own = None if flags is None else Mask(masks.any_within(flags, value.shape))
            self.add(node.inputs[position], MaskedCotangent(value, own))
        else:
            values = op.transpose(node, term.cleared(), linear)
            moved = self._moved_masks(node, term.mask, linear)
            for each, value, found in zip(node.inputs, values, moved, strict=True):
                if value is not None:
                    self.add(each, MaskedCotangent(value, found, is_cleared=True))

    def _moved_masks(
        self, node: Node, mask: Mask | None, linear: Sequence[bool]
    ) -> Sequence[Mask | None]:
        """The mask for each input of an op that is not pointwise."""
        op, found = node.op, [mask] * len(node.inputs)
        if not isinstance(op, _MOVES) or self._exposed.isdisjoint(node.inputs):
            return [None] * len(node.inputs)
        overwrites = isinstance(op, UpdateSlice) or op == Scatter(getattr(op, "axes", ()), "set")
        if mask is not None and mask.flags.rank:
            moved = masks.input_flags(node, mask.flags, linear)
            return [None if each is None else mask._replace(flags=each) for each in moved]
        if overwrites and node.inputs[0] in self._exposed:
            kept = masks.input_flags(node, mask.flags if mask else constant(True), linear)[0]
            assert kept is not None
            found[0] = Mask(kept)
        return found
