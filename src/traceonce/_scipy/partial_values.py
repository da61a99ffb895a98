"""Helpers for rules that act on what is known while tracing, and leave the rest to the program."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from traceonce._frontend.control.branch import branch
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.ops.warning import Warn
from traceonce._numpy.composing import decide_rare
from traceonce._numpy.registry import F, implements, invoke, unsupported
from traceonce._numpy.values import new_array


def is_constant(value: Any) -> bool:
    """Whether a nest is the same in every call."""
    evaluator = recording().evaluator
    traced = (leaf for leaf in nests.flatten(value)[0] if isinstance(leaf, Tracer))
    return not any(evaluator.depends_on(node_of(leaf)) for leaf in traced)


def concrete(value: Any, why: str) -> Any:
    """The real array or number. One that comes from a size or a scalar argument adds a guard."""
    return recording().evaluator.concrete(node_of(value), why)


def either(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """A branch between two algorithms. Where sizes decide it, only one of them is traced."""
    if isinstance(condition, Tracer) and not recording().evaluator.is_concrete(node_of(condition)):
        return branch(condition, if_true, if_false)
    return if_true() if condition else if_false()


def refusing(rarity: Any, value: Any, what: str) -> Any:
    """The same value, unless a rare condition on sizes holds. That case is left to SciPy."""
    is_so, value = decide_rare(rarity, value, what)
    if is_so:
        raise unsupported(what)
    return value


def warned(value: Any, condition: Any, category: str, message: str) -> Any:
    """The same array. Each call that uses it warns if the condition holds."""
    return new_array(Warn(category, message)(node_of(value), node_of(condition)))


def implements_on_data(name: str) -> Callable[[F], F]:
    """Like `implements`, but SciPy itself runs a call on constants, once, while tracing.

    An array that the body makes from constants is traced. Without this, a spline through such
    arrays would be fitted again in each call, and would have only the methods that have rules.
    """

    def register(rule: F) -> F:
        @functools.wraps(rule)
        def on_data(*args: Any, **kwargs: Any) -> Any:
            leaves = nests.flatten((args, kwargs))[0]
            if any(isinstance(leaf, Tracer) for leaf in leaves) and is_constant(leaves):
                raise unsupported(f"{name} of constants")
            return invoke(name, rule, args, kwargs)

        implements(name)(on_data)
        return rule

    return register
