"""Typed values and structured control flow, written out as LLVM text.

    code = module.function("total", F64, data=PTR, count=I64)
    data, count = code.arguments
    total = code.variable(code.constant(0.0, F64))
    with code.loop(0, count) as i:
        total.set(total.get() + data.at(F64, i).load(F64))
    code.ret(total.get())

Variables are stack cells, which LLVM turns into registers.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from traceonce._backends.llvm.module import Module


class Type(NamedTuple):
    """A scalar, or a vector of `lanes` of them. Unlike LLVM's, integers know their sign."""

    kind: Literal["int", "uint", "float", "ptr", "void"]
    bits: int
    lanes: int = 1

    def __str__(self) -> str:
        if self.kind == "float":
            scalar = "float" if self.bits == 32 else "double"
        else:
            scalar = self.kind if self.kind in ("ptr", "void") else f"i{self.bits}"
        return scalar if self.lanes == 1 else f"<{self.lanes} x {scalar}>"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        scalar = {"float": f"f{self.bits}", "ptr": "p0"}.get(self.kind, f"i{self.bits}")
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    @property
    def scalar(self) -> Type:
        return self.times(1)

    def times(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)


BOOL = Type("uint", 1)
I8, I32, I64 = (Type("int", bits) for bits in (8, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("float", 32), Type("float", 64)
PTR = Type("ptr", 64)
VOID = Type("void", 0)

Operand: TypeAlias = "Value | int | float"


class Value:
    """A register or a constant. Operators emit instructions, and spread a scalar over a vector.

    Nothing is guarded: `//` and `%` truncate, and are undefined wherever LLVM's are.
    """

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Function, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known until the code runs")

    def _arithmetic(self, other: Operand, signed: str, unsigned: str, real: str = "") -> Value:
        left, right = self.code.match(self, other)
        name = {"int": signed, "uint": unsigned, "float": real}[left.type.kind]
        return self.code.emit(left.type, f"{name} {left}, {right.name}")

    def _compare(self, other: Operand, signed: str, unsigned: str, real: str) -> Value:
        left, right = self.code.match(self, other)
        kind = left.type.kind
        test = (
            f"fcmp {real}" if kind == "float" else f"icmp {signed if kind == 'int' else unsigned}"
        )
        return self.code.emit(BOOL.times(left.type.lanes), f"{test} {left}, {right.name}")

    def like(self, number: float) -> Value:
        """A constant of this value's type."""
        return self.code.constant(number, self.type)

    def __add__(self, other: Operand) -> Value:
        return self._arithmetic(other, "add", "add", "fadd")

    def __sub__(self, other: Operand) -> Value:
        return self._arithmetic(other, "sub", "sub", "fsub")

    def __mul__(self, other: Operand) -> Value:
        return self._arithmetic(other, "mul", "mul", "fmul")

    def __truediv__(self, other: Operand) -> Value:
        return self._arithmetic(other, "", "", "fdiv")

    def __floordiv__(self, other: Operand) -> Value:
        return self._arithmetic(other, "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        return self._arithmetic(other, "srem", "urem", "frem")

    def __and__(self, other: Operand) -> Value:
        return self._arithmetic(other, "and", "and")

    def __or__(self, other: Operand) -> Value:
        return self._arithmetic(other, "or", "or")

    def __xor__(self, other: Operand) -> Value:
        return self._arithmetic(other, "xor", "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._arithmetic(other, "shl", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._arithmetic(other, "ashr", "lshr")

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __lt__(self, other: Operand) -> Value:
        return self._compare(other, "slt", "ult", "olt")

    def __le__(self, other: Operand) -> Value:
        return self._compare(other, "sle", "ule", "ole")

    def __gt__(self, other: Operand) -> Value:
        return self._compare(other, "sgt", "ugt", "ogt")

    def __ge__(self, other: Operand) -> Value:
        return self._compare(other, "sge", "uge", "oge")

    def equals(self, other: Operand) -> Value:
        return self._compare(other, "eq", "eq", "oeq")

    def differs(self, other: Operand) -> Value:
        return self._compare(other, "ne", "ne", "une")

    def choose(self, if_true: Operand, if_false: Operand) -> Value:
        """Select by this condition, lane by lane, and never with a branch."""
        first, second = self.code.match(if_true, if_false, lanes=self.type.lanes)
        return self.code.emit(first.type, f"select {self}, {first}, {second}, !unpredictable !1")

    def minimum(self, other: Operand) -> Value:
        """The lesser value, or `other` if either is NaN."""
        return (self < other).choose(self, other)

    def maximum(self, other: Operand) -> Value:
        """The greater value, or `other` if either is NaN."""
        return (self > other).choose(self, other)

    def cast(self, scalar: Type) -> Value:
        """Convert each lane's value as C does. A float must fit the integer that it becomes."""
        source, target = self.type, scalar.times(self.type.lanes)
        if source.kind == "float" and target.kind != "float":
            name = "fptosi" if target.kind == "int" else "fptoui"
        elif source.kind != "float" and target.kind == "float":
            name = "sitofp" if source.kind == "int" else "uitofp"
        elif source.bits == target.bits:
            return Value(self.code, target, self.name)
        elif source.bits > target.bits:
            name = "fptrunc" if source.kind == "float" else "trunc"
        else:
            name = {"float": "fpext", "int": "sext", "uint": "zext"}[source.kind]
        return self.code.emit(target, f"{name} {self} to {target}")

    def bitcast(self, scalar: Type) -> Value:
        """Read each lane's bits as another type of the same width."""
        target = scalar.times(self.type.lanes)
        return self.code.emit(target, f"bitcast {self} to {target}")

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane. A vector is returned as it is."""
        if self.type.lanes > 1 or lanes == 1:
            return self
        vector = self.type.times(lanes)
        if not self.name.startswith("%"):
            return Value(self.code, vector, f"splat ({self})")
        first = self.code.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        return self.code.emit(
            vector, f"shufflevector {first}, {vector} poison, {I32.times(lanes)} zeroinitializer"
        )

    def lane(self, index: Value | int) -> Value:
        if self.type.lanes == 1:
            return self
        position = self.code.operand(index, I64)
        return self.code.emit(self.type.scalar, f"extractelement {self}, {position}")

    def with_lane(self, index: Value | int, value: Value) -> Value:
        if self.type.lanes == 1:
            return value
        position = self.code.operand(index, I64)
        return self.code.emit(self.type, f"insertelement {self}, {value}, {position}")

    def shuffle(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """Pick lanes from this vector followed by `other`."""
        if len(lanes) == 1:
            return self.lane(lanes[0])
        picks = self.code.vector(lanes, I32)
        second = f"{self.type} poison" if other is None else other
        return self.code.emit(
            self.type.times(len(lanes)), f"shufflevector {self}, {second}, {picks}"
        )

    def any(self) -> Value:
        """Whether any lane of this condition holds."""
        if self.type.lanes == 1:
            return self
        return self.code.call(f"llvm.vector.reduce.or.{self.type.suffix}", BOOL, self)

    def at(self, element: Type, index: Value | int) -> Value:
        """The address `index` elements after this one, or a vector of such addresses."""
        offset = self.code.operand(index, I64)
        if offset.name == "0":
            return self
        return self.code.emit(
            PTR.times(offset.type.lanes), f"getelementptr {element}, {self}, {offset}"
        )

    def load(self, type: Type) -> Value:
        return self.code.emit(type, f"load {type}, {self}, align {max(type.bits // 8, 1)}")

    def store(self, value: Value) -> None:
        self.code.do(f"store {value}, {self}, align {max(value.type.bits // 8, 1)}")


@dataclass(frozen=True)
class Variable:
    """A mutable local."""

    address: Value
    type: Type

    def get(self) -> Value:
        return self.address.code.emit(self.type, f"load {self.type}, {self.address}")

    def set(self, value: Operand) -> None:
        code = self.address.code
        code.do(f"store {code.operand(value, self.type).spread(self.type.lanes)}, {self.address}")


class Function:
    """A function under construction."""

    def __init__(self, module: Module, returns: Type, arguments: dict[str, Type]) -> None:
        self.module, self.returns = module, returns
        self.arguments = [Value(self, type, f"%{name}") for name, type in arguments.items()]
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def __len__(self) -> int:
        return len(self._lines)

    def text(self) -> str:
        """Everything that follows the function's name."""
        end = "ret void" if self.returns == VOID else "unreachable"
        body = "\n".join([*self._prologue, *self._lines, f"  {end}"])
        return f"({', '.join(map(str, self.arguments))}) #0 {{\nstart:\n{body}\n}}"

    def _fresh(self, stem: str) -> str:
        self._names += 1
        return f"{stem}.{self._names}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, type: Type, instruction: str) -> Value:
        name = self._fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    @contextmanager
    def on_entry(self) -> Iterator[None]:
        """Emit straight-line code at the start of the function, where all the rest can use it."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def constant(self, number: float, type: Type) -> Value:
        if type.kind == "ptr":
            text = "null"
        elif type.kind == "float":
            text = _float_text(number, type.bits)
        else:
            half = 1 << (type.bits - 1)
            text = str((int(number) + half) % (2 * half) - half)
        return Value(self, type.scalar, text).spread(type.lanes)

    def vector(self, numbers: Sequence[float], scalar: Type) -> Value:
        lanes = ", ".join(str(self.constant(number, scalar)) for number in numbers)
        return Value(self, scalar.times(len(numbers)), f"<{lanes}>")

    def operand(self, value: Operand, type: Type) -> Value:
        return value if isinstance(value, Value) else self.constant(value, type)

    def match(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """Give numbers the type of the values beside them, and everything one lane count."""
        types = [operand.type for operand in operands if isinstance(operand, Value)]
        lanes = max(lanes, *(type.lanes for type in types))
        return [self.operand(operand, types[0].scalar).spread(lanes) for operand in operands]

    def stack(self, element: Type, count: int = 1) -> Value:
        """The address of uninitialised memory that lasts until the function returns."""
        name = self._fresh("%cell")
        self._prologue.append(f"  {name} = alloca [{count} x {element}]")
        return Value(self, PTR, name)

    def zeroed_stack(self, element: Type, count: int = 1) -> Value:
        """Like `stack`, but cleared once on entry, wherever it is asked for."""
        address = self.stack(element, count)
        self._prologue.append(f"  store [{count} x {element}] zeroinitializer, {address}")
        return address

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self.stack(initial.type), initial.type)
        variable.set(initial)
        return variable

    def call(self, callee: str | Value, returns: Type, *arguments: Value) -> Value:
        """Call a function pointer, or a function by name. One not defined here is declared."""
        if isinstance(callee, str):
            self.module.declare(callee, returns, [argument.type for argument in arguments])
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {returns} {name}({', '.join(map(str, arguments))})"
        if returns != VOID:
            return self.emit(returns, instruction)
        self.do(instruction)
        return Value(self, VOID, "")

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        """An LLVM intrinsic whose operands and result all have one type, such as `sqrt`."""
        values = self.match(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def checked(self, operation: str, left: Value, right: Value) -> tuple[Value, Value]:
        """The result of `sadd` or `smul` on two integers, and whether it overflowed."""
        name, pair = f"llvm.{operation}.with.overflow.{left.type}", f"{{{left.type}, i1}}"
        self.module.declare(name, pair, [left.type, right.type])
        both = self.emit(VOID, f"call {pair} @{name}({left}, {right})").name
        return (
            self.emit(left.type, f"extractvalue {pair} {both}, 0"),
            self.emit(BOOL, f"extractvalue {pair} {both}, 1"),
        )

    def multiply_add(self, left: Operand, right: Operand, addend: Operand) -> Value:
        """`left * right + addend`, with one rounding on every target that can do it so."""
        if self.module.target.has_fma:
            return self.intrinsic("fma", left, right, addend)
        first, second, third = self.match(left, right, addend)
        return first * second + third

    def address_of(self, name: str) -> Value:
        return Value(self, PTR, f"@{name}")

    def label(self, stem: str) -> str:
        return self._fresh(stem)

    def place(self, label: str) -> None:
        """Start the block `label`. The code before it falls through."""
        self._lines.append(f"  br label %{label}\n{label}:")

    def _end_block(self, terminator: str) -> None:
        self._lines.append(f"  {terminator}\n{self.label('after')}:")

    def jump(self, label: str) -> None:
        self._end_block(f"br label %{label}")

    def jump_if(self, condition: Value, label: str, *, rarely: bool = False) -> None:
        following = self.label("next")
        hint = ", !prof !0" if rarely else ""
        self._lines.append(f"  br {condition}, label %{label}, label %{following}{hint}")
        self._lines.append(f"{following}:")

    def ret(self, value: Operand | None = None) -> None:
        self._end_block("ret void" if value is None else f"ret {self.operand(value, self.returns)}")

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        body, end = self.label("then"), self.label("end")
        hint = ", !prof !0" if rarely else ""
        self._lines.append(f"  br {condition}, label %{body}, label %{end}{hint}\n{body}:")
        yield
        self.place(end)

    def cases(self, condition: Value) -> Iterator[bool]:
        """Emit a `for` body twice: for when the condition holds, and for when it does not."""
        end = self.label("end")
        with self.when(condition):
            yield True
            self.jump(end)
        yield False
        self.place(end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the block until it jumps to the label that this yields."""
        head, end = self.label("repeat"), self.label("done")
        self.place(head)
        yield end
        self.jump(head)
        self.place(end)

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with a positive step."""
        first = self.operand(start, I64)
        counter = self.variable(first)
        # Testing at the bottom costs one branch a turn, and no pass would move the test there.
        with self.when(first < stop):
            head = self.label("loop")
            self.place(head)
            index = counter.get()
            yield index
            following = self.emit(I64, f"add nsw {index}, {self.operand(step, I64).name}")
            counter.set(following)
            self.jump_if(following < stop, head)


def _float_text(number: float, bits: int) -> str:
    """LLVM spells both widths with the bits of a double, which for a float must be exact."""
    if bits == 32:
        try:
            (number,) = struct.unpack("f", struct.pack("f", number))
        except OverflowError:
            number *= float("inf")
    return "0x" + struct.pack(">d", number).hex()
