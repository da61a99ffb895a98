"""Arrays of strings in traced code, against the undecorated function."""

import numpy as np
import pytest
from support.oracle import agree

BYTES = np.array([b"ab\0", b"", b"ab", b"\xff\x00z", b"b" * 40, b"b" * 39 + b"a"], object)
TEXT = np.array(["é", "", "ab", "ab\0", "zebra", "\U0001f600"], object)
MIXED = np.array([b"ab", "ab", b"", "", "é", "é".encode()], object)
FIXED_BYTES = np.array([b"ab", b"", b"a\0b", b"xyzw", b"ab", b"q"])
FIXED_TEXT = np.array(["é", "", "ab", "abc", "zebra", "ab"])
X = np.array([3.0, -1.0, 0.5, -2.0, 4.0, 1.0])
LABELS = np.array(["low", "middle", "high"])


def moving(s, x):
    grid = s.reshape(2, -1)
    return (
        (s, s[::-1], s[2], s[-1:], s[x > 0], s[np.argsort(x)], s[np.argmax(x)], s[:0]),
        (grid.T, grid[:, None], grid[1, [0, 2]], np.broadcast_to(s[:1], (2, 2)), np.roll(s, 2)),
        (np.concatenate([s, s[:2]]), np.stack([s, s]), np.tile(s, 2), np.repeat(s, 2)),
        (np.where(x > 0, s, s[::-1]), np.take(s, [5, 0]), np.flip(grid), s.astype(object)),
    )


def comparing(s, x):
    return (
        (s == s[::-1], s != s[2], s[:, None] == s, s[0] == s[2], s[1] != s[1]),
        (
            s == b"ab",
            s == "ab",
            s == b"ab\0",
            s[0] == b"ab\0",
            np.not_equal(s[0:1], s),
            s.astype(bool),
        ),
        (np.isin(s, s[:2]), x[s == s[2]].sum()),
    )


def ordering(s, x):
    return s < s[::-1], s[:, None] >= s, s[0] <= s[2], np.greater(s, s[4])


def constants(s, x):
    signs = np.where(x > 0, "plus", "minus")
    return signs, signs == "plus", LABELS[np.argmax(x[:3])], np.concatenate([LABELS, signs])


def branching(s, x):
    best, longest = s[0], s[:2]
    for position in range(len(x)):
        if x[position] > 2 and s[position] != s[1]:
            best = s[position]
    if x.sum() > 0:
        longest = s[2:4]
    return best, longest, 1.0 if s[1] else 2.0


@pytest.mark.parametrize("strings", [BYTES, TEXT, MIXED, FIXED_BYTES, FIXED_TEXT], ids=range(5))
@pytest.mark.parametrize("fn", [moving, comparing, ordering, constants, branching])
def test_agrees_with_numpy(fn, strings):
    is_unordered = fn is ordering and strings is MIXED
    agree(fn, strings, X, open_sizes=True, raises=TypeError if is_unordered else ())
