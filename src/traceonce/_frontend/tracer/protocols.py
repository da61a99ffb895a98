"""The base classes by which objects of higher layers, or of other libraries, take part in tracing.

Two class attributes serve the same end, for the classes of traceonce's own libraries:

- `__guard_attributes__ = True` says that an instance's attributes are settings, which the user may
  change between calls. All of them are guarded, and not only its variables and functions.
- `__untraced_methods__` names methods that never run while tracing, so that what a subclass's
  override reads needs no guard.

A method `__fingerprint__()` gives all of an object that a trace may depend on, for the trace cache
on disk, or NotImplemented if that cannot be said. By default that is all of its attributes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

ARRAY_HOLDERS: set[type] = set()
"""Other libraries' classes, such as sparse matrices, that are traced once an attribute is."""


class BaseVariable:
    """A mutable reference to an immutable array, such as a `to.Variable`.

    A trace takes the array as a hidden input, and returns an assigned one as a hidden result. The
    object is known by its identity, and keeps its dtype and shape.
    """

    __slots__ = ("__weakref__",)

    _value: Any
    """Its array, or what stands for that on a device, with a dtype, a shape and `__array__`."""

    def _snapshot(self) -> Any:
        """Its value now, traced or real. That is read-only, since a write would reach nothing."""
        raise NotImplementedError

    def _dispatch(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Call `function`, which NumPy calls `name`, on arguments that include variables."""
        raise NotImplementedError


class BaseDeviceArray:
    """An array on a device, such as a `to.DeviceArray`. A trace takes it as it takes an ndarray."""

    __slots__ = ()


class BaseModule:
    """An object that owns variables, such as a `to.Module`.

    It is known by its identity, and is never flattened as a nest, even if it is a dataclass.
    """

    __slots__ = ()


class Stackable:
    """A sequence whose length may be traced. NumPy's functions take it for an array."""

    __slots__ = ()

    def stacked(self) -> Any:
        """The items as one array, with a new leading axis."""
        raise NotImplementedError


class StandIn:
    """An object of ours with traced attributes, whose `__class__` is that of another library's."""

    __slots__ = ()


class Proxy:
    """What traced code gets in place of another library's object, such as a pandas Series.

    It is a nest of arrays, and `isinstance` takes it for the real object. As in Numba, *unboxing*
    makes a proxy from an object and *boxing* does the reverse. Its static data must all be in the
    keys of `_parts`, so that two proxies with one structure behave alike.
    """

    __slots__ = ()
    _has_labels = True
    """Whether its structure may change from one iteration to the next, as pandas' labels do."""

    def _parts(self) -> dict[Any, Any]:
        """Its children by key."""
        raise NotImplementedError

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        """Rebuild it, or give the plain form if the children no longer fit, as a map's rows."""
        raise NotImplementedError

    def _plain(self) -> Any:
        """The plain form: an array or a dict of arrays, for code that does not know proxies."""
        raise NotImplementedError

    def _differentiable(self) -> Any:
        """A nest of only the leaves that have derivatives. Filling it gives a proxy like this."""
        return self

    def _box(self, given: Mapping[Any, Any]) -> Any:
        """The real object, once its arrays are real. `given` is what unboxing left out."""
        raise NotImplementedError

    @classmethod
    def _expect_box(cls) -> None:
        """Called when a trace returns one. Raise `Unsupported` if `_box` would not be exact."""

    def _for_callback(self) -> Any:
        """The nest to pass to a Python callback, while tracing. See `_in_callback`."""
        raise NotImplementedError

    def _in_callback(self) -> Any:
        """The real object for that callback, at run time, when nothing is `given`."""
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
        """Call NumPy's `name` on arguments that include proxies. `function` takes only arrays."""
        raise NotImplementedError


class Inlinable:
    """A decorated function, whose body converted code can call as if it were not decorated."""

    __slots__ = ()

    def _call_body(self, call: Any, args: Any, kwargs: Any) -> Any:
        """Run `call(body)(*args, **kwargs)`, or return NotImplemented to be called as usual."""
        return NotImplemented

    def _note_call(self, instance: Any, structure: Any, patterns: Any) -> None:
        """Remember a call that a trace from disk has inlined. `instance` is that of a method."""


def snapshot(leaf: Any) -> Any:
    """A variable's present value. Anything else is returned as it is."""
    return leaf._snapshot() if isinstance(leaf, BaseVariable) else leaf
