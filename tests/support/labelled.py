"""Data and an oracle for the tests of pandas objects."""

import numpy as np
import pandas as pd

from support import oracle


def frame(size):
    """It has a column of each kind, and labels that are not positions."""

    def cycle(*items):
        return [items[position % len(items)] for position in range(size)]

    columns = {
        "a": np.array(cycle(1.5, np.nan, -2.25, 0.0, 4.0, 0.75)),
        "b": np.linspace(-1.0, 3.0, size),
        "k": np.array(cycle(3, -1, 0, 2), np.int64),
        "f": np.array(cycle(0.5, 2.0, np.nan), np.float32),
        "flag": np.array(cycle(True, False, True), bool),
        "city": pd.array(cycle("Oslo", "Lima"), "str"),
        "gaps": pd.array([None, *cycle("a")][:size], "str") if size else pd.array([], "str"),
        "day": pd.date_range("2020-01-01", periods=size).to_numpy(),
        "kind": pd.Categorical(cycle("u", "v"), ["u", "v"]),
        "n": pd.array(cycle(1, None), "Int64"),
    }
    return pd.DataFrame(columns, pd.Index(np.arange(size)[::-1] * 10 + 3, name="id"))


def assert_same(actual, expected):
    if isinstance(expected, pd.Series | pd.DataFrame | tuple | dict):
        assert type(actual) is type(expected)
    if isinstance(expected, pd.Series):
        pd.testing.assert_series_equal(actual, expected)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected)
    elif isinstance(expected, dict):
        assert_same(tuple(actual.items()), tuple(expected.items()))
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif type(expected) is float and np.isnan(expected):  # pandas gives either kind of NaN.
        assert np.isnan(actual)
    else:
        oracle.assert_same(actual, expected)
