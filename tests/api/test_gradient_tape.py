import numpy as np
import pytest

import traceonce as to

X = np.array([0.5, -1.0, 2.0])


def close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-10, 1e-12, equal_nan=False)


def test_tapes_nest_with_each_other_and_with_accumulators():
    @to.function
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
    close(derivatives(X), [np.sin(X), np.cos(X), np.cos(X)])


def test_nests_weights_intermediates_and_unconnected_sources():
    @to.function
    def derivatives(x, unused, unwatched):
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

    plain, weighted, zeros, (jacobian, missing) = derivatives(X, X, np.full(3, 2.0))
    slope = 2 * np.sin(2 * X)
    close([plain["x"], plain["hidden"], weighted], [slope, 4 * np.sin(X), X * slope + 1])
    assert (plain["none"], missing) == ([None, None], None)
    close(zeros, np.zeros(3))
    close(jacobian, np.diag(slope))


def test_a_tape_in_a_loop_descends():
    @to.function
    def descend(x):
        def step(x, _):
            with to.GradientTape() as tape:
                tape.watch(x)
                loss = (x * x).sum()
            return x - 0.25 * tape.gradient(loss, x), None

        return to.scan(step, x, length=3)[0]

    close(descend(X), X / 8)


PLAIN = np.ones(3)
MISUSES = {
    "persistent=True": lambda tape, x: [tape.gradient(x, x), tape.gradient(x, x)],
    "plain ndarray": lambda tape, x: tape.gradient(x, PLAIN),
    "dtype int64": lambda tape, x: tape.watch(x.astype(np.int64)),
    "target is None": lambda tape, x: tape.gradient(None, x),
    "output_gradients must have the shape": lambda tape, x: tape.gradient(x, x, np.ones(2)),
    "none.* or .*zero": lambda tape, x: tape.gradient(x, x, unconnected_gradients="nan"),
    "after the loop": lambda tape, x: to.scan(
        lambda y, _: (tape.gradient(y * x, x), None), x, length=2
    ),
}


@pytest.mark.parametrize("message", MISUSES)
def test_errors_name_the_cause_and_the_line(message):
    @to.function(strict=True)
    def misuse(x):
        with to.GradientTape() as tape:
            tape.watch(x)
            MISUSES[message](tape, x)

    with pytest.raises(Exception, match=f"(?s){message}.*test_gradient_tape.py"):
        misuse(X)
