"""How a converted loop finds its carries, and how much of a nest is unrolled."""

import numpy as np
import pytest
from support.oracle import MODES, agree_on
from support.slices import slice_of

import traceonce as to
from traceonce._frontend.python.loops.staged_loop import StagedLoop

CALLS = [(np.random.default_rng(n).normal(size=n) + 0.5,) for n in (12, 12, 15, 30)]


def by_name(fn):
    return fn.__name__


@pytest.fixture
def body_runs(monkeypatch):
    """Each time that any loop's body is traced."""
    runs, trace_body = [], StagedLoop._iteration
    monkeypatch.setattr(StagedLoop, "_iteration", lambda *args: runs.append(1) or trace_body(*args))
    return runs


def conditional_append(x):
    found = []
    for a in x:
        for b in x:
            for c in x:
                if a < b < c:
                    found.append(a + b + c)
    return np.array(found)


def comprehensions(x):
    return np.array([[[[a * b - c * d for d in x] for c in x] for b in x] for a in x])


def totals_at_each_depth(x):
    outer = 0
    for a in x:
        middle = 0
        for b in x:
            inner, best = 0, None
            for c in x:
                inner += a * b * c
                if best is None or c > best:
                    best = c
            middle += inner * best
        outer += middle
    return outer


def writes_and_appends_arrays(x):
    sums, scaled, rows = np.zeros(len(x)), x * 2, []
    for a in x:
        for b in x:
            for k in range(len(x)):
                sums[k] += a * b
                scaled = scaled * 0.5
                if sums[k] > 0:
                    rows.append(scaled)
    return sums, np.array(rows)


@pytest.mark.parametrize(
    ("program", "most"),
    [
        (conditional_append, 12),
        (comprehensions, 14),
        (totals_at_each_depth, 13),
        (writes_and_appends_arrays, 22),
    ],
)
def test_runs_of_the_body_do_not_multiply_with_depth(program, most, body_runs):
    agree_on(program, CALLS[:1], modes=["compiled"])
    assert len(body_runs) <= most


def test_an_inner_loop_is_solved_again_when_its_inputs_change_type():
    def total(values, scale):
        result = 0
        for value in values:
            result += value * scale
        return result

    def program(x):
        narrow, scale, wide = x.astype(np.float32), 0.5, 0
        for value in narrow:
            wide += total(x, 1)
            scale = total(narrow, scale) / 99 + value
        return scale, wide

    agree_on(program, CALLS, rtol=1e-4)


def swaps(a, b):
    for i in range(10):
        if a[i] > 0:
            a, b = b, a
    return a, b


def swaps_and_writes(a, b):
    for i in range(len(a)):
        if a[i] > 0:
            if b[i] < 1:
                a, b = b, a
            a[i] -= b[i - 1]
    return a.sum() - b[0]


@pytest.mark.parametrize("program", slice_of([swaps, swaps_and_writes], 2), ids=by_name)
def test_a_conditional_swap_stays_one_loop(program):
    pairs = [np.random.default_rng(n).normal(size=(2, n)) for n in range(11, 18)]
    agree_on(program, [*map(tuple, pairs), (pairs[0][0], pairs[-1][0])])
    traced = to.function(program, jit_compile=False)
    for a, b in pairs:
        traced(a, b)
    assert traced.trace_count <= 2
    assert "unrolled" not in traced.explain()


def until_they_agree(x):
    total, count = 0.0, 0
    while True:
        old = total
        total += x
        count += 1
        if np.all(old == total):
            return count, total


def until_they_agree_on_a_traced_start(x):
    total, count, change = 0.0, 0, x[0] * 0 + 1
    while change > 0:
        old = total
        total += x
        count, change = count + 1, np.abs(total - old).max()
    return count, total


def remembers_the_number(x):
    total, seen = 1.0, 0
    for value in x:
        old = total
        total *= x
        seen += np.sum(old) + np.size(old) * value * 0
        total /= np.abs(total).max()
    return seen


def adds_under_a_condition(x):
    total, moved = 0.0, x[0] * 0
    for value in x:
        if value > 1:
            old = total
            total += value * x
            moved += np.abs(total - old).max()
    return total + x, moved


def adds_in_a_branch(x):
    total = 0.0
    if x[0] > 0.5:
        total += x
    old = total
    total += x * x
    return total - old


def adds_in_an_inner_loop(x):
    total = 0
    for a in x:
        for b in x:
            if a > b:
                total += x * a
    return total


def numbers_in_a_tuple(x):
    state = (0.0, 0)
    while state[1] < len(x) and x[state[1]] < 9:
        state = (np.maximum(state[0], x * state[1]), state[1] + 1)
    return state


def momentum_after_a_while(x):
    velocity = 0
    for i in range(len(x)):
        if i > 2:
            velocity = 0.9 * velocity + x
    return velocity


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        until_they_agree,
        until_they_agree_on_a_traced_start,
        remembers_the_number,
        adds_under_a_condition,
        adds_in_a_branch,
        adds_in_an_inner_loop,
        numbers_in_a_tuple,
        momentum_after_a_while,
    ],
    ids=by_name,
)
def test_a_number_that_becomes_an_array(program, open_sizes):
    agree_on(program, [*CALLS, (-CALLS[0][0],)], open_sizes=open_sizes)


