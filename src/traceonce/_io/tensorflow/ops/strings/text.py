"""Text ops, which run in Python on object arrays of bytes."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._io.tensorflow.conversion.host_calls import (
    DynamicSize,
    HostResult,
    like_input,
    sparse,
)
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Ints, Tensor, Tensors
from traceonce._io.tensorflow.format.tensors import BOOL, FLOAT32, INT64, STRING, Array, DType


def as_bytes(attribute: str) -> bytes:
    return attribute.encode(errors="surrogateescape")


def each_of(function: Callable[..., Any], *arrays: Array, dtype: Any = STRING) -> Array:
    every = np.broadcast(*arrays)
    return np.fromiter(itertools.starmap(function, every), dtype, every.size).reshape(every.shape)


def flat_and_splits(rows: Sequence[Sequence[Any]], dtype: DType) -> tuple[Array, Array]:
    """The values of ragged rows, and where each row starts and ends among them."""
    values = np.fromiter(itertools.chain.from_iterable(rows), dtype)
    return values, np.cumsum([0, *map(len, rows)], dtype=INT64)


def as_sparse(rows: Sequence[Sequence[Any]], dtype: DType) -> tuple[Array, Array, Array]:
    """The indices, values and dense shape of ragged rows."""
    values, splits = flat_and_splits(rows, dtype)
    row_of = np.repeat(np.arange(len(rows), dtype=INT64), np.diff(splits))
    indices = np.stack([row_of, np.arange(len(values)) - splits[row_of]], 1)
    return indices, values, np.array([len(rows), np.diff(splits).max(initial=0)], INT64)


def _words(texts: Tensor, separator: Tensor, **_: Any) -> Any:
    return sparse(STRING, texts.shape[0])


@converts("StringSplit", outputs="indices values shape", on_host=_words)
def _split_at_any(texts: Tensor, delimiters: Tensor, *, skip_empty: bool = True) -> Any:
    """Each byte is a delimiter. With none, each byte of the text is a word."""
    any_of = re.escape(delimiters.item())

    def words(text: bytes) -> list[bytes]:
        if not any_of or not text:
            return [bytes([byte]) for byte in text]
        return [word for word in re.split(b"[%s]" % any_of, text) if word or not skip_empty]

    return as_sparse(list(map(words, texts)), STRING)


@converts("StringSplitV2", outputs="indices values shape", on_host=_words)
def _split(texts: Tensor, separator: Tensor, *, maxsplit: int = -1) -> Any:
    limit = maxsplit if maxsplit > 0 else -1
    return as_sparse([text.split(separator.item() or None, limit) for text in texts], STRING)


def _recasing(method: str) -> Callable[..., Any]:
    def convert(texts: Tensor, *, encoding: str = "") -> Tensor:
        def recase(text: bytes) -> Any:
            if not encoding:
                return getattr(text, method)()
            return getattr(text.decode(errors="replace"), method)().encode()

        return each_of(recase, texts)

    return convert


converts("StringLower", on_host=like_input())(_recasing("lower"))
converts("StringUpper", on_host=like_input())(_recasing("upper"))


@converts("StringStrip", on_host=like_input())
def _strip(texts: Tensor) -> Tensor:
    return each_of(bytes.strip, texts)


def _joined(parts: Tensors, **_: Any) -> HostResult:
    return HostResult(STRING, np.broadcast_arrays(*parts)[0].shape)


@converts("StringJoin", on_host=_joined)
def _join(parts: Tensors, *, separator: str = "") -> Tensor:
    return each_of(lambda *words: as_bytes(separator).join(words), *parts)


def _joined_along(texts: Tensor, axes: Ints, *, keep_dims: bool, **_: Any) -> HostResult:
    return HostResult(STRING, np.any(np.zeros_like(texts, bool), axes, keepdims=keep_dims).shape)


@converts("ReduceJoin", on_host=_joined_along)
def _join_along(
    texts: Tensor, axes: Ints, *, keep_dims: bool = False, separator: str = ""
) -> Tensor:
    """The first of the axes varies fastest."""
    moved = np.moveaxis(texts, axes[::-1], range(-len(axes), 0))
    shape = moved.shape[: texts.ndim - len(axes)]
    rows = (as_bytes(separator).join(moved[(*at, ...)].flat) for at in np.ndindex(*shape))
    joined = np.fromiter(rows, STRING).reshape(shape)
    return np.expand_dims(joined, axes) if keep_dims else joined


@functools.lru_cache(256)
def _compiled(pattern: bytes) -> Any:
    """Compile by RE2, as TensorFlow does. Python's `re` reads some patterns otherwise."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"the pattern {pattern!r} is not valid: {error}") from None


