"""Each test has an earlier process fill the cache, and a later one answer from it or miss."""

import json
import os
import re
import textwrap

import numpy as np
import pytest
from support import saved_models
from support.native_programs import run_script

X = np.arange(4.0)
HELPERS = """
import dataclasses, enum, functools, typing
import numpy as np

SCALE = 2.0
TABLE = np.array([1.0, 2, 3, 4])
LARGE = np.full(4096, 7.0)
OPTIONS = {"shift": 1, "names": ("a", "b")}

def inner(x):
    return x + 1

def helper(x, power=2, *, offset=5):
    return inner(x) ** power + offset

class Base:
    rate = 3
    def apply(self, x):
        return x * self.rate

class Model(Base):
    __slots__ = ("bias",)
    def __init__(self):
        self.bias = 4
    @property
    def width(self):
        return 6

@dataclasses.dataclass
class Point:
    x: object
    y: float = 8.0

class Mode(enum.Enum):
    FAST = 1

def make(factor):
    return lambda x=1: x * factor

@dataclasses.dataclass
class Made:
    size: int = dataclasses.field(default_factory=make(11))

class Settings(typing.NamedTuple):
    model: object = Model()

GRID = np.array([[1.0, 2], [3, 4]], order="C")

def doubled(fn):
    @functools.wraps(fn)
    def wrapper(x):
        return 2 * fn(x)
    return wrapper

@doubled
def wrapped(x):
    return x - 9

model, closure, partial, ufunc = Model(), make(3), functools.partial(helper, power=1), np.sin
"""
USES = {
    "a helper's helper": ("helper(x)", "x + 1", "x + 2"),
    "a default": ("helper(x)", "power=2", "power=3"),
    "a keyword's default": ("helper(x)", "offset=5", "offset=6"),
    "a constant": ("x * SCALE", "SCALE = 2.0", "SCALE = 2.5"),
    "a constant's type": ("x.astype(int) * SCALE", "SCALE = 2.0", "SCALE = 2"),
    "an array": ("x * TABLE", "3, 4]", "3, 5]"),
    "a large array": ("x * LARGE[:4]", "7.0", "6.0"),
    "an item": ("x + OPTIONS['shift']", '"shift": 1', '"shift": 2'),
    "a length": ("x + len(OPTIONS['names'])", '("a", "b")', '("a",)'),
    "an inherited method": ("model.apply(x)", "x * self.rate", "x + self.rate"),
    "a class's attribute": ("model.apply(x)", "rate = 3", "rate = 4"),
    "a new override": ("model.apply(x)", '__slots__ = ("bias",)', "rate = 5"),
    "an instance's slot": ("x + model.bias", "bias = 4", "bias = 5"),
    "a property": ("x + model.width", "return 6", "return 7"),
    "a constructor": ("x + Model().bias", "bias = 4", "bias = 5"),
    "a field's default": ("Point(x).x + Point(x).y", "= 8.0", "= 9.0"),
    "a field's factory": ("x * Made().size", "make(11)", "make(12)"),
    "a replaced field": ("x * dataclasses.replace(Point(1), x=2).y", "= 8.0", "= 9.0"),
    "a default's attribute": ("x * Settings().model.bias", "bias = 4", "bias = 5"),
    "a layout": ("x * GRID.ravel('K')", 'order="C"', 'order="F"'),
    "an enum": ("x + Mode.FAST.value", "FAST = 1", "FAST = 2"),
    "a closure": ("closure(x)", "make(3)", "make(4)"),
    "a partial": ("partial(x)", "power=1", "power=2"),
    "a decorator": ("wrapped(x)", "2 * fn", "3 * fn"),
    "what is decorated": ("wrapped(x)", "x - 9", "x - 8"),
    "a library's function": ("ufunc(x)", "np.sin", "np.cos"),
}
REPORT = """
import json, sys
import numpy as np
import traceonce as to
x, found = np.arange(4.0), {}

def report(name, run):
    before = to.stats()
    value = np.asarray(run()).tolist()
    counts = {key: count - getattr(before, key) for key, count in vars(to.stats()).items()}
    found[name] = {"value": value, **counts}
"""


