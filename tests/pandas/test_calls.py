"""Statements on pandas objects, their guards, and their way through the rest of the library."""

import functools
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support.labelled import assert_same, frame

import traceonce as to
from traceonce import nn, prob

traced = functools.partial(to.function, jit_compile=False, strict=True)
S = pd.Series([1.0, 3.0, 8.0], ["x", "y", "z"], name="s")
DF = frame(5)


def by_position(df):
    total = 0.0
    for i in range(len(df)):
        if df["k"].iloc[i] > 0:
            total += df.b.iloc[i]
    return total


def by_row(df):
    numbers, total = df[["b", "k"]], 0.0
    for i in range(1, len(df)):
        row = numbers.iloc[i]
        total += row["b"] * row.k
    return total


def by_label(df):
    total = 0.0
    for i in range(len(df)):
        total += df["b"][i]
    return total


def by_item(df):
    total = 0.0
    for i, (b, k) in enumerate(zip(df.b, df.k, strict=True)):
        total += b * k * i
    return total, [2 * each for each in df.k]


def by_column(df):
    return {name: df[name].mean() for name in df.columns if name in ("a", "b")}


def in_a_branch(df):
    s = df.a
    if df.b.sum() > 6:
        s = s * 2
    return s


def until_small(df):
    s = df.a
    while s.abs().max() > 0.1:
        s = s / 2
    return s


def added_in_place(df):
    total = alias = df.b * 0
    for i in range(len(df)):
        total += df.a * i
    return alias


def added_to_an_array(df):
    total = np.zeros(len(df))
    for name in ("a", "b"):
        total += df[name]
    return total.mean(), total


def changed_copy(df):
    df = df.copy()
    df["c"] = df.a + df.b
    df["a"] *= 2
    return df[df.c > 0]


@pytest.mark.parametrize(
    "body",
    [
        *(by_position, by_row, by_label, by_item, by_column, in_a_branch, until_small),
        *(added_in_place, added_to_an_array, changed_copy),
    ],
)
def test_statements(body):
    function = traced(body)
    for size in (5, 12, 30):
        df = frame(size).reset_index(drop=True)
        assert_same(function(df), body(df))
    assert function.trace_count == 2


def test_a_position_is_not_a_label():
    last = traced(lambda s, i: s[i])
    assert last(S.reset_index(drop=True), np.int64(2)) == 8
    with pytest.raises(KeyError):
        last(S.reset_index(drop=True), np.int64(-1))
    with pytest.raises(to.TraceError, match="label"):
        last(pd.Series([1.0, 2.0, 3.0], [2, 1, 0]), np.int64(2))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 8, 2),
        pd.Index([1, 1, 0]),
        pd.date_range("2020-01-01", periods=3, name="day"),
        pd.MultiIndex.from_tuples([(1, "a"), (1, "b"), (2, "a")]),
    ],
)
def test_new_labels_cost_no_trace(index):
    def body(first, second):
        return first + second, first[second > 1], first[1:]

    function = traced(body)
    for pair in ((S, S), (S.set_axis(index), S.set_axis(index.copy()).rename(("a", 1)))):
        assert_same(function(*pair), body(*pair))
    assert function.trace_count == 1


def test_indexes_are_compared_in_each_call():
    add = traced(lambda first, second: first + second)
    assert_same(add(S, S), S + S)
    with pytest.raises(to.TraceError, match="different indexes"):
        add(S, S[::-1])
    assert_same(to.function(add.python_function)(S, S), S + S)
    assert traced(lambda first, second: first.sum() + second.sum())(S, S[::-1]) == 24


def test_a_default_index_lines_up_with_a_captured_one():
    captured = S.reset_index(drop=True)
    add = traced(lambda s: s + captured)
    assert_same(add(captured * 2), captured * 3)
    for other in (captured[:1], captured[:2], captured[::-1]):
        with pytest.raises(to.TraceError, match="different indexes"):
            add(other)


def set_column(df):
    df["c"] = df.a


def set_element(df):
    df.b.iloc[0] = 1.0


def scale(s):
    s *= 2


def set_in_a_branch(df):
    df = df.copy()
    if df.b.sum() > 0:
        df["c"] = 1.0


@pytest.mark.parametrize(
    ("body", "value"), [(set_column, DF), (set_element, DF), (scale, S), (set_in_a_branch, DF)]
)
def test_changes_in_place_are_refused(body, value):
    with pytest.raises(to.TraceError):
        traced(body)(given := value.copy())
    assert_same(given, value)


