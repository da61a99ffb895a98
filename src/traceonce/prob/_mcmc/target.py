"""What a sampler draws from: a model or a plain function, as a density over one vector."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from traceonce import extend, vectorized_map
from traceonce.extend import (
    Objective,
    as_array,
    error,
    restoring_modules,
    tree_children,
    tree_flatten,
    tree_map,
    tree_unflatten,
)
from traceonce.prob._bijectors.base import Bijector
from traceonce.prob._models import unconstrained
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.missing import SUMMED_OUT, gaps_name
from traceonce.prob._staging import key_from, operand, staged
from traceonce.random import Generator


class SamplingTarget:
    """A nest, so its data are inputs. The private methods run in a trace, for one position."""

    @property
    def _family(self) -> Hashable:
        raise NotImplementedError

    def _parts(self, position: Any) -> dict[str, Any]:
        """The terms of the log density, by what to call them in a message."""
        raise NotImplementedError

    def _log_density(self, position: Any) -> Any:
        raise NotImplementedError

    def _values(self, position: Any) -> Any:
        raise NotImplementedError

    def density(self, size: int) -> Objective:
        """The log density and its gradient, for the data and the variables as they are now."""
        return Objective(_log_density, size, self, key=self._family, name="a density")

    def values(self, positions: np.ndarray) -> Any:
        """What the user sees of each position."""
        return self._for_each(type(self)._values, positions)

    def _for_each(self, method: Callable[..., Any], positions: np.ndarray, *key: Any) -> Any:
        *leading, size = positions.shape
        rows = staged(_mapped, self, method, positions.reshape(-1, size), *key)
        return tree_map(lambda each: each.reshape((*leading, *each.shape[1:])), rows)

    def no_start(self, density: Objective, position: np.ndarray, attempts: int) -> ValueError:
        """The error for when no start has a finite density. `position` is one of them."""
        is_inside = np.isfinite(position).all()  # Only a value that was given can be outside.
        problem = no_density(attempts if is_inside else 1)
        try:
            gradient = density.evaluate(position)[1] if is_inside else position
        except Exception as error:
            error.add_note(f"So {problem}.")
            raise
        advice = ". Give an initial_state that has one" if attempts > 1 and is_inside else ""
        fault = self._fault(position, gradient)
        if fault.endswith("nan") and (path := self._data_with_nan()):
            advice = f". There is a NaN in {path}. If the model reads it, drop its row or impute it"
        return ValueError(f"{problem}: {fault}{advice}")

    def _data_with_nan(self) -> str | None:
        return None

    def _fault(self, position: np.ndarray, gradient: np.ndarray) -> str:
        """Which variable keeps a chain from starting here."""
        if np.isfinite(position).all():
            for name, part in staged(type(self)._parts, self, position, jit_compile=False).items():
                if not np.isfinite(part):
                    return f"the log density of {name} is {part}"
            problem, is_bad = "has no finite gradient", ~np.isfinite(gradient)
        else:
            problem, is_bad = "is not inside its support", ~np.isfinite(position)
        # The variable that a coordinate belongs to is the first to become NaN with it.
        marked = staged(type(self)._values, self, np.where(is_bad, np.nan, 0.0), jit_compile=False)
        names = (name for name, value in named(marked).items() if np.isnan(value).any())
        return f"{next(names, 'the density')!r} {problem}"


def no_density(attempts: int) -> str:
    tried = f"any of {attempts} random starts" if attempts > 1 else "the initial state"
    return f"there is no finite density at {tried}"


def _log_density(position: Any, target: SamplingTarget) -> Any:
    return target._log_density(position)


def _mapped(target: SamplingTarget, method: Callable[..., Any], positions: Any, *key: Any) -> Any:
    rng = [Generator(as_array(each)) for each in key]
    return vectorized_map(lambda position: method(target, position, *rng), positions)


def named(nest: Any) -> dict[str, Any]:
    """Each leaf under the keys that lead to it. A state that has no names is called `x`."""
    found = {}
    for keys, leaf in _keyed_leaves(nest):
        found[".".join(map(str, keys if keys and type(keys[0]) is str else ("x", *keys)))] = leaf
    return found


def _keyed_leaves(nest: Any, *keys: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if (parts := tree_children(nest)) is None:
        yield keys, nest
    for key, part in (parts or {}).items():
        yield from _keyed_leaves(part, *keys, key)


def _is_numbers(part: Any) -> bool:
    """Whether a part of a state stands for one array, as a list of numbers does."""
    if type(part) is not list:
        return type(part) is range
    return all(isinstance(x, int | float | complex | np.generic) or _is_numbers(x) for x in part)


@dataclass(eq=False)
class ModelTarget(SamplingTarget):
    model: JointDistribution

    @property
    def _family(self) -> Hashable:
        return self.model._family

    def _parts(self, position: Any) -> dict[str, Any]:
        parts = unconstrained.log_density_parts(self.model, position)
        return {repr(name): part for name, part in parts.items()}

    def _log_density(self, position: Any) -> Any:
        return unconstrained.log_density(self.model, position)

    def _values(self, position: Any) -> Any:
        return unconstrained.constrain(self.model, position)

    def _data_with_nan(self) -> str | None:
        model = self.model
        if not callable(model._model):
            return None
        data = inspect.signature(model._model).bind(*model._args, **model._kwargs).arguments
        arrays = {name: x for name, x in named(dict(data)).items() if type(x) is np.ndarray}
        names = [name for name, x in arrays.items() if x.dtype.kind == "f" and np.isnan(x).any()]
        return ", ".join(names).replace("._columns", "") or None

    def _log_likelihood(self, position: Any) -> Any:
        return unconstrained.log_likelihood(self.model, position)

    def _prediction(self, position: Any, rng: Generator) -> Any:
        return unconstrained.predict(self.model, position, rng)

    def with_values(self, values: dict[str, Any], position: np.ndarray) -> Any:
        """The position, with some variables moved to these values."""
        return staged(unconstrained.unconstrain, self.model, values, position, jit_compile=False)

    def latents(self) -> list[str]:
        return unconstrained.latent_names(self.model)

    def imputed(self, positions: np.ndarray, seed: Any) -> dict[str, Any]:
        """Draws of the gaps that the density has summed out."""
        masks = {name: x for name, x in self.model._masks.items() if x.treatment == SUMMED_OUT}
        again = self.predictions(positions, seed) if masks else {}
        return {
            gaps_name(name): again[name].reshape(*positions.shape[:-1], -1)[..., mask.gaps]
            for name, mask in masks.items()
            if name in again
        }

    def log_likelihoods(self, positions: np.ndarray) -> Any:
        return self._for_each(ModelTarget._log_likelihood, positions)

    def predictions(self, positions: np.ndarray, seed: Any) -> Any:
        return self._for_each(ModelTarget._prediction, positions, key_from(seed))


@dataclass(eq=False)
class FunctionTarget(SamplingTarget):
    function: Callable[..., Any]
    state: Any
    """The initial state, as float64 arrays."""
    bijectors: list[Bijector | None]
    """One for each leaf of the state."""
    is_unpacked: bool

    @staticmethod
    def of(
        function: Callable[..., Any], state: Any, bijectors: Any, *, unpacks: bool = False
    ) -> FunctionTarget:
        is_unpacked = unpacks or _takes_parts(function, state)
        whole = state if is_unpacked else None
        leaves, structure = tree_flatten(
            state, lambda part: part is not whole and _is_numbers(part)
        )
        names = structure.paths("initial_state")
        arrays = [_as_floats(operand(*pair)) for pair in zip(leaves, names, strict=True)]
        if not sum(array.size for array in arrays):
            raise ValueError("initial_state holds no numbers, so there is nothing to sample")
        state = tree_unflatten(structure, arrays)
        return FunctionTarget(function, state, bijectors_for_leaves(bijectors, state), is_unpacked)

    @property
    def _family(self) -> Hashable:
        return getattr(self.function, "__code__", None)

    def rows(self, count: int) -> list[FunctionTarget]:
        """A target for each row of the state's arrays."""
        leaves, structure = tree_flatten(self.state)
        for leaf, name in zip(leaves, structure.paths("initial_state"), strict=True):
            if leaf.shape[:1] != (count,):
                message = f"per_chain wants a row for each of {count} chains"
                raise error(ValueError, f"{message}, and {name} has shape {leaf.shape}")
        states = (tree_unflatten(structure, [x[at, ...] for x in leaves]) for at in range(count))
        return [replace(self, state=state) for state in states]

    def start(self) -> Any:
        return staged(FunctionTarget._start, self, jit_compile=False)

    def _start(self) -> Any:
        free = (x if b is None else b.inverse(x) for x, b in self._leaves())
        return np.concatenate([np.ravel(x) for x in free])

    def _leaves(self) -> list[tuple[Any, Bijector | None]]:
        return list(zip(tree_flatten(self.state)[0], self.bijectors, strict=True))

    def _constrained(self, position: Any) -> tuple[Any, Any]:
        """The state, and the log of the Jacobian's determinant."""
        leaves, log_volume, start = [], 0.0, 0
        for leaf, bijector in self._leaves():
            shape = leaf.shape if bijector is None else bijector.inverse_event_shape(leaf.shape)
            value = position[start : (start := start + math.prod(shape))].reshape(shape).copy()
            if bijector is not None:
                log_volume += bijector._traced(np.float64)._log_det_over(value, value.ndim)
            leaves.append((value if bijector is None else bijector.forward(value))[()])
        return tree_unflatten(tree_flatten(self.state)[1], leaves), log_volume

    def _values(self, position: Any) -> Any:
        return self._constrained(position)[0]

    def _parts(self, position: Any) -> dict[str, Any]:
        return {", ".join(map(repr, named(self.state))): self._log_density(position)}

    def value_shape(self) -> Any:
        """The shape of what the function gives for the initial state."""
        return staged(FunctionTarget._value_shape, self, jit_compile=False)

    def _value_shape(self) -> Any:
        with extend.without_effects():
            return self.value_at(tree_map(lambda x: x.copy()[()], self.state)).shape

    def value_at(self, state: Any) -> Any:
        """The function's result, in a trace."""
        with restoring_modules():
            if not self.is_unpacked:
                value = extend.call(self.function, state)
            elif isinstance(state, dict):
                value = extend.call(self.function, **state)
            else:
                value = extend.call(self.function, *state)
        if tree_children(value) is not None or (value := as_array(value)).dtype.kind == "c":
            raise error(TypeError, f"target_log_prob_fn must return a real number, not {value!r}")
        return value

    def _log_density(self, position: Any) -> Any:
        state, log_volume = self._constrained(position)
        value = self.value_at(state)
        if value.ndim and not all(size == 1 for size in value.shape):
            message = "target_log_prob_fn must return one number for one state"
            raise error(ValueError, f"{message}, and not an array of shape {value.shape}. Sum it")
        return value.sum().astype(np.float64) + log_volume


