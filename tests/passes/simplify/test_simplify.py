"""Simplification keeps a graph's values and derivatives, and leaves less work."""

import numpy as np
import pytest
from support.node_programs import first, outer, programs, total
from support.rewrites import AWKWARD, ORDINARY, assert_same, gradient_of, graph_of, rewritten, work

from traceonce._ir.graph.core_ops import as_size, constant, from_size
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.types import FLAG, FLOAT32, FLOAT64, INT64
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.control import cond, map_rows, scan, while_loop
from traceonce._ir.ops.effects.callbacks import Print
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import Reduce, reduce
from traceonce._passes.lower.lower import lower
from traceonce._passes.simplify.simplify import simplify


def part(x, start, count, step=1):
    return s.slice_axis(x, 0, start, count, step)


def put(x, start, value):
    return s.UpdateSlice((start,), (1,))(x, value)


def take(x, positions):
    return Gather((0,))(x, positions)


def wide(x):
    return s.broadcast(x, (3, *x.shape))


def zero():
    return s.Zero(FLOAT64)()


# Each row is a program and the work that is left of it.
ROWS = [
    (lambda x, y: x * 1 / 1, ""),
    (lambda x, y: (x + -0.0) - 0.0, ""),
    (lambda x, y: x + 0.0, "add"),
    (lambda x, y: x - -0.0, "subtract"),
    (lambda x, y: x * 0.0, "multiply"),
    (lambda x, y: x - x, "subtract"),
    (lambda x, y: e.equal(x, x), "equal"),
    (lambda x, y: (x + 1) + 2, "add add"),
    (lambda x, y: x * constant(np.ones(8)), ""),
    (lambda x, y: x + constant([-0.0, 0.0, *[-0.0] * 6]), "add"),
    (lambda x, y: x * e.exp(constant(2.0) - 2), ""),
    (lambda x, y: e.negative(-x), ""),
    (lambda x, y: x + -y, "subtract"),
    (lambda x, y: x - -y, "add"),
    (lambda x, y: -x * -y, "multiply"),
    (lambda x, y: e.power(x, 1), ""),
    (lambda x, y: e.absolute(e.absolute(x)), "absolute"),
    (lambda x, y: y + total(e.sin(y) * zero()), ""),
    (lambda x, y: e.convert(y, INT64) * 0 + 0, "broadcast"),
    (lambda x, y: e.convert(e.convert(x, FLOAT32), FLOAT64), "convert convert"),
    (lambda x, y: e.convert(e.convert(x > 0, INT64), FLOAT64), "convert less"),
    (lambda x, y: ((x > 0) & constant(True)) | (x > 0), "less"),
    (lambda x, y: e.where(constant(False), x, y), ""),
    (lambda x, y: e.where(~(x > 0), x, y), "less where"),
    (lambda x, y: e.where(x > 0, e.where(x > 0, x, y), 2), "less where"),
    (lambda x, y: e.stop_gradient(e.Fresh()(x)), "stop_gradient"),
    (lambda x, y: e.Require(ValueError, "no")(x, constant(True)), ""),
    (lambda x, y: e.Require(ValueError, "no")(x, constant(False)), "require", ValueError),
    (lambda x, y: take(constant([1.0, 2.0]), constant(2)), "gather", IndexError),
    (lambda x, y: e.exp(wide(x)) * wide(y), "broadcast exp multiply reshape reshape"),
    (lambda x, y: Reduce("maximum", (0,))(s.reshape(x, (1, 8))), "reshape"),
    (lambda x, y: s.reshape(s.reshape(s.reshape(x, (2, 4)), (4, 2)), (8,)), ""),
    (lambda x, y: s.reshape(s.reshape(x, (3, 3)), (8,)), "reshape reshape", ValueError),
    (lambda x, y: s.move_axis(s.move_axis(s.reshape(x, (2, 2, 2)), 0, 2), 2, 0), "reshape"),
    (lambda x, y: s.transpose(wide(x), (1, 0)), "broadcast reshape"),
    (lambda x, y: s.reshape(part(wide(x), 1, 1), (8,)), ""),
    (lambda x, y: s.flip(s.flip(x, 0), 0), ""),
    (lambda x, y: part(part(x, 7, 4, -2), 1, 2, 2), "slice"),
    (lambda x, y: part(part(x, 6, 4), 0, 1), "slice slice", IndexError),
    (lambda x, y: part(s.concatenate([x, y], 0), 8, 8), ""),
    (lambda x, y: part(s.concatenate([x, y], 0), 7, 2), "concatenate slice slice"),
    (lambda x, y: part(s.concatenate([x, y, x], 0), 7, 2), "concatenate slice"),
    (lambda x, y: s.concatenate([s.concatenate([x, y], 0), part(x, 0, 0), x], 0), "concatenate"),
    (lambda x, y: part(put(put(x, 1, part(y, 0, 3)), 5, part(y, 0, 2)), 2, 2), "slice"),
    (lambda x, y: part(put(x, 1, part(y, 0, 3)), 4, 2), "slice"),
    (lambda x, y: part(put(x, 1, part(y, 0, 3)), 3, 2), "slice slice update_slice"),
    (lambda x, y: put(put(x, 1, part(y, 0, 3)), 1, part(y, 2, 3)), "slice update_slice"),
    (lambda x, y: put(x, 2, part(x, 2, 3)), ""),
    (lambda x, y: take(x, s.Iota(8)()), ""),
    (lambda x, y: take(x, 7 - s.Iota(3)() * 2), "slice"),
    (lambda x, y: take(x, constant([-3, -2, -1])), "slice"),
    (lambda x, y: take(x, constant([-1, 0, 1])), "gather"),
    (lambda x, y: take(x, s.Iota(9)()), "gather iota", IndexError),
    (lambda x, y: take(x, constant(-1)), "reshape slice"),
    (lambda x, y: Gather((1,))(s.reshape(x, (2, 4)), s.Iota(4)()), "reshape transpose"),
]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[1])
def test_rule(row):
    build, left, *errors = row
    assert work(rewritten(simplify, build, AWKWARD, ORDINARY, may_raise=(*errors,))) == left


