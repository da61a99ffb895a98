"""The host function for an exception's text that is known only at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import user_exceptions
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64, Array
from traceonce._ir.ops.effects.host_calls import HOST_LIBRARIES, DeclaredType, call_host_function


def text_detail(string: Node) -> Node:
    """An int64 that stands for a string among the details of a failure."""
    return call_host_function("messages.keep", {}, [string], [DeclaredType(INT64, ())])[0]


def _keep(arrays: Sequence[Array], settings: dict[str, Any]) -> list[Any]:
    return [np.int64(user_exceptions.keep(arrays[0].item()))]


HOST_LIBRARIES["messages"] = lambda: {"keep": _keep}
