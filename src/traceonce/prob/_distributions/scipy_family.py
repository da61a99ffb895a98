"""The base of the families that `scipy.stats` has too, which take their formulas from its rules."""

from __future__ import annotations

from typing import Any

from traceonce.extend import standard_formula
from traceonce.prob._distributions.base import Distribution


class ScipyFamily(Distribution):
    """An increasing function of a variable `z`, which has one of SciPy's standard forms."""

    _FORM: str
    """Its name in `scipy.stats`."""

    @property
    def _shapes(self) -> tuple[Any, ...]:
        """Its shape parameters there."""
        return ()

    def _standardized(self, x: Any) -> Any:
        return x

    def _restored(self, z: Any) -> Any:
        return z

    def _formula(self, method: str, z: Any) -> Any:
        return standard_formula(self._FORM, method, z, *self._shapes).astype(z.dtype)

    def _tail(self, x: Any, *, upper: bool) -> Any:
        return self._formula("sf" if upper else "cdf", self._standardized(x))

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._formula("logsf" if upper else "logcdf", self._standardized(x))

    def _closed_quantile(self, mass: Any, *, upper: bool) -> Any:
        if self.support.is_discrete:
            return None
        return self._restored(self._formula("isf" if upper else "ppf", mass))
