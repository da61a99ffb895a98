"""The table of native samplers, and the helpers that they are written with."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import (
    F64,
    I32,
    I64,
    PTR,
    U64,
    FunctionBuilder,
    Operand,
    Type,
    Value,
)
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.effects.draws import Draw
from traceonce._records import record

WORK = 30
"""What one draw costs, in vector instructions."""
NEXT_WORD, NEXT_DOUBLE = 1, 3
"""Positions in `bitgen_t`, whose first word is the state."""


class NativeStream(NamedTuple):
    """Emits draws from one generator, given the address of its words in the call's table."""

    address: Value

    @property
    def code(self) -> FunctionBuilder:
        return self.address.code

    @property
    def bits(self) -> Value:
        return self.address.at(PTR, abi.STREAM_BITS).load(PTR)

    def word(self) -> Value:
        """A NumPy bit generator's next 64 bits."""
        bits = self.bits
        return self.code.call(bits.at(PTR, NEXT_WORD).load(PTR), U64, bits.load(PTR))

    def double(self) -> Value:
        """A NumPy bit generator's next number in [0, 1)."""
        bits = self.bits
        return self.code.call(bits.at(PTR, NEXT_DOUBLE).load(PTR), F64, bits.load(PTR))

    def numpy(self, name: str, returns: Type, *arguments: Value) -> Value:
        """Call a function of `numpy/random/distributions.h`."""
        return self.code.call(f"numpy_random_{name}", returns, self.bits, *arguments)

    def paired(self, pair: Callable[[NativeStream], tuple[Value, Value]]) -> Value:
        """The cached gaussian, or else the first of a new pair, whose second is then cached."""
        cache = self.address.at(PTR, abi.STREAM_GAUSS).load(PTR)
        code, cached = self.code, cache.at(F64, 1)
        result = code.variable(cached.load(F64))
        for is_set in code.cases(cache.load(I32).differs(0)):
            first, second = (result.get(), code.constant(0, F64)) if is_set else pair(self)
            result.set(first)
            cached.store(second)
            cache.store(code.constant(not is_set, I32))
        return result.get()


def libm(name: str, *operands: Operand) -> Value:
    """The C library's function. Ours differ from it in the last bit."""
    code = next(each.code for each in operands if isinstance(each, Value))
    return code.call(name, F64, *code.match(*operands))


def sqrt(value: Value) -> Value:
    return value.code.intrinsic("sqrt", value)


def outlined(returns: Type) -> Callable[[Callable[..., None]], Callable[..., Value]]:
    """Makes `write(stream, *values)` a function of the module, which it leaves by `code.ret`."""

    def decorate(write: Callable[..., None]) -> Callable[..., Value]:
        def call(stream: NativeStream, *values: Value) -> Value:
            module = stream.code.module

            def build() -> FunctionBuilder:
                types = {f"x{at}": value.type for at, value in enumerate(values)}
                code = FunctionBuilder(module, returns, {"stream": PTR, **types})
                write(NativeStream(code.arguments[0]), *code.arguments[1:])
                return code

            name = module.helper("sampler", (write, *(value.type for value in values)), build)
            return stream.code.call(name, returns, stream.address, *values)

        return call

    return decorate


@record
class DrawSite:
    """One draw in the program, with what its sampler needs to emit it."""

    scope: GraphScope
    op: Draw
    operands: Sequence[Node]
    stream: NativeStream
    result: Value
    in_python: str
    """Where to jump, before anything is drawn, to leave the draw to the generator's own method."""

    @property
    def count(self) -> Value:
        return self.scope.size(sizes.product(self.op.type.shape))

    def element(self, node: Node, position: Value | int = 0) -> Value:
        """An operand's element for a position in the result. A scalar serves every position."""
        type = memory_type(node.dtype)
        return self.scope.address(node).at(type, position if node.rank else 0).load(type)

    def require(self, condition: Value) -> None:
        """Leave the draw to Python unless the condition holds."""
        self.scope.code.jump_if(~condition, self.in_python, rarely=True)

    def for_each(self, nodes: Sequence[Node], work: int, body: Callable[..., None]) -> None:
        """Write `body(position, *elements)`, for the elements of the result."""
        zero = self.scope.code.constant(0, I64)
        if not self.op.type.rank:
            body(zero, *map(self.element, nodes))
            return
        with self.scope.frame.polling_loop(zero, self.count, work) as position:
            body(position, *(self.element(node, position) for node in nodes))

    def require_each(self, test: Callable[..., Value]) -> None:
        if any(node.rank for node in self.operands):
            self.for_each(self.operands, 2, lambda _, *values: self.require(test(*values)))
        elif self.operands:
            self.require(test(*map(self.element, self.operands)))

    def fill(self, sample: Callable[..., Value]) -> None:
        """Set each element of the result to `sample(stream, *parameters)`."""
        type = memory_type(self.op.type.dtype)

        def store(position: Value, *values: Value) -> None:
            self.result.at(type, position).store(sample(self.stream, *values).cast(type))

        self.for_each(self.operands, WORK, store)


Sampler: TypeAlias = Callable[[DrawSite], None]
SAMPLERS: dict[tuple[str, str], Sampler] = {}
"""By family and method."""

Test: TypeAlias = Callable[[Value], Value]


def between(low: float, high: float = 1e300) -> Test:
    return lambda value: (value >= low) & (value <= high)


FINITE, POSITIVE = between(-1e300), between(1e-300)


def each(*tests: Test) -> Callable[..., Value]:
    """One test for each parameter."""
    return lambda *values: functools.reduce(operator.and_, map(operator.call, tests, values))


def elementwise(sample: Callable[..., Value], test: Callable[..., Value] | None = None) -> Sampler:
    """A sampler from code for one element. Parameters that fail `test` are left to Python."""

    def write(site: DrawSite) -> None:
        site.require_each(test or each())
        site.fill(sample)

    return write
