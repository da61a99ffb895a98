"""Which of our methods serves each of SciPy's names."""

from __future__ import annotations

from traceonce._ir.graph.sizes import Size, is_small
from traceonce._solvers.closures import Closure
from traceonce._solvers.integrate.rosenbrock import Rosenbrock, Switching
from traceonce._solvers.integrate.runge_kutta import EighthOrder, Explicit, Method

STIFF = ("Radau", "BDF", "LSODA")


def method_named(name: str, rhs: Closure, size: Size) -> Method:
    if name in STIFF:
        return Switching(rhs) if name == "LSODA" and not is_small((size,)) else Rosenbrock(rhs)
    return (EighthOrder if name == "DOP853" else Explicit)(rhs, name)
