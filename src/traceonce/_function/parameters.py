"""A function's parameters, and the specs that are declared for them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.user_calls import call_user
from traceonce._function.arguments import Declaration, Values
from traceonce._function.leaves import pattern_of
from traceonce._function.specs import TensorSpec
from traceonce._user_code import is_ours

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


def signature_of(fn: Callable[..., Any]) -> Signature:
    """The parameters that `fn` itself has. Defaults are passed, so a mere description won't do."""
    if is_ours(type(getattr(fn, "__func__", fn)).__module__):
        return inspect.signature(fn)
    if isinstance(fn, FunctionType | MethodType) or isinstance(type(fn).__call__, FunctionType):
        # A wrapper need not take what the function inside it takes.
        return inspect.signature(fn, follow_wrapped=False)
    if isinstance(fn, functools.partial) and isinstance(fn.func, FunctionType | MethodType):
        return inspect.signature(fn, follow_wrapped=False)
    return inspect.signature(lambda *args, **kwargs: None)


def call_with(fn: Callable[..., Any], signature: Signature, values: Values) -> Any:
    bound = inspect.BoundArguments(signature, values)
    return call_user(fn, *bound.args, **bound.kwargs)


def declare(
    name: str, signature: Signature, specs: Sequence[Any], *, is_method: bool
) -> dict[str, Declaration]:
    """Pair an `input_signature` with the positional parameters, leaving out a method's first."""
    parameters = list(signature.parameters.values())
    positional = [each.name for each in parameters if each.kind in POSITIONAL]
    skipped = int(is_method or positional[:1] in (["self"], ["cls"]))
    if specs and skipped > len(positional):
        raise TypeError(f"input_signature needs {name}() to name its `self` parameter")
    by_name = dict(zip(positional[skipped:], specs, strict=False))
    if rest := tuple(specs[len(by_name) :]):
        star = next((each for each in parameters if each.kind is Parameter.VAR_POSITIONAL), None)
        if star is None:
            raise TypeError(
                f"input_signature has {len(specs)} entries, "
                f"but {name}() takes {len(by_name)} positional arguments"
            )
        by_name[star.name] = rest
    declared = {}
    for parameter, spec in by_name.items():
        leaves, structure = nests.flatten(spec)
        patterns = map(pattern_of, leaves, structure.paths(parameter))
        declared[parameter] = Declaration(structure, tuple(patterns))
    return declared


def checked_specs(input_signature: Any) -> tuple[Any, ...]:
    if type(input_signature) not in (list, tuple):
        raise TypeError(
            "input_signature is a list with a TensorSpec, or a nest of them, for each argument; "
            f"got {input_signature!r}"
        )
    leaves, structure = nests.flatten(input_signature)
    for leaf, name in zip(leaves, structure.paths("input_signature"), strict=True):
        if not isinstance(leaf, TensorSpec):
            raise TypeError(f"{name} must be a TensorSpec, not {leaf!r}")
    return tuple(input_signature)