@converts("RegexReplace", on_host=like_input())
def _replace(
    texts: Tensor, pattern: Tensor, rewrite: Tensor, *, replace_global: bool = True
) -> Tensor:
    compiled = _compiled(pattern.item())
    parts = re.split(rb"\\([0-9\\])", rewrite.item())

    def rewritten(match: Any) -> Iterable[bytes]:
        for position, part in enumerate(parts):
            yield (match.group(int(part)) or b"") if position % 2 and part.isdigit() else part

    def replace(text: bytes) -> bytes:
        pieces: list[bytes] = []
        end = 0
        for match in itertools.islice(compiled.finditer(text), None if replace_global else 1):
            # An empty match can neither touch the one before nor lie inside a character.
            is_inside = b"\x80" <= text[match.end() : match.end() + 1] <= b"\xbf"
            if match.group() or not (is_inside or (pieces and match.end() == end)):
                pieces += [text[end : match.start()], *rewritten(match)]
                end = match.end()
        return b"".join(pieces) + text[end:]

    return each_of(replace, texts)


@converts("StaticRegexReplace", on_host=like_input())
def _replace_fixed(
    texts: Tensor, *, pattern: str, rewrite: str, replace_global: bool = True
) -> Tensor:
    settings = (np.array(as_bytes(each), STRING) for each in (pattern, rewrite))
    return _replace(texts, *settings, replace_global=replace_global)


@converts("StaticRegexFullMatch", on_host=like_input(BOOL))
def _matches(texts: Tensor, *, pattern: str) -> Tensor:
    compiled = _compiled(as_bytes(pattern))
    return each_of(lambda text: compiled.fullmatch(text) is not None, texts, dtype=bool)


@converts("RegexFullMatch", on_host=like_input(BOOL))
def _matches_given(texts: Tensor, pattern: Tensor) -> Tensor:
    return _matches(texts, pattern=pattern.item().decode(errors="surrogateescape"))


@converts("AsString", on_host=like_input())
def _spell(
    x: Tensor,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
) -> Tensor:
    if x.dtype.kind == "b":
        return each_of(lambda flag: b"true" if flag else b"false", x)
    if x.dtype == STRING:
        return each_of(lambda text: text.rjust(width), x)
    letter = "d" if x.dtype.kind in "iu" else "g" if shortest else "e" if scientific else "f"
    digits = f".{precision}" * (precision >= 0)
    form = as_bytes(f"%{fill}{width if width > 0 else ''}{digits}{letter}")
    return each_of(lambda number: form % number, x)


@converts("StringToNumber", on_host=lambda texts, out_type: HostResult(out_type, texts.shape))
def _parse_number(texts: Tensor, *, out_type: DType = FLOAT32) -> Tensor:
    def parse(text: bytes) -> Any:
        if b"_" in text:  # Python alone allows these.
            raise ValueError(f"{text!r} is not a number")
        return float(text) if out_type.kind == "f" else int(text)

    return each_of(parse, texts, dtype=out_type)


def _grams(words: Tensor, splits: Tensor, **_: Any) -> Any:
    return HostResult(STRING, [DynamicSize()]), HostResult(splits.dtype, splits.shape)


@converts("StringNGrams", outputs="ngrams ngrams_splits", on_host=_grams)
def _ngrams(
    words: Tensor,
    splits: Tensor,
    *,
    separator: str,
    ngram_widths: Sequence[int],
    left_pad: str,
    right_pad: str,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Tensor, Tensor]:
    def of_width(row: list[bytes], width: int) -> list[bytes]:
        count = width - 1 if pad_width < 0 else min(pad_width, width - 1)
        row = [as_bytes(left_pad)] * count + row + [as_bytes(right_pad)] * count
        return [
            as_bytes(separator).join(row[at : at + width]) for at in range(len(row) - width + 1)
        ]

    def of_row(row: list[bytes]) -> list[bytes]:
        found = [gram for width in ngram_widths for gram in of_width(row, width)]
        if row and not found and preserve_short_sequences:
            return of_width(row, len(row) + 2 * pad_width)
        return found

    rows = [of_row(list(words[a:b])) if len(words) else [] for a, b in itertools.pairwise(splits)]
    grams, gram_splits = flat_and_splits(rows, STRING)
    return grams, gram_splits.astype(splits.dtype)
