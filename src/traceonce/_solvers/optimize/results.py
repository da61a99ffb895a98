"""The results that only some of the solvers have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.optimize

from traceonce._frontend.tracer.tracer import refusal
from traceonce._solvers.results import Fields, OptimizeResult

MET_NAN = "The function value at x={} is NaN; solver cannot continue."


class InverseHessian(Fields):
    """L-BFGS-B's operator, as the first `count` rows of its history."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refusal("L-BFGS-B's hess_inv can only be returned. Use to.hessian of the objective")

    def _box(self, given: Mapping[Any, Any]) -> Any:
        parts = self._parts()
        if np.ndim(count := parts["count"]):  # A map has stacked it.
            return parts
        history = parts["sk"][:count], parts["yk"][:count]
        return scipy.optimize.LbfgsInvHessProduct(*history) if parts["is_present"] else None


class RootResults(OptimizeResult):
    """Where the function gave NaN, SciPy's `iterations` is NaN. In a trace it is -1."""

    def _box(self, given: Mapping[Any, Any]) -> Any:
        real = super()._box(given)
        if type(real.iterations) is int and real.iterations < 0:
            real.update(iterations=np.nan, flag=MET_NAN.format(real.root))
        return real
