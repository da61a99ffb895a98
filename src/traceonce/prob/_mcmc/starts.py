"""Where a chain or a search begins."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from traceonce.extend import error, tree_children
from traceonce.prob._models.unconstrained import Description
from traceonce.prob._staging import operand

_RADII = np.concatenate([np.full(100, 2.0), 2 * np.geomspace([0.5, 1.1], [1e-12, 20], 30).ravel()])
"""Of each attempt. The last are narrower and wider in turn: an unscaled predictor leaves a finite
density only near zero, and a bound that must exceed the data only far from it."""
START_ATTEMPTS = len(_RADII)


def random_position(rng: np.random.Generator, size: int, attempt: int) -> np.ndarray:
    return rng.uniform(-_RADII[attempt], _RADII[attempt], size)


def values_for_each(initial_state: Any, description: Description, chains: int) -> list[Any]:
    """For each chain, the initial values by name.

    They are given as a list with a dict for each chain, or as one dict. In that, an array with one
    more axis than its variable has a row for each chain.
    """
    if type(initial_state) in (list, tuple):
        _expect_count(len(initial_state), chains, "initial_state")
        return list(map(initial_values, initial_state))
    values = initial_values(initial_state)
    varying = [
        name
        for name, shape in description.latents.items()
        if name in values and np.ndim(values[name]) == len(shape) + 1
    ]
    for name in varying:
        _expect_count(len(values[name]), chains, f"the initial value of {name!r}")
    return [values | {name: values[name][chain] for name in varying} for chain in range(chains)]


def initial_values(state: Any) -> dict[str, Any]:
    if hasattr(state, "_fields"):
        state = tree_children(state)
    if not isinstance(state, Mapping | None):
        raise error(TypeError, f"initial_state must be a dict of values by name, not {state!r}")
    return {
        name: operand(value, f"the initial value of {name!r}")
        for name, value in (state or {}).items()
    }


def _expect_count(count: int, chains: int, what: str) -> None:
    if count != chains:
        raise error(ValueError, f"{what} has starts for {count} chains, and chains is {chains}")
