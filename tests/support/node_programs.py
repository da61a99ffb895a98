"""Small programs over nodes that between them use every op, and random compositions of them.

Each step maps two float64 vectors of one size, at least 2, to a third. The tests of the compiler's
stages also get their graphs, plans and kernels here.
"""

import numpy as np

import traceonce as to
from traceonce._ir.graph.checker import check
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.core_ops import as_size, constant, dimension, from_size, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.node import new_trace
from traceonce._ir.graph.types import FLOAT64, INT64, ArrayType
from traceonce._ir.ops import elementwise as e
from traceonce._ir.ops import shaping as s
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.control import cond, map_rows, row_type, scan, while_loop
from traceonce._ir.ops.indexing import Gather, Scatter, Sort, nonzero
from traceonce._ir.ops.reductions import COMBINERS, Cumulate, reduce
from traceonce._ir.ops.unbroadcast import Unbroadcast
from traceonce._passes.batching.batch import vectorize
from traceonce._schedule.fusion import plan
from traceonce._schedule.prepare import prepare


def run(build, *arrays, symbolic=False):
    """Interpret the nodes that `build` makes of parameters for the arrays."""
    with new_trace():
        lengths = {size for array in arrays for size in array.shape} if symbolic else ()
        dimensions = {size: dimension() for size in lengths}
        sizes = {size: as_size(node) for size, node in dimensions.items()}
        parameters = [
            parameter(ArrayType(array.dtype, tuple(sizes.get(n, n) for n in array.shape)))
            for array in arrays
        ]
        graph = Graph([*dimensions.values(), *parameters], build(*parameters))
    check(graph)
    return interpret(graph, *arrays)


def prepared(fn, *arguments):
    """The graph that the compiler plans for `fn`. A shape stands for an array of float64."""
    specs = (to.TensorSpec(x, FLOAT64) if isinstance(x, tuple) else x for x in arguments)
    return prepare(to.function(fn).get_concrete_function(*specs).graph)


def planned(fn, *arguments):
    """The steps of `fn`, without the return."""
    return plan(prepared(fn, *arguments))[:-1]


def mapped(function, *sliced):
    body = trace_body(map(row_type, sliced), lambda rows: function(*rows))
    return vectorize(body, sliced, sliced[0].shape[0])


def total(x):
    return reduce(x, "add", range(x.rank))


def outer(a, b):
    return s.reshape(a, (*a.shape, 1)) * s.reshape(b, (1, *b.shape))


def places(a):
    """Positions into `a` that depend on its values, repeat, and are sometimes negative."""
    return e.remainder(e.convert(e.floor(a * 3), INT64), from_size(a.shape[0])) - 1


def first(a):
    return Gather((0,))(a, constant(0))


def masked(a, b):
    return b * total(e.sin(Cumulate("add", 0)(Gather((0,))(b, nonzero(a > 0)))))


def window_at_data(a, b):
    start = as_size(e.convert(first(a) > 0, INT64))
    part = s.Slice((start,), (1,), (1,))(b)
    return s.UpdateSlice((1 - start,), (1,))(a, part * part)


def matrix_times_vector(a, b):
    return s.reshape(matmul(e.sin(outer(a, a + 1)), s.reshape(b, (*b.shape, 1))), a.shape)


def vector_times_matrix(a, b):
    return s.reshape(matmul(s.reshape(b, (1, *b.shape)), e.sin(outer(a, a + 1))), a.shape)


def scatter_columns(a, b):
    updated = Scatter((1,), "add")(outer(a, b), outer(b, b + 1), places(a))
    return reduce(Gather((1,))(updated, places(b)) * outer(a, a + 2), "add", [0])


