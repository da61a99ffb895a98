"""`JointDistribution`: a model of one draw, batched by a map."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from traceonce import vectorized_map
from traceonce.extend import as_array, error, pickle_function, tree_map
from traceonce.prob._distributions.base import Distribution
from traceonce.prob._maths import (
    Shape,
    any_of,
    arange,
    as_shape,
    broadcast_shapes,
    check_trailing_shape,
    full,
    split,
)
from traceonce.prob._models.arguments import as_data, as_pin, by_name, for_the_model, gathered
from traceonce.prob._models.definitions import steps_of
from traceonce.prob._models.missing import LATENT, SUMMED_OUT, Masked, gaps_name
from traceonce.prob._models.sites import (
    AbstractRun,
    Choose,
    Role,
    Site,
    broadcast_value,
    drawn,
    expect_known,
    run,
    shape_of_draw,
)
from traceonce.prob._parameterized import changed
from traceonce.prob._staging import key_from, staged
from traceonce.random import Generator


@dataclasses.dataclass(init=False, repr=False, eq=False)
class JointDistribution:
    """A model of several variables. It describes one draw, and is batched automatically.

    `model` is a generator function that yields distributions and is sent their values, or a list
    or a dict of distributions and of functions that make one from earlier values.
    """

    _model: Any
    _args: tuple[Any, ...]
    _kwargs: dict[str, Any]
    _pins: dict[str, Any]

    def __init__(self, model: Any) -> None:
        if isinstance(model, JointDistribution | Distribution) or not (
            callable(model) or isinstance(model, list | tuple | dict)
        ):
            message = "JointDistribution takes a generator function, a list or a dict"
            raise error(TypeError, f"{message}, not {model!r}")
        if not callable(model):
            model = dict(model) if isinstance(model, dict) else list(model)
        self._model, self._args, self._kwargs, self._pins = model, (), {}, {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> JointDistribution:
        """The model with data for its function's arguments. New data reuses the compiled code."""
        if not callable(self._model):
            raise error(TypeError, "a model that is a list or a dict takes no data")
        args, kwargs = as_data((args, kwargs))
        bound = changed(self, _args=(*self._args, *args), _kwargs=self._kwargs | kwargs)
        if (problem := bound._lacks_data(inspect.Signature.bind_partial)) is not None:
            raise error(TypeError, f"{self!r}: {problem}")
        return bound._checked()

    def __get__(self, instance: Any, owner: Any = None) -> JointDistribution:
        """As a method, it takes the instance for its first argument."""
        is_method = isinstance(owner, type) and inspect.isfunction(self._model) and not self._args
        if instance is None or not is_method or not _is_defined_in(self._model, owner):
            return self
        return changed(self, _args=(instance,))

    def pin(self, values: Any = None, /, **named: Any) -> JointDistribution:
        """The model with observed values for some variables, by name or in a dict.

        A value with more leading axes than its distribution is that many independent observations.
        The masked entries of a masked array are missing, and a fit imputes them.
        """
        given = by_name({} if values is None else values, "pin") | named
        pins = {name: as_pin(value, name) for name, value in given.items()}
        return changed(self, _pins=self._pins | pins)._checked()

    experimental_pin = pin

    @property
    def pins(self) -> dict[str, Any]:
        """The pinned values, by name."""
        return {
            name: np.ma.masked_array(pin.values, pin.is_missing()) if type(pin) is Masked else pin
            for name, pin in self._pins.items()
        }

    def sample(
        self, sample_shape: Any = (), seed: Any = None, *, value: Any = None, **named: Any
    ) -> Any:
        """Draws of the variables that are not pinned, by name. A list without names gives a list.

        Each is drawn given those before it, so a pin has no bearing on what comes earlier.
        Variables in `value`, or given by name, are not drawn: axes in front of their own count
        draws, as those of `fit.draws` do, and the others are drawn once for each.
        """
        shape, given = as_shape(sample_shape, "sample_shape"), gathered((value,), named)
        return staged(_sample, self, shape, key_from(seed, is_for_draws=True), given)

    def log_prob(self, /, *values: Any, **named: Any) -> Any:
        """The log of the joint density, pinned variables included, for each draw.

        The values come as `sample` gives them, or as arguments by name or in the model's order.
        """
        return staged(_log_prob, self, gathered(values, named))

    unnormalized_log_prob = log_prob

    def log_prob_parts(self, /, *values: Any, **named: Any) -> dict[str, Any]:
        """The terms of `log_prob`, by the name of each variable and factor."""
        return staged(_log_prob_parts, self, gathered(values, named))  # type: ignore[no-any-return]

    def prob(self, /, *values: Any, **named: Any) -> Any:
        """The joint density."""
        return np.exp(self.log_prob(*values, **named))

    def __repr__(self) -> str:
        name = getattr(self._model, "__qualname__", type(self._model).__name__)
        pins = f", with {', '.join(self._pins)} pinned" if self._pins else ""
        return f"<JointDistribution {name}{pins}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model's functions by value, since their names now refer to this object."""
        packed = pickle_function(self._model)
        return _unpickled, (packed, self._args, self._kwargs, self._pins, type(self))

    def _run(self, choose: Choose) -> list[Site]:
        """Run the model once, inside a trace."""
        return run(self._steps(), self._pins, choose)

    def _arranged(self, values: dict[str, Any], has_names: bool = True) -> Any:
        """Values by name, in the structure of a draw."""
        return list(values.values()) if isinstance(self._model, list) and not has_names else values

    def _rehearse(self) -> AbstractRun:
        return AbstractRun(self._steps(), self._pins)

    def _steps(self) -> Any:
        if (problem := self._lacks_data(inspect.Signature.bind)) is not None:
            raise error(TypeError, f"{self!r} needs its data, as in `model(x)`: {problem}")
        return steps_of(self._model, *for_the_model((self._args, self._kwargs)))

    def _lacks_data(self, bind: Callable[..., Any]) -> TypeError | None:
        try:
            if callable(self._model):
                bind(inspect.signature(self._model), *self._args, **self._kwargs)
        except TypeError as problem:
            return problem
        return None

    def _checked(self) -> JointDistribution:
        """Pins are checked as soon as the model can run: once, and so without compiling."""
        if not self._pins or self._lacks_data(inspect.Signature.bind) is not None:
            return self
        unread = staged(_check_pins, self._summing_out(()), jit_compile=False)
        return self._summing_out(unread)

    def _summing_out(self, names: Collection[str]) -> JointDistribution:
        """The model in which the gaps of these variables are summed out, and others latent."""
        pins = {
            name: pin._replace(treatment=SUMMED_OUT if name in names else LATENT)
            for name, pin in self._masks.items()
        }
        return changed(self, _pins=self._pins | pins) if pins else self

    @property
    def _masks(self) -> dict[str, Masked]:
        return {name: pin for name, pin in self._pins.items() if type(pin) is Masked}

    @property
    def _family(self) -> object:
        model = self._model
        parts = [model] if callable(model) else model.values() if type(model) is dict else model
        return tuple(getattr(each, "__code__", type(each)) for each in parts)


