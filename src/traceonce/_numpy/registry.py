"""The table of tracing rules, which the other modules fill by decorator.

An implementation takes the arguments of the function that it stands for, under the same names, and
leaves out the keywords that it cannot honour. It may be written in public NumPy.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import BuiltinMethodType, MethodDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeVar

from traceonce._frontend.tracer import maybe_array
from traceonce._frontend.tracer.protocols import ARRAY_HOLDERS, BaseVariable, Proxy
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, refusal
from traceonce._locks import ForkSafeLock

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

FUNCTIONS: dict[Any, Implementation] = {}
"""The implementation of each function, whether or not NumPy dispatches it."""
MEMBERS: dict[str, Callable[[Tracer], Any]] = {}
"""A getter for each attribute and method of a traced value."""
PROXIES: dict[type, Callable[[Any], Proxy]] = {}
"""For a class of another library, what makes the proxy for an instance that a body captured."""
UNBOXERS: dict[type, Unboxing] = {}
"""The classes whose objects are nothing but arrays and sizes, such as sparse matrices."""
TAKE_PROXIES: set[Implementation] = set()
"""The rules that are written for proxies, and so are given their arguments as they are."""
EXTENSIONS: dict[Implementation, str] = {}
"""The rules from `extend`, each with the names of its functions. They see into any nest."""
HIGHER_ORDER: set[Implementation] = set()
"""The rules that take the user's functions. See `higher_order`."""
BY_NAME: dict[str, Implementation] = {}
"""Those that were registered by dotted name."""
NAMES: list[str] = []
"""Every function that was registered by dotted name, whether or not it has been imported."""
DEFERRED: list[str] = []
"""Our modules of rules that are imported only when a trace meets what they are for."""
_deferred_for: dict[int, list[str]] = {}
"""Those modules, by the id of each function and class that needs them."""
_SHAPE_QUERIES = frozenset({"ndim", "shape", "size", "isscalar", "iterable"})


class Unboxing(NamedTuple):
    """How an object becomes a proxy whose arrays are inputs. Each gives None if it cannot."""

    argument: Callable[[Any], Proxy | None]
    captured: Callable[..., Proxy | None]
    """Reads the arrays under guards. With `if_lifted`, it gives None if all are constants."""


class _PendingImports:
    """Registrations for functions whose modules the user has not imported, and may never."""

    def __init__(self) -> None:
        self._actions: list[tuple[str, Callable[[Any], None]]] = []
        self._modules_seen = 0
        self._lock = ForkSafeLock()

    def add(self, name: str, action: Callable[[Any], None]) -> None:
        with self._lock:
            self._actions.append((name, action))
            self._modules_seen = 0

    def resolve(self) -> None:
        with self._lock:
            while self._modules_seen != len(sys.modules):  # An action may add others.
                self._modules_seen = len(sys.modules)
                actions, self._actions = self._actions, []
                for name, action in actions:
                    if (function := _imported(name)) is None:
                        self._actions.append((name, action))
                    else:
                        action(function)


_pending = _PendingImports()


def _imported(name: str) -> Any:
    package, *path = name.split(".")
    found: Any = sys.modules.get(package)
    for step in path:  # A module's `__getattr__` would import.
        is_module = isinstance(found, ModuleType)
        found = vars(found).get(step) if is_module else getattr(found, step, None)
    return found


def when_imported(function: Any, action: Callable[[Any], None]) -> None:
    """Act on a function. One given by dotted name waits until its module has been imported."""
    if isinstance(function, str):
        NAMES.append(function)
        _pending.add(function, action)
    else:
        action(function)


def defer_rules(subpackage: str, rules: str) -> None:
    """Import a module of rules once a trace meets a member of a subpackage, such as "scipy.signal".

    That the subpackage is imported says little, since `scipy.stats` imports most of them.
    """

    def watch(module: ModuleType) -> None:
        for member in filter(callable, list(vars(module).values())):
            _deferred_for.setdefault(id(member), []).append(rules)

    DEFERRED.append(rules)
    _pending.add(subpackage, watch)


def _load_rules(value: Any) -> None:
    """Register all that there is for a function, an object, or a method of one."""
    _pending.resolve()
    if not _deferred_for:
        return
    owner = value.__self__ if type(value) in (MethodType, BuiltinMethodType) else value
    classes = owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__
    for key in map(id, (value, *classes)):
        if key in _deferred_for:
            for rules in _deferred_for.get(key, ()):
                importlib.import_module(rules)
            _pending.resolve()
            _deferred_for.pop(key, None)


def register_proxy(name: str, make: Callable[[Any], Proxy]) -> None:
    """Register the proxy for a class, which is given by dotted name."""
    _pending.add(name, lambda kind: PROXIES.update({kind: make}))


def unboxing_for(value: Any) -> Unboxing | None:
    _load_rules(value)
    return UNBOXERS.get(type(value))


def proxy_for(value: Any) -> Any:
    """The value's proxy, or the value itself if it has none."""
    if type(value) in (Tracer, int, float):
        return value
    _load_rules(value)
    for kind in type(value).__mro__ if PROXIES else ():
        if kind in PROXIES:
            return PROXIES[kind](value)
    return value


def proxy_if_traced(value: Any) -> Any:
    """The proxy for one of the `ARRAY_HOLDERS` that holds a traced array, or else the value."""
    return proxy_for(value) if type(value) in ARRAY_HOLDERS and holds_tracer(value) else value


