"""Branches and loops against the Python that they mean."""

import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest
from support.python_control import agree_with_python, compiled_and_interpreted

import traceonce as to

X = np.array([1.0, -2.0, 3.0, 0.5])


def nested_results(c, x):
    return c.cond(
        x.sum() > 0, lambda: {"a": x * 2, "b": (x[0], None)}, lambda: {"b": (0, None), "a": x}
    )


def weak_in_both(c, x):
    return c.cond(x[0] > 0, lambda: 1.5, lambda: 2.5) * x.astype(np.float32)


def static_leaf(c, x):
    name, y = c.cond(x[0] > 0, lambda: ("same", x + 1), lambda: ("same", x - 1))
    return y * len(name)


def untaken_branch_would_fail(c, x):
    index = (x[0] * 100).astype(np.int64)
    return c.cond(np.abs(index) < 4, lambda: x[index], lambda: x[1])


def size_from_data(c, x):
    return c.cond(x[0] > 0, lambda: x[x > 0], lambda: x)


def branch_writes(c, x):
    y = x.copy()

    def left():
        x[1:] += 1

    def right():
        y[0] = 7

    c.cond(x[0] > 0, left, right)
    return y


def result_is_an_input(c, x):
    y = c.cond(x[0] > 0, lambda: x, lambda: x + 1)
    y *= 2
    x[0] = 9
    return y


def results_are_one_array(c, x):
    a, b = c.cond(x[0] > 0, lambda: (x * 2,) * 2, lambda: (x * 2, x * 2))
    a += 1
    return b


def alias_through_two_branches(c, x):
    y = c.cond(x[0] > 0, lambda: c.cond(x[1] < 0, lambda: x, x.copy), x.copy)
    z = c.cond(x[2] > 0, lambda: y, y.copy)
    z[3] = 8
    return y


def zero_becomes_float32(c, x):
    x = x.astype(np.float32)
    return c.while_loop(lambda i, s: i < 4, lambda i, s: (i + 1, s + x[i]), (0, 0))


def weak_stays_weak(c, x):
    _, scale = c.while_loop(lambda i, s: i < x[2] ** 2, lambda i, s: (i + 1, s / 2), (0, 1))
    return scale * x.astype(np.float32)


def promotion_in_two_steps(c, x):
    return c.while_loop(lambda i, a, b: i < 3, lambda i, a, b: (i + 1, b, a + x[i]), (0, 0, 0))


def zero_becomes_an_array(c, x):
    return c.scan(lambda total, v: (total + v * x, None), 0, x)[0]


def dtype_narrows(c, x):
    return c.scan(lambda last, v: (x > v, last.sum() * 1.0), np.zeros(4), x)


def limited(c, x):
    return c.while_loop(lambda y: y.sum() < 1e9, lambda y: y * y + 1, [x], maximum_iterations=3)


def one_tuple_variable(c, x):
    return c.while_loop(lambda p: p[0] < 9, lambda p: (p[0] + 2, p[1] * 2), ((x[0], x),))


def carry_updated_in_place(c, x):
    def body(i, y):
        y[i] += y[i - 1]
        return i + 1, y

    return c.while_loop(lambda i, y: i < 4, body, (1, x))[1] + x


def carry_and_closure_are_one_array(c, x):
    def body(i, y):
        x[i] = y.sum()
        return i + 1, y

    return c.while_loop(lambda i, y: i < 4, body, (0, x))


def written_once_then_replaced(c, x):
    def body(i, y):
        y += 1
        return i + 1, y * 2

    return c.while_loop(lambda i, y: i < 3, body, (0, x))


def loop_that_may_not_run(c, x):
    (y,) = c.while_loop(lambda y: y[0] < 0, lambda y: y + 1, (x,))
    y[1] = 5
    return y


def swapped_buffers(c, x):
    def body(i, u, v):
        v[1:-1] = u[:-2] + u[2:]
        return i + 1, v, u

    _, u, v = c.while_loop(lambda i, u, v: i < 4 + x[0], body, (0, x, np.zeros_like(x)))
    u[0] = 3
    return u, v


def carries_become_one_array(c, x):
    def body(i, a, b):
        a += 1
        new = a + b
        return i + 1, new, new

    return c.while_loop(lambda i, a, b: i < 3, body, (0, x * 1, x * 2))


def nested_loops_write(c, x):
    table = np.zeros_like(x)[:, None] + np.zeros(4)

    def row(_, i):
        def cell(j):
            table[i, j] = table[i - 1, j] + table[i, j - 1] + x[j]
            return j + 1

        c.while_loop(lambda j: j <= i, cell, (0,))
        return None, None

    c.scan(row, None, np.arange(4))
    return table


