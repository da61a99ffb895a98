"""The attributes of ops, as JSON. A field's annotation says how it is written and checked."""

from __future__ import annotations

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import CheckError
from traceonce._io.tonce import limits
from traceonce._io.tonce.records import Record, Refused, brief, choose, expect, field, pick
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant, SizeValue
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import (
    ELEMENTS,
    MAX_RANK,
    SIZE,
    UNBOUNDED,
    Array,
    ArrayType,
    DType,
    dtype_name,
)

ERRORS: dict[str, type[Exception]] = {
    error.__name__: error
    for error in (
        *(Exception, ArithmeticError, AssertionError, FloatingPointError, IndexError, KeyError),
        *(LookupError, NotImplementedError, OverflowError, RuntimeError, TypeError, ValueError),
        *(ZeroDivisionError, np.linalg.LinAlgError, CheckError),
    )
}
_CALLS: dict[str, sizes.CallName] = {name: name for name in typing.get_args(sizes.CallName)}


class Writing(NamedTuple):
    """How to refer to what lies outside an attribute."""

    positions: Mapping[Node, int]
    add_graph: Callable[[Graph], int]
    store: Callable[[Any], Any]
    """Keeps an array, or in a pickle any object, and gives the JSON that refers to it."""


class Reading(NamedTuple):
    """What an attribute may refer to: earlier nodes, earlier graphs, and arrays."""

    nodes: Sequence[Node]
    graphs: Sequence[Graph]
    fetch: Callable[[Any], Any]
    """The inverse of `Writing.store`."""


class Codec(NamedTuple):
    """Turns one type of attribute into JSON, and back."""

    write: Callable[[Any, Writing], Any]
    read: Callable[[Any, Reading], Any]


def _codecs_of(op_class: type, in_pickle: bool) -> dict[str, Codec]:
    annotations = typing.get_type_hints(op_class)
    codec = _codec_in_pickle if in_pickle else _codec
    return {each.name: codec(annotations[each.name]) for each in dataclasses.fields(op_class)}


codecs_of: Callable[[type, bool], dict[str, Codec]] = functools.cache(_codecs_of)
"""The codec for each field of an op's class."""


def _codec(annotation: Any) -> Codec:
    for known, codec in _CODECS:
        if annotation == known:
            return codec
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple and arguments[1:] == (...,):
        return _sequence(_codec(arguments[0]))
    raise Refused(f"an attribute of type {annotation} has no saved form")


def _codec_in_pickle(annotation: Any) -> Codec:
    """A pickle can also hold callables, classes and the user's objects as they are."""
    is_code = typing.get_origin(annotation) in (Callable, type)
    is_object = isinstance(annotation, type) and all(annotation != known for known, _ in _CODECS)
    return _STORED if is_code or is_object else _codec(annotation)


def _sequence(inner: Codec) -> Codec:
    return Codec(
        lambda items, writing: [inner.write(item, writing) for item in items],
        lambda items, reading: tuple(
            inner.read(item, reading) for item in expect(items, list, "an attribute")
        ),
    )


def _plain(kind: type[Any]) -> Codec:
    return Codec(lambda value, _: kind(value), lambda value, _: expect(value, kind, "an attribute"))


def _int64(value: object) -> int:
    if not -(2**63) <= (number := expect(value, int, "an attribute")) < 2**63:
        raise Refused(f"the attribute {brief(number)} does not fit in 64 bits")
    return number


def _write_size(size: Size, writing: Writing) -> Any:
    """An int, or a list of terms, each a coefficient and then its factors."""
    if not isinstance(size, sizes.Polynomial):
        return int(size)
    _check_size(size)

    def write_factor(factor: Any) -> Any:
        if isinstance(factor, sizes.Call):
            return [factor.name, *(_write_size(each, writing) for each in factor.arguments)]
        return writing.positions[factor]

    return [[int(count), *map(write_factor, term)] for term, count in size.terms.items()]


