"""The two kinds of stateful object, as far as tracing needs to know them."""

from __future__ import annotations

from typing import Any


class Holder:
    """Holds an array that is replaced and never changed. A trace takes it as a hidden input.

    It is known by its identity, and keeps its dtype and shape.
    """

    __slots__ = ("__weakref__",)

    _value: Any


class Owner:
    """Has holders among its attributes. It is never a nest, even if it is a dataclass."""

    __slots__ = ()
