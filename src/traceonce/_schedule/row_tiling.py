"""Tiles reductions along and across the rows of a large array, so that it leaves memory once.

`a @ x` sums along the rows of `a` and `y @ a` across them, so no loop nest serves both, and each
waits for memory. Here they take turns on one band of rows, which stays in the cache. A `Map` over
chunks of rows holds a `Scan` over a chunk's bands, which carries the totals across the rows. Work
on a row's own results goes along, as in `a.T @ (sigmoid(a @ w) - y)`. Sizes alone fix the bands.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, rebuild
from traceonce._ir.graph.core_ops import as_size
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, DType
from traceonce._ir.ops.control import map_rows, scan
from traceonce._ir.ops.elementwise import Convert, Elementwise, Where, convert
from traceonce._ir.ops.reductions import Reduce, neutral, reduce
from traceonce._ir.ops.shaping import (
    Broadcast,
    Iota,
    Reshape,
    Slice,
    Transpose,
    concatenate,
    full,
    move_axis,
    reshape,
    slice_axis,
    with_item,
)
from traceonce._schedule.access import VIEWS, is_fusable, reshape_groups
from traceonce._schedule.costs import op_cost
from traceonce._schedule.toposort import topological_order

_UNCACHED = 6 << 20
"""The bytes from which an array is slow enough to read again."""
_LONG_ROW, _LIGHT = 8 << 10, 2
"""With so many bytes in a row and so little work, even one direction gains from rows abreast."""
_BAND = 128 << 10
"""The bytes in a band, which any L2 cache holds."""
_ABREAST = 8
"""How many long rows are read side by side. More could evict each other from the L1 cache."""
_LEAST_CHUNK, _MOST_CHUNKS = 64, 32
"""Totals are stored for each chunk, so it needs some rows."""
_LONGEST_ROW = 256 << 10
_SPREAD = 4
"""A node is as wide as the array if their sizes are within this factor."""


@dataclasses.dataclass(frozen=True, eq=False)
class _Region:
    """The work that goes band by band."""

    source: Node
    axes: dict[Node, int]
    """The nodes that are computed for each band, in order, and the axis of their rows."""
    totals: dict[Node, int]
    """The reductions across the rows, and the axis of their operands' rows."""
    kept: list[Node]
    """The nodes whose bands are put together, for work outside."""
    inputs: list[Node]

    @property
    def outputs(self) -> list[Node]:
        return [*self.totals, *self.kept]


class _Reductions(NamedTuple):
    """What can be computed from a band: nodes and totals with their axes, as in a `_Region`."""

    axes: dict[Node, int]
    totals: dict[Node, int]
    along: list[Node]
    across: list[Node]
    """These two are the reductions that read all of the source."""


class _Tiles(NamedTuple):
    """How the rows are divided. A few may be left over."""

    chunks: int
    bands: int
    height: int

    @property
    def rows(self) -> int:
        return self.chunks * self.bands * self.height


def tile_rows(graph: Graph) -> Graph:
    """The graph with each such group of reductions as a loop over bands."""
    while True:
        # A look at the nearby nodes rules most arrays out, without a walk of the whole graph.
        sources = (x for x, near in _fused_users(graph).items() if _would_gain(near, x))
        region = next(filter(None, (_find_region(graph, each) for each in sources)), None)
        if region is None:
            return graph
        graph = _tiled(graph, region)


def _fused_users(graph: Graph) -> dict[Node, list[Node]]:
    """For each large stored array, the nodes that could be fused with a read of it."""
    users: dict[Node, list[Node]] = {
        node: [] for node in (*graph.parameters, *graph.nodes) if _is_uncached(node)
    }
    sources = {node: {node} for node in users}
    for node in filter(is_fusable, graph.nodes) if users else ():
        sources[node] = {source for each in node.inputs for source in sources.get(each, ())}
        for source in sources[node]:
            users[source].append(node)
    return users


def _count(node: Node) -> int:
    return 0 if isinstance(node.type, tuple) else sizes.static_count(node.shape) or 0


def _row_axis(source: Node) -> int:
    return next(axis for axis, size in enumerate(source.shape) if size != 1)


def _row_count(source: Node) -> int:
    return sizes.static_count((source.shape[_row_axis(source)],)) or 0


def _row_bytes(source: Node) -> int:
    return _count(source) // _row_count(source) * source.dtype.itemsize


def _is_uncached(node: Node) -> bool:
    if is_fusable(node) or not _count(node) or _count(node) * node.dtype.itemsize < _UNCACHED:
        return False
    is_tall = _row_count(node) >= 2 * _LEAST_CHUNK
    return (
        is_tall and _count(node) > _SPREAD * _row_count(node) and _row_bytes(node) <= _LONGEST_ROW
    )


