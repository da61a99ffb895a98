"""Unusual pandas objects under derivatives and in files, where Python cannot take over."""

import pickle

import numpy as np
import pandas as pd
import pytest
from support.labelled import assert_same, frame

import traceonce as to

pytestmark = pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
S = pd.Series([1.0, 3.0, 8.0], ["x", "y", "z"], name="s")
NESTED = pd.DataFrame({("a", "x"): S, ("a", "y"): 2 * S})
NULLABLE = pd.DataFrame(
    {
        "f": pd.array([1.5, 2.0, 4.0], "Float64"),
        "i": pd.array([1, 2, 5], "Int64"),
        "b": pd.array([True, False, True], "boolean"),
        "gaps": pd.array([1, None, 5], "Int64"),
        "text": pd.array(["u", "v", "u"], "string"),
        "kind": pd.Categorical(["u", "v", "v"]),
    }
)


class Prices(pd.Series):
    @property
    def _constructor(self):
        return Prices

    def sum(self):
        return 0.0


class Sheet(pd.DataFrame):
    pass


def with_attrs(value):
    (value := value.copy()).attrs["unit"] = "m"
    return value


def in_python(s):
    return s.std() + s["y"] * len(s.name)


def saved(function, tmp_path):
    to.save(function, tmp_path / "f")
    return to.load(tmp_path / "f")


PRICES = Prices(S)
CASES = {
    "nullable": (lambda w, df: (w * df["f"] * df["i"])[df["b"]].std(), NULLABLE),
    "nullable series": (lambda w, s: (w * s).mean(), NULLABLE.f),
    "gaps": (lambda w, df: (w * df["gaps"]).mean() + w * np.nansum(np.asarray(df.gaps)), NULLABLE),
    "text": (lambda w, df: w * ((df["text"] == "u").sum() + (df["kind"] == "u").sum()), NULLABLE),
    "captured nullable": (lambda w, s: (w * s * NULLABLE.f).sum(), NULLABLE.i.astype(float)),
    "subclass": (lambda w, s: (w * s).std() * isinstance(s, Prices), Prices(S)),
    "captured subclass": (lambda w, s: (w * s * PRICES).std(), S),
    "frame subclass": (lambda w, df: w * sum(df[x].std() for x in df), Sheet({"a": S})),
    "attrs": (lambda w, s: (w * s).std(), with_attrs(S)),
    "frame attrs": (lambda w, df: (w * df["s"]).std(), with_attrs(S.to_frame())),
    "nested": (lambda w, df: (w * df["a", "x"] + w * df[("a", "y")]).std(), NESTED),
    "captured index": (lambda w, s: (w * s * S).sum(), S + 1),
    "captured index of a frame": (lambda w, df: (w * (S - df["s"] ** 2)).sum(), S.to_frame()),
}


@pytest.mark.parametrize(("body", "data"), CASES.values(), ids=CASES)
def test_derivatives_and_files(body, data, tmp_path):
    expected = pytest.approx(body(1.0, data))
    assert to.grad(body)(1.0, data) == expected
    assert (function := to.function(body))(1.0, data) == expected
    assert saved(function, tmp_path)(1.0, data) == expected
    concrete = to.function(body).get_concrete_function(1.0, data)
    assert pickle.loads(pickle.dumps(concrete))(1.0, data) == expected


@pytest.mark.parametrize(
    ("body", "data"),
    [
        (lambda w, s: (w * s).sum(), Prices(S)),
        (lambda w, s: w * np.sum(s), Prices(S)),
        (lambda w, df: w * (2 * df["gaps"] > 2).mean(), NULLABLE),
        (lambda w, df: w * df["f"].values.std(), NULLABLE),
        (lambda w, df: w * df["a"].sum().sum(), NESTED),
        (lambda w, s: (w * s * S).sum(), S[::-1]),
    ],
)
def test_another_meaning_is_refused(body, data):
    with pytest.raises(to.TraceError):
        to.grad(body)(1.0, data)


@pytest.mark.parametrize("data", [NULLABLE.gaps, with_attrs(S), Prices(S), NESTED])
def test_a_plain_call_keeps_types_and_attrs(data):
    found = to.function(lambda x: 2 * x)(data)
    assert_same(found, 2 * data)
    assert found.attrs == data.attrs


def test_a_captured_index_is_compared_in_each_call():
    add = to.function(lambda s: s + S, jit_compile=False)
    for s in (S, 2 * S, S[::-1], S.set_axis(list("xyw")), S):
        assert_same(add(s), s + S)


def test_a_callback_gets_a_series():
    def body(w, s):
        return w * to.numpy_function(in_python, [s * 2], float)

    def by_position(w, df):
        return w * to.numpy_function(lambda df: df["s"].std() + df["s"][1], [df], float)

    for s in (S, S[::-1], S.rename("longer"), S.set_axis(list("yxz"))):
        assert to.grad(body)(1.0, s) == pytest.approx(body(1.0, s))
        df = s.reset_index(drop=True).to_frame("s")
        assert to.grad(by_position)(1.0, df) == pytest.approx(by_position(1.0, df))


def test_a_saved_function_keeps_the_columns_that_it_returns(tmp_path):
    def body(df):
        return df[df.b > 0]

    columns = ["city", "b", "kind", "n"]
    (function := to.function(body, strict=True))(frame(5)[columns])
    df = frame(8)[columns]
    found = saved(function, tmp_path)(df)
    assert list(found) == columns
    for name, column in body(df).items():
        np.testing.assert_array_equal(found[name], np.asarray(column))


@pytest.mark.parametrize("name", ["day", "gaps"])
def test_a_column_that_a_file_cannot_hold_is_never_dropped(name, tmp_path):
    (function := to.function(lambda df: df[["b", name]]))(frame(5))
    with pytest.raises((to.SaveError, to.ArgumentError), match=name):
        saved(function, tmp_path)(frame(5))
