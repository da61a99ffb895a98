"""Turns the data, pins and values that a user gives a model into nests of arrays."""

from __future__ import annotations

import warnings
from collections.abc import ItemsView, Iterator, KeysView, Mapping, MutableMapping, ValuesView
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce import ArgumentError
from traceonce.extend import as_argument, error, is_traced, tree_children, tree_map
from traceonce.prob._models.missing import Masked
from traceonce.prob._staging import operand

_TWO_LENGTHS = (
    "in a model, a DataFrame is a dict of arrays, so its length counts columns. Write "
    "len(data.keys()) for those, or len(data[name]) for the rows"
)


@dataclass(eq=False)
class Columns(MutableMapping[Any, Any]):
    """What a model gets for a DataFrame: a dict of arrays, which are also its attributes."""

    _columns: dict[Any, Any]
    """None stands for a column that cannot be an array, which does no harm until it is read."""

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_columns", ()):
            raise AttributeError(
                f"the data has no column {name!r}. In a model, a DataFrame is a dict of arrays"
            )
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, list):
            return np.stack([self[name] for name in key], axis=-1)
        if self._columns[key] is None:
            message = f"the column {key!r} holds dates, objects or text with gaps"
            raise error(TypeError, f"{message}. Make numbers of it before passing it to the model")
        return self._columns[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._columns[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._columns[key]

    def __contains__(self, key: Any) -> bool:
        return key in self._columns

    def __iter__(self) -> Iterator[Any]:
        return iter(self._columns)

    def __len__(self) -> int:
        warnings.warn(_TWO_LENGTHS, stacklevel=2)
        return len(self._columns)

    def __bool__(self) -> bool:
        return bool(self._columns)

    def __or__(self, other: Any) -> dict[Any, Any]:
        return {**self._columns, **other}

    def __ror__(self, other: Any) -> dict[Any, Any]:
        return {**other, **self._columns}

    def __matmul__(self, other: Any) -> Any:
        return self[list(self._columns)] @ other

    def keys(self) -> KeysView[Any]:
        return self._columns.keys()

    def values(self) -> ValuesView[Any]:
        return self._columns.values()

    def items(self) -> ItemsView[Any, Any]:
        return self._columns.items()

    def copy(self) -> Columns:
        return Columns(dict(self._columns))


def as_data(nest: Any) -> Any:
    """A column becomes an array now, so that later calls take the fast way in."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, np.ma.MaskedArray):
            message = "the model's data has a masked array. To impute it, yield a distribution"
            raise error(TypeError, f"{message} for it and pin that")
        if _is_frame(leaf):
            return Columns(tree_map(column, _parts_of(leaf), _is_traced_whole))
        return as_argument(leaf, "the model's data")

    def column(leaf: Any) -> Any:
        try:
            array = converted(leaf)
        except ArgumentError:
            return None
        is_text = type(array) is np.ndarray and array.dtype == object
        return (
            None if is_text and not all(isinstance(x, str | bytes) for x in array.flat) else array
        )

    return tree_map(converted, nest, lambda part: _is_traced_whole(part) or _is_frame(part))


def for_the_model(data: Any) -> Any:
    """New containers for each run, since a model may add a column or replace one."""
    return tree_map(lambda leaf: leaf, data)


def _is_frame(value: Any) -> bool:
    return str(value.__class__.__name__).endswith("DataFrame")


def _is_traced_whole(value: Any) -> bool:
    """Whether it is a traced array or frame, and not a list that holds one."""
    return not isinstance(value, list | tuple) and is_traced(value)


def as_value(value: Any, what: str) -> Any:
    """An int stays one, since it may be an index."""
    return np.int64(value) if type(value) is int else operand(value, what)


def as_pin(value: Any, name: str) -> Any:
    what = f"the value pinned to {name!r}"
    if not isinstance(value, np.ma.MaskedArray):
        return as_value(value, what)
    data = as_value(np.asarray(value.data), what)
    if not np.ma.is_masked(value):
        return data
    if not value.ndim:
        raise error(ValueError, f"{what} is masked altogether. Leave it unpinned")
    return Masked.of(np.ma.masked_array(data, value.mask))


def _parts_of(nest: Any) -> Mapping[Any, Any] | None:
    if _is_traced_whole(nest):
        nest = as_argument(nest, "the values")
    return nest if isinstance(nest, Mapping) else tree_children(nest)


def by_name(values: Any, where: str) -> dict[str, Any]:
    parts = _parts_of(values)
    if parts is None or not all(isinstance(name, str) for name in parts):
        raise error(TypeError, f"{where} takes values by name, and not {values!r}")
    return dict(parts.items())


def gathered(values: tuple[Any, ...], named: dict[str, Any]) -> dict[str | int, Any]:
    """The arguments of `log_prob`, each under its name or its position. None is no value."""
    found: Mapping[Any, Any] | None = None
    if len(values) == 1 and not isinstance(values[0], np.ndarray):
        found = _parts_of(values[0])
    found = {**(dict(enumerate(values)) if found is None else found), **named}
    return {
        key: value if _is_ready(value) else as_value(value, f"the value of {key!r}")
        for key, value in found.items()
        if value is not None
    }


def _is_ready(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"
