"""`cond`, `while_loop` and `scan`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from traceonce._api.inputs import as_arrays, expect_callable
from traceonce._frontend.control import scan_map
from traceonce._frontend.control.branch import branch
from traceonce._frontend.control.loop import loop
from traceonce._frontend.control.stage import as_extent
from traceonce._frontend.control.values import truth
from traceonce._frontend.tracer.nests import flatten, map_leaves
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import active_recording, call_user
from traceonce._frontend.tracer.tracer import Kind, holds_tracer, node_of, refusal, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import convert
from traceonce._pandas import as_plain


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    """`true_fn() if pred else false_fn()`, for a `pred` that is not known until the function runs.

    Only the chosen branch runs. Both return one structure, with matching dtypes and shapes.
    """
    expect_callable(true_fn=true_fn, false_fn=false_fn)
    if active_recording() is None:
        return true_fn() if pred else false_fn()
    return branch(pred, lambda: call_user(true_fn), lambda: call_user(false_fn))


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    maximum_iterations: Any = None,
) -> Any:
    """`while cond(*loop_vars): loop_vars = body(*loop_vars)`, as one native loop.

    `loop_vars` is a tuple or a list of nests, and the result is like it. With a single variable,
    `body` may return it bare. The loop also ends after `maximum_iterations` rounds.
    """
    expect_callable(cond=cond, body=body)
    if not isinstance(loop_vars, tuple | list):
        kind = type(loop_vars).__name__
        raise TypeError(f"loop_vars must be a tuple or a list, such as (x,), not a {kind}")
    return run_staged(_while_loop, cond, body, _without_labels(loop_vars), maximum_iterations)


def _while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], variables: Any, limit: Any
) -> Any:
    def advance(variables: Any) -> Any:
        returned = call_user(body, *variables)
        if len(variables) == 1 and _is_bare(returned, variables[0]):
            returned = [returned]
        if not isinstance(returned, tuple | list) or len(returned) != len(variables):
            found = flatten(returned)[1]
            raise refusal(f"the loop's body must return {len(variables)} values, not {found}")
        return getattr(variables, "_make", type(variables))(returned)

    if limit is None:

        def step(variables: Any) -> tuple[Any, Any]:
            variables = advance(variables)
            return call_user(cond, *variables), variables

        return loop(call_user(cond, *variables), step, variables, "loop_vars")

    def goes_on(count: Any, variables: Any) -> Any:
        return wrap(truth(call_user(cond, *variables)) & truth(count < limit), Kind.PYTHON)

    def counted_step(state: _CountedCarry) -> tuple[Any, _CountedCarry]:
        state = _CountedCarry(state.iterations + 1, advance(state.loop_vars))
        return goes_on(*state), state

    return loop(goes_on(0, variables), counted_step, _CountedCarry(0, variables), "").loop_vars


class _CountedCarry(NamedTuple):
    """The carry of a loop with `maximum_iterations`. Errors show the names of its fields."""

    iterations: Any
    loop_vars: Any


def _is_bare(returned: Any, variable: Any) -> bool:
    """Whether a body returned its one variable, rather than a sequence that holds it."""
    is_wrapped = isinstance(returned, tuple | list) and len(returned) == 1
    return not is_wrapped or flatten(returned)[1] == flatten(variable)[1]


def scan(
    fn: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: Any = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """`carry, y = fn(carry, x)` for each `x` along axis 0 of `xs`. Gives `(carry, stacked ys)`.

    All of these are nests. Without `xs`, it runs `length` rounds and `x` is None. With `reverse`
    it starts from the last row, and each `y` still lands at the position of its `x`.
    """
    expect_callable(fn=fn)
    if xs is None and length is None:
        raise ValueError("scan needs xs or length")
    carry, ys = run_staged(_scan, fn, _without_labels(init), as_arrays(xs), length, bool(reverse))
    return carry, ys


@scan_map.stacking()
def _scan(fn: Callable[..., Any], init: Any, xs: Any, length: Any, reverse: bool) -> Any:
    def step(carry: Any, x: Any) -> tuple[Any, Any]:
        returned = scan_map.call_for_row(fn, carry, x)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise refusal(f"scan's function must return (carry, y), not {flatten(returned)[1]}")
        return returned[0], returned[1]

    rows = scan_map.Rows(xs, "xs", None if length is None else _as_length(length))
    return scan_map.scan(step, init, rows, "carry", reverse=reverse)


def _as_length(length: Any) -> Size:
    if holds_tracer(length) and node_of(length).dtype.kind in "iu" and not np.ndim(length):
        return as_extent(convert(node_of(length), INT64))
    if (count := operator.index(length)) < 0:
        raise ValueError(f"length must not be negative, and is {count}")
    return count


def _without_labels(state: Any) -> Any:
    """A carry with its Series and frames as plain arrays, since their labels may change."""
    return map_leaves(as_plain, state, lambda part: isinstance(part, Proxy) and part._has_labels)
