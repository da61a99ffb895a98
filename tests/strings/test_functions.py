"""`to.strings`, against Python's own bytes, the FarmHash library and answers from TensorFlow."""

import numpy as np
import pytest
from support.oracle import MODES, assert_same

import traceonce as to

WORDS = [b"hello\0", b"", "naïve \U0001f600", b"\xe2\x82\xac1"]
ENCODED = [each.encode() if isinstance(each, str) else each for each in WORDS]


def objects(items):
    return np.array(items, object)


def ways(fn):
    """Called eagerly, and as one trace in each mode."""
    return [fn, *(to.function(fn, jit_compile=mode == "compiled") for mode in MODES)]


def test_length():
    for fn in ways(lambda s: (to.strings.length(s), to.strings.length(s, "UTF8_CHAR"))):
        assert_same(fn(WORDS), (np.int32([6, 0, 11, 4]), np.int32([6, 0, 7, 2])))
    assert_same(to.strings.length(b"a\0\0"), np.int32(3))
    assert_same(to.strings.length([]), np.int32([]))


@pytest.mark.parametrize("unit", ["BYTE", "UTF8_CHAR"])
def test_substr_at_every_position(unit):
    word = "aé€\U0001f600\0z"
    items = word.encode() if unit == "BYTE" else word
    starts, counts = np.arange(-len(items), len(items) + 1), np.array([-1, 0, 1, 3, 2**63 - 1])
    parts = [
        [items[start:][: count if count >= 0 else None] for count in counts] for start in starts
    ]
    expected = [[each if unit == "BYTE" else each.encode() for each in row] for row in parts]
    for fn in ways(lambda s, pos, count: to.strings.substr(s, pos[:, None], count, unit)):
        assert_same(fn(objects([word]), starts, counts), objects(expected))


@pytest.mark.parametrize("pos", [3, -3])
def test_a_position_outside_a_string_raises(pos):
    for fn in ways(lambda s: to.strings.length(to.strings.substr(s, pos, length=1))):
        with pytest.raises(ValueError, match=f"pos {pos} out of range for a string of length 2"):
            fn([b"abc", b"ab"])


DTYPES = [np.uint8, np.int16, np.uint32, np.int64, np.float16, np.float64, np.complex64]


def test_decode_raw():
    records = [
        np.random.default_rng(seed).integers(0, 60, 16, np.uint8).tobytes() for seed in (0, 1)
    ]
    records.append(b"\1" + bytes(15))
    cases = [(np.dtype(dtype), order) for dtype in DTYPES for order in "<>"]
    expected = [
        np.array([np.frombuffer(each, dtype.newbyteorder(order)) for each in records], dtype)
        for dtype, order in cases
    ]
    for fn in ways(lambda s: [to.strings.decode_raw(s, t, order == "<") for t, order in cases])[1:]:
        assert_same(fn(records), expected, 0, 0)
    assert_same(to.strings.decode_raw(b"\0\2", bool), np.array([False, True]))
    assert_same(to.strings.decode_raw([], out_type=np.int16), np.zeros((0, 0), np.int16))


def test_decode_raw_of_unequal_lengths():
    for fn in ways(lambda s: to.strings.decode_raw(s, np.uint16, fixed_length=4)):
        assert_same(fn([b"\1", b"\1\0\2\0\3"]), np.uint16([[1, 0], [1, 2]]))
    for fn in ways(lambda s: to.strings.decode_raw(s, np.uint16)):
        with pytest.raises(ValueError, match="one length, and got 2 and 4 bytes"):
            fn([b"ab", b"abcd"])
        with pytest.raises(ValueError, match="not a multiple of 2"):
            fn([b"abc", b"abc"])


def test_hashes_of_every_length():
    data = np.random.default_rng(0).bytes(600)
    strings = [data[size : 2 * size] for size in range(300)]
    expected = np.array(
        [pytest.importorskip("farmhash").fingerprint64(each) % (2**63 - 1) for each in strings]
    )
    assert_same(to.strings.to_hash_bucket_fast(strings, 2**63 - 1), expected)
    # The example in TensorFlow's documentation.
    assert to.strings.to_hash_bucket_fast(["Hello", "TensorFlow", "2.x"], 3).tolist() == [0, 2, 2]


def parse(record):
    head, tail = to.strings.substr(record, 0, 2), to.strings.substr(record, 2, 2)
    return to.strings.decode_raw(head, np.uint8), to.strings.decode_raw(tail, np.uint16), tail


@pytest.mark.parametrize("count", [1, 3000])
def test_mapping_over_records(count):
    octets = np.random.default_rng(0).integers(0, 3, (count, 4), np.uint8)
    records = [row.tobytes() for row in octets]
    expected = octets[:, :2], octets[:, 2:].copy().view("<u2"), objects([x[2:] for x in records])
    assert_same(to.map_fn(parse, records), expected)
    assert_same(to.function(lambda s: to.vectorized_map(parse, s))(records), expected)


def test_mapping_over_strings_of_any_length():
    def summary(word):
        total = to.strings.decode_raw(word, np.uint8).sum()
        return total, to.strings.to_hash_bucket_fast(word, 10), word == b""

    expected = [
        (sum(x), pytest.importorskip("farmhash").fingerprint64(x) % 10, not x) for x in ENCODED
    ]
    assert list(zip(*to.vectorized_map(summary, WORDS), strict=True)) == expected
    with pytest.raises(ValueError, match="one shape for every element"):
        to.vectorized_map(lambda word: to.strings.decode_raw(word, np.uint8), WORDS)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: to.strings.length(np.ones(2)), TypeError, "input must hold strings"),
        (lambda: to.strings.length([b"a", 1]), TypeError, "holds more than bytes and str"),
        (lambda: to.strings.length(objects([b"a", None])), TypeError, "None is neither"),
        (lambda: to.strings.length("a", "WORD"), ValueError, "unit must be"),
        (lambda: to.strings.length("\ud800"), UnicodeEncodeError, "surrogates"),
        (lambda: to.strings.substr(b"a", 0.5, 1), TypeError, "pos must hold integers"),
        (lambda: to.strings.substr(b"a", 0), TypeError, "needs one of"),
        (lambda: to.strings.decode_raw(b"a", str), TypeError, "makes one of"),
        (lambda: to.strings.decode_raw(b"a", "u1", fixed_length=0), ValueError, "greater than"),
        (lambda: to.strings.to_hash_bucket_fast(b"a", 0), ValueError, "must be positive"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
