"""Tracing a call of one of SciPy's own ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.recording import recording
from traceonce._ir.graph.core_ops import constant, results
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.scipy_ufuncs import SciPyUfunc, find_ufunc, loops
from traceonce._ir.ops.shaping import broadcast_together
from traceonce._numpy.registry import unsupported
from traceonce._numpy.ufuncs import operands
from traceonce._numpy.values import result


def _ufunc(name: str) -> np.ufunc:
    if (ufunc := find_ufunc(name)) is None:
        raise unsupported(f"scipy.special.{name}, in this version of SciPy,")
    return ufunc


def by_scipy(name: str, *nodes: Node) -> Any:
    """A node for each result of a ufunc, given nodes that have the dtypes of one of its loops."""
    ufunc, given = _ufunc(name), [node.dtype for node in nodes]
    loop = next((each for each in loops(ufunc) if each[: ufunc.nin] == given), None)
    if loop is None:
        raise unsupported(f"scipy.special.{name} of these dtypes")
    found = results(SciPyUfunc(name, tuple(np.dtype(x.name) for x in loop)).applied(*nodes))
    evaluator = recording().evaluator
    if not any(map(evaluator.depends_on, found)):  # A table is too costly to make in every call.
        found = [constant(evaluator.value(each)) for each in found]
    return tuple(found) if ufunc.nout > 1 else found[0]


def apply_ufunc(name: str, *values: Any) -> Any:
    """Trace a call of a ufunc with one result, by name, for a function that wraps it."""
    return result(by_scipy(name, *broadcast_together(*operands(_ufunc(name), values))), values)