def test_a_new_series_in_a_dict_reaches_the_caller():
    @traced
    def double(state):
        state["s"] = state["s"] * 2

    double(state := {"s": S, "other": DF})
    assert_same(state["s"], S * 2)
    assert state["other"] is DF


def test_results_share_no_memory():
    df = frame(5)
    result = traced(lambda df: df)(df)
    result.iloc[0] = result.iloc[1]
    assert_same(df, DF)


class Subclass(pd.Series):
    def sum(self):
        return 0


def with_attrs():
    (s := S.copy()).attrs["unit"] = "m"
    return s


@pytest.mark.parametrize(
    "value",
    [
        Subclass(S),
        with_attrs(),
        S.astype("Float64"),
        pd.DataFrame(np.ones((2, 2)), columns=["a", "a"]),
        pd.DataFrame({("a", "x"): [1.0], ("a", "y"): [2.0]}),
    ],
)
@pytest.mark.parametrize("body", [lambda x: x.sum(), lambda x: x, lambda x: x.copy()])
def test_unusual_objects_are_right_or_refused(body, value):
    try:
        found = traced(body)(value)
    except to.TraceError:
        return
    assert_same(found, body(value))
    assert found.attrs == value.attrs


class Foreign:
    __dataframe__, columns = None, ("a", "b")

    def __getitem__(self, name):
        return np.arange(3.0)

    def __len__(self):
        return 3


def test_a_frame_of_another_library_does_not_count_its_columns():
    length = traced(lambda table: len(table))
    assert length({"a": np.ones(3), "b": np.ones(3)}) == 2
    with pytest.raises(to.TraceError, match="taking a column"):
        length(Foreign())
    assert to.grad(lambda table: table["a"] @ table["b"])(Foreign())["a"].tolist() == [0, 1, 2]


def test_derivatives_see_pandas_and_give_arrays():
    slope = to.grad(lambda w, df: ((w * df.a - df.b) ** 2).mean())(1.0, DF)
    assert slope == pytest.approx((2 * (DF.a - DF.b) * DF.a).mean())
    assert_same(to.grad(lambda s: s.var())(S), (S - S.mean()).to_numpy())
    found = to.grad(lambda df: df.a.sum())(DF[["a", "day"]])
    assert_same(found, {"a": DF.a.notna().to_numpy(float)})
    assert_same(to.jvp(lambda s: 2 * s, (S,), (np.ones(3),)), (2 * S, S * 0 + 2))
    assert_same(to.jacobian(lambda s: 2 * s)(S), 2 * np.eye(3))
    assert_same(to.vjp(lambda s: 2 * s, S)[1](S), (2 * S.to_numpy(),))


@pytest.mark.parametrize("wrap", [lambda f: f, traced])
def test_maps_and_loops_take_arrays(wrap):
    df, b = DF[["b", "k"]], DF.b.to_numpy()
    assert_same(wrap(lambda df: to.vectorized_map(lambda row: row["b"] * 2, df))(df), 2 * b)
    assert_same(wrap(lambda s: to.vmap(lambda x: x * 2)(s))(df.b), 2 * b)
    assert_same(wrap(lambda s: to.scan(lambda c, x: (c + x, c + x), 0.0, s)[1])(df.b), b.cumsum())
    assert_same(wrap(lambda s: to.scan(lambda c, _: (c + s, None), s, length=2)[0])(df.b), 3 * b)
    means = wrap(lambda df: to.vmap(lambda w, df: (w * df.a).mean(), (0, None))(np.ones(2), df))
    assert_same(means(DF), np.full(2, DF.a.mean()))


def test_a_signature_converts_to_what_it_declares():
    vector = to.TensorSpec([None], float)
    add = traced(lambda s, df: s + df["b"], input_signature=[vector, {"b": vector}])
    for call in (add, traced(lambda s, df: add(s, df))):
        assert_same(call(DF.b, DF), 2 * DF.b.to_numpy())


def test_a_concrete_function():
    concrete = traced(lambda s: s / s.std()).get_concrete_function(S)
    assert_same(concrete(other := (S * S).rename("t")), other / other.std())
    assert_same(concrete(S.to_numpy()), (S / S.std()).to_numpy())


def test_a_saved_function_takes_frames_and_gives_arrays(tmp_path):
    def body(df, s):
        return df.a[df.city == "Oslo"], s.std() * len(df), df[["b"]]

    (function := to.function(body))(DF, S)
    to.save(function, tmp_path / "f.tonce")
    df = frame(8)
    first, second, _ = body(df, S)
    loaded = to.load(tmp_path / "f.tonce")
    assert_same(loaded(df, S), (first.to_numpy(), second, {"b": df.b.to_numpy()}))
    assert pickle.loads(pickle.dumps(traced(by_position)))(DF) == by_position(DF)


