"""Turns the pandas objects of one call into stand-ins."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import StandIn
from traceonce._ir.graph.types import DTYPES, FLOAT64, STRING
from traceonce._pandas.base import unsupported
from traceonce._pandas.foreign import Table, column_for
from traceonce._pandas.frame import Frame
from traceonce._pandas.labels import (
    UNNAMED,
    Fixed,
    Given,
    Header,
    Seen,
    are_identical,
    overridden,
    pandas,
)
from traceonce._pandas.series import Series

_NUMBERS = frozenset(dtype for dtype in DTYPES.values() if dtype != STRING)
_UNCHECKED = frozenset(
    name for name in dir(Series) if name[:2] == "__" or type(getattr(Series, name)) is property
)
"""What a subclass must leave alone. Its methods are checked one by one, as they are called."""
_OF_FRAMES = frozenset(dir(Frame))


class Unboxer:
    """`given` gathers what stays outside the trace, from which results are boxed again.

    Identical indexes get one number, so a trace serves only calls whose Series line up alike.
    Of the frames' columns of text and of nullable types, only those in `texts` become arrays.
    The indexes and names in `texts` become part of the structure.
    """

    def __init__(self, texts: Container[Given] | None = None, *, remembers: bool = False) -> None:
        self._remembers = remembers
        self.given: dict[Given, Any] = {}
        self._texts, self._counts = texts, Counter[str]()

    def __call__(self, value: Any) -> Any:
        """The stand-in for a Series or a frame. Any other value is left as it is."""
        kind, module = type(value), sys.modules.get("pandas")
        if module and issubclass(kind, module.Series):
            name = self._keep("name", value.name)
            header = self._header(value, frozenset({value.name if self._is_needed(name) else name}))
            if kind is not module.Series:
                if own := overridden(kind) & _UNCHECKED:
                    raise unsupported(f"a {kind.__name__}, which overrides {min(own)},")
                header = header._replace(subclass=kind)
            return self._series(value, header, None)
        if module and issubclass(kind, module.DataFrame) and not overridden(kind) & _OF_FRAMES:
            labels, header = value.columns.view(), self._header(value, UNNAMED)
            if not labels.is_unique:
                raise unsupported("a DataFrame with repeated column labels")
            return Frame(labels, [self._series(x, header, self._texts) for _, x in value.items()])
        return Table(nests.children_of(value) or {}) if nests.is_frame(kind) else column_for(value)

    def _is_needed(self, key: Any) -> bool:
        return self._texts is not None and key in self._texts

    def _keep(self, kind: str, value: Any) -> Any:
        self.given[key := Given(kind, self._counts[kind])] = value
        self._counts[kind] += 1
        return key

    def _header(self, value: Any, names: frozenset[Any]) -> Header:
        index = value.index
        is_range = isinstance(index, pandas().RangeIndex)
        is_default = is_range and (index.start, index.step, index.name) == (0, 1, None)
        same = (k for k, x in self.given.items() if k.kind == "index" and are_identical(index, x))
        key = next(same, None) or self._keep("index", index)
        labels = Fixed(index.view()) if self._is_needed(key) else key
        seen = Seen(index.view()) if self._remembers else None
        return Header(labels, is_default, names, caveat=_caveat_of(value), had_index=seen)

    def _series(self, series: Any, header: Header, texts: Container[Given] | None) -> Series:
        if isinstance(dtype := series.dtype, np.dtype) and dtype in _NUMBERS:
            return Series(header, series.to_numpy())
        header = header._replace(dtype=dtype)
        numbers = _nullable_numbers(dtype)
        has_gaps = numbers is not None and bool(series.hasnans)
        has_numbers = numbers is not None and not (has_gaps and numbers.kind == "b")
        header = header._replace(had_gaps=Seen(has_gaps)) if has_numbers else header
        if has_numbers or _is_text(dtype):
            column = self._keep("text", series.array)
            if texts is not None and column not in texts:
                return Series(header._replace(column=column), None)
            if has_numbers:
                header, gaps = _traced_header(header), {"na_value": np.nan} if has_gaps else {}
                return Series(header, series.to_numpy(_array_dtype(header), **gaps))
            items = np.asarray(series, object)
            if pandas().api.types.infer_dtype(items, skipna=False) in ("string", "bytes", "empty"):
                return Series(_traced_header(header), items)
        return Series(header._replace(column=self._keep("column", series.array)), None)


def as_plain(leaf: Any) -> Any:
    """An array for a Series and a dict of arrays for a frame, if that is traced."""
    if isinstance(leaf, StandIn):
        return leaf._array() if isinstance(leaf, Series) else leaf._plain()
    return (
        np.asarray(leaf) if "pandas" in sys.modules and isinstance(leaf, pandas().Series) else leaf
    )


def _caveat_of(value: Any) -> str:
    is_exact = type(value) in (pandas().Series, pandas().DataFrame)
    if is_exact and not value.attrs and value.flags.allows_duplicate_labels:
        return ""
    return f"a {type(value).__name__} that is a subclass, or has attrs or flags,"


def _nullable_numbers(dtype: Any) -> Any:
    """NumPy's dtype for a nullable type of numbers, or None."""
    own = getattr(dtype, "numpy_dtype", None)
    return own if own in _NUMBERS else None


def _is_text(dtype: Any) -> bool:
    if isinstance(dtype, pandas().CategoricalDtype):
        dtype = dtype.categories.dtype
    return bool(dtype == STRING or isinstance(dtype, pandas().StringDtype))


def _traced_header(header: Header) -> Header:
    """That of a column of text or of a nullable type, once it is an array."""
    is_exact = header.dtype in (STRING, "str")
    caveat = header.caveat or ("" if is_exact else f"a column of dtype {header.dtype}")
    has_gaps = header.had_gaps.value if header.had_gaps else None
    return header._replace(column=None, caveat=caveat, has_gaps=has_gaps, had_gaps=None)


def _array_dtype(header: Header) -> Any:
    if (own := _nullable_numbers(header.dtype)) is None:
        return STRING
    return FLOAT64 if header.has_gaps and own.kind != "f" else own


def with_column(structure: Structure, column: Given) -> tuple[Structure, int, Any] | None:
    """The structure with a column that was left out as an array, its position, and its dtype."""
    header = structure.keys[0] if structure.container is Series else None
    if header is not None and header.column == column:
        keys = (header := _traced_header(header), "values")
        return Structure(Series, keys, (structure.children[0], nests.LEAF)), 0, _array_dtype(header)
    before = 0
    for at, child in enumerate(structure.children):
        if found := with_column(child, column):
            children = (*structure.children[:at], found[0], *structure.children[at + 1 :])
            return structure._replace(children=children), before + found[1], found[2]
        before += len(child.paths())
    return None


def with_index(structure: Structure, index: Given) -> Structure:
    """The structure with an index fixed to the one that was remembered, if any."""
    header = structure.keys[0] if structure.container is Series else None
    if header is not None and header.labels == index and header.had_index:
        header = header._replace(labels=Fixed(header.had_index.value))
        return structure._replace(keys=(header, *structure.keys[1:]))
    return structure._replace(children=tuple(with_index(x, index) for x in structure.children))


def left_out(structure: Structure, name: str = "") -> Iterator[tuple[str, Header]]:
    """The columns in a nest that are no arrays, each with its label."""
    if structure.container is Series and structure.keys[0].column:
        yield name, structure.keys[0]
    for key, child in zip(structure.keys, structure.children, strict=True):
        yield from left_out(child, repr(key))