def _read_size(value: object, reading: Reading) -> Size:
    if type(value) is int:
        return value
    limits.within(_factor_count(value), limits.SIZE_FACTORS, "the number of factors in a size")
    total: Size = 0
    for term in expect(value, list, "a size"):
        count, *factors = expect(term, list, "a term of a size")
        product = sizes.product(_read_factor(factor, reading) for factor in factors)
        total = total + expect(count, int, "a coefficient") * product
    return total


def _factor_count(size: Any) -> int:
    """`sizes.complexity` of a size that is still JSON."""
    if type(size) is not list:
        return 0
    factors = [each for term in size for each in expect(term, list, "a term of a size")[1:]]
    calls = [each for each in factors if type(each) is list]
    return len(factors) + sum(_factor_count(argument) for call in calls for argument in call[1:])


def _read_factor(value: object, reading: Reading) -> Size:
    if type(value) is list:
        name, *arguments = value
        if len(arguments) < 2 or (name == "floordiv" and len(arguments) > 2):
            raise Refused(f"{brief(value)} has the wrong number of arguments")
        called = sizes.call(
            choose(_CALLS, name, "function of sizes"),
            *(_read_size(each, reading) for each in arguments),
        )
        # One that simplifies was not written by `save`, and multiplying it out has no bound.
        if sizes.as_factor(called) is None:
            raise Refused(f"{brief(value)} is not in its simplest form")
        return called
    node = pick(reading.nodes, value, "node")
    if node.type != SIZE or isinstance(node.op, Constant | SizeValue):
        raise Refused(f"node {value} cannot be a symbol in a size")
    return sizes.of(node)


def _check_size(size: Size) -> None:
    limits.within(sizes.complexity(size), limits.SIZE_FACTORS, "the number of factors in a size")


def check_shape(shape: Shape) -> None:
    """Refuse a shape that no array can have, or that would take too long to reason about."""
    limits.within(len(shape), MAX_RANK, "the number of axes")
    constants = [
        abs(size) for size in shape if isinstance(size, int) and size not in (0, UNBOUNDED)
    ]
    limits.within(math.prod(constants), limits.ELEMENTS, "the number of elements in an array")
    symbolic = [size for size in shape if isinstance(size, sizes.Polynomial)]
    terms = math.prod(len(size.terms) for size in symbolic)
    limits.within(terms, limits.SHAPE_TERMS, "the number of terms in the product of a shape")
    for size in symbolic:
        _check_size(size)


_SIZE = Codec(_write_size, _read_size)
_SIZES = _sequence(_SIZE)


def _read_shape(value: object, reading: Reading) -> Shape:
    shape: Shape = _SIZES.read(value, reading)
    check_shape(shape)
    return shape


def _write_type(type: ArrayType, writing: Writing) -> Record:
    return {"dtype": dtype_name(type.dtype), "shape": _SIZES.write(type.shape, writing)}


def _read_type(record: object, reading: Reading) -> ArrayType:
    dtype = choose(ELEMENTS, field(record, "dtype", str), "dtype")
    return ArrayType(dtype, _read_shape(field(record, "shape", list), reading))


def _error_name(error: type[Exception], _: Writing) -> str:
    """The name of the nearest base in `ERRORS`, since a file cannot hold the user's own class."""
    return next(base.__name__ for base in error.__mro__ if ERRORS.get(base.__name__) is base)


_STORED = Codec(
    lambda value, writing: writing.store(value), lambda record, reading: reading.fetch(record)
)
GRAPH = Codec(
    lambda graph, writing: writing.add_graph(graph),
    lambda number, reading: pick(reading.graphs, number, "graph"),
)
_CODECS: list[tuple[Any, Codec]] = [
    (bool, _plain(bool)),
    (str, _plain(str)),
    (int, Codec(lambda value, _: _int64(int(value)), lambda value, _: _int64(value))),
    (Size, _SIZE),
    (Shape, Codec(_SIZES.write, _read_shape)),
    (
        DType,
        Codec(lambda dtype, _: dtype_name(dtype), lambda name, _: choose(ELEMENTS, name, "dtype")),
    ),
    (ArrayType, Codec(_write_type, _read_type)),
    (Array, _STORED),
    (Graph, GRAPH),
    (type[Exception], Codec(_error_name, lambda name, _: choose(ERRORS, name, "exception"))),
]
