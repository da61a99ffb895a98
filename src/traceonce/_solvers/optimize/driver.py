"""Adds a call of one of SciPy's own solvers to the trace.

Which fields a result has, and of what types, differs by method and by SciPy's version. So each rule
first runs the solver on a tiny problem of the same kind, and takes that result as the pattern.
"""

from __future__ import annotations

import json
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.optimize

from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.capture.deep_guards import guard_reachable
from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.staging.raising import exception_state
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, wrap
from traceonce._ir.graph.core_ops import results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import FLOAT64, SIZE, STRING, ArrayType
from traceonce._ir.ops.elementwise import Require, convert, equal
from traceonce._numpy.values import as_array
from traceonce._solvers.optimize.failures import raise_if
from traceonce._solvers.optimize.objectives import Objective
from traceonce._solvers.optimize.results import InverseHessian
from traceonce._solvers.results import OptimizeResult, OptionalMatrix
from traceonce._solvers.scipy_call import CATCHABLE, SciPyCall, call, fields_of

_AFTER_SOLVER = Require(RuntimeError, "a solver did not run")
_PROXIES = {"cov_x": OptionalMatrix, "hess_inv": InverseHessian}
_QUIET = threading.RLock()
"""Two threads in `catch_warnings` at once can leave its filter in place."""
_FORMS = {Kind.ARRAY: "array", Kind.SCALAR: "scalar", Kind.PYTHON: "python"}


def solve(
    function: str,
    keywords: Mapping[str, Any],
    example: Mapping[str, Any],
    shapes: Mapping[str, Shape],
) -> dict[str, Any]:
    """The traced leaves of `function(**keywords)` by path, with `Objective`s as its callbacks.

    `example` has the keywords of the tiny problem, and `shapes` the shape of each array by path.
    """
    with _QUIET, warnings.catch_warnings(action="ignore"):
        pattern = dict(fields_of(call(function, example)))
    made = {name: x for name, x in pattern.items() if x is not None and name != "method"}
    types = [_type_of(function, name, leaf, shapes) for name, leaf in made.items()]
    encoder, catches = _Encoder(function), _caught_by_name(function)
    arguments = json.dumps(encoder.encode(dict(keywords)))
    op = SciPyCall(function, arguments, (*encoder.graphs,), (*made,), catches, (SIZE, *types))
    code, *nodes = results(op(*encoder.inputs))
    emit_effect(_AFTER_SOLVER, code >= 0)  # It raises and warns even if no result is used.
    for number, name in enumerate(catches, 1):
        raise_if(wrap(equal(code, number), Kind.PYTHON), CATCHABLE[name], f"{function} has failed")
    return pattern | dict(zip(made, map(wrap, nodes, map(kind_of, made.values())), strict=True))


def _type_of(function: str, name: str, leaf: Any, shapes: Mapping[str, Shape]) -> ArrayType:
    if isinstance(leaf, str):
        return ArrayType(STRING)
    is_numeric = isinstance(leaf, np.ndarray | np.generic | int | float)
    if not is_numeric or (np.ndim(leaf) and len(shapes.get(name, ())) != np.ndim(leaf)):
        raise refusal(f"{function} cannot be traced where its result has such a field as {name!r}")
    dtype = FLOAT64 if name == "hess_inv" else np.asarray(leaf).dtype  # BFGS starts it from ints.
    return ArrayType(dtype, shapes[name] if np.ndim(leaf) else ())


def _caught_by_name(function: str) -> tuple[str, ...]:
    """What the handlers around the call catch. They run while tracing, and the solver does not."""
    handled = {kind for kinds in exception_state().handled for kind in kinds}
    if any(
        issubclass(kind, Exception) or kind is BaseException
        for kind in handled - {*CATCHABLE.values()}
    ):
        raise refusal(f"a `try` around {function} can catch only {' and '.join(CATCHABLE)}")
    return tuple(name for name, kind in CATCHABLE.items() if kind in handled)


class _Encoder:
    """Writes arguments as the JSON of a `SciPyCall`, and gathers the op's inputs and graphs."""

    def __init__(self, function: str) -> None:
        self._function = function
        self.inputs: list[Node] = []
        self.graphs: list[Graph] = []

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, str):
            return value
        if isinstance(value, Tracer | BaseVariable | np.ndarray | np.generic | int | float):
            self.inputs.append(node_of(value))
            return ["input", len(self.inputs) - 1, _FORMS[kind_of(value)]]
        if isinstance(value, Objective):
            start, forms = len(self.inputs), [_FORMS[kind] for kind in value.kinds]
            self.inputs += value.captured
            self.graphs.append(value.graph)
            return ["graph", len(self.graphs) - 1, start, len(self.inputs), forms]
        if isinstance(value, Box):
            return ["bounds", list(map(self.encode, value))]
        if isinstance(value, tuple | list):
            return ["sequence", list(map(self.encode, value))]
        if type(value) is dict and all(type(key) is str for key in value):
            return {key: self.encode(each) for key, each in value.items()}
        what = "a function" if callable(value) else f"a {type(value).__name__}"
        raise refusal(f"{self._function} cannot be traced with {what} among these arguments")


class Box(tuple[Any, Any]):
    """Lower and upper bounds, which SciPy is given as a `Bounds`."""

    __slots__ = ()


def unpacked(bounds: Any) -> Any:
    """A `Box` in place of a `Bounds`. Anything else is returned as it is."""
    if not isinstance(bounds, scipy.optimize.Bounds):
        return bounds
    guard_reachable(current_capture(), [bounds], takes_all=True)
    return Box((bounds.lb, bounds.ub))


def float64_vector(function: str, x0: Any) -> Any:
    """A starting point, flattened. With lower precision, SciPy's methods each go their own way."""
    node = node_of(x0)
    if node.dtype.kind not in "iu" and node.dtype != FLOAT64:
        raise refusal(f"{function} can be traced only from a starting point of float64 or ints")
    return np.ravel(wrap(convert(node, FLOAT64), Kind.ARRAY))


def length_of(vector: Any) -> Size:
    return node_of(np.ravel(as_array(vector))).shape[0]


def check_callback(function: str, objective: Objective) -> Objective:
    if objective.dtype.kind != "f" or objective.rank > 1:
        raise refusal(
            f"{function} can be traced only if its function gives a real number or vector"
        )
    return objective


def check_derivative(function: str, derivative: Any) -> Any:
    """A keyword such as `jac`, where it is no function."""
    if type(derivative) is str and derivative == "cs":
        raise refusal(f"{function} cannot be traced with complex steps. Pass to.jacobian(fun)")
    return derivative


def nested(leaves: Mapping[str, Any]) -> Any:
    """The nest that has these paths. Numbers in a path are positions in a tuple."""
    groups: dict[str, dict[str, Any]] = {}
    for path, leaf in leaves.items():
        key, _, rest = path.partition(".")
        groups.setdefault(key, {})[rest] = leaf
    parts = {
        key: group[""] if "" in group else _PROXIES.get(key, lambda x: x)(nested(group))
        for key, group in groups.items()
    }
    return tuple(parts.values()) if "0" in parts else parts


def as_result(leaves: Mapping[str, Any]) -> OptimizeResult:
    return OptimizeResult(nested(leaves))
