"""State outside a function that no slot holds is guarded, or else the function runs as Python."""

import time

import numpy as np
import pandas as pd
import pytest
from support.effects import check

import traceonce as to

IMPORTS = """
import argparse, array, builtins, contextvars, ctypes, datetime, decimal, fractions, hashlib, hmac
import linecache, logging, pathlib, queue, re, struct, threading, uuid, weakref
import xml.etree.ElementTree as tree
from decimal import Decimal
"""
NOON = "_t = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)\n"
MASKED = "_m = np.ma.array([1.0, 2.0, 3.0], mask=[0, 0, 0])\n"
CACHED = "_k = [1.0]\n@functools.lru_cache\ndef _g(n): return _k[0] * n\n"
LOGGER = "_l = logging.getLogger('outer.state'); _l.parent.setLevel(30); _l.setLevel(0)\n"

# What is set up, what `f(x)` returns, and then what happens between its calls.
FALL_BACK = {
    "a queue": ("_q = queue.SimpleQueue()", "_q.put(1)", "_q.qsize()"),
    "a hash": ("_h = hashlib.md5()", "_h.update(b'a')", "_h.hexdigest()"),
    "a hash inside an object": (
        "_h = hmac.new(b'k', b'', 'md5')",
        "_h.update(b'a')",
        "_h.digest()",
    ),
    "a lock": ("_l = threading.Lock()", "_l.acquire(False)", "_l.locked()"),
    "a lock that is held": (
        "_l = threading.Lock()\ndef _g():\n with _l: return 1",
        "_g()",
        "_l.locked()",
    ),
    "a context variable": ("_v = contextvars.ContextVar('v')", "_v.get(1)", "_v.set(5) and 0"),
    "a weak reference": (
        "class _A: k = 1\n_a = _A(); _w = weakref.ref(_a)",
        "_w().k",
        "_a.k = 3; 0",
    ),
    "a memoryview": ("_b = bytearray(2); _m = memoryview(_b)", "_m[0]", "_b[0] = 9; 0"),
    "a C number": ("_c = ctypes.c_double(1)", "_c.value", "_c.value = 4; 0"),
    "an element": ("_e = tree.Element('a', k='1')", "_e.get('k')", "_e.set('k', '4')"),
    "a seed sequence": ("_s = np.random.SeedSequence(1)", "_s.spawn(1)[0].spawn_key", "0"),
    "print options": ("", "np.set_printoptions(precision=8)", "0"),
    "the decimal context": ("", "decimal.getcontext().prec", "0"),
    "the thread": ("", "threading.get_ident()", "0"),
    "a cached line": ("", "linecache.getline('absent', 1)", "0"),
    "a new level": (LOGGER, "_l.setLevel(10)", "_l.level, _l.setLevel(20)"),
    "a write to a mask": (MASKED, "_m.__setitem__(0, np.ma.masked)", "_m.count()"),
}
GUARDED = {
    "a time zone": (
        NOON,
        "_t.hour",
        "_t = _t.astimezone(datetime.timezone(datetime.timedelta(hours=5))); 0",
    ),
    "a unit": ("_t = np.timedelta64(1, 'm')", "_t.astype(int)", "_t = np.timedelta64(60, 's'); 0"),
    "trailing zeros": ("_d = Decimal('1.0')", "str(_d)", "_d = Decimal('1.000'); 0"),
    "a set's items": ("_s = {1}", "[str(k) for k in _s]", "_s = {1.0}; 0"),
    "a typecode": ("_a = array.array('i', [1])", "str(_a[0])", "_a = array.array('d', [1]); 0"),
    "a mask": (MASKED, "float(_m.sum())", "_m[0] = np.ma.masked; 0"),
    "a first mask": ("_m = np.ma.array([1.0, 2.0])", "float(_m.sum())", "_m[0] = np.ma.masked; 0"),
    "a fill value": (MASKED + "_m[0] = np.ma.masked", "_m.filled()", "_m.fill_value = 7; 0"),
    "decimal precision": (
        "decimal.setcontext(decimal.Context(prec=5))",
        "str(Decimal(1) / 3)",
        "decimal.setcontext(decimal.Context())",
    ),
    "a cleared cache": (CACHED, "_g(2)", "_k[0] = 3.0; 0", "_g.cache_clear()"),
    "a logger's level": (
        LOGGER,
        "_l.isEnabledFor(10)",
        "_l.parent.setLevel(10)",
        "_l.setLevel(30)",
    ),
    "a blank": ("_n = argparse.Namespace(k=None)", "str(_n)", "_n.k = 1; 0"),
    "a name in builtins": (
        "builtins.added = 1",
        "added",
        "builtins.added = 4; 0",
        "del builtins.added; 0",
    ),
}
CONSTANT = {
    "a dtype": ("_d = np.dtype('f4')", "_d.type(2), np.finfo(_d).eps"),
    "a ufunc": ("_u = np.add", "_u.reduce([1, 2])"),
    "a pattern": ("_r = re.compile('a+')", "_r.match('aa').end()"),
    "a struct": ("_s = struct.Struct('i')", "_s.pack(1)"),
    "a fraction": ("_f = fractions.Fraction(1, 3)", "float(_f + 1)"),
    "a path": ("_p = pathlib.Path('a/b.c')", "_p.suffix, str(_p / 'd')"),
    "an id": ("_u = uuid.UUID(int=5)", "str(_u)"),
    "a date": (NOON, "_t.isoformat()"),
    "an enum": ("class _E(enum.IntEnum): A = 1", "_E(1).name, _E.A + 1, _E.A.value"),
    "a logger": (LOGGER, "_l.debug('a'), _l.isEnabledFor(10)"),
    "a cached helper": (CACHED, "_g(2), _g(3)"),
    "an event": ("_e = threading.Event()", "_e.is_set()"),
    "a queue that is passed along": ("_q = queue.SimpleQueue()", "[_q][0] is None"),
    "an object with a lock": (
        "_o = types.SimpleNamespace(k=1, lock=threading.Lock())",
        "copy.copy(_o).k",
    ),
    "a single dispatch": ("_g = functools.singledispatch(lambda v: v + 1); _g(1)", "_g(1)"),
    "a spline": (
        "from scipy.interpolate import CubicSpline\n_s = CubicSpline([0, 1, 2], [0, 1, 4])",
        "_s(0.5)",
    ),
    "a tree": ("from scipy.spatial import KDTree\n_t = KDTree(np.eye(2))", "_t.query([0, 1])[0]"),
    "a distribution": ("from scipy import stats\n_d = stats.gamma(2)", "_d.ppf(0.3)"),
    "a frame": ("import pandas as pd\n_f = pd.DataFrame({'a': [1.0, 2.0]})", "_f['a'].sum()"),
}


