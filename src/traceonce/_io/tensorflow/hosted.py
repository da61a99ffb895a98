"""The functions that a saved program may call: the converters that are `on_host`, by their op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._io.tensorflow import ops  # noqa: F401
from traceonce._io.tensorflow.damage import blaming_the_model
from traceonce._io.tensorflow.host import as_attribute
from traceonce._io.tensorflow.table import CONVERTERS, Converter
from traceonce._io.tensorflow.tensors import Array
from traceonce._ir.ops.effects.listed import Listed


def _run(converter: Converter, arrays: Sequence[Array], settings: dict[str, Any]) -> list[Array]:
    with blaming_the_model(converter.op):
        found = converter.on_arrays(arrays, {name: as_attribute(x) for name, x in settings.items()})
        return [np.asarray(each) for group in converter.grouped(found) for each in group]


LISTED: dict[str, Listed] = {
    op: functools.partial(_run, converter)
    for op, converter in CONVERTERS.items()
    if converter.on_host
}
