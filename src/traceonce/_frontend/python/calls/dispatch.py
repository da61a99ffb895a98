"""What a call in converted code really calls. It has a rule, is converted, or is opaque."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.classify import CONTAINERS, OUTPUT_PACKAGES, is_users_function
from traceonce._frontend.capture.context import Capture, TraceMode, active_capture, assume
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.python.calls import container_methods, output, purity, random_generators
from traceonce._frontend.python.calls.opaque import call_opaque, call_with_tracers
from traceonce._frontend.python.calls.solvers import call_solver
from traceonce._frontend.python.calls.stacking import TAKE_LISTS
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import OneOf, TracedOptional
from traceonce._frontend.python.containers.proxies import (
    as_array,
    as_plain,
    as_sequence,
    replace_proxies,
)
from traceonce._frontend.python.staging.choices import switch_on
from traceonce._frontend.python.state.budget import unroll_budget
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._frontend.python.values import arrays, members, reading
from traceonce._frontend.python.values.constants import is_known
from traceonce._frontend.python.values.members import class_member, native_attribute
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Inlinable, Proxy
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer
from traceonce._ir.graph.source_info import Origin
from traceonce._numpy import registry
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

BUILTINS: dict[Any, Callable[..., Any]] = {}
"""Rules for Python's own functions, which take any arguments."""

