"""The functions that a saved program may call: the converters that are `on_host`, by their op."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ops.listed import Listed
from traceonce._tensorflow import ops  # noqa: F401
from traceonce._tensorflow.damage import blaming_the_model
from traceonce._tensorflow.host import as_attribute
from traceonce._tensorflow.table import CONVERTERS, Converter
from traceonce._tensorflow.tensors import Array


def _run(converter: Converter, arrays: Sequence[Array], settings: dict[str, Any]) -> list[Array]:
    with blaming_the_model(converter.op):
        found = converter.on_arrays(arrays, {name: as_attribute(x) for name, x in settings.items()})
        return [np.asarray(each) for group in converter.grouped(found) for each in group]


LISTED: dict[str, Listed] = {
    op: functools.partial(_run, converter)
    for op, converter in CONVERTERS.items()
    if converter.on_host
}
