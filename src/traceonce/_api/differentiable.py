"""Turns the user's values into variables to differentiate by, and into tangents for them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import (
    Structure,
    flatten,
    flatten_like,
    map_leaves,
    plain,
    unflatten,
)
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Tracer,
    is_view,
    kind_of,
    node_of,
    rebind,
    refusal,
    wrap,
)
from traceonce._frontend.tracer.user_calls import call_user
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import DType
from traceonce._ir.ops.elementwise import Fresh, convert
from traceonce._ir.ops.shaping import conform, full
from traceonce._state.arraylike import snapshots
from traceonce._state.module import Module

Argnums: TypeAlias = int | Sequence[int]


def floating_node(value: Any, name: str) -> Node:
    """The node of a value that a derivative is taken by. `name` is what the user calls it."""
    node = node_of(value)
    require_floating(node.dtype, name)
    return node


def require_floating(dtype: DType, name: str) -> None:
    if dtype.kind == "c":
        raise _complex(name)
    if dtype.kind != "f":
        message = (
            f"{name} has dtype {dtype}, and only floating-point values have derivatives. "
            "Write 1.0 for 1, or convert it with .astype(float)"
        )
        raise TraceError(located(message, user_line()))


def refuse_complex(nodes: Iterable[Node], name: str) -> None:
    """Libraries disagree on whether a complex gradient is conjugated, so none is given or taken."""
    if any(node.dtype.kind == "c" for node in nodes):
        raise _complex(name)


def _complex(name: str) -> TraceError:
    return refusal(
        f"{name} is complex, and derivatives are for real values. Use its real and imaginary "
        "parts here: the values in between may be complex"
    )


def with_variables(nest: Any) -> Any:
    """The nest, with the list of its trainable variables in the place of each module."""
    return map_leaves(lambda x: x.trainable_variables if isinstance(x, Module) else x, nest)


class Variables:
    """The arguments of a call, with those that `argnums` names made into variables.

    Arrays are passed as fresh copies, which no other value is mistaken for. A module is passed as
    it is, and may still make variables, so `call` comes before any use of the other attributes.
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
            leaves, structure = flatten(args[index])
            fresh = list(map(_fresh, leaves, structure.paths(f"{name}[{position}]")))
            self._arguments[index] = unflatten(structure, fresh)
            # The function may write to the boxes that it is given.
            chosen[index] = unflatten(structure, map(_another_box, fresh))
        self.primals = tuple(chosen.values()) if several else chosen[index]

    def call(self, fn: Callable[..., Any], kwargs: Mapping[str, Any]) -> Any:
        state = recording().state
        has_module = any(isinstance(leaf, Module) for leaf in flatten(self.primals)[0])
        with state.following() if has_module else contextlib.nullcontext():
            value = snapshots(call_user(fn, *self._arguments, **kwargs))
            self.primals = with_variables(plain(self.primals))
            self.leaves, self.structure = flatten(self.primals)
            self.nodes = [
                state.anchor(leaf) if isinstance(leaf, Holder) else node_of(leaf)
                for leaf in self.leaves
            ]
        refuse_complex(self.nodes, "a trainable variable")
        return value

    def nest_of(self, derivatives: Sequence[Tangent]) -> Any:
        return unflatten(self.structure, map(derivative_like, self.leaves, derivatives))


def _fresh(leaf: Any, name: str) -> Any:
    if isinstance(leaf, Module):
        return leaf
    return wrap(Fresh()(floating_node(leaf, name)), kind_of(leaf))


def _another_box(leaf: Any) -> Any:
    return wrap(node_of(leaf), kind_of(leaf)) if isinstance(leaf, Tracer) else leaf


def unfollowable(value: Any, name: str) -> TraceError:
    return refusal(
        f"{name} is a plain {type(value).__name__}, whose uses cannot be followed. "
        "Compute with `x = to.watch(x)` or with a to.Variable, or use to.grad or to.jvp"
    )


def watch_in_place(value: Any, name: str) -> Node:
    """Make the caller's own traced value a variable from here on, and give its node."""
    if not isinstance(value, Tracer):
        raise unfollowable(value, name)
    node = floating_node(value, name)
    # The value may outlive the branch or loop body that is being traced, and so must its node.
    variable = Node(Fresh(), (node,), node.type, node.scope, user_line())
    rebind(value, variable)
    return variable


def require_followed(value: Tracer, variable: Node) -> None:
    """Raise if a watched view has since been read from its base again, which lost the variable."""
    if is_view(value) and variable not in ancestors([node_of(value)]):
        message = (
            "a derivative is taken by a view, and the array behind it was written or watched "
            "meanwhile. Take it by a .copy() of the view"
        )
        raise TraceError(located(message, user_line()))


def matching_nodes(
    nest: Any, structure: Structure, primals: Sequence[Node], name: str
) -> list[Node]:
    """The leaves of a nest of tangents or cotangents, each with the type of its primal."""
    try:
        leaves = flatten_like(structure, nest, name)
    except ValueError as error:
        raise ValueError(located(str(error), user_line())) from None
    return list(map(_matching_node, leaves, primals, structure.paths(name)))


def _matching_node(value: Any, primal: Node, name: str) -> Node:
    if value is None:
        raise ValueError(located(f"{name} is None. Give zeros of the right shape", user_line()))
    node, what = node_of(value), f"{name} must have the shape of the value that it belongs to"
    if primal.dtype.kind != "c":
        refuse_complex([node], name)
    if node.rank != primal.rank:
        message = f"{what}: got shape {_shown(node)} where {_shown(primal)} was expected"
        raise ValueError(located(message, user_line()))
    return conform(convert(node, primal.dtype), primal.shape, what)


def _shown(node: Node) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in node.shape)


def derivative_like(value: Any, derivative: Node | None) -> Tracer:
    """A derivative as the same kind of value as `value`, with zeros in place of None."""
    if derivative is None:
        node = node_of(value)
        derivative = full(node.shape, 0, node.dtype)
    return wrap(derivative, kind_of(value))
