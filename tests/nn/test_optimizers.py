"""Optimisers against their published rules, and training from end to end."""

import pickle

import numpy as np
import pytest
from support.primitives import sample

import traceonce as to
from traceonce import nn

GRADIENTS = sample((4, 3))


def descend(rate=0.01, momentum=0.0, nesterov=False, gradients=GRADIENTS):
    value, velocity = np.ones(3), 0
    for step, gradient in zip(np.broadcast_to(rate, 4), gradients, strict=True):
        velocity = momentum * velocity - step * gradient
        value += momentum * velocity - step * gradient if nesterov else velocity
    return value


def adam(beta_2=0.999, amsgrad=False, decay=0.0):
    value, mean, square, peak = np.ones(3), 0, 0, 0
    for step, gradient in enumerate(GRADIENTS, 1):
        mean, square = 0.9 * mean + 0.1 * gradient, beta_2 * square + (1 - beta_2) * gradient**2
        peak = np.maximum(peak, square) if amsgrad else square
        rate = 0.001 * np.sqrt(1 - beta_2**step) / (1 - 0.9**step)
        value = value * (1 - 0.001 * decay) - rate * mean / (np.sqrt(peak) + 1e-7)
    return value


UNITS = GRADIENTS / np.linalg.norm(GRADIENTS, axis=1, keepdims=True)
RULES = {
    "plain": (nn.SGD, descend()),
    "momentum": (lambda: nn.SGD(0.1, 0.9), descend(0.1, 0.9)),
    "nesterov": (lambda: nn.SGD(0.1, 0.9, True), descend(0.1, 0.9, True)),
    "schedule": (lambda: nn.SGD(lambda step: 0.5**step), descend(0.5 ** np.arange(4))),
    "clipvalue": (lambda: nn.SGD(clipvalue=1), descend(gradients=GRADIENTS.clip(-1, 1))),
    "clipnorm": (lambda: nn.SGD(clipnorm=0.5), descend(gradients=UNITS / 2)),
    "global": (lambda: nn.SGD(global_clipnorm=0.5), descend(gradients=UNITS / 8**0.5)),
    "adam": (nn.Adam, adam()),
    "amsgrad": (lambda: nn.Adam(beta_2=0.3, amsgrad=True), adam(0.3, True)),
    "adamw": (nn.AdamW, adam(decay=0.004)),
}


@pytest.mark.parametrize("name", RULES)
def test_rules(name):
    make, expected = RULES[name]
    optimizer, variables = make(), [to.Variable(np.ones(3)) for _ in range(3)]

    @to.function(jit_compile=False)
    def step(gradient):
        optimizer.apply_gradients(zip([gradient, gradient, None], variables, strict=True))

    for gradient in GRADIENTS:
        step(gradient)
    np.testing.assert_allclose([v.numpy() for v in variables], [expected, expected, np.ones(3)])
    assert (step.trace_count, optimizer.iterations.numpy()) == (1, 4)


def test_outside_function_and_through_a_pickle():
    optimizer, variable = nn.Adam(), to.Variable(np.ones(3, np.float32))
    for step, gradient in enumerate(GRADIENTS):
        if step == 2:
            optimizer, variable = pickle.loads(pickle.dumps((optimizer, variable)))
        optimizer.apply_gradients([(gradient, variable)])
    np.testing.assert_allclose(variable.numpy(), adam().astype(np.float32), 1e-6, strict=True)
    assert all(each is not variable for each in optimizer.variables)


def test_setting_the_rate_needs_no_trace():
    optimizer, variable = nn.SGD(1), to.Variable(0.0)
    step = to.function(lambda: optimizer.apply_gradients([(1.0, variable)]), jit_compile=False)
    step()
    optimizer.learning_rate = 0.5
    step()
    assert (variable.numpy(), step.trace_count) == (-1.5, 1)


ONE, TWO = to.Variable(np.ones(1)), to.Variable(np.ones(2))


@pytest.mark.parametrize(
    ("pairs", "error", "message"),
    [
        ([(ONE, np.ones(1))], TypeError, "pairs"),
        ([(np.ones(1), ONE), (np.ones(1), TWO)], ValueError, r"has shape \(2,\)"),
        ([(np.ones(1), ONE)] * 2, ValueError, "listed twice"),
        ([(None, ONE)], ValueError, "no variable has a gradient"),
        ([(1, to.Variable(1))], TypeError, "cannot be trained"),
    ],
)
def test_bad_input(pairs, error, message):
    with pytest.raises(error, match=message):
        nn.Adam().apply_gradients(pairs)
    assert ONE.numpy() == 1


IMAGES, LABELS = sample((6, 5, 5, 2)), np.arange(6) % 3


class Trainer(to.Module):
    def __init__(self, jit_compile=False):
        layers = [nn.Conv2D(4, 3), nn.BatchNormalization(), nn.ReLU(), nn.Dropout(0.1)]
        self.model = nn.Sequential([*layers, nn.Flatten(), nn.Dense(3)], seed=0)
        self.optimizer = nn.Adam(0.02)
        self.step = to.function(self.plain_step, jit_compile=jit_compile)

    def plain_step(self, images, labels):
        with to.GradientTape() as tape:
            logits = self.model(images, training=True)
            loss = nn.SparseCategoricalCrossentropy(from_logits=True)(labels, logits)
        variables = self.model.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss


def train(step, steps):
    return [float(step(IMAGES, LABELS)) for _ in range(steps)]


def test_compiled_training_is_eager_training():
    trainer = Trainer(jit_compile=True)
    losses = train(trainer.step, 30)
    np.testing.assert_allclose(losses[:3], train(Trainer().plain_step, 3), 1e-6)
    assert losses[-1] < losses[0] / 10 and trainer.step.trace_count == 1


class Stack(nn.Model):
    def __init__(self):
        super().__init__(seed=0)
        self.parts = []

    def build(self, input_shape):
        self.parts.extend(nn.Dense(2) for _ in range(2))

    def call(self, x):
        for part in self.parts:
            x = part(x)
        return x


@pytest.mark.parametrize("steps", [np.array(3), 100])
def test_building_inside_a_traced_loop(steps):
    def make():
        model, optimizer = Stack(), nn.Adam(0.01)

        def fit(steps):
            loss = 0.0
            for _ in range(steps):
                loss, grads = to.value_and_grad(lambda m: np.mean(m(GRADIENTS) ** 2))(model)
                optimizer.apply_gradients(zip(grads, model.trainable_variables, strict=True))
            return loss

        return fit

    traced, plain = to.function(make(), jit_compile=False), make()
    np.testing.assert_allclose([traced(steps), traced(steps)], [plain(steps), plain(steps)])


def test_training_goes_on_from_weights(tmp_path):
    first, second = Trainer(), Trainer()
    train(first.step, 3)
    first.save_weights(tmp_path / "state.safetensors")
    train(second.step, 1)
    second.load_weights(tmp_path / "state.safetensors")
    assert train(second.step, 2) == train(first.step, 2)


def test_training_goes_on_from_a_file(tmp_path):
    trainer = Trainer()
    train(trainer.step, 3)
    to.save(trainer, tmp_path / "trainer.tonce")
    loaded = to.load(tmp_path / "trainer.tonce")
    np.testing.assert_allclose(train(loaded.step, 2), train(trainer.step, 2), 1e-6)
    for each in (loaded, trainer):
        each.optimizer.apply_gradients([(np.ones(3), each.model.layers[-1].bias)])
    np.testing.assert_allclose(loaded.model.layers[-1].bias, trainer.model.layers[-1].bias, 1e-6)
