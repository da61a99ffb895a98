"""Each expression gives what it gives on real pandas objects, types and labels included."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from support.labelled import assert_same, frame

import traceonce as to
from traceonce._pandas.functions import TAKE_ARRAYS

NAMES = {"np": np, "pd": pd, "scipy": scipy}


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def tuples(text):
    """Each line as one expression, since a trace costs more than what is in it."""
    return [", ".join(lines(line)) for line in text.strip().splitlines()]


SELECTIONS = tuples("""
    len(df); df.shape; df.size; df.ndim; df.empty; list(df.columns); list(df); "a" in df; "z" in df
    len(s); s.shape; s.size; s.dtype; df.k.name; (df.a + df.b).name; hasattr(df, "z")
    isinstance(s, pd.Series); isinstance(df, pd.DataFrame); isinstance(s, np.ndarray)
    s; df; df["a"]; df.k; df.city; df.day; df[["b", "a"]]; df[["day", "kind", "n", "a"]]
    df[df.columns[:2]]; df.copy(); df.assign(c=df.a * 2, k=1.5); dict(df[["a", "k"]].items())
    s.values; s.to_numpy(); df.k.to_numpy(dtype=float); np.asarray(s); df[["a", "k"]].values
    s.iloc[1:]; s.iloc[::-1]; s[:2]; df.iloc[1:3]; df.iloc[:, 1]; s[s > 0]; s[x > 0]; df[df.k > 0]
    s[s > 0].iloc[1:]; df.a[df.flag] + df.b[df.flag]; df.a[1:] * df.b[1:]; len(df[df.flag])
    s[s > 0].mean(); df.a[df.city == "Oslo"].sum(); df[df.flag].b.std(); s.dropna(); list(s)[:1]
    sum(df.k); s.iloc[np.argsort(x)]
""")
ARITHMETIC = tuples("""
    df.a + df.b; df.a * df.a; s - df.a; s * s; 2 / s; s ** 2; 2 ** df.b; -s; +s; abs(s); ~df.flag
    s * x; x * s; x - df.k; s + x.sum(); x.sum() * df.f; df.f * 2.5; df.f + df.a; df.k / 2
    df.k // 2; df.k % 3; df.b // 0; s % df.b; df.k * df.flag; df.flag + df.flag; df.k & 1
    s > 0; s == df.b; x <= s; df.k != 1; df.flag & (s < 1); (x > 0) | df.flag; df.city != "Lima"
    df.b @ df.b; df.b @ x; x @ df.b; df.b.dot(x); x.dot(df.b); df[["b", "k"]] @ np.ones(2)
    np.exp(s); np.maximum(s, df.b); np.hypot(x, s); np.add(s, 1); np.isnan(s); np.abs(df.k)
    scipy.special.expit(s); np.logical_not(df.flag); x[df.k * 0]; np.float32(2) * df.k
    t * 2; 1 - t; t + t; t > 0; -t; np.exp(t); t - t.mean(); (t - t.mean()) / t.std()
    t * np.arange(3.0); t + t.values; np.maximum(df[["a", "b"]], 0); t @ t.sum()
""")
REDUCTIONS = [
    f"({', '.join(f'{owner}.{name}({options})' for owner in owners.split())},)"
    for name in ("sum", "prod", "mean", "median", "std", "var", "any", "all", "count")
    for owners, options in (
        ("s df.k df.f df.flag t", ""),
        ("t", "axis=1"),
        *[("s df.b t", "skipna=False"), ("t", "axis=None")] * (name != "count"),
    )
] + tuples("""
    s.min(); s.max(); df.f.max(); s.min(skipna=False); df.b.max(skipna=False); s[s > 99].max()
    df[["a", "b"]].min(); df[["a", "b"]].max(axis=1); s.std(ddof=0); t.var(ddof=2); s.sum(0)
    np.mean(s); np.sum(s); np.std(s); np.var(s, ddof=1); np.max(s); np.amin(s); np.prod(s)
    np.any(s); np.all(s); np.mean(t); np.sum(t, axis=0); np.std(t, 1); t.mean()["b"]; t.sum().k
""")
METHODS = tuples("""
    s.abs(); s.round(1); round(s); np.round(s, 1); s.isna(); s.notna(); df.k.isnull(); t.isna()
    s.fillna(0); s.fillna(df.b); df.k.fillna(0.5); df.f.fillna(1); t.fillna(x.sum() * 0)
    s.clip(0, 1); s.clip(upper=df.b); s.clip(1, 0); s.clip(np.nan, 1); df.k.clip(0); t.clip(0, 1)
    np.clip(s, 0, 1); np.clip(s, min=0); s.astype("float32"); df.k.astype(float); df.b.astype(int)
    s.astype(bool); t.astype(float); s.where(s > 0); s.where(df.flag, df.b)
    df.k.where(x > 0, 0); s.cumsum(); s.cumsum(skipna=False); s.cumprod(); s.cummax(); s.cummin()
    df.k.cumsum(); df.flag.cumsum(); np.cumsum(s); t.cumsum(); s.shift(); s.shift(-2); s.shift(9)
    df.k.shift(0); df.k.shift(1, fill_value=0); s.diff(); df.f.diff(-1); df.k.diff(2); t.diff()