def _is_defined_in(function: Any, owner: type[Any]) -> bool:
    home = function.__qualname__.rpartition(".")[0]
    return any(base.__qualname__ == home for base in owner.__mro__)


def _unpickled(
    packed: Any, args: Any, kwargs: Any, pins: Any, kind: type[Any] = JointDistribution
) -> Any:
    model = object.__new__(kind)
    return changed(model, _model=packed.unpack(), _args=args, _kwargs=kwargs, _pins=pins)


def _check_pins(model: JointDistribution) -> list[str]:
    """Gives the masked variables whose gaps nothing else needs."""
    dry_run = model._rehearse()
    dry_run.check_observations()
    return [
        site.name
        for site in dry_run.sites
        if site.mask
        and not site.distribution.event_shape
        and all(reader is site for reader in dry_run.readers_of(gaps_name(site.name)))
    ]


def _sample(model: JointDistribution, shape: Shape, key: Any, given: dict[str | int, Any]) -> Any:
    rng = Generator(as_array(key))
    values: dict[str, Any] = {}
    batched: dict[str, Any] = {}
    if given or model._pins:
        dry_run = model._rehearse()
        _expect_no_pinned_draws(model, dry_run)
        values = _matched(dry_run, given, "sample")
        shape, batched = _batched(dry_run, values, shape)

    def one(rows: dict[str, Any]) -> Any:
        def choose(name: str, distribution: Distribution) -> Any:
            if name in values:
                return _looked_up(name, distribution, rows, values)
            return drawn(distribution, rng)

        sites = [site for site in model._run(choose) if site.role in (Role.LATENT, Role.DERIVED)]
        found = {site.name: site.value[()] for site in sites}
        return model._arranged(found, any(site.has_own_name for site in sites))

    return over_draws(shape, one, batched)


def _expect_no_pinned_draws(model: JointDistribution, dry_run: AbstractRun) -> None:
    """Raise if the leading axes of a pin, which may be meant for draws, merge with other axes.

    In a second run each such pin is a single draw. What depends on it should lose those axes.
    """
    extra = {site.name: site.extra_axes for site in dry_run.sites if site.extra_axes}
    ranks = {site.name: site.value.ndim for site in dry_run.with_role(Role.LATENT, Role.DERIVED)}
    names = [site.name for site in dry_run.sites]
    if not extra or ranks.keys().isdisjoint(names[names.index(next(iter(extra))) :]):
        return
    others = {name: pin for name, pin in model._pins.items() if name not in extra}
    try:
        single = changed(model, _pins=others)._rehearse()
    except (IndexError, TypeError, ValueError):
        return  # The model needs all the items at once, so they are no draws.
    for name, count in extra.items():
        for site in single.readers_of(name):
            if site.name in ranks and ranks[site.name] != site.value.ndim + count:
                raise error(
                    ValueError,
                    f"the value pinned to {name!r} has more axes than its distribution, and "
                    f"{site.name!r} depends on it. If they count draws, leave it unpinned and "
                    "call sample(value=draws). If they count observations, give its distribution "
                    "their shape, as with prob.Sample",
                )


