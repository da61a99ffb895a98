"""Calls of the package's own Python functions by name. Unlike callbacks, these can be saved."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._ir.graph.core_ops import as_size, results
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.strings import PackedStrings, as_strings
from traceonce._ir.graph.types import INT64, SIZE, STRING, Array, ArrayType, DType
from traceonce._ir.ops.effects.callbacks import as_promised
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.shaping import ints, valid_shape
from traceonce._records import record

HostFunction = Callable[[Sequence[Array], dict[str, Any]], Sequence[Any]]
"""A pure function of arrays and settings. It must touch no file, whatever the settings say."""

HOST_LIBRARIES: dict[str, Callable[[], Mapping[str, HostFunction]]] = {}
"""For each prefix of a name, a loader of the functions. The readers of files fill this table."""


class DeclaredType(NamedTuple):
    """The type of a result. A size is None if it is known only once the function has run."""

    dtype: DType
    shape: tuple[Size | None, ...]


class HostCall(Op):
    """The base of the pure ops that Python evaluates, whose results have the declared `types`."""

    takes_strings = True
    types: tuple[ArrayType, ...]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect(all(isinstance(node.type, ArrayType) for node in inputs), "arrays")
        return self.types

    def requirements(self, *inputs: Node) -> list[Requirement]:
        return [each for type in self.types for each in valid_shape(type.shape)]

    def checked(self, values: Sequence[Any]) -> list[Array]:
        return [
            as_promised(value, type.dtype, ints(type.shape), f"a result of {self.name}")
            for value, type in zip(values, self.types, strict=True)
        ]


@record
class CallListed(HostCall):
    """Calls the host function named `function`, with `settings` in JSON.

    Results are allocated before an op runs, which needs their sizes. Where those are not known,
    `packs` is set: the op returns the sizes, then each result as one string for `Unpack` to decode.
    """

    kind = "call_listed"
    function: str
    settings: str
    packs: bool
    types: tuple[ArrayType, ...]

    @property
    def name(self) -> str:
        return self.function

    def _find(self) -> HostFunction | None:
        library, _, name = self.function.partition(".")
        return HOST_LIBRARIES[library]().get(name) if library in HOST_LIBRARIES else None

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect(self._find() is not None, "a function that traceonce lists")
        return super().infer(*inputs)

    def evaluate(self, *arrays: Any) -> list[Array]:
        function = self._find()
        assert function is not None
        made = function(list(map(np.asarray, arrays)), json.loads(self.settings))
        if self.packs:
            made = [*(size for each in made for size in each.shape), *map(_pack, made)]
        return self.checked(made)


@record
class Unpack(HostCall):
    """The arrays that a `CallListed` packed."""

    kind = "unpack"
    types: tuple[ArrayType, ...]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        given = [node.type for node in inputs]
        self.expect(given == [ArrayType(STRING)] * len(self.types), "a string for each result")
        return self.types

    def evaluate(self, *arrays: Any) -> list[Array]:
        return self.checked(
            [_unpack(x[()], type) for x, type in zip(arrays, self.types, strict=True)]
        )


def _pack(array: Array) -> Array:
    parts = PackedStrings.of(array)[::-1] if array.dtype == STRING else [array]
    return as_strings(b"".join(part.tobytes() for part in parts))


def _unpack(data: bytes, type: ArrayType) -> Array:
    count = math.prod(shape := ints(type.shape))
    if type.dtype.kind not in "bO":
        return np.frombuffer(data, type.dtype, count).reshape(shape)
    flags: Array = np.frombuffer(data, np.uint8, count).reshape(shape) != 0
    if type.dtype.kind == "b":
        return flags
    lengths = np.frombuffer(data, INT64, count, count).reshape(shape)
    return PackedStrings(
        np.frombuffer(data[count + lengths.nbytes :], np.uint8), lengths, flags
    ).strings()


def call_host_function(
    function: str,
    settings: Mapping[str, Any],
    inputs: Sequence[Node],
    promised: Sequence[DeclaredType],
) -> list[Node]:
    """Call a host function, such as "tensorflow.StringJoin", in the current trace."""
    text = json.dumps(settings, sort_keys=True)
    if not any(size is None for each in promised for size in each.shape):
        types = tuple(ArrayType(*each) for each in promised)  # type: ignore[arg-type]
        return results(CallListed(function, text, False, types)(*inputs))
    types = (SIZE,) * sum(len(each.shape) for each in promised)
    made = iter(
        results(
            CallListed(function, text, True, types + (ArrayType(STRING),) * len(promised))(*inputs)
        )
    )

    def settled(size: Size | None, found: Node) -> Size:
        return as_size(Extent()(found)) if size is None else size

    types = tuple(
        ArrayType(dtype, tuple(settled(size, next(made)) for size in shape))
        for dtype, shape in promised
    )
    return results(Unpack(types)(*made))
