"""Effects that call back into Python: printing, and the user's own functions."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.strings import as_strings
from traceonce._ir.graph.types import FLAG, Array, ArrayType
from traceonce._ir.ops.shaping import ints, valid_shape
from traceonce._records import record

FORMS: dict[str, Callable[[Array], Any]] = {
    "array": lambda array: array,
    "scalar": lambda array: array[()],
    "python": lambda array: array.item(),
}
"""The forms in which Python code can receive an array of the program."""

FORMATTERS: dict[str, Callable[[Any], str]] = {"str": str, "repr": repr}
STREAMS = ("stdout", "stderr")


class Effect(Op):
    """The base of the ops with effects. The first input and result are a token that orders them."""

    has_effect = True
    takes_strings = True

    def expect_token(self, inputs: tuple[Node, ...]) -> None:
        self.expect(bool(inputs) and inputs[0].type == FLAG, "a token first")
        self.expect(all(isinstance(node.type, ArrayType) for node in inputs), "arrays")


@record
class Print(Effect):
    """Prints the text `pieces`, with a value between each two, as its `str` or its `repr`."""

    kind = "print"
    pieces: tuple[str, ...]
    forms: tuple[str, ...]
    spellings: tuple[str, ...]
    stream: str

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_token(inputs)
        gaps = {len(self.pieces) - 1, len(self.forms), len(self.spellings), len(inputs) - 1}
        self.expect(len(gaps) == 1, "a value for each gap")
        self.expect(FORMS.keys() >= set(self.forms), "known forms")
        self.expect(FORMATTERS.keys() >= set(self.spellings), "known spellings")
        self.expect(self.stream in STREAMS, "a standard stream")
        pairs = zip(self.forms, inputs[1:], strict=True)
        self.expect(all(form == "array" or not node.rank for form, node in pairs), "scalars")
        return FLAG

    def evaluate(self, *arrays: Any) -> Any:
        gaps = zip(arrays[1:], self.forms, self.spellings, self.pieces[1:], strict=True)
        rest = (
            FORMATTERS[spelling](FORMS[form](np.asarray(array))) + piece
            for array, form, spelling, piece in gaps
        )
        text = self.pieces[0] + "".join(rest)
        print(text, end="", file=getattr(sys, self.stream), flush=True)
        return arrays[0]


class PythonOp(Op):
    """The base of the ops that hold the user's Python code, and so cannot be saved."""

    @property
    def description(self) -> str:
        """What the user wrote, for messages."""
        raise NotImplementedError


@record
class Callback(Effect, PythonOp):
    """Calls `function` on copies of the inputs, and checks that its results have the `types`."""

    kind = "callback"
    function: Callable[..., Any]
    label: str
    result_names: tuple[str, ...]
    types: tuple[ArrayType, ...]

    @property
    def description(self) -> str:
        return f"to.numpy_function({self.label})"

    @property
    def name(self) -> str:
        return "numpy_function"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect_token(inputs)
        return (FLAG, *self.types)

    def requirements(self, *inputs: Node) -> list[Requirement]:
        return [each for type in self.types for each in valid_shape(type.shape)]

    def evaluate(self, *arrays: Any) -> list[Any]:
        returned = self.function(*map(private_copy, arrays[1:]))
        promised = zip(returned, self.types, self.result_names, strict=True)
        checked = [
            as_promised(value, type.dtype, ints(type.shape), f"{name} of {self.description}")
            for value, type, name in promised
        ]
        return [arrays[0], *checked]


@record
class PureCallback(Callback):
    """A callback with no effect, which may run any number of times and in any order."""

    kind = "pure_callback"
    has_effect = False


def private_copy(array: Any) -> Array:
    """An array that foreign code may keep or change, since the program reuses its memory."""
    return np.array(array, order="C")


def as_promised(
    value: Any, dtype: np.dtype[Any], shape: tuple[int | None, ...], what: str
) -> Array:
    """Check what foreign code returned against its declared type, and return a private copy.

    A Python number is weakly typed, as in NumPy. A size of None allows any.
    """
    if dtype.hasobject:
        value = as_strings(value)
    is_weak = type(value) in (bool, int, float, complex) and np.result_type(value, dtype) == dtype
    array = np.asarray(value, dtype if is_weak else None)
    if array.dtype.name != dtype.name or np.ma.isMaskedArray(value):
        found = "a masked array" if np.ma.isMaskedArray(value) else f"dtype {array.dtype}"
        raise TypeError(f"{what}: got {found} where {dtype} was promised")
    pairs = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(size not in (None, actual) for size, actual in pairs):
        raise ValueError(f"{what}: got shape {array.shape} where {shape} was promised")
    return np.array(array, dtype, order="C")