@pytest.fixture
def process(tmp_path):
    """Runs a script as a file, and gives what it has reported."""

    def run(script, **environment):
        path = tmp_path / "script.py"
        path.write_text(REPORT + textwrap.dedent(script) + "\nprint(json.dumps(found))")
        start = f"import runpy, sys; sys.path.insert(0, {str(tmp_path)!r}); "
        start += f"sys.dont_write_bytecode = True; runpy.run_path({str(path)!r}, None, '__main__')"
        cache = {"TRACEONCE_CACHE_DIR": str(tmp_path / "cache")}
        *printed, last = run_script(start, **cache | environment).splitlines()
        return json.loads(last) | ({"printed": printed} if printed else {})

    return run


def is_hit(report):
    return report["traces"] == report["compiles"] == 0 < report["restored_traces"]


def test_an_edit_in_another_file_misses_and_nothing_else_does(process, tmp_path):
    def write(edits):
        wanted = {}
        for number, (name, (use, old, new)) in enumerate(USES.items()):
            assert old in HELPERS
            source = HELPERS.replace(old, new) if edits else HELPERS
            source += f"def use(x):\n    return {use}\n"
            (tmp_path / f"helpers{number}.py").write_text(source)
            exec(source, namespace := {"__name__": __name__})
            wanted[name] = namespace["use"](X)
        return wanted

    script = f"""
        import importlib
        for number, name in enumerate({list(USES)}):
            helpers = importlib.import_module(f"helpers{{number}}")
            report(name, lambda: to.function(lambda x: helpers.use(x), strict=True)(x))
    """
    original = write(edits=False)
    process(script)
    for name, report in process(script).items():
        assert is_hit(report), name
        np.testing.assert_allclose(report["value"], original[name], err_msg=name)
    edited = write(edits=True)
    for name, report in process(script).items():
        np.testing.assert_allclose(report["value"], edited[name], err_msg=name)
        assert report["traces"] or name == "a large array", name  # That is an input.


def test_what_no_guard_tests_is_not_stale(process, tmp_path):
    script = """
        import builtins, collections.abc, os, warnings
        import scipy.integrate
        from traceonce import nn
        K = int(os.environ["K"])

        class Count:
            def __index__(self):
                return K

        class Meta(type):
            k = property(lambda cls: K)

        class Base:
            pass

        Described, layer = Meta("Described", (), {}), nn.Activation("linear")
        layer(x)
        plugins = [type("Plugin", (Base,), {}) for _ in range(K)]
        np.table, count = np.full(4, K), Count()

        def annotated(a: K):
            pass

        def optional(x):
            try:
                from local_settings import GAIN
            except ImportError:
                GAIN = 2
            return x * GAIN

        def integrand(t):
            return eval("K")

        bodies = {
            "index": lambda x: x * len(range(count)),
            "metaclass": lambda x: x * Described.k,
            "subclasses": lambda x: x * len(Base.__subclasses__()),
            "member": lambda x: x * np.table,
            "missing member": lambda x: x * getattr(np, "extra", 2),
            "builtin": lambda x: x * round(2.2),
            "annotation": lambda x: x * annotated.__annotations__["a"],
            "import": optional,
            "eval": lambda x: x * scipy.integrate.quad(integrand, 0, 1)[0],
            "patch": lambda x: 2 * layer(x),
            "abstract": lambda x: x * (2 + isinstance(plugins[0](), collections.abc.Sized)),
        }
        if K == 3:
            np.extra, builtins.round = 3, lambda number, *_: 3
            nn.Activation.call = lambda self, x: 1.5 * x
            collections.abc.Sized.register(Base)
        for name, body in bodies.items():
            report(name, lambda: to.function(body)(x))
        with np.printoptions(precision=K):
            pi = np.array([np.pi])
            report("options", lambda: to.function(lambda x: x * (len(str(pi)) - 4))(x))
        with warnings.catch_warnings(record=True, action="always") as caught:
            to.function(lambda x: x + np.nanmean([np.nan]))(x)
        print(caught[0].message)
    """
    for k in (2, 3):
        reports = process(script, K=str(k))
        assert reports.pop("printed") == ["Mean of empty slice"]
        for name, report in reports.items():
            np.testing.assert_allclose(report["value"], k * X, err_msg=name)
        (tmp_path / "local_settings.py").write_text("GAIN = 3")


