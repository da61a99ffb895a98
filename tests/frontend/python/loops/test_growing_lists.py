"""Lists whose length a traced loop changes."""

import numpy as np
import pytest
from support.oracle import MODES, agree_on, assert_same
from support.slices import slice_of

import traceonce as to

CALLS = [(np.random.default_rng(n).normal(size=n),) for n in (5, 5, 40)]
VECTOR = [to.TensorSpec((None,), np.float64)]


def halvings(x):
    norms = [x @ x]
    while norms[-1] > 1e-3:
        x = np.sin(x) / 2
        norms.append(x @ x + norms[0] * 1e-9)
    return np.array(norms)


def states(x):
    path = [x]
    while np.abs(path[-1]).max() > 0.01:
        path.append(np.tanh(path[-1]) * 0.6)
    return np.array(path)


def whole_list_in_each_iteration(x):
    terms = [x[0]]
    while len(terms) < 4 or abs(terms[-1]) > 0.3:
        terms.append(np.sin(np.array(terms) * x[1]).mean() / len(terms))
    return np.array(terms)


def nested_and_conditional(x):
    found = [x[0]]
    for a in x:
        for b in x:
            if a < b:
                while b - a > 0.5:
                    b = (a + b) / 2
                    found.append(b * found[len(found) // 2] / 9 + a)
    return np.array(found)


def stack(x):
    rising = [x[0]]
    for value in x:
        while len(rising) > 1 and rising[-1] > value:
            value = value + rising.pop() ** 2 / 100
        rising.append(value)
    return np.array(rising)


def queue(x):
    waiting, done = [abs(x[0]) + 2], []
    while waiting:
        size = waiting.pop(0)
        done.append(size * x[1])
        if size > 0.4:
            waiting.append(size / 2)
            waiting.append(size / 3)
    return np.array(done)


def pushes_more_than_it_keeps(x):
    kept = []
    for value in x:
        kept.append(value)
        kept.append(value * value)
        kept[-2] = kept[-2] * kept[-1]
        kept.pop()
    return np.array(kept)


def counted(x):
    path = [x[0]]
    for a in x:
        for b in x[:12]:
            path.append(np.sin(path[-1] if a > b else path[0]) * b)
    return np.array(path)


def rows_written_in_place(x):
    table = [[x[0]] * len(x)]
    while abs(table[-1][-1]) > 0.01 or len(table) < 3:
        table.append([x[0] * 0] * len(x))
        for j in range(len(x)):
            table[-1][j] = table[-2][j - 1] * np.sin(x[j]) / 3
    return np.array(table)


def complex_items(x):
    orbit = [x[0] + 1j * x[1]]
    while abs(orbit[-1]) > 0.01:
        orbit.append(orbit[-1] * (0.3 + 0.1j * np.sin(x[2])))
    return np.array(orbit).real


def items_widen(x):
    found = [0]
    for value in x:
        if value > 0:
            found.append(found[-1] + value)
    return np.array(found) * 1.0


def loop_in_a_branch(x):
    pairs = [(x[0], x)]
    if x[1] < 1:
        while abs(pairs[-1][0]) > 0.01:
            pairs.append((pairs[-1][0] / 2, np.sin(pairs[-1][1])))
    return np.array([a * b for a, b in pairs])


SMOOTH = [
    loop_in_a_branch,
    halvings,
    states,
    whole_list_in_each_iteration,
    nested_and_conditional,
    stack,
    queue,
    pushes_more_than_it_keeps,
    counted,
    rows_written_in_place,
    complex_items,
    items_widen,
]


def by_name(fn):
    return fn.__name__


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def ops_of(program):
    graph = to.function(program).get_concrete_function(*VECTOR).graph
    return [node.op.name for node in graph.walk()]


@pytest.mark.parametrize("program", SMOOTH, ids=by_name)
def test_agrees_with_python(program):
    agree_on(program, CALLS, open_sizes=True)


@pytest.mark.parametrize("program", slice_of(SMOOTH, 3), ids=by_name)
def test_derivatives_and_maps(program, tmp_path):
    def loss(x):
        return np.sum(np.cos(program(x)))

    def transformed(x, batch):
        along = to.jvp(loaded, (x,), (np.ones_like(x),))[1]
        return to.grad(loaded)(x), along, to.vectorized_map(loaded, batch)

    to.save({"loss": to.function(loss, input_signature=VECTOR)}, path := tmp_path / "loss.tonce")
    loaded, (x,) = to.load(path).loss, CALLS[0]
    slopes = np.array([(loss(x + step) - loss(x - step)) / 2e-6 for step in np.eye(5) * 1e-6])
    batch = np.stack([x, -x, x / 2])
    expected = slopes, slopes.sum(), np.array([loss(row) for row in batch])
    for mode in MODES:
        found = to.function(transformed, jit_compile=mode == "compiled")(x, batch)
        assert_same(found, expected, 1e-6, 1e-6)


@pytest.mark.parametrize(
    "program", [slow(halvings), slow(states), whole_list_in_each_iteration], ids=by_name
)
def test_second_derivatives(program):
    def loss(x):
        return np.sum(np.cos(program(x)))

    (x,), steps = CALLS[0], np.eye(5) * 1e-4
    expected = sum(loss(x + step) - 2 * loss(x) + loss(x - step) for step in steps) / 1e-8
    twice_reversed = to.grad(lambda x, step: to.grad(loss)(x) @ step)
    found = [
        to.laplacian(loss)(x),
        np.trace(to.hessian(loss)(x)),
        sum(twice_reversed(x, step) @ step for step in np.eye(5)),
    ]
    np.testing.assert_allclose(found, expected, 1e-4)


@pytest.mark.parametrize("mode", ["compiled", slow("interpreted")])
def test_effects_happen_once(mode, capsys):
    calls = []

    def following(value):
        calls.append(value)
        return value * 0.999

    def program(x):
        path = [x[0] * 0 + 1]
        if x[0] < 9:
            while path[-1] > 0.005:
                path.append(to.numpy_function(following, [path[-1]], to.TensorSpec((), np.float64)))
                if path[len(path) // 2] > 0:
                    to.print("step")
        return np.array(path)

    path = to.function(program, jit_compile=mode == "compiled")(*CALLS[0])
    np.testing.assert_allclose(path, 0.999 ** np.arange(5297))
    assert len(calls) == capsys.readouterr().out.count("step") == 5296


def test_one_iteration_may_append_any_number():
    def program(x):
        found = []
        while len(found) < 10:
            for i in range(int(abs(x[0]) * 0 + 300_000)):
                found.append(i + len(found) + (found[i // 2] if i else 0))
        return np.array(found)

    agree_on(program, CALLS[:1], modes=["compiled"])


def test_strings():
    def program(words):
        return np.array([word for word in words if len(word) > 1], object)

    agree_on(program, [(np.array([b"a", b"bc", b"def"] * 99, object),)], open_sizes=True)


def test_the_loop_runs_once():
    assert ops_of(halvings).count("while") == 1


def test_a_count_that_follows_from_the_sizes_needs_no_buffer():
    assert not any("buffer" in name for name in ops_of(counted))


def positions(x):
    return np.array([i for i in range(len(x)) if x[i] > 0])


def points(x):
    found = []
    for i in range(len(x)):
        if x[i] > 0:
            found.append((i, x[i]))
    return {"points": np.asarray(found)}


def typed_positions(x):
    return np.asarray(positions(x), int), positions(x).astype(int, copy=False)


@pytest.mark.parametrize("program", [positions, points, typed_positions])
def test_the_array_of_an_empty_list_is_numpys(program, tmp_path):
    compiled, x = to.function(program, strict=True), np.arange(20.0)
    for each in (-x, x, -x):
        assert_same(compiled(each), program(each))
    assert compiled.trace_count == 1
    to.save(compiled, tmp_path / "saved.tonce")
    assert_same(to.load(tmp_path / "saved.tonce")(x), program(x))


def test_a_loop_over_a_long_list_of_arrays_stays_a_loop():
    def chain(x, matrices):
        for k in range(len(matrices)):
            x = np.tanh(np.linalg.inv(matrices[k]) @ x)
        return x

    compiled = to.function(chain, strict=True)
    matrices = list(np.random.default_rng(0).normal(size=(60, 5, 5)) + 3 * np.eye(5))
    assert_same(compiled(np.ones(5), matrices), chain(np.ones(5), matrices))
    assert "unrolled" not in compiled.explain()
