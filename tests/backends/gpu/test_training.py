"""Derivatives, layers and random numbers on a device."""

import numpy as np
import pytest
from support.devices import launches, schedule_of
from support.primitives import sample

import traceonce as to
from benchmarks.workloads import pairs
from examples import rbf_residual
from traceonce import nn


def test_rbf_keeps_no_array_of_points_by_centres(device):
    schedule = schedule_of(rbf_residual.derivatives, *rbf_residual.SIGNATURE)
    assert launches(schedule) == ["kernel", "kernel"]
    assert schedule.count("in a work group") == 2
    function = to.function(
        rbf_residual.derivatives, device=device, input_signature=rbf_residual.SIGNATURE
    )
    for sizes in [(300, 40), (3, 1500)]:
        given = rbf_residual.random_problem(*sizes)
        np.testing.assert_allclose(function(*given), rbf_residual.closed_form(*given), 1e-9, 1e-11)


def test_a_gradient_over_all_pairs(device):
    points = sample((200, 3))
    function = to.function(to.grad(lambda x: pairs.energy(np, x)), device=device)
    np.testing.assert_allclose(function(points), pairs.closed_form(points), 1e-9)


def through_a_while(x):
    while (x * x).sum() > 1:
        x = np.sin(x) * 0.8
    return x.sum()


def through_a_nest(x):
    total = 0.0
    for i in range(1, len(x)):
        if x[i] > 0:
            total += x[i] * np.sin(x[i - 1])
    return total


def through_a_selection(x):
    return np.cumsum(np.sort(x[x > 0]) ** 2)[::2].sum()


@pytest.mark.parametrize("fn", [through_a_while, through_a_nest, through_a_selection])
def test_gradients_match_finite_differences(fn, device):
    x, step = sample(40), 1e-6 * np.eye(40)
    slopes = [(fn(x + each) - fn(x - each)) / 2e-6 for each in step]
    function = to.function(to.grad(fn), device=device)
    np.testing.assert_allclose(function(x), slopes, 1e-5, 1e-6)
    assert "on the host" not in function.explain()


def test_random_numbers_are_the_cpus(device):
    def draws(where):
        generator = to.random.Generator(7)
        draw = to.function(lambda: (generator.normal(size=500), generator.random(9)), device=where)
        return [draw() for _ in range(2)]

    for found, expected in zip(draws(device), draws("cpu"), strict=True):
        np.testing.assert_allclose(found[0], expected[0], 1e-12)
        np.testing.assert_array_equal(found[1], expected[1])


def test_a_small_cnn_trains_as_on_the_cpu(device):
    images = sample((16, 10, 10, 2), np.float32)
    labels = (images[:, :5].mean((1, 2, 3)) > 0).astype(int)

    def train(where):
        layers = [nn.Conv2D(8, 3, padding="same"), nn.BatchNormalization(), nn.ReLU()]
        model = nn.Sequential([*layers, nn.MaxPooling2D(3, 2), nn.Flatten(), nn.Dense(2)])
        to.function(model).get_concrete_function(images)
        for seed, variable in enumerate(model.trainable_variables):
            variable.assign(0.05 * sample(variable.shape, np.float32, seed=seed))
        optimizer, loss = nn.SGD(0.05, 0.9), nn.SparseCategoricalCrossentropy(from_logits=True)

        @to.function(device=where, strict=True)
        def step(images, labels):
            with to.GradientTape() as tape:
                value = loss(labels, model(images, training=True))
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(value, weights), weights, strict=True))
            return value

        return step, [step(images, labels) for _ in range(12)]

    (step, losses), (_, expected) = train(device), train("cpu")
    np.testing.assert_allclose(losses, expected, 1e-3)
    assert losses[-1] < 0.9 * losses[0]
    assert "on the host" not in step.explain()
    (copies,) = (x for x in to.profile(step, images, labels).kernels if x.kind == "copy to device")
    assert copies.loops == (f"{images.nbytes + labels.nbytes:,} bytes",)
