"""Rewrites a graph into a smaller one with the same values, derivatives and errors.

Work that turns out to be unused is dropped, along with any error that it would have raised.
"""

from __future__ import annotations

from traceonce._graph.graph import Graph
from traceonce._transforms.merge import merge_control
from traceonce._transforms.prune import prune
from traceonce._transforms.rewriting import Rules, rewrite
from traceonce._transforms.simplify_control import CONTROL
from traceonce._transforms.simplify_values import VALUES
from traceonce._transforms.simplify_views import VIEWS

SIMPLIFY = Rules(VALUES, VIEWS, CONTROL)


def simplify(graph: Graph, rules: Rules = SIMPLIFY) -> Graph:
    return prune(merge_control(rewrite(graph, rules)))
