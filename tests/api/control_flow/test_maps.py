"""Maps against the Python loop."""

import random

import numpy as np
import pytest
from support.oracle import assert_same
from support.python_control import Python, agree_with_python, compiled_and_interpreted

import traceonce as to

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(5, 4))
MATRIX = RNG.normal(size=(4, 4))
OPEN = [to.TensorSpec([None, None], np.float64)]


def nests(c, x):
    return c.vectorized_map(lambda p: {"s": p[0].sum() * p[1], "k": (3, None)}, (x, x[:, 0]))


def nested_maps(c, x):
    return c.map_fn(lambda a: c.map_fn(lambda b: np.abs(a - b).max(), x), x)


def masks(c, x):
    return c.vectorized_map(lambda row: row[row >= row.mean()].mean(), x)


def equal_sizes_from_data(c, x):
    return c.vectorized_map(lambda row: row[row < row.max()], x)


def writes_its_row(c, x):
    def center(row):
        row -= row.mean()
        return row[0]

    return c.vectorized_map(center, x[::-1, 1:])


def writes_its_row_in_a_branch(c, x):
    def flip(row):
        chosen = c.cond(row[0] > 0, lambda: row, lambda: row + 1)
        chosen *= -1
        return chosen

    return c.vectorized_map(flip, x)


def reads_rows_that_it_wrote(c, x):
    def accumulate(pair):
        row, i = pair
        row += x[i - 1]

    return c.vectorized_map(accumulate, (x, np.cumsum(np.ones_like(x[:, 0], int)) - 1))


def rows_overlap(c, x):
    def accumulate(pair):
        pair[1][...] += pair[0]

    return c.vectorized_map(accumulate, (x[:-1], x[1:]))


def writes_outside(c, x):
    total = np.zeros_like(x[0])

    def add(row):
        total[...] += row
        return total

    return c.vectorized_map(add, x), total


PROGRAMS = [
    *(nests, nested_maps, masks, equal_sizes_from_data, writes_its_row, writes_its_row_in_a_branch),
    *(reads_rows_that_it_wrote, rows_overlap, writes_outside),
]


@pytest.mark.parametrize("signature", [None, OPEN], ids=["fixed", "open"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_the_loop(program, signature):
    others = [(ROWS[:2, :3].copy(),)] if signature else []
    agree_with_python(program, (ROWS,), *others, input_signature=signature)


def random_body(rng, depth):
    """A function from `c` and a row to a row."""
    shift, position = rng.uniform(-0.5, 0.5), rng.randrange(4)

    def masked_write(c, x):
        x = x.copy()
        x[x < shift] *= -0.5
        return x

    if not depth:
        return rng.choice([
            lambda c, x: np.sin(x + shift),
            lambda c, x: np.tanh(x @ MATRIX),
            lambda c, x: x[::-1] * x[position] / (1 + x * x),
            lambda c, x: x - x[x > shift].sum() / 4,
            lambda c, x: np.sort(x) + x[np.argmax(x)] * shift,
            masked_write,
        ])  # fmt: skip
    first, second = (random_body(rng, rng.randrange(depth)) for _ in range(2))

    def loop(c, x):
        def goes_on(i, y):
            return (i < 3) & (y[position] > shift)

        return c.while_loop(goes_on, lambda i, y: (i + 1, first(c, y)), (0, second(c, x)))[1]

    def scan(c, x):
        last, ys = c.scan(lambda y, v: (first(c, y) + v / 4, y[position]), x, second(c, x))
        return last - ys

    return rng.choice([
        lambda c, x: first(c, second(c, x)),
        lambda c, x: c.cond(x[position] > shift, lambda: first(c, x), lambda: second(c, x)),
        lambda c, x: c.vectorized_map(lambda v: first(c, x * v)[position], second(c, x)),
        loop,
        scan,
    ])  # fmt: skip


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 24))]
)
def test_a_random_body_equals_the_loop_on_any_number_of_threads(seed):
    body = random_body(random.Random(seed), 3)
    distinct = np.random.default_rng(seed).normal(size=(23, 4))
    expected = Python.vectorized_map(lambda row: body(Python, row), distinct)

    def mapped(threads, **options):
        return to.function(
            lambda x: to.map_fn(lambda row: body(to, row), x, parallel_iterations=threads),
            input_signature=[to.TensorSpec([None, 4], np.float64)] if seed % 2 else None,
            **options,
        )

    assert_same(mapped(None, jit_compile=False)(distinct), expected)
    for threads in (1, None):
        assert_same(mapped(threads)(np.tile(distinct, (100, 1))), np.tile(expected, (100, 1)))


