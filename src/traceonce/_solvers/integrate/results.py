"""What `solve_ivp` returns in a trace: proxies for its `OdeResult` and its `OdeSolution`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.integrate import DenseOutput, OdeSolution, OdeSolver, solve_ivp

from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, holds_tracer, node_of, refusal, wrap
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.complex_numbers import imag, make_complex, real
from traceonce._ir.ops.elementwise import where
from traceonce._ir.ops.shaping import concatenate, reshape, slice_axis, transpose
from traceonce._numpy.values import cast, error, new_array
from traceonce._solvers import graphs
from traceonce._solvers.integrate.interpolants import interpolate
from traceonce._solvers.integrate.outputs import Solution
from traceonce._solvers.results import Fields, OptimizeResult


@functools.cache
def _scipys_own() -> tuple[type, tuple[str, ...]]:
    """The class of a result, which is private, and the message for each status from -1 up."""

    def halt(t: float, y: Any) -> float:
        return t - 0.5

    vars(halt)["terminal"] = True
    ended, halted = (solve_ivp(lambda t, y: y, (0, 1), [1], events=x) for x in (None, halt))
    return type(ended), (OdeSolver.TOO_SMALL_STEP, ended.message, halted.message)


def as_parts(state: Node) -> Node:
    """A vector as the solver has it: a complex one is its real and then its imaginary parts."""
    return concatenate([real(state), imag(state)], 0) if state.dtype.kind == "c" else state


def from_parts(states: Node, is_complex: bool) -> Node:
    """The reverse of `as_parts`, along the last axis."""
    if not is_complex:
        return states
    axis, half = states.rank - 1, states.shape[-1] // 2
    return make_complex(*(slice_axis(states, axis, at, half) for at in (0, half)))


class OdeResult(OptimizeResult):
    """Its `message` is no field, so that a program which never reads it needs no strings."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _scipys_own()[0]

    def __getitem__(self, name: str) -> Any:
        if name != "message":
            return super().__getitem__(name)
        if not holds_tracer(self.status):
            return np.array(_scipys_own()[1], object)[self.status + 1]
        if node_of(self.status).rank:
            raise refusal("the messages of a map's solutions cannot be traced. Use `status`")
        return OneOf(self.status + 1, _scipys_own()[1], "the message")

    def __iter__(self) -> Iterator[str]:
        return iter([*self._parts(), "message"])

    def __repr__(self) -> str:
        raise refusal("only the fields of an OdeResult can be traced")

    def _box(self, given: Mapping[Any, Any]) -> Any:
        real = super()._box(given)
        real.message = self.message
        if self.y_events is not None:  # SciPy makes arrays of empty lists.
            real.y_events = [rows if len(rows) else np.empty(0) for rows in self.y_events]
        return real


class _Piece(DenseOutput):  # type: ignore[misc]
    """The interpolant of one step, outside a trace."""

    def __init__(self, start: float, end: float, coefficients: Any) -> None:
        super().__init__(start, end)
        self._coefficients = coefficients

    def _call_impl(self, t: Any) -> Any:
        fraction = (t - self.t_old) / (self.t - self.t_old or 1)
        return np.polynomial.polynomial.polyval(fraction, self._coefficients)


class DenseSolution(Fields):
    """It keeps the solve that made it, for derivatives, until it is taken apart."""

    @classmethod
    def of(cls, solution: Solution, is_complex: bool) -> DenseSolution:
        _, ends, table = solution.interpolants()
        nodes = {"ts": solution.mesh(), "ends": ends, "table": from_parts(table, is_complex)}
        made = cls({name: new_array(node) for name, node in nodes.items()})
        vars(made).update(_solution=solution, _is_complex=is_complex)
        return made

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return OdeSolution

    def __getattr__(self, name: str) -> Any:
        if name == "ts":
            return self._parts()[name]
        if name in ("t_min", "t_max"):
            return (np.minimum if name == "t_min" else np.maximum)(self.ts[0], self.ts[-1])
        if name == "ascending":
            return self.ts[-1] >= self.ts[0]
        if name == "n_segments":
            return self.ts.shape[0] - 1
        if name in ("interpolants", "ts_sorted", "side"):
            raise refusal(f"OdeSolution.{name} cannot be traced")
        raise AttributeError(name)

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
        direction = where(graphs.row(ends, 0) < graphs.row(starts, 0), graphs.float64(-1), 1)
        states = interpolate(starts, ends, table, graphs.frozen(times), direction)
        states = from_parts(solution.op()(states, times, *solution.arguments()), self._is_complex)
        return wrap(transpose(states, (1, 0)) if given.rank else graphs.row(states, 0), Kind.ARRAY)

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        if isinstance(parts["ts"], Tracer) and node_of(parts["ts"]).rank != 1:
            raise refusal("dense solutions cannot be stacked. Evaluate each where it is made")
        return cls(parts)

    def _box(self, given: Mapping[Any, Any]) -> Any:
        ts, ends, table = (self._parts()[name] for name in ("ts", "ends", "table"))
        return OdeSolution(ts, list(map(_Piece, ts[:-1], ends, table)))
