"""Modules, variables and the functions over them, through a file and through pickle."""

import collections
import copy
import dataclasses
import json
import pickle
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from support.oracle import assert_same

import traceonce as to

X = np.array([[1.0, 2.0], [-1.0, 0.5], [0.0, 3.0]])
KEPT = Path(__file__).with_name("kept") / "objects" / "format-1.tonce"
Pair = collections.namedtuple("Pair", ["left", "right"])


@dataclasses.dataclass
class Settings:
    rate: float
    scale: to.Variable


class Part(to.Module):
    def __init__(self, w):
        self.w, self.b = w, None

    @to.function
    def __call__(self, x):
        if self.b is None:
            self.b = to.Variable(0.5, name="b")
        return x @ self.w + self.b


class Net(to.Module):
    """The kept file holds one of these, so never change it."""

    def __init__(self):
        w = to.Variable([1.0, -1.0], name="w")
        self.parts = [Part(w), np.tanh, {"tied": w, 3: None}]
        self.parts[0].parent = self
        self.pair = Pair((w, "text"), self.parts)
        self.settings = Settings(0.1, to.Variable(np.float32(2), trainable=False))
        self.steps, self.table, self.hook = to.Variable(0), np.arange(3), print

    @to.function
    def predict(self, x, squash=False):
        y = self.parts[0](x) * self.settings.scale
        return np.tanh(y) if squash else y

    @to.function(input_signature=[to.TensorSpec([None, 2], np.float64)])
    def train(self, x):
        loss, gradients = to.value_and_grad(lambda net: np.mean(net.predict(x) ** 2))(self)
        for gradient, variable in zip(gradients, self.trainable_variables, strict=True):
            variable.assign_sub(self.settings.rate / self.steps.assign_add(1) * gradient)
        return loss


def used_net():
    net = Net()
    net.predict.get_concrete_function(X)
    net.predict.get_concrete_function(X, squash=True)
    return net


def values(module):
    return [each.numpy() for each in module.variables]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.tonce"


@pytest.fixture
def reloaded(path):
    return lambda obj, **options: to.save(obj, path, **options) or to.load(path)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    net = used_net()
    to.save(net, path := tmp_path_factory.mktemp("net") / "net.tonce", {"serve": net.predict})
    return path


@pytest.mark.parametrize("route", ["file", "kept", "saved again", "pickled", "copied"])
def test_an_object_graph_comes_back_whole(route, saved, reloaded):
    again = {
        "saved again": reloaded,
        "pickled": lambda net: pickle.loads(pickle.dumps(net)),
        "copied": copy.deepcopy,
    }.get(route, lambda net: net)
    first, net = to.load(KEPT if route == "kept" else saved), used_net()
    loaded = again(first)
    part, unsaved, extras = loaded.parts
    assert part.parent is loaded and loaded.pair.right is loaded.parts
    assert part.w is extras["tied"] is loaded.pair.left[0]
    assert (repr(unsaved), extras[3], loaded.pair.left[1]) == ("<unsaved tanh>", None, "text")
    assert (loaded.settings.rate, loaded.table.tolist()) == (0.1, [0, 1, 2])
    assert not hasattr(loaded, "hook")
    assert [each.name for each in loaded.trainable_variables] == ["w", "b"]
    assert_same([loaded.train(X), loaded.train(X[:2])], [net.train(X), net.train(X[:2])])
    assert_same(values(loaded), values(net))
    assert_same(loaded.predict(X, squash=True), net.predict(X, squash=True))
    assert_same(loaded.signatures["serve"](x=X), {"output_0": net.predict(X)})
    assert_same(part(X[:1]), net.parts[0](X[:1]))
    assert loaded is first or first.steps.numpy() == 0


def test_saving_again_gives_the_same_bytes(saved, path):
    to.save(to.load(saved), path)
    assert path.read_bytes() == saved.read_bytes()


def test_a_loaded_module_can_be_differentiated_and_inlined(saved):
    loaded, net = to.load(saved), used_net()
    expected = to.grad(lambda m: m.predict(X).sum())(net)
    assert_same(to.grad(lambda m: m.predict(X).sum())(loaded), expected)
    with to.GradientTape() as tape:
        y = loaded.predict(X)
    assert_same(tape.gradient(y, loaded.trainable_variables), expected)
    losses = to.vectorized_map(loaded.train, np.stack([X, 2 * X]))
    assert_same(
        (losses.tolist(), values(loaded)),
        ([net.train(X).item(), net.train(2 * X).item()], values(net)),
    )


def test_saving_traces_first_so_that_lazy_variables_are_attributes(reloaded):
    assert reloaded(Net()).parts[0].b.numpy() == 0.5


def test_a_function_alone_brings_its_variables(reloaded):
    count = to.Variable(10)
    tick = to.function(lambda: count.assign_add(1))
    tick()
    loaded = reloaded({"tick": tick, "again": to.function(lambda: count * 1, input_signature=[])})
    assert [loaded.tick(), loaded.tick(), loaded.again(), count.numpy()] == [12, 13, 13, 11]


def test_a_module_as_an_argument_must_be_saved_too(reloaded):
    part, apply = Part(to.Variable([1.0, 1.0])), to.function(lambda part, x: part(x))
    expected = apply(part, X)
    loaded = reloaded({"part": part, "apply": apply})
    assert_same(loaded.apply(loaded.part, X), expected)
    with pytest.raises(to.SaveError, match="takes or returns a Part"):
        reloaded(apply)