def run_row(row, falls_back=False):
    prepared, result, *changes = row
    steps = [step for change in changes for step in (change, "f(X)")]
    text = f"{IMPORTS}{prepared}\ndef f(x): return x * 2, ({result})"
    steps, raises = (
        steps * (1 + falls_back),
        NameError if row is GUARDED["a name in builtins"] else (),
    )
    return check(text, "f(X)", "f(X)", *steps, falls_back=falls_back, raises=raises)


@pytest.mark.parametrize("row", FALL_BACK.values(), ids=FALL_BACK)
def test_what_cannot_be_guarded_runs_as_python(row):
    run_row(row, falls_back=True)


@pytest.mark.parametrize("row", GUARDED.values(), ids=GUARDED)
def test_a_change_is_seen(row):
    run_row(row)


@pytest.mark.parametrize("row", CONSTANT.values(), ids=CONSTANT)
def test_ordinary_objects_take_one_trace(row):
    assert run_row(row).trace_count == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [("{1}", "{1.0}"), ("np.timedelta64(1, 'm')", "np.timedelta64(60, 's')")],
)
def test_equal_arguments_are_told_apart(first, second):
    check("def f(x, v): return x * 2, str(v)", f"f(X, {first})", f"f(X, {second})")


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda path: np.loadtxt(path), "np.loadtxt()"),
        (lambda path: pd.read_csv(path), "pd.read_csv()"),
        (lambda path: np.fromregex(path, "(1)", [("a", "f8")]), "np.fromregex()"),
        (lambda path: np.lib.format.open_memmap(path), "open_memmap()"),
        (lambda path: time.time(), "time.time()"),
        (lambda path: np.datetime64("now"), "np.datetime64('now')"),
        (lambda path: np.array(["today"], "M8[D]"), "np.array('today')"),
        (lambda path: pd.Timestamp("now"), "pd.Timestamp('now')"),
    ],
)
def test_the_message_names_what_the_user_called(use, name, tmp_path):
    (path := tmp_path / "one.txt").write_text("1\n")
    with pytest.raises(to.TraceError) as caught:
        to.function(lambda x, path: (x, use(path)), strict=True)(np.ones(2), str(path))
    assert f"{name} may give something new" in str(caught.value)


def test_a_graph_accepts_hidden_state_and_follows_it():
    view = memoryview(bytearray([2]))
    slope = to.grad(lambda x: x * view[0])
    assert slope(1.0) == 2
    view[0] = 5
    assert slope(1.0) == 5


def test_a_graph_accepts_a_write_to_a_mask():
    masked = np.ma.array([1.0, 2.0])

    def f(x):
        masked[0] = np.ma.masked
        return x * float(masked.sum())

    assert to.grad(f)(1.0) == 2


def test_a_read_only_view_of_a_dict_is_read_as_it_changes():
    import types

    scales = {"a": 2}
    view = types.MappingProxyType(scales)
    function = to.function(lambda x: x * view.get("a"), strict=True)
    assert function(1.0) == 2
    scales["a"] = 3
    assert function(1.0) == 3


def test_a_new_subclass_and_a_new_layout_are_seen():
    class Base:
        pass

    grid, plugins = np.arange(4.0).reshape(2, 2), []

    def fn(x):
        return x * len(Base.__subclasses__()) + grid.ravel("K")

    function = to.function(fn)
    for order in "CCF":
        grid = np.array(grid, order=order)
        np.testing.assert_array_equal(function(np.ones(4)), fn(np.ones(4)))
        plugins += [type("Plugin", (Base,), {})] * (not plugins)
