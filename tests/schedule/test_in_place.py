"""Arguments that a function writes to are changed where they lie."""

import tracemalloc

import numpy as np
import pytest
from support.node_programs import prepared

import traceonce as to
from traceonce._schedule.in_place import write_in_place


def leapfrog(x, v, n):
    v -= 0.1 * x
    x += 0.1 * v


def one_element(x, v, n):
    x[n] = v[0]
    return x


def shifted(x, v, n):
    x[1:] += x[:-1]
    v[...] = v[::-1]


def keeps_the_old(x, v, n):
    old = x.copy()
    x *= 2
    x[0] = 7
    return old + x


def exchanged(x, v, n):
    held = v.copy()
    held[0] = 1
    v[...] = x
    x[...] = held


def swapping_loop(x, v, n):
    for _ in range(n):
        v[1:-1] = 0.5 * (x[2:] + x[:-2])
        x, v = v, x


def swapping_until_settled(x, v, n):
    new, old = v, x
    for step in range(100):
        new[1:-1] = 0.5 * (old[2:] + old[:-2])
        if step == n:
            break
        old, new = new, old
    return old


def rotating(x, v, n):
    a, b, c = x, v, x + v
    for _ in range(n):
        c[1:] = 0.5 * (a[1:] - b[:-1])
        a, b, c = b, c, a
    return c


def swapping_carries(x, v, n):
    def body(i, a, b):
        a = a.copy()
        a[0] += b[1]
        return i + 1, b, a

    _, x[...], v[...] = to.while_loop(lambda i, a, b: i < n, body, (0, x.copy(), v.copy()))


def in_a_branch(x, v, n):
    if n % 2:
        x[2] = 5
    else:
        x += v


def equal_contents(x, v, n):
    x += 1
    v[...] = x


def recurrence(x, v, n):
    for i in range(1, len(x)):
        x[i] += 0.5 * x[i - 1]
    return x.sum()


def small_counts(x, v, n):
    counts, before, late = np.zeros(5), np.zeros(5), 0.0
    for value in x:
        before, at = counts.copy(), int(abs(value) * 7) % 5
        counts[at] += value
        counts[at - 1] = before[at]
        late += before[at - 1]
    return counts + before + late


PROGRAMS = [
    leapfrog,
    one_element,
    shifted,
    keeps_the_old,
    exchanged,
    swapping_loop,
    swapping_until_settled,
    rotating,
    swapping_carries,
    in_a_branch,
    equal_contents,
    recurrence,
    small_counts,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_numpy(program):
    compiled = to.function(program)
    for size, n, stride in [(70, 3, 1), (71, 40, 1), (300, 41, 1), (300, 42, 1), (90, 43, 2)]:
        ours = np.random.default_rng(size).normal(size=(2, size * stride))
        theirs = ours.copy()
        got = compiled(ours[0, ::stride], ours[1, ::stride], np.int64(n))
        expected = program(theirs[0, ::stride], theirs[1, ::stride], np.int64(n))
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, atol=1e-14)
        if expected is not None:
            np.testing.assert_allclose(got, expected, rtol=1e-12)
            assert not np.shares_memory(got, ours)


def with_an_element_set(x):
    y = x.copy()
    y[3] = 0
    return y


@pytest.mark.parametrize(
    ("new_contents", "names"),
    [
        (lambda x: x * 2, ["multiply", "update_slice"]),
        (with_an_element_set, ["update_slice"]),
    ],
)
def test_new_contents_become_one_update_of_the_parameter(new_contents, names):
    before = prepared(lambda other, x: (other, new_contents(x)), (100,), (100,))
    graph, parameters = write_in_place(before, {1: 1})
    assert parameters == (1,)
    assert [node.shape for node in graph.results] == [(100,), (100,), ()]
    assert graph.results[0].inputs[0] is graph.parameters[1]
    assert [node.op.name for node in graph.nodes if node.shape == (100,)] == names


@pytest.mark.parametrize(
    ("fn", "shape"), [(lambda x: x * 2, (4,)), (lambda x: x.astype(np.float32), (100,))]
)
def test_a_small_or_retyped_argument_is_left_to_be_copied(fn, shape):
    graph = prepared(fn, shape)
    assert write_in_place(graph, {0: 0}) == (graph, ())


def test_no_copy_of_the_argument_is_made():
    compiled, x, v = to.function(leapfrog), np.ones(1 << 17), np.ones(1 << 17)
    compiled(x, v, 0)
    tracemalloc.start()
    compiled(x, v, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


@pytest.mark.parametrize("rows", [3, 1000])
def test_a_wrong_reshape_fails_before_anything_is_written_to_the_smaller_result(rows):
    def program(x, y):
        joined = np.concatenate([x, x[::-1]]).T.reshape(len(y))
        joined[1::2] = 0.5
        return joined

    specs = [to.TensorSpec((None, 5), np.float64), to.TensorSpec((None,), np.float64)]
    function, x = to.function(program, input_signature=specs), np.ones((rows, 5))
    with pytest.raises(ValueError, match="cannot reshape"):
        function(x, np.ones(3))
    np.testing.assert_array_equal(function(x, y := np.ones(10 * rows)), program(x, y))
