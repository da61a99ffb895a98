"""Runs a model forward, from a fit's draws or from its prior, and draws its observations afresh."""

from __future__ import annotations

from typing import Any

from traceonce.extend import as_array, error, require
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.improper import Flat
from traceonce.prob._maths import Shape
from traceonce.prob._models.joint import JointDistribution, over_draws
from traceonce.prob._models.sites import Role, Site, drawn, shape_of_draw
from traceonce.prob._staging import key_from, staged
from traceonce.random import Generator


def predicted(
    model: JointDistribution, draws: dict[str, Any], shape: Shape, seed: Any
) -> dict[str, Any]:
    """All the variables that do not come from `draws`, whose arrays start with `shape`."""
    return dict(staged(_predicted, model, draws, shape, key_from(seed)))


def _predicted(model: JointDistribution, draws: dict[str, Any], shape: Shape, key: Any) -> Any:
    rng = Generator(as_array(key))

    def one(rows: dict[str, Any]) -> dict[str, Any]:
        def choose(name: str, part: Distribution) -> Any:
            return _fitting(name, rows[name], part) if name in rows else drawn(part, rng)

        sites = model._run(choose)
        if draws and not any(site.distribution and site.name in rows for site in sites):
            message = f"{model!r} has none of the fit's variables: {', '.join(draws)}"
            raise error(ValueError, message)
        return {
            site.name: site.redrawn(rng) if site.role is Role.OBSERVED else site.value
            for site in sites
            if _is_new(site, rows)
        }

    return over_draws(shape, one, draws)


def _is_new(site: Site, given: dict[str, Any]) -> bool:
    if site.role is Role.OBSERVED and isinstance(site.distribution, Flat):
        return False
    return site.role is Role.DERIVED or (site.role is not Role.FACTOR and site.name not in given)


def _fitting(name: str, value: Any, distribution: Distribution) -> Any:
    shape = shape_of_draw(distribution)
    fits: Any = value.ndim == len(shape)
    for size, wanted in zip(value.shape, shape, strict=False):
        fits = fits & (size == wanted)
    message = (
        f"{name!r} has another shape in this model than in the fit. For a variable of new rows or "
        f"groups, draw it afresh with redraw=[{name!r}]"
    )
    return require(as_array(value), fits, ValueError, message)
