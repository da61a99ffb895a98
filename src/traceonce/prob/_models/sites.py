"""One run of a model inside a trace, and the checks of its observations."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce.extend import (
    as_array,
    depends_on,
    error,
    is_traced,
    placeholder,
    require,
    without_effects,
)
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.improper import Deterministic, Factor
from traceonce.prob._distributions.supports import Violation
from traceonce.prob._maths import Shape, check_trailing_shape, full
from traceonce.prob._models.definitions import Steps


class Role(enum.Enum):
    LATENT = "latent"
    OBSERVED = "observed"
    DERIVED = "derived"
    FACTOR = "factor"


class Site(NamedTuple):
    """What a model yielded once, as it was at that moment."""

    name: str
    role: Role
    value: Any
    """For a factor, its term."""
    distribution: Any = None
    """The traced copy, for a latent or an observed variable."""
    has_own_name: bool = True

    @property
    def x(self) -> Any:
        """The value, in the dtype that the distribution's formulas take."""
        return self.value.astype(self.distribution._float_dtype(self.value))

    def log_prob(self) -> Any:
        if self.role is Role.FACTOR:
            return self.value.sum()
        return self.distribution._log_prob(self.x).sum()


Choose = Callable[[str, Distribution], Any]
"""Gives the value of a latent variable."""


def run(steps: Steps, pins: Mapping[str, Any], choose: Choose) -> list[Site]:
    sites: dict[str, Site] = {}
    with contextlib.closing(steps), contextlib.suppress(StopIteration):
        given, part = next(steps)
        while True:
            try:
                site = _visit(given, part, sites, pins, choose)
            except Exception as problem:
                steps.throw(problem)
                raise
            sites[site.name] = site
            # The model may write to what it gets.
            given, part = steps.send(None if site.role is Role.FACTOR else site.value.copy()[()])
    expect_known(pins, [site.name for site in sites.values() if site.distribution], "pin")
    return list(sites.values())


def _visit(
    given: str | None, part: Any, sites: Mapping[str, Site], pins: Mapping[str, Any], choose: Choose
) -> Site:
    if not isinstance(part, Distribution | Factor):
        raise error(TypeError, f"a model is made of distributions and factors, not of {part!r}")
    own = given or part.name
    name = own or f"{'factor' if isinstance(part, Factor) else 'var'}{len(sites)}"
    if name in sites:
        raise error(ValueError, f"duplicate name: the model has two variables called {name!r}")
    if isinstance(part, Factor | Deterministic) and name in pins:
        raise error(ValueError, f"{name!r} is a {type(part).__name__}, and cannot be pinned")
    if isinstance(part, Factor):
        return Site(name, Role.FACTOR, as_array(part.log_prob).copy())
    if isinstance(part, Deterministic):
        return Site(name, Role.DERIVED, as_array(part.loc).copy(), None, bool(own))
    part = part._called(name)
    role = Role.OBSERVED if name in pins else Role.LATENT
    value = _observation(name, part, pins[name]) if name in pins else choose(name, part)
    dtype = part._float_dtype(value)
    value = as_array(value) if part.support.is_discrete else as_array(value).astype(dtype)
    return Site(name, role, value, part._traced(dtype), bool(own))


def shape_of_draw(distribution: Distribution) -> Shape:
    return (*distribution.batch_shape, *distribution.event_shape)


def broadcast_value(value: Any, distribution: Distribution) -> Any:
    """A value as an array. A single number stands for an array that is full of it."""
    if np.ndim(value):
        return as_array(value)
    is_whole = distribution.support.is_discrete and value.__class__ is not float
    dtype = as_array(value).dtype if is_whole else distribution._float_dtype(value)
    return full(shape_of_draw(distribution), value, dtype)


def _observation(name: str, distribution: Distribution, pinned: Any) -> Any:
    """It may hold many independent observations, but must not itself be repeated."""
    what = f"the value pinned to {name!r}"
    value = check_trailing_shape(
        broadcast_value(pinned, distribution), shape_of_draw(distribution), what, stretches=True
    )
    return check_trailing_shape(value, distribution.event_shape, what)


def expect_known(names: Iterable[str], known: Sequence[str], where: str) -> None:
    for name in names:
        if name not in known:
            message = f"unknown variable {name!r} in {where}. It takes {', '.join(known) or 'none'}"
            raise error(ValueError, message)


class AbstractRun:
    """A run on latent values that are never computed, to learn what does not depend on them."""

    def __init__(self, steps: Steps, pins: Mapping[str, Any]) -> None:
        self._unknown: list[Any] = []
        with without_effects():
            self.sites = run(steps, pins, self._placeholder)
        # A shape may be known only once the model runs, as that of a solution that can end early.
        for at, site in enumerate(self.sites):
            if site.role is Role.OBSERVED and not self.is_settled(site.value):
                unchecked = as_array(pins[site.name]).astype(site.value.dtype)
                self.sites[at] = site._replace(value=unchecked)

    def _placeholder(self, name: str, distribution: Distribution) -> Any:
        shape = shape_of_draw(distribution)
        if any(is_traced(size) and not self.is_settled(size) for size in shape):
            raise error(ValueError, f"the shape of {name!r} depends on the value of a variable")
        self._unknown.append(placeholder(shape, distribution.dtype))
        return self._unknown[-1].copy()

    def is_settled(self, value: Any) -> bool:
        return not depends_on(value, *self._unknown)

    def with_role(self, *roles: Role) -> list[Site]:
        return [site for site in self.sites if site.role in roles]

    def check_observations(self) -> None:
        """Raise for any that no values of the latent variables could explain."""
        for site in self.with_role(Role.OBSERVED):
            unusable = [
                Violation(np.isnan(site.x), "is NaN"),
                Violation(np.isinf(site.x), "is infinite"),
            ]
            for where, text in unusable:
                self.forbid(where, f"the observation of {site.name!r}", text)
            for where, text in site.distribution.support._violations(site.x):
                family = type(site.distribution).__name__
                text = f"{text}, and so is outside the support of {family}"
                self.forbid(where, f"the observation of {site.name!r}", text)

    def forbid(self, where: Any, subject: str, text: str) -> None:
        """Raise at the first place where a mask holds, unless it depends on a latent value."""
        if not self.is_settled(where):
            return
        where = as_array(where)
        first = np.argmax(np.append(where.ravel(), True))
        places: list[Any] = []
        for size in where.shape[::-1]:
            first, place = np.divmod(first, np.maximum(size, 1))
            places.insert(0, place)
        at = f" at [{', '.join(['{}'] * where.ndim)}]" if where.ndim else ""
        require(None, ~where.any(), ValueError, f"{subject}{at} {text}", *places)
