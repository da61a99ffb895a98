"""What cannot be compiled runs as Python, once, with the work around it compiled."""

import heapq
import logging
import os
import time
import warnings

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from support.effects import check
from support.scripts import run

import traceonce as to

pytestmark = pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
X = np.array([3.0, -1.0, 2.0, 5.0])
STATE = "s = types.SimpleNamespace(n=0, x=np.zeros(4), log=[])\n"
EFFECTS = "s.n += 1; s.x += x; x[0] += 1; s.log.append('a')"

PROGRAMS = {
    "heapq": "def f(x): h = list(x); heapq.heapify(h); return heapq.heappop(h)",
    "a deque": """
        def f(x):
            q, total = collections.deque([0]), 0.0
            while q:
                i = q.popleft(); total += x[i]
                if total < 5: q.append(i + 1)
            return total
    """,
    "keys from data": "def f(x): return {int(v): v for v in x}, {v for v in x}",
    "ragged lists": "def f(x): return [x[:int(v)] for v in x if v > 0]",
    "a generator": "def g(x):\n for v in x:\n  if v > 0: yield v\ndef f(x): return [*g(x)]",
    "a generator function": ("def f(x):\n for v in x: yield v * 2", "list(f(X))"),
    "a structured array": (
        "def f(r): r['a'] += 1; return r['a'].sum()",
        "f(np.ones(2, [('a', 'f8'), ('b', 'i4')]))",
    ),
    "deep recursion": "def g(v): return 0 if v < 1 else 1 + g(v - 1)\ndef f(x): return g(x[0]*99)",
    "an object that a loop may not have replaced": (
        "a = types.SimpleNamespace(v=1.0)\n"
        "def f(x):\n b = a\n while x[0] < b.v: b = types.SimpleNamespace(v=b.v - 1)\n b.v += 1",
        "f(X)",
        "f(-X)",
    ),
    "the type of a total of no items": (
        "def f(x):\n t = 0\n for v in x[x > 0]: t += v\n return isinstance(t, int)",
        "f(X)",
        "f(-X * X)",
    ),
    "the bytes of an argument in another order": (
        "def f(x): return x.view(np.uint8).copy()",
        "f(np.arange(3, dtype='<u2'))",
        "f(np.arange(3, dtype='>u2'))",
    ),
    "a lock": "import threading; lock = threading.Lock()\ndef f(x):\n with lock: return x * 2",
    "a patch": (
        "from unittest import mock\nconfig = {'g': 1.0}\n"
        "def f(x):\n with mock.patch.dict(config, g=2.0): return x * config['g']"
    ),
    "an int of a large float": "def f(x): return int(x[0] * 6e23)",
    "a counter and a log before an overflow": (
        "calls, log = 0, []\n"
        "def f(x):\n global calls\n calls += 1; log.append('a'); k = 3\n"
        " for _ in range(int(x[0]) + 4): k *= k\n return k",
        "f(X)",
    ),
    "one dataclass twice, later": (
        "@dataclasses.dataclass\nclass P: x: float\na, b = P(1.0), P(2.0)\n"
        "def f(a, b): a.x += 1; b.x *= 2",
        "f(a, b)",
        "f(a, a)",
    ),
    "the lengths of ragged items": (
        "def f(x): parts = [x[:n] for n in range(int(x[0]))]; return sum(len(v) for v in parts)"
    ),
    "a view of an outer array in some runs": (
        "g = np.ones(5)\ndef f(x): return g[1:] if x[0] > 0 else x * 2",
        "f(-X)",
        "f(X).fill(7)",
    ),
    "a default that only some runs make": (
        "groups = collections.defaultdict(list)\ndef f(x):\n if x[0] < 0: groups[2].append(x[0])",
        "f(X)",
        "f(-X)",
    ),
    "a number from text": "out = []\ndef f(x): out.append(float('{}.5'.format(int(x[1]))))",
    "the length of text": "out = []\ndef f(x): out.append(x[0] + len(f'{x[1]}'))",
    "text": "def f(x): return f'{x[0]:.2f}'",
    "a closure as a result": (
        "def f(x):\n n = []\n return lambda: n.append(1) or len(n)",
        "f(X)()",
        "f(X)()",
    ),
    "an iterator": ("it = iter(range(9))\ndef f(x): return x * next(it)",),
    "a list that is used up": "todo = [1, 2, 3, 4, 5, 6]\ndef f(x): return x * todo.pop()\n",
    "a view that is kept": ("s = {}\ndef f(x): s['v'] = x.view('i8')", "f(X)", "X[1] = 9; s['v']"),
    "arguments that overlap": ("def f(a, b): a += 1; return b.sum()", "f(X, X[1:])"),
    "a list that grows": ("def f(items): items.append(len(items))", "L = []; f(L)", "f(L)"),
    "a masked array": ("def f(x): return x.mean()", "f(np.ma.masked_less(X, 0))"),
    "big ints": ("def f(x):\n n = int(x[0])\n for _ in range(300): n *= 3\n return n", "f(X)"),
    "a Python int or a pixel": ("def f(x): return int(max(x[0], 50) * 10)", "f(np.uint8([1]))"),
    "a type that depends on data": "def f(x): return isinstance(x[0] if x[1] > 0 else 0, int)",
    "another byte order": ("def f(x): return x.astype('>u2').view(np.uint8)", "f(np.array([1]))"),
    "effects before it": f"{STATE}def f(x): {EFFECTS}; return sorted({{v for v in x}})",
    "effects in regions": f"""
{STATE}def f(x):
    for _ in range(20): {EFFECTS}
    keys = {{v for v in x}}
    for _ in range(20): {EFFECTS}
    return len(keys)
    """,
    "a region that returns": (
        """
        def f(x):
            limit = max({float(v) for v in x})
            for i in range(len(x)):
                if x[i] == limit > 0: return i
            return -i
        """,
        "f(X)",
        "f(-abs(X))",
    ),
    "arrays that a region hands on": (
        """
        def f(x):
            a, b, n = x, np.zeros(4), len({float(v) for v in x})
            for _ in range(n): b += a; a, b = b, a
            a[0] = 99
            return b is x
        """,
        "f(X)",
        "f(np.array([1.0, 1, 2, 3]))",
    ),
    "variables that others see": """
        def f(x):
            total, keys = 0.0, {float(v) for v in x}
            def get(): return total
            for v in x: total = get() + v; last = v
            return get(), last
    """,
    "a handler around a region": """
        def f(x):
            total, keys = 0.0, {float(v) for v in x}
            try:
                for i in range(99): total += x[i]
            except IndexError:
                return total, i
    """,
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_it_agrees_with_python(program):
    text, *steps = [program] if isinstance(program, str) else program
    check(text, *steps or ["f(X)"] * 5, falls_back=True)


def smooth(x):
    for i in range(1, len(x)):
        x[i] += 0.5 * x[i - 1]


def mixed(x):
    y = np.tanh(x) * 2 + 1
    smooth(y)
    smallest = heapq.nsmallest(3, y)
    total = 0.0
    for value in y:
        total += value * smallest[0]
    return total


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def test_loops_array_statements_and_helpers_are_compiled():
    f, x = to.function(mixed), np.linspace(-1, 1, 5000)
    with pytest.warns(to.FallbackWarning, match="nsmallest") as caught:
        assert [f(x) for _ in range(3)] == pytest.approx([mixed(x)] * 3)
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line_of(mixed, 3))]
    compiled = [line for line in f.explain().splitlines() if line.endswith(": compiled")]
    assert f"   mixed, lines {line_of(mixed, 5)}-{line_of(mixed, 6)}: compiled" in compiled
    assert f"   mixed, lines {line_of(mixed, 1)}-{line_of(mixed, 2)}: compiled" in compiled
    before = to.stats()
    f(x)
    assert to.stats() == before


