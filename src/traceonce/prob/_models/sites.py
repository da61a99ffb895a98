"""One run of a model inside a trace, and the checks of its observations."""

from __future__ import annotations

import contextlib
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce.extend import (
    as_array,
    depends_on,
    error,
    is_traced,
    placeholder,
    require,
    restoring_modules,
    without_effects,
)
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._distributions.improper import Deterministic, Factor
from traceonce.prob._distributions.supports import Violation
from traceonce.prob._maths import Shape, check_trailing_shape, full
from traceonce.prob._models.definitions import Steps
from traceonce.prob._models.missing import (
    LATENT,
    SUMMED_OUT,
    Gaps,
    Masked,
    gaps_name,
    ignored,
    ungrouped,
)
from traceonce.random import Generator

_PANDAS = ("values", "to_numpy", "cat", "iloc", "loc", "index", "map", "nunique", "unique")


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
    mask: Masked | None = None
    is_likelihood: bool | None = None
    """For a factor, whether it stands for observations, if it says."""

    @property
    def x(self) -> Any:
        """The value, in the dtype that the distribution's formulas take."""
        return self.value.astype(self.distribution._float_dtype(self.value))

    def log_prob(self) -> Any:
        if self.role is Role.FACTOR:
            return self.value.sum()
        return (
            self.pointwise() if self.skips_gaps else self.distribution._checked_log_prob(self.x)
        ).sum()

    @property
    def skips_gaps(self) -> bool:
        return self.mask is not None and self.mask.treatment == SUMMED_OUT

    @property
    def extra_axes(self) -> int:
        """How many more axes a pinned value has than a draw."""
        if self.role is not Role.OBSERVED or self.mask:
            return 0
        return int(self.value.ndim) - len(shape_of_draw(self.distribution))

    def pointwise(self) -> Any:
        """The log density of each observation."""
        return self._seen(self.distribution._checked_log_prob(self.x))

    def observation(self) -> Any:
        """What was observed, event for event with `pointwise`."""
        if self.mask is None:
            return self.value
        if self.distribution.event_shape:
            return self.mask.filled(np.nan)
        return self._seen(as_array(self.mask.values))

    def _seen(self, events: Any) -> Any:
        if self.mask is None or self.distribution.event_shape:
            return events
        return events.ravel()[self.mask.seen]

    def redrawn(self, rng: Generator) -> Any:
        """A fresh value of the same shape."""
        return self.distribution._sample(rng, self.distribution._events(self.x))


Choose = Callable[[str, Distribution], Any]
"""Gives the value of a latent variable."""


def run(steps: Steps, pins: Mapping[str, Any], choose: Choose) -> list[Site]:
    sites: dict[str, Site] = {}
    with (
        restoring_modules(),
        _noting_causes(sites),
        contextlib.closing(steps),
        contextlib.suppress(StopIteration),
    ):
        given, part = next(steps)
        for position in itertools.count():
            try:
                for site in _visit(given, part, position, pins, choose):
                    if site.name in sites:
                        message = f"the model has two variables called {site.name!r}"
                        raise error(ValueError, f"duplicate name: {message}")
                    sites[site.name] = site
            except Exception as problem:
                steps.throw(problem)
                raise
            # The model may write to what it gets.
            given, part = steps.send(None if site.role is Role.FACTOR else site.value.copy()[()])
    expect_known(pins, [site.name for site in sites.values() if site.distribution], "pin")
    return list(sites.values())


@contextlib.contextmanager
def _noting_causes(sites: Mapping[str, Site]) -> Iterator[None]:
    """Shapes that do not fit often come from pinned draws, and missing attributes from pandas."""
    try:
        yield
    except AttributeError as problem:
        if any(f"'ndarray' object has no attribute {name!r}" in str(problem) for name in _PANDAS):
            problem.add_note(
                "A pandas column that is passed to a model is a NumPy array already. Do what needs "
                "pandas first, as in model(df.group.cat.codes)."
            )
        raise
    except ValueError as problem:
        if names := [site.name for site in sites.values() if site.extra_axes]:
            problem.add_note(
                f"The first axes of the value pinned to {names[0]!r} count independent "
                "observations. If they are meant as draws, call sample(value=draws)."
            )
        raise


