"""Decides whether arguments match patterns.

`leaf_test` says what matches, as Python source, and `SizeBindings` ties the sizes of one name.
`Matcher` evaluates the two for the leaves of a call, and can convert a leaf or say why it does not
fit. `MatchWriter` writes the same two into a trace's fast path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import NoneType
from typing import Any

import numpy as np

from traceonce._errors import ArgumentError
from traceonce._frontend.capture.guards import same_value
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    exact_node_of,
    holds_tracer,
    kind_of,
    node_of,
    wrap,
)
from traceonce._function.arguments.data_lists import is_number_list, is_string_list
from traceonce._function.arguments.leaves import accept, cast
from traceonce._function.arguments.patterns import pattern_of, show, show_leaf
from traceonce._function.codegen import PythonWriter, commas
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import DataPattern, Outer, Pattern, StaticLeaf
from traceonce._ir.graph.strings import holds_strings, is_string
from traceonce._ir.graph.types import BOOL, COMPLEX128, FLOAT64, INT64
from traceonce._ir.ops.shaping import conform
from traceonce._pandas import ForeignFrame
from traceonce._state.device_array import DeviceArray, DeviceScalar, to_host
from traceonce._state.watched_array import WatchedArray

_ARRAY = (
    "(type({0}) is ndarray or type({0}) is DeviceArray) and ({0}.dtype is {1} or {0}.dtype == {1})"
)
# A traced scalar would pass `isinstance`.
_SCALAR = "type({0}) is {1}.type or issubclass(type({0}), scalars) and {0}.dtype == {1}"
_PYTHON_NUMBERS = {
    BOOL: "type({0}) is bool",
    INT64: f"type({{0}}) is int and {-(2**63)} <= {{0}} < {2**63}",
    FLOAT64: "type({0}) is float",
    COMPLEX128: "type({0}) is complex",
}
_HELPERS = {
    "DeviceArray": DeviceArray,
    "holds_strings": holds_strings,
    "is_number_list": is_number_list,
    "is_string": is_string,
    "is_string_list": is_string_list,
    "ndarray": np.ndarray,
    "same_value": same_value,
    "scalars": (np.generic, DeviceScalar),
}
"""The names that the source of a test may use."""


def leaf_test(pattern: StaticLeaf | DataPattern, *, is_loose: bool = False) -> str:
    """Python source for whether a real leaf `{0}` matches a pattern, apart from its shape.

    `{1}` is the pattern's value or dtype. With `is_loose`, a NumPy scalar may also be given in
    the forms that a signature converts and that compiled code can take as they are.
    """
    if isinstance(pattern, StaticLeaf):
        if type(pattern.value) in (int, str):
            return f"type({{0}}) is {type(pattern.value).__name__} and {{0}} == {{1}}"
        return "{0} is {1} or same_value({0}, {1})"
    if pattern.dtype.hasobject:
        if pattern.is_list:
            return "is_string_list({0})"
        if pattern.kind is Kind.SCALAR:
            return "is_string({0})"
        return "type({0}) is ndarray and holds_strings({0})"
    if pattern.is_list:
        item = "float" if pattern.dtype == FLOAT64 else "int"
        return f"is_number_list({{0}}) and type({{0}}[0]) is {item}"
    if pattern.kind is Kind.ARRAY:
        return _ARRAY
    number = _PYTHON_NUMBERS.get(pattern.dtype, "False")
    if pattern.kind is Kind.PYTHON:
        return number
    return f"{number} or {_SCALAR} or {_ARRAY} and not {{0}}.ndim" if is_loose else _SCALAR


def _operand(pattern: StaticLeaf | DataPattern) -> Any:
    return pattern.value if isinstance(pattern, StaticLeaf) else pattern.dtype


@functools.cache
def _predicate(test: str) -> Callable[[Any, Any], bool]:
    writer = PythonWriter()
    writer.namespace |= _HELPERS
    writer.add(f"return {test.format('leaf', 'operand')}")
    return writer.define("leaf, operand")


class SizeBindings:
    """What each size name stands for in one call: an int, a traced size, or source for one."""

    def __init__(self) -> None:
        self.values: dict[Any, Any] = {}
        self._bound_by: dict[str, str] = {}

    def expected(self, pattern: DataPattern, shape: Sequence[Any], name: str) -> tuple[Any, ...]:
        """The shape that a leaf must have. Names not yet met are bound to its sizes."""
        for size, actual in zip(pattern.shape, shape, strict=True):
            if isinstance(size, str) and size not in self.values:
                self.values[size], self._bound_by[size] = actual, name
        return tuple([self.values.get(size, size) for size in pattern.shape])

    def describe(self, pattern: Pattern, name: str) -> str:
        """A pattern as text, with the value of each size name that another leaf has bound."""
        shape = pattern.shape if isinstance(pattern, DataPattern) else ()
        bound = [
            f"{size} = {self.values[size]} from {self._bound_by[size]}"
            for size in dict.fromkeys(shape)
            if isinstance(size, str) and self._bound_by.get(size, name) != name
        ]
        return show(pattern) + (f" with {', '.join(bound)}" if bound else "")


class Matcher:
    """Matches the leaves of one call, in order.

    `converts` allows the conversions that a signature makes. `is_traced` is for a call from a body
    that is being traced, whose leaves may be traced values.
    """

    def __init__(self, *, converts: bool = False, is_traced: bool = False) -> None:
        self._converts, self._is_traced = converts, is_traced
        self.sizes = SizeBindings()

    def matches(self, leaf: Any, pattern: Pattern, name: str) -> bool:
        """Whether a leaf matches with no conversion."""
        if isinstance(pattern, Outer):
            return isinstance(pattern_of(leaf, name), Outer)
        shape: Sequence[Any]
        if self._is_traced and isinstance(leaf, Tracer) and isinstance(pattern, DataPattern):
            node = node_of(leaf)
            if (kind_of(leaf), node.dtype) != (pattern.kind, pattern.dtype):
                return False
            shape = node.shape
        elif not _predicate(leaf_test(pattern))(leaf, _operand(pattern)):
            return False
        elif isinstance(pattern, StaticLeaf):
            return True
        else:
            shape = (len(leaf),) if pattern.is_list else getattr(leaf, "shape", ())
        if len(shape) != len(pattern.shape):
            return False
        expected = self.sizes.expected(pattern, shape, name)
        return shape == expected or (self._converts and all(map(_may_equal, shape, expected)))

    def convert(self, given: Any, pattern: Pattern | None, name: str) -> Any:
        """A leaf in the form that a trace takes. Raises `ArgumentError` if it does not match.

        With no pattern, any leaf matches.
        """
        leaf = shown = (_accept_in_trace if self._is_traced else _accept)(given, pattern, name)
        if pattern is None:
            return leaf
        if isinstance(leaf, TensorSpec) and not self._is_traced:
            return _checked_spec(leaf, pattern, name)
        if isinstance(pattern, DataPattern):
            if self._is_traced and pattern.is_list and isinstance(leaf, Tracer | np.ndarray):
                pattern = replace(pattern, is_list=False)  # A traced list has become an array.
            if self._converts:
                leaf = cast(leaf, pattern, name)
                shown = leaf if type(shown) in (list, tuple) else shown
        if not self.matches(leaf, pattern, name):
            expected = self.sizes.describe(pattern, name)
            raise ArgumentError(f"{name} is {show_leaf(shown, name)}, but {expected} was expected")
        if self._is_traced and isinstance(pattern, DataPattern) and not pattern.is_list:
            return self._with_size_checks(leaf, pattern, name)
        return leaf

    def _with_size_checks(self, leaf: Any, pattern: DataPattern, name: str) -> Tracer:
        """The leaf as a traced value, whose symbolic sizes are checked when the program runs."""
        node = exact_node_of(leaf)
        checked = conform(node, self.sizes.expected(pattern, node.shape, name), name)
        return leaf if checked is node and isinstance(leaf, Tracer) else wrap(checked, pattern.kind)


def _accept(given: Any, pattern: Pattern | None, name: str) -> Any:
    """A variable that is passed where data is declared stands for its value."""
    is_data = isinstance(pattern, DataPattern) or isinstance(given, WatchedArray)
    return accept(snapshot(given) if is_data else given, name)


def _accept_in_trace(given: Any, pattern: Pattern | None, name: str) -> Any:
    if isinstance(pattern, DataPattern):
        if not any(map(holds_tracer, nests.flatten(given)[0])):
            return to_host(accept(given, name))
        return given if isinstance(given, Tracer) else wrap(node_of(given), Kind.ARRAY)
    is_number = isinstance(given, Tracer) and kind_of(given) is Kind.PYTHON
    if (
        isinstance(pattern, StaticLeaf)
        and is_number
        and recording().evaluator.is_concrete(node_of(given))
    ):
        return recording().evaluator.concrete(node_of(given), f"the argument {name}")
    return given


def _may_equal(first: Any, second: Any) -> bool:
    """False for two sizes that are known to differ. Symbolic ones may be equal at run time."""
    return bool(first == second) or not isinstance(first - second, int)


def _checked_spec(spec: TensorSpec, pattern: Pattern, name: str) -> TensorSpec:
    """A spec matches a pattern if every array that it describes could."""
    if not (
        isinstance(pattern, DataPattern)
        and (spec.dtype, len(spec.shape)) == (pattern.dtype, len(pattern.shape))
        and all(
            isinstance(size, str) or size == own
            for size, own in zip(pattern.shape, spec.shape, strict=True)
        )
    ):
        raise ArgumentError(f"{name} is {spec}, but {show(pattern)} was expected")
    return spec


def same_structure(first: Structure, second: Structure) -> bool:
    """Equality that also tells the key 1 from the key True."""
    return first == second and _same_keys(first, second)


def _same_keys(first: Structure, second: Structure) -> bool:
    inner = map(_same_keys, first.children, second.children)
    return same_value(first.keys, second.keys) and all(inner)


class MatchWriter:
    """Writes `same_structure` and `Matcher.matches` for known patterns, as straight-line Python.

    The written function returns NotImplemented at the first test that fails.
    """

    def __init__(self, writer: PythonWriter) -> None:
        self._writer, self._parts = writer, 0
        writer.namespace |= _HELPERS
        self.sizes = SizeBindings()
        self.mutable_containers: list[str] = []
        """The variables that hold lists, dicts and dataclasses."""

    def unpack(self, variable: str, structure: Structure) -> list[str]:
        """Test a nest's structure, and return a variable for each of its leaves."""
        writer, container, keys = self._writer, structure.container, structure.keys
        if container is None:
            return [variable]
        # What can be done with a table means the same for a dict.
        also = f" or type({variable}) is dict" if container is ForeignFrame else ""
        writer.require(f"type({variable}) is {writer.name(container)}{also}")
        parts = [f"part{self._parts + position}" for position in range(len(keys))]
        self._parts += len(keys)
        if not issubclass(container, tuple | NoneType):
            self.mutable_containers.append(variable)
        if issubclass(container, tuple | list):
            writer.require(f"len({variable}) == {len(keys)}")
        elif container is not NoneType:
            if structure.has_fields:
                writer.add(f"fields = {writer.name(nests.children_of)}({variable})")
                variable = "fields"
            if all(type(key) is str for key in keys):
                writer.require(f"tuple({variable}) == {writer.name(keys)}")
            else:
                writer.require(f"same_value(tuple({variable}), {writer.name(keys)})")
            variable += ".values()"
        if parts:
            writer.add(f"{commas(parts)}= {variable}")
        return [leaf for each in map(self.unpack, parts, structure.children) for leaf in each]

    def match(
        self, variable: str, pattern: StaticLeaf | DataPattern, *, is_loose: bool = False
    ) -> None:
        test = leaf_test(pattern, is_loose=is_loose)
        self._writer.require(test.format(variable, self._writer.name(_operand(pattern))))
        if isinstance(pattern, DataPattern) and pattern.kind is Kind.ARRAY:
            self.match_shape(variable, pattern)

    def match_shape(self, variable: str, pattern: DataPattern) -> None:
        writer, rank = self._writer, len(pattern.shape)
        if pattern.is_list:
            shape = [f"len({variable})"]
        elif all(isinstance(size, int) for size in pattern.shape):
            writer.require(f"{variable}.shape == {pattern.shape}")
            return
        else:
            shape = [f"{variable}_size{axis}" for axis in range(rank)]
            writer.require(f"{variable}.ndim == {rank}")
            writer.add(f"{commas(shape)}= {variable}.shape")
        expected = self.sizes.expected(pattern, shape, variable)
        for size, other in zip(shape, expected, strict=True):
            if size != other:
                writer.require(f"{size} == {other}")
