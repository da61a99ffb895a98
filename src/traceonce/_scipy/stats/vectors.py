"""The formulas of the Dirichlet and multinomial distributions, along the last axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._scipy.special.functions import on_arrays
from traceonce._scipy.special.ops import gamma, logarithmic

_gammaln, _xlogy = on_arrays(gamma.gammaln), on_arrays(logarithmic.xlogy)


def _log_dirichlet_constant(alpha: Any) -> Any:
    return _gammaln(alpha.sum(-1)) - _gammaln(alpha).sum(-1)


def log_dirichlet(x: Any, alpha: Any) -> Any:
    return _xlogy(alpha - 1, x).sum(-1) + _log_dirichlet_constant(alpha)


def _log_orderings(counts: Any) -> Any:
    return _gammaln(counts.sum(-1) + 1) - _gammaln(counts + 1).sum(-1)


def log_multinomial(counts: Any, p: Any) -> Any:
    return _xlogy(counts, p).sum(-1) + _log_orderings(counts)


OF_VECTORS: dict[tuple[str, str], Callable[..., Any]] = {
    ("dirichlet", "logpdf"): log_dirichlet,
    ("multinomial", "logpmf"): log_multinomial,
}