def _input_axes(node: Node, axis: int) -> Sequence[int | None] | None:
    """The axis of each input's rows, if a row of the node needs just that row of those inputs.

    An input that is the same for all rows has None.
    """
    if node.can_fail or not _count(node) or not all(map(_count, node.inputs)):
        return None
    match node.op:
        case Elementwise() | Where() | Convert() | Broadcast():
            return [axis if x.rank and x.shape[axis] != 1 else None for x in node.inputs]
        case Transpose(axes=axes):
            return [axes[axis]]
        case Reshape():
            groups = reshape_groups(node.inputs[0].shape, node.shape)
            return next(([a[0]] for a, b in groups if b == [axis] and len(a) == 1), None)
        case Slice(steps=steps) if steps[axis] == 1:
            return [axis] if node.shape[axis] == node.inputs[0].shape[axis] else None
        case Reduce(axes=axes) if axis not in axes:
            return [axis]
    return None


def _follow_rows(nodes: Iterable[Node], source: Node) -> tuple[dict[Node, int], dict[Node, int]]:
    """The nodes that can be computed from a band of the source, and the totals over those."""
    axes, totals = {source: _row_axis(source)}, {}
    later: set[Node] = set()  # These wait for the whole loop.
    computed: set[Node] = set()
    for node in nodes:
        if not later.isdisjoint(node.dependencies):
            later.add(node)
        elif any(each in axes for each in node.inputs):
            if isinstance(node.op, Reduce) and axes[node.inputs[0]] in node.op.axes:
                later.add(node)
                if not node.can_fail:
                    totals[node] = axes[node.inputs[0]]
                continue
            is_computed = not computed.isdisjoint(node.inputs)
            for axis in range(node.rank) if 0 < _count(node) <= _SPREAD * _count(source) else ():
                found = _input_axes(node, axis) if node.shape[axis] == _row_count(source) else None
                if found and all(
                    axes.get(x, a) == a for x, a in zip(node.inputs, found, strict=True)
                ):
                    axes[node] = axis
                    break
            if node in axes and (is_computed or not isinstance(node.op, VIEWS)):
                computed.add(node)
            elif is_computed:
                later.add(node)
    return axes, totals


def _is_wide(node: Node, source: Node) -> bool:
    return _SPREAD * _count(node) > _count(source)


def _reductions(nodes: Iterable[Node], source: Node) -> _Reductions:
    axes, totals = _follow_rows(nodes, source)
    passes = (x for x in (*axes, *totals) if isinstance(x.op, Reduce))
    passes = (x for x in passes if _is_wide(x.inputs[0], source) and not _is_wide(x, source))
    found = [node for node in passes if _count(node) > 1]
    return _Reductions(
        axes, totals, [x for x in found if x in axes], [x for x in found if x in totals]
    )


def _would_gain(users: list[Node], source: Node) -> bool:
    """Whether they reduce it in both directions, or else do little but read its long rows."""
    *_, along, across = _reductions(users, source)
    if along and across:
        return True
    if _row_bytes(source) < _LONG_ROW:
        return False
    reduced = set(ancestors(along + across, known={source}))
    wide = [node for node in users if _is_wide(node, source)]
    work = sum(op_cost(node.op.name) for node in wide if not isinstance(node.op, VIEWS))
    return bool(reduced) and reduced.issuperset(wide) and work <= _LIGHT


def _find_region(graph: Graph, source: Node) -> _Region | None:
    """The reductions and their producers, or None if a wide array would have to be stored."""
    followed, totals, along, across = _reductions(graph.nodes, source)
    if not along and not across:
        return None
    wanted = {node.inputs[0]: axis for node, axis in totals.items()}
    wanted |= {node: followed[node] for node in along}
    axes: dict[Node, int] = {}
    whole: list[Node] = []
    outside, kept = set(graph.results), []
    for node in reversed(graph.nodes):
        if node in wanted and is_fusable(node) and (node in followed or _is_wide(node, source)):
            found = _input_axes(node, wanted[node])
            if found is None:
                return None
            axes[node] = wanted[node]
            whole += node.op.symbols
            for each, axis in zip(node.inputs, found, strict=True):
                if axis is None:
                    outside.add(each)
                    whole.append(each)
                elif wanted.setdefault(each, axis) != axis:
                    return None
            if node in outside and isinstance(node.op, VIEWS):
                outside.update(node.dependencies)
            elif node in outside and _is_wide(node, source):
                return None
            elif node in outside:
                kept.append(node)
        elif node not in totals:
            outside.update(node.dependencies)
    sliced = [node for node in wanted if node not in axes]
    return _Region(source, dict(reversed(axes.items())), totals, kept, whole + sliced)


