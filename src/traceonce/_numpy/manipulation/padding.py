"""`np.pad`. Each mode says how to extend the end of an axis, and the start is its mirror image."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._numpy.composing import arange, checked, filled, max_size
from traceonce._numpy.creation.ranges import linspace
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import as_array, axis_of, error, extent, new_array, python_int, size_of

Extension = Callable[[Any, Any, Any], Any]
"""Gives the padding after lines along the last axis, from them, a width and the mode's option."""


def _ramp(lines: Any, width: Any, end: Any) -> Any:
    return linspace(end, lines[..., -1], width, False, dtype=lines.dtype, axis=-1)[..., ::-1]


def _statistic(function: Callable[..., Any]) -> Extension:
    def extension(lines: Any, width: Any, length: Any) -> Any:
        nearest = lines if length is None else lines[..., ::-1][..., : _count(length)]
        value = function(nearest, -1, keepdims=True)
        return np.rint(value) if lines.dtype.kind in "iu" and value.dtype.kind == "f" else value

    return extension


def _reflection(*, repeats_edge: bool) -> Extension:
    def extension(lines: Any, width: Any, kind: str) -> Any:
        size = lines.shape[-1]
        half = max_size(size - 1 + repeats_edge, 1)
        # Each period runs back along the line, and then forwards.
        laps, phase = np.divmod(arange(width), 2 * half)
        is_back = phase < half
        places = np.where(is_back, half - 1 - phase, phase - half + 1 - repeats_edge)
        values = lines[..., np.minimum(places, size - 1)]
        if kind != "odd":
            return values
        first, last = lines[..., :1], lines[..., -1:]
        values = np.where(is_back, 2 * last - values, values)
        laps = (laps + ~is_back).astype(lines.dtype)
        return np.where(laps > 0, values + laps * (2 * (last - first)), values)

    return extension


_MODES: dict[str, tuple[Extension, str | None, Any]] = {
    "constant": (lambda lines, width, value: value, "constant_values", 0),
    "empty": (lambda lines, width, _: 0, None, None),
    "edge": (lambda lines, width, _: lines[..., -1:], None, None),
    "wrap": (lambda lines, width, _: lines[..., arange(width) % lines.shape[-1]], None, None),
    "reflect": (_reflection(repeats_edge=False), "reflect_type", "even"),
    "symmetric": (_reflection(repeats_edge=True), "reflect_type", "even"),
    "linear_ramp": (_ramp, "end_values", 0),
    "maximum": (_statistic(np.max), "stat_length", None),
    "minimum": (_statistic(np.min), "stat_length", None),
    "mean": (_statistic(np.mean), "stat_length", None),
    "median": (_statistic(np.median), "stat_length", None),
}
"""Each mode's extension, and the name and default of its option."""


def _count(value: Any) -> Any:
    return python_int(extent(size_of(value)))


def _per_side(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A value before and one after for each axis, from anything that broadcasts to that."""
    if given is None or isinstance(given, str):
        return [(given, given)] * rank

    def entries(value: Any) -> Any:  # Stacking traced sizes would hide what they are.
        is_sequence = isinstance(value, list | tuple) or np.ndim(value)
        return [entries(each) for each in value] if is_sequence else _OpaqueElement(value)

    table = np.broadcast_to(np.array(entries(given), object), (rank, 2))
    return [(before.value, after.value) for before, after in table]


class _OpaqueElement:
    """Hides a value from NumPy, so that it can be an element of an object array."""

    def __init__(self, value: Any) -> None:
        self.value = value


class _Border(NamedTuple):
    """The padding on both sides of one axis."""

    axis: int
    widths: tuple[Any, ...]
    extension: Extension
    options: tuple[Any, Any]

    def around(self, array: Any) -> list[Any]:
        """What comes before an array, the array, and what comes after it."""
        lines = np.moveaxis(array, self.axis, -1)
        sides = zip((lines[..., ::-1], lines), self.widths, self.options, strict=True)
        before, after = (
            filled((*lines.shape[:-1], width), self.extension(side, width, option), array.dtype)
            for side, width, option in sides
        )
        ends = [np.moveaxis(part, -1, self.axis) for part in (before[..., ::-1], after)]
        return [ends[0], array, ends[1]]


def _padded(array: Any, borders: Sequence[_Border], *, is_bulk: bool) -> Any:
    """Pad one axis after another, so that the original elements (the bulk) are copied only once."""
    if not borders:
        return array
    parts, axis, others = borders[0].around(array), borders[0].axis, borders[1:]
    if not is_bulk:
        return _padded(np.concatenate(parts, axis), others, is_bulk=False)
    return np.concatenate([_padded(each, others, is_bulk=each is array) for each in parts], axis)


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    array = as_array(array)
    if callable(mode):
        raise unsupported("np.pad with a function for its mode")
    if mode not in _MODES:
        raise error(ValueError, f"mode {mode!r} is not supported")
    extension, option, default = _MODES[mode]
    if unknown := set(kwargs) - {option}:
        raise error(ValueError, f"unsupported keyword arguments for mode {mode!r}: {unknown}")
    if isinstance(pad_width, dict):
        by_axis = {axis_of(axis, array.ndim): each for axis, each in pad_width.items()}
        pad_width = [_per_side(by_axis.get(axis, 0), 1)[0] for axis in range(array.ndim)]
    widths = [tuple(map(_count, pair)) for pair in _per_side(pad_width, array.ndim)]
    options = _per_side(kwargs.get(option or "", default), array.ndim)
    borders = [
        _Border(axis, pair, extension, settings)
        for axis, (pair, settings) in enumerate(zip(widths, options, strict=True))
        if any(type(width) is not int or width for width in pair)
    ]
    for axis, pair, *_ in borders if mode not in ("constant", "empty") else ():
        message = f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'"
        array = checked(array, (array.shape[axis] > 0) | (sum(pair) == 0), ValueError, message)
    return new_array(node_of(_padded(array, borders, is_bulk=True)), [array])
