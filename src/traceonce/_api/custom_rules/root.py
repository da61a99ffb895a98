"""`custom_root`: a root that any solver finds, differentiated by its equation alone."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._api.inputs import expect_callable
from traceonce._errors import TraceError
from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.control.values import can_be_equal, show_shape, truth
from traceonce._frontend.tracer.nests import flatten, flatten_like, plain, unflatten
from traceonce._frontend.tracer.recording import call_user, recording
from traceonce._frontend.tracer.tracer import kind_of, node_of, refusal, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import Body, close
from traceonce._ir.graph.core_ops import constant, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import ArrayType, is_inexact
from traceonce._ir.ops.complex_numbers import imag, make_complex, real, real_dtype
from traceonce._ir.ops.elementwise import Fresh, convert, stop_gradient
from traceonce._ir.ops.implicit import Root, RootWithSolver
from traceonce._ir.ops.shaping import concatenate, conform, reshape, slice_axis
from traceonce._passes.autodiff.implicit import jacobian_product

LinearSolve = Callable[[Callable[[Any], Any], Any, Any, bool], Any]


def custom_root(
    residual: Callable[[Any], Any],
    guess: Any,
    solve: Callable[[Callable[[Any], Any], Any], Any],
    *,
    linear_solve: LinearSolve | None = None,
    full_output: bool = False,
) -> Any:
    """The root that `solve(residual, guess)` finds, with derivatives by all `residual` captures.

    The root is a nest of floats, and `residual(root)` is one like it. Derivatives come from the
    implicit function theorem, and never look inside `solve`. A `numpy_function` there must be pure.

    With `full_output`, `solve` returns a tuple `(root, converged, ...)`, and so does this. Where
    `converged` is false, the root's derivatives are NaN.

    Derivatives solve with the Jacobian of `residual`, by default as a dense matrix. Otherwise
    `linear_solve(product, right, root, transposed)` gives the `y` with `product(y) == right`.
    `product` multiplies by the Jacobian at `root`, or by its transpose if `transposed`.
    """
    expect_callable(residual=residual, solve=solve)
    if linear_solve is not None:
        expect_callable(linear_solve=linear_solve)
    return run_staged(_custom_root, residual, guess, solve, linear_solve, bool(full_output))


def _custom_root(
    residual: Callable[[Any], Any],
    guess: Any,
    solve: Callable[..., Any],
    linear_solve: LinearSolve | None,
    full_output: bool,
) -> Any:
    with _pure_callbacks():
        found = call_user(solve, residual, guess)
    if not full_output:
        return as_root(residual, found, True, linear_solve)
    if not isinstance(found, tuple | list) or len(found) < 2:
        form = f"(root, converged, ...), not {flatten(found)[1]}"
        raise TraceError(located(f"with full_output, solve must return {form}", user_line()))
    return as_root(residual, found[0], found[1], linear_solve), *found[1:]


def as_root(
    residual: Callable[[Any], Any],
    root: Any,
    converged: Any = True,
    linear_solve: LinearSolve | None = None,
    *,
    is_checked: bool = False,
) -> Any:
    """A root that has been found in this trace, with the derivatives that its equation implies.

    `is_checked` is as for the op `Root`.
    """
    layout = _Layout(root, splits_complex=linear_solve is None)
    value = stop_gradient(layout.pack(root, "the root"))

    def packed_residual(point: Node) -> Node:
        return layout.pack(call_user(residual, layout.unpack(point)), "the residual")

    (equation,), captured = close_over_arrays(
        _pure_body(packed_residual, [value.array_type], "the residual")
    )
    # Each argument gets a node of its own, since one may have been computed from another.
    arguments = [Fresh()(node) if is_inexact(node.dtype) else node for node in captured]
    inputs, fields = (value, *arguments, truth(converged)), ("root", 0, 1, len(arguments), 0, ())
    if linear_solve is None:
        return layout.unpack(Root(*fields, equation, is_checked)(*inputs))

    def solver(transposed: bool) -> Body:
        def solution(point: Node, right: Node) -> Node:
            def product(vector: Any) -> Any:
                given, at = layout.pack(vector, "the vector"), [*captured, point]
                return layout.unpack(jacobian_product(equation, at, given, transposed=transposed))

            nests = layout.unpack(right), layout.unpack(point)
            found = call_user(linear_solve, product, *nests, transposed)
            return layout.pack(found, "the result of linear_solve")

        return _pure_body(solution, [value.array_type] * 2, "linear_solve")

    (forward, backward), needed = close_over_arrays(solver(False), solver(True))
    needed = [stop_gradient(node) if is_inexact(node.dtype) else node for node in needed]
    op = RootWithSolver(*fields, equation, is_checked, forward, backward)
    return layout.unpack(op(*inputs, *needed))


def close_over_arrays(*bodies: Body) -> tuple[list[Graph], list[Node]]:
    """Like `close`, for the ops of solvers, which take no buffers."""
    graphs, captured = close(*bodies, copies_buffers=True)
    if any(node.is_buffer for node in captured):
        raise refusal("a solver's function reads a list that is still growing. Pass it an array")
    return graphs, captured


@contextlib.contextmanager
def _pure_callbacks() -> Iterator[None]:
    """The derivative of a loop or a map runs its body again, with any solver that is in it."""
    record = recording()
    outer, record.has_pure_callbacks = record.has_pure_callbacks, True
    try:
        yield
    finally:
        record.has_pure_callbacks = outer


def _pure_body(function: Callable[..., Node], types: Sequence[ArrayType], name: str) -> Body:
    """Trace a function that may run any number of times. Effects that it does not need are lost."""
    with staging() as stage, _pure_callbacks():
        store(recording().token, constant(True))
        parameters = list(map(parameter, types))
        result = function(*parameters)
    stage.written.pop(recording().token, None)
    if stage.written:
        raise refusal(f"{name} must not write to variables or arrays from outside it")
    return stage.body(parameters, [result])


class _Layout:
    """Packs nests like a root into one array. A dense Jacobian needs complex values as pairs."""

    def __init__(self, root: Any, *, splits_complex: bool) -> None:
        leaves, self._structure = flatten(plain(root))
        self._kinds = list(map(kind_of, leaves))
        self._types = [node_of(leaf).array_type for leaf in leaves]
        if not leaves or not all(is_inexact(type.dtype) for type in self._types):
            found = ", ".join(str(type.dtype) for type in self._types) or "nothing"
            message = f"a root must be floating-point, and this one holds {found}"
            raise TraceError(located(message, user_line()))
        self._dtype = np.result_type(*(type.dtype for type in self._types))
        self._is_split = splits_complex and self._dtype.kind == "c"
        if self._is_split:
            self._dtype = real_dtype(self._dtype)

    def _parts(self, type: ArrayType) -> int:
        return 2 if self._is_split and type.dtype.kind == "c" else 1

    def pack(self, nest: Any, name: str) -> Node:
        parts = []
        for leaf, type in zip(flatten_like(self._structure, nest, name), self._types, strict=True):
            node = node_of(leaf)
            if not can_be_equal(node.shape, type.shape):
                shapes = f"{show_shape(node.shape)}, where the root has {show_shape(type.shape)}"
                raise ValueError(located(f"{name} has shape {shapes}", user_line()))
            if not np.can_cast(node.dtype, type.dtype, "same_kind"):
                message = f"{name} has dtype {node.dtype}, where the root has {type.dtype}"
                raise TraceError(located(message, user_line()))
            node = convert(conform(node, type.shape, name), type.dtype)
            parts += [real(node), imag(node)] if self._parts(type) == 2 else [node]
        if len(parts) == 1:
            return parts[0]
        flat = (reshape(node, (sizes.product(node.shape),)) for node in parts)
        return concatenate([convert(node, self._dtype) for node in flat], 0)

    def unpack(self, packed: Node) -> Any:
        shapes = [type.shape for type in self._types for _ in range(self._parts(type))]
        counts = list(map(sizes.product, shapes))
        spans = zip(itertools.accumulate([0, *counts]), counts, shapes, strict=False)
        parts = (
            packed if len(shapes) == 1 else reshape(slice_axis(packed, 0, start, count), shape)
            for start, count, shape in spans
        )
        nodes = []
        for type in self._types:
            node = make_complex(next(parts), next(parts)) if self._parts(type) == 2 else next(parts)
            is_narrowed = node.dtype.kind == "c" and type.dtype.kind != "c"
            nodes.append(convert(real(node) if is_narrowed else node, type.dtype))
        return unflatten(self._structure, map(wrap, nodes, self._kinds))