def test_the_warning_names_the_users_line_and_not_scipys():
    def root(x):
        return scipy.optimize.toms748(lambda t: t**3 - x[0], 0, 9)

    with pytest.warns(to.FallbackWarning, match="toms748") as caught:
        assert to.function(root)(X) == root(X)
    assert (caught[0].filename, caught[0].lineno) == (__file__, line_of(root, 1))


def test_what_needs_a_graph_raises(tmp_path):
    f = to.function(mixed)
    f(X)
    for use in (
        lambda: to.function(mixed, strict=True)(X),
        lambda: to.grad(f)(X),
        lambda: to.function(to.grad(mixed))(X),
        lambda: f.get_concrete_function(X),
        lambda: to.save(f, tmp_path / "f.tonce"),
    ):
        with pytest.raises(to.TraceError, match="nsmallest") as caught:
            use()
        assert type(caught.value) is to.TraceError


def slope_of_a_set(x):
    return to.grad(lambda y: min({*y}))(x)


def tape_on_plain_values(x):
    with to.GradientTape() as tape:
        tape.watch([1.0, "text"])


@pytest.mark.parametrize("fn", [slope_of_a_set, tape_on_plain_values])
def test_what_python_cannot_run_either_gives_no_warning(fn):
    with warnings.catch_warnings(action="error"), pytest.raises(to.TraceError):
        to.function(fn)(X)


