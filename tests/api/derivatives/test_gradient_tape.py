"""`GradientTape` gives the same derivatives and errors in and outside a trace."""

import numpy as np
import pytest
from support.derivatives import assert_close

import traceonce as to

X = np.array([0.5, -1.0, 2.0])


def eager(fn):
    return lambda x, *others: fn(to.watch(x), *others)


both_sides = pytest.mark.parametrize(
    "decorate", [to.function(strict=True), eager], ids=["traced", "eager"]
)


@both_sides
def test_tapes_nest_with_each_other_and_with_accumulators(decorate):
    @decorate
    def derivatives(x):
        with to.ForwardAccumulator(x, np.ones(3)) as forward, to.GradientTape() as outer:
            outer.watch(x)
            y = np.sin(x)
            with to.GradientTape() as inner:
                inner.watch(x)
                z = x * y
            first = inner.gradient(z, x)
        return first, outer.gradient(first, x), forward.jvp(first)

    # The inner tape began too late to see the sine.
    assert_close(derivatives(X), [np.sin(X), np.cos(X), np.cos(X)])


@both_sides
def test_nests_weights_intermediates_and_unconnected_sources(decorate):
    unused, unwatched = to.Variable(X), to.Variable(np.full(3, 2.0), trainable=False)

    @decorate
    def derivatives(x):
        with to.GradientTape(persistent=True) as tape:
            tape.watch([x, unused])
            hidden = np.sin(x)
            y = hidden * hidden * unwatched
        return (
            tape.gradient(y, {"x": x, "hidden": hidden, "none": [unused, unwatched]}),
            tape.gradient([y, x], x, output_gradients=[X, None]),
            tape.gradient(y, unused, unconnected_gradients="zero"),
            tape.jacobian(y, [x, unused]),
        )

    plain, weighted, zeros, (jacobian, missing) = derivatives(X)
    slope = 2 * np.sin(2 * X)
    assert_close([plain["x"], plain["hidden"], weighted], [slope, 4 * np.sin(X), X * slope + 1])
    assert (plain["none"], missing) == ([None, None], None)
    assert_close(zeros, np.zeros(3))
    assert_close(jacobian, np.diag(slope))


@both_sides
def test_sources_and_tangents_count_as_they_were_when_the_block_began(decorate):
    @decorate
    def derivatives(x):
        x, tangent = x * 1, np.ones(3)
        with to.ForwardAccumulator(x, tangent) as accumulator, to.GradientTape() as tape:
            tape.watch(x)
            tangent += 1
            x *= x
        return tape.gradient(x, x), accumulator.jvp(x)

    assert_close(derivatives(X), [2 * X, 2 * X])


def test_a_traced_argument_that_is_not_watched_is_unconnected():
    def derivatives(x, y):
        with to.GradientTape() as tape:
            tape.watch(x)
            z = x * y
        return tape.gradient(z, [x, y])

    assert to.function(derivatives, jit_compile=False)(2.0, 3.0) == [3, None]


def test_a_tape_in_a_loop_descends():
    @to.function
    def descend(x):
        def step(x, _):
            with to.GradientTape() as tape:
                tape.watch(x)
                loss = (x * x).sum()
            return x - 0.25 * tape.gradient(loss, x), None

        return to.scan(step, x, length=3)[0]

    assert_close(descend(X), X / 8)


PLAIN = np.ones(3)
MISUSES = {
    "persistent=True": lambda tape, x: [tape.gradient(x, x), tape.gradient(x, x)],
    "plain ndarray": lambda tape, x: tape.gradient(x, PLAIN),
    "dtype int64": lambda tape, x: tape.watch(to.Variable(1)),
    "target is None": lambda tape, x: tape.gradient(None, x),
    "output_gradients must have the shape": lambda tape, x: tape.gradient(x, x, np.ones(2)),
    "none.* or .*zero": lambda tape, x: tape.gradient(x, x, unconnected_gradients="nan"),
    "after the loop": lambda tape, x: to.scan(
        lambda y, _: (tape.gradient(y * x, x), None), x, length=2
    ),
}


@both_sides
@pytest.mark.parametrize("message", MISUSES)
def test_errors_name_the_cause_and_the_line(message, decorate):
    if message == "after the loop" and decorate is eager:
        message, misuse_tape = "in and outside", MISUSES[message]  # The loop is traced.
    else:
        misuse_tape = MISUSES[message]

    @decorate
    def misuse(x):
        with to.GradientTape() as tape:
            tape.watch(x)
            misuse_tape(tape, x)

    with pytest.raises(Exception, match=f"(?s){message}.*test_gradient_tape.py"):
        misuse(X)
