"""A tensor list, as one array with a row for each item."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import (
    as_size,
    checked,
    conformed,
    copied,
    most,
    not_negative,
    zeros,
)
from traceonce._io.tensorflow.format.tensors import DType


@dataclass(eq=False)
class ItemType:
    """The type of a list's items. Derived lists share it, since the first write may set `shape`."""

    dtype: DType
    shape: Sequence[Any] | None


@dataclass(frozen=True, eq=False)
class TensorList:
    """An immutable list of tensors of one type. `length` may be traced."""

    type: ItemType
    length: Any
    rows: Any = None
    """The items, stacked, or None while every item is still zeros."""
    is_growing: bool = False
    """Whether a loop is lengthening the list. `rows` then has its final size from the start."""
    is_counted: bool = False
    """Whether this is the loop's first pass, which only finds that size and keeps no rows."""

    @classmethod
    def of(cls, rows: Any) -> TensorList:
        return cls(ItemType(rows.dtype, rows.shape[1:]), rows.shape[0], rows)

    def with_rows(self, count: Any = None) -> TensorList:
        """The list with `count` rows, or its own number, to write into if their shape is known."""
        if self.type.shape is None or self.is_counted or (self.rows is not None and count is None):
            return self
        count = self.length if count is None else count
        if self.rows is None:
            return replace(self, rows=zeros((count, *self.type.shape), self.type.dtype))
        extra = zeros((most(count - self.rows.shape[0], 0), *self.type.shape), self.type.dtype)
        rows = np.concatenate([self.rows, extra])[:count]
        return replace(self, rows=conformed(rows, (count, *self.type.shape), "a tensor list"))

    def _all_rows(self) -> Any:
        if self.is_counted:
            raise LoadError(
                "a loop that reads a tensor list while it lengthens it is not supported"
            )
        if (rows := self.with_rows().rows) is None:
            raise LoadError("a tensor list is read before the shape of its items is known")
        return rows

    def stacked(self) -> Any:
        return self._all_rows()[: self.length] if self.is_growing else self._all_rows()

    def read(self, indices: Any) -> Any:
        return self._all_rows()[not_negative(indices), ...]

    def resized(self, length: Any) -> TensorList:
        length = as_size(length)
        if self.is_growing:
            message = "a tensor list that is shortened in a loop is not supported"
            return replace(self, length=checked(length, length >= self.length, LoadError, message))
        return replace(self if self.rows is None else self.with_rows(length), length=length)

    def written(self, indices: Any, items: Any, *, grows: bool = False) -> TensorList:
        if self.type.shape is None:
            self.type.shape = items.shape[np.ndim(indices) :]
        target = self
        if grows:
            target = self.resized(np.maximum(self.length, np.max(indices, initial=-1) + 1))
        if self.is_counted:
            return target
        rows, what = copied(target._all_rows()), "an item of a tensor list"
        rows[not_negative(indices)] = conformed(items, (*np.shape(indices), *self.type.shape), what)
        return replace(target, rows=rows)
