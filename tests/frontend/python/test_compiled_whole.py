"""Ordinary Python that is one compiled program, with the plain one's answer and effects."""

import sys

import numpy as np
import pytest
from support.effects import check

import traceonce as to

DUAL = """
class Dual:
    def __init__(self, value, slope=0.0): self.value, self.slope = value, slope
    def __add__(self, other):
        other = other if isinstance(other, Dual) else Dual(other)
        return Dual(self.value + other.value, self.slope + other.slope)
    __radd__ = __add__
    def __mul__(self, other):
        if self.value < 0 or other.value < 0:
            return Dual(0.0)
        return Dual(self.value * other.value, self.slope * other.value + self.value * other.slope)
    def __neg__(self): return Dual(-self.value, -self.slope)
    def __lt__(self, other): return self.value < other.value or self.slope < other.slope - 9
    def __eq__(self, other): return self.value == other.value and self.slope == other.slope
    def __bool__(self): return bool(self.value > 0)
    def __abs__(self): return self if self else -self
"""
BOTH_SIGNS = ["f(X)", "f(-X)", "f(X[::-1] * 2)"]

CLASSES = {
    "operators": (DUAL + "def f(x): return Dual(x[0], 1.0) * Dual(x[2]) + 2", *BOTH_SIGNS),
    "comparisons": (
        DUAL + "def f(x): a, b = Dual(x[0]), Dual(x[1]); return a < b, a > b, a == b, a != b",
        *BOTH_SIGNS,
    ),
    "builtins on objects": (
        DUAL + "def f(x): d = [Dual(v) for v in x]; return sum(d), max(d).value, abs(d[1])",
        *BOTH_SIGNS,
    ),
    "an object in a loop": (
        DUAL + "def f(x):\n t = Dual(0.0)\n for v in np.tile(x, 9): t += Dual(v, 1.0)\n return t",
        *BOTH_SIGNS,
    ),
    "attribute updates": """
        class Body:
            def __init__(self): self.x, self.v, self.t, self.steps = np.zeros(4), np.ones(4), 0.0, 0
            def step(self, force):
                self.v += force
                self.x = self.x + self.v
                self.t += 0.5
                self.steps += 1
        body = Body(); velocity = body.v
        def f(x): body.step(x)
    """,
    "updates in a loop and a branch": """
        class Tally:
            __slots__ = ("hits", "total")
        t = Tally(); t.hits, t.total = 0, 0.0
        def f(x):
            for v in np.tile(x, 5):
                if v > 0:
                    t.hits += 1
                    t.total = t.total + v
    """,
    "swapped buffers": """
        s = types.SimpleNamespace(a=np.ones(4), b=np.zeros(4)); first = s.a
        def f(x):
            s.b[:] = s.a + x
            s.a, s.b = s.b, s.a
    """,
    "an argument that is kept": "s = types.SimpleNamespace()\ndef f(x): s.last = x",
    "views that are kept": (
        """
        s, T = {}, np.ones((2, 4))
        def f(x):
            y = np.outer(x, x)
            s.update(a=x[:0:-1], y=y, row=y[x.argmax()], flat=y.T[1:, 0], of_t=T[1, ::2])
            return T.T
        """,
        "r = f(X); r",
        "X[1] = 9; T += 1; s['y'] += 1; r",
    ),
    "a shallow copy": (
        "class B: pass\nb = B(); b.a, b.k = np.ones(2), 2\ndef f(x): return copy.copy(b)",
        "f(X)",
        "b.k = 3; f(X)",
    ),
    "a result that is kept": "s = {}\ndef f(x): s['y'] = y = x * 2; return y",
    "an object that refers to itself": """
        class Node: pass
        def f(x): n = Node(); n.me, n.x, n.items = n, x + 1, [n]; return n
    """,
    "properties and descriptors": (
        """
        class Doubled:
            def __get__(self, owner, kind): return owner._x * 2
            def __set__(self, owner, x): owner._x = x if x > 0 else -x
        class Box:
            twice = Doubled()
            @property
            def x(self): return self._x
            @x.setter
            def x(self, x): self.twice = x + 1
            @functools.cached_property
            def table(self): return np.arange(4.0)
            def __getattr__(self, name):
                if name != "other": raise AttributeError(name)
                return self.x if self.x > 3 else 0.0
        box = Box()
        def f(x): box.x = x[0]; return box.twice * box.table + box.other
        """,
        *BOTH_SIGNS,
    ),
    "inheritance": (
        """
        class Base:
            __gain = 2.0
            def __init__(self, x): self.__x = x if x > 0 else 0.0
            def get(self): return self.__x * self.__gain
            @classmethod
            def make(cls, x): return cls(x)
        class Child(Base):
            def __init__(self, x): super().__init__(x + 1)
            def get(self): return super().get() + 1
        def f(x): return Child.make(x[0]).get()
        """,
        *BOTH_SIGNS,
        "Base._Base__gain = 3.0; f(X)",
    ),
    "a dataclass with defaults": (
        """
        @dataclasses.dataclass
        class Grid:
            top: float
            cells: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
            def __post_init__(self):
                if self.top > 0: self.cells[0] = self.top
        def f(x): return Grid(x[0])
        """,
        *BOTH_SIGNS,
    ),
    "containers of the user's": (
        """
        class Ring:
            def __init__(self, x): self.x = x.copy()
            def __len__(self): return len(self.x)
            def __getitem__(self, i): return self.x[i % 4] if self.x[i % 4] > 0 else 0.0
            def __setitem__(self, i, v): self.x[i % len(self)] = v
            def __contains__(self, v): return v > 0 and v in self.x
            def __iter__(self): return iter([self[0], self[1]])
            def __enter__(self): return self if self.x[0] > 9 or True else None
            def __exit__(self, *failure): self.x[0] = 0
        def f(x):
            with Ring(x) as r:
                r[5] += 2
            a, b = r
            return a, b, 5 in r
        """,
        *BOTH_SIGNS,
    ),
}