def test_the_warning_comes_before_python_runs():
    x = X.copy()
    with warnings.catch_warnings(action="error"), pytest.raises(to.FallbackWarning):
        to.function(lambda x: x.fill(min({*x})))(x)
    assert x.tolist() == X.tolist()


def test_other_kinds_of_call_still_compile():
    f = to.function(lambda x, how: {x[0]: 1} if how == "keys" else x * 2, jit_compile=False)
    assert f(X, "keys") == {3: 1}
    with warnings.catch_warnings(action="error"):
        assert [f(X, "double")[0], f(X, "keys")] == [6, {3: 1}]
    assert f.trace_count == 2


@pytest.mark.parametrize("make", [to.vmap, lambda f: lambda x: to.map_fn(f, x)])
def test_a_map_runs_as_the_python_loop(make):
    rows = np.outer(X, X)
    with pytest.warns(to.FallbackWarning):
        result = make(lambda row: {"least": heapq.nsmallest(1, row)[0]})(rows)
    assert result["least"].tolist() == rows.min(axis=1).tolist()
    with pytest.raises(to.TraceError):
        to.vectorized_map(lambda row: min({*row}), rows, fallback_to_while_loop=False)


def test_output_is_not_repeated(capsys, caplog):
    def f(x):
        print("before", x[0])
        logging.getLogger("f").warning("at %s", x[0])
        return {x[0]}

    to.function(f)(X)
    assert (capsys.readouterr().out, caplog.messages) == ("before 3.0\n", ["at 3.0"])


def test_the_clock_the_environment_and_files_are_read_in_each_call(monkeypatch, tmp_path):
    path = tmp_path / "gain"
    readers = [
        lambda: float(os.environ["GAIN"]),
        lambda: float(path.read_text()),
        lambda: np.loadtxt(path),
    ]
    functions = [to.function(lambda x, read=read: x * read()) for read in readers]
    slope = to.grad(lambda x: x * readers[0]())
    for gain in (2, 3):
        monkeypatch.setenv("GAIN", str(gain))
        path.write_text(str(gain))
        assert [f(1.0) for f in [*functions, slope]] == [gain] * 4
    clock = to.function(lambda x: x + time.perf_counter_ns())
    assert clock(0) < clock(0)


def test_a_file_is_written_once(tmp_path):
    def f(x):
        with open(tmp_path / "log", "a") as file:
            file.write("a")
        return {x[0]}

    traced = to.function(f)
    assert [traced(X), traced(X), (tmp_path / "log").read_text()] == [{3}, {3}, "aa"]


def test_a_frozen_distribution_goes_on_with_its_stream():
    first, second = (scipy.stats.multivariate_normal(seed=0) for _ in range(2))
    f = to.function(lambda x: x + first.rvs())
    assert [f(0.0) for _ in range(3)] == [second.rvs() for _ in range(3)]


def test_a_method_warns_once_for_all_instances():
    class Label:
        @to.function
        def of(self, x):
            return f"{x[0]:.1f}"

    labels = [Label(), Label()]
    with pytest.warns(to.FallbackWarning) as caught:
        assert [each.of(X) for each in labels] == ["3.0", "3.0"]
    assert len(caught) == 1


def test_code_without_source_sees_real_types_and_identities():
    text = "def name(x): return type(x).__name__\ndef is_first(x): return x is lists[0]"
    script = run(text, {"lists": [[1.0], [1.0]]}, has_source=False)
    name, is_first = to.function(script["name"]), to.function(script["is_first"])
    with pytest.warns(to.FallbackWarning):
        assert name(X) == "ndarray"
        assert list(map(is_first, [[1.0], *script["lists"]])) == [False, True, False]


def test_code_without_source_sees_a_class_attribute_appear():
    text = "class Box: pass\nbox = Box()\ndef f(x): return x * getattr(box, 'scale', 1.0)"
    script = run(text, {"__name__": "script"}, has_source=False)
    f = to.function(script["f"], strict=True)
    assert f(2.0) == 2
    script["Box"].scale = 3.0
    assert f(2.0) == 6


def test_a_function_without_source():
    text = "def f(x): return [v for v in x if v > 0]"
    assert to.function(run(text, {}, has_source=False)["f"])(X) == [3, 2, 5]


@pytest.mark.slow  # `test_budgets.py` overruns the same budget more cheaply.
def test_unrolling_has_a_budget():
    def grows(x):
        for _ in range(3000):
            x = np.append(np.sin(x), 1.0)
        return x

    with pytest.warns(to.FallbackWarning, match="shape"):
        np.testing.assert_allclose(to.function(grows, jit_compile=False)(X), grows(X))


def test_the_programs_own_error_gives_no_warning():
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="broadcast"):
        to.function(lambda x: x + x[:3])(X)
