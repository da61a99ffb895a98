"""Variables, against the same body run undecorated on variables of its own."""

import copy
import gc
import os
import pickle
import threading
import weakref

import numpy as np
import pytest
from support.oracle import assert_same

import traceonce as to

X = np.array([1.0, -2.0, 3.0])


def interpreted(fn):
    return to.function(fn, jit_compile=False, strict=True)


def program_order(v, n, x):
    before = v * 1
    v.assign(x)
    between = v[1:]
    v.assign_add(v).assign_sub(1)
    return before, between, v + 0, n.assign_add(2) * 1


def as_an_array(v, n, x):
    ufuncs = np.exp(v), x * v, 2**v, -v, abs(v), v > 1, v @ x, x @ v, divmod(v, 2), n & 1
    functions = np.stack([v, x]), np.where(x > 0, v, n), np.sum(v), np.add.reduce(v)
    members = v.T, v.mean(), v.astype(np.float32), v.reshape(3, 1), v.numpy(), n.numpy()
    return ufuncs, functions, members, x[n], v[n], v[x > 0], [*v], len(v), v.shape, v.ndim


def in_place(v, n, x):
    v += x
    v[n] = 7
    v[x > 0] = v[0] * 2
    np.multiply(v, x, out=v)
    np.add.at(v, [0, 0], 1.0)
    n += 1
    n %= 3


def in_branches(v, n, x):
    chosen = to.cond(n % 2 == 0, lambda: v.assign_add(x), lambda: v.assign(v * x) + 1) * 1
    n.assign_add(1)
    return chosen


def in_a_while_loop(v, n, x):
    def body(i, held):
        held.assign(held * 0.5 + x)
        return i + 1, held

    return to.while_loop(lambda i, _: i < n.assign_add(-1) + 4, body, (0, v))[0] + n.assign(1)


def as_a_carry(v, n, x):
    return to.scan(lambda carry, row: (carry * row, v.assign_add(1).sum()), v, x)


def in_a_map(v, n, x):
    return to.vectorized_map(lambda row: v.assign(v * 0.5 + row).sum() * n.assign_add(1), x)


def in_effects(v, n, x):
    seen = to.numpy_function(np.cumsum, [v.assign_add(x)], x)
    rounds = to.scan(lambda count, _: (count + 1.0, None), x[0], length=n.assign_add(1))[0]
    return seen, rounds, to.cond(n, lambda: x, lambda: -x)


def in_callbacks_that_close_over_it(v, n, x):
    owner = to.Module()
    owner.held = [v]
    before = to.numpy_function(lambda: v * 1, (), x)
    v.assign_add(x)

    def body(total, _):
        seen = to.numpy_function(n.numpy, (), np.int64)
        n.assign_add(1)
        return total * 10 + seen, None

    after = to.numpy_function(lambda: owner.variables[0], (), x)
    return before, after, to.scan(body, np.int64(0), length=3)[0]


def mapped_over(v, n, x):
    return to.vectorized_map(lambda row: row * n, v), to.vmap(np.multiply)(v, x)


def with_a_variable_of_its_own(v, n, x):
    total = to.Variable(np.ones(3))
    total.assign_add(v * x)

    def step(carry, row):
        return carry + to.Variable(1.0).assign_add(row), None

    return total * to.scan(step, 0.0, x)[0]