def scan_reversed(c, x):
    return c.scan(
        lambda s, p: (s * p["a"] + p["b"], (s, p["b"])), x[0], {"a": x, "b": -x}, reverse=True
    )


def scan_by_length(c, x):
    return c.scan(lambda s, _: (s * 0.5, s.sum()), x, length=np.abs(x[2]).astype(int))


def scan_keeps_the_last_row(c, x):
    grid = x[:, None] * x
    return c.scan(lambda last, row: (row, row - last), grid[0], grid)


def scan_writes_rows_that_it_keeps(c, x):
    grid = x[:, None] * x

    def step(last, row):
        row += last
        return row.copy(), None

    return c.scan(step, x, grid)[0], grid


def scan_writes_ahead(c, x):
    def step(i, v):
        x[(i + 1) % 4] += v
        return i + 1, v

    return c.scan(step, 0, x)


def scan_with_sizes_from_data(c, x):
    return c.scan(lambda s, v: (s + 1, x[x > 0] * v + s), 0, x, reverse=True)


PROGRAMS = [
    *(nested_results, weak_in_both, static_leaf, untaken_branch_would_fail, size_from_data),
    *(branch_writes, result_is_an_input, results_are_one_array, alias_through_two_branches),
    *(zero_becomes_float32, weak_stays_weak, promotion_in_two_steps, zero_becomes_an_array),
    *(dtype_narrows, limited, one_tuple_variable, carry_updated_in_place),
    *(carry_and_closure_are_one_array, written_once_then_replaced, loop_that_may_not_run),
    *(swapped_buffers, carries_become_one_array, nested_loops_write, scan_reversed),
    *(scan_by_length, scan_keeps_the_last_row, scan_writes_rows_that_it_keeps, scan_writes_ahead),
    scan_with_sizes_from_data,
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_python(program):
    agree_with_python(program, (X,), (X * [-1, 1, 1, 1],), (-X,))


def grow(x):
    return to.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, np.concatenate([y, y])), (0, x))


REFUSED = [
    (grow, r"loop_vars\[1\] has shape \(4,\) before .* \(8,\) after"),
    (lambda x: to.scan(lambda s, v: ({"h": x}, v), {"h": x[0]}, x), r"carry\['h'\].*\(\).*\(4,\)"),
    (lambda x: to.scan(lambda s, v: (s + x, s), 0, x), r"carry has shape \(\).*\(4,\)"),
    (lambda x: to.scan(lambda s, v: (np.sum(s) + x, v), 1, x), r"carry has shape \(\).*\(4,\)"),
    (lambda x: to.scan(lambda s, v: ((s, s), v), (x,), x), "structure"),
    (lambda x: to.scan(lambda s, v: s + v, 0, x), r"must return \(carry, y\)"),
    (lambda x: to.scan(lambda s, v: (x > v, s.sum()), x, x), "carry becomes bool"),
    (lambda x: to.while_loop(lambda a, b: a < 9, lambda a, b: a + b, (x[0], 1)), "2 values"),
    (lambda x: to.cond(x[0] > 0, lambda: (x,), lambda: (x[1:],)), r"result\[0\].*\(4,\).*\(3,\)"),
    (lambda x: to.cond(x[0] > 0, lambda: x, lambda: x > 0), "float64 in one branch and bool"),
    (lambda x: to.cond(x[0] > 0, lambda: x, lambda: None), "in one branch|structure"),
    (lambda x: to.cond(x[0] > 0, lambda: 300, lambda: x[0].astype(np.int8)), "cannot hold"),
]


@pytest.mark.parametrize(("program", "message"), REFUSED)
def test_refuses_with_the_users_line(program, message):
    with pytest.raises(to.TraceError, match=message) as caught:
        to.function(program, strict=True)(X)
    assert __file__ in str(caught.value)


def test_branches_and_loops_choose_between_python_strings():
    chosen = to.function(lambda x: to.cond(x[0] > 0, lambda: "a", lambda: "b"))
    carried = to.function(lambda x: to.scan(lambda s, v: ("b", v), "a", x)[0])
    assert (chosen(X), chosen(-X)) == ("a", "b")
    assert carried(X) == "b"


def test_a_stale_view_raises_only_in_the_runs_that_have_one():
    def program(x):
        part = to.cond(x[0] > 0, lambda: x[:2], lambda: x[:2] * 2)
        part += 1
        return x

    for function in compiled_and_interpreted(program):
        np.testing.assert_array_equal(function(-X), -X)
        with pytest.raises(to.TraceError, match="Use a copy"):
            function(X.copy())


def test_a_value_cannot_leak_from_a_body():
    def program(x):
        kept = []
        to.scan(lambda _, v: (kept.append(v * 2), None), None, x)
        return kept[0] + 1

    with pytest.raises(to.TraceError, match="outside the function, branch, loop"):
        to.function(program, strict=True)(X)


