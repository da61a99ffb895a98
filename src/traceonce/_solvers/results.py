"""What traced code gets in place of a solver's result. Its caller gets SciPy's own object."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import scipy.optimize

from traceonce._frontend.python.containers.optionals import TracedOptional
from traceonce._frontend.tracer.nests import flatten, plain
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.tracer import refusal


class Fields(Proxy):
    """Named values that cannot be changed. Its plain form is a dict."""

    _has_labels = False

    def __init__(self, fields: Mapping[str, Any]) -> None:
        vars(self)["_fields"] = dict(fields)

    def _parts(self) -> dict[str, Any]:
        return vars(self)["_fields"]  # type: ignore[no-any-return]

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Any:
        are_positions = all(type(leaf) is int for leaf in flatten(parts)[0])
        return parts if are_positions else cls(parts)

    def _plain(self) -> Any:
        return plain(self._parts())

    def _boxed_parts(self) -> dict[str, Any]:
        pairs = self._parts().items()
        return {key: x._box({}) if isinstance(x, Proxy) else x for key, x in pairs}

    def _for_callback(self) -> Any:
        return self

    def _in_callback(self) -> Any:
        return self._box({})

    def _array(self) -> Any:
        raise refusal("a solver's result is no array. Use one of its fields, such as `.x`")

    def _dispatch(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:  # type: ignore[override]
        return self._array()

    def __setattr__(self, name: str, value: Any) -> None:
        raise refusal("a solver's result cannot be changed in traced code. Make a dict of it")

    __setitem__ = __setattr__


class OptionalMatrix(Fields):
    """A `value`, which is None unless it `is_present`."""

    def _box(self, given: Mapping[Any, Any]) -> Any:
        parts = self._parts()
        if np.ndim(parts["is_present"]):  # A map has stacked it.
            return np.where(parts["is_present"][..., None, None], parts["value"], np.nan)
        return parts["value"] if parts["is_present"] else None


class OptimizeResult(Fields):
    """A dict whose items are also its attributes."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(scipy.optimize, type(self).__name__)

    def _box(self, given: Mapping[Any, Any]) -> Any:
        real = dict.__new__(self.__class__)
        real.update(self._boxed_parts())
        return real

    def __getitem__(self, name: str) -> Any:
        if type(value := self._parts()[name]) is OptionalMatrix:
            parts = value._parts()
            return TracedOptional(parts["is_present"], parts["value"], None, name)
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in self or hasattr(dict, name)):
            raise AttributeError(name)
        if name in self:
            return self[name]
        if name not in ("get", "items", "keys", "values"):
            raise refusal(f"the method {name} of a solver's result cannot be traced")
        return getattr({key: self[key] for key in self}, name)

    def __contains__(self, name: object) -> bool:
        return any(name == key for key in self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    _length = __len__

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._parts()})"