def test_no_element_runs_a_branch_that_it_did_not_take():
    def program(c, x):
        def up(v):
            return c.while_loop(lambda v: v < 10, lambda v: v * 2, (v,))[0]

        return c.vectorized_map(lambda v: c.cond(v > 0, lambda: up(v), lambda: -up(-v)), x)

    agree_with_python(program, (np.array([2, -3, 0.5]),))


def test_vmap_over_the_last_axis_with_an_indexed_add():
    def bump(block):
        block[np.array([0])] += 1
        return block

    x = np.arange(24.0).reshape(2, 3, 4)
    wanted, given = x.copy(), x.copy()
    expected = np.stack([bump(wanted[..., k]) for k in range(4)])
    assert_same((to.vmap(bump, in_axes=-1)(given), given), (expected, wanted))


def test_a_map_in_a_loop():
    def total(x, t):
        return to.scan(lambda x, _: (to.map_fn(lambda v: v * t, x), None), x, length=3)[0].sum()

    x = np.array([1.0, 2.0, 3.0])
    assert to.jvp(total, (x, 2.0), (0 * x, 1.0)) == (48, 72)
    assert [to.jvp(total, (x, 2.0), (unit, 0.0))[1] for unit in np.eye(3)] == [8, 8, 8]


def test_vmap_axes():
    def affine(layer, x, scale):
        return {"y": layer["w"] @ x * scale + layer["b"], "x": x}

    layer = {"w": MATRIX, "b": ROWS.T}
    mapped = to.vmap(affine, in_axes=({"w": None, "b": 1}, 0), out_axes={"y": 1, "x": 0})
    expected = {"y": MATRIX @ ROWS.T * ROWS[:, 0] + ROWS.T, "x": ROWS}
    assert_same(mapped(layer, ROWS, scale=ROWS[:, 0]), expected)
    assert_same(to.vmap(to.vmap(np.multiply, (None, 0)), (0, None))(*ROWS[:2]), np.outer(*ROWS[:2]))


@pytest.mark.parametrize("signature", [None, OPEN], ids=["fixed", "open"])
def test_an_empty_map_has_the_right_type(signature):
    def body(row):
        endless = to.while_loop(lambda v: v > 0, lambda v: v + 1, (1.0,))[0]
        return row > 0, (row.max() + endless).astype(np.float32), row[row > 0]

    for mapped in compiled_and_interpreted(lambda x: to.map_fn(body, x), input_signature=signature):
        assert_same(mapped(ROWS[:0]), (ROWS[:0] > 0, np.zeros(0, np.float32), np.zeros((0, 0))))


BAD_INPUT = [
    (lambda x: to.map_fn(sum, (x, x[1:])), r"elems\[0\] .*\(5, 4\), elems\[1\] .*\(4, 4\)"),
    (lambda x: to.scan(lambda s, v: (s, v), 0, x, length=3), r"length is 3, xs .*\(5, 4\)"),
    (lambda x: to.map_fn(lambda r: {"p": r[r > 0]}, x), r"result\['p'\].*\(\d,\).*\(\d,\)"),
    (lambda x: to.map_fn(np.sin, x[0, 0]), "elems is a scalar"),
    (lambda x: to.map_fn(np.sin, ()), "no array"),
    (lambda x: to.map_fn(np.sin, x, parallel_iterations=0), "at least 1"),
    (lambda x: to.map_fn(np.sin, x, fn_output_signature=to.TensorSpec([3], float)), "declared"),
    (lambda x: to.vmap(np.sin, in_axes=2)(x), r"axis 2 of args\[0\]"),
    (lambda x: to.vmap(np.sin, in_axes=(0, 0))(x), "in_axes has"),
    (lambda x: to.vmap(np.sin, in_axes=None)(x), "names none"),
]


