"""The values of one graph while its code is emitted: its sizes, and who owns each buffer."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from traceonce._backends import manifest
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.llvm import arithmetic
from traceonce._backends.llvm.builder import I64, PTR, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant, Result
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.indexing import Scatter
from traceonce._schedule.access import is_literal, size_symbols, storage
from traceonce._schedule.steps import Step


class Buffer(NamedTuple):
    """An array's elements, in C order."""

    address: Value
    slot: Value | None = None
    """The heap memory that it owns, if any. Small arrays are on the stack."""
    is_destination: bool = False
    """Whether the memory is that of a `Destination`."""
    is_small_carry: bool = False
    """Whether the memory is a loop's carry on the stack, which a scatter may update in place."""

    @staticmethod
    def of(slot: Value) -> Buffer:
        return Buffer(slot.load(PTR), slot)


class Destination:
    """The memory in which a graph's caller wants one result, created when first opened."""

    def __init__(self, create: Callable[[GraphScope, Node], Value]) -> None:
        self._create = create
        self.address: Value | None = None

    @staticmethod
    def at(address: Value) -> Destination:
        return Destination(lambda scope, node: address)

    def open(self, scope: GraphScope, result: Node) -> Value:
        if self.address is None:
            self.address = self._create(scope, result)
        return self.address


GraphEmitter: TypeAlias = Callable[
    [Frame, Graph, Sequence[Buffer], Sequence[Destination]], list[Buffer]
]


