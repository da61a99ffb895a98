"""Groups of arrays as ArviZ's data."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

Groups = dict[str, dict[str, Any]]

_WITHOUT_DRAWS = "observed_data"


def import_arviz() -> ModuleType:
    try:
        import arviz
    except ImportError as error:
        raise ImportError("to_arviz needs ArviZ: pip install 'traceonce[arviz]'") from error
    return arviz  # type: ignore[no-any-return]


def inference_data(groups: Groups, dims: Any, coords: Any, seen: Mapping[str, Any]) -> Any:
    """`seen` has the flat indices of what is left of each variable that had gaps."""
    arviz = import_arviz()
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
