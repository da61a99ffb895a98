"""A model as a density over one vector of unconstrained numbers, which is what samplers need.

Apart from `describe`, these run inside a trace, and are for one `position`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from traceonce.extend import as_array, depends_on, error
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.improper import Flat
from traceonce.prob._maths import Shape, added, check_trailing_shape
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.sites import Role, Site, broadcast_value, expect_known, shape_of_draw
from traceonce.prob._staging import staged
from traceonce.random import Generator


class Description(NamedTuple):
    size: int
    """The length of a position."""
    latents: dict[str, tuple[int, ...]]
    """The shape of each latent variable's value."""
    observed: dict[str, Any]


def describe(model: JointDistribution) -> Description:
    """What a sampler must know beforehand. It raises, by name, for what would stop one."""
    if not isinstance(model, JointDistribution):
        raise TypeError(f"expected a JointDistribution, such as `model.pin(y=y)`, not {model!r}")
    size, latents, observed = staged(_describe, model, jit_compile=False)
    return Description(
        int(size), {name: tuple(map(int, x)) for name, x in latents.items()}, observed
    )


def _describe(model: JointDistribution) -> tuple[Any, ...]:
    dry_run = model._rehearse()
    dry_run.check_observations()
    for site in dry_run.with_role(Role.LATENT, Role.OBSERVED):
        for where, text in site.distribution._parameter_violations():
            dry_run.forbid(where, f"{site.name!r} has no finite density:", text)
    latents = dry_run.with_role(Role.LATENT)
    if not latents:
        raise error(ValueError, f"{model!r} has no latent variable, so there is nothing to sample")
    return (
        sum(math.prod(_free_shape(site.name, site.distribution)) for site in latents),
        {site.name: site.value.shape for site in latents},
        {site.name: site.value for site in dry_run.with_role(Role.OBSERVED)},
    )


def _free_shape(name: str, distribution: Distribution) -> Shape:
    if distribution.support.is_discrete:
        raise error(
            ValueError,
            f"{name!r} is a discrete latent variable, and the sampler needs a gradient. "
            "Pin it, or sum it out with MixtureSameFamily or a Factor",
        )
    return distribution.support.bijector()._inverse_shape(shape_of_draw(distribution))


class _Walk:
    """A run in which each latent variable takes the next stretch of the position.

    One that has a value in `known` takes that, and its stretch is worked out.
    """

    def __init__(
        self, model: JointDistribution, position: Any, known: Mapping[str, Any] | None = None
    ) -> None:
        self._position, self._start, self._known = as_array(position), 0, known or {}
        self.stretches: list[Any] = []
        self.priors: dict[str, Any] = {}
        self.sites = model._run(self._take)

    def _take(self, name: str, distribution: Distribution) -> Any:
        traced = distribution._traced(np.float64)
        shape = _free_shape(name, traced)
        start, self._start = self._start, self._start + math.prod(shape)
        free = self._position[start : self._start].reshape(shape)
        if name in self._known:
            free = _free_form(name, traced, self._known[name])
        self.stretches.append(free.ravel())
        value, terms = traced._free_terms(free)
        self.priors[name] = traced._total(terms, value)
        return value

    def observed(self) -> list[Site]:
        return [site for site in self.sites if site.role is Role.OBSERVED]


def _free_form(name: str, distribution: Distribution, value: Any) -> Any:
    shape, what = shape_of_draw(distribution), f"the initial value of {name!r}"
    x = check_trailing_shape(broadcast_value(value, distribution).astype(np.float64), shape, what)
    if x.ndim != len(shape):
        raise error(ValueError, f"{what} has {x.ndim} axes, and not {len(shape)}")
    bijector = distribution.support.bijector()
    is_missed = bijector._misses(x)[(..., *[None] * bijector.forward_min_event_ndims)]
    return np.where(is_missed, np.nan, bijector._inverse(x))


def log_density_parts(model: JointDistribution, position: Any) -> dict[str, Any]:
    """By name, with the Jacobian in each latent variable's term."""
    walk = _Walk(model, position)
    parts = {}
    for site in walk.sites:
        if site.role is Role.LATENT:
            parts[site.name] = walk.priors[site.name]
        elif site.role is Role.OBSERVED:
            parts[site.name] = _log_likelihood(site, position)
        elif site.role is Role.FACTOR:
            parts[site.name] = site.log_prob()
    return parts


def _log_likelihood(site: Site, position: Any) -> Any:
    """`describe` has checked the observations, except against bounds that move."""
    total = site.distribution._total(site.distribution._terms(site.x), site.x)
    for where, _ in site.distribution.support._violations(site.x):
        if depends_on(where, position):
            total = np.where(np.any(where), -np.inf, total)
    return total


def log_density(model: JointDistribution, position: Any) -> Any:
    """NaN or -inf where a parameter is invalid."""
    return added(log_density_parts(model, position).values())[()]


def constrain(model: JointDistribution, position: Any) -> dict[str, Any]:
    """The values of the latent variables and the Deterministics."""
    sites = _Walk(model, position).sites
    return {site.name: site.value for site in sites if site.role in (Role.LATENT, Role.DERIVED)}


def unconstrain(model: JointDistribution, values: Mapping[str, Any], position: Any) -> Any:
    """The position with these values put in. One that is outside its support gives NaN."""
    walk = _Walk(model, position, values)
    known = [site.name for site in walk.sites if site.role in (Role.LATENT, Role.DERIVED)]
    expect_known(values, known, "the initial values")
    return np.concatenate(walk.stretches)


def log_likelihood(model: JointDistribution, position: Any) -> dict[str, Any]:
    """For each observed variable, the log density of each event."""
    sites = _Walk(model, position).observed()
    return {site.name: site.distribution._log_prob(site.x) for site in sites}


def predict(model: JointDistribution, position: Any, rng: Generator) -> dict[str, Any]:
    """A fresh draw of each observed variable, given the other observations as they were."""
    return {
        site.name: site.distribution._sample(rng, site.distribution._events(site.x))
        for site in _Walk(model, position).observed()
        if not isinstance(site.distribution, Flat)
    }
