"""Primals: the values that a derivative is taken by, and the checks that they can have one."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias

from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import differentiable, flatten, map_leaves, plain, unflatten
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import call_user, recording
from traceonce._frontend.tracer.tracer import Tracer, kind_of, node_of, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import DType, is_inexact
from traceonce._ir.ops.elementwise import Fresh
from traceonce._state.array_box import snapshots
from traceonce._state.module import Module

P = ParamSpec("P")
Argnums: TypeAlias = int | Sequence[int]


def transformed(
    body: Callable[..., Any], fn: Callable[P, Any], argnums: Argnums, *options: Any
) -> Callable[P, Any]:
    """A wrapper of `fn` that stages `body(fn, argnums, *options, args, kwargs)`."""
    if not callable(fn):
        message = f"a derivative is taken of a function, not of a {type(fn).__name__}"
        raise TypeError(located(message, user_line()))
    several = isinstance(argnums, Sequence)
    chosen = tuple(map(operator.index, argnums)) if several else operator.index(argnums)  # type: ignore[arg-type]

    @functools.wraps(fn, updated=())
    def derivative(*args: P.args, **kwargs: P.kwargs) -> Any:
        return run_staged(body, fn, chosen, *options, args, kwargs)

    return derivative


class Primals:
    """The arguments of one call, of which `argnums` names those to differentiate by.

    Each of their arrays gets a `Fresh` node, so that no equal value is mistaken for it. A module
    may make variables as the function runs, so `leaves`, `structure` and `nodes` are set by `call`.
    """

    def __init__(self, args: Sequence[Any], argnums: Argnums, name: str = "args") -> None:
        self._arguments, several = list(args), isinstance(argnums, Sequence)
        chosen: dict[int, Any] = {}
        for position in map(operator.index, argnums if several else [argnums]):  # type: ignore[arg-type]
            if not -len(args) <= position < len(args):
                message = f"argnums names argument {position}, but {len(args)} came by position"
                raise TypeError(located(message, user_line()))
            if (index := position % len(args)) in chosen:
                message = f"argnums names argument {position} twice"
                raise ValueError(located(message, user_line()))
            leaves, structure = flatten(differentiable(args[index]))
            fresh = list(map(_fresh, leaves, structure.paths(f"{name}[{position}]")))
            self._arguments[index] = unflatten(structure, fresh)
            # The function may write to the tracers that it is given.
            chosen[index] = unflatten(structure, map(_copy, fresh))
        self._chosen = tuple(chosen.values()) if several else chosen[index]

    def call(self, fn: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
        """Trace `fn` on the arguments, and give its result."""
        state = recording().variables
        has_module = any(isinstance(leaf, Module) for leaf in flatten(self._chosen)[0])
        with state.watching() if has_module else contextlib.nullcontext():
            value = snapshots(call_user(fn, *self._arguments, **kwargs))
            self.leaves, self.structure = flatten(
                plain(differentiable(with_variables(self._chosen)))
            )
            self.nodes = [
                state.anchor(leaf) if isinstance(leaf, BaseVariable) else node_of(leaf)
                for leaf in self.leaves
            ]
        return value


def _fresh(leaf: Any, name: str) -> Any:
    if isinstance(leaf, Module):
        return leaf
    return wrap(Fresh()(floating_node(leaf, name)), kind_of(leaf))


def _copy(leaf: Any) -> Any:
    return wrap(node_of(leaf), kind_of(leaf)) if isinstance(leaf, Tracer) else leaf


def with_variables(nest: Any) -> Any:
    """The nest, with each module replaced by the list of its trainable variables."""
    return map_leaves(lambda x: x.trainable_variables if isinstance(x, Module) else x, nest)


def without_aux(result: Any) -> Any:
    """The `value` of the `(value, aux)` that a function returns under `has_aux`."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        message = f"with has_aux, the function must return (value, aux), not {flatten(result)[1]}"
        raise TraceError(located(message, user_line()))
    return result[0]


def floating_node(value: Any, name: str) -> Node:
    """The node of a value that must be a real or complex float. `name` is what errors call it."""
    node = node_of(value)
    require_floating(node.dtype, name)
    return node


def require_floating(dtype: DType, name: str) -> None:
    if not is_inexact(dtype):
        message = (
            f"{name} has dtype {dtype}, and only floating-point values have derivatives. "
            "Write 1.0 for 1, or convert it with .astype(float)"
        )
        raise TraceError(located(message, user_line()))
