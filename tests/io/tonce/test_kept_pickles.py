"""What a release pickled must open for ever, and what is pickled now must name no private module.

`kept/pickled.py` has the objects, and says how a release writes its files there.
"""

import copy
import functools
import importlib
import inspect
import lzma
import operator
import os
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import traceonce as to
from traceonce import nn
from traceonce._io import pickles

KEPT = Path(__file__).with_name("kept")
sys.path.append(str(KEPT))  # The pickles name the user's classes as `pickled.Name`.
pickled = importlib.import_module("pickled")

RELEASES = sorted(each.name.removesuffix(".pickles.xz") for each in KEPT.glob("*.pickles.xz"))
QUICK = {
    *("Module", "Dense", "Adam", "Generator", "StaticHashTable", "Dataset", "Normal"),
    *("public functions", "public classes", "lambda with imported names", "function of grad"),
    *("concrete", "concrete with classes", "concrete with a callback", "function of a custom rule"),
}
"""Every case is opened in every run, but most are used only in a slow one, as they compile."""
CASES = [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in pickled.CASES]
BY_OWN_PATH = {"public classes", "class by value", "pullback", "unflatten", "GradientTape"}
"""A pickler that is not ours writes a bare class or module by its path. A tape is not promised."""


@functools.cache
def written_by(release):
    return pickle.loads(lzma.decompress((KEPT / f"{release}.pickles.xz").read_bytes()))


def kept(release):
    """Each case's pickle and answer. One with code opens only on the Python that wrote it."""
    is_same = written_by(release)["python"] == sys.version_info[:2]
    cases = written_by(release)["cases"].items()
    return {name: each for name, each in cases if is_same or b"CodeType" not in each[0]}


def assert_answers(name, value, expected):
    found = pickled.plain(pickled.CASES[name][1](value))
    assert len(found) == len(expected)
    for actual, wanted in zip(found, expected, strict=True):
        if wanted.dtype.kind in "fc":
            np.testing.assert_allclose(actual, wanted, 1e-4, 1e-6, strict=True)
        else:
            np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("release", RELEASES)
def test_a_pickle_of_a_release_works_as_it_did_there(release, name):
    if name not in kept(release):
        pytest.skip("this release has no such pickle for this version of Python")
    data, answer = kept(release)[name]
    assert_answers(name, pickle.loads(data), answer)


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_in_a_pickle_of_a_release_resolves(release):
    lost = []
    for line in (KEPT / f"{release}.names.txt").read_text().splitlines():
        module, name = line.split()
        try:
            operator.attrgetter(name)(importlib.import_module(module))
        except (ImportError, AttributeError):
            lost.append(f"{module}:{name}".removeprefix("traceonce."))
    assert not lost, f"pickles of {release} name {lost}. Say where each is in _old_paths.MOVED"


def private_paths(values):
    """For each value, the private names that a new process needs in order to unpickle it."""
    code = """
import pickle, sys
given, found = pickle.load(sys.stdin.buffer), {}
sys.addaudithook(lambda event, args: event == "pickle.find_class" and found[name].add(args))
for name, data in given.items():
    found[name] = set()
    pickle.loads(data)
sys.stdout.buffer.write(pickle.dumps(found))
"""
    given = pickle.dumps({name: pickled.dumps(value) for name, value in values.items()})
    path = os.pathsep.join([str(KEPT), *sys.path])
    command, environment = [sys.executable, "-c", code], os.environ | {"PYTHONPATH": path}
    output = subprocess.check_output(command, input=given, env=environment)
    found = {
        name: sorted(":".join(each) for each in names if is_private(*each))
        for name, names in pickle.loads(output).items()
    }
    return {name: paths for name, paths in found.items() if paths and name not in BY_OWN_PATH}


def is_private(module, name):
    if (module == "traceonce._errors" or name.endswith("Warning")) and "tblib" in sys.modules:
        return False  # Dask has it replace the reducer of every exception.
    is_ours = module.startswith("traceonce") and module != pickles.__name__
    return is_ours and "._" in f"{module}.{name}"


ADVICE = "give each of these a stable name in _io/pickle_names.py"


def test_all_open_and_then_pickle_by_stable_names():
    values = {name: pickle.loads(data) for name, (data, _) in kept(RELEASES[-1]).items()}
    values |= {name: pickled.CASES[name][0]() for name in ("grad", "vmap", "custom_gradient")}
    assert private_paths(values) == {}, ADVICE


@pytest.mark.slow
def test_new_objects_pickle_by_stable_names():
    values = {name: make() for name, (make, _) in pickled.CASES.items()}
    assert private_paths(values) == {}, ADVICE


@pytest.mark.parametrize("name", CASES)
def test_a_new_pickle_works(name):
    if name not in (latest := written_by(RELEASES[-1])["cases"]):
        pytest.skip("no release has an answer yet")
    assert_answers(name, pickle.loads(pickled.dumps(pickled.CASES[name][0]())), latest[name][1])


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol(protocol):
    value = [to.Variable(2.0), nn.Dense(3), to.data.Dataset.range(2), to.grad]
    variable, layer, dataset, function = pickle.loads(pickle.dumps(value, protocol))
    assert (variable.numpy(), layer.units, list(dataset), function) == (2, 3, [0, 1], to.grad)


def test_copies_share_what_they_should():
    weight, function = pair = pickled.CASES["concrete"][0]()
    loaded = pickle.loads(pickle.dumps(function))
    assert copy.copy(function.graph) == copy.deepcopy(function.graph) == function.graph
    (module := to.Module()).parts = [weight, weight, loaded]
    shallow, deep = copy.copy(module), copy.deepcopy(module)
    assert type(shallow) is type(deep) is to.Module and shallow.parts is module.parts
    assert deep.parts[0] is deep.parts[1] is not weight
    assert (deep.parts[2](pickled.X)["y"] == pair[1](pickled.X)["y"]).all()


def test_a_graph_is_in_the_saved_format_and_keeps_its_lines():
    graph = pickled.CASES["concrete with classes"][0]().graph
    data = pickle.dumps(graph)
    assert b'"op":"parameter"' in data
    assert [x.origin for x in pickle.loads(data).walk()] == [x.origin for x in graph.walk()]


def test_public_names_keep_their_source_and_help():
    for value in (to.Variable, to.grad, nn.Dense, nn.conv, to.TraceError):
        assert f" {value.__name__}(" in inspect.getsource(value)
        assert value.__doc__.splitlines()[0] in pydoc.render_doc(value)


def test_each_kind_of_move():
    code = """
import pickle, traceonce as to
to._old_paths.MOVED.update({
    "_package": "_io",
    "_package.module": "_io.loading",
    "_package.module:renamed": "_io.loading:load",
    "_gone:moved": "_io.loading:load",
    "lookup._tables:lost": "_io.loading:load",
})
to._old_paths._listed_paths.cache_clear()
for old in ["_package.loading load", "_package.module load", "_package.module renamed",
            "_gone moved", "lookup._tables lost"]:
    assert pickle.loads(b"ctraceonce.%s\\n%s\\n." % tuple(old.encode().split())) is to.load, old
assert not hasattr(to.lookup._tables, "other") and not hasattr(to._gone, "other")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
