"""Columns of polars and pyarrow have their library's meaning, or run as Python."""

import numpy as np
import pytest

import traceonce as to

pl, pa = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
pytestmark = pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
DATA = {"a": [1.0, 3.0, 8.0], "k": [2, 0, 5], "nan": [1.0, np.nan, 2.0], "null": [1.0, None, 2.0]}
DATA |= {"city": ["u", "v", "u"]}
X = np.array([0.5, 2.0, -1.0])

COMPILED = [
    lambda df: df["a"].std(),
    lambda df: (df["a"] * 2 - df["k"]).var(ddof=0),
    lambda df: (X * df["a"]).std(),
    lambda df: np.exp(df["a"] / 4).std(),
    lambda df: (1 - df["a"] ** 2).abs().mean(),
    lambda df: df["nan"].max() + df["nan"].min(),
    lambda df: (df["nan"] > 1).sum() + (df["nan"] == df["nan"]).sum(),
    lambda df: ((df["a"] > 1) & ~(df["k"] > 1)).any(),
    lambda df: (df["city"] == "u").sum(),
    lambda df: df["a"].dot(df["k"]),
    lambda df: df["a"][1] + df["a"][1:].std() + len(df["a"]) + df["a"].shape[0],
    lambda df: sum(each for each in df["k"]),
    lambda df: np.nansum(df["null"].to_numpy()) + np.asarray(df["a"]).std(),
    lambda df: np.dot(X, df["a"]) + np.where(df["a"] > 2, df["k"], 0).sum(),
    lambda df: isinstance(df["a"], pl.Series),
]
ONLY_IN_GRAPHS = [
    lambda df: df["a"].clip(2, 4).round().sum(),
    lambda df: (df["k"] % 2).sum(),
    lambda df: df["a"] @ df["a"],
]
IN_PYTHON = [
    lambda df: df["null"].sum(),
    lambda df: (df["null"] * 2).mean(),
    lambda df: df["null"][1:].mean(),
    lambda df: (df["k"] // df["k"]).null_count(),
    lambda df: df["a"].median(),
    lambda df: (df["a"][0] < df["nan"]).sum(),
    lambda df: df["a"].dtype == pl.Float64,
    lambda df: df["a"][:1].std() is None,
    lambda df: df["a"][:1].std(),
]


@pytest.mark.parametrize("body", COMPILED + ONLY_IN_GRAPHS + IN_PYTHON)
def test_polars(body):
    df = pl.DataFrame(DATA)
    found = to.function(body, jit_compile=False, strict=body in COMPILED)(df)
    assert found == pytest.approx(body(df))
    assert type(found) is type(body(df))
    if body not in IN_PYTHON:
        assert to.grad(lambda w, df: w * body(df))(1.0, df) == pytest.approx(float(body(df)))


@pytest.mark.parametrize("table", [pl.DataFrame(DATA), pa.table(DATA)])
def test_arrays_made_from_columns(table, tmp_path):
    def body(x, df):
        return ((x * df["a"] - np.sqrt(df["k"])) ** 2).sum() + df["a"].to_numpy().std()

    function = to.function(body, strict=True)
    assert function(X, table) == pytest.approx(body(X, table))
    a, k = np.array(DATA["a"]), np.array(DATA["k"])
    np.testing.assert_allclose(to.grad(body)(X, table), 2 * a * (X * a - np.sqrt(k)))
    to.save(function, tmp_path / "f")
    assert to.load(tmp_path / "f")(X, table) == pytest.approx(body(X, table))
    np.testing.assert_allclose(to.grad(lambda s: np.sum(s * s))(table["a"]), 2 * a)
    np.testing.assert_allclose(to.vectorized_map(lambda x: 2 * x, table["a"]), 2 * a)


def test_results_and_callbacks_get_the_librarys_objects():
    df = pl.DataFrame(DATA)
    assert to.function(lambda s: 2 * s)(df["a"]).equals(2 * df["a"], check_names=True)
    assert to.function(lambda df: df)(df) is df
    slope = to.grad(lambda w, s: w * to.numpy_function(lambda s: s.std(), [s], float))
    assert slope(1.0, df["a"]) == pytest.approx(df["a"].std())


def test_a_captured_column():
    column = pl.Series(DATA["a"])

    def body(x):
        return (x * column).std()

    function = to.function(body)
    assert function(X) == pytest.approx(body(X))
    column[0] = 20.0
    assert function(X) == pytest.approx(body(X))
    assert to.grad(lambda x: np.dot(x, column) + (x * column).sum())(X).tolist() == [40, 6, 16]


def test_pyarrow_has_no_methods_of_arrays():
    with pytest.raises(AttributeError):
        to.function(lambda table: table["a"].std())(pa.table(DATA))
    assert to.function(lambda table: table["null"].null_count)(pa.table(DATA)) == 1
