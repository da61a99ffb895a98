"""Small functions of one vector, each using some of Python's control flow."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

PROGRAMS = []
NEEDS_SIZES = set()
"""The programs that are traced again for each size."""
RAISES = {}
"""The exceptions that each program raises for some vectors, if any."""


def program(fn):
    PROGRAMS.append(fn)
    return fn


def needs_sizes(fn):
    NEEDS_SIZES.add(fn)
    return program(fn)


def raises(*kinds):
    def declare(fn):
        RAISES[fn] = kinds
        return program(fn)

    return declare


@program
def if_elif_else(x):
    if x[0] > 1:
        y = x * 2
    elif x[0] > 0:
        y = x + 1
    else:
        y = -x
    return y


@program
def early_returns(x):
    if x[0] > 0:
        if x[1] > 0:
            return x.sum()
        x = x * 2
    x = x + 1
    if x[2] < 0:
        return x.min()
    return x.max()


@program
def shapes_differ_by_branch(x):
    y = x[:2] if x[0] > 0 else x[1:]
    return y * 2


@program
def boolean_operators(x):
    a, b, c = x[0], x[1], x[2]
    return (a > 0 and b > 0) or c < 0, -1 < a <= b < 2, a or b, not a


@program
def short_circuit_guards_an_index(x):
    i = 0
    while i < len(x) and x[i] < 1:
        i += 1
    return i


@program
def starts_as_python_zero(x):
    total = count = 0
    for v in x:
        total += v * v
        count += 1
    return total, count


@program
def number_becomes_an_array(x):
    total = 0
    for k in range(12):
        total = total + x**k / (k + 1)
    return total


@program
def first_iteration_changes_the_dtype(x):
    y = (x * 100).astype(np.int8)
    for _ in range(12):
        y = y * 3 / 4
    return y


@program
def break_and_continue(x):
    total = x[0] * 0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 1.2:
            break
        total += x[i]
    return total, i


@program
def loop_else(x):
    for i, v in enumerate(x):
        if v > 1:
            found = i
            break
    else:
        found = -1
    return found


@program
def while_else_and_return(x):
    i = 0
    while i < len(x):
        if x[i] > 1.5:
            return i
        if x[i] < -1.5:
            break
        i += 1
    else:
        return -1
    return -2


@program
def else_continues_the_outer_loop(x):
    count = 0
    for a in x:
        for b in x:
            if a + b > 2:
                break
        else:
            continue
        count += 1
    return count


@program
def return_from_nested_loops(x):
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < 0.1:
                return i, j
    return -1, -1


@program
def while_true(x):
    guess = abs(x[0]) + 1
    while True:
        better = (guess + 2 / guess) / 2
        if abs(better - guess) < 1e-12:
            return better
        guess = better


@program
def walrus_in_a_test(x):
    while (size := np.abs(x).max()) > 0.1:
        x = x / 2
    return x, size


@program
def zip_enumerate_reversed(x):
    total = 0.0
    for i, (a, b) in enumerate(zip(x, reversed(x[1:]), strict=False), 3):
        total += i * a - b
    for i in reversed(range(1, len(x), 2)):
        total = total / 2 + x[i]
    for i in range(len(x) - 1, -1, -2):
        total = total / 2 - x[i]
    return total


@program
def itertools_loops(x):
    table = np.zeros((len(x), 3))
    for i, j in itertools.product(range(len(x)), range(3)):
        table[i, j] = x[i] * j
    for index in np.ndindex(table.shape):
        table[index] += index[0]
    for a, b in itertools.pairwise(x):
        table[0, 0] += a * b
    for k in itertools.count(1):
        if k * abs(x[0]) > 3:
            break
    return table, k


@program
def traced_step(x):
    total = 0.0
    for i in range(0, len(x), int(abs(x[0])) + 1):
        total += x[i]
    return total


@raises(UnboundLocalError)
def defined_in_one_branch(x):
    if x[0] > 0:
        y = x * 2
    return y


@program
def used_only_where_defined(x):
    if x[0] > 0:
        y = x * 2
    z = x + 1
    if x[0] > 0:
        z = z + y
    return z


@program
def first_defined_in_a_loop(x):
    for i in range(len(x)):
        if i > 0:
            x[i] += previous  # noqa: F821
        previous = x[i] / 2
    return previous, i


@program
def starts_as_none(x):
    best = where = None
    for i in range(len(x)):
        if best is None or x[i] < best:
            best, where = x[i], i
    return best, where


@program
def none_until_the_second_iteration(x):
    previous, total = None, 0.0
    for i, v in enumerate(x):
        if i > 0:
            total += v - previous
        previous = v
    return total


def first_above(x, bound):
    for v in x:
        if v > bound:
            return v
    return None


@program
def helper_may_return_none(x):
    found = first_above(x, 1.0)
    return x[0] if found is None else found


@program
def swaps_buffers(x):
    new = np.zeros_like(x)
    for _ in range(11):
        for i in range(1, len(x) - 1):
            new[i] = (x[i - 1] + x[i + 1]) / 2
        x, new = new, x
    return x


@program
def writes_through_the_loop_variable(x):
    table = np.outer(x, x)
    for row in table:
        row -= row.mean()
    return table


@program
def writes_to_either_array(x):
    y = np.ones(len(x))
    target = x if x[0] > 0 else y
    target[1] = 7
    return y, target is x


@program
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


@program
def triangular_slices(x):
    out = np.empty(len(x))
    for i in range(len(x)):
        out[i] = x[:i] @ x[:i] + x[i:].max()
    return out


@program
def nonlocal_counter(x):
    calls = 0

    def halve(v):
        nonlocal calls
        calls += 1
        return v / 2

    for v in x:
        while abs(v) > 0.2:
            v = halve(v)
    return calls


@program
def closure_sees_the_loop(x):
    def scaled():
        return scale * x

    total = scale = 0.0
    for i in range(10):
        total += scaled().sum()
        scale = i / 2
    return total


class Tally:
    def __init__(self):
        self.count, self.__sum = 0, 0.0
        self.bins = np.zeros(2)

    def add(self, value):
        self.count += 1
        self.__sum += value
        self.bins[int(value > 0.5)] += 1

    @property
    def mean(self):
        return self.__sum / self.count if self.count else math.nan


class PositiveTally(Tally):
    def add(self, value):
        if value > 0:
            super().add(value)


@program
def attributes_of_a_local_object(x):
    tally = PositiveTally()
    for v in x:
        tally.add(v)
    return tally.mean + x[0], tally.count, tally.bins


@program
def items_of_local_containers(x):
    counts, ends = {"up": 0, "down": 0}, [x[0], x[0]]
    for v in x:
        if v > 0:
            counts["up"] += 1
            ends[1] = max(ends[1], v)
        else:
            counts["down"] += 1
            ends[0] = min(ends[0], v)
    return counts, ends


@dataclass
class Point:
    position: object
    speed: object


@program
def rebinds_nests(x):
    point, pair, table = Point(x, 0 * x), (x[0], 1), {"a": x[1]}
    for _ in range(20):
        point = Point(point.position + point.speed, point.speed - point.position / 9)
        pair = (pair[0] / 2, pair[1] + 1)
        table = {key: value * 0.9 for key, value in table.items()}
    return point.position, pair, table


@program
def unrolls_over_functions(x):
    steps = [np.sin, np.cos, abs] * 4
    for i in range(len(steps)):
        x = steps[i](x)
        if x[0] > 0.99:
            break
    return x


@program
def unrolls_for_a_key(x):
    weights = {f"w{i}": i / 7 for i in range(0, 12, 2)}
    for i in range(12):
        x = x + weights.get(f"w{i}", 1.0)
    return x


@program
def unrolls_for_a_seeded_generator(x):
    rng = np.random.default_rng(3)
    for _ in range(12):
        x = x + rng.normal()
    return x


@program
def unrolls_for_an_iterator(x):
    weights = iter(range(100))
    for _ in range(12):
        x = x + next(weights)
    return x


@program
def unrolling_doubles_no_side_effect(x):
    seen, log = set(), []
    for i in range(12):
        log.append(len(seen))
        seen.add(len(log) % 5)
        x = x + len(seen) + i
    return x, log


@needs_sizes
def shape_shrinks(x):
    while len(x) > 1:
        x = x[: len(x) // 2] + x[len(x) // 2 : len(x) // 2 * 2]
    return x


@program
def plain_python_stays_exact(x):
    product = 1
    for k in range(1, 40):
        product *= k
    return x * (product % 1009)


def halves(x, count):
    for _ in range(count):
        x = x / 2 if x[0] > 0.3 else x
        yield math.exp(x[0])


@program
def generator_with_hooks(x):
    total = 0.0
    for value in halves(x, 4):
        total += value
        if total > 3:
            break
    return total


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@needs_sizes
def recursion_on_a_size(x):
    return power(x[0], len(x))


@program
def finally_and_with(x):
    count = 0
    for v in x:
        try:
            with np.errstate(all="ignore"):
                if v < 0:
                    continue
                if v > 1.5:
                    break
            count += 10
        finally:
            count += 1
    return count


@program
def try_settled_while_tracing(x):
    for key in ("a", "b"):
        try:
            scale = {"a": 2}[key]
            if key == "c":
                return x
        except KeyError:
            continue
        else:
            x = x * scale
    return x


@program
def match_statement(x):
    match {"kind": "clip", "at": 0.5}:
        case {"kind": "clip", "at": bound}:
            if x[0] > bound:
                return x * 0 + bound
    return x + 1


@program
def untaken_branch_would_fail(x):
    if x[0] > 100:
        return x[:0].max()
    return x[1]


@raises(AssertionError, OverflowError)
def raises_and_asserts(x):
    assert x[0] > -1, "too small"
    for v in x:
        if v > 1.8:
            raise OverflowError(f"{v} is too large")
    return x.sum()


@raises(RuntimeError)
def raises_unless_it_converges(x):
    for _ in range(10):
        x = x / 2
        if abs(x[0]) < 1e-3:
            return x
    raise RuntimeError("no convergence")


@program
def appends(x):
    path = [x[0]]
    for v in x[1:]:
        path.append(path[-1] / 2 + v)
    return np.array(path), len(path), sum(path), max(path)


@program
def appends_under_an_if(x):
    kept = []
    for i, v in enumerate(x):
        if v > 0:
            kept.append((i, v))
    return len(kept), np.array([v for _, v in kept]), np.array([i * 1.0 for i, _ in kept])


@program
def appends_in_a_while(x):
    states = [x]
    while np.abs(states[-1]).max() > 1e-7:
        states.append(states[-1] / 2)
    return np.stack(states), np.vstack(states), np.concatenate(states), np.column_stack(states)


@program
def appends_in_nested_loops(x):
    flat, rows = [], []
    for a in x:
        row = []
        for b in x:
            row.append(a * b)
            if a < b:
                flat.append(b - a)
        rows.append(row)
    return np.array(rows), np.array(flat), rows[1][2]


@program
def reads_far_back_while_appending(x):
    primes = [2]
    for n in range(3, 12 * len(x)):
        if all(n % p for p in primes):
            primes.append(n)
    return np.array(primes)


@program
def appends_an_array_that_then_changes(x):
    history, y = [], x.copy()
    for _ in range(10):
        history.append(y)
        y += 1
    return np.array(history)


@program
def appends_through_aliases(x):
    log = {"values": []}
    alias = log["values"]

    def note(v):
        log["values"].append(v)

    for v in x:
        note(2 * v)
    return np.mean(alias), alias[0]


@program
def comprehensions(x):
    n = len(x)
    squares = [x[i] ** 2 for i in range(n)]
    return (
        np.array([[a - b for b in x] for a in squares]),
        np.array([a * b for a in x if a > 0 for b in (1, 2)]),
        sum(a * b for a, b in zip(x, squares, strict=True)),
        any(v > 1.5 for v in x),
        min(abs(v) for v in x),
    )


@program
def lists_as_tables(x):
    n = len(x)
    best = [[0] * (n + 1) for _ in range(n + 1)]
    seen = [False] * n
    for i in range(1, n + 1):
        for j in range(1, n + 1):
            if x[i - 1] * x[n - j] > 0:
                best[i][j] = best[i - 1][j - 1] + 1
                seen[j - 1] = True
            else:
                best[i][j] = max(best[i - 1][j], best[i][j - 1])
    return best[n][n], np.array(seen)


@program
def two_rows_of_lists(x):
    n = len(x)
    above = list(range(n + 1))
    for i in range(n):
        row = [i + 1] + [0] * n
        for j in range(n):
            row[j + 1] = min(row[j] + 1, above[j + 1] + 1, above[j] + int(x[i] > x[j]))
        above = row
    return above[-1]


@program
def returns_a_list(x):
    errors = []
    while abs(x[0]) > 0.01:
        x = x / 3
        errors.append(abs(x[0]))
    return x, errors


@program
def list_methods_after_a_loop(x):
    values = [x[0] * k for k in range(10)]
    values.insert(2, x[1])
    del values[0]
    return np.array(values[::-1] + values[:2]), values.pop()