""")
NEED_ROWS = lines("""
    s.iloc[0]; df.k.iloc[-1]; df.iloc[1, 2]; t.iloc[1]["b"]; t.iloc[1].k; df.k.shift()
    df.k.min(); df.flag.max(); t.max(); s.argmax(); np.argmin(s); max(df.b); min(df.k)
    sum(df.b); s + np.ones(1)
    scipy.stats.norm.logpdf(s, df.b, 2.0); scipy.special.logsumexp(s); scipy.special.softmax(df.b)
    np.linalg.norm(df.b); scipy.linalg.toeplitz(df.b); np.fft.fft(df.b); np.where(s > 0, s, df.b)
""")
FAILING = lines("""
    s.iloc[99]; df["z"]; df.z; s.astype(int); s + np.ones(2); s > np.ones(1); s[np.ones(2, bool)]
    bool(s)
""")
REFUSED = lines("""
    repr(s); pd.isna(s); pd.concat([s, s]); s.clip(df.b, 1); df.f // df.f
    s.rolling(2).mean(); df.groupby("k").a.sum(); s.index; s.name; s.loc[0]; s[0]; 3 in s; str(s)
    s.sum(min_count=1); s.mean(numeric_only=True); s.fillna(0, inplace=True); np.sum(s, dtype=int)
    df.day > df.day; df.kind == "u"; df.n + 1; df.gaps == "a"; df.mean(); df.values; df.iloc[0]
    df.city + "!"; df.city.values; df.k // df.k; df.k % 0; df.flag - df.flag; df.flag & df.k
    df.k.where(df.flag); df.k.clip(0.5); df.f.fillna(0.1); df.k[df.flag].max(); s.astype("Int64")
    s[1:] - s[:-1]; s[s > 0] + s; t + s; t + df[["a"]]; t.iloc[0].name; np.argsort(s); np.ptp(s)
    np.add.reduce(s); np.exp(s, where=x > 0); divmod(s, 2); df[["a", "a"]]; df[["a", "flag"]].values
    s.values.sort(); df.pop("a"); s.T; s.iloc[[0, 1]]; s + None; df[df > 0]; np.maximum(t, 0)
""")
ARGUMENTS = {
    "broadcast_to": "s, (2, 5)",
    "expand_dims": "s, 0",
    "einsum": "'i,i', s, s",
    "interp": "s, x, df.b",
    "polyfit": "df.b, df.k, 1",
    "select": "[s > 0], [s]",
    "where": "s > 0, s, 0",
    "bincount": "abs(df.k)",
    "digitize": "s, np.arange(3.0)",
    "histogram": "df.b",
    "tensordot": "s, s, 1",
    **dict.fromkeys(["full_like", "tile", "roll"], "s, 2"),
    **dict.fromkeys(["percentile", "quantile", "nanpercentile", "nanquantile"], "s, 0.5"),
    **dict.fromkeys(["stack", "column_stack", "concatenate", "hstack", "vstack"], "[s, df.b]"),
    **dict.fromkeys(["append", "meshgrid", "dot", "vdot", "inner", "outer", "kron"], "s, df.b"),
    **dict.fromkeys(["convolve", "correlate", "isclose", "allclose", "array_equal"], "s, s"),
    "isin": "s, df.b",
}
CALLS = [
    f"np.{name}({ARGUMENTS.get(name, 's')}){'.shape' * (name == 'empty_like')}"
    for name in sorted(each.removeprefix("numpy.") for each in TAKE_ARRAYS)
]


@pytest.fixture
def function_of(tmp_path):
    def make(expression):
        source = tmp_path / "body.py"  # Conversion needs a file.
        source.write_text(f"def body(df, s, x, t):\n    return {expression}\n")
        exec(compile(source.read_text(), source, "exec"), scope := {"__name__": "body", **NAMES})
        return scope["body"]

    return make


def arguments(size):
    df = frame(size)
    return df, df.a.rename("s"), np.linspace(-1.0, 2.0, size), df[["a", "b", "k"]]


def check(body, sizes, **options):
    traced = to.function(body, strict=True, **options)
    for size in sizes:
        given = arguments(size)
        with warnings.catch_warnings(action="ignore"):
            expected = body(*given)
        assert_same(traced(*given), expected)
    return traced


@pytest.mark.parametrize("expression", FAILING)
def test_it_raises_what_pandas_raises(expression, function_of):
    body = function_of(expression)
    with pytest.raises((ValueError, LookupError, AttributeError)) as caught:
        body(*arguments(5))
    with pytest.raises(next(x for x in caught.type.__mro__ if x.__module__ == "builtins")):
        to.function(body, strict=True, jit_compile=False)(*arguments(5))


@pytest.mark.parametrize("expression", SELECTIONS + ARITHMETIC + REDUCTIONS + METHODS)
def test_two_traces_serve_every_length(expression, function_of):
    traced = check(function_of(expression), (5, 7, 1, 0), jit_compile=False)
    assert traced.trace_count == 2 + bool(re.search("city [=!]=", expression))


@pytest.mark.parametrize("expression", NEED_ROWS + CALLS)
def test_expressions_that_need_rows(expression, function_of):
    check(function_of(expression), (5,), jit_compile=False)


def test_compiled_code(function_of):
    chosen = "df[df.flag], s[s > 0].mean(), t.std(), s.diff().cumsum(), df.city == 'Oslo'"
    check(function_of(chosen), (5, 7, 0))


@pytest.mark.parametrize("expression", REFUSED)
def test_what_is_not_understood_is_refused(expression, function_of):
    with pytest.raises(to.TraceError, match=r"body\.py"):
        to.function(function_of(expression), jit_compile=False, strict=True)(*arguments(5))