class GraphScope:
    """Maps one graph's sizes and nodes to generated values, and tracks each buffer's liveness.

    A size or a constant is emitted where it is first asked for, and remembered. So code in a branch
    may ask only for those that were asked for before the branch.
    """

    def __init__(
        self, frame: Frame, graph: Graph, steps: Sequence[Step], operands: Sequence[Buffer]
    ) -> None:
        self.frame, self.code = frame, frame.code
        self.destinations: dict[Node, tuple[Destination, Node]] = {}
        """For nodes that can be computed where a result belongs: that place, and the result."""
        self.node: Node = steps[-1].node
        """The node being computed, which is blamed if a size overflows."""
        self.fills: dict[Node, Callable[[], None]] = {}
        """Emits the filling of an array, where that waits for a loop that may not need it."""
        self._buffers = dict(zip(graph.parameters, operands, strict=True))
        self._readers = collections.Counter(node for step in steps for node in step.reads)
        self._sizes: dict[Size, Value] = {}
        self._unchecked = [node for node in reversed(graph.nodes) if node.requirements]
        self._checked: set[tuple[tuple[Size, ...], ...]] = set()
        self._members = {
            (node.inputs[0], node.op.position): node
            for node in graph.nodes
            if isinstance(node.op, Result)
        }
        self._free_unread(graph.parameters)

    def size(self, size: Size) -> Value:
        """A size's value, which fails instead of overflowing."""
        if size not in self._sizes:
            products = [
                functools.reduce(
                    functools.partial(self._checked_arithmetic, "smul"),
                    [*map(self._factor, factors), *([count] if count != 1 or not factors else [])],
                )
                for factors, count in sizes.terms(size).items()
            ]
            total = functools.reduce(
                functools.partial(self._checked_arithmetic, "sadd"), products or [0]
            )
            self._sizes[size] = self._integer(total)
        return self._sizes[size]

    def _integer(self, number: Value | int) -> Value:
        if isinstance(number, int) and not -(2**63) <= number < 2**63:
            self.frame.fail(self.frame.manifest.site(self.node, manifest.OVERFLOWED))
        return self.code.operand(number, I64)

    def _checked_arithmetic(self, operation: str, left: Value | int, right: Value | int) -> Value:
        result, overflowed = self.code.checked(operation, self._integer(left), self._integer(right))
        self.fail_if(overflowed, manifest.OVERFLOWED)
        return result

    def _factor(self, factor: sizes.Factor) -> Value | int:
        size = sizes.of(factor)
        if size not in self._sizes:
            is_call = isinstance(factor, sizes.Call)
            self._sizes[size] = self._call(factor) if is_call else self.address(factor).load(I64)  # type: ignore[arg-type]
        return self._sizes[size]

    def _call(self, call: sizes.Call) -> Value:
        values = [self.size(argument) for argument in call.arguments]
        if call.name == "broadcast":
            return functools.reduce(lambda size, other: size.equals(1).select(other, size), values)
        if call.name != "floordiv":
            return functools.reduce(Value.maximum if call.name == "max" else Value.minimum, values)
        dividend, divisor = values
        if not sizes.is_nonnegative(call.arguments[1] - 1):
            self.fail_if(divisor.equals(0), manifest.DIVIDED_BY_ZERO)
            self.fail_if(divisor.equals(-1) & dividend.equals(-(2**63)), manifest.OVERFLOWED)
        return arithmetic.apply("floor_divide", INT64, dividend, divisor)

    def fail_if(self, condition: Value, reason: int, details: Iterable[Size] = ()) -> None:
        """Fail the call for one of the manifest's reasons, blaming the current node."""
        values = [self.size(size) for size in details]
        with self.code.when(condition, rarely=True):
            self.frame.fail(self.frame.manifest.site(self.node, reason), values)

    def begin_step(self, node: Node, *, last: bool = False) -> None:
        """Check what the nodes up to `node` require of the sizes that are known by now."""
        waiting = []
        while self._unchecked and (last or self._unchecked[-1].serial <= node.serial):
            each = self._unchecked.pop()
            if not self._check(each):
                waiting.append(each)
        self._unchecked += reversed(waiting)
        self.node = node

    def _check(self, node: Node) -> bool:
        """Emit a node's size checks, or return False if its sizes are not computed yet."""
        stored = map(storage, size_symbols(node))
        if not all(each in self._buffers or isinstance(each.op, Constant) for each in stored):
            return False
        blamed, self.node = self.node, node
        for position, requirement in enumerate(node.requirements):
            if requirement.alternatives not in self._checked:
                self._checked.add(requirement.alternatives)
                fails = functools.reduce(operator.and_, map(self._fails, requirement.alternatives))
                self.fail_if(fails, manifest.FIRST_REQUIREMENT + position, requirement.details)
        self.node = blamed
        return True

    def _fails(self, alternative: tuple[Size, ...]) -> Value:
        doubtful = [self.size(size) for size in alternative if not sizes.is_nonnegative(size)]
        return functools.reduce(operator.or_, doubtful or [self.size(0)]) < 0

    def end_step(self, step: Step) -> None:
        """Release the buffers that this step was the last to read."""
        self._readers.subtract(step.reads.keys())
        self._free_unread(step.reads)

    def _free_unread(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            buffer = self._buffers.get(node)
            if buffer is not None and buffer.slot is not None and not self._readers[node]:
                self.frame.slots.release(buffer.slot)
                self._buffers[node] = Buffer(buffer.address)

    def buffer(self, node: Node) -> Buffer:
        if node not in self._buffers:
            if node is not storage(node):  # Unless it was stored in its own right.
                return Buffer(self.address(node))
            assert isinstance(node.op, Constant)
            self._buffers[node] = Buffer(self._constant(node.op))
        return self._buffers[node]

    def address(self, node: Node) -> Value:
        """The address of a node's elements, for a step that asked for all of them."""
        return self.buffer(storage(node)).address

    def _constant(self, op: Constant) -> Value:
        if is_literal(op):
            type = memory_type(op.value.dtype)
            number = (
                op.value.item()
                if type.kind == "float"
                else op.value.view(f"u{type.bits // 8}").item()
            )
            return self.code.variable(self.code.constant(number, type)).address
        address = self.frame.constant_address(self.frame.manifest.constants[op])
        return address if abi.is_in_pool(op.value) else address.load(PTR)

    def has_one_reader(self, node: Node) -> bool:
        return self._readers[node] == 1

    def unread_results(self, node: Node) -> list[int]:
        """The positions of the members of a tuple that no step reads."""
        members = (self._members.get((node, position)) for position in range(len(node.types)))
        return [at for at, each in enumerate(members) if each is None or not self._readers[each]]

    def byte_count(self, type: ArrayType) -> Value:
        return self.size(sizes.product(type.shape) * type.dtype.itemsize)

    def row_bytes(self, type: ArrayType) -> Value:
        return self.byte_count(ArrayType(type.dtype, type.shape[1:]))

    def temporary(self, type: ArrayType) -> Buffer:
        """Fresh memory, which the caller must `release` unless it `define`s a node with it."""
        if is_small(type.shape):
            count = sizes.static_count(type.shape) or 0
            return Buffer(self.code.stack(memory_type(type.dtype), count))
        return Buffer.of(self.frame.reserve(self.byte_count(type)))

    def release(self, *buffers: Buffer) -> None:
        self.frame.slots.release(*(buffer.slot for buffer in buffers))

    def allocate(self, node: Node, position: int = 0) -> Buffer:
        """Memory for a node, or for one member of its tuple: its destination, if that is ready."""
        member = self._members.get((node, position), node)
        destination, result = self.destinations.get(member, (None, node))
        if destination is not None and destination.address is None:
            # It has the result's size only if every view on the way there is valid.
            way = [result]
            while way[-1] is not member:
                way.append(way[-1].inputs[0])
            views = (each for each in reversed(way) if each is not storage(each))
            if all(map(self._check, (storage(result), *views))):
                return Buffer(destination.open(self, result), is_destination=True)
        return self.temporary(node.types[position])

    def allocate_once(self, node: Node) -> None:
        if node not in self._buffers:
            self._buffers[node] = self.allocate(node)

    def allocate_all(self, node: Node) -> list[Buffer]:
        return [self.allocate(node, position) for position in range(len(node.types))]

    def define(self, node: Node, buffers: Sequence[Buffer]) -> None:
        """Record where a step left a node, or each member of its tuple."""
        if not isinstance(node.type, tuple):
            (self._buffers[node],) = buffers
            return
        for position, buffer in enumerate(buffers):
            member = self._members.get((node, position))
            if member is None or not self._readers[member]:
                self.release(buffer)
            else:
                self._buffers[member] = buffer

    def donate(self, node: Node, user: Node) -> Buffer | None:
        """A node's buffer for `user` to overwrite, or None if it is borrowed or still needed."""
        node = storage(node)
        buffer = self.buffer(node)
        is_shared = isinstance(user.type, tuple) and [*map(storage, user.inputs)].count(node) > 1
        # A destination's memory is for the updates that lead to its own result.
        is_same_destination = node in self.destinations and self.destinations[
            node
        ] == self.destinations.get(user)
        is_free = buffer.slot is not None or (buffer.is_destination and is_same_destination)
        is_free |= buffer.is_small_carry and isinstance(user.op, Scatter)
        if not is_free or is_shared or not self.has_one_reader(node):
            return None
        self._buffers[node] = Buffer(buffer.address)
        return buffer

    def copy(self, target: Value, source: Value, type: ArrayType) -> None:
        if is_small(type.shape):
            store_elements(target, load_elements(source, type))
        else:
            self.copy_bytes(target, source, self.byte_count(type))

    def copy_bytes(self, target: Value, source: Value, count: Value) -> None:
        self.code.memcpy(target, source, count)
        self.frame.charge(count >> 5)

    def duplicate(self, node: Node) -> Buffer:
        """A copy of a node in fresh memory."""
        if node.is_buffer:
            source = self.address(node)
            count = source.load(I64) * self.row_bytes(node.array_type) + abi.BUFFER_HEADER
            buffer = Buffer.of(self.frame.reserve(count))
            self.copy_bytes(buffer.address, source, count)
            return buffer
        buffer = self.temporary(node.array_type)
        self.copy(buffer.address, self.address(node), node.array_type)
        return buffer


def load_elements(address: Value, type: ArrayType) -> list[Value]:
    """A small array, one element at a time, so that it can stay in registers."""
    element, count = memory_type(type.dtype), sizes.static_count(type.shape) or 0
    return [address.at(element, position).load(element) for position in range(count)]


def store_elements(address: Value, values: Sequence[Value]) -> None:
    for position, value in enumerate(values):
        address.at(value.type, position).store(value)