def _choose_tiles(source: Node) -> _Tiles:
    """Tiles near the best sizes. If they leave no rows over, there is half the code to compile."""
    rows = _row_count(source)
    most = min(_MOST_CHUNKS, rows // _LEAST_CHUNK) & -2
    best = min(_BAND // _row_bytes(source), rows // most)
    best = best if best > 4 * _ABREAST else _ABREAST
    options = (
        _Tiles(chunks, rows // (chunks * height), height)
        for chunks in range(most, most // 2, -2)
        for height in range(best, best // 2, -1)[:256]
    )
    return max(options, key=lambda tiles: tiles.rows)


def _tiled(graph: Graph, region: _Region) -> Graph:
    outputs = set(region.outputs)

    def needs(item: Node | _Region) -> Iterable[Node | _Region]:
        if isinstance(item, _Region):
            return item.inputs
        return [region] if item in outputs else item.dependencies

    def results(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))
        roots: Sequence[Node | _Region] = graph.nodes
        for item in topological_order(roots, needs):
            if isinstance(item, _Region):
                with current_trace().at_origin(region.outputs[0].origin):
                    copy.update(zip(region.outputs, _loop(region, copy), strict=True))
            elif item not in copy:
                copy.add([item])
        return [copy[node] for node in graph.results]

    return rebuild(graph, results)


def _loop(region: _Region, copy: NodeMap) -> list[Node]:
    """The region's outputs, computed band by band."""
    tiles, count = _choose_tiles(region.source), len(region.totals)
    empty = [
        full(node.shape, neutral(_combiner(node), node.dtype), _carried(node))
        for node in region.totals
    ]

    def add_band(totals: Sequence[Node], start: Size, height: int) -> list[Node]:
        band = _band(region, copy, start, height)
        added = (
            Elementwise(_combiner(node))(total, convert(part, total.dtype))
            for node, total, part in zip(region.totals, totals, band, strict=False)
        )
        return [*added, *band[count:]]

    def step(chunk: Node, totals: list[Node], band: list[Node]) -> list[Node]:
        start = (as_size(chunk) * tiles.bands + as_size(band[0])) * tiles.height
        return add_band(totals, start, tiles.height)

    def bands(chunk: list[Node]) -> list[Node]:
        return scan(functools.partial(step, chunk[0]), empty, [Iota(tiles.bands)()], tiles.bands)

    stacked = map_rows(bands, [Iota(tiles.chunks)()], tiles.chunks)
    totals = [
        reduce(x, _combiner(node), [0]) for node, x in zip(region.totals, stacked, strict=False)
    ]
    kept = [reshape(x, (tiles.rows, *x.shape[3:])) for x in stacked[count:]]
    if rest := _row_count(region.source) - tiles.rows:
        last = add_band(totals, tiles.rows, rest)
        totals = last[:count]
        kept = [concatenate(pair, 0) for pair in zip(kept, last[count:], strict=True)]
    return [
        *(convert(x, node.dtype) for node, x in zip(region.totals, totals, strict=True)),
        *(move_axis(x, 0, region.axes[node]) for node, x in zip(region.kept, kept, strict=True)),
    ]


def _band(region: _Region, copy: NodeMap, start: Size, height: int) -> list[Node]:
    """A band's share of each total, and then its rows of each kept node, with those axes first."""
    own: dict[Node, Node] = {}

    def rows(node: Node, axis: int | None) -> Node:
        if axis is None:
            return copy[node]
        return own[node] if node in own else slice_axis(copy[node], axis, start, height)

    for node, axis in region.axes.items():
        op = copy.op(node)
        if isinstance(op, Broadcast | Reshape | Slice):
            op = dataclasses.replace(op, shape=with_item(op.shape, axis, height))
        with current_trace().at_origin(node.origin):
            own[node] = copy_node(op, [*map(rows, node.inputs, _input_axes(node, axis) or ())])
    return [
        *(node.op(rows(node.inputs[0], axis)) for node, axis in region.totals.items()),
        *(move_axis(own[node], region.axes[node], 0) for node in region.kept),
    ]


def _combiner(total: Node) -> str:
    assert isinstance(total.op, Reduce)
    return total.op.combine


def _carried(total: Node) -> DType:
    """A sum is carried in float64, as kernels carry theirs."""
    return FLOAT64 if total.dtype.kind == "f" and _combiner(total) == "add" else total.dtype
