"""A model as a density over one vector of unconstrained numbers, which is what samplers need.

The functions that take a `position` run inside a trace, and are for that one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from traceonce.extend import as_array, depends_on, error, is_traced, tree_flatten
from traceonce.prob._bijectors.base import Identity
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.improper import Flat
from traceonce.prob._maths import Shape, added, check_trailing_shape
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.missing import gaps_name
from traceonce.prob._models.sites import Role, Site, broadcast_value, expect_known, shape_of_draw
from traceonce.prob._staging import staged
from traceonce.random import Generator


class Description(NamedTuple):
    size: int
    """The length of a position."""
    latents: dict[str, tuple[int, ...]]
    """The shape of each latent variable's value."""
    observed: dict[str, Any]
    owners: dict[str, int]
    """How many coordinates each latent variable has, in order."""
    bounded: list[str]
    """The latent variables whose coordinates are not their values."""


def describe(model: JointDistribution) -> Description:
    """What a sampler must know beforehand. It raises, by name, for what would stop one."""
    if not isinstance(model, JointDistribution):
        raise TypeError(f"expected a JointDistribution, such as `model.pin(y=y)`, not {model!r}")
    latents, observed, owners, bounded = staged(_describe, model, jit_compile=False)
    shapes = {name: tuple(map(int, shape)) for name, shape in latents.items()}
    owners = {name: int(count) for name, count in owners.items()}
    return Description(sum(owners.values()), shapes, observed, owners, bounded)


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
        {site.name: site.value.shape for site in latents},
        {site.name: site.observation() for site in dry_run.with_role(Role.OBSERVED)},
        {site.name: math.prod(_free_shape(site.name, site.distribution)) for site in latents},
        [x.name for x in latents if not isinstance(x.distribution.support.bijector(), Identity)],
    )


def latent_names(model: JointDistribution) -> list[str]:
    return list(staged(_declared, model, Role.LATENT, jit_compile=False))


def factors(model: JointDistribution) -> dict[str, bool | None]:
    """For each factor, whether it stands for observations, if it says."""
    return dict(staged(_declared, model, Role.FACTOR, jit_compile=False))


def has_flat_prior(model: JointDistribution) -> bool:
    return bool(staged(_has_flat_prior, model, jit_compile=False))


def _has_flat_prior(model: JointDistribution) -> bool:
    return any(type(site.distribution) is Flat for site in model._rehearse().with_role(Role.LATENT))


def factors_of_data(model: JointDistribution) -> list[str]:
    """Those that are computed from the model's arguments or its pinned values."""
    return list(staged(_factors_of_data, model, jit_compile=False))


def _factors_of_data(model: JointDistribution) -> list[str]:
    data = list(filter(is_traced, tree_flatten((model._args, model._kwargs, model._pins))[0]))
    sites = model._rehearse().with_role(Role.FACTOR)
    return [site.name for site in sites if depends_on(site.value, *data)]


def _declared(model: JointDistribution, role: Role) -> dict[str, bool | None]:
    return {site.name: site.is_likelihood for site in model._rehearse().with_role(role)}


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


def log_density_parts(
    model: JointDistribution, position: Any, *, has_jacobian: bool = True
) -> dict[str, Any]:
    """By name. With the Jacobian it is a density of positions, and without, one of values."""
    walk = _Walk(model, position)
    parts = {}
    for site in walk.sites:
        if site.role is Role.LATENT:
            parts[site.name] = walk.priors[site.name] if has_jacobian else _total(site)
        elif site.role is Role.OBSERVED:
            parts[site.name] = (
                site.log_prob() if site.skips_gaps else _log_likelihood(site, position)
            )
        elif site.role is Role.FACTOR:
            parts[site.name] = site.log_prob()
    return parts


def _total(site: Site) -> Any:
    return site.distribution._total(site.distribution._terms(site.x), site.x)


def _log_likelihood(site: Site, position: Any) -> Any:
    """`describe` has checked the observations, except against bounds that move."""
    total = _total(site)
    for where, _ in site.distribution.support._violations(site.x):
        if depends_on(where, position):
            total = np.where(np.any(where), -np.inf, total)
    return total


def log_density(model: JointDistribution, position: Any, *, has_jacobian: bool = True) -> Any:
    """NaN or -inf where a parameter is invalid."""
    return added(log_density_parts(model, position, has_jacobian=has_jacobian).values())[()]


def constrain(model: JointDistribution, position: Any) -> dict[str, Any]:
    """The values of the latent variables and the Deterministics."""
    sites = _Walk(model, position).sites
    return {site.name: site.value for site in sites if site.role in (Role.LATENT, Role.DERIVED)}


def unconstrain(model: JointDistribution, values: Mapping[str, Any], position: Any) -> Any:
    """The position with these values put in. One that is outside its support gives NaN."""
    walk = _Walk(model, position, values)
    known = [site.name for site in walk.sites if site.role in (Role.LATENT, Role.DERIVED)]
    known += [gaps_name(site.name) for site in walk.sites if site.skips_gaps]
    expect_known(values, known, "the initial values")
    return np.concatenate(walk.stretches)


def log_likelihood(model: JointDistribution, position: Any) -> dict[str, Any]:
    """The log density of each event of each observed variable, and the observed factors."""
    return {
        site.name: site.pointwise() if site.role is Role.OBSERVED else site.value
        for site in _Walk(model, position).sites
        if site.role is Role.OBSERVED or site.is_likelihood
    }


def predict(model: JointDistribution, position: Any, rng: Generator) -> dict[str, Any]:
    """A fresh draw of each observed variable, given the other observations as they were."""
    return {
        site.name: site.redrawn(rng)
        for site in _Walk(model, position).observed()
        if not isinstance(site.distribution, Flat)
    }