def test_a_cell_hits_under_a_new_file_name_and_errors_give_that(process):
    script = """
        import linecache, os
        cell, file = "def f(x, at):\\n    return x[at]\\n", os.environ["FILE"]
        linecache.cache[file] = len(cell), None, cell.splitlines(True), file
        exec(compile(cell, file, "exec"))
        function = to.function(f, strict=True)
        report("f", lambda: function(x, np.array(1)))
        try:
            function(x, np.array(9))
        except IndexError as error:
            print(*str(error).split())
    """
    process(script, FILE="kernel_1.py")
    second = process(script, FILE="kernel_2.py")
    assert is_hit(second["f"]) and 'File "kernel_2.py", line 2' in second["printed"][0]


def test_other_versions_and_processors_miss(process):
    script = """
        import dataclasses, os
        from traceonce._backends.llvm import target
        host = target.host()
        exec(os.environ["CHANGE"])
        report("f", lambda: to.function(lambda x: np.exp(x).sum())(x))
    """
    fewer = "dataclasses.replace(host, features=host.features[:-1])"
    changes = [
        "np.__version__ += '.post1'",
        f"target.host.cache_clear(); target._describe_processor = lambda: None\n"
        f"target._ask_llvm = lambda: {fewer}",
    ]
    process(script, CHANGE="")
    assert is_hit(process(script, CHANGE="")["f"])
    for change in changes:
        report = process(script, CHANGE=change)["f"]
        assert (report["traces"], report["compiles"]) == (1, 1)
        assert report["value"] == pytest.approx(np.exp(X).sum())


def test_derivatives_maps_models_samplers_and_files_hit(process, tmp_path):
    script = f"""
        import os, warnings
        from traceonce import nn, prob
        warnings.simplefilter("ignore")

        def cube(x):
            return (x**3).sum()

        report("gradient", lambda: to.grad(cube)(x))
        report("pullback", lambda: to.vjp(cube, x)[1](2.0))
        report("map", lambda: to.vmap(lambda row: row if row > 1 else -row)(x))

        model = nn.Sequential([nn.Dense(3, "tanh"), nn.Dropout(0.5), nn.Dense(1)], seed=0)
        model(x[None])
        optimizer = nn.SGD(0.1)

        def step(x):
            with to.GradientTape() as tape:
                loss = (model(x[None], training=True) ** 2).sum()
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights))
            return loss

        to.function(step)(x)  # This builds the optimizer.
        compiled = to.function(lambda x: step(x))
        report("model", lambda: [compiled(x) for _ in range(3)])

        rng = np.random.default_rng(0)
        noisy = to.function(lambda x: x + rng.normal(size=4))
        report("draws", lambda: [noisy(x), noisy(x), rng.normal(size=4)])

        @prob.JointDistribution
        def joint():
            yield prob.Normal(0.0, 1.0, name="z")

        sample = lambda: prob.sample_posterior(joint(), draws=20, warmup=20, seed=0).draws["z"]
        report("sampler", sample)

        if not os.path.exists(path := {str(tmp_path / "cube.tonce")!r}):
            to.save(to.function(cube, input_signature=[to.TensorSpec((None,), float)]), path)
        loaded = to.load(path)
        report("file", lambda: to.grad(loaded)(x))
    """
    first, second = process(script), process(script)
    for name, report in second.items():
        assert report["value"] == first[name]["value"], name
        assert report["traces"] == report["compiles"] == 0, name
    assert second["gradient"]["value"] == second["file"]["value"] == (3 * X**2).tolist()
    assert second["map"]["value"] == [0, -1, 2, 3]