def _as_floats(value: Any) -> Any:
    return as_array(value).astype(float) if extend.is_tracing() else np.array(value, float)


def _takes_parts(function: Callable[..., Any], state: Any) -> bool:
    """Whether the function wants an argument for each part of the state, and not the whole."""
    if not isinstance(state, list | tuple | dict):
        return False
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return False
    if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
        return not isinstance(state, dict)
    try:
        signature.bind(state)
    except TypeError:
        return True
    return isinstance(state, dict) and state.keys() == signature.parameters.keys()


def bijectors_for_leaves(bijectors: Any, state: Any) -> list[Bijector | None]:
    """A bijector or None serves all the leaves under it. A dict may leave keys out."""
    if bijectors is None or isinstance(bijectors, Bijector):
        return [bijectors] * len(tree_flatten(state)[0])
    given, parts = tree_children(bijectors), tree_children(state)
    if given is not None and parts is None and list(given) == [0]:
        return bijectors_for_leaves(given[0], state)
    if isinstance(bijectors, list | tuple) and hasattr(state, "_fields") and given and parts:
        given = dict(zip(parts, bijectors, strict=False)) if len(given) == len(parts) else given
    if given is None:
        raise TypeError(f"bijectors must hold bijectors and None, not {bijectors!r}")
    is_partial = isinstance(bijectors, dict) and given.keys() <= (parts or {}).keys()
    if parts is None or not (is_partial or given.keys() == parts.keys()):
        structure = tree_flatten(state)[1]
        raise ValueError(f"bijectors has {list(given)} for a state with the structure {structure}")
    return [
        each for key, part in parts.items() for each in bijectors_for_leaves(given.get(key), part)
    ]