BODIES = [
    program_order,
    as_an_array,
    in_place,
    in_branches,
    in_a_while_loop,
    as_a_carry,
    in_a_map,
    in_effects,
    in_callbacks_that_close_over_it,
    mapped_over,
    with_a_variable_of_its_own,
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("compiled", [False, True])
def test_decorating_changes_neither_results_nor_variables(body, compiled):
    plain, traced = ([to.Variable([1.0, 2.0, 3.0]), to.Variable(1)] for _ in range(2))
    function = to.function(lambda x: body(*traced, x), jit_compile=compiled)
    for _ in range(3):
        assert_same(function(X), body(*plain, X))
        assert_same([each.numpy() for each in traced], [each.numpy() for each in plain])
    assert function.trace_count == 1


def test_printing_shows_the_value_of_that_moment(capsys):
    n = to.Variable(0)
    count = interpreted(lambda: to.print(n.assign_add(1)))
    count()
    count()
    assert capsys.readouterr().out == "1\n2\n"


def test_a_map_that_assigns_runs_in_order():
    total = to.Variable(0.0)
    sums = to.vectorized_map(lambda row: total.assign_add(row), X)
    assert_same(sums, np.cumsum(X))
    with pytest.raises(to.TraceError, match="in order"):
        to.vectorized_map(total.assign_add, X, fallback_to_while_loop=False)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "float16", "float32", "complex128"])
def test_any_dtype_is_kept(dtype):
    v = to.Variable([0, 1], dtype=dtype)
    interpreted(lambda: v.assign(v[::-1]))()
    assert_same(v.numpy(), np.array([1, 0], dtype))
    assert v.trainable == (np.dtype(dtype).kind in "fc")


def test_nothing_aliases_a_variable():
    source = np.zeros(2)
    v = to.Variable(source)
    source += 1
    result = to.function(lambda x: v.assign(x))(source)
    assert type(result) is np.ndarray
    for array in (source, result, v.numpy()):
        array += 5
    assert_same(v.numpy(), np.ones(2))


def test_variables_as_arguments_are_told_apart():
    bump = interpreted(lambda first, second: first.assign_add(1) * 1 + second)
    a, b = to.Variable(0.0), to.Variable(0.0)
    assert [bump(a, b), bump(b, a), bump(a, a), bump(a, b)] == [1, 2, 4, 4]


def test_a_signature_takes_a_variable_for_an_array():
    @to.function(input_signature=[to.TensorSpec([None], np.float64)], jit_compile=False)
    def double(x):
        x *= 2

    v = to.Variable(X)
    double(v)
    interpreted(lambda: double(v))()
    assert_same(v.numpy(), 4 * X)


def test_a_failed_call_changes_nothing():
    v, n = to.Variable(X), to.Variable(0)

    @to.function
    def step(index):
        v.assign_add(1)
        n.assign_add(1)
        return v[index]

    with pytest.raises(IndexError):
        step(np.int64(5))
    assert_same((v.numpy(), n.numpy()), (X, np.int64(0)))
    assert step(np.int64(0)) == 2


def write_to_a_view(v):
    v[1:][0] = 1.0


@pytest.mark.parametrize("decorate", [lambda fn: fn, interpreted])
@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        (lambda v: v.assign(np.ones(2)), ValueError, r"shape \(2,\).*'w'.*shape \(3,\)"),
        (lambda v: v.assign(1), ValueError, r"shape \(\)"),
        (lambda v: v.assign(v * 0.5), TypeError, "dtype float64.*dtype uint8"),
        (lambda v: v.assign_add(np.ones((2, 3), np.uint8)), ValueError, "broadcast"),
        (lambda v: v.assign_add(300), OverflowError, "300"),
        (write_to_a_view, ValueError, "read-only"),
        (lambda v: to.Variable([None]), TypeError, "object"),
    ],
)
def test_bad_input_names_its_cause(decorate, body, error, words):
    v = to.Variable([1, 2, 3], name="w", dtype=np.uint8)
    with pytest.raises(error, match=words):
        decorate(body)(v)
    assert v.numpy().tolist() == [1, 2, 3]


def test_a_callback_cannot_assign_behind_the_function():
    n = to.Variable(0)
    with pytest.raises(to.TraceError, match="callback assigns"):
        interpreted(lambda: (n.assign(1), to.numpy_function(lambda: n.assign(2), (), None)))()
    assert n.numpy() == 0


