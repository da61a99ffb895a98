"""Loops whose residuals pass the budget keep checkpoints, and give the same derivatives."""

import numpy as np
import pytest
from support.derivatives import assert_close

import traceonce as to
from traceonce._function.execution.checkpoint_dispatch import with_checkpoints
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.ops.control import Scan
from traceonce._passes.autodiff import residual_stacks
from traceonce._passes.simplify.simplify import simplify

STEPS = 75
X = np.random.default_rng(0).uniform(size=40)
ROWS = np.random.default_rng(1).normal(size=(STEPS, 40)) / 10


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(residual_stacks, "BUDGET", 10_000)


def step(u, x):
    return u + 0.1 * np.sin(u[::-1] * x)


def counted(x, rows):
    u = x
    for i in range(len(rows)):
        u = step(u, x) + rows[i]
    return np.sum(u**2)


def scanned(x, rows, reverse=False):
    u, sums = to.scan(lambda u, row: (step(u, x) + row, np.sum(u**2)), x, rows, reverse=reverse)
    return np.sum(u) + np.sum(np.sin(sums))


def unbounded(x, rows):
    u, time = x, 0.0
    while time < 8:
        u, time = step(u, x), time + 0.1 + 0.001 * rows[0, 0]
    return np.sum(u**2)


def nested(x, rows):
    return to.scan(lambda u, _: (x * np.cos(counted(u, rows) / 99), None), x, length=2)[0].sum()


def with_draws(x, rows):
    generator, u = to.random.Generator(0), x
    for row in rows:
        u = step(u, x) + row * generator.normal(size=len(x))
    return np.sum(u**2)


def mapped(x, rows):
    return to.vmap(lambda x: counted(x, rows))(x + rows[:2]).sum()


def slope(fn):
    return to.grad(fn, (0, 1))


PROGRAMS = {
    "for": slope(counted),
    "scan": to.value_and_grad(scanned, (0, 1)),
    "reversed": slope(lambda x, rows: scanned(x, rows, reverse=True)),
    "while": slope(unbounded),
    "nested": slope(nested),
    "draws": slope(with_draws),
    "complex": slope(lambda x, rows: abs(counted(x + 0.01j, rows))),
    "forward over reverse": lambda x, rows: to.jvp(slope(counted), (x, rows), (x, rows))[1],
    "reverse over reverse": slope(lambda x, rows: np.sum(to.grad(counted)(x, rows) ** 2)),
    "map of gradients": lambda x, rows: to.vmap(lambda x: to.grad(counted)(x, rows))(x + rows[:2]),
    "gradient of a map": slope(mapped),
}
OPEN = [to.TensorSpec(("n",), float), to.TensorSpec((None, "n"), float)]


def graph_of(fn, signature=None):
    return (
        to.function(fn, input_signature=signature, strict=True).get_concrete_function(X, ROWS).graph
    )


def rows_stored(graph):
    """The most rows of a state that any scan stacks."""
    scans = [node for node in graph.walk() if isinstance(node.op, Scan)]
    return max(t.shape[0] for n in scans for t in n.types[n.op.carries :] if t.rank > 1)


def assert_all_close(found, expected):
    for each, wanted in zip(to.flatten(found)[0], to.flatten(expected)[0], strict=True):
        assert abs(each - wanted) <= 1e-9 * (1 + abs(wanted))


@pytest.mark.parametrize("name", PROGRAMS)
def test_blocks_give_the_same_derivatives(name):
    plain = graph_of(PROGRAMS[name], OPEN)
    blocked = with_checkpoints(plain, is_long=True)
    assert blocked is not plain
    assert_all_close(interpret(simplify(blocked), X, ROWS), interpret(plain, X, ROWS))


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("signature", [None, OPEN])
def test_compiled(name, signature):
    traced = to.function(PROGRAMS[name], input_signature=signature, strict=True)
    assert_all_close(traced(X, ROWS), to.function(PROGRAMS[name], jit_compile=False)(X, ROWS))


@pytest.mark.parametrize("name", ["for", "reverse over reverse"])
def test_no_stack_is_as_long_as_the_loop(name):
    plain = graph_of(lambda x, rows: PROGRAMS[name](x, rows)[0])
    blocked = simplify(with_checkpoints(plain, is_long=False))
    assert rows_stored(plain) == STEPS
    assert not any(t.shape == ROWS.shape for node in blocked.walk() for t in node.types)


@pytest.mark.slow
def test_only_a_long_call_compiles_the_checkpoints(tmp_path):
    traced = to.function(slope(scanned), input_signature=OPEN)
    plain = traced.get_concrete_function().graph
    assert with_checkpoints(plain, is_long=False) is plain
    to.save(traced, tmp_path / "slope.tonce")
    reference = to.function(slope(scanned), input_signature=OPEN, jit_compile=False)
    for function in (traced, to.load(tmp_path / "slope.tonce")):
        for count, loops in [(5, 2), (STEPS, 5), (0, 0), (5, 2)]:
            assert_all_close(function(X, ROWS[:count]), reference(X, ROWS[:count]))
            if function is traced and count == STEPS:
                rows = to.profile(traced, X, ROWS).kernels
                assert sum("scan" in each.kind for each in rows) == loops


@pytest.mark.slow
def test_a_length_that_is_an_argument():
    def loss(x, count):
        for _ in range(count):
            x = np.sin(x) + 0.1
        return x.sum()

    traced, reference = (to.function(to.grad(loss), jit_compile=flag) for flag in (True, False))
    for count in (3, 4, STEPS, -1, np.array(STEPS)):
        np.testing.assert_allclose(traced(X, count), reference(X, count), 1e-9)


def test_a_while_loop_gets_checkpoints_once_it_runs_long():
    traced, reference = (to.function(slope(unbounded), jit_compile=flag) for flag in (True, False))
    for first in [900.0, 900.0, 0.0, 0.0, 900.0]:
        rows = np.full((1, 1), first)
        assert_all_close(traced(X, rows), reference(X, rows))
    for first, loops in [(900.0, 2), (0.0, 5)]:
        kernels = to.profile(traced, X, np.full((1, 1), first)).kernels
        assert sum("scan" in each.kind for each in kernels) == loops


def test_effects_and_draws_happen_once(capsys):
    def run(jit_compile):
        rng = np.random.default_rng(0)

        def loss(x):
            u = x
            for _ in range(STEPS):
                to.print("step")
                u = step(u, x) * (1 + 0.01 * rng.normal(size=40))
            return np.sum(u**2)

        traced = to.function(to.grad(loss), jit_compile=jit_compile, strict=True)
        graph = traced.get_concrete_function(X).graph
        assert with_checkpoints(graph, is_long=False) is not graph
        return [*traced(X), rng.random()]

    assert_close(run(True), run(False))
    assert capsys.readouterr().out == "step\n" * 2 * STEPS


def test_a_loop_that_stores_a_small_part_of_its_state_is_left_alone():
    def loss(x, rows):
        table = rows * x
        for i in range(1, len(rows)):
            table[i] = np.sin(table[i - 1])
        return table.sum()

    graph = graph_of(slope(loss))
    assert with_checkpoints(graph, is_long=True) is graph