def over_draws(shape: Shape, function: Callable[[Any], Any], arrays: dict[str, Any]) -> Any:
    """Map over the leading axes that the arrays all have."""
    if not shape:
        return function(arrays)
    count = math.prod(shape)
    rows = {name: x.reshape(count, *x.shape[len(shape) :]) for name, x in arrays.items()}
    stacked = vectorized_map(lambda each: function(each[1]), (arange(count), rows))
    return tree_map(lambda x: x.reshape(*shape, *x.shape[1:]), stacked)


def _log_prob_parts(model: JointDistribution, given: dict[str | int, Any]) -> dict[str, Any]:
    return _scored(model, given, lambda parts: parts)  # type: ignore[no-any-return]


def _log_prob(model: JointDistribution, given: dict[str | int, Any]) -> Any:
    def total(parts: dict[str, Any]) -> Any:
        # An impossible value often makes a later parameter invalid, and that term NaN.
        is_impossible = any_of(part == -np.inf for part in parts.values())
        whole = sum(parts.values()) if parts else full((), 0, np.float64)
        return np.where(is_impossible, -np.inf, whole)[()]

    return _scored(model, given, total)


def _scored(
    model: JointDistribution, given: dict[str | int, Any], finish: Callable[[dict[str, Any]], Any]
) -> Any:
    """`finish` of the terms of each draw. Only a run of the model tells which axes count draws."""
    dry_run = model._rehearse()
    values = _matched(dry_run, given, "log_prob")
    if missing := [site.name for site in dry_run.with_role(Role.LATENT) if site.name not in values]:
        raise error(ValueError, f"log_prob needs a value for {', '.join(map(repr, missing))}")
    shape, batched = _batched(dry_run, values)

    def one(rows: dict[str, Any]) -> Any:
        sites = model._run(lambda name, part: _looked_up(name, part, rows, values))
        return finish(
            {site.name: site.log_prob() for site in sites if site.role is not Role.DERIVED}
        )

    return over_draws(shape, one, batched)


def _batched(
    dry_run: AbstractRun, values: dict[str, Any], sample_shape: Shape = ()
) -> tuple[Shape, dict[str, Any]]:
    """The shape that counts draws, and those of the values that vary along it, broadcast to it."""
    leading = {
        site.name: split(np.shape(values[site.name]), site.value.ndim)[0]
        for site in dry_run.with_role(Role.LATENT)
        if site.name in values
    }
    try:
        shape = broadcast_shapes(sample_shape, *leading.values())
    except ValueError:
        claims = leading | ({"sample_shape": sample_shape} if sample_shape else {})
        shapes = ", ".join(f"{name} {shape}" for name, shape in claims.items())
        raise error(ValueError, f"the values have different sample shapes: {shapes}") from None
    return shape, {
        name: np.broadcast_to(as_array(values[name]), (*shape, *values[name].shape[len(own) :]))
        for name, own in leading.items()
        if own
    }


def _looked_up(name: str, part: Distribution, rows: dict[str, Any], values: dict[str, Any]) -> Any:
    value = as_array(rows[name]) if name in rows else broadcast_value(values[name], part)
    return check_trailing_shape(value, shape_of_draw(part), f"a draw of {name!r}")


def _matched(dry_run: AbstractRun, given: dict[str | int, Any], method: str) -> dict[str, Any]:
    """The values by name. Those of Deterministics and of summed gaps may be given, unused."""
    latent = [site.name for site in dry_run.with_role(Role.LATENT)]
    names = [site.name for site in dry_run.with_role(Role.LATENT, Role.DERIVED)]
    count = max((key + 1 for key in given if isinstance(key, int)), default=0)
    if count > len(names):
        raise error(ValueError, f"{method} got {count} values, for {', '.join(names) or 'nothing'}")
    order = names if count > len(latent) else latent
    values = {order[key] if isinstance(key, int) else key: value for key, value in given.items()}
    if len(values) < len(given):
        twice = next(name for name in order[:count] if name in given)
        raise error(ValueError, f"{method} got two values for {twice!r}")
    for site in dry_run.with_role(Role.OBSERVED):
        if site.name in values:
            raise error(ValueError, f"{site.name!r} is pinned, so {method} takes no value for it")
    unused = [gaps_name(site.name) for site in dry_run.sites if site.skips_gaps]
    expect_known(values, names + unused, method)
    return values