STATE = {
    "a default after a check that fails": (
        "d = {}\ndef f(x): assert x[0] > 0; d.setdefault('k', 2.0)",
        "f(-X)",
        "f(X)",
    ),
    "an argument that a branch changes as a global": (
        "w = [1.0, 2.0]\ndef f(x, given):\n if x[0] < 0: w[0], w[1] = w[1], w[0]",
        "f(X, w)",
        "f(-X, w)",
    ),
    "a write before a handler that cannot be staged": (
        "class Log: depth = 0.0\nlog = Log()\n"
        "def f(x):\n u = x.copy()\n try:\n  u[...] += 2\n  if x[0] == 2: raise KeyError\n"
        " except KeyError: log.depth -= 1.5\n return u"
    ),
    "draws in a try are made once": (
        "rng = np.random.default_rng(4)\n"
        "def f(x):\n try:\n  for v in np.tile(x, 9):\n   if rng.random() > v + 9: return 0\n"
        "  if rng.random() > 2: raise NameError\n except NameError: return 1\n return 2"
    ),
    "a loop that reverses its list": (
        "w = [1.0, 2.0, 4.0]\n"
        "def f(x):\n t = x[0]\n for v in w: w.reverse(); t = 2 * t + v\n return t",
        *["f(X)"] * 4,
    ),
    "a context manager that is a generator": """
        config = {"g": 9.8, "t": 0.0}
        @contextlib.contextmanager
        def gravity(g, dt):
            old, config["g"] = config["g"], g
            try: yield
            finally: config["g"], config["t"] = old, config["t"] + dt
        def f(x):
            with gravity(1.6, x[0]): return x * config["g"]
    """,
    "a list in an argument is replaced, and not overwritten": (
        "s = {'at': [0.0]}; first = s['at']\ndef f(s): s['at'] = [v + 1 for v in s['at']]",
        *["f(s)"] * 3,
    ),
    "objects in an argument are swapped": (
        "@dataclasses.dataclass\nclass P: x: float\na, b = P(1.0), P(2.0); pair = [a, b]\n"
        "def f(pair): pair[0].x += 1; pair[0], pair[1] = pair[1], pair[0]",
        *["f(pair)"] * 3,
    ),
    "an argument that is changed and returned": (
        "@dataclasses.dataclass\nclass P: x: np.ndarray\np = P(np.ones(2))\n"
        "def f(p): p.x += 1; return p",
        "f(f(f(p)))",
    ),
    "an outer object that a traced condition picks": (
        "a, b = types.SimpleNamespace(v=1.0), types.SimpleNamespace(v=2.0)\n"
        "def f(x): return a if x[0] > 0 else b",
        *BOTH_SIGNS,
    ),
    "an outer object that a loop may replace": (
        "s = types.SimpleNamespace(at=types.SimpleNamespace(v=1.0)); first = s.at\n"
        "def f(x):\n while s.at.v < x[0]: s.at = types.SimpleNamespace(v=s.at.v + 1)",
        "f(-X)",
        "f(X)",
        "first = s.at; f(X)",
    ),
    "a row of an outer array": (
        "grid = np.zeros((3, 2))\ndef f(i): return grid[i]",
        *(f"f({row}).fill({row} + 1)" for row in range(3)),
    ),
    "attributes that are items": """
        class Bunch(dict):
            __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__
        s = Bunch(t=0.0)
        def f(x): s.t = s.t + x[0]
    """,
    "a flag that only some runs set": (
        "s = types.SimpleNamespace(seen=False)\n"
        "def mark():\n if not s.seen: s.seen = True\n"
        "def f(x):\n if x[0] < 0: mark()",
        *BOTH_SIGNS,
    ),
    "keys that are equal, but of another type": (
        "def f(d): return [k * v for k, v in d.items()]",
        "f({1: 2})",
        "repr(f({1.0: 2}))",
    ),
    "a column of a list of lists": ("def f(m): return [r[0] for r in m]", "f(np.eye(9).tolist())"),
    "a result that is stored in some runs": (
        "s = types.SimpleNamespace(last=np.ones(4))\n"
        "def f(x):\n u = x * 2\n if x[0] > 0: s.last = u\n return u",
        *BOTH_SIGNS,
    ),
    "a result that is a global in some runs": (
        "g = np.ones(4)\ndef f(x): return g if x[0] > 0 else x * 2",
        *BOTH_SIGNS,
    ),
    "a global": "total = 0.0\ndef f(x):\n global total\n total = total + x.sum()\n return total",
    "a cell": """
        def make(mean):
            def f(x):
                nonlocal mean
                mean = 0.5 * mean + 0.5 * x
                return mean.sum()
            return f
        f = make(np.zeros(4))
    """,
    "a captured array": "T = np.zeros((2, 4))\ndef f(x): T[1] += x; T[0, 0] += 1; return T.sum()",
    "out=": "T = np.zeros(4)\ndef f(x): np.add(T, x, out=T); T.sort(); np.add.at(T, [0, 0], 1)",
    "a history": "log = []\ndef f(x): log.append('at'); log.append(x.sum())",
    "a history in a loop": (
        "log = []\ndef f(x):\n for v in np.tile(x, 5):\n  if v > 2: log.append(v)",
        *BOTH_SIGNS,
    ),
    "items of a list": "s = [0.0, 1.0]\ndef f(x): s[0], s[1] = s[1], s[0] + x[0]",
    "keys that move": "d = {'a': 1.0, 'b': 2.0}\ndef f(x): d['a'] = d.pop('a') + x[0]",
    "a constant is stored again": ("d = {}\ndef f(x): d['k'] = 1", "f(X)", "d.clear(); f(X)"),
    "effects before a failure": (
        """
        s = types.SimpleNamespace(a=0.0, b=0.0)
        def f(x, y):
            s.a += x[0]; y[0] += 1
            if x[0] < 0: raise ValueError
            s.b += x[0]; y[1] += 1
        """,
        "Y = np.zeros(2); f(X, Y)",
        "f(-X, Y)",
        "f(X, Y)",
    ),
    "a read-only argument": (
        "def f(x):\n if x[0] < 0: x[0] = 0\n return x.sum()",
        "R = X.copy(); R.flags.writeable = False; f(R)",
        "f(-X)",
        "R = -X; R.flags.writeable = False; f(R)",
    ),
}

