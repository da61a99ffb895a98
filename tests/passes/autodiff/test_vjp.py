"""Reverse mode on graphs: its values, and the work that it does."""

import numpy as np
import pytest
from support.node_programs import mapped, outer, programs, run, total

from traceonce._ir.graph.core_ops import as_size, constant, from_size, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.control import Scan, cond, scan, while_loop
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._passes.autodiff.jvp import Pushforward
from traceonce._passes.autodiff.vjp import Pullback
from traceonce._passes.simplify.simplify import simplify

PROGRAMS = programs(random=6)


def gradient(target, *sources):
    return list(map(s.or_zeros, Pullback(sources, [target])([constant(1.0)]), sources))


def dot(lefts, rights):
    return sum(total(left * right) for left, right in zip(lefts, rights, strict=True))


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("moving", [(0,), (1,), (0, 1)])
def test_every_order_of_the_modes_agrees_with_finite_differences(name, moving):
    point, direction, weights = np.random.default_rng(1).normal(size=(3, 2, 3))
    direction *= np.isin([0, 1], moving)[:, None]

    def build(a, b, *tangents):
        sources, seeds = ([pair[index] for index in moving] for pair in ((a, b), tangents))

        def forward(node):
            return s.or_zeros(
                Pushforward(dict(zip(sources, seeds, strict=True))).tangent(node), node
            )

        def reverse(node):
            return dot(gradient(node, *sources), seeds)

        value = total(PROGRAMS[name](a, b) * tangents[2])
        slope = reverse(value)
        return [value, slope, reverse(slope), forward(slope), reverse(forward(value))]

    def values(a, b, *tangents):
        value = total(PROGRAMS[name](a, b) * tangents[2])
        return [
            value,
            s.or_zeros(Pushforward({a: tangents[0], b: tangents[1]}).tangent(value), value),
        ]

    rest = [*direction, weights[0]]
    here = run(build, *point, *rest, symbolic=len(moving) == 2)
    behind, ahead = (np.array(run(values, *(point + h * direction), *rest)) for h in (-1e-6, 1e-6))
    expected = (ahead - behind)[[0, 1, 1, 1]] / 2e-6
    np.testing.assert_allclose(here[1:], expected, 1e-5, 1e-6, equal_nan=False)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_mapped_gradient_is_the_gradient_of_each_row(name):
    rows, shared = np.split(np.random.default_rng(2).normal(size=(3, 3)), [2])

    def one(a, b):
        return gradient(total(e.sin(PROGRAMS[name](a, b))), a, b)

    found = run(lambda rows, b: mapped(lambda a: one(a, b), rows)[0], rows, shared[0])
    expected = zip(*(run(one, row, shared[0]) for row in rows), strict=True)
    np.testing.assert_allclose(found, list(expected), 1e-9, 1e-12, equal_nan=False)


def block(buffer, index):
    return s.Slice((as_size(index), 0), (1, 1), (1, buffer.shape[1]))(buffer)


def write_block(buffer, index, value):
    return s.UpdateSlice((as_size(index), 0), (1, 1))(buffer, value)


def sliced_step(buffer, table, index):
    return write_block(buffer, index + 1, e.sin(block(buffer, index)) * block(table, index))


def gathered_step(buffer, table, index):
    row = e.sin(Gather((0,))(buffer, index)) * Gather((0,))(table, index)
    return Scatter((0,), "set")(buffer, row, index + 1)


def branching_step(buffer, table, index):
    return cond(index > 2, lambda: [gathered_step(buffer, table, index)], lambda: [buffer])[0]


def looping_step(buffer, table, index):
    def inner(carries, columns):
        read = Gather((0, 1))(buffer, index, *columns) * Gather((0, 1))(table, index, *columns)
        return [e.sin(carries[0] + read)] * 2

    return Scatter((0,), "set")(
        buffer, scan(inner, [constant(0.0)], [s.Iota(3)()], 3)[1], index + 1
    )


def viewing_step(buffer, table, index):
    column = Gather((1,))(s.transpose(s.flip(table, 0), (1, 0)), index)
    row = Gather((0,))(s.reshape(buffer, (150,)), 3 * index + s.Iota(3)())
    return Scatter((0,), "set")(buffer, e.sin(row) * column, index + 1)


def counted(step, start, table):
    rounds = start.shape[0] - 1
    return scan(lambda c, i: [step(*c, table, *i)], [start], [s.Iota(rounds)()], rounds)[0]


def unbounded(step, start, table):
    def body(carries):
        _, index, buffer = carries
        return [index + 2 < from_size(start.shape[0]), index + 1, step(buffer, table, index)]

    return while_loop(body, [constant(True), constant(0), start])[2]


@pytest.mark.parametrize(
    "step", [sliced_step, gathered_step, branching_step, looping_step, viewing_step]
)
@pytest.mark.parametrize("loop", [counted, unbounded])
def test_a_step_that_touches_one_block_does_no_work_on_the_whole_buffer(loop, step):
    shape = (50, 3)

    def build(start, table):
        value = total(loop(step, start, table))
        return [value, *gradient(value, start, table)]

    with new_trace():
        parameters = [parameter(ArrayType(FLOAT64, shape)) for _ in range(2)]
        graph = simplify(Graph(parameters, build(*parameters)))
    assert all(type.rank <= 2 or 1 in type.shape for node in graph.walk() for type in node.types)
    bodies = [node.op.body for node in graph.nodes if isinstance(node.op, Scan)]
    large = [n for body in bodies for n in body.walk() if np.prod(n.types[0].shape) == 150]
    whole = {n.op.kind for n in large if n.types[0].dtype == FLOAT64}
    whole -= {"reshape", "transpose", "slice"}  # These are index arithmetic.
    assert whole <= {"update_slice", "scatter", "cond", "scan", "result"}

    point, direction = np.random.default_rng(3).normal(size=(2, 2, *shape))
    ahead, behind = (run(build, *(point + size * direction))[0] for size in (1e-6, -1e-6))
    found = np.vdot(run(build, *point)[1:], direction)
    np.testing.assert_allclose(found, (ahead - behind) / 2e-6, 1e-6)


def test_the_gradient_of_a_sum_over_pairs_has_only_ops_that_fuse():
    with new_trace():
        x = parameter(ArrayType(FLOAT64, (100,)))
        gaps = s.reshape(x, (100, 1)) - s.reshape(x, (1, 100))
        energy = total(e.where(outer(x, x) > 0, 1 / e.sqrt(gaps * gaps + 1), 0.0))
        graph = Graph([x], gradient(energy, x))
    fusing = {
        "fusable",
        "elementwise",
        "where",
        "kink",
        "broadcast",
        "reshape",
        "reduce",
        "constant",
        "zero",
    }
    assert {node.op.kind for node in graph.nodes} <= fusing
