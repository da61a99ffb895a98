"""Builds small graphs, and checks a rewritten one against the original on the interpreter."""

import numpy as np

from traceonce._ir.graph.checker import check
from traceonce._ir.graph.cloning import inline, rebuild
from traceonce._ir.graph.core_ops import as_size, dimension, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.node import Node, new_trace
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.elementwise import cos
from traceonce._ir.ops.shaping import or_zeros
from traceonce._passes.autodiff.vjp import Pullback

AWKWARD = np.array([0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan, 5e-324])
ORDINARY = np.array([0.3, -1.2, 2.5, 0.7, -0.4, 1.9, -2.2, 1.1])


def graph_of(build, *arrays, symbolic=False):
    """With `symbolic`, axes of equal length share a dimension."""
    with new_trace():
        lengths = dict.fromkeys(n for array in arrays for n in array.shape) if symbolic else ()
        dimensions = {length: dimension() for length in lengths}
        sizes = {length: as_size(node) for length, node in dimensions.items()}
        parameters = [
            parameter(ArrayType(array.dtype, tuple(sizes.get(n, n) for n in array.shape)))
            for array in arrays
        ]
        made = build(*parameters)
        return Graph([*dimensions.values(), *parameters], [made] if type(made) is Node else made)


def gradient_of(graph):
    """The gradient of the sum of the sines of a graph's first result, by each argument."""

    def gradient(parameters):
        sources = [node for node in parameters if not node.nonnegative]
        result = inline(graph, parameters)[0]
        return map(or_zeros, Pullback(sources, [result])([cos(result)]), sources)

    return rebuild(graph, gradient)


def outcome(graph, arrays):
    try:
        return interpret(graph, *arrays)
    except (IndexError, ValueError, OverflowError) as error:
        return type(error)


def assert_same(graph, rewritten, *arrays, rtol=0, may_raise=()):
    """The same declared error or values. Zeros keep their signs, unless there is a tolerance."""
    check(rewritten)
    expected, actual = outcome(graph, arrays), outcome(rewritten, arrays)
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual is expected
        assert issubclass(expected, may_raise), "the original graph fails, undeclared"
        return
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=rtol, atol=rtol * 1e-3, strict=True)
        if not rtol:
            assert (np.signbit(got) == np.signbit(want))[want == 0].all()


def rewritten(transform, build, *arrays, symbolic=False, **options):
    graph = graph_of(build, *arrays, symbolic=symbolic)
    result = transform(graph)
    assert_same(graph, result, *arrays, **options)
    return result


def work(graph):
    """The names of a graph's ops at every depth, sorted, without those that cost nothing."""
    free = ("constant", "zero", "result")
    return " ".join(sorted(node.op.name for node in graph.walk() if node.op.name not in free))
