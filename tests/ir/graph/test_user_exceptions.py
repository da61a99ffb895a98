"""An exception of the user's is encoded as text, and decoded with the numbers of a run."""

import numpy as np
import pytest

from traceonce._ir.graph.user_exceptions import PREFIX, decode, placeholder

DETAILS = [7, np.float64(2.5).view(np.int64)]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        (f"row {placeholder(0, int, '03d')}: {placeholder(1, float, '.2f')}", "row 007: 2.50"),
        (placeholder(0, int, ""), "7"),
        (placeholder(0, int, None), 7),
        (placeholder(1, np.float32, None), np.float32(2.5)),
        (None, None),
    ],
)
def test_placeholders_are_filled(argument, expected):
    error = decode(KeyError, PREFIX + repr(((argument,), {"value": argument})), DETAILS)
    assert (type(error), error.args, error.value) == (KeyError, (expected,), expected)
    assert type(error.value) is type(expected)


def test_damaged_text_still_gives_the_exception():
    assert type(decode(KeyError, PREFIX + "((", DETAILS)) is KeyError