@pytest.mark.slow
def test_a_saved_model_hits_and_reads_its_own_variables(process):
    script = f"""
        import os
        model = to.load({str(saved_models.folder("keras2_vision"))!r})
        if "NEGATED" in os.environ:
            model.trainable_variables[0].assign(-model.trainable_variables[0].numpy())
        function = model.signatures["serving_default"]
        specs = function.structured_input_signature[1]
        given = {{k: np.ones([n or 2 for n in s.shape], s.dtype) for k, s in specs.items()}}
        report("f", lambda: next(iter(function(**given).values())))
    """
    first, second = process(script)["f"], process(script, NEGATED="1")["f"]
    wanted = process(script, NEGATED="1", TRACEONCE_CACHE_DIR="")["f"]
    assert is_hit(second)
    assert first["value"] != second["value"] == wanted["value"]


def test_what_tracing_does_visibly_happens_in_every_process(process):
    script = """
        calls, module = 0, to.Module()

        def prints(x):
            print("tracing")
            return x

        def counts(x):
            global calls
            calls += 1
            return x

        def makes(x):
            if not hasattr(module, "v"):
                module.v = to.Variable(2.0)
            return x * module.v

        def goes_through_a_set(x):
            return x * [len(each) for each in {"a", "bb", "ccc"}][0]

        for fn in (prints, counts, makes, goes_through_a_set):
            report(fn.__name__, lambda: (function := to.function(fn))(x))
        report("effects", lambda: [calls, module.v.numpy()])
        print((function := to.function(counts))(x).size, *function.explain().splitlines()[-1:])
    """
    process(script)
    second = process(script)
    assert second.pop("effects")["value"] == [1, 2]
    printed = second.pop("printed")
    assert printed[0] == "tracing" and "not kept on disk, since it counts" in printed[1]
    assert all(report["traces"] for report in second.values())


def test_a_restored_trace_behaves_as_the_original(process, tmp_path):
    script = f"""
        import warnings
        scale, state = 2.0, {{"total": np.zeros(())}}
        module = to.Module()
        module.inner = to.function(lambda x: x * scale)

        @to.function(strict=True)
        def f(x, at):
            state["total"] = state["total"] + x[at]
            x[0] = 9
            return module.inner(x)

        report("first", lambda: [f(x, np.array(1)), x])
        report("state", lambda: state["total"])
        try:
            f(x, np.array(7))
        except IndexError as error:
            print(" ".join(str(error).split()))
        to.save(module, path := {str(tmp_path / "module.tonce")!r})
        report("saved", lambda: to.load(path).inner(np.ones(4)))
        print(f.trace_count, " ".join(f.explain().split()))
        scale = 3.0
        report("guarded", lambda: f(x, np.array(1)))
    """
    first, second = process(script), process(script)
    error, explanation = second["printed"]
    assert is_hit(second["first"])
    assert second["first"]["value"] == [[18, 2, 4, 6], [9, 1, 2, 3]]
    assert second["state"]["value"] == 1
    assert error == first["printed"][0] and re.search(r"index 7 .* x\[at\]", error)
    assert explanation[0] == first["printed"][1][0] and "read from the disk cache" in explanation
    assert second["saved"]["value"] == [2] * 4
    assert second["guarded"]["value"] == [27, 3, 6, 9]


@pytest.mark.skipif(os.name == "nt", reason="it needs POSIX permissions")
def test_a_damaged_or_foreign_cache_costs_only_a_compile(process, tmp_path):
    script = 'report("f", lambda: to.function(lambda x: x * 2)(x))'
    cache = tmp_path / "cache"

    def assert_compiled():
        report = process(script)["f"]
        assert (report["value"], report["traces"], report["compiles"]) == ([0, 2, 4, 6], 1, 1)

    assert_compiled()
    files = sorted(path for path in cache.rglob("*") if path.is_file())
    contents = [path.read_bytes() for path in files]
    for number, path in enumerate(files):
        path.write_bytes(contents[number][:-3] if number % 2 else contents[number - 1])
    assert_compiled()
    cache.chmod(0o777)
    assert_compiled()
    cache.chmod(0o700)
    assert is_hit(process(script)["f"])
