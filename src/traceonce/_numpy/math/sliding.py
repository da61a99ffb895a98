"""Convolution and strided windows on traced arrays, for `nn`. NumPy has no names for these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.ops.convolution import Convolution
from traceonce._ir.ops.shaping import conform
from traceonce._ir.ops.windows import Windows, framed, spans
from traceonce._numpy.values import at_least, new_array, promoted, require, same_size, sizes_of


class WindowSpec(NamedTuple):
    """How windows move along one axis."""

    stride: int
    dilation: int
    padding: tuple[int, int] | None
    """The zeros before and after. None means "same": what gives each stride a window."""

    def reach(self, width: Any) -> Any:
        return (width - 1) * self.dilation + 1

    def windows(self, extent: Size, width: Size) -> Size:
        if self.padding is None:
            return (extent + self.stride - 1) // self.stride
        count: Size = (extent + sum(self.padding) - self.reach(width)) // self.stride + 1
        return count

    def before(self, extent: Size, width: Size) -> Size:
        if self.padding is not None:
            return self.padding[0]
        span = (self.windows(extent, width) - 1) * self.stride + self.reach(width)
        return sizes.maximum(span - extent, 0) // 2


def convolve(image: Any, kernel: Any, slides: Sequence[WindowSpec]) -> Any:
    """`(n, *extents, groups, c)` and `(*widths, c, groups, o)` give `(n, *counts, groups, o)`."""
    source, taps = promoted([image, kernel])
    extents, (*_, channels, groups, _) = source.shape[1:-2], taps.shape
    op = _convolution("output", extents, taps.shape[:-3], slides)
    source = conform(source, (*source.shape[:-2], groups, channels), "channels must fit the kernel")
    return new_array(op(source, _if_fitting(taps, extents, op.widths, slides)))


def convolve_transposed(
    output: Any, kernel: Any, slides: Sequence[WindowSpec], extents: Any
) -> Any:
    """The transpose of `convolve` for an image of these extents."""
    source, taps = promoted([output, kernel])
    op = _convolution("image", sizes_of(extents), taps.shape[:-3], slides)
    message = "a transposed convolution to size {} needs an input of size {}, not {}"
    for each in zip(op.extents, op.counts, source.shape[1:-2], strict=True):
        taps = require(taps, same_size(*each[1:]), ValueError, message, *map(from_size, each))
    shape = (source.shape[0], *op.counts, *taps.shape[-2:])
    return new_array(op(taps, conform(source, shape, "the input must fit the kernel")))


def windows(images: Any, widths: Shape, slides: Sequence[WindowSpec], fill: float) -> Any:
    """`(n, *extents, c)` as `(n, *counts, *widths, c)`, with `fill` beyond the edges."""
    node = node_of(images)
    op = _convolution("output", node.shape[1:-1], widths, slides)
    layout = (op.counts, widths, op.steps, op.dilations)
    node = _if_fitting(node, op.extents, widths, slides)
    return new_array(Windows(1, *layout)(framed(node, 1, op.before, spans(*layout), fill)))


def _convolution(
    makes: str, extents: Shape, widths: Shape, slides: Sequence[WindowSpec]
) -> Convolution:
    counts, before = (
        tuple(map(f, slides, extents, widths)) for f in (WindowSpec.windows, WindowSpec.before)
    )
    steps, dilations = (
        tuple(each.stride for each in slides),
        tuple(each.dilation for each in slides),
    )
    return Convolution(makes, extents, widths, counts, before, steps, dilations)


def _if_fitting(node: Node, extents: Shape, widths: Shape, slides: Sequence[WindowSpec]) -> Node:
    message = "a window that spans {} does not fit an input of size {}, padding included"
    for slide, extent, width in zip(slides, extents, widths, strict=True):
        if slide.padding is not None:
            reach, room = slide.reach(width), extent + sum(slide.padding)
            details = map(from_size, (reach, room))
            node = require(node, at_least(room, reach), ValueError, message, *details)
    return node
