"""`to.checkpoint` changes what reverse mode stores, and nothing else."""

import numpy as np
import pytest
from support.derivatives import assert_close, check_derivatives
from support.oracle import agree

import traceonce as to
from traceonce._ir.ops.control import Cond, Scan
from traceonce._schedule.prepare import prepare

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(20, 20)), RNG.normal(size=(20, 20)) / 5


def block(x, w):
    return np.sin(np.sin(x @ w) @ w)


def in_place(x, w):
    x = x.copy()

    def step(view):
        view *= np.sin(view @ w)

    to.checkpoint(step)(x[1:])
    return x


PROGRAMS = {
    "twice": lambda x, w: to.checkpoint(block)(to.checkpoint(block)(x, w), w=w),
    "closure": lambda x, w: to.checkpoint(lambda: block(x, w))(),
    "nested": to.checkpoint(lambda x, w: to.checkpoint(block)(np.cos(x), w) * x),
    "nest": to.checkpoint(lambda x, w: {"same": x, "n": 3, "view": block(x, w).T, "i": x.argmax()}),
    "ragged": to.checkpoint(lambda x, w: np.exp(block(x, w)[x > 0])),
    "in place": in_place,
    "map": lambda x, w: to.vectorized_map(lambda row: to.checkpoint(block)(row, w), x),
    "loop": lambda x, w: to.scan(lambda c, _: (to.checkpoint(block)(c, w), None), x, length=3)[0],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_derivatives(name):
    x, w = X[:3, :3].copy(), W[:3, :3].copy()
    agree(PROGRAMS[name], x, w, modes=("interpreted",))
    check_derivatives(PROGRAMS[name], x, w, modes=("reverse",))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_in_both_modes(name):
    x, w = X[:3, :3].copy(), W[:3, :3].copy()
    agree(PROGRAMS[name], x, w, open_sizes=True)
    check_derivatives(PROGRAMS[name], x, w, modes=("forward", "reverse"), jit_compile=True)


def deep(wrap):
    return to.function(to.grad(lambda w, x: wrap(block)(wrap(block)(x, w), w).sum() ** 2))


def test_the_compiled_backward_pass_reads_only_the_inputs(tmp_path):
    function = deep(to.checkpoint)
    assert_close(function(W, X), deep(lambda fn: fn)(W, X))
    graph = prepare(function.get_concrete_function(W, X).graph)
    last, first = (node for node in graph.nodes if isinstance(node.op, Cond))
    for branch in (first, last):
        assert sum(node.op.name == "cos" for node in branch.op.if_true.nodes) == 2
    assert sum(node.op.name == "sin" for node in first.inputs) == 0
    assert sum(node.op.name == "sin" for node in last.inputs) == 1
    to.save(function, tmp_path / "slope.tonce")
    assert_close(to.load(tmp_path / "slope.tonce")(W, X), function(W, X))


def test_a_loop_stores_no_product_from_inside():
    def stacks(wrap):
        def loss(w):
            return to.scan(lambda c, _: (wrap(block)(c, w), None), X, length=5)[0].sum()

        graph = to.function(to.grad(loss)).get_concrete_function(W).graph
        return sum(t.rank == 3 for n in graph.nodes if isinstance(n.op, Scan) for t in n.types)

    assert stacks(to.checkpoint) == 1 < stacks(lambda fn: fn)


def test_variables_draws_and_effects(capsys):
    def run(wrap):
        weights, count, rng = to.Variable(W), to.Variable(0), np.random.default_rng(1)

        def layer(x):
            to.print("ran")
            count.assign_add(1)
            x = to.numpy_function(np.abs, [to.stop_gradient(x)], to.TensorSpec(x.shape, float)) + x
            return block(x * rng.normal(size=x.shape), weights)

        @to.function(jit_compile=False, strict=True)
        def step(x):
            with to.GradientTape() as tape:
                loss = wrap(layer)(x).sum()
            return tape.gradient(loss, weights)

        return step(X), count.numpy(), rng.random()

    for found, expected in zip(run(to.checkpoint), run(lambda fn: fn), strict=True):
        assert_close(found, expected)
    assert capsys.readouterr().out == "ran\n" * 2


def test_it_needs_a_function():
    with pytest.raises(TypeError, match="fn"):
        to.checkpoint(X)
