"""Maps, loops and derivatives that are called outside `function`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._api.function import function


def run_staged(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(body)(*args, **kwargs)
