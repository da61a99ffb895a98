"""A single traced string, which behaves as Python's `bytes`, and `np.frombuffer`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.stage import as_extent
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_string_scalar,
    node_of,
    supported_dtype,
    view_of,
    wrap,
)
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._ir.graph.node import Node, not_for_strings
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops import strings as ops
from traceonce._ir.ops.elementwise import where
from traceonce._numpy.composing import checked
from traceonce._numpy.indexing.subscripts import window
from traceonce._numpy.python import operators  # noqa: F401 (its special methods are wrapped here)
from traceonce._numpy.registry import F, implements, special_method, unsupported
from traceonce._numpy.values import cast, new_array, python_int, require, size_of


def _of_one_string(name: str, when: Callable[..., bool] = lambda *args: True) -> Callable[[F], F]:
    """Override a special method for a single string. Other traced values keep theirs."""
    otherwise = getattr(Tracer, name)

    def register(implementation: F) -> F:
        def method(self: Tracer, *args: Any) -> Any:
            is_own = is_string_scalar(self) and when(*args)
            return (implementation if is_own else otherwise)(self, *args)

        special_method(name)(method)
        return implementation

    return register


def _as_bytes(string: Any, what: str) -> tuple[Node, Size]:
    """The string's node and its length. A str is refused, since Python counts its characters."""
    node = node_of(string)
    message = f"{what} cannot be traced for a str. Pass bytes, or use to.strings"
    node = require(node, ~ops.is_text(node), TraceError, message)
    return node, as_extent(ops.length(node))


def byte_count(string: Any) -> Any:
    """Python's `len`."""
    return python_int(_as_bytes(string, "len()")[1])


@_of_one_string("__getitem__", lambda key: isinstance(key, int | np.integer | slice))
def _part(self: Any, key: Any) -> Any:
    node, size = _as_bytes(self, "indexing")
    if not isinstance(key, slice):
        at, length = cast(key, INT64), ops.length(node)
        at = require(at, (at >= -length) & (at < length), IndexError, "index out of range")
        return new_array(
            ops.Octets(1)(ops.substring(node, where(at < 0, at + length, at), length))
        ).item()
    if key.step is not None:
        raise not_for_strings("a slice with a step")
    start, _, count = window(key, size)
    bounds = (node_of(python_int(each)) for each in (start, count))
    return wrap(ops.substring(node, *bounds), Kind.SCALAR)


@_of_one_string("__getattr__", lambda name: name[0] != "_" and hasattr(str, name))
def _method(self: Any, name: str) -> Any:
    raise not_for_strings(f"the method {name}")


def _refuse(name: str, what: str) -> None:
    def refuse(self: Any, *args: Any) -> Any:
        raise not_for_strings(what)

    _of_one_string(name)(refuse)


for _name, _what in (("__len__", "len()"), ("__iter__", "iteration"), ("__contains__", "`in`")):
    _refuse(_name, _what)


def decoded(octets: Any, dtype: Any, *, is_swapped: bool = False) -> Any:
    """Bytes along the last axis as numbers, whose bytes may be in the other order."""
    message = f"the length of a string is not a multiple of {dtype.itemsize}, the size of {dtype}"
    octets = checked(octets, octets.shape[-1] % dtype.itemsize == 0, ValueError, message)
    numbers = octets != 0 if dtype.kind == "b" else octets.view(dtype)
    return numbers.byteswap() if is_swapped and dtype.itemsize > 1 else numbers


@implements(np.frombuffer)
def _frombuffer(buffer: Any, dtype: Any = float, count: Any = -1, offset: Any = 0) -> Any:
    if not is_string_scalar(buffer):
        raise unsupported("np.frombuffer of anything but bytes")
    dtype, size = np.dtype(dtype), byte_count(buffer)
    message = "offset must be non-negative and no greater than buffer length"
    string = checked(buffer, (offset >= 0) & (offset <= size), ValueError, message)[offset:]
    if count < 0:
        width = byte_count(string)
    else:
        width, message = count * dtype.itemsize, "buffer is smaller than requested size"
        string = checked(string, width <= size - offset, ValueError, message)
    octets = new_array(ops.Octets(size_of(width))(node_of(string)))
    numbers = decoded(octets, supported_dtype(dtype), is_swapped=not dtype.isnative)
    return view_of(numbers, ReadOnly())
