"""`custom_gradient` and `custom_jvp`: functions that bring their own derivative."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from traceonce._api.custom_rules.rule_tracing import (
    CustomCall,
    CustomFunction,
    apply_with_rule,
    is_floating,
)
from traceonce._api.derivatives.tangents import (
    conjugates,
    derivative_like,
    leaves_like,
    optional_nodes,
)
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.recording import active_recording, call_user
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.complex_numbers import conjugate
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast
from traceonce._state.call_log import open_call_logs

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Rule = TypeVar("Rule", bound=Callable[..., Any])


def custom_gradient(fn: Callable[P, tuple[R, Callable[..., Any]]]) -> Callable[P, R]:
    """Decorates a function that returns `(y, grad_fn)`, so that it returns `y`.

    `grad_fn` takes a cotangent for each result, and returns one for each positional argument.
    If it has a parameter `variables` and the function reads trainable variables, it is given the
    list of those, and returns `(gradients of the arguments, gradients of the variables)`.
    """
    definition = _Gradient(fn)

    @functools.wraps(fn)
    def with_gradient(*args: P.args, **kwargs: P.kwargs) -> Any:
        if active_recording() is None:
            if open_call_logs():
                return run_staged(with_gradient, *args, **kwargs)
            return definition.pair(fn(*args, **kwargs), "(y, grad_fn)")[0]
        return apply_with_rule(definition, args, kwargs)

    return with_gradient


class _Gradient(CustomFunction):
    """A function under `custom_gradient`, which returns its rule as a closure."""

    reverse = True

    def primal(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        value, grad_fn = self.pair(call_user(self.fn, *args, **kwargs), "(y, grad_fn)")
        if not callable(grad_fn):
            message = f"{self.name} must return (y, grad_fn), and its grad_fn is not callable"
            raise TraceError(located(message, user_line()))
        return value, grad_fn

    def derive(self, call: CustomCall, seeds: Sequence[Node]) -> list[Tangent]:
        return conjugates(self._call_rule(call, list(map(conjugate, seeds))))

    def _call_rule(self, call: CustomCall, seeds: Sequence[Node]) -> list[Tangent]:
        cotangent = _nest_of(call.value, seeds, is_floating)
        given = cotangent if type(cotangent) in (tuple, list) else (cotangent,)
        if not call.variables:
            return self._by_arguments(call, call_user(call.closure, *given))
        returned = call_user(call.closure, *given, variables=list(call.variables))
        form = "(gradients of the arguments, gradients of the variables) from its grad_fn"
        by_arguments, by_variables = self.pair(returned, form)
        name, structure = f"the variables' gradient of {self.name}", flatten(list(call.anchors))[1]
        found = optional_nodes(by_variables, structure, call.anchors, name)
        return [*self._by_arguments(call, by_arguments), *found]

    def covers_variables(self, closure: Any) -> bool:
        return inspect.isfunction(closure) and "variables" in inspect.signature(closure).parameters

    def _by_arguments(self, call: CustomCall, returned: Any) -> list[Tangent]:
        """The cotangents of the traced float arguments, from what `grad_fn` returned."""
        if not any(map(call.varies, flatten(call.args)[0])):
            return []
        # It may leave out the arguments that have no floats, such as `self`.
        args = call.args
        if len(args) > 1 and _count(returned) != len(args):
            args = tuple(each for each in args if any(map(is_floating, flatten(each)[0])))
        if len(args) == 1 and (_count(returned) != 1 or _count(args[0]) == 1):
            returned = (returned,)
        leaves, structure = flatten(args)
        name = f"the gradient of {self.name}"
        gradients = leaves_like(structure, returned, name)
        primals = [node_of(leaf) if call.varies(leaf) else None for leaf in leaves]
        summed = unflatten(structure, map(_summed_to, gradients, primals))
        found = optional_nodes(summed, structure, primals, name)
        return [each for each, primal in zip(found, primals, strict=True) if primal is not None]


def _count(value: Any) -> int | None:
    return len(value) if isinstance(value, tuple | list) else None


def _summed_to(gradient: Any, primal: Tangent) -> Any:
    """A gradient, summed over the axes along which its argument was broadcast."""
    if gradient is None or primal is None or (node := node_of(gradient)).rank < primal.rank:
        return gradient
    node = reduce(node, "add", range(node.rank - primal.rank))
    stretched = [axis for axis, size in enumerate(primal.shape) if size == 1]
    return wrap(reduce(node, "add", stretched, keepdims=True), Kind.ARRAY)


class JvpFunction(Protocol[P, R_co]):
    """The type of what `custom_jvp` returns: a function or a method, with `defjvp`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...
    def defjvp(self, rule: Rule) -> Rule: ...
    @overload
    def __get__(self, instance: None, owner: type[Any], /) -> Self: ...
    @overload
    def __get__(
        self: JvpFunction[Concatenate[Any, Rest], R], instance: object, owner: type[Any], /
    ) -> Callable[Rest, R]: ...


