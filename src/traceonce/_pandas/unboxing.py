"""Turns the pandas objects of one call into proxies."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._ir.graph.types import DTYPES, FLOAT64, STRING
from traceonce._numpy.registry import unboxing_for
from traceonce._pandas.base import unsupported
from traceonce._pandas.foreign import ForeignFrame, column_for
from traceonce._pandas.frame import PandasFrame
from traceonce._pandas.metadata import (
    UNNAMED,
    FixedIndex,
    SeriesMetadata,
    Unguarded,
    UntracedPart,
    are_identical,
    overridden,
    pandas,
)
from traceonce._pandas.series import Series

CONSTANT_MATRICES = UntracedPart("sparse matrices", 0)
"""Is `needed` by a body that can use the sparse matrices among its arguments only as constants."""
_NUMBERS = frozenset(dtype for dtype in DTYPES.values() if dtype != STRING)
_NOT_OVERRIDABLE = frozenset(
    name for name in dir(Series) if name[:2] == "__" or type(getattr(Series, name)) is property
)
"""What a subclass must leave alone. Its methods are checked one by one, as they are called."""
_FRAME_MEMBERS = frozenset(dir(PandasFrame))


class Unboxer:
    """Makes the proxies of one call. `given` gathers the untraced parts, for boxing the results.

    Identical indexes get one number, so a trace serves only calls whose Series line up alike. Of
    the frames' columns of text and of nullable types, only those in `needed` become arrays. The
    indexes and names in `needed` become part of the structure. If it `remembers`, the other indexes
    are kept for saving.
    """

    def __init__(
        self, needed: Container[UntracedPart] | None = None, *, remembers: bool = False
    ) -> None:
        self._remembers, self.has_matrices = remembers, False
        self.given: dict[UntracedPart, Any] = {}
        self._needed, self._counts = needed, Counter[str]()

    def __call__(self, value: Any) -> Any:
        """The proxy for a Series, a frame or a sparse matrix. Any other is left as it is."""
        kind, module = type(value), sys.modules.get("pandas")
        if (unboxing := unboxing_for(value)) and not self._is_needed(CONSTANT_MATRICES):
            proxy = unboxing.argument(value)
            self.has_matrices |= proxy is not None
            return value if proxy is None else proxy
        if module and issubclass(kind, module.Series):
            name = self._leave_out("name", value.name)
            metadata = self._metadata_of(
                value, frozenset({value.name if self._is_needed(name) else name})
            )
            if kind is not module.Series:
                if own := overridden(kind) & _NOT_OVERRIDABLE:
                    raise unsupported(f"a {kind.__name__}, which overrides {min(own)},")
                metadata = metadata._replace(subclass=kind)
            return self._series(value, metadata, None)
        if module and issubclass(kind, module.DataFrame) and not overridden(kind) & _FRAME_MEMBERS:
            labels, metadata = value.columns.view(), self._metadata_of(value, UNNAMED)
            if not labels.is_unique:
                raise unsupported("a DataFrame with repeated column labels")
            return PandasFrame(
                labels, [self._series(x, metadata, self._needed) for _, x in value.items()]
            )
        return (
            ForeignFrame(nests.children_of(value) or {})
            if nests.is_frame(kind)
            else column_for(value)
        )

    def _is_needed(self, key: Any) -> bool:
        return self._needed is not None and key in self._needed

    def _leave_out(self, kind: str, value: Any) -> Any:
        self.given[key := UntracedPart(kind, self._counts[kind])] = value
        self._counts[kind] += 1
        return key

    def _metadata_of(self, value: Any, names: frozenset[Any]) -> SeriesMetadata:
        index = value.index
        is_range = isinstance(index, pandas().RangeIndex)
        is_default = is_range and (index.start, index.step, index.name) == (0, 1, None)
        same = (k for k, x in self.given.items() if k.kind == "index" and are_identical(index, x))
        key = next(same, None) or self._leave_out("index", index)
        labels = FixedIndex(index.view()) if self._is_needed(key) else key
        seen = Unguarded(index.view()) if self._remembers else None
        return SeriesMetadata(labels, is_default, names, caveat=_caveat_of(value), had_index=seen)

    def _series(
        self, series: Any, metadata: SeriesMetadata, needed: Container[UntracedPart] | None
    ) -> Series:
        if isinstance(dtype := series.dtype, np.dtype) and dtype in _NUMBERS:
            return Series(metadata, series.to_numpy())
        metadata = metadata._replace(dtype=dtype)
        numbers = _nullable_numbers(dtype)
        has_gaps = numbers is not None and bool(series.hasnans)
        has_numbers = numbers is not None and not (has_gaps and numbers.kind == "b")
        metadata = metadata._replace(had_gaps=Unguarded(has_gaps)) if has_numbers else metadata
        if has_numbers or _is_text(dtype):
            column = self._leave_out("text", series.array)
            if needed is not None and column not in needed:
                return Series(metadata._replace(column=column), None)
            if has_numbers:
                metadata, gaps = (
                    _traced_metadata(metadata),
                    {"na_value": np.nan} if has_gaps else {},
                )
                return Series(metadata, series.to_numpy(_array_dtype(metadata), **gaps))
            items = np.asarray(series, object)
            if pandas().api.types.infer_dtype(items, skipna=False) in ("string", "bytes", "empty"):
                return Series(_traced_metadata(metadata), items)
        return Series(metadata._replace(column=self._leave_out("column", series.array)), None)


def as_plain(leaf: Any) -> Any:
    """An array for a Series and a dict of arrays for a frame, if that is traced."""
    if isinstance(leaf, Proxy):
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


def _traced_metadata(metadata: SeriesMetadata) -> SeriesMetadata:
    """The metadata of a column of text or of a nullable type, once it is an array."""
    is_exact = metadata.dtype in (STRING, "str")
    caveat = metadata.caveat or ("" if is_exact else f"a column of dtype {metadata.dtype}")
    has_gaps = metadata.had_gaps.value if metadata.had_gaps else None
    return metadata._replace(column=None, caveat=caveat, has_gaps=has_gaps, had_gaps=None)


def _array_dtype(metadata: SeriesMetadata) -> Any:
    if (own := _nullable_numbers(metadata.dtype)) is None:
        return STRING
    return FLOAT64 if metadata.has_gaps and own.kind != "f" else own


def with_column(structure: Structure, column: UntracedPart) -> tuple[Structure, int, Any] | None:
    """The structure once an untraced column is an array, with that leaf's position and dtype."""
    metadata = structure.keys[0] if structure.container is Series else None
    if metadata is not None and metadata.column == column:
        keys = (metadata := _traced_metadata(metadata), "values")
        return (
            Structure(Series, keys, (structure.children[0], nests.LEAF)),
            0,
            _array_dtype(metadata),
        )
    before = 0
    for at, child in enumerate(structure.children):
        if found := with_column(child, column):
            children = (*structure.children[:at], found[0], *structure.children[at + 1 :])
            return structure._replace(children=children), before + found[1], found[2]
        before += len(child.paths())
    return None


def with_index(structure: Structure, index: UntracedPart) -> Structure:
    """The structure with an index fixed to the one that was remembered, if any."""
    metadata = structure.keys[0] if structure.container is Series else None
    if metadata is not None and metadata.labels == index and metadata.had_index:
        metadata = metadata._replace(labels=FixedIndex(metadata.had_index.value))
        return structure._replace(keys=(metadata, *structure.keys[1:]))
    return structure._replace(children=tuple(with_index(x, index) for x in structure.children))


def untraced_columns(structure: Structure, name: str = "") -> Iterator[tuple[str, SeriesMetadata]]:
    """The columns in a nest that are not arrays, each with its label."""
    if structure.container is Series and structure.keys[0].column:
        yield name, structure.keys[0]
    for key, child in zip(structure.keys, structure.children, strict=True):
        yield from untraced_columns(child, repr(key))