_CALL_THEIR_FIRST = frozenset({map, filter, functools.reduce, itertools.starmap})
_ONLY_MOVE_ITEMS = frozenset(
    {tuple, list, dict, zip, enumerate, reversed, iter, next, slice, functools.partial}
    | {collections.deque, collections.OrderedDict, collections.defaultdict}
    | {x for x in vars(itertools).values() if isinstance(x, type) and x is not itertools.groupby}
) - {itertools.accumulate}
"""Functions that iterate over their arguments, and never look into an item."""
_TAKE_TRACED_VALUES = frozenset(
    {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy"}
    | {"dataclasses", "typing", "contextlib", "heapq", "bisect", "types"}
)
"""Packages that use a value only through its special methods, each of them traced or refused."""
_MANAGER_CODE = contextlib.contextmanager(lambda: iter(())).__code__
_CREATORS = frozenset(
    {np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange}
    | {np.zeros_like, np.ones_like, np.empty_like, np.full_like}
)
"""Functions traced even on constants, so that a large result is never stored in the program."""


def callee(function: Any, *, takes_defaults: bool = True) -> Any:
    """What to call in the place of a function."""
    if (capture := active_capture()) is None:
        return function
    kind = type(function)
    if kind is OneOf:
        return lambda *args, **kwargs: switch_on(
            function, lambda each: callee(each)(*args, **kwargs)
        )
    if registry.EXTENSIONS and (extended := _extended(capture, function, takes_defaults)):
        return extended
    return _callee(capture, function, takes_defaults)


def _extended(capture: Capture, function: Any, takes_defaults: bool) -> Callable[..., Any] | None:
    """What calls a function's rule from `extend` when it is given anything traced."""
    is_method = type(function) is MethodType
    rule = registry.implementation_of(function.__func__ if is_method else function)
    if rule is None or rule not in registry.EXTENSIONS:
        return None
    bound = [native_attribute(function, "__self__")] if is_method else []

    def call(*args: Any, **kwargs: Any) -> Any:
        if holds_tracer(nests.flatten((bound, args, kwargs))[0]):
            return rule(*bound, *args, **kwargs)
        return _callee(capture, function, takes_defaults)(*args, **kwargs)

    return call


def _callee(capture: Capture, function: Any, takes_defaults: bool) -> Any:
    kind = type(function)
    if kind is functools.partial:
        inner, args, keywords = (
            native_attribute(function, x) for x in ("func", "args", "keywords")
        )
        return functools.partial(
            callee(inner), *reading.read_items(args), **reading.read_mapping(keywords)
        )
    if kind is MethodType and is_users_function(function.__func__):
        inner = callee(native_attribute(function, "__func__"), takes_defaults=takes_defaults)
        return functools.partial(inner, native_attribute(function, "__self__"))
    if _makes_a_manager(function.__func__ if kind is MethodType else function):
        if kind is MethodType:
            inner = callee(native_attribute(function, "__func__"))
            return functools.partial(inner, native_attribute(function, "__self__"))
        return contextlib.contextmanager(
            callee(members.load_slot(vars(function), "__wrapped__", ""))
        )
    if is_users_function(function):
        unroll_budget().spend()
        if converted := members.converted(function, takes_defaults=takes_defaults):
            return converted
    elif not isinstance(function, type) and is_users_function(
        method := class_member(kind, "__call__")
    ):
        return functools.partial(callee(method, takes_defaults=takes_defaults), function)
    inner, bound = (
        (function.__func__, [native_attribute(function, "__self__")])
        if kind is MethodType
        else (function, [])
    )
    if issubclass(type(inner), Inlinable):
        return functools.partial(_through_wrapper, capture, inner, *bound)
    if function is super:
        return function
    if function is isinstance:
        return BUILTINS[function]
    return functools.partial(_unconverted, capture, function)


def _makes_a_manager(function: Any) -> bool:
    """Whether a function is a generator of the user's under `contextlib.contextmanager`."""
    is_wrapper = type(function) is FunctionType and function.__code__ is _MANAGER_CODE
    return is_wrapper and is_users_function(function.__wrapped__)


def _through_wrapper(capture: Capture, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = wrapper._call_body(callee, args, kwargs)
    return _unconverted(capture, wrapper, *args, **kwargs) if result is NotImplemented else result


def _unconverted(capture: Capture, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call code that knows no proxies: unwrap each optional argument, and switch on a choice."""
    if current_conversion().has_proxies:
        args = tuple(map(_unwrapped, args))
        kwargs = {name: _unwrapped(each) for name, each in kwargs.items()}
        at = next((at for at, each in enumerate(args) if type(each) is OneOf), None)
        if at is not None and not _only_keeps_or_shows(function):
            return switch_on(
                args[at], lambda each: callee(function)(*args[:at], each, *args[at + 1 :], **kwargs)
            )
    return _call(capture, function, args, kwargs)


def _unwrapped(value: Any) -> Any:
    return lists.current(value.unwrap()) if type(value) is TracedOptional else value


def _only_keeps_or_shows(function: Any) -> bool:
    if isinstance(function, type):
        return issubclass(function, BaseException) or is_users(function.__module__)
    return function is print or isinstance(getattr(function, "__self__", None), list)


def _call(capture: Capture, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    kind = type(function)
    is_method = kind in (MethodType, BuiltinMethodType, MethodWrapperType)
    owner = native_attribute(function, "__self__") if is_method else None
    if is_method and owner is not function.__self__:
        function = getattr(owner, function.__name__)
    if is_users_function(function):
        code = function.__code__
        origin = Origin(code.co_filename, code.co_firstlineno)
        args, kwargs = replace_proxies((args, kwargs), as_sequence)
        return call_opaque(capture, function, args, kwargs, is_pure=True, origin=origin)
    if isinstance(function, type) and is_users(function.__module__):
        return _construct(capture, function, args, kwargs)
    if kind in (type, BuiltinMethodType) and function in BUILTINS:
        return BUILTINS[function](*args, **kwargs)
    is_objects = kind is MethodWrapperType and function.__objclass__ is object
    if is_objects and (rule := BUILTINS.get(getattr(object, function.__name__))):
        return rule(owner, *args, **kwargs)
    if (issubclass(type(owner), CONTAINERS) and kind is not MethodType) or lists.is_traced(owner):
        return container_methods.call(capture, function, owner, *args, **kwargs)
    if kind is BuiltinMethodType and function.__name__ == "__subclasses__":
        found: list[type] = function(*args, **kwargs)
        assume(owner, f"the subclasses of {owner}", lambda _: function() == found)
        return [*found]
    if rule := output.rule_for(function, owner):
        capture.assumptions.keep_off_disk("it writes output while it is traced")
    if rule := rule or random_generators.rule_for(function, owner):
        return rule(capture, *args, **kwargs)
    if is_ours(package := _package(function, owner)):
        return _call_traceonce(capture, function, args, kwargs)
    if rule := _rule_for(function):
        return rule(*args, **kwargs)
    return _call_library(capture, function, owner, package, args, kwargs)


def _rule_for(function: Any) -> Callable[..., Any] | None:
    """The rule for a builtin, or for a function that passes its arguments on unread."""
    if isinstance(function, type) and issubclass(function, BaseException):
        return function
    if isinstance(function, type) and issubclass(function, tuple) and hasattr(function, "_fields"):
        return function
    if type(function) not in (type, BuiltinMethodType):
        if rule := BUILTINS.get(type(function).__call__):
            return functools.partial(rule, function)
        return BUILTINS.get(function) if type(function).__module__ == "builtins" else None
    if function not in _CALL_THEIR_FIRST and function not in _ONLY_MOVE_ITEMS:
        return None

    def move(*args: Any, **kwargs: Any) -> Any:
        count = {next: 1, functools.partial: 0, itertools.repeat: 0}.get(function, len(args))
        moved = [*map(_moved, args[:count]), *args[count:]]
        if function is dict and args and not hasattr(moved[0], "keys"):
            moved[0] = ((reading.read_key(k), v) for k, v in map(reading.read_items, moved[0]))
        return function(*replace_proxies(moved, as_sequence), **kwargs)

    def _moved(value: Any) -> Any:
        is_function = callable(value) and not hasattr(value, "__iter__")
        return callee(value) if is_function else reading.read_items(value)

    return move


def _call_traceonce(capture: Capture, function: Any, args: Any, kwargs: Any) -> Any:
    is_array_method = (
        getattr(getattr(function, "func", function), "__module__", None) == registry.__name__
    )
    args, kwargs = deep_guards.read_contents(capture, (args, kwargs), frozenset())
    args, kwargs = replace_proxies((args, kwargs), as_array if is_array_method else as_plain)
    if is_array_method:
        _expect_native_order(capture, args, kwargs)
    else:
        deep_guards.pass_to_library(capture, [function, *args, *kwargs.values()])
    return arrays.note_result(function(*args, **kwargs), nests.flatten((args, kwargs))[0])


def _call_library(
    capture: Capture, function: Any, owner: Any, package: str, args: Any, kwargs: Any
) -> Any:
    """Call a library: by its rule, on concrete values, converted, or with traced values as such."""
    if package in OUTPUT_PACKAGES and package != "_pytest":
        if package != "warnings":
            capture.prefer_python(f"this calls {package}. Do that outside the function")
        capture.assumptions.keep_off_disk(f"it calls {package}")
        return function(*args, **kwargs)
    implementation = _implementation_of(function)
    if implementation or package == "numpy":
        args, kwargs = reading.read_all((args, kwargs))
    if implementation is not None and implementation in registry.HIGHER_ORDER:
        return call_solver(capture, function, implementation, args, kwargs)
    is_traced = holds_tracer([*args, *kwargs.values()])
    if is_traced and type(owner) is np.ndarray:
        return getattr(arrays.protected_copy(owner), function.__name__)(*args, **kwargs)
    if implementation and (is_traced or any(function is each for each in _CREATORS)):
        deep_guards.read_contents(capture, function if owner is None else owner)
        return _trace(capture, function, implementation, args, kwargs)
    is_array_library = package in ("numpy", "scipy") or not is_fixed(package)
    args, kwargs = replace_proxies(
        (args, kwargs), as_array if is_traced and is_array_library else as_sequence
    )
    is_pure = package.lstrip("_") in purity.PURE_PACKAGES
    is_pure &= getattr(function, "__name__", None) not in purity.IMPURE_NAMES

    def opaque(*args: Any, **kwargs: Any) -> Any:
        return call_opaque(capture, function, args, kwargs, is_pure=is_pure)

    if package.lstrip("_") in _TAKE_TRACED_VALUES and not hasattr(function, "cache_info"):
        return opaque(*args, **kwargs)
    reach = ReachableSet([((args, kwargs), "")], lambda x: capture.reads.is_outer(x) or callable(x))
    traced = [each for each in reach.objects.values() if type(each) is Tracer]
    if any(issubclass(type(each), Proxy) for each in reach.objects.values()):
        if (
            package == "pandas"
            or is_fixed(package)
            or not (converted := _converted_anyway(function))
        ):
            raise registry.unsupported(
                f"{registry.name_of(function)} of a Series, a frame or a sparse matrix"
            )
        return converted(*args, **kwargs)
    if not isinstance(owner, np.ufunc) and arrays.are_constant(traced):
        return arrays.call_on_values(opaque, args, kwargs)
    if not is_fixed(package) and (converted := _converted_anyway(function)):
        return converted(*args, **kwargs)
    if (
        isinstance(function, np.ufunc)
        or isinstance(owner, np.ufunc)
        or hasattr(function, "_implementation")
    ):
        # NumPy dispatches to the traced array itself.
        return function(*_protected_outputs(function, args, kwargs), **kwargs)
    # NumPy's own Python code is written for any array. Other code gets one only if it must.
    if package == "numpy" or capture.mode is TraceMode.GRAPH:
        return call_with_tracers(opaque, args, kwargs)
    if all(map(is_known, traced)):
        return arrays.call_on_values(opaque, args, kwargs, f"{registry.name_of(function)}()")
    raise registry.unsupported(registry.name_of(function))


def _converted_anyway(function: Any) -> Callable[..., Any] | None:
    """A function of an installed package, which is converted like the user's if it must be."""
    if type(function) is MethodType and (
        converted := _converted_anyway(native_attribute(function, "__func__"))
    ):
        return functools.partial(converted, function.__self__)
    return members.converted(function) if type(function) is FunctionType else None


def _implementation_of(function: Any) -> Callable[..., Any] | None:
    """A function's rule. That of a callable object, such as a polynomial, is found by its class."""
    found = registry.implementation_of(function)
    if found is None and (found := registry.implementation_of(type(function).__call__)):
        return functools.partial(found, function)
    return found


def _trace(
    capture: Capture, function: Any, implementation: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Apply a rule of NumPy's. If it refuses constant arguments, call the real function."""
    if args and lists.is_traced(args[0]) and function in TAKE_LISTS:
        return TAKE_LISTS[function](lists.current(args[0]).stacked(), *args[1:], **kwargs)
    if function in (np.array, np.asarray) and not (kwargs or args[1:]) and lists.is_traced(*args):
        return lists.current(*args).as_array()
    args, kwargs = replace_proxies((args, kwargs), as_array)
    args = _protected_outputs(function, args, kwargs)
    if function is not np.frombuffer:  # Its rule swaps the bytes.
        _expect_native_order(capture, args, kwargs)
    try:
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            return function(*args, **kwargs)  # NumPy sorts out a positional `out`.
        return registry.invoke(registry.name_of(function), implementation, args, kwargs)
    except Unsupported:
        if not arrays.are_constant((args, kwargs)):
            raise

    def opaque(*args: Any, **kwargs: Any) -> Any:
        return call_opaque(capture, function, args, kwargs, is_pure=True)

    return arrays.call_on_values(opaque, args, kwargs)


_WRITE_TO_THEIR_FIRST = frozenset(
    {"copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis", "at"}
)


def _protected_outputs(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Replace the real arrays that a function would write traced values to by protected copies."""

    def protect(value: Any) -> Any:
        return arrays.protected_copy(value) if type(value) is np.ndarray else value

    if "out" in kwargs:
        kwargs["out"] = nests.map_leaves(protect, kwargs["out"])
    if getattr(function, "__name__", None) in _WRITE_TO_THEIR_FIRST:
        return (*map(protect, args[:1]), *args[1:])
    count = function.nin if isinstance(function, np.ufunc) else len(args)
    return (*args[:count], *map(protect, args[count:]))


def _expect_native_order(capture: Capture, args: Any, kwargs: dict[str, Any]) -> None:
    """A graph has no byte orders, so a dtype that asks for another would be taken for its own."""
    for each in (*args, *kwargs.values()):
        is_spelled = type(each) is str and re.fullmatch(r"[<>][a-z]\d*", each)
        if (is_spelled or isinstance(each, np.dtype)) and not np.dtype(each).isnative:
            capture.prefer_python(
                f"the byte order of {each!r} cannot be traced. Convert it outside"
            )


def _package(function: Any, owner: Any) -> str:
    """The library whose code a call runs, which for a user's subclass is that of its base."""
    if isinstance(function, np.ufunc):
        return "numpy"
    if type(function) is FunctionType:  # A wrapper has the `__module__` of what it wraps.
        return package_of(function.__globals__.get("__name__"))
    if type(function) is MethodType and type(function.__func__) is FunctionType:
        return _package(function.__func__, None)
    is_method = owner is not None and not issubclass(type(owner), ModuleType | type)
    is_instance = not isinstance(function, type) and is_ours(type(function).__module__)
    module = getattr(function, "__module__", None)
    if is_method or is_instance or not isinstance(module, str) or is_users(module):
        bases = type(owner if is_method else function).__mro__
        module = next(base.__module__ for base in bases if not is_users(base.__module__))
    return package_of(module)


def _construct(capture: Capture, kind: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call a class of the user's."""
    if type(kind).__call__ is not type.__call__:
        if is_users_function(method := class_member(type(kind), "__call__")):
            return callee(method)(kind, *args, **kwargs)
        return call_opaque(capture, kind, args, kwargs, is_pure=True)
    make, initialise = class_member(kind, "__new__"), class_member(kind, "__init__")
    make = native_attribute(make, "__func__") if type(make) is staticmethod else make
    if make is object.__new__ and initialise is not object.__init__:
        instance = object.__new__(kind)
    elif is_users_function(make) and not hasattr(kind, "_fields"):
        instance = callee(make)(kind, *args, **kwargs)
    else:
        instance = make(kind, *map(_given_to_a_base(kind), args), **kwargs)
    if not isinstance(instance, kind) or initialise is object.__init__:
        return instance
    if (
        dataclasses.is_dataclass(kind)
        and getattr(initialise, "__code__", None)
        and members.converted(initialise) is None
    ):
        _initialise_fields(instance, initialise, args, kwargs)
    else:
        callee(initialise.__get__(instance, kind))(*args, **kwargs)
    return instance


def _given_to_a_base(kind: Any) -> Callable[[Any], Any]:
    keeps_them = hasattr(kind, "_fields") or issubclass(kind, BaseException)
    return (lambda value: value) if keeps_them else reading.read_items


def _initialise_fields(instance: Any, initialise: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Run the `__init__` that `dataclasses` wrote, with the user's code in it converted."""
    later: list[tuple[Any, ...]] = []
    fields = type("Fields", (), {"__post_init__": lambda _, *given: later.append(given)})()
    factories = {
        id(x.default_factory) for x in dataclasses.fields(instance) if callable(x.default_factory)
    }

    def hooked(value: Any) -> Any:
        if id(value) not in factories:
            return value
        if (capture := active_capture()) and capture.reads.is_outer(initialise):
            capture.reads.observe(capture.reads.pinned(value, "a default_factory"), value)
        return lambda: arrays.trace_result(callee(value)())

    cells = tuple(type(x)(hooked(x.cell_contents)) for x in initialise.__closure__ or ())
    converted = FunctionType(
        initialise.__code__, initialise.__globals__, None, initialise.__defaults__, cells
    )
    converted.__kwdefaults__ = initialise.__kwdefaults__
    converted(fields, *args, **kwargs)
    is_frozen = instance.__dataclass_params__.frozen
    for name, value in vars(fields).items():
        BUILTINS[object.__setattr__ if is_frozen else setattr](instance, name, value)
    for given in later:
        callee(BUILTINS[getattr](instance, "__post_init__"))(*given)
