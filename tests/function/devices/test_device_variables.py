"""Variables stay on a device between calls, and still serve every other use."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import traceonce as to

X = np.arange(1.0, 65)
BYTES = X.nbytes


@pytest.fixture
def model(device):
    """Its variable is `2 * X`, and is only on the device."""
    module = to.Module()
    module.v = v = to.Variable(X)

    def add(x):
        v.assign_add(x)

    module.add = to.function(add, device=device)
    module.add(X)
    return module


def test_an_assigned_variable_crosses_once_for_each_value(model, copies):
    model.add(X)
    assert (model.v.shape, model.v.ndim, len(model.v), model.v.nbytes) == ((64,), 1, 64, BYTES)
    assert copies(BYTES) == ([BYTES], [])
    assert_array_equal(model.v + model.v.numpy(), X * 6)
    model.add(X)
    assert copies(BYTES) == ([BYTES], [BYTES])
    model.v.assign(X)
    assert copies(BYTES) == ([], [])


def test_one_that_is_only_read_is_uploaded_until_it_changes(device, copies):
    v = to.Variable(X)
    f = to.function(lambda: v * 2, device=device)
    for value, uploads in [(X, 1), (X, 0), (-X, 1), (-X, 0)]:
        if uploads:
            v.assign(value)
        assert_array_equal(f(), value * 2)
        assert_array_equal(v.numpy(), value)
        assert copies(BYTES) == ([BYTES] * uploads, [BYTES])


def _taped(model, _):
    with to.GradientTape() as tape:
        total = to.function(lambda: (model.v**2).sum())() / 4 + (model.v**2).sum() / 4
    return tape.gradient(total, model.v)


def _saved(model, path):
    to.save(model, path)
    return to.load(path).v


def _weights(model, path):
    model.save_weights(path)
    model.add(X)
    model.load_weights(path)
    return model.v


def _in_place(model, _):
    model.v += 1
    model.v[:] = model.v - 1
    return model.v


def _as_initial_value(model, _):
    made = []
    to.function(lambda: (made or made.append(to.Variable(model.v + 0))) and None)()
    return made[0]


@pytest.mark.parametrize(
    "use",
    [
        _taped,
        _saved,
        _weights,
        _in_place,
        _as_initial_value,
        lambda model, _: pickle.loads(pickle.dumps(model.v)),
        lambda model, _: eval(repr(model.v), {"to": to, "array": np.array}),
        lambda model, _: to.function(lambda: model.v + 0)(),
        lambda model, _: to.function(lambda v: v.assign_add(0.0), jit_compile=False)(model.v),
        lambda model, _: to.extend.transact([model.v], lambda v: (v, v)),
    ],
)
def test_other_uses(model, use, tmp_path):
    assert_array_equal(np.asarray(use(model, tmp_path / "file")), X * 2)


def test_threads_lose_no_update(model):
    steps = [lambda: model.add(X), lambda: model.v.assign_add(X), model.v.numpy] * 20
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda step: step(), steps))
    assert_array_equal(model.v.numpy(), X * 42)


def test_a_full_device_leaves_it_as_it_was(model, monkeypatch):
    def full(*_):
        raise MemoryError("no room")

    monkeypatch.setattr("traceonce._backends.gpu.runtime.pool.Pool.allocate", full)
    with pytest.raises(MemoryError, match="no room"):
        model.add(X)
    assert_array_equal(model.v.numpy(), X * 2)


def test_a_training_step_copies_only_its_batch_and_its_loss(device, copies):
    batch = np.linspace(0, 1, 5 * 40).reshape(5, 40)

    def train(name):
        layer, optimizer = to.nn.Dense(32, seed=0), to.nn.optimizers.Adam()
        noise = to.random.Generator(0)

        @to.function(device=name)
        def step(x):
            loss, slopes = to.value_and_grad(lambda m: (m(x + noise.random()) ** 2).mean())(layer)
            optimizer.apply_gradients(zip(slopes, layer.trainable_variables, strict=True))
            return loss

        losses = [step(batch), step(batch)]
        copies()
        return [*losses, step(batch)], copies(least=100), layer.get_weights()

    (losses, moved, weights), expected = train(device), train("cpu")
    assert moved == ([batch.nbytes], [])
    assert_allclose(losses, expected[0])
    assert_allclose(weights[0], expected[2][0])
