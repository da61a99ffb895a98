"""What a solver or a sampler needs: an objective that is compiled apart, and workers."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from traceonce._api import executors
from traceonce._api.derivatives.reverse import value_and_grad
from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._function import pickling
from traceonce._function.subroutines import subroutine
from traceonce._ir.graph.core_ops import results
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.effects.invoke import CALLEES, Invoke
from traceonce._numpy.values import as_array, result
from traceonce.extend._staging import compiled, expect_trace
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
    value, gradient = value_and_grad(lambda x: call_user(function, x, *args))(x)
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
