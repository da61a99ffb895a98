"""The values that enter and leave a body: their abstract values, promotion and aliasing."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.nests import Structure, flatten_like
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import (
    PYTHON_DTYPES,
    Kind,
    Tracer,
    exact_node_of,
    is_view,
    kind_of,
    node_of,
    refusal,
    storage_of,
    strides_of,
    wrap,
)
from traceonce._frontend.tracer.views import packed_strides
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import BOOL, ArrayType, DType
from traceonce._ir.ops.elementwise import Require, convert, equal
from traceonce._ir.ops.shaping import conform, reshape

AliasKey: TypeAlias = tuple[int, int | Storage]
"""Two arrays that may alias: a value's position, and a later position or an outer storage."""

_BY_STRENGTH = (Kind.PYTHON, Kind.SCALAR, Kind.ARRAY)


class AbstractValue(NamedTuple):
    """All that a trace knows of an array or a number besides its contents."""

    kind: Kind
    dtype: DType
    shape: Shape
    is_in_c_order: bool

    def wrap(self, node: Node) -> Tracer:
        """A new tracer with this kind and layout."""
        tracer = wrap(node, self.kind)
        storage_of(tracer).is_in_c_order = self.is_in_c_order
        return tracer

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.shape)

    @property
    def is_weak(self) -> bool:
        return self.kind is Kind.PYTHON

    def promoted(self, other: AbstractValue) -> AbstractValue:
        """This shape, with a kind and a dtype that hold both. Python's numbers are weak."""
        strongest = max(self.kind, other.kind, key=_BY_STRENGTH.index)
        operands = (
            each.dtype.type(0).item() if each.is_weak else each.dtype for each in (self, other)
        )
        is_in_c_order = self.is_in_c_order and other.is_in_c_order
        return AbstractValue(strongest, np.result_type(*operands), self.shape, is_in_c_order)


class BodyValue(NamedTuple):
    """An array or a number as it was at one moment, which later writes do not change."""

    node: Node
    aval: AbstractValue

    @classmethod
    def of(cls, leaf: Any) -> BodyValue:
        node = exact_node_of(leaf)
        return cls(node, AbstractValue(kind_of(leaf), node.dtype, node.shape, is_packed(leaf)))


def is_packed(leaf: Any, start: int = 0) -> bool:
    """Whether the axes from `start` on are sure to be in C order, as far as a reshape can tell."""
    if not isinstance(leaf, Tracer) or len(shape := node_of(leaf).shape[start:]) < 2:
        return True
    strides = strides_of(leaf)
    return strides is not None and strides[start:] == packed_strides(shape)


def is_data(leaf: Any) -> bool:
    """Whether a leaf is an array or a number, and so can differ from run to run."""
    is_numpy = isinstance(leaf, Tracer | BaseVariable | np.ndarray | np.number | np.bool)
    return is_numpy or type(leaf) in PYTHON_DTYPES


def values_among(leaves: Sequence[Any]) -> dict[int, BodyValue]:
    """The leaves that are data, by position. Strings count, since two can merge into a tracer."""
    return {at: BodyValue.of(x) for at, x in enumerate(leaves) if is_data(x) or is_string(x)}


def is_same(first: Any, second: Any) -> bool:
    """Whether either leaf can stand for both."""
    if first is second:
        return True
    is_plain = type(first) is type(second) and type(first) in (int, float, complex, str, bytes)
    return is_plain and repr(first) == repr(second)


def describe(leaf: Any) -> str:
    return "an array or a number" if is_data(leaf) else repr(leaf)


def show_shape(shape: Shape) -> str:
    shown = [str(size) if isinstance(size, int) else "?" for size in shape]
    return f"({', '.join(shown)}{',' * (len(shown) == 1)})"


def can_be_equal(first: Shape, second: Shape) -> bool:
    """False if two shapes are sure to differ."""
    gaps = (left - right for left, right in zip(first, second, strict=False))
    return len(first) == len(second) and not any(isinstance(gap, int) and gap for gap in gaps)


def leaves_like(structure: Structure, nest: Any, name: str, rule: str) -> list[Any]:
    """The leaves of a nest that must have this structure. `rule` ends the message if it has not."""
    try:
        return flatten_like(structure, nest, name)
    except ValueError as error:
        raise refusal(f"{error}. {rule}") from None


def cast(node: Node, dtype: DType, name: str) -> Node:
    """The same value in another dtype. A float may be rounded, and nothing else may be lost."""
    converted = convert(node, dtype)
    if dtype.kind in "fc" or np.can_cast(node.dtype, dtype):
        return converted
    message = f"{name} becomes {dtype}, which cannot hold its other value. Give both one dtype"
    is_kept = equal(convert(converted, node.dtype), node)
    if dtype.kind == "u":
        is_kept = is_kept & (node >= 0)
    return Require(TraceError, message)(converted, is_kept)


def truth(value: Any) -> Node:
    """Python's `bool(value)`, as a node."""
    if not isinstance(value, Tracer | BaseVariable):
        return constant(bool(value))
    node = node_of(value)
    what = "the truth value of an array is ambiguous unless it has one element. Use any() or all()"
    if sizes.static_count(node.shape) not in (1, None):
        raise ValueError(located(what, user_line()))
    return convert(reshape(conform(node, (1,) * node.rank, what), ()), BOOL)


def is_traced_array(leaf: Any) -> bool:
    return isinstance(leaf, Tracer) and kind_of(leaf) is Kind.ARRAY


def find_aliases(leaves: Mapping[int, Any]) -> dict[AliasKey, Alias]:
    """What the arrays among the leaves may alias: each other, and any storage."""
    storages_of: dict[int, dict[Storage, Alias]] = {}
    for position, leaf in leaves.items():
        if is_traced_array(leaf):
            own = storage_of(leaf)
            found = {own: Alias(constant(True), True), **recording().aliases.of(own)}
            storages_of[position] = {
                storage: Alias(when, is_whole and not is_view(leaf))
                for storage, (when, is_whole) in found.items()
            }
    pairs: dict[AliasKey, Alias] = {
        (position, storage): alias
        for position, found in storages_of.items()
        for storage, alias in found.items()
    }
    for first, second in itertools.combinations(storages_of, 2):
        if (alias := storages_of[first].get(storage_of(leaves[second]))) is not None:
            pairs[first, second] = Alias(alias.when, alias.is_whole and not is_view(leaves[second]))
    return pairs


def record_aliases(leaves: Mapping[int, Tracer], pairs: Mapping[AliasKey, Alias]) -> None:
    """Enter new arrays in the trace's alias table. Keys for other positions are skipped."""
    storages = {position: storage_of(leaf) for position, leaf in leaves.items()}
    for (position, other), alias in pairs.items():
        second = storages.get(other) if isinstance(other, int) else other
        if position in storages and second is not None:
            recording().aliases.add(storages[position], second, alias)