READS = {
    "a polynomial's value": "p = np.polynomial.Polynomial([1, 2])\ndef f(x): return x * p(2.0)",
    "getattr of a module": (
        "m = types.ModuleType('m'); m.gain = 2\ndef f(x): return x * getattr(m, 'ga' + 'in')",
        "f(X)",
        "m.gain = 3; f(X)",
    ),
    "getters": (
        """
        p = types.SimpleNamespace(q={'k': 2}); one = operator.attrgetter('q')
        def f(x):
            return x * operator.itemgetter('k')(one(p)) + operator.methodcaller('get', 'k')(p.q)
        """,
        "f(X)",
        "p.q['k'] = 3; f(X)",
    ),
    "an attribute that appears": (
        "p = types.SimpleNamespace()\ndef f(x, name): return x * getattr(p, name, 1.0)",
        "f(X, 'k')",
        "p.k = 3.0; f(X, 'k')",
        "del p.k; f(X, 'k')",
    ),
    "a builtin is hidden": ("def f(x): return abs(x)", "f(X)", "abs = np.negative; f(X)"),
    "unpacking": (
        """
        a, k = [1, [2, 3]], {'axis': 0}
        def f(x):
            p, (q, r) = a
            return np.sum(x * max(*a[1]), **k) + p + q, f'{a}', a == [1, [2, 3]]
        """,
        "f(X)",
        "a[1][1] = 7; f(X)",
        "k['keepdims'] = True; f(X)",
    ),
    "a choice between outer objects": (
        """
        a, b = types.SimpleNamespace(k=1.0), types.SimpleNamespace(k=2.0)
        def f(x): return (a if x[0] > 0 else b).k
        """,
        *BOTH_SIGNS,
        "b.k = 5.0; f(-X)",
    ),
    "a read-only mapping": (
        "w = np.ones(4); d = types.MappingProxyType({'w': w})\ndef f(x): return x * d['w']",
        "f(X)",
        "w[0] = 5; f(X)",
    ),
    "a polynomial": (
        "p = np.polynomial.Polynomial([1, 2, 3])\ndef f(x): return p(x)",
        "f(X)",
        "p.coef[0] = 5; f(X)",
    ),
    "objects as keys": (
        "class K: pass\na, b = K(), K(); table = {a: 1, b: 2}\ndef f(x, k): return x * table[k]",
        "f(X, a)",
        "f(X, b)",
    ),
    "one object or two": (
        """
        a, b = types.SimpleNamespace(k=1.0), types.SimpleNamespace(k=1.0)
        def f(x): a.k = x[0]; return b.k
        """,
        "f(X)",
        "b = a = types.SimpleNamespace(k=1.0); f(X)",
    ),
    "an argument that is also captured": (
        """
        @dataclasses.dataclass
        class Body: mass: float
        bodies = [Body(1.0), Body(2.0), Body(4.0)]
        def f(me): return sum(b.mass for b in bodies if b is not me)
        """,
        *(f"f({me})" for me in ("bodies[0]", "bodies[1]", "Body(1.0)", "bodies[0]")),
    ),
    "an array that is passed twice": (
        "def f(a, b): return a is b",
        "f(X, X)",
        "f(X, +X)",
        "f(X, X)",
    ),
}

