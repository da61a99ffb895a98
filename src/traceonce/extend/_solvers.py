"""What a solver or a sampler needs: an objective that is compiled apart, and workers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from traceonce._api import executors
from traceonce._api.custom_rules.root import close_over_arrays
from traceonce._api.derivatives.reverse import value_and_grad
from traceonce._api.effects import numpy_function
from traceonce._backends.cpu.runtime.subroutines import Subroutine
from traceonce._errors import TraceError
from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.tracer.recording import call_user, recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap
from traceonce._function import pickling
from traceonce._function.subroutines import closure_subroutine, impure, subroutine
from traceonce._ir.graph.core_ops import constant, parameter, results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.effects.invoke import CALLEES, Invoke
from traceonce._numpy.values import as_array, result
from traceonce.extend._staging import compiled, expect_trace, is_tracing
from traceonce.extend._values import error, require

Part = TypeVar("Part")
Result = TypeVar("Result")

_SEAL = 0x5EA1_0B1E_C71F_E5ED
_ALTERED = "an objective's handle has been altered. Pass it on as it is"


class Objective:
    """`function(x, *args)` and its gradient, for a float64 vector `x` of some size.

    It is compiled apart, so a solver that takes its `handle` is traced once for all objectives.
    It keeps the data and the variables as they are now, and pickles without the source.
    Objectives with one `key` share a cache of traces. `name` is for messages.
    One that is made in a trace may capture traced values, and is used through `pass_to`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        size: int,
        *args: Any,
        key: Hashable = None,
        name: str = "an objective",
    ) -> None:
        self._size = size
        self._graph: Graph | None = None
        if is_tracing():
            self._graph, self._captured = _closed(function, size, args, name)
        else:
            self._subroutine = subroutine(_compiled(key), np.zeros(size), function, args, what=name)

    @classmethod
    def _of(cls, code: Subroutine, size: int) -> Objective:
        objective = cls.__new__(cls)
        objective._size, objective._graph, objective._subroutine = size, None, code
        return objective

    @property
    def _code(self) -> Subroutine:
        if self._graph is not None:
            raise error(TraceError, "an objective that is made in a trace is used through pass_to")
        return self._subroutine

    def pass_to(self, solver: Callable[..., Any], args: Sequence[Any], result_spec: Any) -> Any:
        """`solver(objective, *args)` in Python in each call, as by `to.numpy_function`.

        The solver's objective has that call's values for all that was traced, with no new trace.
        """
        if self._graph is None:
            return numpy_function(functools.partial(solver, self), args, result_spec)
        call = functools.partial(_solve, solver, self._graph, self._size)
        return numpy_function(call, (self._captured, args), result_spec)

    def evaluate(self, x: Any) -> tuple[Any, Any]:
        """The value and the gradient, computed on NumPy, where a failed check raises."""
        if np.shape(x) != (self._size,):
            raise ValueError(f"the objective takes {self._size} numbers, not shape {np.shape(x)}")
        value, gradient = self._code.interpret(np.asarray(x, np.float64))
        return value, gradient

    @property
    def handle(self) -> Any:
        """A nest of int64s to pass into a compiled function, which cannot then be saved.

        There, `handle(x)` gives whether the objective's checks passed, its value and its gradient.
        """
        address = self._code.address
        return _ObjectiveHandle(address, np.int64(self._size), address ^ self._size ^ _SEAL)


def _closed(
    function: Callable[..., Any], size: int, args: tuple[Any, ...], name: str
) -> tuple[Graph, list[Any]]:
    """The graph of the value and the gradient, and what it captures from the running trace."""
    token = recording().token
    with staging() as stage:
        store(token, constant(True))
        x = parameter(ArrayType(FLOAT64, (size,)))
        nodes = [*map(node_of, _with_gradient(wrap(x, Kind.ARRAY), function, args)), token.node]
    stage.written.pop(token, None)
    if stage.written:
        raise impure(name)
    (graph,), captured = close_over_arrays(stage.body([x], nodes))
    return graph, [wrap(node, Kind.ARRAY) for node in captured]


def _solve(solver: Callable[..., Any], graph: Graph, size: int, captured: Any, args: Any) -> Any:
    return solver(Objective._of(closure_subroutine(graph, captured, np.zeros(size)), size), *args)


class _LiveAddress:
    """An attribute that keeps the code at a real address alive, in every copy of a handle."""

    def __get__(self, handle: Any, owner: Any = None) -> Any:
        return handle._held[0]

    def __set__(self, handle: Any, address: Any) -> None:
        is_real = not isinstance(address, Tracer) and isinstance(
            address, int | np.generic | np.ndarray
        )
        codes = [CALLEES.get(each) for each in np.ravel(address).tolist()] if is_real else []
        if any(each is None for each in codes):
            raise ValueError(_ALTERED)
        handle._held = address, codes


class _Held:
    __slots__ = ("_held",)  # It is no field, and so no part of the nest.
    _address = _LiveAddress()


@dataclasses.dataclass
class _ObjectiveHandle(_Held):
    _address: Any = dataclasses.field()
    _size: Any = dataclasses.field()
    _seal: Any = dataclasses.field()
    """Shows in a trace that the other two are as they were made."""

    def __call__(self, x: Any) -> tuple[Any, ...]:
        expect_trace("an objective's handle")
        if (x := as_array(x)).ndim != 1 or x.dtype != FLOAT64:
            raise error(TypeError, f"an objective takes a float64 vector, not {x!r}")
        message, size = "the objective takes {} numbers, and got {}", x.shape[0]
        is_intact = self._address ^ self._size ^ self._seal == _SEAL
        address = require(self._address, is_intact, ValueError, _ALTERED)
        address = require(address, self._size == size, ValueError, message, self._size, size)
        types = ArrayType(FLOAT64, ()), node_of(x).array_type
        return tuple(map(result, results(Invoke(types)(node_of(address), node_of(x)))))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a handle is valid in this process alone. Pickle its Objective")


@functools.lru_cache(maxsize=1024)
def _compiled(key: Hashable) -> Any:
    return compiled(_with_gradient)


def _with_gradient(x: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    running = recording()  # It may be the caller's, which goes on afterwards.
    was_objective, running.is_objective = running.is_objective, True
    try:
        value, gradient = value_and_grad(lambda x: call_user(function, x, *args))(x)
    finally:
        running.is_objective = was_objective
    return as_array(value).astype(FLOAT64)[()], gradient


def pickle_function(function: Any) -> Any:
    """What plain `pickle` can store of functions, even lambdas. Its `unpack()` gives them back.

    The variables, modules and compiled functions that they use stay shared within the pickle.
    """
    return pickling.pack(function)


def executor_map(
    executor: Any,
    work: Callable[[Part], Result],
    parts: Sequence[Part],
    on_done: Callable[[Part], object] | None = None,
) -> list[Result]:
    """`work` of each part, in order, on a Dask client or a `concurrent.futures` executor.

    `work` is pickled once, and must be pure. The first part to fail raises, and cancels the rest.
    """
    executors.check_executor(executor)
    return executors.spread(executor, work, parts, on_done)
