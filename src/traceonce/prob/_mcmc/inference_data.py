"""Groups of arrays as ArviZ's data."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from traceonce.prob._mcmc.target import ModelTarget
from traceonce.prob._models.missing import Masked
from traceonce.prob._models.predictive import predicted
from traceonce.prob._models.unconstrained import factors, has_flat_prior
from traceonce.random import Generator

Groups = dict[str, dict[str, Any]]

_PRIOR_DRAWS = 1000
_WITHOUT_DRAWS = "observed_data"


def import_arviz() -> ModuleType:
    try:
        import arviz
    except ImportError as error:
        raise ImportError("to_arviz needs ArviZ: pip install 'traceonce[arviz]'") from error
    return arviz  # type: ignore[no-any-return]


def joined(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The log likelihoods of all variables as one vector."""
    return {"joined": np.concatenate(list(map(_flat, parts.values())), axis=-1)} if parts else {}


def predictive_groups(target: ModelTarget, positions: np.ndarray, seed: Any) -> Groups:
    """Those that can be drawn. Any failure costs only its group, since the rest is still of use."""
    model, rng, groups = target.model, Generator(seed), {}
    try:
        groups["posterior_predictive"] = dict(target.predictions(positions, rng))
    except Exception as problem:
        warnings.warn(f"the posterior predictive draws are left out: {problem}", stacklevel=3)
    if not all(factors(model).values()):
        return groups
    try:
        prior = predicted(model, {}, (1, _PRIOR_DRAWS), rng)
    except Exception as problem:
        if not has_flat_prior(model):
            warnings.warn(f"the prior's draws are left out: {problem}", stacklevel=3)
        return groups
    observed = {name: prior.pop(name) for name in model._pins if name in prior}
    return groups | {"prior_predictive": observed, "prior": prior}


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(*array.shape[:2], -1)


def inference_data(groups: Groups, dims: Any, coords: Any, masks: Mapping[str, Masked]) -> Any:
    """A variable whose gaps are left out of its observations loses them from its predictions."""
    arviz = import_arviz()
    seen = {
        name: mask.seen
        for name, mask in masks.items()
        if np.shape(groups[_WITHOUT_DRAWS][name]) != mask.values.shape
    }
    for arrays in (groups.get(key, {}) for key in ("posterior_predictive", "prior_predictive")):
        arrays |= {name: _flat(arrays[name])[..., seen[name]] for name in seen if name in arrays}
    dims = {name: [x] if isinstance(x, str) else list(x) for name, x in dict(dims or {}).items()}
    coords = {dim: np.asarray(labels) for dim, labels in dict(coords or {}).items()}
    for name in dims.keys() & seen.keys():
        labels = coords.get(dims[name][0]) if len(dims[name]) == 1 else None
        dims[name] = [dim := f"{name}_observed"]
        coords[dim] = seen[name] if labels is None else labels[seen[name]]
    _check(groups, dims, coords)
    groups = {key: arrays for key, arrays in groups.items() if arrays}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, dims=dims, coords=coords)
    return arviz.from_dict(groups, dims=dims, coords=coords)


def _check(groups: Groups, dims: dict[str, list[str]], coords: dict[str, Any]) -> None:
    shapes: dict[str, tuple[int, ...]] = {}
    for key, arrays in groups.items():
        for name, array in arrays.items():
            shapes.setdefault(name, np.shape(array)[0 if key == _WITHOUT_DRAWS else 2 :])
    for name, own in dims.items():
        if name not in shapes:
            raise ValueError(f"dims names {name!r}, and the fit has no such variable")
        if len(own) > len(shapes[name]):
            raise ValueError(f"dims gives {name!r} the axes {own}, and its shape is {shapes[name]}")
        for dim, size in zip(own, shapes[name], strict=False):
            if len(coords.get(dim, range(size))) != size:
                message = f"coords has {len(coords[dim])} labels for {dim!r}"
                raise ValueError(f"{message}, and {name!r} has {size} entries along it")
