"""How layers build, nest, and hand things down."""

import copy
import pickle

import numpy as np
import pytest
from support.primitives import sample

import traceonce as to
from traceonce import nn

X = sample((5, 3))


def traced(fn, **options):
    return to.function(fn, jit_compile=False, strict=True, **options)


class Counting(nn.Model):
    def __init__(self, log):
        super().__init__()
        self.dense, self.note = nn.Dense(4, "tanh", seed=1), log.append

    def build(self, input_shape):
        self.note(("build", input_shape))
        self.scale = self.add_weight(input_shape[-1:], "ones")

    def call(self, x, training=False):
        self.note("call")
        return self.dense(x * self.scale)


class Around(nn.Model):
    def __init__(self, inner):
        self.inner = inner

    def call(self, x):
        return self.inner(x)


@pytest.mark.parametrize("where", ["outside", "call", "method"])
def test_build_and_call_run_once(where):
    inner = Counting(log := [])
    inner.note = lambda event: log.append(event)
    model = Around(Around(inner))
    run = function = traced(model)
    if where != "outside":
        owner = model if where == "call" else inner
        function = owner.call = traced(owner.call)
        run = model
    first, second = run(X), run(X)
    assert (log, function.trace_count) == ([("build", (5, 3)), "call"], 1)
    kernel, bias, _ = model.get_weights()
    np.testing.assert_allclose([first, second], [np.tanh(X @ kernel + bias)] * 2)


def test_nesting_adds_no_node():
    models = Counting([]), Around(nn.Sequential([Around(Counting([]))]))
    flat, nested = (to.function(model).get_concrete_function(X).graph for model in models)
    assert str(flat) == str(nested)


def test_building_by_hand():
    model = Counting(log := [])
    model.build((None, 3))
    model.build((None, 3))
    assert (log, model.built, model.scale.dtype) == ([("build", (None, 3))], True, np.float32)


def test_an_open_size_reaches_build_as_none():
    model = Counting(log := [])
    traced(model, input_signature=[to.TensorSpec((None, 3), np.float64)])(X)
    assert log[0] == ("build", (None, 3))
    with pytest.raises(ValueError, match="in the signature"):
        traced(nn.Dense(2), input_signature=[to.TensorSpec((5, None), np.float64)])(X)


def test_build_may_draw_from_an_outer_generator():
    rng = np.random.default_rng(0)

    class Drawn(nn.Layer):
        def build(self, input_shape):
            self.w = to.Variable(rng.normal(size=input_shape[-1]))
            super().build(input_shape)

        def call(self, x):
            return x @ self.w

    function = traced(Drawn())
    expected = X @ np.random.default_rng(0).normal(size=3)
    np.testing.assert_allclose([function(X), function(X)], [expected] * 2)
    assert function.trace_count == 1


def test_a_layer_that_would_be_drawn_anew_in_each_call():
    with pytest.raises(to.TraceError, match="does not outlive"):
        traced(lambda x: nn.Dense(2)(x))(X)
    np.testing.assert_allclose(traced(lambda x: nn.Dense(2, seed=0)(x))(X), nn.Dense(2, seed=0)(X))


def test_a_failed_build_is_tried_again():
    layer = nn.Conv1D(2, 1, groups=2)
    with pytest.raises(ValueError, match="3 channels cannot be split into 2 groups"):
        layer(X[None])
    assert not layer.built and layer.dtype is None


@pytest.mark.parametrize("wrap", [lambda f: f, traced])
def test_training_is_handed_down(wrap):
    middle = Around(nn.Dropout(0.5, seed=0))
    middle.call = wrap(middle.call)
    model, ones = nn.Sequential([middle]), np.ones(100)
    for training in (False, True, None, True):
        assert set(model(ones, training=training)) == ({0, 2} if training else {1})
    assert set(model(ones, True)) == {0, 2}


def test_a_traced_training_flag():
    model = nn.Sequential([nn.BatchNormalization(momentum=0.5), nn.Dropout(0.5, seed=0)])
    function = traced(lambda x, flag: model(x, training=flag))
    assert function(X, np.array(False)).all()
    assert not function(X, np.array(True)).all()
    np.testing.assert_allclose(model.layers[0].moving_mean.numpy(), X.mean(0) / 2)
    assert function.trace_count == 1


def test_seeds_reach_inner_layers():
    def weights(seed, wrap=lambda f: f):
        model = nn.Sequential([nn.Dense(3, use_bias=False) for _ in range(2)], seed=seed)
        wrap(model)(X)
        return np.array(model.get_weights())

    np.testing.assert_array_equal(weights(0), weights(0, traced))
    assert len({each.tobytes() for seed in (0, 1, None, None) for each in weights(seed)}) == 8


@pytest.mark.parametrize(
    ("given", "dtype", "expected"),
    [("f8", None, "f8"), ("f2", None, "f2"), ("i4", None, "f4"), ("f8", "f4", "f4")],
)
def test_dtypes(given, dtype, expected):
    model = nn.Sequential([nn.Dense(2, dtype=dtype), nn.BatchNormalization(), nn.Softmax()])
    assert model(X.astype(given)).dtype == model(X, training=True).dtype == expected
    assert {each.dtype for each in model.variables} == {np.dtype(expected)}


def test_lists_as_inputs():
    assert nn.Dense(1, kernel_initializer="ones")([[1.0, 2.0]]).tolist() == [[3.0]]
    model = Counting(log := [])
    model.build = lambda shapes: log.append(shapes)
    model.call = lambda pair: pair[0]
    model([X, {"ids": np.arange(2)}])
    assert log == [[(5, 3), {"ids": (2,)}]]


def test_freezing():
    model = nn.Sequential([nn.Dense(2), nn.BatchNormalization(), nn.Dense(1, trainable=False)])
    model(X)
    assert len(model.trainable_variables) == 4
    model.trainable = False
    np.testing.assert_array_equal(model(X, training=True), model(X))
    assert not model.trainable_variables
    model.layers[1].trainable = True
    assert [each.name for each in model.trainable_variables] == ["gamma", "beta"]
    model.trainable = True
    assert len(model.trainable_variables) == 6


def test_summary(capsys):
    model = nn.Sequential([nn.Dense(400), nn.BatchNormalization(), nn.Dropout(0.1)], name="net")
    model.build((None, 3))
    model.summary()
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0] == 'Model: "net"'
    assert lines[3:6] == [
        "dense (Dense) (None, 400) 1,600",
        "batch_normalization (BatchNormalization) (None, 400) 1,600",
        "dropout (Dropout) (None, 400) 0",
    ]
    assert [line.split()[-1] for line in lines[-3:]] == ["3,200", "2,400", "800"]


def test_a_subclass_may_use_the_names_layers_and_weights():
    model = nn.Model()
    model.layers, model.weights = [nn.Dense(1)], to.Variable(np.ones(4))
    model.build(())
    assert model.count_params() == 4


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_copies(clone):
    model = nn.Sequential([nn.Dense(4, "relu"), nn.Dropout(0.5)], seed=0)
    model(X)
    np.testing.assert_array_equal(clone(model)(X, training=True), model(X, training=True))


def test_set_weights():
    layer = nn.Dense(1)
    layer(X)
    layer.set_weights([np.ones((3, 1)), [2.0]])
    with pytest.raises(ValueError, match="has weights of shapes"):
        layer.set_weights([np.zeros((3, 1)), np.zeros(2)])
    np.testing.assert_allclose(layer(X)[:, 0], X.sum(1) + 2)