def test_symbolic_views_cancel():
    def build(x):
        (n,) = x.shape
        joined = s.concatenate([e.sin(x), s.flip(s.flip(x, 0), 0)], 0)
        return take(part(joined, n, n), s.Iota(n)())

    assert work(rewritten(simplify, build, AWKWARD, symbolic=True)) == ""


def test_a_size_that_folds_makes_shapes_constant():
    graph = graph_of(lambda x: part(x, 0, as_size(e.Extent()(constant(1) + 2))), AWKWARD)
    assert simplify(graph).results[0].shape == (3,)


def test_a_large_array_is_not_read_from_before_an_update():
    graph = rewritten(simplify, lambda x: part(put(x, 0, -part(x, 0, 1)), 5, 1), np.arange(99.0))
    assert "update_slice" in work(graph)


def counted(step, initial, rounds):
    def body(carries):
        return [carries[1] > 1, carries[1] - 1, *step(*carries[2:])]

    return while_loop(body, [rounds > 0, rounds, *initial])[2:]


def only(graph, name):
    (node,) = (node for node in graph.walk() if node.op.name == name)
    return node


def test_a_constant_choice_takes_its_branch():
    def build(x):
        return cond(constant(1) > 2, lambda: [take(x, constant(99))], lambda: [total(x)])

    assert work(rewritten(simplify, build, ORDINARY)) == "reduce reshape"


def test_a_branch_keeps_only_what_differs_and_is_used():
    def build(x, y):
        made = cond(total(x) > 0, lambda: [x, e.sin(x), e.cos(y)], lambda: [x, -x, y])
        return made[:2]

    branch = only(rewritten(simplify, build, ORDINARY, AWKWARD), "cond")
    assert (len(branch.inputs), len(branch.types)) == (2, 1)


def test_dead_carries_go_through_nested_loops():
    def build(x):
        def inner(a, b):
            return counted(lambda a, b: [e.sin(a), e.cos(b) + a], [a, b], constant(2))

        return counted(inner, [x, -x], constant(3))[:1]

    assert "cos" not in work(rewritten(simplify, build, ORDINARY, symbolic=True))


def test_a_carry_that_feeds_a_live_one_stays():
    def build(x):
        return counted(lambda a, b, c: [b, c, e.cos(c)], [x, -x, x * x], constant(5))[:1]

    assert "cos" in work(rewritten(simplify, build, ORDINARY))


def test_invariant_work_leaves_a_loop_with_the_carry_that_never_changes():
    def build(x, y):
        return counted(lambda a, b: [a * e.exp(b), b], [x, y], constant(3))

    loop = only(rewritten(simplify, build, ORDINARY, AWKWARD), "while")
    assert "exp" not in work(loop.op.body)
    assert len(loop.types) == 3


def test_work_that_can_fail_stays_in_a_loop_that_never_runs():
    def build(x, rounds):
        return counted(lambda a: [a + take(x, rounds + 99)], [x], rounds)

    rewritten(simplify, build, ORDINARY, np.array(0))


def test_a_table_of_all_pairs_is_not_hoisted():
    def build(x):
        return counted(lambda a: [reduce(outer(x, x) * outer(a, a), "add", [0])], [x], constant(2))

    graph = rewritten(simplify, build, ORDINARY, symbolic=True)
    assert all(node.op.name != "multiply" for node in graph.nodes)


def test_a_sweep_forwards_rows_that_it_only_copies():
    def build(x, y):
        return map_rows(lambda rows: [rows[0], total(y)], [x], x.shape[0])

    assert "map" not in work(rewritten(simplify, build, AWKWARD, ORDINARY, symbolic=True))