def test_a_condition_has_one_element():
    with pytest.raises(ValueError, match="ambiguous"):
        to.function(lambda x: to.cond(x > 0, lambda: 1, lambda: 2))(X)


def test_open_sizes_are_checked_when_the_function_runs():
    specs = [to.TensorSpec([None], np.float64)] * 2
    choose = to.function(
        lambda a, b: to.cond(a[0] > 0, lambda: b, lambda: a), input_signature=specs
    )
    np.testing.assert_array_equal(choose(X, 2 * X), 2 * X)
    with pytest.raises(ValueError, match=r"result must have one shape.*\(4,\).*\(3,\)"):
        choose(-X, X[1:])
    swap = to.function(
        lambda a, b: to.scan(lambda s, _: (b, None), a, length=2), input_signature=specs
    )
    with pytest.raises(ValueError, match=r"carry must keep its shape.*\(3,\).*\(4,\)"):
        swap(X, X[1:])


@pytest.mark.parametrize(
    ("start", "writes", "runs"), [(X[0], False, 1), (0, False, 2), (0, True, 2)]
)
def test_a_body_runs_no_more_often_than_needed(start, writes, runs):
    seen = []

    def program(x):
        def step(total, v):
            seen.append(1)
            to.check(v < 10, "too large")
            if writes:
                y[0] = v
            return total + v, None

        y = x.copy()
        return to.scan(step, start, x)[0]

    assert to.function(program)(X) == X.sum() + start
    assert len(seen) == runs


def test_loops_work_outside_a_function():
    assert to.while_loop(lambda n, k: n > 1, lambda n, k: (n // 2, k + 1), (1000, 0)) == (1, 9)
    np.testing.assert_array_equal(to.scan(lambda s, v: (s + v,) * 2, 0, [1, 2, 3])[1], [1, 3, 6])
    assert to.cond(X[0] > 0, lambda: "yes", lambda: 1 / 0) == "yes"


def copied_blocks(first, count):
    blocks = np.zeros_like(first) + np.zeros((count, 1, 1))
    blocks[0] = first

    def body(i):
        blocks[i + 1] = blocks[i]
        return i + 1

    to.while_loop(lambda i: i < count - 1, body, (0,))
    return blocks[-1].sum()


def test_forward_derivative_of_a_loop_that_copies_blocks():
    direction = np.arange(100.0).reshape(10, 10)
    slope = to.jvp(lambda first: copied_blocks(first, 50), (np.ones((10, 10)),), (direction,))[1]
    assert slope == direction.sum()


def mixed(x):
    def root(a):
        return to.while_loop(
            lambda r: np.abs(r * r - a) > 1e-14, lambda r: (r + a / r) / 2, (a + 1,)
        )[0]

    roots = to.vectorized_map(lambda a: to.cond(a > 0, lambda: root(a), lambda: a * a), x)
    to.check(roots >= 0, "a negative root")
    return to.scan(lambda s, r: (s + r, s + r), 0, roots)[1]


def mixed_slope(x):
    return np.cumsum(np.where(x > 0, 0.5 / np.sqrt(np.abs(x)), 2 * x))


def test_forward_derivative_through_branches_loops_and_maps():
    np.testing.assert_allclose(to.jvp(mixed, (X,), (np.ones(4),))[1], mixed_slope(X))


def test_saved_control_flow_keeps_its_values_checks_and_derivative(tmp_path):
    to.save(to.function(mixed, input_signature=[to.TensorSpec([None], np.float64)]), tmp_path / "f")
    loaded = to.load(tmp_path / "f")
    for x in (X, X[:1], X[:0]):
        value, slope = to.jvp(loaded, (x,), (np.ones_like(x),))
        np.testing.assert_allclose(value, np.cumsum(np.where(x > 0, np.sqrt(np.abs(x)), x * x)))
        np.testing.assert_allclose(slope, mixed_slope(x))
    with pytest.raises(to.CheckError, match="a negative root"):
        loaded(np.array([np.nan]))


ENDLESS = {
    "loop": "spin(x[0])",
    "map": "to.vectorized_map(spin, x)",
}


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
@pytest.mark.parametrize("call", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_an_endless_loop(call):
    script = f"""
        import signal
        import numpy as np
        import traceonce as to

        signal.signal(signal.SIGINT, signal.default_int_handler)
        spin = lambda v: to.while_loop(lambda v: v > 0, lambda v: v * 0.5 + 1, (v,))[0]
        f = to.function(lambda x: {call})
        f(-np.ones(1000))
        try:
            print("started", flush=True)
            f(np.ones(1000))
        except KeyboardInterrupt:
            print("stopped", f(-np.ones(1000)).max())
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "stopped -1.0\n"
        finally:
            child.kill()