def test_a_number_stays_one_if_the_loop_has_no_iterations():
    def program(rows):
        total = 0.0
        for row in rows:
            total += row
        return total

    agree_on(program, [(np.ones((n, 3)),) for n in (12, 13, 14, 0)])


@pytest.mark.parametrize("mode", MODES)
def test_a_number_is_never_taken_for_the_array_that_it_might_have_become(mode):
    def program(x):
        total = 1.0
        for value in x:
            if value > 9:
                total += x
        return np.sum(total)

    with pytest.raises(to.TraceError, match="still a Python number"):
        to.function(program, jit_compile=mode == "compiled", strict=True)(*CALLS[0])
    with pytest.warns(to.FallbackWarning):
        assert to.function(program, jit_compile=mode == "compiled")(*CALLS[0]) == 1


def by_match(total):
    match total:
        case float():
            return 1
    return 2


QUESTIONS = [
    lambda total: isinstance(total, np.ndarray),
    lambda total: type(total) is float,
    lambda total: total.__class__ is float,
    lambda total: hasattr(total, "shape"),
    lambda total: len(getattr(total, "shape", ())),
    lambda total: np.ndim(total),
    lambda total: np.size(total),
    lambda total: np.isscalar(total),
    lambda total: np.ndim(total / 2),
    lambda total: np.ones_like(total).sum(),
    by_match,
]


@pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")
@pytest.mark.parametrize("ask", QUESTIONS)
def test_a_question_about_a_number_that_may_have_become_an_array(ask):
    def after(rows):
        total = 0.0
        for row in rows:
            if row[0] > 0:
                total = total + row
        return ask(total)

    def inside(rows):
        total, answers = 0.0, 0.0
        for row in rows:
            answers += ask(total)
            if row[0] > 0:
                total = total + row
        return answers

    for program in (after, inside):
        function = to.function(program, jit_compile=False)
        for rows in (np.ones((12, 3)), -np.ones((12, 3)), np.arange(36.0).reshape(12, 3) - 9):
            assert function(rows) == program(rows)
    assert to.function(after, strict=True)(np.ones((12, 3))) == after(np.ones((12, 3)))


def test_a_derivative_of_a_loop_that_asks_whether_it_has_begun():
    def program(rows):
        total = 0.0
        for row in rows:
            total = total + row * (2.0 if np.ndim(total) else 1.0)
        return total.sum() * total.shape[0]

    assert to.grad(program)(np.ones((12, 3)))[:, 0].tolist() == [3] + [6] * 11


def test_a_number_that_a_scan_updates_in_place():
    def add(total, row):
        total += row
        return total, None

    assert to.scan(add, 0.0, np.ones((4, 2)))[0].tolist() == [4, 4]


def eight_deep(x):
    for a in range(3):
        for b in range(3):
            for c in range(3):
                for d in range(3):
                    for e in range(3):
                        for f in range(3):
                            for g in range(3):
                                for h in range(3):
                                    x[a + b + c + d] += x[e + f + g + h] * 1e-4


def products_six_deep(x):
    matrices, total = np.exp(1j * np.outer(x[:5], np.arange(16))).reshape(5, 4, 4), 0j
    for a in range(2):
        for b in range(3):
            for c in range(4):
                for d in range(5):
                    for e in range(4):
                        for f in range(2):
                            product = matrices[a] @ matrices[b] @ matrices[c]
                            total += np.trace(product @ matrices[d] @ matrices[e] @ matrices[f])
    return total


def over_tuples(x):
    for a in (0, 1, 2):
        for b in (0, 1, 2):
            for c in [0, 1, 2]:
                for d in [0, 1, 2]:
                    for e in (0, 1, 2):
                        for f in (0, 1, 2):
                            for g in (0, 1, 2):
                                x[a + b + c + d] += x[e + f + g] * 1e-4


def guarded_products(x):
    """Eight short loops, a guard and an indirect index, as in the self-energies of scattering."""
    green = np.exp(1j * np.outer(x[:8], np.arange(16))).reshape(4, 2, 4, 4)
    neighbours, energies = np.argsort(x[:4]).reshape(2, 2) % 2, np.zeros((4, 2, 4, 4), complex)
    for k in range(2):
        for e in range(4):
            for q in range(2):
                for w in range(2):
                    for i in range(3):
                        for j in range(3):
                            for a in range(2):
                                for b in range(2):
                                    if e - w >= 0:
                                        left = green[e - w, neighbours[a, b]] @ green[i, k]
                                        energies[e, a] += left @ (green[j, b] * x[q + w])
    return energies


@pytest.mark.parametrize(
    ("program", "most"),
    [(eight_deep, 400), (products_six_deep, 100), (over_tuples, 400), (guarded_products, 200)],
)
def test_a_nest_is_unrolled_by_its_whole_size(program, most):
    graph = to.function(program).get_concrete_function(*CALLS[0]).graph
    assert len([*graph.walk()]) < most
    agree_on(program, CALLS[:1], rtol=1e-9, modes=["compiled"])


def test_a_small_nest_is_unrolled():
    def program(x):
        total = 0
        for i in range(3):
            for j in range(3):
                total = total + x[i + j : i + j + 5] * j
        return total

    graph = to.function(program).get_concrete_function(*CALLS[0]).graph
    assert "scan" not in {node.op.name for node in graph.walk()}