@pytest.mark.parametrize("length", [0, 1])
def test_a_short_scan_is_no_loop(length):
    def build(x, y):
        return scan(lambda carry, row: [carry[0] + row[0], -carry[0]], [y], [x], length)

    assert "scan" not in work(rewritten(simplify, build, ORDINARY[:length], ORDINARY))


def test_loops_that_repeat_each_other_become_one():
    def build(x):
        (alone,) = counted(lambda a: [e.sin(a)], [x], constant(3))
        return [alone, counted(lambda a, b: [e.sin(a), a * b], [x, x], constant(3))[1]]

    names = work(rewritten(simplify, build, ORDINARY)).split()
    assert names.count("while") == names.count("sin") == 1


def test_loops_that_end_at_different_times_stay_apart():
    def build(x):
        def until(limit):
            return while_loop(lambda c: [total(c[1]) < limit, c[1] * 2], [total(x) > 0, x])[1]

        return [until(10), until(1000)]

    rewritten(simplify, build, ORDINARY)


def test_an_effect_stays_in_its_loop(capsys):
    def build(x):
        say = Print(("hello\n",), (), (), "stdout")
        return counted(lambda token: [say(token)], [constant(True, FLAG.dtype)], constant(3))

    interpret(lower(graph_of(build, ORDINARY)), ORDINARY)
    assert capsys.readouterr().out == "hello\n" * 3


def test_deep_nesting_takes_no_exponential_time():
    def build(x, depth=25):
        if not depth:
            return [e.sin(x)]
        return scan(lambda c, _: build(c[0] * e.exp(first(c[0])), depth - 1), [x], [], 2)

    assert work(lower(graph_of(build, ORDINARY))).count("scan") == 25


@pytest.mark.parametrize("steps", [2_500, pytest.param(50_000, marks=pytest.mark.slow)])
def test_a_long_chain(steps):
    def build(x):
        for _ in range(steps):
            x = e.sin(x) * 1
        return x + e.convert(from_size(x.shape[0]), FLOAT64)

    graph = graph_of(build, ORDINARY)
    lowered = lower(graph)
    assert len(lowered) == steps + 2
    assert_same(graph, lowered, ORDINARY)


PROGRAMS = programs(random=25)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_keep_their_values(name, symbolic):
    arrays = ORDINARY[:3], ORDINARY[3:6]
    graph = graph_of(PROGRAMS[name], *arrays, symbolic=symbolic)
    assert_same(graph, simplify(graph), *arrays, rtol=1e-11)
    assert_same(graph, lower(graph), *arrays, rtol=1e-11)


@pytest.mark.parametrize("name", programs(random=8))
def test_programs_keep_their_derivatives(name):
    arrays = ORDINARY[:3], ORDINARY[3:6]
    graph = graph_of(PROGRAMS[name], *arrays, symbolic=True)
    expected, actual = gradient_of(graph), gradient_of(simplify(graph))
    assert_same(expected, actual, *arrays, rtol=1e-10)
    assert_same(expected, lower(actual), *arrays, rtol=1e-10)


def random_view(rng, pool):
    x, other = rng.choice(pool), rng.choice(pool)
    axis = int(rng.integers(x.rank))
    size, step = x.shape[axis], int(rng.choice([1, 1, 2, -1, -2]))
    start = int(rng.integers(size))
    count = int(rng.integers(1, len(range(start, size if step > 0 else -1, step)) + 1))
    window = s.Slice(
        s.with_item((0,) * x.rank, axis, start),
        s.with_item((1,) * x.rank, axis, step),
        s.with_item(x.shape, axis, count),
    )
    choices = [
        lambda: window(x),
        lambda: window(x),
        lambda: s.UpdateSlice(window.starts, window.steps)(x, rng.choice([-window(x), window(x)])),
        lambda: s.Transpose(tuple(map(int, rng.permutation(x.rank))))(x),
        lambda: s.Reshape(tuple(map(int, rng.permutation(x.shape))))(x),
        lambda: s.Broadcast(tuple(2 if size == 1 else size for size in x.shape))(x),
        lambda: s.Concatenate(axis)(x, -window(x), x),
        lambda: Gather((axis,))(x, s.Iota(count)() * step + (start - size * int(rng.integers(2)))),
        lambda: x * (other if other.shape == x.shape else s.full(x.shape, 1, FLOAT64)),
    ]
    return rng.choice(choices)()


@pytest.mark.parametrize("seed", range(100))
def test_random_views_keep_every_bit(seed):
    def build(x):
        rng, pool = np.random.default_rng(seed), [x, constant(AWKWARD.reshape(2, 1, 4))]
        for _ in range(14):
            pool.append(random_view(rng, pool[-3:]))
        return pool[-6:]

    for transform in (simplify, lower):
        rewritten(transform, build, np.arange(12.0).reshape(3, 1, 4))