PYTHON = {
    "type tests": (
        """
        def f(w): return (
            hasattr(w, '__len__'), hasattr(w, 'shape'), isinstance(w, collections.abc.Iterable),
            getattr(w, '__iter__', None) is None, callable(w), np.iterable(w), type(w),
        )
        """,
        *(f"f({w})" for w in ("2.0", "X", "X[0]")),
    ),
    "items of unlike types": """
        def f(x):
            for p in (0.5, 1, 2, 3, 4, 5, 6, 7, 8, 9): x = x + (p if isinstance(p, int) else -p)
            return x
    """,
    "bounded recursion": (
        "def g(x): return x * x if x >= 0 else -g(-x)\ndef f(x): return g(x[0]) + g(x[1])",
        *BOTH_SIGNS,
    ),
    "deeper recursion": (
        "def g(x): return x if x < 1 else g(x / 2) + 1\ndef f(x): return g(x[0])",
        "f(X / 2)",
        "f(X * 900)",
    ),
    "a new shape": """
        def f(x): a = x * 2; first = a[:2]; a.shape = (2, 2); a[0, 1] = 7; return a, first.copy()
    """,
    "a long list of numbers": (
        "def f(v): return sum(a * a for a in v), len(v), v[-1], np.mean(v)",
        *(f"f([i * {step} for i in range({n})])" for step, n in [(0.5, 3000), (2.0, 99), (2, 99)]),
    ),
    "a decorated helper that writes to a list": """
        @to.function
        def fill(items, x):
            for i in range(len(items)): items[i] = x[i % 4]
        def f(x):
            items = [0.0] * 20
            items[x.argmax()] = 1.0
            fill(items, x)
            return items[3]
    """,
    "flat": "def f(x):\n t = 0.0\n for v in np.outer(x, x).T.flat: t = t / 2 + v\n return t",
    "an import in the body": ("def f(x):\n from math import pi\n return x * pi",),
}
if sys.version_info >= (3, 15):
    PYTHON["unpacking in a comprehension"] = "def f(x): return [*row for row in [x[:2], [x[3]]]]"
    READS["a frozendict"] = (
        "w = np.ones(4); d = frozendict(w=w)\ndef f(x): return x * d['w']",
        "f(X)",
        "w[0] = 5; f(X)",
    )

