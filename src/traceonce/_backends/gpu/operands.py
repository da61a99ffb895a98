"""A kernel's parameters, each with the way to get its argument from a frame."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.builder import KernelBuilder
from traceonce._backends.gpu.failures import FailureWriter
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64
from traceonce._locks import cached_property
from traceonce._schedule.access import storage

Arguments: TypeAlias = Sequence[Memory | int | None]


def polynomial(size: Size, factor: Callable[[sizes.Factor], str]) -> str:
    """A size as an expression, given one for each of its factors."""
    products = (
        " * ".join([*[dtypes.literal(count, INT64)] * (count != 1 or not term), *map(factor, term)])
        for term, count in sizes.terms(size).items()
    )
    return f"({' + '.join(products) or 'I64(0)'})"


class Operands:
    """Adds parameters to a kernel as its text needs them. Any others must come before these."""

    def __init__(self, code: KernelBuilder) -> None:
        self._code = code
        self._names: dict[Hashable, str] = {}
        self._getters: list[Callable[[HostFrame], Arguments]] = []

    def arguments(self, frame: HostFrame) -> Arguments:
        return [each for getter in self._getters for each in getter(frame)]

    def array(self, node: Node, *, is_written: bool = False) -> str:
        """A pointer to a node's elements."""
        if node not in self._names:
            self._names[node] = self._code.array(node.dtype, is_written=is_written)
            self._getters.append(functools.partial(_memory, node))
        return self._names[node]

    def element(self, node: Node, offset: str) -> str:
        """An element of a node. A scalar comes by value if the host has it, which saves a copy."""
        code, dtype = self._code, node.dtype
        if not node.rank and isinstance(node.op, Constant):
            return arithmetic.constant(code, node.op.value.item(), dtype)
        if node.rank or dtype.kind == "c" or node in self._names:
            return dtypes.from_memory(f"{self.array(node)}[{offset}]", dtype)
        if (key := (node, "scalar")) not in self._names:
            pointer, bits = code.array(dtype), code.integer("bits")
            stored = dtypes.from_memory(f"{pointer}[0]", dtype)
            self._names[key] = f"({pointer} ? {stored} : {dtypes.from_bits(bits, dtype)})"
            self._getters.append(functools.partial(_scalar, node))
        return self._names[key]

    def size(self, size: Size) -> str:
        """The host computes its factors, among which are the divisions."""
        return polynomial(size, self._factor)

    def _factor(self, factor: sizes.Factor) -> str:
        if (key := (factor, "factor")) not in self._names:
            self._names[key] = self._code.integer()
            self._getters.append(lambda frame: [frame.factor(factor)])
        return self._names[key]

    @cached_property
    def failures(self) -> FailureWriter:
        writer = FailureWriter(self._code)
        self._getters.append(lambda frame: frame.call.failures.arguments(writer.checks))
        return writer


def _memory(node: Node, frame: HostFrame) -> Arguments:
    # A view may have been stored in its own right.
    return [(frame.values.get(node) or frame.value(storage(node))).memory]


def _scalar(node: Node, frame: HostFrame) -> Arguments:
    value = frame.values.get(node) or frame.value(node)
    if not value.is_on_host:
        return value.memory, 0
    return None, int.from_bytes(value.host.tobytes().ljust(8, b"\0"), "little", signed=True)
