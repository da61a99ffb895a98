"""The op that runs one of `scipy.optimize`'s solvers, with compiled graphs as its callbacks.

It is apart from the rules in `optimize`, since a pickle may name it before SciPy is imported.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from traceonce._errors import TraceError
from traceonce._function.execution.checkpoint_dispatch import executable_for
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import as_size, dimension, parameter
from traceonce._ir.graph.failures import Failure
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, NoRule, Tangent, new_trace
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.effects.callbacks import FORMS, PythonOp, private_copy
from traceonce._ir.ops.effects.host_calls import HostCall
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.shaping import conform, ints
from traceonce._ir.ops.warning import warn_at_caller
from traceonce._passes.simplify.simplify import simplify
from traceonce._records import record

CATCHABLE: dict[str, type[Exception]] = {"RuntimeError": RuntimeError, "ValueError": ValueError}
"""The exceptions that the op can report in a result, for a `try` around it."""

_programs: WeakKeyDictionary[Graph, Callable[..., Any]] = WeakKeyDictionary()


@record
class SciPyCall(HostCall, PythonOp):
    """Calls `function` and gives the `fields` of its result, after a code for what it has caught.

    `arguments` is JSON for the keywords, in which a tagged pair stands for an input, a graph or a
    container (see `_decoded`). The graphs are in a tuple, where no pass looks into them. The code
    is 0, or one more than the position in `catches` of the exception that ended the call.
    """

    kind = "scipy_call"
    function: str
    arguments: str
    graphs: tuple[Graph, ...]
    fields: tuple[str, ...]
    catches: tuple[str, ...]
    types: tuple[ArrayType, ...]

    @property
    def name(self) -> str:
        return self.function

    @property
    def description(self) -> str:
        return f"scipy.optimize.{self.function}"

    @property
    def failure(self) -> Failure | None:
        return None if self.catches else Failure(RuntimeError, f"{self.description} has failed")

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        raise NoRule(
            f"this result of {self.description} has no derivative. Only the solution and the "
            "fields that follow from it have one, and only if the objective has derivatives"
        )

    def evaluate(self, *arrays: Any) -> list[Any]:
        keywords = self._decoded(json.loads(self.arguments), list(map(private_copy, arrays)))
        caught = tuple(CATCHABLE[name] for name in self.catches)
        try:
            found = dict(fields_of(call(self.function, keywords)))
        except caught as error:
            code = 1 + [isinstance(error, each) for each in caught].index(True)
            return [np.int64(code), *map(_blank, self.types[1:])]
        values = [np.int64(0)]
        for name, type in zip(self.fields, self.types[1:], strict=True):
            if name not in found and not name.startswith(OPTIONAL):
                raise TraceError(f"{self.description} gave no {name}, which it usually does")
            values.append(_fitted(found[name], type) if name in found else _blank(type))
        return self.checked(values)

    def _decoded(self, value: Any, inputs: Sequence[Any]) -> Any:
        match value:
            case ["input", position, form]:
                return FORMS[form](inputs[position])
            case ["graph", position, start, end, forms]:
                return _callback(self.graphs[position], inputs[start:end], forms)
            case ["sequence", items]:
                return tuple(self._decoded(each, inputs) for each in items)
            case ["bounds", items]:
                return _optimize().Bounds(*(self._decoded(each, inputs) for each in items))
            case dict():
                return {key: self._decoded(each, inputs) for key, each in value.items()}
        return value


def _optimize() -> Any:
    return importlib.import_module("scipy.optimize")


def call(function: str, given: Mapping[str, Any]) -> Any:
    """Call a solver whose callbacks take only the unknowns, and get all that it has to tell."""
    keywords = dict(given)
    if function == "curve_fit":
        count = keywords.pop("count")
        keywords |= {
            x: _as_model(keywords[x], count) for x in ("f", "jac") if callable(keywords[x])
        }
    elif function == "fsolve" and not keywords["full_output"]:
        *_, status, message = found = _optimize().fsolve(**keywords | {"full_output": True})
        if status not in range(1, 6):
            raise TypeError(message)
        if status != 1:
            warn_at_caller(message, RuntimeWarning)
        return found
    return getattr(_optimize(), function)(**keywords)


def _as_model(callback: Callable[..., Any], count: int) -> Callable[..., Any]:
    """A model for `curve_fit`, which counts its parameters. The callback has its own `xdata`."""

    def model(xdata: Any, *parameters: Any) -> Any:
        return callback(parameters)

    vars(model)["__signature__"] = _signature(count + 1)
    return model


@functools.lru_cache(maxsize=32)
def _signature(count: int) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(f"p{at}", kind) for at in range(count)])


OPTIONAL = ("cov_x.", "hess_inv.")
"""The starts of the fields that SciPy may leave out, which are then zeros."""


def fields_of(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves of a solver's result, each with a path such as "2.fvec"."""
    if path == "cov_x" and value is not None:
        value = {"is_present": True, "value": value}
    elif isinstance(value, _optimize().LbfgsInvHessProduct):
        value = {"is_present": True, "count": len(value.sk), "sk": value.sk, "yk": value.yk}
    if not isinstance(value, dict | tuple):
        yield path, value
        return
    for key, part in value.items() if isinstance(value, dict) else enumerate(value):
        yield from fields_of(part, f"{path}.{key}" if path else str(key))


def _blank(type: ArrayType) -> Any:
    return np.full(ints(type.shape), "" if type.dtype.hasobject else 0, type.dtype)


def _fitted(value: Any, type: ArrayType) -> Any:
    """A field in its declared type. L-BFGS-B's history may have fewer rows, and is padded."""
    array, shape = np.asarray(value, type.dtype), ints(type.shape)
    if type.dtype.kind in "bi" and not np.array_equal(array, value):
        raise TraceError(f"SciPy gave {value} for a field that usually holds whole numbers")
    if array.ndim == len(shape) == 2 and len(array) < shape[0]:
        return np.pad(array, [(0, shape[0] - len(array)), (0, 0)])
    return array


def _callback(graph: Graph, captured: Sequence[Any], forms: Sequence[str]) -> Callable[..., Any]:
    """A function of float64 vectors. The graph also takes and gives a token."""
    if (program := _programs.get(graph)) is None:
        program = _programs[graph] = executable_for(_as_program(graph), {})
    makers, given = [FORMS[form] for form in forms], [*captured, np.array(True)]

    def callback(*vectors: Any) -> Any:
        found = program(*given, *(np.asarray(each, np.float64) for each in vectors))
        parts = [make(np.asarray(each)) for make, each in zip(makers, found, strict=False)]
        return tuple(parts) if len(parts) > 1 else parts[0]

    return callback


def _as_program(graph: Graph) -> Graph:
    """A closed body as a whole program, whose parameters' sizes must be plain dimensions."""
    with new_trace():
        copy, parameters = NodeMap(), list[Node]()
        for node in graph.parameters:
            shape = [x if isinstance(x, int) else dimension() for x in node.shape]
            parameters += [x for x in shape if isinstance(x, Node)]
            sizes = tuple(as_size(x) if isinstance(x, Node) else x for x in shape)
            parameters.append(given := parameter(ArrayType(node.dtype, sizes)))
            expected = copy.type(node.array_type).shape
            what = "an argument of a solver's callback"
            copy[node] = Extent()(given) if node.nonnegative else conform(given, expected, what)
        copy.add(graph.nodes)
        return simplify(Graph(parameters, [copy[node] for node in graph.results]))
