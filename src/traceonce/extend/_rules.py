"""Adding rules for functions, and calling the rules and the ops that exist."""

from __future__ import annotations

import inspect
import math
import pkgutil
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from traceonce._errors import GraphError
from traceonce._frontend.capture.context import keep_off_disk
from traceonce._frontend.tracer.recording import active_recording, call_user
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, node_of, refusal
from traceonce._ir.graph.core_ops import parameter, results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, Op, new_trace
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.elementwise import Pointwise, equal, where
from traceonce._ir.ops.linalg.factorizations import Cholesky
from traceonce._ir.ops.shaping import broadcast_together
from traceonce._numpy import registry
from traceonce._numpy.values import as_array, error, extent, result, size_of
from traceonce._scipy.stats.methods import in_standard_form
from traceonce._scipy.stats.vectors import OF_VECTORS
from traceonce.extend._staging import expect_trace

Rule = TypeVar("Rule", bound=Callable[..., Any])

_OPS = {
    "advance": {"steps"},
    "cholesky": set(),
    "conform": {"shape", "what"},
    "fingerprint": set(),
    "octets": {"width"},
    "special": {"function"},
    "string_length": set(),
    "substring": set(),
    "threefry": {"word"},
}
"""The ops that `apply_op` takes, with their attributes. docs/extending.md describes them."""


def implements(*functions: Callable[..., Any] | str) -> Callable[[Rule], Rule]:
    """A decorator for the rule of some functions: what is traced in their place.

    The rule takes the same arguments, and is written in whatever can be traced. It is used when
    an argument is traced, and from the next trace on replaces any earlier rule. A dotted name
    stands for a function without importing it.
    """
    for function in functions:
        if not (callable(function) or (isinstance(function, str) and "." in function)):
            raise TypeError(f"implements takes functions and dotted names, not {function!r}")
    if not functions:
        raise TypeError("implements needs the function that the rule is for")

    def register(rule: Rule) -> Rule:
        if not callable(rule):
            raise TypeError(f"a rule is a function, not {rule!r}. Write @implements(function)")
        signature = inspect.signature(rule)

        def converted(*args: Any, **kwargs: Any) -> Any:
            try:
                signature.bind(*args, **kwargs)
            except TypeError as misfit:
                raise refusal(
                    f"the rule {registry.name_of(rule)} does not fit this call: {misfit}"
                ) from None
            keep_off_disk(f"it uses the rule {registry.name_of(rule)}")
            return call_user(rule, *args, **kwargs)

        names = (x if isinstance(x, str) else registry.name_of(x) for x in functions)
        registry.EXTENSIONS[converted] = " ".join(names)
        registry.implements(*functions)(converted)
        return rule

    return register


def rule_for(function: Callable[..., Any] | str) -> Callable[..., Any]:
    """The traced form of a function, for use in a trace.

    Code that is not converted needs it for what NumPy does not dispatch, such as `np.arange` of
    a traced size. A rule that was added by dotted name is found by that name, with no import.
    """
    if isinstance(function, str):
        name, rule = function, registry.BY_NAME.get(function)
        rule = rule or registry.implementation_of(pkgutil.resolve_name(function))
    else:
        name, rule = registry.name_of(function), registry.implementation_of(function)
    if rule is None:
        raise LookupError(f"{name} has no rule. to.supported() lists the functions that have one")

    def traced(*args: Any, **kwargs: Any) -> Any:
        expect_trace(f"the rule for {name}")
        return registry.invoke(name, rule, args, kwargs)

    return traced


def standard_formula(distribution: str, method: str, /, *arguments: Any) -> Any:
    """A method of a `scipy.stats` distribution, with no `loc` or `scale`, for use in a trace.

    "logpdf" and "logpmf" check nothing and keep the dtype. "logcdf" and "logsf" do not underflow
    where SciPy's do. The page on extending has the rest.
    """
    expect_trace("standard_formula")
    formula = OF_VECTORS.get((distribution, method)) or in_standard_form(distribution, method)
    if formula is None:
        raise error(ValueError, f"there is no formula for scipy.stats.{distribution}.{method}")
    return formula(*map(as_array, arguments))


def apply_op(kind: str, /, *inputs: Any, **attributes: Any) -> Any:
    """Apply one of the few ops that NumPy has no name for, which the page on extending lists.

    Nothing is cast, but the inputs of an elementwise op broadcast. A size may be traced. With
    nothing traced, the op runs on NumPy at once.
    """
    if kind not in _OPS:
        raise error(ValueError, f"there is no op called {kind!r}. Choose from {', '.join(_OPS)}")
    if attributes.keys() != _OPS[kind]:
        raise error(TypeError, f"{kind} takes the attributes {sorted(_OPS[kind])}")
    if active_recording() and holds_tracer([*inputs, *attributes.values()]):
        return result(_apply(kind, attributes, list(map(node_of, inputs))))
    arrays = list(map(np.asarray, inputs))
    with new_trace():
        parameters = [parameter(ArrayType(each.dtype, each.shape)) for each in arrays]
        graph = Graph(parameters, [_apply(kind, attributes, parameters)])
    return run(graph, arrays)[0]


def _apply(kind: str, attributes: dict[str, Any], nodes: list[Node]) -> Node:
    op = Op.kinds[kind](**{name: _as_attribute(value) for name, value in attributes.items()})
    try:
        if isinstance(op, Cholesky):
            factor, status = results(op(*nodes))
            return where(*broadcast_together(equal(status, 0), factor), math.nan)
        return op(*(broadcast_together(*nodes) if isinstance(op, Pointwise) else nodes))
    except GraphError as misuse:
        raise error(TypeError, str(misuse)) from None


def _as_attribute(value: Any) -> Any:
    if isinstance(value, Tracer):
        return extent(size_of(value))
    return tuple(map(_as_attribute, value)) if type(value) is tuple else value