def makes_a_variable():
    module = to.Module()

    def body():
        module.v = to.Variable(0.0)
        return module.v.assign_add(1)

    return to.function(body, input_signature=[])


def with_signatures():
    module = to.Module()
    module.signatures = 1
    return module


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Part(None), r"object.__call__ is the function .* never been traced"),
        (lambda: to.Variable(1.0), "Put it in a dict"),
        (makes_a_variable, "makes a to.Variable in every call"),
        (with_signatures, "attribute `signatures`"),
    ],
)
def test_what_cannot_be_saved(make, words, path):
    with pytest.raises(to.SaveError, match=words):
        to.save(make(), path)


def first(manifest, **fields):
    return next(each for each in manifest["objects"] if fields.items() <= each.items())


def training(manifest):
    return first(manifest, name="Net.train")["traces"][0]


def tuple_in_itself(manifest):
    record = first(manifest, container="tuple")
    record["children"][0] = manifest["objects"].index(record)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda m: first(m, name="w").update(value=first(m, name="b")["value"]), "expected"),
        (lambda m: training(m)["variables"].__setitem__(0, 0), "object 0 is not a Variable"),
        (lambda m: training(m)["assigned"].reverse(), "what it assigns"),
        (lambda m: training(m)["assigned"].append(99), "no variable number 99"),
        (lambda m: first(m, kind="module")["children"].update(x=999), "no object number 999"),
        (lambda m: first(m, kind="module").update({"kind": "library", "class": "os.X"}), "'os.X'"),
        (lambda m: first(m, container="dict")["keys"].pop(), "one key for each child"),
        (tuple_in_itself, "form a cycle"),
    ],
)
def test_an_edited_table_is_refused(edit, words, saved, path):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        edit(manifest := json.loads(source.read("manifest.json")))
        for name in source.namelist():
            is_manifest = name == "manifest.json"
            target.writestr(name, json.dumps(manifest) if is_manifest else source.read(name))
    with pytest.raises(to.LoadError, match=words):
        to.load(path)


def test_training_goes_on_in_a_process_without_the_source(path):
    run = to.Module()
    run.net = to.nn.Sequential([to.nn.Dense(4, "tanh", seed=0), to.nn.Dense(1, seed=1)])
    run.noise, run.optimizer = to.random.Generator(0), to.nn.Adam(0.1)

    @to.function
    def step(x):
        with to.GradientTape() as tape:
            loss = np.mean(run.net(x + run.noise.uniform(size=x.shape)) ** 2)
        variables = run.net.trainable_variables
        run.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    run.step = step
    step(X)
    to.save(run, path)
    script = (
        "import sys, numpy as np, traceonce as to; run = to.load(sys.argv[1]); "
        f"[run.step(np.array({X.tolist()})) for _ in range(3)]; to.save(run, sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
    for _ in range(3):
        step(X)
    loaded = to.load(path)
    assert_same(values(loaded), values(run))
    assert (type(loaded.optimizer), loaded.noise.random()) == (to.nn.Adam, run.noise.random())


def test_weights_are_not_copied_on_the_way(path):
    module = to.Module()
    module.weights = [to.Variable(np.full(2**19, float(k))) for k in range(8)]
    one, peaks = module.weights[0].nbytes, []
    for work in (lambda: to.save(module, path), lambda: to.load(path)):
        tracemalloc.start()
        work()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] < 1.2 * one and peaks[1] < 9.2 * one


class Wrapped(to.Module):
    def __init__(self):
        self.count = count = to.Variable(0)
        self.tick = to.function(self.tick, jit_compile=False)
        self.double = to.function(lambda: count.assign(count * 2), jit_compile=False)

    def tick(self):
        return self.count.assign_add(1)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
@pytest.mark.parametrize("method_first", [False, True])
def test_pickled_functions_share_variables_with_their_module(pickler, method_first):
    module = Wrapped()
    clone = pickle.loads(pickler.dumps([module.tick] * method_first + [module]))[-1]
    assert [clone.tick(), clone.double(), clone.tick(), module.count.numpy()] == [1, 2, 3, 0]


def test_a_deep_copy_binds_methods_to_the_copy():
    module = Wrapped()
    clone = copy.deepcopy(module)
    assert (clone.tick(), clone.count.numpy(), module.count.numpy()) == (1, 1, 0)


def test_a_long_graph_and_a_script_s_function_pickle_to_another_process(path):
    script = """
import pickle, sys, numpy as np, traceonce as to
scale = to.Variable(2.0)
@to.function(jit_compile=False)
def chain(x):
    for step in (np.sqrt, np.square) * 300:
        x = step(x)
    return x * scale
assert pickle.loads(pickle.dumps(chain)) is chain
with open(sys.argv[1], "wb") as file:
    pickle.dump((chain, chain.get_concrete_function(1.5), scale, chain(1.5)), file)
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)
    chain, concrete, scale, expected = pickle.loads(path.read_bytes())
    scale.assign(4.0)
    assert chain(1.5) == 2 * expected == pytest.approx(concrete(1.5))


if __name__ == "__main__":
    KEPT.parent.mkdir(parents=True, exist_ok=True)
    to.save(kept := used_net(), KEPT, {"serve": kept.predict})