def _visit(
    given: str | None, part: Any, position: int, pins: Mapping[str, Any], choose: Choose
) -> Iterator[Site]:
    """The site of one part, after that of its gaps if they are latent."""
    if not isinstance(part, Distribution | Factor):
        raise error(TypeError, f"a model is made of distributions and factors, not of {part!r}")
    own = given or part.name
    name = own or f"{'factor' if isinstance(part, Factor) else 'var'}{position}"
    if isinstance(part, Factor | Deterministic) and name in pins:
        raise error(ValueError, f"{name!r} is a {type(part).__name__}, and cannot be pinned")
    if isinstance(part, Factor):
        yield Site(name, Role.FACTOR, as_array(part.log_prob).copy(), is_likelihood=part.observed)
    elif isinstance(part, Deterministic):
        yield Site(name, Role.DERIVED, as_array(part.loc).copy(), None, bool(own))
    elif name not in pins:
        part = part._called(name)
        yield _variable(name, Role.LATENT, part, choose(name, part), bool(own))
    elif type(mask := pins[name]) is Masked:
        yield from _with_gaps(name, part._called(name), mask, choose)
    else:
        part = part._called(name)
        yield _variable(name, Role.OBSERVED, part, _observation(name, part, pins[name]), bool(own))


def _variable(name: str, role: Role, part: Distribution, value: Any, has_own_name: bool) -> Site:
    traced, x = part._at(value)
    value = as_array(value) if part.support.is_discrete else x
    return Site(name, role, value, traced, has_own_name)


def _with_gaps(name: str, part: Distribution, mask: Masked, choose: Choose) -> Iterator[Site]:
    value = _observation(name, part, mask.values)
    part = ungrouped(part)
    if mask.treatment == LATENT:
        gaps = Gaps(part._traced(part._float_dtype(value)), mask, gaps_name(name))
        content = choose(gaps_name(name), gaps)
        yield _variable(gaps_name(name), Role.LATENT, gaps, content, False)
        value = mask.filled(content)
    yield _variable(name, Role.OBSERVED, part, value, True)._replace(mask=mask)


def drawn(distribution: Distribution, rng: Generator) -> Any:
    """One value for a variable."""
    traced = distribution._traced(distribution._float_dtype())
    return traced._sample(rng, traced.batch_shape)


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
        self._unknown: dict[str, Any] = {}
        with without_effects():
            self.sites = run(steps, pins, self._placeholder)
        # A shape may be known only once the model runs, as that of a solution that can end early.
        for at, site in enumerate(self.sites):
            if site.role is Role.OBSERVED and not site.mask and not self.is_settled(site.value):
                unchecked = as_array(pins[site.name]).astype(site.value.dtype)
                self.sites[at] = site._replace(value=unchecked)

    def _placeholder(self, name: str, distribution: Distribution) -> Any:
        shape = shape_of_draw(distribution)
        if any(is_traced(size) and not self.is_settled(size) for size in shape):
            raise error(ValueError, f"the shape of {name!r} depends on the value of a variable")
        self._unknown[name] = placeholder(shape, distribution.dtype)
        return self._unknown[name].copy()

    def is_settled(self, value: Any) -> bool:
        return not depends_on(value, *self._unknown.values())

    def with_role(self, *roles: Role) -> list[Site]:
        return [site for site in self.sites if site.role in roles]

    def readers_of(self, name: str) -> list[Site]:
        """The other sites whose density or derived value depends on a latent variable."""
        with without_effects():
            return [
                site
                for site in self.sites
                if site.name != name
                and depends_on(
                    site.value if site.role is Role.DERIVED else site.log_prob(),
                    self._unknown[name],
                )
            ]

    def check_observations(self) -> None:
        """Raise for any that no values of the latent variables could explain."""
        for site in self.with_role(Role.OBSERVED):
            x = site._replace(value=as_array(site.mask.values)).x if site.mask else site.x
            is_seen: Any = site.mask is None or ~site.mask.is_missing()
            is_seen = is_seen & ~ignored(site.distribution)
            unusable = [
                Violation(np.isnan(x), "is NaN. To impute it, pin np.ma.masked_invalid(values)"),
                Violation(np.isinf(x), "is infinite"),
            ]
            for where, text in unusable:
                self.forbid(where & is_seen, f"the observation of {site.name!r}", text)
            for where, text in site.distribution.support._violations(x):
                where = where if site.distribution.event_shape else where & is_seen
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
