"""The Python function that is compiled: its parameters, and the specs declared for them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from types import FunctionType, MethodType
from typing import Any

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Inlinable
from traceonce._frontend.tracer.recording import active_recording, call_user
from traceonce._function.arguments.calls import Declaration, Declared, Values
from traceonce._function.arguments.patterns import pattern_of
from traceonce._function.options import FunctionOptions
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import StaticLeaf
from traceonce._user_code import is_ours

_WRAPPER_DEPTH = 6
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class PythonFunction:
    """An undecorated callable, with the decorator's options and its name in messages."""

    def __init__(
        self, fn: Callable[..., Any], options: FunctionOptions, name: str | None = None
    ) -> None:
        self.fn, self.options, self.signature = fn, options, _signature_of(fn)
        self.name: str = name or getattr(fn, "__qualname__", None) or type(fn).__name__
        self.is_local_to_trace = active_recording() is not None
        """Whether a traced body has decorated it, so that it dies with that trace."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Values:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)

    def declared(self, *, is_method: bool = False) -> Declared:
        """The `input_signature`, paired with the positional parameters other than `self`."""
        specs = self.options.input_signature or ()
        parameters = list(self.signature.parameters.values())
        positional = [each.name for each in parameters if each.kind in _POSITIONAL]
        skipped = int(is_method or positional[:1] in (["self"], ["cls"]))
        if specs and skipped > len(positional):
            raise TypeError(f"input_signature needs {self.name}() to name its `self` parameter")
        by_name = dict(zip(positional[skipped:], specs, strict=False))
        if rest := tuple(specs[len(by_name) :]):
            star = next((x for x in parameters if x.kind is Parameter.VAR_POSITIONAL), None)
            if star is None:
                raise TypeError(
                    f"input_signature has {len(specs)} entries, "
                    f"but {self.name}() takes {len(by_name)} positional arguments"
                )
            by_name[star.name] = rest
        declared = {}
        for parameter, spec in by_name.items():
            leaves, structure = nests.flatten(spec)
            patterns = map(pattern_of, leaves, structure.paths(parameter))
            declared[parameter] = Declaration(structure, tuple(patterns))
        return declared


def call_with(fn: Callable[..., Any], signature: Signature, values: Values) -> Any:
    """Call the user's function. While tracing, its source is converted."""
    bound = inspect.BoundArguments(signature, values)
    return call_user(fn, *bound.args, **bound.kwargs)


def codes_of(*values: Any, depth: int = _WRAPPER_DEPTH) -> list[object]:
    """The code objects of the functions among some values, and of those in their closures.

    They are a key that only sorts traces, in memory and on disk. Guards do the deciding.
    """
    found: list[object] = []
    for value in values:
        kind = type(value)
        if kind is MethodType:
            value, kind = value.__func__, type(value.__func__)
        if kind is FunctionType:
            found.append(value.__code__)
            if value.__closure__ and depth:
                found += codes_of(*_contents(value), depth=depth - 1)
        elif kind is functools.partial:
            found += codes_of(value.func, depth=depth)
        elif issubclass(kind, Inlinable):
            found += codes_of(getattr(value, "__wrapped__", None), depth=depth)
    return found


def _contents(function: FunctionType) -> list[Any]:
    """The other functions in a closure."""
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A cell is still empty.
        return []
    return [each for each in cells if callable(each) and each is not function]


def _signature_of(fn: Callable[..., Any]) -> Signature:
    """The parameters that `fn` really has, or `*args, **kwargs` if those cannot be known.

    The signature of a builtin is only a description, whose defaults it may not accept.
    """
    if is_ours(type(getattr(fn, "__func__", fn)).__module__):
        return inspect.signature(fn)
    if isinstance(fn, FunctionType | MethodType) or isinstance(type(fn).__call__, FunctionType):
        # A wrapper need not take what the function inside it takes.
        return inspect.signature(fn, follow_wrapped=False)
    if isinstance(fn, functools.partial) and isinstance(fn.func, FunctionType | MethodType):
        return inspect.signature(fn, follow_wrapped=False)
    return inspect.signature(lambda *args, **kwargs: None)


def checked_specs(input_signature: Any) -> tuple[Any, ...]:
    """An `input_signature` as a tuple. Raises TypeError unless it is nests of specs."""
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


def with_constant_defaults(signature: Signature, declared: Declared) -> Signature:
    """The signature, with a default for each trailing parameter that can have only one value."""
    parameters, may_be_omitted = [], True
    for parameter in reversed(list(signature.parameters.values())):
        structure, patterns = declared[parameter.name]
        constants = [each.value for each in patterns if isinstance(each, StaticLeaf)]
        is_named = parameter.kind is parameter.KEYWORD_ONLY
        is_positional = parameter.kind in _POSITIONAL
        if len(constants) == len(patterns) and (is_named or (is_positional and may_be_omitted)):
            parameter = parameter.replace(default=nests.unflatten(structure, constants))
        may_be_omitted &= not is_positional or parameter.default is not parameter.empty
        parameters.append(parameter)
    return signature.replace(parameters=parameters[::-1])


def without_self(signature: Signature) -> Signature:
    return signature.replace(parameters=list(signature.parameters.values())[1:])
