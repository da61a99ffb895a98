"""The host functions that a graph may call by name: the converters that have `on_host`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._io.tensorflow import ops  # noqa: F401
from traceonce._io.tensorflow.conversion.errors import as_load_error
from traceonce._io.tensorflow.conversion.host_calls import as_attribute
from traceonce._io.tensorflow.conversion.registry import CONVERTERS, OpConverter
from traceonce._io.tensorflow.format.tensors import Array
from traceonce._ir.ops.effects.host_calls import HostFunction


def _run(converter: OpConverter, arrays: Sequence[Array], settings: dict[str, Any]) -> list[Array]:
    with as_load_error(converter.op):
        found = converter.on_arrays(arrays, {name: as_attribute(x) for name, x in settings.items()})
        return [np.asarray(each) for group in converter.grouped(found) for each in group]


HOST_FUNCTIONS: dict[str, HostFunction] = {
    op: functools.partial(_run, converter)
    for op, converter in CONVERTERS.items()
    if converter.on_host
}
