"""`vectorized_map`, `map_fn` and `vmap`. Each means a Python loop over rows, stacked."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from traceonce._api.inputs import as_arrays, expect_callable
from traceonce._errors import TraceError
from traceonce._frontend.control.scan_map import Rows, call_for_row, map_rows
from traceonce._frontend.tracer.nests import children_of, flatten, flatten_like, unflatten
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._function.transient import run_or_loop, run_staged
from traceonce._ir.graph.types import as_dtype
from traceonce._state.device_array import DeviceArray, placed

P = ParamSpec("P")


def vectorized_map(
    fn: Callable[[Any], Any], elems: Any, fallback_to_while_loop: bool = True
) -> Any:
    """`fn` of each row of `elems`, stacked. Both `elems` and the results may be nests.

    Whatever has no whole-array form runs as a native loop on threads, and `explain` says why.
    With `fallback_to_while_loop=False`, that raises `TraceError`.
    """
    expect_callable(fn=fn)
    run = run_or_loop if fallback_to_while_loop else run_staged
    return run(_vectorized_map, fn, as_arrays(elems), bool(fallback_to_while_loop))


def _vectorized_map(fn: Callable[[Any], Any], elems: Any, may_loop: bool) -> Any:
    return _map(functools.partial(call_for_row, fn), elems, "elems", may_loop=may_loop)


def _map(
    function: Callable[[Any], Any], elems: Any, name: str, threads: int = 0, may_loop: bool = True
) -> Any:
    """Stage a map, and note for `explain` why any part of it could not be batched."""
    if active_recording() is None:
        return _python_loop(function, elems, name)
    stacked, reasons = map_rows(function, Rows(elems, name), threads)
    if reasons and not may_loop:
        raise TraceError("fallback_to_while_loop is False, but " + "\nand ".join(reasons))
    notes = recording().diagnostics.notes
    notes += [reason for reason in reasons if reason not in notes]
    return stacked


def _python_loop(function: Callable[[Any], Any], elems: Any, name: str) -> Any:
    """The map as Python, for a function that cannot be compiled."""
    arrays, structure = flatten(elems)
    if not arrays or not all(map(np.ndim, arrays)) or len(set(map(len, arrays))) > 1:
        shapes = ", ".join(str(np.shape(each)) for each in arrays) or "none"
        raise ValueError(f"{name} must hold arrays with one leading size. Its shapes are {shapes}")
    if not len(arrays[0]):
        raise TraceError("an empty map has no results to stack, and its function cannot be traced")
    columns: list[list[Any]] = []
    layout = structure
    for position in range(len(arrays[0])):
        result = function(unflatten(structure, (array[position] for array in arrays)))
        layout = layout if position else flatten(result)[1]
        columns.append([np.array(leaf) for leaf in flatten_like(layout, result, "result")])
    return unflatten(layout, map(np.stack, zip(*columns, strict=True)))


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    fn_output_signature: Any = None,
    executor: Any = None,
    progress_bar: bool | None = None,
) -> Any:
    """The same as `vectorized_map`, and as fast. `parallel_iterations` caps the threads.

    `fn_output_signature`, or its older name `dtype`, is never needed. It is a nest of dtypes or
    specs like the result of `fn`, which is cast to it as by assignment with `same_kind` casting.

    `executor`, a Dask client or a `concurrent.futures` executor, gets the rows in chunks. Its
    workers need traceonce, and none of the source of `fn`. Results and random draws are those of
    one machine. By default a terminal or a notebook then gets a progress bar.
    """
    expect_callable(fn=fn)
    if parallel_iterations is not None and operator.index(parallel_iterations) < 1:
        raise ValueError(f"parallel_iterations must be at least 1, not {parallel_iterations}")
    signature = dtype if fn_output_signature is None else fn_output_signature
    elems, threads, stacked = as_arrays(elems), parallel_iterations or 0, NotImplemented
    if executor is not None:
        from traceonce._api.control_flow.remote_maps import map_on  # Few programs need it.

        stacked = map_on(executor, fn, elems, threads, progress_bar)
    if stacked is NotImplemented:
        stacked = run_or_loop(_map_fn, fn, elems, threads)
    return stacked if signature is None else _as_declared(stacked, signature)


def _map_fn(fn: Callable[[Any], Any], elems: Any, threads: int) -> Any:
    return _map(functools.partial(call_for_row, fn), elems, "elems", operator.index(threads))


def _as_declared(stacked: Any, signature: Any) -> Any:
    """A map's results, checked against `fn_output_signature` and cast to it."""
    leaves, structure = flatten(stacked)
    specs = flatten_like(structure, signature, "fn_output_signature")
    return unflatten(structure, map(_cast, leaves, specs, structure.paths("result")))


