"""The table of what can be traced. Each family of functions fills it by decorator.

An implementation takes the arguments of the function that it stands for, under the same names, and
leaves out the keywords that it cannot honour. It may be written in public NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from traceonce._tracing.tracer import Tracer, refusal

Implementation = Callable[..., Any]
F = TypeVar("F", bound=Implementation)

FUNCTIONS: dict[Any, Implementation] = {}
"""By the function that is stood for, whether or not NumPy dispatches it."""
MEMBERS: dict[str, Callable[[Tracer], Any]] = {}
"""What reading each attribute or method of a traced value gives."""


def implements(*functions: Any, method: str | None = None) -> Callable[[F], F]:
    """Register the traced form of some functions, and of the method with the same arguments."""

    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if method is not None:
            MEMBERS[method] = lambda self: functools.partial(
                _call_method, f"the method {method}", implementation, self
            )
        return implementation

    return register


def attribute(*names: str) -> Callable[[F], F]:
    def register(getter: F) -> F:
        MEMBERS.update(dict.fromkeys(names, getter))
        return getter

    return register


def special(*names: str) -> Callable[[F], F]:
    """Register special methods, which Python looks up on the class."""

    def register(implementation: F) -> F:
        for name in names:
            setattr(Tracer, name, implementation)
        return implementation

    return register


@functools.cache
def name_of(function: Any) -> str:
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else str(function.__name__)


def unsupported(what: str) -> Exception:
    return refusal(
        f"{what} cannot be traced. Write it with the functions in to.supported(), "
        "or call it through to.numpy_function"
    )


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Trace a call of a NumPy function."""
    if function not in FUNCTIONS:
        raise unsupported(name_of(function))
    return invoke(name_of(function), FUNCTIONS[function], args, kwargs)


def invoke(
    name: str, implementation: Implementation, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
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


@special("__array_function__")
def _array_function(self: Tracer, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    return call(function, args, kwargs)


@special("__getattr__")
def _member(self: Tracer, name: str) -> Any:
    # NumPy and Python probe for private protocols, and expect an AttributeError.
    if name.startswith("_") or not hasattr(self.__class__, name):
        owner = "Tracer" if name.startswith("_") else self.__class__.__name__
        raise AttributeError(f"'{owner}' object has no attribute '{name}'")
    if name not in MEMBERS:
        raise unsupported(f"{self.__class__.__name__}.{name}")
    return MEMBERS[name](self)
