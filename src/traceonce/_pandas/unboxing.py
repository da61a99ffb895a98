"""Turns the pandas objects of one call into stand-ins."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import StandIn
from traceonce._graph.types import DTYPES, STRING
from traceonce._pandas.base import unsupported
from traceonce._pandas.frame import Frame
from traceonce._pandas.labels import UNNAMED, Given, Header, are_identical, pandas
from traceonce._pandas.series import Series

_NUMBERS = frozenset(dtype for dtype in DTYPES.values() if dtype != STRING)


class Unboxer:
    """`given` gathers what stays outside the trace, from which results are boxed again.

    Identical indexes get one number, so a trace serves only calls whose Series line up alike.
    Of the frames' columns of text, only those in `texts` become arrays.
    """

    def __init__(self, texts: Container[Given] | None = None) -> None:
        self.given: dict[Given, Any] = {}
        self._texts, self._counts = texts, Counter[str]()

    def __call__(self, value: Any) -> Any:
        """The stand-in for a Series or a frame. Any other value is left as it is."""
        kind, module = type(value), sys.modules.get("pandas")
        if module and issubclass(kind, module.Series):
            _expect_ordinary(value)
            header = self._header(value.index, frozenset({self._keep("name", value.name)}))
            return self._series(value, header, None)
        if module and kind is module.DataFrame:
            _expect_ordinary(value)
            labels, header = value.columns.view(), self._header(value.index, UNNAMED)
            if not labels.is_unique or labels.nlevels > 1:
                raise unsupported("a DataFrame with repeated or nested column labels")
            return Frame(labels, [self._series(x, header, self._texts) for _, x in value.items()])
        return Table(nests.children_of(value) or {}) if nests.is_frame(kind) else value

    def _keep(self, kind: str, value: Any) -> Any:
        self.given[key := Given(kind, self._counts[kind])] = value
        self._counts[kind] += 1
        return key

    def _header(self, index: Any, names: frozenset[Any]) -> Header:
        is_range = isinstance(index, pandas().RangeIndex)
        is_default = is_range and (index.start, index.step, index.name) == (0, 1, None)
        for key, other in self.given.items():
            if key.kind == "index" and are_identical(index, other):
                return Header(key, is_default, names)
        return Header(self._keep("index", index), is_default, names)

    def _series(self, series: Any, header: Header, texts: Container[Given] | None) -> Series:
        if isinstance(dtype := series.dtype, np.dtype) and dtype in _NUMBERS:
            return Series(header, series.to_numpy())
        header = header._replace(dtype=dtype)
        if dtype in (STRING, "str"):
            column = self._keep("text", series.array)
            if texts is not None and column not in texts:
                return Series(header._replace(column=column), None)
            items = np.asarray(series, object)
            if pandas().api.types.infer_dtype(items, skipna=False) in ("string", "bytes", "empty"):
                return Series(header, items)
        return Series(header._replace(column=self._keep("column", series.array)), None)


def as_plain(leaf: Any) -> Any:
    """An array for a Series and a dict of arrays for a frame, if that is traced."""
    if isinstance(leaf, StandIn):
        return leaf._array() if isinstance(leaf, Series) else leaf._plain()
    return (
        np.asarray(leaf) if "pandas" in sys.modules and isinstance(leaf, pandas().Series) else leaf
    )


def _expect_ordinary(value: Any) -> None:
    """Refuse an object of which pandas would pass on more to results than the labels."""
    is_exact = type(value) in (pandas().Series, pandas().DataFrame)
    if not is_exact or value.attrs or not value.flags.allows_duplicate_labels:
        raise unsupported(f"a {type(value).__name__} that is a subclass, or has attrs or flags,")


class Table(StandIn):
    """A frame of another library. It is a dict of arrays that can only be indexed."""

    def __init__(self, columns: dict[Any, Any]) -> None:
        self._columns = columns

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return dict

    def _parts(self) -> dict[Any, Any]:
        return self._columns

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        return cls(parts) if all(getattr(x, "ndim", 0) == 1 for x in parts.values()) else parts

    def _plain(self) -> Any:
        return nests.plain(self._columns)

    def _box(self, given: Mapping[Any, Any]) -> Any:
        return self._plain()

    def __getitem__(self, label: Any) -> Any:
        return self._columns[label] if type(label) is str else self._refuse()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any) -> Any:
        raise unsupported("any use of this library's frame other than taking a column by name")

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        raise unsupported(f"{name} of a frame")

    _array = _length = __len__ = __iter__ = __setitem__ = __array__ = _refuse
