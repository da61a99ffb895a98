"""Rewrites a graph into a smaller one with the same values, derivatives and errors.

Work that turns out to be unused is dropped, along with any error that it would have raised.
"""

from __future__ import annotations

from traceonce._ir.graph.graph import Graph
from traceonce._passes.rewriting import Rules, rewrite
from traceonce._passes.simplify.arithmetic import VALUES
from traceonce._passes.simplify.control import CONTROL
from traceonce._passes.simplify.dead_code import prune
from traceonce._passes.simplify.merge import merge_control
from traceonce._passes.simplify.views import VIEWS

SIMPLIFY = Rules(VALUES, VIEWS, CONTROL)


def simplify(graph: Graph, rules: Rules = SIMPLIFY) -> Graph:
    return prune(merge_control(rewrite(graph, rules)))
