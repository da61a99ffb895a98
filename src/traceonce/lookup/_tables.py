"""The table, as it is made, called and saved."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np

from traceonce.extend import as_array, as_strings, compiled, error, is_traced
from traceonce.lookup._index import Index

_MISSING: Any = object()
_NUMBERS = {np.dtype(code).name for code in "?bBhHiIqQefdFD"}


class KeyValueTensorInitializer(NamedTuple):
    """Keys and values as TensorFlow pairs them, for `StaticHashTable(initializer, default)`."""

    keys: Any
    values: Any


class StaticHashTable:
    """A mapping that never changes, with a `default` for any other key.

    Keys are integers or strings, and a str is the same key as its UTF-8 bytes. Values are numbers
    or strings, and may have further axes. Strings come back as bytes.
    """

    __slots__ = ("__dict__", "__weakref__", "_find", "_index")

    def __init__(
        self,
        keys: Any,
        values: Any = _MISSING,
        default: Any = _MISSING,
        *,
        default_value: Any = _MISSING,
    ) -> None:
        parts = [*keys] if isinstance(keys, KeyValueTensorInitializer) else [keys]
        parts += [each for each in (values, default, default_value) if each is not _MISSING]
        if len(parts) != 3:
            raise TypeError("StaticHashTable takes keys, values and one default")
        keys, values, default = map(_copied, parts, ("keys", "values", "the default"))
        if keys.dtype.kind not in "iuO" and keys.size:
            raise TypeError(f"keys must be integers or strings, and are of dtype {keys.dtype}")
        self._keys = keys if keys.dtype.kind in "iuO" else keys.astype(np.int64)
        self._values = (
            values.astype(default.dtype) if isinstance(parts[1], list) and not parts[1] else values
        )
        self._default = _like_a_value(default, self._values)
        self._check_loaded()

    def _check_loaded(self) -> None:
        arrays: list[Any] = [vars(self).get(name) for name in ("_keys", "_values", "_default")]
        if not all(type(each) is np.ndarray for each in arrays):
            raise ValueError("a table has keys, values and a default")
        self._index = Index(*arrays)
        self._find = compiled(self._index.find)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._check_loaded()

    @property
    def key_dtype(self) -> np.dtype[Any]:
        return cast(np.dtype[Any], self._keys.dtype)

    @property
    def value_dtype(self) -> np.dtype[Any]:
        return cast(np.dtype[Any], self._values.dtype)

    @property
    def default_value(self) -> Any:
        return self._default.copy()[()]

    def size(self) -> np.int64:
        """The number of distinct keys."""
        return np.int64(self._index.size)

    def export(self) -> tuple[np.ndarray, np.ndarray]:
        """Copies of the keys and the values, in the order in which they were given."""
        return self._keys.copy(), self._values.copy()

    def lookup(self, keys: Any) -> Any:
        """The value of each key. The result has the shape of `keys`, and then that of a value."""
        try:
            array = (as_strings if self.key_dtype.hasobject else _as_integers)(keys, "keys")
        except TypeError:
            if self._index.size:
                raise
            array = as_strings(keys, "keys")  # An empty list did not say what it would hold.
        return self._find(array)

    __getitem__ = lookup
    __iter__ = None

    def __repr__(self) -> str:
        return f"<to.lookup.StaticHashTable with {self.size()} keys>"


def _copied(value: Any, name: str) -> np.ndarray:
    """A plain array, with any strings as bytes."""
    value = np.asarray(value) if is_traced(value) else value
    array = np.array(value)
    if array.dtype.name in _NUMBERS:
        return array.astype(array.dtype.name, copy=False)
    if array.dtype.kind not in "OSUT" or value is None:
        raise TypeError(f"{name} must hold numbers or strings, and is of dtype {array.dtype}")
    strings = as_strings(value if type(value) is not np.ndarray else array.tolist(), name)
    encoded = (each.encode() if type(each) is str else each for each in strings.flat)
    return np.fromiter(encoded, object, array.size).reshape(array.shape)


def _as_integers(keys: Any, name: str) -> Any:
    array = as_array(keys) if is_traced(keys) else np.asarray(keys)
    if array.dtype.kind in "iu":
        return array
    if is_traced(keys) or array.size:
        raise error(TypeError, f"{name} must hold integers, and is of dtype {array.dtype}")
    return array.astype(np.int64)


def _like_a_value(default: np.ndarray, values: np.ndarray) -> np.ndarray:
    kinds = default.dtype.kind + values.dtype.kind
    fits = kinds == "OO" or (
        kinds[1] in "fc" and np.can_cast(default.dtype, values.dtype, "same_kind")
    )
    if not fits and "O" not in kinds and "c" not in kinds:
        with np.errstate(invalid="ignore"):
            fits = bool(np.all(default.astype(values.dtype) == default))
    if not fits:
        held = "strings" if values.dtype.hasobject else f"of dtype {values.dtype}"
        raise TypeError(
            f"the default {default.tolist()!r} does not fit the values, which are {held}"
        )
    converted = default.astype(values.dtype)
    return converted if default.ndim else np.full(values.shape[1:], converted, values.dtype)
