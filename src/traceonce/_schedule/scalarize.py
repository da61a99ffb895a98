"""Turns a kernel's elements into scalar terms, and orders the statements of each of its loops."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, DTYPES, INT64
from traceonce._ir.ops.elementwise import Require
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import Reduce, neutral
from traceonce._ir.ops.shaping import Iota, Zero
from traceonce._schedule.access import VIEWS, is_literal
from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.loops import Element, Index, Lookup, Loop, flat_offset, lookups_in
from traceonce._schedule.row_reuse import Spill, find_spills
from traceonce._schedule.steps import Kernel, Write
from traceonce._schedule.terms import AccessPattern, Reduction, Term, TermBuilder
from traceonce._schedule.toposort import topological_order

Dependences: TypeAlias = dict[Term | Loop, list[Term | Loop]]
"""For each statement of one loop's body, the statements that must come before it."""
Packs: TypeAlias = dict[Term, list[Term]]
"""For a term that is computed in one vector with others, all the members of that vector."""
Packer: TypeAlias = Callable[[Dependences], Packs]
"""A backend's choice of packs among the statements outside all loops. It may add dependences."""


class LoopNest(NamedTuple):
    """A kernel as loops over scalar terms, ready for a backend to write out."""

    root: Loop
    bodies: dict[Loop, list[Term | Loop]]
    """What each loop runs, in order."""
    extents: dict[Loop, Term]
    is_ordered: bool
    packs: Packs

    def terms(self, loop: Loop) -> Iterator[Term]:
        """The terms in a loop and in the loops inside it."""
        for item in self.bodies[loop]:
            if isinstance(item, Loop):
                yield from self.terms(item)
            else:
                yield item

    def children(self, loop: Loop) -> list[Loop]:
        return [item for item in self.bodies[loop] if isinstance(item, Loop)]


def scalarize(kernel: Kernel, affine: AffinePositions, pack: Packer | None = None) -> LoopNest:
    """The kernel's loop nest, in which the lookups that `affine` resolves are not checked."""
    return _Scalarizer(kernel, affine).nest(pack)


