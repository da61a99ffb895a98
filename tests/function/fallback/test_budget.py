"""What cannot be compiled is given up after little work, and the answer is Python's."""

import gc
import heapq
import math
import weakref

import numpy as np
import pytest

import traceonce as to

pytestmark = pytest.mark.filterwarnings("ignore::traceonce.FallbackWarning")


def traces():
    return to.stats().traces


def test_a_deep_recursion_takes_no_more_stack_than_in_python():
    @to.function
    def fact(n):
        return 1 if n < 2 else n * fact(n - 1)

    before = traces()
    for n in (3, 5, 25, 100, 600):
        assert fact(n) == math.factorial(n)
    assert traces() - before <= 8


def test_a_branching_recursion_is_given_up_once():
    @to.function
    def fib(n):
        return n if n < 2 else fib(n - 1) + fib(n - 2)

    before = traces()
    assert [fib(n) for n in (5, 20, 19, 18)] == [5, 6765, 4181, 2584]
    assert traces() - before <= 3


def test_a_recursion_that_outruns_its_deepest_trace_is_remembered():
    @to.function
    def halvings(x):
        return 0 if x < 1 else 1 + halvings(x / 2)

    assert halvings(np.array(2.0**50)) == 51
    before = traces()
    assert halvings(np.array(2.0**60)) == 61
    assert traces() == before


def test_mutual_recursion_is_not_traced_at_each_level():
    @to.function
    def even(x):
        return True if x < 1 else odd(x - 1)

    def odd(x):
        return False if x < 1 else even(x - 1)

    assert even(np.array(120.0))
    assert even.trace_count <= 3


def test_a_bounded_recursion_compiles_whole():
    @to.function(strict=True)
    def f(x):
        return x * x if x >= 0 else -f(-x)

    assert [f(np.array(x)) for x in (2.0, -3.0)] == [4, -9]
    assert f.trace_count == 1


def test_leaving_an_endless_generator_on_a_traced_condition():
    def steps(x):
        while True:
            x = 0.5 * (x + 2 / x)
            yield x

    @to.function
    def newton(x):
        for v in steps(x):
            if abs(v * v - 2) < 1e-9:
                return v
        return None

    assert newton(1.0) == pytest.approx(math.sqrt(2))
    assert newton.trace_count == 1


def test_a_callee_that_has_used_up_the_budget_is_not_traced_again():
    @to.function
    def inner(x):
        for step in map(float, range(5000)):
            x = np.sin(x) + step
        return x

    @to.function
    def outer(x):
        return inner(x)

    assert outer(np.ones(2)) == pytest.approx(inner.python_function(np.ones(2)))
    assert (outer.trace_count, inner.trace_count) == (1, 0)


def test_a_callback_is_not_kept_alive():
    class Model:
        k = 2.0

    @to.function
    def f(x, g):
        return heapq.nlargest(1, g(x))

    def callback(model):
        def g(x):
            for _ in range(3):
                x = x * model.k
            return x

        return g

    model = Model()
    assert f(np.arange(3.0), callback(model)) == [16.0]
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


def caught_here(x, positions):
    heapq.nlargest(1, x[:2])
    n = 0
    try:
        for i in positions:
            n += 1
            x[i] += 1
    except IndexError:
        return n


def caught_by_the_caller(x, positions):
    heapq.nlargest(1, x[:2])
    n = 0

    def count():
        nonlocal n
        for i in positions:
            n += 1
            x[i] += 1

    try:
        count()
    except IndexError:
        return n


@pytest.mark.parametrize("fn", [caught_here, caught_by_the_caller])
def test_a_region_under_a_handler_is_undone_whatever_its_size(fn):
    x = np.zeros(10_000)
    assert to.function(fn)(x, np.array([0, 1, 2, 3, 99_999, 4])) == 5
    assert x.sum() == 4
