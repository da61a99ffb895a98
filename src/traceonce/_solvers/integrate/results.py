"""What `solve_ivp` returns in a trace: proxies for its `OdeResult` and its `OdeSolution`."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.integrate import DenseOutput, OdeSolution, OdeSolver

from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, holds_tracer, node_of, refusal, wrap
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.complex_numbers import imag, make_complex, real
from traceonce._ir.ops.elementwise import where
from traceonce._ir.ops.shaping import concatenate, reshape, slice_axis, transpose
from traceonce._numpy.values import cast, error, new_array
from traceonce._solvers.integrate import graphs
from traceonce._solvers.integrate.interpolants import interpolate
from traceonce._solvers.integrate.outputs import Solution

_IVP: Any = importlib.import_module("scipy.integrate._ivp.ivp")
_MESSAGES = (OdeSolver.TOO_SMALL_STEP, _IVP.MESSAGES[0], _IVP.MESSAGES[1])
"""For each status, from -1 up."""


def as_parts(state: Node) -> Node:
    """A vector as the solver has it: a complex one is its real and then its imaginary parts."""
    return concatenate([real(state), imag(state)], 0) if state.dtype.kind == "c" else state


def from_parts(states: Node, is_complex: bool) -> Node:
    """The reverse of `as_parts`, along the last axis."""
    if not is_complex:
        return states
    axis, half = states.rank - 1, states.shape[-1] // 2
    return make_complex(*(slice_axis(states, axis, at, half) for at in (0, half)))


class _Fields(Proxy):
    """A proxy whose parts are its attributes."""

    __slots__ = ("_fields",)

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._fields:
            return self._derived(name)
        return self._fields[name]

    def _derived(self, name: str) -> Any:
        if hasattr(self.__class__, name) or name in ("interpolants", "ts_sorted", "side"):
            raise refusal(f"{type(self).__name__}.{name} cannot be traced")
        raise AttributeError(name)

    def _parts(self) -> dict[Any, Any]:
        return dict(self._fields)

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        return cls(parts)

    def _plain(self) -> Any:
        return {name: x._plain() if isinstance(x, Proxy) else x for name, x in self._fields.items()}

    def _for_callback(self) -> Any:
        return self

    def _in_callback(self) -> Any:
        return self._box({})

    def _refuse(self, *_: Any) -> Any:
        raise refusal(f"only the fields of an {type(self).__name__} can be traced")

    _array = _length = __iter__ = __len__ = __setitem__ = __repr__ = __eq__ = _refuse
    __hash__ = object.__hash__

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            self._refuse()
        object.__setattr__(self, name, value)

    def __bool__(self) -> bool:
        return True

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        raise refusal(f"{name} cannot be traced for a result of solve_ivp. Pass its fields")


class OdeResult(_Fields):
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _IVP.OdeResult

    def _derived(self, name: str) -> Any:
        if name != "message":
            return super()._derived(name)
        if holds_tracer(self.status):
            if node_of(self.status).rank:
                raise refusal("the messages of a map's solutions cannot be traced. Use `status`")
            return OneOf(self.status + 1, _MESSAGES, "the message")
        return np.array(_MESSAGES, object)[self.status + 1]

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return getattr(self, name)

    def __contains__(self, name: str) -> bool:
        return name == "message" or name in self._fields

    def _box(self, given: Mapping[Any, Any]) -> Any:
        fields = self._fields | {"message": self.message}
        if isinstance(self.sol, Proxy):
            fields["sol"] = self.sol._box(given)
        if self.y_events is not None:  # SciPy makes arrays of empty lists.
            fields["y_events"] = [rows if len(rows) else np.empty(0) for rows in self.y_events]
        return _IVP.OdeResult(fields)


class _Piece(DenseOutput):  # type: ignore[misc]
    """The interpolant of one step, outside a trace."""

    def __init__(self, start: float, end: float, coefficients: Any) -> None:
        super().__init__(start, end)
        self._coefficients = coefficients

    def _call_impl(self, t: Any) -> Any:
        fraction = (t - self.t_old) / (self.t - self.t_old or 1)
        return np.polynomial.polynomial.polyval(fraction, self._coefficients)


class DenseSolution(_Fields):
    __slots__ = ("_is_complex", "_solution")

    @classmethod
    def of(cls, solution: Solution, is_complex: bool) -> DenseSolution:
        _, ends, table = solution.interpolants()
        nodes = {"ts": solution.mesh(), "ends": ends, "table": from_parts(table, is_complex)}
        made = cls({name: new_array(node) for name, node in nodes.items()})
        made._solution, made._is_complex = solution, is_complex
        return made

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return OdeSolution

    def _derived(self, name: str) -> Any:
        if name in ("t_min", "t_max"):
            return (np.minimum if name == "t_min" else np.maximum)(self.ts[0], self.ts[-1])
        if name == "ascending":
            return self.ts[-1] >= self.ts[0]
        return self.ts.shape[0] - 1 if name == "n_segments" else super()._derived(name)

    def __call__(self, t: Any) -> Any:
        if active_recording() is None:
            return self._box({})(t)
        if not hasattr(self, "_solution"):
            raise refusal(
                "this dense solution has left the branch, loop or map that made it. "
                "Evaluate it there"
            )
        given, solution = cast(t, FLOAT64), self._solution
        if given.rank > 1:
            raise error(ValueError, "`t` must be a float or a 1-D array.")
        times = given if given.rank else reshape(given, (1,))
        starts, ends, table = solution.interpolants()
        direction = where(graphs.row(ends, 0) < graphs.row(starts, 0), graphs.real(-1), 1)
        states = interpolate(starts, ends, table, graphs.frozen(times), direction)
        states = from_parts(solution.op()(states, times, *solution.arguments()), self._is_complex)
        return wrap(transpose(states, (1, 0)) if given.rank else graphs.row(states, 0), Kind.ARRAY)

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        if isinstance(parts["ts"], Tracer) and node_of(parts["ts"]).rank != 1:
            raise refusal("dense solutions cannot be stacked. Evaluate each where it is made")
        return cls(parts)

    def _box(self, given: Mapping[Any, Any]) -> Any:
        return OdeSolution(self.ts, list(map(_Piece, self.ts[:-1], self.ends, self.table)))