def test_an_open_size_is_checked_when_it_runs():
    v = to.Variable(X)
    assign = to.function(v.assign, input_signature=[to.TensorSpec([None], np.float64)])
    assign(2 * X)
    with pytest.raises(ValueError, match="must have its shape"):
        assign(np.ones(1))
    assert_same(v.numpy(), 2 * X)


class Lazy:
    def __init__(self):
        self.total, self.slots = None, []

    def from_data(self, x):
        if self.total is None:
            self.total = to.Variable(x * 2)
        return self.total.assign_add(x) * 1

    def in_a_list(self, x):
        if not self.slots:
            self.slots.append(to.Variable(np.zeros(x.shape)))
        return self.slots[0].assign_add(x) * 1

    def assigned_once(self, x):
        if self.total is None:
            self.total = to.Variable(np.zeros(3))
            self.total.assign(x * 10)
        return self.total.assign_add(1) * 1

    def in_a_loop(self, x):
        def row(number):
            if self.total is None:
                self.total = to.Variable(0.0)
            return self.total.assign_add(number)

        return to.vectorized_map(row, x)

    def every_time(self, x):
        self.total = to.Variable(np.ones(3))
        return self.total.assign_add(x) * 1


@pytest.mark.parametrize(
    ("method", "traces"),
    [("from_data", 1), ("in_a_list", 1), ("assigned_once", 2), ("in_a_loop", 2), ("every_time", 3)],
)
def test_variables_that_the_body_makes(method, traces):
    plain, function = getattr(Lazy(), method), interpreted(getattr(Lazy(), method))
    for scale in (1, 2, 3):
        assert_same(function(scale * X), plain(scale * X))
    assert function.trace_count == traces


def test_a_variable_that_cannot_be_made_is_refused():
    with pytest.raises(to.TraceError, match="not known until"):
        to.vectorized_map(lambda row: to.Variable(row) * 1, X, fallback_to_while_loop=False)
    with pytest.raises(to.TraceError, match="does not outlive"):
        interpreted(lambda x: to.Variable(x) * 1)(X)


def test_threads_lose_no_update_and_see_no_half_of_one():
    a, b, torn = to.Variable(np.zeros(20_000)), to.Variable(np.zeros(20_000)), []
    forward = to.function(lambda: (a.assign_add(1)[0], b.assign_sub(1)[0]))
    backward = to.function(lambda: (b.assign_add(2)[0], a.assign_sub(2)[0]))
    total = to.function(lambda: np.abs(a + b).sum())
    count = to.Variable(0)

    def work(step):
        for _ in range(200):
            step()
            count.assign_add(1)
            torn.append(total())

    threads = [threading.Thread(target=work, args=[each]) for each in [forward, backward] * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (a[0], b[-1], count.numpy(), any(torn)) == (-400, 400, 800, False)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_does_not_wait_for_a_thread_that_it_lacks():
    v, inside, leave = to.Variable(0), threading.Event(), threading.Event()

    @interpreted
    def slow():
        v.assign_add(1)
        to.numpy_function(lambda: (inside.set(), leave.wait()), (), None)

    thread = threading.Thread(target=slow)
    thread.start()
    inside.wait()
    if not (child := os.fork()):
        os._exit(int(v.assign_add(7)))
    leave.set()
    thread.join()
    assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), int(v)) == (7, 1)


def test_traces_let_go_of_variables_whose_owner_has_gone():
    read = interpreted(lambda owner: owner.total * 1)
    references = []
    for _ in range(3):
        owner = Lazy()
        owner.total = to.Variable(X)
        references.append(weakref.ref(owner.total))
        gc.collect()
        read(owner)
    gc.collect()
    assert [each() is None for each in references] == [True, True, False]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_a_copy_is_a_variable_of_its_own(clone):
    v = to.Variable(X, trainable=False, name="w")
    other = clone(v).assign_add(1)
    assert_same((v.numpy(), other.numpy(), other.name, other.trainable), (X, X + 1, "w", False))
