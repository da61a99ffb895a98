"""Objects from the layers above, as far as tracing needs to know them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


class Holder:
    """Holds an array that is replaced and never changed. A trace takes it as a hidden input.

    It is known by its identity, and keeps its dtype and shape.
    """

    __slots__ = ("__weakref__",)

    _value: Any

    def _snapshot(self) -> Any:
        """Its value, traced or real. It is read-only, since a write to it would reach nothing."""
        raise NotImplementedError

    def _dispatch(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Make a call that has holders among its arguments. `name` is NumPy's for the function."""
        raise NotImplementedError


class Stacked:
    """A sequence whose length may be traced. NumPy's functions take it for an array."""

    __slots__ = ()

    def stacked(self) -> Any:
        raise NotImplementedError


class StandIn:
    """Stands for an object of another library, such as a Series, as a nest of arrays.

    `isinstance` takes it for that object. What else it knows is in its keys, and so in the
    nest's structure. Two nests with one structure therefore behave alike.
    """

    __slots__ = ()

    def _parts(self) -> dict[Any, Any]:
        """Its children by key."""
        raise NotImplementedError

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        """The reverse. It gives the plain form for children that do not fit, such as rows."""
        raise NotImplementedError

    def _plain(self) -> Any:
        """An array or a dict of arrays, for code that knows no better."""
        raise NotImplementedError

    def _box(self, given: Mapping[Any, Any]) -> Any:
        """The real object, once its arrays are real. `given` is what unboxing left out."""
        raise NotImplementedError

    @classmethod
    def _expect_box(cls) -> None:
        """The body hands one out. Refuse that if `_box` cannot make the real object."""

    def _for_callback(self) -> Any:
        """A nest of stand-ins from which `_in_callback` can make what Python code is to get."""
        raise NotImplementedError

    def _in_callback(self) -> Any:
        """Like `_box`, while the program runs and nothing is `given`."""
        raise NotImplementedError

    def _array(self) -> Any:
        """`np.asarray(self)`"""
        raise NotImplementedError

    def _length(self) -> Any:
        """`len(self)`, which may be traced."""
        raise NotImplementedError

    def _items(self) -> Any:
        """A vector of the Python numbers that iterating gives, or None if it gives other things."""
        return None

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Make a call that has stand-ins among its arguments. `function` takes only arrays."""
        raise NotImplementedError


class Owner:
    """Has holders among its attributes. It is never a nest, even if it is a dataclass."""

    __slots__ = ()


class Wrapper:
    """A decorated function, whose body converted code can call as if it were not decorated."""

    __slots__ = ()

    def _call_body(self, call: Any, args: Any, kwargs: Any) -> Any:
        """`call` gives what to call for a function. The result is NotImplemented if it declines."""
        return NotImplemented


def snapshot(leaf: Any) -> Any:
    return leaf._snapshot() if isinstance(leaf, Holder) else leaf
