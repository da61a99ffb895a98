"""Draws from NumPy's and Python's own generators, which live outside the graph.

Each op takes the token, a position and the address of the call's streams, and gives the token,
the next position and a value. A position counts the bytes that the call has drawn so far. When a
derivative runs a loop again, the call logs its draws, and a position that was drawn before gives
the logged value.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import field
from typing import Any, Protocol

import numpy as np

from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import FLAG, SIZE, ArrayType
from traceonce._ir.ops.effects.callbacks import PythonOp
from traceonce._ir.ops.shaping import ints, valid_shape
from traceonce._records import record

GENERATOR, LEGACY, PYTHON = "Generator", "RandomState", "Random"
"""The families of generator. Each has algorithms of its own for the same distributions."""

LIVE = -1
"""Used in place of the number of a saved state, to leave the generator's state as it is."""


class Streams(Protocol):
    """The generators of one running call, each known by its stream number."""

    log: dict[int, Any] | None

    def call(self, stream: int, function: Callable[..., Any], *operands: Any) -> Any: ...

    def replace(self, stream: int, generator: Any) -> None: ...

    def restore(self, stream: int, state: int) -> None: ...


RUNNING: dict[int, Streams] = {}
"""The streams of each running call, by their address."""


@record
class StreamOp(PythonOp):
    """The base of the ops on a generator. With `is_replay`, the op reads its value from the log."""

    stream: int
    is_replay: bool = field(default=False, kw_only=True)

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return not self.is_replay

    @property
    def description(self) -> str:
        return "a draw from a NumPy or Python generator"

    @property
    def value_type(self) -> ArrayType:
        return FLAG

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        types = [node.type for node in inputs]
        self.expect(types[:3] == [FLAG, SIZE, SIZE], "a token, a position and an address first")
        return FLAG, SIZE, self.value_type

    def requirements(self, *inputs: Node) -> list[Requirement]:
        return list(valid_shape(self.value_type.shape))

    def act(self, streams: Streams, *operands: Any) -> Any:
        """Perform the op on the real generator, and return its value."""
        raise NotImplementedError

    def evaluate(self, *arrays: Any) -> list[Any]:
        token, position, address, *operands = arrays
        streams, type = RUNNING[int(address)], self.value_type
        log = {} if streams.log is None else streams.log
        if (at := int(position)) not in log:
            value = self.act(streams, *map(as_argument, operands))
            log[at] = np.asarray(value if value is not None else False, type.dtype)
        length = math.prod(ints(type.shape)) * type.dtype.itemsize
        return [token, np.int64(at + in_log(length)), log[at]]


def in_log(byte_count: Any) -> Any:
    """The bytes that a value takes in the log: a whole number of words, and at least one."""
    return (byte_count | 7) + 1


def has_replay(graph: Graph) -> bool:
    return any(isinstance(node.op, StreamOp) and node.op.is_replay for node in graph.walk())


def as_argument(array: Any) -> Any:
    return np.asarray(array) if np.ndim(array) else np.asarray(array).item()


@record
class Draw(StreamOp):
    """`generator.method(*operands, size=size, **options)`. `keywords` name the last operands."""

    kind = "draw"
    family: str
    method: str
    type: ArrayType
    size: Shape | None = None
    keywords: tuple[str, ...] = ()
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def value_type(self) -> ArrayType:
        return self.type

    @property
    def failure(self) -> Failure | None:
        """The generator raises for an invalid parameter, except in the methods that have none."""
        return (
            None if self.method in _INFALLIBLE else Failure(ValueError, "a parameter is not valid")
        )

    def act(self, streams: Streams, *operands: Any) -> Any:
        return streams.call(self.stream, self.draw, *operands)

    def draw(self, generator: Any, *operands: Any) -> Any:
        if self.family == PYTHON and self.method in _PYTHON_METHODS:
            return _PYTHON_METHODS[self.method](generator, *operands)
        split = len(operands) - len(self.keywords)
        named = dict(zip(self.keywords, operands[split:], strict=True)) | dict(self.options)
        method = getattr(generator, self.method)
        if self.size is None:
            return method(*operands[:split], **named)
        if self.family == PYTHON:
            return [method(*operands[:split], **named) for _ in range(*ints(self.size))]
        return method(*operands[:split], size=self.size, **named)


def _permutation(generator: random.Random, count: int) -> list[int]:
    generator.shuffle(positions := list(range(count)))
    return positions


_INFALLIBLE = frozenset(
    {"random", "standard_normal", "standard_exponential", "gauss", "normalvariate"}
)
_PYTHON_METHODS: dict[str, Callable[..., Any]] = {
    "permutation": _permutation,
    "sample": lambda generator, count, chosen: generator.sample(range(count), chosen),
    "gauss": lambda generator: generator.gauss(0.0, 1.0),
    "normalvariate": lambda generator: generator.normalvariate(0.0, 1.0),
}


@record
class NewStream(StreamOp):
    """Replaces the generator by `make(*operands)`, for a seed that is known only at run time."""

    kind = "new_stream"
    make: Callable[..., Any]

    @property
    def failure(self) -> Failure:
        return Failure(ValueError, "a seed is not valid")

    def act(self, streams: Streams, *operands: Any) -> None:
        streams.replace(self.stream, self.make(*operands))


@record
class RestoreStream(StreamOp):
    """Sets the generator to a state saved while tracing, unless the operand is `LIVE`."""

    kind = "restore_stream"

    def act(self, streams: Streams, *operands: Any) -> None:
        if operands[0] != LIVE:
            streams.restore(self.stream, operands[0])
