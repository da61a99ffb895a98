"""The values of one graph while it runs: its sizes, and who may overwrite each array."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from traceonce._backends.gpu.failures import FailureRecord
from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.stopwatch import LapTimer
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.failures import OVERFLOW, ZERO_DIVISION
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.graph.types import Array, ArrayType
from traceonce._schedule.access import storage


class Invocation:
    """What all the frames of one call share."""

    def __init__(
        self, device: Device, constants: dict[Constant, DeviceValue], stopwatch: LapTimer | None
    ) -> None:
        self.device, self.stopwatch, self.failures = device, stopwatch, FailureRecord(device)
        self._constants = constants

    def constant(self, op: Constant) -> DeviceValue:
        """It stays on the device from one call to the next."""
        if (value := self._constants.get(op)) is None:
            value = self._constants[op] = DeviceValue.of(self.device, op.value)
            value.is_shared = True
        return value

    def note(self, text: str) -> None:
        """Say in a profile how the running step has turned out."""
        if self.stopwatch is not None:
            self.stopwatch.note(text)

    def host(self, value: DeviceValue) -> Array:
        """A value's elements, once it is certain that they are not garbage."""
        if not value.is_on_host:
            self.failures.check()
        return value.host


class HostFrame:
    def __init__(self, call: Invocation, values: dict[Node, DeviceValue]) -> None:
        self.call, self.device, self.values = call, call.device, values
        """A value has its node's bytes, though perhaps the dtype and shape of another view."""
        self.origin: Origin | None = None
        """The user's line that is running, which is blamed if a size overflows."""
        self.expiring: Container[Node] = ()
        """The arrays that the running step is the last to read, and reads once."""
        self._sizes: dict[Size | sizes.Factor, int] = {}

    def size(self, size: Size) -> int:
        """A size's value, which fails instead of overflowing."""
        if isinstance(size, int):
            number = size
        elif (known := self._sizes.get(size)) is not None:
            return known
        else:
            terms = size.terms.items()
            number = sum([count * math.prod(map(self.factor, term)) for term, count in terms])
        if not -(2**63) <= number < 2**63:
            raise OVERFLOW.exception((), self.origin)
        self._sizes[size] = number
        return number

    def estimate(self, cost: Size) -> int:
        """The value of a cost. It never fails: it may pass 64 bits, and is 0 if it divides by 0."""
        number = sizes.substitute(cost, self.factor)
        return number if isinstance(number, int) else 0

    def factor(self, factor: sizes.Factor) -> int:
        if (number := self._sizes.get(factor)) is None:
            is_call = isinstance(factor, sizes.Call)
            number = self._call(factor) if is_call else int(self.host(cast("Node", factor)))  # type: ignore[arg-type]
            self._sizes[factor] = number
        return number

    def _call(self, call: sizes.Call) -> int:
        numbers = [*map(self.size, call.arguments)]
        if call.name == "broadcast":
            return functools.reduce(lambda size, other: other if size == 1 else size, numbers)
        if call.name != "floordiv":
            return max(numbers) if call.name == "max" else min(numbers)
        if not numbers[1]:
            raise ZERO_DIVISION.exception((), self.origin)
        return self.size(numbers[0] // numbers[1])

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))

    def value(self, node: Node) -> DeviceValue:
        """The value that holds all of a node's elements."""
        node = storage(node)
        return self.call.constant(node.op) if isinstance(node.op, Constant) else self.values[node]

    def memory(self, node: Node) -> Memory:
        return self.value(node).memory

    def typed(self, node: Node, value: DeviceValue) -> DeviceValue:
        """A value with a node's own dtype and shape. A buffer's length is not in its type."""
        return value if node.is_buffer else value.viewed(node.dtype, self.shape(node.shape))

    def host(self, node: Node) -> Array:
        """A node's elements on the host, which may have to wait for the device."""
        self.call.host(value := self.value(node))
        return self.typed(node, value).host

    def empty(self, type: ArrayType) -> DeviceValue:
        """New device memory."""
        self.size(type.dtype.itemsize * math.prod(shape := self.shape(type.shape)))
        return DeviceValue.empty(self.device, type.dtype, shape)

    def allocate(self, node: Node) -> Memory:
        """The memory that a node is to be computed into."""
        if node not in self.values:
            self.values[node] = self.empty(node.array_type)
        return self.values[node].memory

    def owns(self, node: Node) -> bool:
        """Whether the running step may overwrite an input, since nothing else will read it."""
        return storage(node) in self.expiring and not self.value(node).is_shared

    def take(self, node: Node) -> DeviceValue:
        """An input in device memory that the running step may change: its own, or a copy."""
        value = self.value(node)
        if not self.owns(node):
            return value.copy()
        return DeviceValue(self.device, value.dtype, value.shape, value.memory)

    @contextmanager
    def lending(self, nodes: Sequence[Node], results: list[DeviceValue]) -> Iterator[None]:
        """Keep another graph from changing these nodes, and for good any that it returns."""
        lent = [value for value in map(self.value, nodes) if not value.is_shared]
        for value in lent:
            value.is_shared = True
        yield
        for value in lent:
            value.is_shared = value in results
