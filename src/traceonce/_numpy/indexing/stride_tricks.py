"""`np.lib.stride_tricks.sliding_window_view`."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import view_of
from traceonce._frontend.tracer.views import View
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.ops.shaping import move_axis
from traceonce._ir.ops.windows import Windows
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import as_array, at_least, axis_of, error, require, shape_of
from traceonce._records import record


@record
class _SlidingWindows(View):
    """The view `sliding_window_view`, with a new last axis for each of `axes`."""

    axes: tuple[int, ...]
    widths: Shape

    def read(self, whole: Node) -> Node:
        for axis, width in zip(self.axes, self.widths, strict=True):
            size, message = (
                whole.shape[axis],
                "window shape cannot be larger than input array shape",
            )
            whole = require(whole, at_least(size, width), ValueError, message)
            windows = Windows(axis, (sizes.maximum(size - width, 0) + 1,), (width,), (1,), (1,))
            whole = move_axis(windows(whole), axis + 1, -1)
        return whole


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    if writeable:
        raise unsupported("a writeable sliding_window_view")
    array, widths = as_array(x), shape_of(window_shape)
    given = range(array.ndim) if axis is None else np.ravel(axis)
    axes = tuple(axis_of(each, array.ndim) for each in given)
    if len(axes) != len(widths):
        raise error(ValueError, "window_shape must have one entry for each axis")
    return view_of(array, _SlidingWindows(axes, widths))
