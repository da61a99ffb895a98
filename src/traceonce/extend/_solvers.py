"""What a solver or a sampler needs: an objective that is compiled apart, and workers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from traceonce._api import executors
from traceonce._api.derivatives.reverse import value_and_grad
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable
from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.tracer import node_of
from traceonce._function import pickling
from traceonce._function.compiled import Compiled
from traceonce._function.subroutines import subroutine
from traceonce._ir.graph.core_ops import results
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.effects.invoke import Invoke
from traceonce._numpy.values import as_array, result
from traceonce.extend._staging import compiled
from traceonce.extend._values import error, require

Part = TypeVar("Part")
Result = TypeVar("Result")


class Objective:
    """`function(x, *args)` and its gradient, for a float64 vector `x` of some size.

    It is compiled apart, so a solver that takes its `handle` is traced once for all objectives.
    It keeps the data and the variables as they are now, and pickles without the source.
    Objectives with one `key` share a cache of traces. `name` is for messages.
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
        self._code = subroutine(_compiled(key), np.zeros(size), function, args, what=name)

    def evaluate(self, x: Any) -> tuple[Any, Any]:
        """The value and the gradient, computed on NumPy, where a failed check raises."""
        value, gradient = self._code.interpret(np.asarray(x, np.float64))
        return value, gradient

    @property
    def handle(self) -> Any:
        """A nest of int64s to pass into a compiled function, which cannot then be saved.

        There, `handle(x)` gives whether the objective's checks passed, its value and its gradient.
        """
        handle = _ObjectiveHandle(self._code.address, np.int64(self._size))
        handle._owner = self
        return handle


class _Owned:
    """Has an attribute that is no part of the nest. It keeps the code at the address alive."""

    __slots__ = ("_owner",)
    _owner: Objective


@dataclasses.dataclass
class _ObjectiveHandle(_Owned):
    _address: Any
    _size: Any

    def __call__(self, x: Any) -> tuple[Any, ...]:
        if (x := as_array(x)).ndim != 1 or x.dtype != FLOAT64:
            raise error(TypeError, f"an objective takes a float64 vector, not {x!r}")
        message, size = "the objective takes {} numbers, and got {}", x.shape[0]
        address = require(self._address, self._size == size, ValueError, message, self._size, size)
        types = ArrayType(FLOAT64, ()), node_of(x).array_type
        return tuple(map(result, results(Invoke(types)(node_of(address), node_of(x)))))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a handle is valid in this process alone. Pickle its Objective")


@functools.lru_cache(maxsize=1024)
def _compiled(key: Hashable) -> Any:
    return compiled(_with_gradient)


def _with_gradient(x: Any, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    value, gradient = value_and_grad(lambda x: call_user(function, x, *args))(x)
    return as_array(value).astype(FLOAT64)[()], gradient


def pickle_function(function: Any) -> Any:
    """What plain `pickle` can store of functions, even lambdas. Its `unpack()` gives them back.

    The variables, modules and compiled functions that they use stay shared within the pickle.
    """
    return pickling.pack(function, (Compiled, BaseVariable, BaseModule))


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