PROGRAMS = CLASSES | STATE | READS | PYTHON
RAISES = {
    "a default after a check that fails": AssertionError,
    "effects before a failure": ValueError,
    "a read-only argument": ValueError,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_agrees_with_python(name):
    program = PROGRAMS[name]
    check(*([program] if isinstance(program, str) else program), raises=RAISES.get(name, ()))


@pytest.mark.parametrize("name", ["attribute updates", "a captured array", "a history in a loop"])
def test_state_costs_no_trace_once_it_has_changed(name):
    text = program if isinstance(program := PROGRAMS[name], str) else program[0]
    early, late = (check(text, *["f(X)"] * count, jit_compile=True) for count in (2, 6))
    assert early.trace_count == late.trace_count


def test_a_loop_over_a_long_table_stays_a_loop():
    pairs = [(i % 4, i % 3) for i in range(10_000)]

    def plain(x):
        return sum(x[i] * x[j] for i, j in pairs)

    f, x = to.function(plain), np.arange(4.0)
    assert f(x) == plain(x)
    assert len(f.get_concrete_function(x).graph) < 50


def test_one_lookup_in_a_huge_dict_costs_one_guard():
    table = {key: [key, key + 1] for key in range(100_000)}
    f = to.function(lambda x: x * table[7][1], jit_compile=False)
    assert f(1.0) == 8
    table[8][1], table[-1] = 0, []
    assert (f(1.0), f.trace_count) == (8, 1)
    table[7][1] = 9
    assert f(1.0) == 9


def test_an_assertion_that_pytest_has_rewritten():
    def f(x):
        assert x.sum() > 0, "it must be positive"
        return x if x[0] > 0 else -x

    traced = to.function(f, jit_compile=False, strict=True)
    assert traced(np.array([-1.0, 2.0])).tolist() == [1, -2]
    with pytest.raises(AssertionError, match="positive"):
        traced(np.array([-1.0, -2.0]))


def test_lambdas_on_one_line_are_told_apart():
    first, second = (lambda x: x if x > 0 else 0.0), (lambda x: (lambda: -x if x > 0 else 1.0)())
    x = np.array([2.0])
    assert [to.function(lambda x, g: g(x[0]), strict=True)(x, g) for g in (first, second)] == [
        2,
        -2,
    ]


def test_output_happens_once_for_a_trace(capsys):
    calls, log = 0, []

    @to.function(jit_compile=False)
    def f(x):
        nonlocal calls
        calls += 1
        log.append(x.shape)
        print("tracing")
        return x

    for size in (2, 2, 3, 4):
        f(np.ones(size))
    assert (calls, log, capsys.readouterr().out) == (2, [(2,), (3,)], "tracing\n" * 2)