@pytest.mark.parametrize(("program", "message"), BAD_INPUT)
def test_bad_input(program, message):
    with pytest.raises(ValueError, match=message):
        to.function(program)(ROWS)


def test_open_leading_sizes_are_checked_when_the_function_runs():
    add = to.function(
        lambda a, b: to.map_fn(lambda p: p[0] + p[1], (a, b)), input_signature=OPEN * 2
    )
    with pytest.raises(ValueError, match=r"elems\[1\].*\(1, 4\).*\(5, 4\)"):
        add(ROWS, ROWS[:1])


def test_a_declared_dtype_is_the_results():
    assert to.map_fn(np.sum, ROWS, dtype=np.float32).dtype == np.float32
    with pytest.raises(TypeError, match="declared as int32"):
        to.map_fn(np.sum, ROWS, dtype=np.int32)


def test_a_bad_index_on_a_worker_names_its_line_and_the_next_call_works():
    table = np.arange(10.0)

    @to.function
    def chase(table, starts):
        def one(i):
            i = to.while_loop(lambda i: i % 3 != 0, lambda i: i + 1, (i,))[0]
            return table[i] * 2

        return to.vectorized_map(one, starts)

    good = np.arange(100_000) % 10
    for position in (0, 60_000, -1):
        bad = good.copy()
        bad[position] = 11
        with pytest.raises(IndexError, match=r"(?s)index 12 .*return table\[i\] \* 2"):
            chase(table, bad)
        np.testing.assert_array_equal(chase(table, good), -(-good // 3) * 6)


def stays_parallel(row):
    to.check(row < 100, "too large")
    row *= 2
    return row @ MATRIX


def test_checks_and_writes_to_the_row_leave_no_loop():
    x = ROWS.copy()
    assert_same(to.vectorized_map(stays_parallel, x, False), 2 * ROWS @ MATRIX)
    x[3, 1] = 100
    with pytest.raises(to.CheckError, match="too large"):
        to.vectorized_map(stays_parallel, x, False)


LOOPS = [
    (lambda row: to.cond(row[0] > 0, lambda: row, lambda: -row), "branch taken differs"),
    (lambda row: to.while_loop(lambda v: v < 3, lambda v: v + 1, (row[0],)), "rounds differs"),
    (lambda row: to.print(end=""), "in order: it prints"),
]


@pytest.mark.parametrize(("body", "reason"), LOOPS)
def test_says_what_stays_a_loop(body, reason):
    mapped = to.function(lambda x: to.vectorized_map(body, x))
    mapped(ROWS)
    assert reason in mapped.explain()
    with pytest.raises(to.TraceError, match=reason):
        to.vectorized_map(body, ROWS, fallback_to_while_loop=False)


def test_fresh_lambdas_reuse_work_and_are_never_stale():
    def scaled(weights, offset):
        return to.vectorized_map(lambda row: row * weights + offset, ROWS)

    weights = np.ones(4)
    scaled(weights, 0.25), scaled(weights, 0.5)
    traces = to.stats().traces
    scaled(weights, 0.5)
    assert to.stats().traces == traces
    compiles = to.stats().compiles
    for offset in (1.5, 2.5):
        weights += 1
        assert_same(scaled(weights, offset), ROWS * weights + offset)
        assert_same(scaled(-weights, offset), ROWS * -weights + offset)
    assert to.stats().compiles == compiles


def test_a_write_that_could_not_reach_its_array_is_refused():
    table = ROWS.copy()

    def double(row):
        row *= 2

    with pytest.raises(to.TraceError, match="writes to a row of elems"):
        to.function(lambda: to.map_fn(double, table), autograph=False, strict=True)()
    np.testing.assert_array_equal(table, ROWS)