def custom_jvp(fn: Callable[P, R], nondiff_argnums: Sequence[int] = ()) -> JvpFunction[P, R]:
    """Decorates a function whose forward derivative is then given with its `defjvp` decorator.

    The rule takes the arguments in `nondiff_argnums`, a tuple of the others and a tuple of their
    tangents. It returns the function's result and its tangent.
    """
    definition = _Jvp(fn, nondiff_argnums)

    @functools.wraps(fn)
    def with_jvp(*args: P.args, **kwargs: P.kwargs) -> Any:
        if active_recording() is None:
            return (
                run_staged(with_jvp, *args, **kwargs) if open_call_logs() else fn(*args, **kwargs)
            )
        return apply_with_rule(definition, *definition.divide(args, kwargs))

    def defjvp(rule: Callable[..., Any]) -> Callable[..., Any]:
        definition.rule = rule
        return rule

    vars(with_jvp)["defjvp"] = defjvp
    return cast("JvpFunction[P, R]", with_jvp)


class _Jvp(CustomFunction):
    """A function under `custom_jvp`, whose rule is a separate function."""

    reverse = False

    def __init__(self, fn: Callable[..., Any], fixed: Sequence[int]) -> None:
        super().__init__(fn)
        self.rule: Callable[..., Any] | None = None
        self._fixed = sorted(fixed)

    def divide(self, args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[Any, Any]]:
        """The arguments that have derivatives, and the rest by position or by keyword."""
        if inspect.isfunction(self.fn):
            bound = inspect.signature(self.fn).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        varying = tuple(each for at, each in enumerate(args) if at not in self._fixed)
        return varying, {at: args[at] for at in self._fixed} | kwargs

    def _named(self, kwargs: dict[Any, Any]) -> dict[str, Any]:
        return {name: value for name, value in kwargs.items() if isinstance(name, str)}

    def primal(self, args: Any, kwargs: Any) -> tuple[Any, None]:
        joined = list(args)
        for position in self._fixed:
            joined.insert(position, kwargs[position])
        return call_user(self.fn, *joined, **self._named(kwargs)), None

    def derive(self, call: CustomCall, seeds: Sequence[Node]) -> list[Tangent]:
        if self.rule is None:
            message = f"{self.name} has no rule yet. Give it one with @{self.name}.defjvp"
            raise TraceError(located(message, user_line()))
        fixed = [call.kwargs[position] for position in self._fixed]
        tangents = _nest_of(call.args, seeds, call.varies)
        returned = call_user(self.rule, *fixed, call.args, tangents, **self._named(call.kwargs))
        tangent = self.pair(returned, "(value, tangent) from its jvp rule")[1]
        leaves, structure = flatten(call.value)
        primals = [node_of(leaf) if is_floating(leaf) else None for leaf in leaves]
        if len(leaves) == 1 and primals[0] is not None and is_floating(tangent):
            # The tangent of an argument that was broadcast may be returned as it is.
            node = node_of(tangent)
            if node.rank <= primals[0].rank:
                tangent = wrap(broadcast(node, primals[0].shape), Kind.ARRAY)
        found = optional_nodes(tangent, structure, primals, f"the tangent of {self.name}")
        return [each for each, primal in zip(found, primals, strict=True) if primal is not None]


def _nest_of(like: Any, nodes: Sequence[Node], has_node: Callable[[Any], bool]) -> Any:
    """A nest of derivatives: the nodes, zeros for other floats, and None for the rest."""
    leaves, structure = flatten(like)
    remaining = iter(nodes)
    derivatives = [
        derivative_like(leaf, next(remaining) if has_node(leaf) else None)
        if is_floating(leaf)
        else None
        for leaf in leaves
    ]
    return unflatten(structure, derivatives)