class _Scalarizer:
    """Makes a term for each element that one kernel's writes need."""

    def __init__(self, kernel: Kernel, affine: AffinePositions) -> None:
        self._index, self._resolved = affine.index, affine.positions
        self._kernel, self._terms = kernel, TermBuilder(kernel.root)
        self._values: dict[Element | Lookup, Term] = {}
        self._effects: list[Term] = []
        self._spills = find_spills(kernel)
        self._reloads: dict[Write, Term] = {}
        """The load that must come before a write, whose place holds a spilled value."""
        self._waits: list[tuple[Loop, Term | Loop, Term | Loop]] = []
        """Dependences through memory: a loop, a statement in it, and one that must come first."""

    def nest(self, pack: Packer | None) -> LoopNest:
        writes = self._kernel.writes
        wanted: list[Element | Lookup] = []
        for write in writes:
            wanted += [write.value, *lookups_in(self._index(write.at))]
        for item in topological_order(wanted, self._needs):
            term = self._lookup(item) if isinstance(item, Lookup) else self._element(item)
            self._values[item] = term
        for write in writes:
            self._store(write)
        return self._order(pack)

    def _store(self, write: Write) -> None:
        place, pattern = self._address(write.target, write.at)
        value, pattern = self._values[write.value], pattern._replace(combine=write.combine)
        store = self._terms.make(
            "store", value.dtype, *place, value, detail=pattern, loop=write.loop
        )
        store.counters |= frozenset(write.loop.nest)
        self._effects.append(store)
        if write in self._reloads:
            self._waits.append((write.loop, store, self._reloads[write]))

    def _reload(self, spill: Spill) -> Term:
        early, late = spill
        value = self._values[early.value]
        if value.loop is not early.loop:  # It turned out to be the same all along the row.
            return value
        self._store(early)
        place, pattern = self._address(late.target, late.at)
        self._reloads[late] = self._terms.make("load", value.dtype, *place, detail=pattern)
        self._waits.append((late.loop.nest[-2], late.loop, early.loop))
        return self._reloads[late]

    def _needs(self, item: Element | Lookup) -> list[Element | Lookup]:
        if isinstance(item, Lookup):
            return [item.element]
        if item in self._spills:
            return [self._spills[item].early.value]
        recipe = self._kernel.recipes.get(item)
        if recipe is None or isinstance(item.node.op, Iota):
            return [*lookups_in(self._index(item.at))]
        return [*(each for each in recipe.lookups if each not in self._resolved), *recipe.operands]

    def _lookup(self, lookup: Lookup) -> Term:
        operands = self._values[lookup.element], self._size(lookup.size)
        # An empty array's elements are zeros, which must not be checked ahead of its loop.
        node, index = lookup.element
        loop = self._kernel.innermost(index) if 0 in node.shape else None
        check = self._terms.make("lookup", INT64, *operands, detail=lookup.user, loop=loop)
        self._effects.append(check)
        return self._effects[-1]

    def _element(self, element: Element) -> Term:
        node, index = element
        op, dtype, terms = node.op, node.dtype, self._terms
        if isinstance(op, Constant) and is_literal(op):
            return terms.literal(op.value.item(), dtype)
        if isinstance(op, Zero) or 0 in node.shape:
            return terms.make("zero", dtype)
        if element in self._spills:
            return self._reload(self._spills[element])
        recipe = self._kernel.recipes.get(element)
        if recipe is None:
            place, pattern = self._address(self._kernel.aliases.get(node, node), index)
            return terms.make("load", dtype, *place, detail=pattern)
        if isinstance(op, Iota):
            offset, looked_up, pattern = self._offset(self._index(index)[0])
            return terms.apply(
                "add", INT64, terms.make("position", INT64, offset, detail=pattern), looked_up
            )
        operands = [self._values[each] for each in recipe.operands]
        if isinstance(op, Reduce):
            return self._reduce(node, op.combine, operands, tuple(recipe.loops))
        if isinstance(op, Require):
            loop = self._kernel.innermost(index)
            self._effects.append(terms.make("require", BOOL, *operands[1:], detail=node, loop=loop))
        if isinstance(op, (*VIEWS, Gather, Require)):
            return operands[0]
        return terms.apply(op.name, dtype, *operands)

    def _reduce(self, node: Node, combine: str, parts: list[Term], loops: tuple[Loop, ...]) -> Term:
        terms, dtype = self._terms, node.dtype
        if combine == "add" and parts:
            parts = [part for part in parts if part.kind != "zero"]
            if not parts:
                return terms.make("zero", dtype)
        if not parts:
            return terms.literal(neutral(combine, dtype), dtype)
        # Other kernels load a product that this one writes, and must get the same sum from it.
        may_fuse = (
            combine == "add" and dtype.kind == "f" and node.inputs[0] not in self._kernel.targets
        )
        if not loops:

            def join(total: Term, part: Term) -> Term:
                if may_fuse and part.kind == node.inputs[0].op.name == "multiply":
                    return terms.apply("multiply_add", dtype, *part.operands, total)
                return terms.apply(combine, dtype, total, part)

            return functools.reduce(join, parts)
        is_dot = may_fuse and all(part.kind == "multiply" for part in parts)
        if is_dot:
            parts = [factor for part in parts for factor in part.operands]
        elif combine == "add" and dtype == np.int64 and all(map(_is_flag, parts)):
            # A count goes by short blocks, so narrow lanes are enough, and twice as many fit.
            parts = [terms.apply("convert", DTYPES["int32"], *part.operands) for part in parts]
        return terms.reduce(Reduction(combine, loops, is_dot), dtype, parts)

    def _address(self, node: Node, index: Index) -> tuple[tuple[Term, Term, Term], AccessPattern]:
        offset, looked_up, pattern = self._offset(flat_offset(node.shape, self._index(index)))
        return (self._terms.make("buffer", INT64, detail=node), offset, looked_up), pattern

    def _offset(self, size: Size) -> tuple[Term, Term, AccessPattern]:
        """Split an offset into the part that follows the loops and the part that is looked up."""
        terms = self._terms
        parts: dict[Loop | Lookup | None, list[tuple[sizes.Monomial, int]]] = {None: []}
        for product, count in sizes.terms(size).items():
            variable = next((each for each in product if isinstance(each, Loop | Lookup)), None)
            rest = tuple(each for each in product if each is not variable)
            parts.setdefault(variable, []).append((rest, count))
        shift = sizes.terms(size).get((), 0)
        offset, looked_up = self._size(sizes.from_terms(parts.pop(None)) - shift), terms.literal(0)
        strides = []
        for variable, pairs in parts.items():
            stride = self._size(sizes.from_terms(pairs))
            if isinstance(variable, Loop):
                strides.append((variable, stride))
            elif isinstance(variable, Lookup):
                step = terms.apply("multiply", INT64, self._values[variable], stride)
                looked_up = terms.apply("add", INT64, looked_up, step)
        strides.sort(key=lambda pair: len(pair[0].nest))
        for loop, stride in strides:
            offset = terms.make("advance", INT64, offset, terms.counter(loop), stride)
        return offset, looked_up, AccessPattern(tuple(strides), shift)

    def _size(self, size: Size) -> Term:
        terms = self._terms
        if not any(isinstance(symbol, Loop) for symbol in sizes.symbols(size)):
            is_plain = isinstance(size, int) and abs(size) < 2**63
            return terms.literal(size) if is_plain else terms.make("size", INT64, detail=size)
        total = terms.literal(0)
        for factors, count in sizes.terms(size).items():
            product = terms.literal(count)
            for factor in factors:
                product = terms.apply("multiply", INT64, product, self._factor(factor))
            total = terms.apply("add", INT64, total, product)
        return total

    def _factor(self, factor: sizes.Factor) -> Term:
        if isinstance(factor, Loop):
            return self._terms.counter(factor)
        if isinstance(factor, sizes.Call) and factor.name in ("min", "max"):
            choose = functools.partial(self._terms.apply, f"{factor.name}imum", INT64)
            return functools.reduce(choose, map(self._size, factor.arguments))
        return self._size(sizes.of(factor))

    def _order(self, pack: Packer | None) -> LoopNest:
        """Order each loop's terms and inner loops. To those around it, a loop is one statement."""
        extents: dict[Loop, Term] = {}

        def operands(term: Term) -> list[Term]:
            fresh = [loop for loop in term.loop.nest if loop not in extents]
            extents.update({loop: self._size(loop.extent) for loop in fresh})
            return [*term.operands, *(extents[loop] for loop in fresh)]

        live = set(topological_order(self._effects, operands))
        items: dict[Loop, Dependences] = collections.defaultdict(dict)

        def depend(user: Term | Loop, loop: Loop, needed: Term) -> None:
            depth = len(needed.loop.nest)
            if depth > len(loop.nest):
                items[loop][user].append(needed.loop.nest[len(loop.nest)])
            else:
                items[needed.loop][user if needed.loop is loop else loop.nest[depth]].append(needed)

        for term in self._terms.in_order():
            if term in live:
                for loop in term.loop.nest:
                    assert loop.parent is not None
                    if loop not in items[loop.parent]:
                        items[loop.parent][loop] = []
                        depend(loop, loop.parent, extents[loop])
                items[term.loop][term] = []
                for operand in term.operands:
                    depend(term, term.loop, operand)
        for loop, statement, earlier in self._waits:
            if earlier in items[loop]:
                items[loop][statement].append(earlier)
        root = self._kernel.root
        outermost = items[root]  # This gives even an empty kernel a body.
        packs = pack(outermost) if pack else {}
        bodies = {loop: _in_order(needs) for loop, needs in items.items()}
        return LoopNest(root, bodies, extents, self._kernel.is_ordered, packs)


def _in_order(needs: Dependences) -> list[Term | Loop]:
    """One body's statements, depth first from those that nothing needs, so that few are live."""
    needed = {each for wanted in needs.values() for each in wanted}
    return topological_order((item for item in needs if item not in needed), needs.__getitem__)


def _is_flag(term: Term) -> bool:
    return term.kind == "convert" and term.operands[0].dtype == BOOL
