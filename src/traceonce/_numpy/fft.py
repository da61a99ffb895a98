"""`numpy.fft`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.complex_numbers import complex_dtype, conjugate, real_dtype
from traceonce._ir.ops.elementwise import convert, where
from traceonce._ir.ops.fourier import NO_POINTS, Fourier
from traceonce._ir.ops.shaping import Iota, concatenate, full, slice_axis, with_item
from traceonce._numpy.registry import implements
from traceonce._numpy.values import (
    as_array,
    axis_of,
    error,
    extent,
    new_array,
    python_int,
    result_or_out,
    size_of,
)

_SCALINGS = {
    None: ("none", "length"),
    "backward": ("none", "length"),
    "ortho": ("root", "root"),
    "forward": ("length", "none"),
}
"""For each `norm`, the scaling of a forward transform and that of its inverse."""
FORMS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
_FROM_HALF, _TO_HALF = ("irfft", "hfft"), ("rfft", "ihfft")


def _resized(node: Node, axis: int, count: Size) -> Node:
    """A node cropped or padded with zeros to `count` elements along an axis."""
    kept = sizes.minimum(node.shape[axis], count)
    start = slice_axis(node, axis, 0, kept)
    if kept == count:
        return start
    return concatenate(
        [start, full(with_item(node.shape, axis, count - kept), 0, node.dtype)], axis
    )


def transform(form: str, node: Node, n: Any, axis: int, norm: Any) -> Node:
    """A one-dimensional transform. `form` is the name of NumPy's function."""
    if norm not in _SCALINGS:
        message = f'Invalid norm value {norm}; should be "backward", "ortho" or "forward".'
        raise error(ValueError, message)
    given = node.shape[axis]
    length = size_of(n) if n is not None else 2 * (given - 1) if form in _FROM_HALF else given
    if isinstance(length, int) and length < 1:
        raise error(ValueError, NO_POINTS.message.format(length))
    if node.dtype.kind == "c" and form in _TO_HALF:
        raise error(TypeError, f"{form} takes real numbers, not {node.dtype}")
    precision = real_dtype(np.result_type(node.dtype, 1j))
    node = convert(node, precision if form in _TO_HALF else complex_dtype(precision))
    plain = {"hfft": "irfft", "ihfft": "rfft"}.get(form, form)
    op = Fourier(plain, axis, length, _SCALINGS[norm][form.startswith("i")])
    node = op(_resized(conjugate(node) if form == "hfft" else node, axis, op.counts[0]))
    return conjugate(node) if form == "ihfft" else node


def transform_axes(form: str, node: Node, s: Any, axes: Any, norm: Any) -> Node:
    """A transform over several axes: `form` along the last, and a complex one along the others."""
    if axes is None:
        axes = range(node.rank) if s is None else range(-len(s), 0)
    axes = [axis_of(axis, node.rank) for axis in axes]
    lengths = [None] * len(axes) if s is None else list(s)
    if len(lengths) != len(axes):
        raise error(ValueError, "Shape and axes have different lengths.")
    if not axes:
        if form in _FROM_HALF + _TO_HALF:
            raise error(IndexError, "at least one axis must be transformed")
        return node
    steps = [
        ("ifft" if form.startswith("i") else "fft", _own_if_negative(n, node.shape[axis]), axis)
        for n, axis in zip(lengths, axes, strict=True)
    ]
    steps[-1] = (form, *steps[-1][1:])
    for each, n, axis in steps if form in _FROM_HALF else steps[::-1]:
        node = transform(each, node, n, axis, norm)
    return node


def _own_if_negative(n: Any, own: Size) -> Any:
    """In `s`, -1 stands for the size of the input."""
    if n is None or sizes.is_nonnegative(size := size_of(n)):
        return n
    return np.where(n == -1, python_int(own), n)[()] if size != -1 else python_int(own)


def _numpy_function(form: str) -> Callable[..., Any]:
    def function(a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None) -> Any:
        node = node_of(a)
        found = transform(form, node, n, axis_of(axis, node.rank), norm)
        if form in _FROM_HALF and node.dtype == np.float16:
            found = convert(found, node.dtype)
        return result_or_out(found, out, [a], "same_kind")

    return function


def _numpy_function_over(form: str, default: tuple[int, int] | None) -> Callable[..., Any]:
    def function(
        a: Any, s: Any = None, axes: Any = default, norm: Any = None, out: Any = None
    ) -> Any:
        node = node_of(a)
        found = transform_axes(form, node, s, axes, norm)
        return as_array(a) if found is node else result_or_out(found, out, [a], "same_kind")

    return function


for _form in FORMS:
    implements(f"numpy.fft.{_form}")(_numpy_function(_form))
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        if "h" not in _form:
            implements(f"numpy.fft.{_form}{_suffix}")(_numpy_function_over(_form, _axes))


def shift_rule(direction: int) -> Callable[..., Any]:
    def function(x: Any, axes: Any = None) -> Any:
        array = as_array(x)
        axes = range(array.ndim) if axes is None else axes if np.iterable(axes) else [axes]
        return np.roll(array, [direction * (array.shape[axis] // 2) for axis in axes], tuple(axes))

    return function


implements("numpy.fft.fftshift")(shift_rule(1))
implements("numpy.fft.ifftshift")(shift_rule(-1))


def frequencies_rule(*, is_half: bool) -> Callable[..., Any]:
    def function(n: Any, d: Any = 1.0, device: Any = None) -> Any:
        if not isinstance(n, int | np.integer):
            raise error(ValueError, "n should be an integer")
        step, size = 1.0 / (n * d), size_of(n)
        if is_half:
            return new_array(Iota(sizes.maximum(size // 2 + 1, 0))()) * step
        cycles, count = Iota(extent(size))(), from_size(size)
        return new_array(where(cycles * 2 < count, cycles, cycles - count)) * step

    return function


implements("numpy.fft.fftfreq")(frequencies_rule(is_half=False))
implements("numpy.fft.rfftfreq")(frequencies_rule(is_half=True))
