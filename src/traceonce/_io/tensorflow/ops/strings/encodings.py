"""Strings as bytes, as characters and as base 64."""

from __future__ import annotations

import base64
import binascii
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce import strings
from traceonce._io.tensorflow.conversion.host_calls import DynamicSize, HostResult, like_input
from traceonce._io.tensorflow.conversion.registry import CONVERTERS, converts
from traceonce._io.tensorflow.conversion.values import Size, Tensor
from traceonce._io.tensorflow.format.tensors import INT32, INT64, STRING, DType
from traceonce._io.tensorflow.ops.strings.text import each_of, flat_and_splits

_REPLACEMENT = 0xFFFD


@converts("StringLength")
def _length(texts: Tensor, *, unit: str = "BYTE") -> Tensor:
    return strings.length(texts, unit)


@converts("Substr")
def _substring(texts: Tensor, start: Tensor, length: Tensor, *, unit: str = "BYTE") -> Tensor:
    return strings.substr(texts, start, length, unit)


@converts("DecodeRaw")
def _numbers(texts: Tensor, *, out_type: DType, little_endian: bool = True) -> Tensor:
    return strings.decode_raw(texts, out_type, little_endian)


@converts("DecodePaddedRaw")
def _padded(texts: Tensor, length: Size, *, out_type: DType, little_endian: bool = True) -> Tensor:
    return strings.decode_raw(texts, out_type, little_endian, length)


@converts("EncodeBase64", on_host=like_input())
def _to_base64(texts: Tensor, *, pad: bool = False) -> Tensor:
    return each_of(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), texts)


@converts("DecodeBase64", on_host=like_input())
def _from_base64(texts: Tensor) -> Tensor:
    def decode(text: bytes) -> bytes:
        try:
            return base64.b64decode(text + b"=" * (-len(text) % 4), b"-_", validate=True)
        except binascii.Error:
            raise ValueError(f"{text!r:.60} is not base 64") from None

    return each_of(decode, texts)


def _characters(text: bytes, encoding: str) -> Iterator[tuple[int | None, int]]:
    """Each code point and its first byte. None stands for a run of bytes that is no character."""
    start = 0
    while start < len(text):
        try:
            valid, fault = text[start:].decode(encoding), 0
        except UnicodeDecodeError as error:
            valid = text[start : start + error.start].decode(encoding)
            fault = error.end - error.start
        for character in valid:
            yield ord(character), start
            start += len(character.encode(encoding))
        if not fault:
            return
        yield None, start
        start += fault


def _decoded(texts: Tensor, *, Tsplits: DType, **_: Any) -> tuple[HostResult, ...]:
    count = DynamicSize()
    return (
        HostResult(Tsplits, [texts.size + 1]),
        HostResult(INT32, [count]),
        HostResult(INT64, [count]),
    )


@converts(
    "UnicodeDecodeWithOffsets",
    outputs="row_splits char_values char_to_byte_starts",
    on_host=_decoded,
)
def _code_points_and_starts(
    texts: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = INT64,
) -> tuple[Tensor, ...]:
    def decode(text: bytes) -> Iterator[tuple[int, int]]:
        for point, start in _characters(text, input_encoding):
            if point is not None and not (replace_control_characters and point < 0x20):
                yield point, start
            elif errors == "strict":
                raise ValueError(f"{text!r:.60} is not valid {input_encoding}")
            elif errors == "replace":
                yield replacement_char, start

    pairs, splits = flat_and_splits([[*decode(x)] for x in texts.flat], np.dtype((INT64, 2)))
    return splits.astype(Tsplits), pairs[:, 0].astype(INT32), pairs[:, 1]


@converts("UnicodeDecode", outputs="row_splits char_values")
def _code_points(
    texts: Tensor,
    *,
    input_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
    Tsplits: DType = INT64,
) -> Any:
    attributes = {
        "input_encoding": input_encoding,
        "errors": errors,
        "replacement_char": replacement_char,
        "replace_control_characters": replace_control_characters,
        "Tsplits": Tsplits,
    }
    return CONVERTERS["UnicodeDecodeWithOffsets"]([texts], attributes)[:2]


@converts("UnicodeEncode", on_host=lambda points, splits, **_: HostResult(STRING, splits[1:].shape))
def _from_code_points(
    points: Tensor,
    splits: Tensor,
    *,
    output_encoding: str,
    errors: str = "replace",
    replacement_char: int = _REPLACEMENT,
) -> Tensor:
    def character(point: int) -> str:
        if 0 <= point < 0xD800 or 0xE000 <= point <= 0x10FFFF:
            return chr(point)
        if errors == "strict":
            raise ValueError(f"{point} is not a character")
        return chr(replacement_char) if errors == "replace" else ""

    rows = (points[start:end].tolist() for start, end in itertools.pairwise(splits))
    texts = ("".join(map(character, row)).encode(output_encoding) for row in rows)
    return np.fromiter(texts, STRING)
