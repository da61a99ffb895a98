"""What a call in converted code really calls."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.python import arrays, generators
from traceonce._frontend.python.choices import among
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import OneOf, Partial
from traceonce._frontend.python.containers.resolving import as_array, as_it_is, as_plain, resolved
from traceonce._frontend.python.containers.stacking import TAKE_LISTS
from traceonce._frontend.python.session import active_session, is_fixed, session
from traceonce._frontend.python.syntax.converter import Converter
from traceonce._frontend.tracer.tracer import holds_tracer
from traceonce._numpy import registry

BUILTINS: dict[Any, Callable[..., Any]] = {}
"""Stand-ins for Python's own functions, which take any arguments."""

_SEE_THEIR_CALLER = frozenset({globals, vars, dir, super, warnings.warn, id})
_CALL_THEIR_FIRST = frozenset({map, filter, functools.reduce, itertools.starmap})
_CREATORS = frozenset(
    {np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange}
    | {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
)
"""These are traced even on constants, so that a large result is never stored in the program."""


@functools.cache
def _converter() -> Converter:
    from traceonce._frontend.python.hooks import CONVERTER  # Converted code calls this module.

    return CONVERTER


def convert(function: FunctionType) -> FunctionType:
    return _converter()(function)


def users_own(member: Any) -> FunctionType | None:
    """The converted form of a function of the user's."""
    is_plain = type(member) is FunctionType
    if (
        is_plain
        and (current := active_session())
        and current.is_users(member.__globals__.get("__name__"))
    ):
        return convert(member)
    return None


def callee(function: Any) -> Any:
    if active_session() is None:
        return function
    kind = type(function)
    if kind is OneOf:
        return lambda *args, **kwargs: among(function, lambda each: callee(each)(*args, **kwargs))
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if kind in (type, BuiltinMethodType) and function in _SEE_THEIR_CALLER:
        return function
    if function is isinstance:
        return BUILTINS[function]
    target: Any
    if converted := users_own(function):
        target = converted
    elif kind is MethodType and (converted := users_own(function.__func__)):
        target = MethodType(converted, function.__self__)
    elif converted := users_own(kind.__call__):
        target = MethodType(converted, function)
    else:
        target = _stand_in(function)
    if converted and _converter().has_made(converted.__code__):
        return target
    return functools.partial(_unconverted, function, target)


def _stand_in(function: Any) -> Any:
    kind = type(function)
    if kind in (BuiltinMethodType, MethodType) and isinstance(
        owner := function.__self__, list | dict
    ):
        method = getattr(list if isinstance(owner, list) else dict, function.__name__, None)
        if method in BUILTINS and (kind is BuiltinMethodType or lists.is_traced(owner)):
            return functools.partial(BUILTINS[method], owner)
    if kind.__call__ is type.__call__ and session().is_users(function.__module__):
        return functools.partial(_construct, function)
    if kind in (type, BuiltinMethodType) and function in BUILTINS:
        return BUILTINS[function]
    return functools.partial(_foreign, function)


def _unconverted(function: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that knows nothing of values which differ in kind from run to run."""
    if not session().has_stand_ins:
        return target(*args, **kwargs)
    args = tuple(map(_present, args))
    kwargs = {name: _present(each) for name, each in kwargs.items()}
    at = next((at for at, each in enumerate(args) if type(each) is OneOf), None)
    if at is None or _only_keeps_or_shows(function):
        return target(*args, **kwargs)
    return among(
        args[at], lambda each: callee(function)(*args[:at], each, *args[at + 1 :], **kwargs)
    )


def _present(value: Any) -> Any:
    return lists.current(value.unwrap()) if type(value) is Partial else value


def _only_keeps_or_shows(function: Any) -> bool:
    if isinstance(function, type):
        return issubclass(function, BaseException) or session().is_users(function.__module__)
    return function is print or isinstance(getattr(function, "__self__", None), list)


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    initialise = users_own(kind.__init__)
    if initialise is None or kind.__new__ is not object.__new__:
        instance = kind(*args, **kwargs)
    else:
        initialise(instance := object.__new__(kind), *args, **kwargs)
    arrays.adopt_attributes(instance)
    return instance


def _foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_method = type(function) in (MethodType, BuiltinMethodType)
    owner = function.__self__ if is_method else None
    if isinstance(owner, list | dict | tuple):
        return function(*args, **kwargs)
    if (package := _package(function, owner)) == "traceonce":
        is_array_method = getattr(function, "__module__", None) == registry.__name__
        args, kwargs = resolved((args, kwargs), as_array if is_array_method else as_plain)
        return function(*args, **kwargs)
    if type(function) in (type, BuiltinMethodType) and function in _CALL_THEIR_FIRST and args:
        return function(args[0] and callee(args[0]), *resolved(args[1:], as_it_is), **kwargs)
    is_traced = holds_tracer([*args, *kwargs.values()])
    if is_traced and type(owner) is np.ndarray:
        return getattr(session().captured.keep(owner), function.__name__)(*args, **kwargs)
    implementation = implementation_of(function)
    if implementation and (is_traced or (package == "numpy" and function in _CREATORS)):
        return _trace(function, implementation, args, kwargs)
    if is_traced and (package in ("numpy", "scipy") or not is_fixed(package)):
        call = functools.partial(_library, function, owner, package)
        return generators.call(call, owner, *resolved((args, kwargs), as_array))
    return generators.call(function, owner, *resolved((args, kwargs), as_it_is))


def implementation_of(function: Any) -> Callable[..., Any] | None:
    """An object of NumPy's that is called, such as a polynomial, is registered by its class."""
    found = registry.implementation_of(function)
    if found is None and (found := registry.implementation_of(type(function).__call__)):
        return functools.partial(found, function)
    return found


def _trace(function: Any, implementation: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if args and lists.is_traced(args[0]) and function in TAKE_LISTS:
        return TAKE_LISTS[function](lists.current(args[0]).stacked(), *args[1:], **kwargs)
    args, kwargs = resolved((args, kwargs), as_array)
    try:
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            return function(*args, **kwargs)  # NumPy sorts out a positional `out`.
        return registry.invoke(registry.name_of(function), implementation, args, kwargs)
    except TraceError:
        if not arrays.are_constant((args, kwargs)):
            raise
    return arrays.call_on_constants(function, args, kwargs)


def _library(function: Any, owner: Any, package: str, /, *args: Any, **kwargs: Any) -> Any:
    """A function that has no traced form, though it may reach one."""
    if generators.picks_rows(function, owner, args, kwargs):
        return args[0][function(len(args[0]), *args[1:], **kwargs)]
    if not isinstance(owner, np.ufunc) and arrays.are_constant((args, kwargs)):
        return arrays.call_on_constants(function, args, kwargs)
    if not is_fixed(package):
        if type(function) is FunctionType:
            function = convert(function)
        elif type(function) is MethodType and type(function.__func__) is FunctionType:
            function = MethodType(convert(function.__func__), owner)
    return function(*args, **kwargs)


def _package(function: Any, owner: Any) -> str:
    if isinstance(function, np.ufunc):
        return "numpy"
    is_method = owner is not None and not isinstance(owner, ModuleType | type)
    module = type(owner).__module__ if is_method else getattr(function, "__module__", None)
    return (module if isinstance(module, str) else type(function).__module__).partition(".")[0]
