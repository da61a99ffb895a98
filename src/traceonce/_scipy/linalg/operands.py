"""How `scipy.linalg` takes its arguments. Unlike NumPy, it keeps single precision.

An `overwrite_` keyword only permits an argument to be destroyed, so it changes nothing here.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT32, FLOAT64, is_inexact
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.linalg.matrices import is_finite
from traceonce._numpy.linalg import checked
from traceonce._numpy.values import error, layout_for, require, result


def finite(node: Node) -> Node:
    """The same node, which raises if it holds an infinity or NaN."""
    if not is_inexact(node.dtype):
        return node
    return require(node, is_finite(node), ValueError, "array must not contain infs or NaNs")


def operands(check_finite: bool, *values: Any) -> list[Node]:
    """The arguments as nodes of one floating-point dtype."""
    nodes = [finite(node) if check_finite else node for node in map(node_of, values)]
    dtype = np.result_type(FLOAT32, *(node.dtype for node in nodes))
    return [ew.convert(node, dtype) for node in nodes]


def one_matrix(a: Any, check_finite: bool) -> Node:
    return checked.matrices(operands(check_finite, a)[0], ValueError)


def square(node: Node) -> Node:
    return checked.square(node, ValueError)


def in_double(node: Node) -> Node:
    return ew.convert(node, np.result_type(node.dtype, FLOAT64))


def in_columns(node: Node) -> Any:
    """A result in Fortran order, as SciPy's may be."""
    return result(node, layout_for("F"))


def choice(options: dict[Any, Any], key: Any, what: str) -> Any:
    """Look up the value of a keyword, and raise as SciPy does for an unknown one."""
    if key not in options:
        raise error(ValueError, f"{key!r} is not a recognized {what}")
    return options[key]
