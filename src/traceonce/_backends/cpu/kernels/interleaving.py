"""Interleaved accesses: a short constant stride, served by whole vectors and shuffles.

The channels of an image, the coordinates of points and the parts of complex numbers lie so.
"""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from traceonce._backends.llvm.builder import BOOL, I32, Value
from traceonce._backends.llvm.vectors import Lanes, VectorAccess
from traceonce._schedule.loops import Loop
from traceonce._schedule.terms import Term

_MAX_STRIDE = 8
_Count = TypeVar("_Count", int, Value)


class Group(NamedTuple):
    """The loads, or the stores, of one iteration that lie within one stride of each other."""

    stride: int
    members: dict[Term, int]
    """Each one's distance from the first in memory."""

    def is_possible(self, access: VectorAccess, *, is_store: bool) -> bool:
        lanes, target = access.lanes, access.first.code.module.target
        has_gaps = is_store and len(self.members) < abs(self.stride)
        if lanes.count < abs(self.stride) or (self.stride < 0 and lanes.active is not None):
            return False
        return target.can_mask(access.element.bits) or (lanes.active is None and not has_gaps)

    def load(self, term: Term, access: VectorAccess) -> dict[Term, Value]:
        """The value of every member, given the access of one."""
        count, length = access.lanes.count, self._length(access.lanes.count)
        starts = list(range(0, length, count))
        if access.lanes.active is None:
            starts[-1] = length - count  # It overlaps, so that nothing beyond the end is read.
        parts = [self._part(term, access, start).load() for start in starts]

        if len(self.members) == self.stride == len(parts) and self.stride.bit_count() == 1:
            fields = _deinterleaved(parts)
            return {member: fields[distance] for member, distance in self.members.items()}

        def source(place: int) -> tuple[int, int]:
            return place // count, place - starts[place // count]

        return {
            member: _permuted(parts, [*map(source, self._places(distance, count))])
            for member, distance in self.members.items()
        }

    def store(self, term: Term, access: VectorAccess, values: Mapping[Term, Value]) -> None:
        """Write the value of every member, given the access of one."""
        count, code = access.lanes.count, access.first.code
        vectors = [values[member].splat(count) for member in self.members]
        sources = {
            place: (member, lane)
            for member, distance in enumerate(self.members.values())
            for lane, place in enumerate(self._places(distance, count))
        }
        for start in range(0, self._length(count), count):
            picks = [sources.get(place) for place in range(start, start + count)]
            written = None if all(picks) else code.vector([*map(bool, picks)], BOOL)
            self._part(term, access, start, written).store(_permuted(vectors, picks))

    def _length(self, lanes: _Count) -> _Count:
        """How many elements there are from the lowest address of the group to its highest."""
        return (lanes - 1) * abs(self.stride) + (max(self.members.values()) + 1)

    def _places(self, distance: int, count: int) -> range:
        """Where the lanes of a member are, counted from the lowest address of the group."""
        places = range(distance, count * abs(self.stride), abs(self.stride))
        return places if self.stride > 0 else places[::-1]

    def _part(
        self, term: Term, access: VectorAccess, start: int, mask: Value | None = None
    ) -> VectorAccess:
        """One vector of adjacent elements, `start` after the lowest address of the group."""
        code, count, active = access.first.code, access.lanes.count, access.lanes.active
        if active is not None:
            inside = code.vector(range(start, start + count), I32) < self._length(active.cast(I32))
            mask = inside if mask is None else mask & inside
        first = access.first.at(access.element, start - self._places(self.members[term], count)[0])
        return VectorAccess(access.element, Lanes(count, None, mask), first, access.stride.like(1))


def find_groups(terms: Iterable[Term], along: Loop) -> dict[Term, Group]:
    """The group of each access that has a short stride along a vector loop."""
    found: dict[tuple[object, ...], list[Term]] = collections.defaultdict(list)
    for term in terms:
        if term.kind in ("load", "store") and (stride := short_stride(term, along)):
            place = term.loop, term.operands[:3], term.detail.shift // abs(stride)
            found[term.kind, stride, *place].append(term)
    groups: dict[Term, Group] = {}
    for members in found.values():
        lowest = min(member.detail.shift for member in members)
        distances = {member: member.detail.shift - lowest for member in members}
        groups |= dict.fromkeys(members, Group(short_stride(members[0], along), distances))
    return groups


def short_stride(access: Term, along: Loop) -> int:
    """The stride of a load or a store that can be interleaved, or else 0."""
    stride = access.detail.stride(along)
    is_plain = access.detail.combine == "set" and not access.operands[2].is_vector(along)
    if is_plain and stride is not None and 1 < abs(stride.number or 0) <= _MAX_STRIDE:
        return int(stride.number)
    return 0


def _deinterleaved(parts: list[Value]) -> list[Value]:
    """Each field of a power of two of them. Halving takes fewer shuffles than picking each."""
    for _ in range(len(parts).bit_length() - 1):
        pairs, lanes = list(zip(parts[::2], parts[1::2], strict=True)), 2 * parts[0].type.lanes
        parts = [low.shuffle(range(at, lanes, 2), high) for at in (0, 1) for low, high in pairs]
    return parts


def _permuted(vectors: Sequence[Value], picks: Sequence[tuple[int, int] | None]) -> Value:
    """A vector of the lanes that are picked, each by a vector and a lane in it. None is any."""
    count, used = len(picks), sorted({pick[0] for pick in picks if pick})
    merged = vectors[used[0]]
    lanes = [pick[1] if pick and pick[0] == used[0] else at for at, pick in enumerate(picks)]
    if len(used) == 1:
        return merged.shuffle(lanes)
    for source in used[1:]:
        for at, pick in enumerate(picks):
            if pick and pick[0] == source:
                lanes[at] = count + pick[1]
        merged, lanes = merged.shuffle(lanes, vectors[source]), list(range(count))
    return merged
