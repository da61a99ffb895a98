"""Host functions for messages that are known only at run time: warnings, and exceptions' text."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import user_exceptions
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import BOOL, INT64, Array
from traceonce._ir.ops.effects.host_calls import HOST_LIBRARIES, DeclaredType, call_host_function


def text_detail(string: Node) -> Node:
    """An int64 that stands for a string among the details of a failure."""
    return call_host_function("messages.keep", {}, [string], [DeclaredType(INT64, ())])[0]


def after_warning(token: Node, text: str, details: Sequence[Node]) -> Node:
    """The token, after a `RuntimeWarning` that is encoded as in `user_exceptions.py`."""
    settings, inputs = {"text": text}, [token, *details]
    return call_host_function("messages.warn", settings, inputs, [DeclaredType(BOOL, ())])[0]


def _keep(arrays: Sequence[Array], settings: dict[str, Any]) -> list[Any]:
    return [np.int64(user_exceptions.keep(arrays[0].item()))]


def _warn(arrays: Sequence[Array], settings: dict[str, Any]) -> list[Any]:
    message = user_exceptions.decode(RuntimeWarning, str(settings["text"]), arrays[1:])
    warnings.warn(str(message), RuntimeWarning, stacklevel=1)
    return [arrays[0]]


HOST_LIBRARIES["messages"] = lambda: {"keep": _keep, "warn": _warn}
