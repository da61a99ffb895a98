"""Digital filters in the transposed direct form II, with SciPy's order of arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.control.scan_map import Rows, scan
from traceonce._numpy.composing import at_least_rank, checked, conformed, filled, max_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axis_of, error
from traceonce._scipy.partial_values import concrete, implements_on_data, is_constant, refusing
from traceonce._scipy.stencils import (
    MOST_UNROLLED,
    along,
    correlated,
    extended,
    stretch,
    tap_count,
    with_size,
)

_MOST_FUSED_SECTIONS = 12


def _floating(*arrays: Any) -> Any:
    """The dtype in which SciPy filters these."""
    dtype = np.result_type(*(each.dtype for each in arrays if each is not None))
    if dtype.kind not in "fc" or dtype == np.float16:
        raise unsupported(f"a filter in which everything has dtype {dtype}")
    return dtype


def _signal(x: Any, axis: Any) -> tuple[Any, int]:
    if not (x := as_array(x)).ndim:
        raise error(ValueError, "x must be at least 1-D")
    return refusing(x.size == 0, x, "filtering an empty array"), axis_of(axis, x.ndim)


def _coefficients(values: Any, name: str) -> Any:
    message = f"Parameter {name} is not a non-empty 1d array"
    if (values := at_least_rank(values, 1)).ndim != 1:
        raise error(ValueError, message)
    return checked(values, values.size > 0, ValueError, message)


def _normalized(b: Any, a: Any) -> tuple[Any, Any]:
    """Both polynomials with one length, and a denominator that starts with 1."""
    size = max_size(b.size, a.size)
    b, a = (
        stretch(extended(x / a[0], 0, 0, size - x.size, "constant"), 0, 0, size) for x in (b, a)
    )
    return b, a


def _advance(b: Any, a: Any, delays: list[Any], sample: Any) -> tuple[list[Any], Any]:
    """One step of a filter whose delays are separate values, which can live in registers."""
    output = delays[0] + b[0] * sample
    fed = [sample * b[at] for at in range(1, len(delays) + 1)]
    fed[:-1] = (later + each for later, each in zip(delays[1:], fed, strict=False))
    return [each - output * a[at] for at, each in enumerate(fed, 1)], output


def _recursive(b: Any, a: Any, x: Any, delays: Any) -> tuple[Any, Any]:
    """Filter along the first axis. Gives the last delays and the output."""
    b, a = _normalized(b, a)
    samples = Rows(x, "x")
    if 1 < tap_count(b.shape) <= MOST_UNROLLED:
        last, y = scan(
            lambda *both: _advance(b, a, *both), list(delays), samples, "zi", reverse=False
        )
        return np.stack(last), y
    order = delays.shape[0]
    forward, back = (along(stretch(each, 0, 1, order), 0, x.ndim) for each in (b, a))

    def step(delays: Any, sample: Any) -> tuple[Any, Any]:
        delays = extended(delays, 0, 0, 1, "constant")
        output = delays[0] + b[0] * sample
        return stretch(delays, 0, 1, order) + sample * forward - output * back, output

    return scan(step, delays, samples, "zi", reverse=False)


def _nonrecursive(b: Any, x: Any, axis: int, delays: Any) -> Any:
    n, order = x.shape[axis], b.size - 1
    tail = 0 if delays is None else order
    kernel = b[::-1].reshape(with_size((1,) * x.ndim, axis, b.size))
    padded = extended(x, axis, order, tail, "constant")
    y = correlated(padded, kernel, with_size(x.shape, axis, n + tail))
    if delays is None:
        return y
    y = y + extended(delays, axis, 0, n, "constant")
    return stretch(y, axis, 0, n), stretch(y, axis, n, order)


@implements_on_data("scipy.signal.lfilter")
def _lfilter(b: Any, a: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    b, a, (x, axis) = _coefficients(b, "b"), _coefficients(a, "a"), _signal(x, axis)
    delays = None if zi is None else as_array(zi)
    dtype = _floating(b, a, x, delays)
    b, a, x = (each.astype(dtype) for each in (b, a, x))
    shape = with_size(x.shape, axis, max_size(b.size, a.size, 1) - 1)
    if delays is not None:
        if delays.ndim != x.ndim:
            raise error(ValueError, "Dimensions of parameters x and zi must match")
        message = "Unexpected shape for parameter zi"
        delays = conformed(delays, with_size(delays.shape, axis, shape[axis]), message)
        delays = np.broadcast_to(delays.astype(dtype), shape)
    if tap_count(a.shape) == 1:
        return _nonrecursive(b / a[0], x, axis, delays)
    a = checked(a, a[0] != 0, ValueError, "filter coefficient a[0] == 0 is not supported")
    delays = filled(shape, 0, dtype) if delays is None else delays
    last, y = _recursive(b, a, np.moveaxis(x, axis, 0), np.moveaxis(delays, axis, 0))
    y, last = (np.moveaxis(each, 0, axis).copy() for each in (y, last))
    return y if zi is None else (y, last)


def _steady_state(b: Any, a: Any) -> tuple[Any, Any]:
    """The delays that a constant input of 1 keeps as they are, and the output. Both broadcast."""
    total = a.sum(-1, keepdims=True)
    message = "a filter with a pole at 1 has no steady state"
    gain = b.sum(-1, keepdims=True) / checked(total, total != 0, np.linalg.LinAlgError, message)
    return np.cumsum((b - gain * a)[..., :0:-1], -1)[..., ::-1], gain


@implements_on_data("scipy.signal.lfilter_zi")
def _lfilter_zi(b: Any, a: Any) -> Any:
    b, a = _coefficients(b, "b"), _coefficients(a, "a")
    a = checked(a, a[0] != 0, ValueError, "filter coefficient a[0] == 0 is not supported")
    b = refusing(max_size(b.size, a.size) == 1, b, "the state of a filter with no delays")
    return _steady_state(*_normalized(b, a))[0].copy()


def sections(sos: Any) -> Any:
    sos = at_least_rank(sos, 2)
    sos = conformed(sos, (sos.shape[0], 6), "sos array must be shape (n_sections, 6)")
    return checked(sos, sos[:, 3] == 1, ValueError, "sos[:, 3] should be all ones")


def _cascade(sos: Any, x: Any, delays: Any) -> tuple[Any, Any]:
    """Filter along the first axis, with delays of shape (sections, 2, ...)."""
    if not 0 < tap_count(sos.shape[:1]) <= _MOST_FUSED_SECTIONS:

        def section(y: Any, row: tuple[Any, Any]) -> tuple[Any, Any]:
            return _recursive(row[0][:3], row[0][3:], y, row[1])[::-1]

        return scan(section, x, Rows((sos, delays), "sos"), "x", reverse=False)[::-1]

    def step(states: list[Any], sample: Any) -> tuple[list[Any], Any]:
        updated = []
        for row, state in zip(sos, states, strict=True):
            state, sample = _advance(row[:3], row[3:], state, sample)
            updated.append(state)
        return updated, sample

    last, y = scan(step, [list(pair) for pair in delays], Rows(x, "x"), "zi", reverse=False)
    return np.stack([np.stack(pair) for pair in last]), y


@implements_on_data("scipy.signal.sosfilt")
def _sosfilt(sos: Any, x: Any, axis: Any = -1, zi: Any = None) -> Any:
    (x, axis), sos = _signal(x, axis), sections(sos)
    delays = None if zi is None else as_array(zi)
    dtype, shape = _floating(sos, x, delays), (sos.shape[0], *with_size(x.shape, axis, 2))
    delays = filled(shape, 0, dtype) if zi is None else conformed(zi, shape, "Invalid zi shape")
    sos, x, delays = (each.astype(dtype) for each in (sos, x, delays))
    last, y = _cascade(sos, np.moveaxis(x, axis, 0), np.moveaxis(delays, axis + 1, 1))
    y = np.moveaxis(y, 0, axis).copy()
    return y if zi is None else (y, np.moveaxis(last, 1, axis + 1).copy())


@implements_on_data("scipy.signal.sosfilt_zi")
def _sosfilt_zi(sos: Any) -> Any:
    sos = as_array(sos)
    sos = conformed(sos, (*sos.shape[:1], 6), "sos must be shape (n_sections, 6)")
    sos = checked(sos, sos[:, 3] != 0, ValueError, "filter coefficient a[0] == 0 is not supported")
    sos = sos / sos[:, 3:4]
    delays, gains = _steady_state(sos[:, :3], sos[:, 3:])
    inputs = np.cumprod(extended(gains, 0, 1, 0, "constant", 1), 0)
    return delays * stretch(inputs, 0, 0, sos.shape[0])


def _both_ways(
    run: Callable[[Any, Any], Any], x: Any, axis: int, padtype: Any, padlen: Any, taps: Any
) -> Any:
    """Filter forwards and backwards. `run` takes a signal and the level to start from."""
    if padtype not in ("even", "odd", "constant", None):
        raise error(ValueError, "padtype must be 'even', 'odd', 'constant', or None.")
    n, edge = x.shape[axis], 0 if padtype is None else 3 * taps() if padlen is None else padlen
    message = "The length of the input vector x must be greater than padlen"
    x, edge = checked(x, n > edge, ValueError, message), max_size(edge, 0)
    if padtype == "odd":
        before = 2 * stretch(x, axis, 0, 1) - stretch(x, axis, edge, edge, -1)
        after = 2 * stretch(x, axis, n - 1, 1) - stretch(x, axis, n - 2, edge, -1)
        y = np.concatenate([before, x, after], axis)
    else:
        y = extended(x, axis, edge, edge, "mirror" if padtype == "even" else "nearest")
    for _ in range(2):
        y = np.flip(run(y, stretch(y, axis, 0, 1)), axis)
    return stretch(y, axis, edge, n)


@implements_on_data("scipy.signal.filtfilt")
def _filtfilt(
    b: Any,
    a: Any,
    x: Any,
    axis: Any = -1,
    padtype: Any = "odd",
    padlen: Any = None,
    method: Any = "pad",
    irlen: Any = None,
) -> Any:
    if method == "gust":
        raise unsupported("filtfilt with Gustafsson's method")
    if method != "pad":
        raise error(ValueError, "method must be 'pad' or 'gust'.")
    b, a, (x, axis) = _coefficients(b, "b"), _coefficients(a, "a"), _signal(x, axis)
    steady = along(_lfilter_zi(b, a), axis, x.ndim)

    def run(signal: Any, level: Any) -> Any:
        return _lfilter(b, a, signal, axis, steady * level)[0]

    return _both_ways(run, x, axis, padtype, padlen, lambda: max_size(b.size, a.size))


@implements_on_data("scipy.signal.sosfiltfilt")
def _sosfiltfilt(sos: Any, x: Any, axis: Any = -1, padtype: Any = "odd", padlen: Any = None) -> Any:
    sos, (x, axis) = sections(sos), _signal(x, axis)
    steady = _sosfilt_zi(sos).reshape((sos.shape[0], *with_size((1,) * x.ndim, axis, 2)))

    def run(signal: Any, level: Any) -> Any:
        return _sosfilt(sos, signal, axis, steady * level)[0]

    def taps() -> Any:
        unused = np.minimum(np.sum(sos[:, 2] == 0), np.sum(sos[:, 5] == 0))
        return (
            2 * sos.shape[0] + 1 - (concrete(unused, "padlen") if is_constant(unused) else unused)
        )

    return _both_ways(run, x, axis, padtype, padlen, taps)
