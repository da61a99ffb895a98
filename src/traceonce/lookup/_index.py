"""Finds keys by binary search among their codes: an integer itself, or a string's fingerprint."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce.extend import apply_op, as_array


class Index:
    """Raises ValueError unless the arrays make a table. Any strings among them are bytes."""

    def __init__(self, keys: np.ndarray, values: np.ndarray, default: np.ndarray) -> None:
        if keys.ndim != 1 or values.shape[:1] != keys.shape:
            raise ValueError(
                "a table needs a vector of keys and a value for each, "
                f"not keys of shape {keys.shape} and values of shape {values.shape}"
            )
        if default.shape != values.shape[1:] or default.dtype != values.dtype:
            raise ValueError(
                f"the default has shape {default.shape}, and a value has {values.shape[1:]}"
            )
        if keys.dtype.kind not in "iuO":
            raise ValueError(f"keys are integers or strings, and not of dtype {keys.dtype}")
        rows = _distinct(keys, values)
        codes = _codes(keys[rows])
        order = np.argsort(codes)
        self.size, self._codes, rows = len(rows), codes[order], rows[order]
        self._depth = np.unique_counts(codes).counts.max(initial=0)
        """The most keys that share a code. For strings it could be more than 1."""
        # Past the last key is a place for whatever is not found.
        self._keys = np.concatenate([keys[rows], keys[:1]])
        self._values = np.concatenate([values[rows], default[None]])

    def find(self, keys: Any) -> Any:
        """The values of some keys, in a trace."""
        keys = as_array(keys)
        first = np.searchsorted(as_array(self._codes), _codes(keys))
        if keys.dtype.hasobject:  # A substring is bytes, as the stored keys are.
            keys = apply_op("substring", keys, 0, apply_op("string_length", keys))
        stored, rows = as_array(self._keys), np.full_like(first, self.size)
        for step in range(self._depth):
            row = np.minimum(first + step, self.size) if step else first
            rows = np.where(stored[row] == keys, row, rows)
        return as_array(self._values)[rows]


def _codes(keys: Any) -> Any:
    return (apply_op("fingerprint", keys) if keys.dtype.hasobject else keys).astype(np.int64)


def _distinct(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """One position for each key. A key may be given again only with the same value."""
    listed = keys.tolist()
    last = dict(zip(listed, range(len(listed)), strict=True))
    if len(last) < len(listed):
        others = values[[last[key] for key in listed]]
        differs = (values != others) & ((values == values) | (others == others))
        if (clashes := np.nonzero(differs)[0]).size:
            raise ValueError(
                f"the key {listed[clashes[0]]!r} is given twice, with different values"
            )
    return np.fromiter(last.values(), np.int64, len(last))
