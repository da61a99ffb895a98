"""Shows a nest as text, with how each of its loops runs."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import place
from traceonce._schedule.nests.statements import (
    Access,
    Allocate,
    Array,
    Block,
    Branch,
    Check,
    Fold,
    Loop,
    Nest,
    Scalar,
    Statement,
    Store,
    loops_in,
)

_INLINED = ("literal", "zero", "input", "size")


def verdicts(nest: Nest) -> dict[Loop, str]:
    """How each loop runs, and why it does not run on vectors, if it does not."""
    inside = {x for loop in loops_in(nest.body) if loop.vectors for x in loops_in(loop.body)}
    found = {}
    for loop in loops_in(nest.body):
        if not loop.body and nest.products:
            found[loop] = "a matrix product does its work"
            continue
        parts = ["threads"] * (loop is nest.root and nest.is_threaded)
        if loop.vectors is not None:
            parts.append(
                f"vectors of {loop.vectors.step}" + ", refilled" * bool(loop.vectors.refilled)
            )
        elif loop in inside:
            parts.append("each lane runs it")
        elif loop.obstacle is not None:
            parts.append(f"serial: {loop.obstacle}")
        elif any(each.vectors for each in loops_in(loop.body)):
            parts.append("vectors are inside it")
        else:
            parts.append("no vectors: they would not be faster")
        if loop is nest.root and loop.is_ordered:
            parts.append("no threads: iterations share elements")
        found[loop] = ", ".join(parts)
    return found


def nest_lines(nest: Nest, notes: Mapping[Loop, str]) -> list[str]:
    """The nest as text, with a note on how each loop runs."""
    return list(_Printer(nest, notes).lines())


class _Printer:
    def __init__(self, nest: Nest, notes: Mapping[Loop, str]) -> None:
        self._nest, self._verdicts = nest, notes
        self._names: dict[Scalar | Array, str] = {}
        self._numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)

    def lines(self) -> Iterator[str]:
        nest = self._nest
        yield from self._block(nest.setup)
        yield from (f"check 0 <= {self._size(margin)}" for margin in nest.margins)
        for each in nest.transposed:
            source = self._name(each.source)
            yield f"{self._name(each.copy)} = {source} with axis {each.axis} last"
        for _, operands, result in nest.products:
            arrays = ", ".join(self._name(x) for x in operands if isinstance(x, Array))
            yield f"{self._name(result)} = matrix product of {arrays}"
        yield from self._block(nest.body)

    def _name(self, item: Scalar | Array) -> str:
        if isinstance(item, Scalar) and item.kind in ("literal", "zero"):
            return str(item.number if item.kind == "literal" else 0)
        if isinstance(item, Scalar) and item.kind == "size":
            return self._size(item.detail)
        if isinstance(item, Scalar) and item.kind == "input":
            if isinstance(op := item.detail.array.node.op, Constant):
                return str(op.value[item.detail.at])
            if item.detail.at:
                return self._access(item.detail)
        if isinstance(item, Scalar) and item.kind == "final":
            return self._name(item.detail.inside)
        if item not in self._names:
            kind = "array" if isinstance(item, Array) else item.kind
            stem = {"array": "a", "counter": "i", "input": "n", "carried": "c"}.get(kind, "v")
            self._names[item] = f"{stem}{next(self._numbers[stem])}"
        return self._names[item]

    def _size(self, size: Size) -> str:
        return sizes.show(size, self._name)

    def _access(self, access: Access) -> str:
        return f"{self._name(access.array)}[{', '.join(map(self._size, access.at))}]"

    def _block(self, block: Block) -> Iterator[str]:
        for statement in block:
            yield from self._statement(statement)

    def _indented(self, block: Block) -> list[str]:
        return [f"    {line}" for line in self._block(block)]

    def _statement(self, statement: Statement) -> Iterator[str]:
        match statement:
            case Scalar() if statement.kind not in _INLINED:
                yield f"{self._name(statement)} = {self._expression(statement)}"
            case Store():
                sign = "+=" if statement.is_sum else "="
                yield f"{self._access(statement.access)} {sign} {self._name(statement.value)}"
            case Check():
                yield f"check {self._name(statement.condition)}"
            case Allocate(array=array):
                yield f"{self._name(array)} = scratch({', '.join(map(self._size, array.shape))})"
            case Branch():
                yield f"if {self._name(statement.condition)}:"
                yield from self._indented(statement.arms[0]) or ["    pass"]
                if otherwise := self._indented(statement.arms[1]):
                    yield from ("else:", *otherwise)
                yield from self._block([*statement.merges])
            case Loop() if statement.body or statement.carries:
                yield from self._loop(statement)

    def _expression(self, scalar: Scalar) -> str:
        if scalar.kind == "load":
            return self._access(scalar.detail)
        parts = [*map(self._name, scalar.operands)]
        if scalar.kind in ("checked", "lookup"):
            parts.append(self._size(scalar.detail))
        elif scalar.kind in ("convert", "reinterpret"):
            parts.append(scalar.dtype.name)
        return f"{scalar.kind}({', '.join(parts)})"

    def _loop(self, loop: Loop) -> Iterator[str]:
        for carry in loop.carries:
            yield f"{self._name(carry.inside)} = {self._name(carry.initial)}"
        notes = [
            self._verdicts[loop],
            *(f"{self._size(x)} runs alone" for x in loop.tests.split_points),
        ]
        for each in loop.reductions:
            how = each.combine if isinstance(each, Fold) else each.prefers or "the last"
            notes.append(f"{', '.join(self._name(x.inside) for x in each.carries)} by {how}")
        counter = self._name(loop.counter)
        if loop.extent is None:
            head = f"for {counter} while {self._name(loop.carries[0].inside)}"
        else:
            head = f"for {counter} in range({self._size(loop.extent)})"
        yield f"{head}:  # {place(loop.origin)}: {'; '.join(notes)}"
        yield from self._indented(loop.body)
        if loop.carries:
            sides = zip(
                *((self._name(x.inside), self._name(x.next)) for x in loop.carries), strict=True
            )
            yield "    " + " = ".join(map(", ".join, sides))
