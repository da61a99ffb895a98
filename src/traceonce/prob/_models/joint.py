"""`JointDistribution`: a model of one draw, batched by a map."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from traceonce import vectorized_map
from traceonce.extend import (
    as_argument,
    as_array,
    error,
    is_traced,
    pickle_function,
    tree_children,
    tree_map,
)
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
from traceonce.prob._models.definitions import steps_of
from traceonce.prob._models.sites import (
    AbstractRun,
    Choose,
    Role,
    Site,
    broadcast_value,
    expect_known,
    run,
    shape_of_draw,
)
from traceonce.prob._parameterized import changed
from traceonce.prob._staging import key_from, operand, staged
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
        args, kwargs = tree_map(_as_data, (args, kwargs), _is_traced_whole)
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
        """
        given = _by_name({} if values is None else values, "pin") | named
        pins = {
            name: _as_value(value, f"the value pinned to {name!r}") for name, value in given.items()
        }
        return changed(self, _pins=self._pins | pins)._checked()

    experimental_pin = pin

    @property
    def pins(self) -> dict[str, Any]:
        """The pinned values, by name."""
        return dict(self._pins)

    def sample(self, sample_shape: Any = (), seed: Any = None) -> Any:
        """Draws of the variables that are not pinned, by name. A list without names gives a list.

        Each is drawn given those before it, so a pin has no bearing on what comes earlier.
        """
        return staged(_sample, self, as_shape(sample_shape, "sample_shape"), key_from(seed))

    def log_prob(self, /, *values: Any, **named: Any) -> Any:
        """The log of the joint density, pinned variables included, for each draw.

        The values come as `sample` gives them, or as arguments by name or in the model's order.
        """
        return staged(_log_prob, self, _gathered(values, named))

    unnormalized_log_prob = log_prob

    def log_prob_parts(self, /, *values: Any, **named: Any) -> dict[str, Any]:
        """The terms of `log_prob`, by the name of each variable and factor."""
        return staged(_log_prob_parts, self, _gathered(values, named))  # type: ignore[no-any-return]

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
        return _unpickled, (packed, self._args, self._kwargs, self._pins)

    def _run(self, choose: Choose) -> list[Site]:
        """Run the model once, inside a trace."""
        return run(self._steps(), self._pins, choose)

    def _rehearse(self) -> AbstractRun:
        return AbstractRun(self._steps(), self._pins)

    def _steps(self) -> Any:
        if (problem := self._lacks_data(inspect.Signature.bind)) is not None:
            raise error(TypeError, f"{self!r} needs its data, as in `model(x)`: {problem}")
        return steps_of(self._model, self._args, self._kwargs)

    def _lacks_data(self, bind: Callable[..., Any]) -> TypeError | None:
        try:
            if callable(self._model):
                bind(inspect.signature(self._model), *self._args, **self._kwargs)
        except TypeError as problem:
            return problem
        return None

    def _checked(self) -> JointDistribution:
        """Pins are checked as soon as the model can run: once, and so without compiling."""
        if self._pins and self._lacks_data(inspect.Signature.bind) is None:
            staged(_check_pins, self, jit_compile=False)
        return self

    @property
    def _family(self) -> object:
        model = self._model
        parts = [model] if callable(model) else model.values() if type(model) is dict else model
        return tuple(getattr(each, "__code__", type(each)) for each in parts)


def _is_defined_in(function: Any, owner: type[Any]) -> bool:
    home = function.__qualname__.rpartition(".")[0]
    return any(base.__qualname__ == home for base in owner.__mro__)


def _unpickled(packed: Any, args: Any, kwargs: Any, pins: Any) -> JointDistribution:
    return changed(JointDistribution(packed.unpack()), _args=args, _kwargs=kwargs, _pins=pins)


def _as_data(leaf: Any) -> Any:
    """A column becomes an array now, so that later calls take the fast way in."""
    return as_argument(leaf, "the model's data")


def _is_traced_whole(value: Any) -> bool:
    """Whether it is a traced array or frame, and not a list that holds one."""
    return not isinstance(value, list | tuple) and is_traced(value)


def _as_value(value: Any, what: str) -> Any:
    """An int stays one, since it may be an index."""
    return np.int64(value) if type(value) is int else operand(value, what)