def _cast(array: Any, spec: Any, name: str) -> Any:
    is_dtype = isinstance(spec, type | str | np.dtype)
    dtype, row = as_dtype(spec if is_dtype else spec.dtype), array.shape[1:]
    if not is_dtype:
        known = [(a, b) for a, b in zip(row, spec.shape, strict=False) if type(b) is int]
        if len(row) != len(spec.shape) or any(bool(a != b) for a, b in known):
            raise ValueError(f"{name} has shape {row}, and was declared with {spec.shape}")
    if not np.can_cast(array.dtype, dtype, "same_kind") and array.dtype.kind + dtype.kind != "iu":
        raise TypeError(f"{name} has dtype {array.dtype}, and was declared as {dtype}")
    if array.dtype == dtype:
        return array
    cast = array.astype(dtype)
    return placed(cast, array.device) if isinstance(array, DeviceArray) else cast


def vmap(fn: Callable[P, Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[P, Any]:
    """`fn`, mapped over an axis of its arguments.

    `in_axes` is an axis, None for what is not mapped, or a nest of these that matches the outer
    part of the positional arguments. `out_axes` places the mapped axis in the results in the same
    way. Keyword arguments are mapped over axis 0.
    """
    expect_callable(fn=fn)
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        if not all(isinstance(axis, int | np.integer) for axis in flatten(axes)[0]):
            raise TypeError(f"{name} must hold only ints and None, not {axes!r}")

    @functools.wraps(fn, updated=())
    def mapped(*args: P.args, **kwargs: P.kwargs) -> Any:
        return run_or_loop(_vmap, fn, in_axes, out_axes, args, kwargs)

    return mapped


def _vmap(
    fn: Callable[..., Any], in_axes: Any, out_axes: Any, args: Any, kwargs: dict[str, Any]
) -> Any:
    leaves, structure = flatten((args, kwargs))
    names = [*flatten(args)[1].paths("args"), *flatten(kwargs)[1].paths("kwargs")]
    axes = [*_axis_of_each(in_axes, args, "in_axes"), *_axis_of_each(0, kwargs, "in_axes")]
    elems = {
        name: _move_axis(leaf, axis, 0, name)
        for name, leaf, axis in zip(names, leaves, axes, strict=True)
        if axis is not None
    }
    if not elems:
        raise ValueError("vmap needs an argument to map over, and in_axes names none")

    def one_element(rows: dict[str, Any]) -> Any:
        args, kwargs = unflatten(structure, map(rows.get, names, leaves))
        return call_for_row(fn, *args, **kwargs)

    stacked = _map(one_element, elems, "vmap's input")
    results, layout = flatten(stacked)
    targets = _axis_of_each(out_axes, stacked, "out_axes")
    if None in targets:
        raise ValueError("out_axes must give an axis for each result, and cannot be None")
    return unflatten(
        layout, map(_move_axis, results, [0] * len(results), targets, layout.paths("result"))
    )


def _axis_of_each(axes: Any, nest: Any, name: str) -> list[Any]:
    """An axis or None for each leaf of `nest`."""
    given, children = None if axes is None else children_of(axes), children_of(nest)
    if given is None:
        return [None if axes is None else operator.index(axes)] * len(flatten(nest)[0])
    if children is None or given.keys() != children.keys():
        raise ValueError(f"{name} has {axes!r} for a value with the structure {flatten(nest)[1]}")
    return [
        axis for key, child in children.items() for axis in _axis_of_each(given[key], child, name)
    ]


def _move_axis(array: Any, source: int, destination: int, name: str) -> Any:
    rank = getattr(array, "ndim", 0)
    for axis in (source, destination):
        if not -rank <= axis < rank:
            raise ValueError(f"vmap cannot use axis {axis} of {name}, which has {rank} axes")
    return array if source == destination else np.moveaxis(array, source, destination)