STEPS = {
    "arithmetic": lambda a, b: a * b - a / (2 + b * b),
    "where": lambda a, b: e.where(a > 0, e.sqrt(a) * b, e.exp(b)),
    "special": lambda a, b: e.erf(a) * e.erfc(b),
    "maximum": lambda a, b: e.maximum(a, b * b),
    "scalar": lambda a, b: e.tanh(total(a)) * b,
    "broadcast": lambda a, b: s.broadcast(total(a * b), a.shape),
    "unbroadcast": lambda a, b: s.reshape(Unbroadcast((1, *a.shape))(outer(a, b)), a.shape),
    "transpose": lambda a, b: reduce(s.transpose(outer(a, b), (1, 0)) * outer(a, a), "add", [1]),
    "flip": lambda a, b: s.flip(a, 0) * b,
    "concatenate": lambda a, b: s.slice_axis(s.concatenate([a, b * b], 0), 0, 1, a.shape[0], 2),
    "update": lambda a, b: s.UpdateSlice((1,), (1,))(a * a, s.slice_axis(b, 0, 0, 1)),
    "require": lambda a, b: e.Require(ValueError, "too large")(a * a, b < 1e300),
    "sort": lambda a, b: Sort(positions=False, stable=False)(a) * b,
    "gather": lambda a, b: Gather((0,))(b * b, places(a)),
    "gather_one": lambda a, b: Gather((0,))(outer(b, b), first(places(a))),
    "scatter_columns": scatter_columns,
    "mask": masked,
    "window_at_data": window_at_data,
    "matrix_times_vector": matrix_times_vector,
    "vector_times_matrix": vector_times_matrix,
}
for how in COMBINERS:
    STEPS[f"reduce_{how}"] = lambda a, b, how=how: reduce(outer(a, b), how, [0])
    STEPS[f"cumulate_{how}"] = lambda a, b, how=how: Cumulate(how, 0)(a) * b
for how in ("set", *COMBINERS):
    STEPS[f"scatter_{how}"] = lambda a, b, how=how: Scatter((0,), how)(a, e.sin(b), places(b))


def branch(step, other):
    return lambda a, b: cond(total(a) > 0, lambda: [step(a, b)], lambda: [other(b, b)])[0]


def repeat(step, other):
    """As many iterations as `a` says. The carries swap, so each affects the other late."""

    def loop(a, b):
        def body(carries):
            _, left, x, y = carries
            return [left > 1, left - 1, y, e.sin(step(x, b))]

        iterations = first(places(a)) + 1
        start = s.full(a.shape, 0.5, FLOAT64) + e.convert(s.Iota(a.shape[0])(), FLOAT64)
        return other(*while_loop(body, [iterations > 0, iterations, start, a])[2:])

    return loop


def sweep(step, other):
    def loop(a, b):
        def body(carries, rows):
            return [e.sin(step(carries[0], rows[0])), other(carries[0], b)]

        last, stacked = scan(body, [a], [outer(b, e.cos(b))], b.shape[0], reverse=True)
        return last + reduce(stacked * outer(a, a + 1), "add", [0])

    return loop


def inner_loop(step, other):
    def loop(a, b):
        (rows,) = map_rows(lambda rows: [step(rows[0], b)], [outer(a, e.cos(b))], a.shape[0])
        return other(reduce(rows, "add", [1]), a)

    return loop


def inner_map(step, other):
    def loop(a, b):
        (rows,), _ = mapped(lambda row: [step(b, row)], outer(a, e.cos(b)))
        return other(reduce(rows, "add", [1]), b)

    return loop


def chain(step, other):
    return lambda a, b: other(e.sin(step(a, b)), a + b)


CONTROLS = (branch, repeat, sweep, inner_loop, inner_map)
for control in CONTROLS:
    STEPS[control.__name__] = control(STEPS["matrix_times_vector"], STEPS["arithmetic"])


def random_step(seed, depth=2):
    rng = np.random.default_rng(seed)

    def draw(depth):
        if not depth:
            return rng.choice(list(STEPS.values())[: -len(CONTROLS)])
        return rng.choice([*CONTROLS, chain, chain])(draw(depth - 1), draw(rng.integers(depth)))

    return draw(depth)


def programs(random):
    """Names and steps: the whole table, and some random ones."""
    return {**STEPS, **{f"random_{seed}": random_step(seed) for seed in range(random)}}
