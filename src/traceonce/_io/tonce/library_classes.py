"""The classes of our own libraries that come back from a file as themselves.

Loading makes an instance without `__init__`, and gives it the saved attributes. It then calls any
`_check_loaded` method, which raises ValueError to refuse.
"""

from __future__ import annotations

import pkgutil
from typing import Any

from traceonce._io.tonce.records import choose

_PATHS = {
    "lookup.StaticHashTable": "traceonce.lookup._tables:StaticHashTable",
    "nn.Adam": "traceonce.nn.optimizers:Adam",
    "nn.AdamW": "traceonce.nn.optimizers:AdamW",
    "nn.SGD": "traceonce.nn.optimizers:SGD",
    "nn.Targets": "traceonce.nn.optimizers:_Targets",
    "random.Generator": "traceonce.random._generator:Generator",
}
"""By the name in files, which is for ever. A library is imported only for a file that needs it."""
_NAMES = {path: name for name, path in _PATHS.items()}


def saved_name(kind: type[Any]) -> str | None:
    """What files call a class, if it is one of these."""
    return _NAMES.get(f"{kind.__module__}:{kind.__qualname__}")


def saved_class(name: str) -> type[Any]:
    kind: type[Any] = pkgutil.resolve_name(choose(_PATHS, name, "class"))
    return kind