def _parts_of(nest: Any) -> Mapping[Any, Any] | None:
    if isinstance(nest, Mapping):
        return nest
    return tree_children(_as_data(nest) if _is_traced_whole(nest) else nest)


def _by_name(values: Any, where: str) -> dict[str, Any]:
    parts = _parts_of(values)
    if parts is None or not all(isinstance(name, str) for name in parts):
        raise error(TypeError, f"{where} takes values by name, and not {values!r}")
    return dict(parts)


def _gathered(values: tuple[Any, ...], named: dict[str, Any]) -> dict[str | int, Any]:
    """The arguments of `log_prob`, each under its name or its position."""
    found: Mapping[Any, Any] | None = None
    if len(values) == 1 and not isinstance(values[0], np.ndarray):
        found = _parts_of(values[0])
    found = {**(dict(enumerate(values)) if found is None else found), **named}
    return {
        key: value if _is_ready(value) else _as_value(value, f"the value of {key!r}")
        for key, value in found.items()
    }


def _is_ready(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biuf"


def _check_pins(model: JointDistribution) -> None:
    model._rehearse().check_observations()


def _sample(model: JointDistribution, shape: Shape, key: Any) -> Any:
    rng = Generator(as_array(key))

    def draw(name: str, distribution: Distribution) -> Any:
        traced = distribution._traced(distribution._float_dtype())
        return traced._sample(rng, traced.batch_shape)

    def one(_: Any) -> Any:
        sites = [site for site in model._run(draw) if site.role in (Role.LATENT, Role.DERIVED)]
        if isinstance(model._model, list) and not any(site.has_own_name for site in sites):
            return [site.value[()] for site in sites]
        return {site.name: site.value[()] for site in sites}

    return _over(shape, one, {})


def _over(shape: Shape, function: Callable[[Any], Any], arrays: dict[str, Any]) -> Any:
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
    values = _matched(dry_run, given)
    leading = {
        site.name: split(np.shape(values[site.name]), site.value.ndim)[0]
        for site in dry_run.with_role(Role.LATENT)
    }
    try:
        shape = broadcast_shapes(*leading.values())
    except ValueError:
        shapes = ", ".join(f"{name} {shape}" for name, shape in leading.items())
        raise error(ValueError, f"the values have different sample shapes: {shapes}") from None
    batched = {
        name: np.broadcast_to(as_array(values[name]), (*shape, *values[name].shape[len(own) :]))
        for name, own in leading.items()
        if own
    }

    def one(rows: dict[str, Any]) -> Any:
        def look_up(name: str, distribution: Distribution) -> Any:
            value = (
                as_array(rows[name])
                if name in rows
                else broadcast_value(values[name], distribution)
            )
            return check_trailing_shape(value, shape_of_draw(distribution), f"a draw of {name!r}")

        sites = [site for site in model._run(look_up) if site.role is not Role.DERIVED]
        return finish({site.name: site.log_prob() for site in sites})

    return _over(shape, one, batched)


def _matched(dry_run: AbstractRun, given: dict[str | int, Any]) -> dict[str, Any]:
    """The values by name. Those of Deterministics may be given, and are not used."""
    latent = [site.name for site in dry_run.with_role(Role.LATENT)]
    names = [site.name for site in dry_run.with_role(Role.LATENT, Role.DERIVED)]
    count = sum(isinstance(key, int) for key in given)
    if count > len(names):
        raise error(ValueError, f"log_prob got {count} values, for {', '.join(names) or 'nothing'}")
    order = names if count > len(latent) else latent
    values = {order[key] if isinstance(key, int) else key: value for key, value in given.items()}
    if len(values) < len(given):
        twice = next(name for name in order[:count] if name in given)
        raise error(ValueError, f"log_prob got two values for {twice!r}")
    for site in dry_run.with_role(Role.OBSERVED):
        if site.name in values:
            raise error(ValueError, f"{site.name!r} is pinned, so log_prob takes no value for it")
    expect_known(values, names, "log_prob")
    if missing := [name for name in latent if name not in values]:
        raise error(ValueError, f"log_prob needs a value for {', '.join(map(repr, missing))}")
    return values