@prob.JointDistribution
def line(df):
    slope = yield prob.Normal(0.0, 1.0, name="slope")
    yield prob.Normal(slope * df["b"], 1.0, name="k")


def test_a_model_may_capture_a_frame():
    @prob.JointDistribution
    def model():
        slope = yield prob.Normal(0.0, 1.0, name="slope")
        yield prob.Normal(DF.b * slope, 1.0, name="k")

    expected = line(DF[["b"]]).log_prob(slope=0.5, k=DF.k)
    assert model.log_prob(slope=0.5, k=DF.k) == pytest.approx(expected)


def test_the_libraries_take_columns():
    layer, df = nn.Dense(2), DF[["b", "k"]].astype("float32")
    bodies = [
        lambda df: prob.Normal(2 * df.b, 1.0).log_prob(df.k),
        lambda df: nn.losses.MeanSquaredError()(df.b, df.k),
        lambda df: nn.softmax(df.b),
        lambda df: layer(df.to_numpy()),
        lambda df: to.random.Generator(1).normal(df.b),
        lambda df: line(df).pin(df[["k"]]).log_prob(slope=0.5),
        lambda df: to.flatten(df)[0],
    ]
    for body in bodies:
        plain = body(df)
        np.testing.assert_allclose(traced(body)(df), plain, rtol=1e-5)
    assert traced(lambda df: to.strings.length(df.city))(DF).tolist() == [4] * 5
    assert to.strings.length(DF.city).tolist() == [4] * 5


def test_variables_and_tapes():
    w = to.Variable(2.0)
    loss = traced(lambda df: (w * df.a + df.b * w).sum())
    with to.GradientTape() as tape:
        value = loss(DF)
    assert tape.gradient(value, w) == pytest.approx((DF.a + DF.b).sum())


def test_captured_objects():
    df = frame(5)

    def body(x):
        return df.a * x, (x - df["a"]).mean(), np.maximum(df.b, x), x * len(df) / df.a.std()

    function, x = traced(body), np.arange(5.0)
    assert_same(function(x), body(x))
    df.loc[3, "a"] = 100.0
    assert_same(function(x), body(x))
    df["b"] = -df["b"]
    assert_same(function(x), body(x))
    df.index = list("abcde")
    assert_same(function(x), body(x))
    df.columns = ["b", "a", *df.columns[2:]]
    assert_same(function(x), body(x))


def write_everywhere(df, captured, holder):
    df["c"] = df.a.rolling(2).mean()
    captured.loc[3, "b"] += 1
    holder.frame = df


def write_to_captured(df, captured, holder):
    captured["a"] += 1
    captured.loc[3, "b"] += 1
    return df.a.sum()


def keep_a_series(df, captured, holder):
    holder.s = df.a * 2
    return holder.s.sum(), captured[["a", "day"]]


def align(df, captured, holder):
    return df.a + df.b[::-1], df.a * captured.b


@pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
@pytest.mark.parametrize("body", [write_everywhere, write_to_captured, keep_a_series, align])
def test_every_effect_happens_once(body):
    def outcomes(decorate):
        captured, holder = frame(5), SimpleNamespace()
        function = decorate(lambda df: body(df, captured, holder))
        results = [(function(df := frame(5)), df) for _ in range(3)]
        return *results, captured, vars(holder)

    assert_same(outcomes(to.function(jit_compile=False)), outcomes(lambda fn: fn))


@pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
def test_a_signature_leaves_other_frames_alone_in_python():
    def body(x, df):
        return x * df.b.rolling(1).sum().iloc[0] * len(df)

    function = to.function(body, input_signature=[to.TensorSpec([None], float)])
    assert_same(function([1.0], DF), body(np.ones(1), DF))


def test_text_is_passed_only_if_it_is_read():
    count = traced(lambda df: len(df))
    assert count(DF) == count(DF.assign(city=pd.array([None] * 5, "str"))) == 5
    assert count.trace_count == 1
    in_oslo = traced(lambda df: (df.city == "Oslo").sum())
    assert in_oslo(DF) == 3
    with pytest.raises(to.TraceError, match="dtype str"):
        in_oslo(DF.assign(city=DF.gaps))


def test_pandas_is_not_imported():
    program = "import sys, traceonce as to; to.function(abs, jit_compile=False)(1.0); "
    subprocess.run(
        [sys.executable, "-c", program + "assert 'pandas' not in sys.modules"], check=True
    )