def implementation_of(function: Any) -> Implementation | None:
    """The traced form of any callable, if it has one. A method may be registered on its class."""
    _load_rules(function)
    try:
        found = FUNCTIONS.get(function)
    except TypeError:  # It is not hashable.
        return None
    if found is None and type(function) is MethodType and function.__func__ in FUNCTIONS:
        return functools.partial(FUNCTIONS[function.__func__], function.__self__)
    if found is None and type(function) is BuiltinMethodType:
        member = getattr(type(function.__self__), function.__name__, None)
        if type(member) is MethodDescriptorType and member in FUNCTIONS:
            return functools.partial(FUNCTIONS[member], function.__self__)
    return found


def implements(*functions: Any, method: str | None = None) -> Callable[[F], F]:
    """Register the traced form of some functions, and of the method with the same arguments.

    A dotted name, such as "scipy.special.logsumexp", stands for a function without importing it.
    """

    def register(implementation: F) -> F:
        def enter(table: dict[Any, Implementation], key: Any) -> None:
            # A rule of ours that has waited for an import must not replace an extension.
            if implementation in EXTENSIONS or table.get(key) not in EXTENSIONS:
                table[key] = implementation

        for function in functions:
            if isinstance(function, str):
                enter(BY_NAME, function)
            when_imported(function, functools.partial(enter, FUNCTIONS))
        if method is not None:
            MEMBERS[method] = lambda self: functools.partial(
                _call_method, f"the method {method}", implementation, self
            )
        return implementation

    return register


def higher_order(implementation: F) -> F:
    """Mark the rule of a solver, which takes functions and passes other arguments on to them.

    It applies also when only those functions hold traced values, and it is given proxies and
    variables as they are.
    """
    HIGHER_ORDER.add(implementation)
    return implementation


def attribute(*names: str) -> Callable[[F], F]:
    """Register the getter of some attributes of traced values."""

    def register(getter: F) -> F:
        MEMBERS.update(dict.fromkeys(names, getter))
        return getter

    return register


def special_method(*names: str) -> Callable[[F], F]:
    """Register special methods, which Python looks up on the class."""

    def register(implementation: F) -> F:
        for name in names:
            setattr(Tracer, name, implementation)
        return implementation

    return register


def settable(name: str, setter: Callable[[Any, Any], None]) -> None:
    """Say what assigning to an attribute does. Reading it still falls through to `MEMBERS`."""
    setattr(Tracer, name, property(fset=setter))


def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    if str(module).startswith("scipy."):  # SciPy's functions name their private modules.
        module = str(module).partition("._")[0]
    name = str(getattr(function, "__name__", type(function).__name__))
    return f"{module}.{name}" if module else name


def unsupported(what: str) -> Exception:
    return refusal(
        f"{what} cannot be traced. Write it with the functions in to.supported(), "
        "or call it through to.numpy_function"
    )


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Trace a call of a NumPy function."""
    implementation = FUNCTIONS.get(function) or implementation_of(function)
    if implementation is None:
        raise unsupported(name_of(function))
    return invoke(name_of(function), implementation, args, kwargs)


def invoke(
    name: str, implementation: Implementation, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call an implementation, unless an argument dispatches the call itself."""
    as_they_are = not TAKE_PROXIES.isdisjoint((implementation, getattr(implementation, "func", 0)))
    args = args if as_they_are else tuple(map(proxy_for, args))
    for value in () if as_they_are or implementation in HIGHER_ORDER else (*args, *kwargs.values()):
        for each in value if type(value) in (list, tuple) else (value,):
            if issubclass(type(each), BaseVariable | Proxy):
                again = functools.partial(_call_method, name, implementation)
                return each._dispatch(again, name, args, kwargs)
            if maybe_array.is_maybe_array(each):
                is_query = name.removeprefix("numpy.") in _SHAPE_QUERIES
                (maybe_array.expect_array_for_query if is_query else maybe_array.expect_array)(each)
    try:
        return implementation(*args, **kwargs)
    except TypeError as error:
        # A traceback that ends in this frame means that the arguments did not fit.
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        reason = str(error).partition("() ")[2]
        raise refusal(f"{name} cannot be traced with these arguments: it {reason}") from None


def _call_method(name: str, implementation: Implementation, /, *args: Any, **kwargs: Any) -> Any:
    return invoke(name, implementation, args, kwargs)


@special_method("__array_function__")
def _array_function(self: Tracer, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return call(function, args, kwargs)


@special_method("__getattr__")
def _member(self: Tracer, name: str) -> Any:
    if not name.startswith("_"):
        (
            maybe_array.expect_array_for_query
            if name in _SHAPE_QUERIES
            else maybe_array.expect_array
        )(self)
    # NumPy and Python probe for private protocols, and expect an AttributeError.
    if name.startswith("_") or not hasattr(self.__class__, name):
        owner = "Tracer" if name.startswith("_") else self.__class__.__name__
        raise AttributeError(f"'{owner}' object has no attribute '{name}'")
    if name not in MEMBERS:
        raise unsupported(f"{self.__class__.__name__}.{name}")
    return MEMBERS[name](self)


def is_at_least(package: str, major: int, minor: int) -> bool:
    """Whether the imported NumPy or SciPy is at least this version, for rules that follow it."""
    version = sys.modules[package].__version__
    return tuple(map(int, version.split(".")[:2])) >= (major, minor)
