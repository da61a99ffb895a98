"""An IR builder: modules, functions, typed values and structured control flow, as LLVM text.

    code = module.function("total", F64, data=PTR, count=I64)
    data, count = code.arguments
    total = code.variable(code.constant(0.0, F64))
    with code.loop(0, count) as i:
        total.set(total.get() + data.at(F64, i).load(F64))
    code.ret(total.get())

Variables are stack cells, which LLVM turns into registers.
"""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeAlias

from traceonce._backends.llvm.folding import RIGHT_IDENTITIES, fold
from traceonce._backends.llvm.functions import Effort, Function, module_text
from traceonce._backends.llvm.target import Target

Kind: TypeAlias = Literal["int", "uint", "float", "ptr", "void"]

_GLOBAL_NAME = re.compile(r"@([\w.]+)")
_types: dict[tuple[Kind, int, int], Type] = {}


class Type:
    """A scalar, or a vector of `lanes` of them. Unlike LLVM's, integers know their sign.

    Types are interned, since every instruction compares and spells some.
    """

    __slots__ = ("alignment", "bits", "is_integer", "kind", "lanes", "scalar", "text")
    kind: Kind
    bits: int
    lanes: int
    scalar: Type
    text: str
    alignment: int
    is_integer: bool
    """Whether it is one integer, and not a vector."""

    def __new__(cls, kind: Kind, bits: int, lanes: int = 1) -> Type:
        if (known := _types.get((kind, bits, lanes))) is not None:
            return known
        self = super().__new__(cls)
        self.kind, self.bits, self.lanes = kind, bits, lanes
        self.scalar = self if lanes == 1 else Type(kind, bits)
        self.alignment, self.is_integer = max(bits // 8, 1), lanes == 1 and kind in ("int", "uint")
        if lanes != 1:
            self.text = f"<{lanes} x {self.scalar}>"
        elif kind == "float":
            self.text = "float" if bits == 32 else "double"
        else:
            self.text = f"i{bits}" if self.is_integer else kind
        return _types.setdefault((kind, bits, lanes), self)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Type({self.kind!r}, {self.bits}, {self.lanes})"

    @property
    def suffix(self) -> str:
        """How the name of an intrinsic spells this type."""
        scalar = {"float": f"f{self.bits}", "ptr": "p0"}.get(self.kind, f"i{self.bits}")
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def with_lanes(self, lanes: int) -> Type:
        return self if lanes == self.lanes else Type(self.kind, self.bits, lanes)


BOOL = Type("uint", 1)
I8, I32, I64 = (Type("int", bits) for bits in (8, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("float", 32), Type("float", 64)
PTR = Type("ptr", 64)
VOID = Type("void", 0)

Operand: TypeAlias = "Value | int | float"


class Value:
    """A register or a constant. Operators emit instructions, and splat a scalar to match a vector.

    Nothing is guarded: `//` and `%` truncate, and are undefined wherever LLVM's are.
    """

    __slots__ = ("code", "name", "type")

    def __init__(self, code: FunctionBuilder, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type.text} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value is not known until the code runs")

    @property
    def number(self) -> int | None:
        """The value of an integer constant, with its highest bit as the sign."""
        return int(self.name) if self.type.is_integer and self.name[0] != "%" else None

    def _pair(self, other: Operand) -> tuple[Type, str, str]:
        """The type that two operands are given, and their names."""
        type = self.type
        if not isinstance(other, Value):
            return type, self.name, _constant_text(other, type)
        if other.type.lanes == type.lanes:
            return type, self.name, other.name
        left, right = self.code.match(self, other)
        return left.type, left.name, right.name

    def _arithmetic(self, other: Operand, signed: str, unsigned: str, real: str = "") -> Value:
        type, left, right = self._pair(other)
        name = signed if type.kind == "int" else real if type.kind == "float" else unsigned
        if type.is_integer:
            if RIGHT_IDENTITIES.get(name) == right:
                return self
            if (number := fold(name, left, right, type.bits)) is not None:
                return self.like(number)
        return self.code.emit(type, f"{name} {type.text} {left}, {right}")

    def _compare(self, other: Operand, signed: str, unsigned: str, real: str) -> Value:
        type, left, right = self._pair(other)
        name = signed if type.kind == "int" else real if type.kind == "float" else unsigned
        if type.is_integer and (truth := fold(name, left, right, type.bits)) is not None:
            return self.code.constant(truth, BOOL)
        test = f"{'fcmp' if type.kind == 'float' else 'icmp'} {name} {type.text} {left}, {right}"
        return self.code.emit(BOOL.with_lanes(type.lanes), test)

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

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose by this condition, lane by lane, and never with a branch."""
        first, second = self.code.match(if_true, if_false, lanes=self.type.lanes)
        if (truth := self.number) is not None:
            return Value(self.code, first.type, (first if truth else second).name)
        operands = f"{self.type.text} {self.name}, {first}, {second}"
        return self.code.emit(first.type, f"select {operands}, !unpredictable !1")

    def minimum(self, other: Operand) -> Value:
        """The lesser value, or `other` if either is NaN."""
        return (self < other).select(self, other)

    def maximum(self, other: Operand) -> Value:
        """The greater value, or `other` if either is NaN."""
        return (self > other).select(self, other)

    def cast(self, scalar: Type) -> Value:
        """Convert each lane's value as C does. A float must fit the integer that it becomes."""
        source, target = self.type, scalar.with_lanes(self.type.lanes)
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
        target = scalar.with_lanes(self.type.lanes)
        return self.code.emit(target, f"bitcast {self} to {target}")

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane. A vector is returned as it is."""
        if self.type.lanes > 1 or lanes == 1:
            return self
        vector = self.type.with_lanes(lanes)
        if not self.name.startswith("%"):
            return Value(self.code, vector, f"splat ({self})")
        first = self.code.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        return self.code.emit(
            vector,
            f"shufflevector {first}, {vector} poison, {I32.with_lanes(lanes)} zeroinitializer",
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
            self.type.with_lanes(len(lanes)), f"shufflevector {self}, {second}, {picks}"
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
        operands = f"{self.type.text} {self.name}, {offset.type.text} {offset.name}"
        return self.code.emit(
            PTR.with_lanes(offset.type.lanes), f"getelementptr {element.text}, {operands}"
        )

    def load(self, type: Type) -> Value:
        return self.code.emit(type, f"load {type.text}, ptr {self.name}, align {type.alignment}")

    def store(self, value: Value) -> None:
        type = value.type
        self.code.do(f"store {type.text} {value.name}, ptr {self.name}, align {type.alignment}")


class Local(NamedTuple):
    """A mutable local variable: a stack cell that LLVM promotes to a register."""

    address: Value
    type: Type

    def get(self) -> Value:
        return self.address.code.emit(self.type, f"load {self.type.text}, ptr {self.address.name}")

    def set(self, value: Operand) -> None:
        code = self.address.code
        stored = code.operand(value, self.type).splat(self.type.lanes)
        code.do(f"store {stored.type.text} {stored.name}, ptr {self.address.name}")


class FunctionBuilder:
    """A function under construction. Instructions are appended at its end."""

    def __init__(self, module: ModuleBuilder, returns: Type, arguments: dict[str, Type]) -> None:
        self.module, self.returns = module, returns
        self.arguments = [Value(self, type, f"%{name}") for name, type in arguments.items()]
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._unreachable = ""
        """The line that started the last block to which nothing leads."""
        self.effort = Effort.USUAL
        self.has_loop = False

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
        """Append an instruction that has no result."""
        self._lines.append(f"  {instruction}")

    def emit(self, type: Type, instruction: str) -> Value:
        """Append an instruction, and return its result."""
        self._names += 1
        name = f"%v.{self._names}"
        self._lines.append(f"  {name} = {instruction}")
        return Value(self, type, name)

    @contextmanager
    def on_entry(self) -> Iterator[None]:
        """Emit straight-line code at the start of the function, where all the rest can use it."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def constant(self, number: float, type: Type) -> Value:
        return Value(self, type, _constant_text(number, type))

    def vector(self, numbers: Sequence[float], scalar: Type) -> Value:
        lanes = ", ".join([f"{scalar.text} {_constant_text(each, scalar)}" for each in numbers])
        return Value(self, scalar.with_lanes(len(numbers)), f"<{lanes}>")

    def operand(self, value: Operand, type: Type) -> Value:
        """A value as it is, or a number as a constant of `type`."""
        return value if isinstance(value, Value) else self.constant(value, type)

    def match(self, *operands: Operand, lanes: int = 1) -> list[Value]:
        """Give numbers the type of the values beside them, and everything one lane count."""
        types = [operand.type for operand in operands if isinstance(operand, Value)]
        for type in types:
            lanes = type.lanes if type.lanes > lanes else lanes
        type = types[0].with_lanes(lanes)
        return [
            each.splat(lanes) if isinstance(each, Value) else self.constant(each, type)
            for each in operands
        ]

    def stack(self, element: Type, count: int = 1) -> Value:
        """The address of uninitialised memory that lasts until the function returns."""
        name = self._fresh("%cell")
        self._prologue.append(f"  {name} = alloca [{count} x {element.text}]")
        return Value(self, PTR, name)

    def zeroed_stack(self, element: Type, count: int = 1) -> Value:
        """Like `stack`, but cleared once on entry, wherever it is asked for."""
        address = self.stack(element, count)
        self._prologue.append(f"  store [{count} x {element}] zeroinitializer, {address}")
        return address

    def stack_array(self, element: Type, values: Sequence[Value]) -> Value:
        """The address of a new array on the stack, each of whose elements holds one value."""
        address = self.stack(element, len(values))
        for position, value in enumerate(values):
            address.at(element, position).store(value)
        return address

    def variable(self, initial: Value) -> Local:
        variable = Local(self.stack(initial.type), initial.type)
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

    def memcpy(self, target: Value, source: Value, size: Value) -> None:
        """Copy `size` bytes between places that do not overlap."""
        self.call("llvm.memcpy.p0.p0.i64", VOID, target, source, size, self.constant(0, BOOL))

    def memzero(self, address: Value, size: Value) -> None:
        """Set `size` bytes to zero."""
        zero, is_volatile = self.constant(0, I8), self.constant(0, BOOL)
        self.call("llvm.memset.p0.i64", VOID, address, zero, size, is_volatile)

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
        if self._lines and self._lines[-1] is self._unreachable:
            self._lines[-1] = f"{label}:"
        else:
            self._lines.append(f"  br label %{label}\n{label}:")

    def _end_block(self, terminator: str) -> None:
        if not (self._lines and self._lines[-1] is self._unreachable):
            self._unreachable = f"{self.label('after')}:"
            self._lines += f"  {terminator}", self._unreachable

    def jump(self, label: str) -> None:
        self._end_block(f"br label %{label}")

    def jump_if(self, condition: Value, label: str, *, rarely: bool = False) -> None:
        self._branch(condition, label, ", !prof !0" * rarely)

    def _branch(self, condition: Value, label: str, hint: str) -> None:
        following = self.label("next")
        self._lines.append(f"  br {condition}, label %{label}, label %{following}{hint}")
        self._lines.append(f"{following}:")

    def ret(self, value: Operand | None = None) -> None:
        self._end_block("ret void" if value is None else f"ret {self.operand(value, self.returns)}")

    @contextmanager
    def when(self, condition: Value, *, rarely: bool = False) -> Iterator[None]:
        """Run the block if the condition holds. `rarely` marks it as cold."""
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
        head, end, self.has_loop = self.label("repeat"), self.label("done"), True
        self.place(head)
        yield end
        self.jump(head)
        self.place(end)

    @contextmanager
    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        step: Value | int = 1,
        between: Callable[[], None] | None = None,
        *,
        is_aligned: bool = False,
    ) -> Iterator[Value]:
        """`for i in range(start, stop, step)`, with a positive step.

        `between` writes code that runs between one iteration and the next, as a cold path.
        An aligned loop starts a cache line, which costs a few instructions on entry.
        """
        first, self.has_loop = self.operand(start, I64), True
        counter = self.variable(first)
        # Testing at the bottom costs one branch an iteration, and no pass would move it there.
        with self.when(first < stop):
            head = self.label("loop")
            self.place(head)
            index = counter.get()
            yield index
            following = self.emit(I64, f"add nsw {index}, {self.operand(step, I64).name}")
            counter.set(following)
            if between is None:
                self._branch(following < stop, head, ", !llvm.loop !2" * is_aligned)
                return
            with self.when(following < stop, rarely=True):
                between()
                self.jump(head)


class ModuleBuilder:
    """The functions and data of one program. `str` gives the LLVM text of them all.

    `on_private` is told of each private function, after those that it refers to. `helpers` may hold
    what earlier modules for this target have built.
    """

    def __init__(
        self,
        target: Target,
        on_private: Callable[[Function], None] = lambda function: None,
        helpers: MutableMapping[Hashable, Function] | None = None,
    ) -> None:
        self.target, self._on_private = target, on_private
        self._helpers = {} if helpers is None else helpers
        self._public: dict[str, FunctionBuilder] = {}
        self._private: dict[str, Function] = {}
        self._globals: dict[str, str] = {}

    def function(self, name: str, returns: Type, /, **arguments: Type) -> FunctionBuilder:
        """Start a function that can be called from outside the module."""
        self._public[name] = FunctionBuilder(self, returns, arguments)
        return self._public[name]

    def finished(self, name: str) -> Function:
        """A public function as it stands."""
        return self._finish(name, self._public[name], self._public[name].text())

    def add_private(self, stem: str, code: FunctionBuilder) -> str:
        """Add a finished private function and return its name, which stands for its content."""
        text = code.text()
        digest = hashlib.sha256(f"{code.returns} {code.effort} {text}".encode()).hexdigest()
        name = f"{stem}.{digest[:24]}"
        if name not in self._private:
            self._include(self._finish(name, code, text))
        return name

    def helper(self, stem: str, key: Hashable, build: Callable[[], FunctionBuilder]) -> str:
        """The name of a private function, which is built only on the first call with this key.

        The key and the target must decide all of its text.
        """
        if (function := self._helpers.get((stem, key))) is None:
            function = self._helpers[stem, key] = self._private[self.add_private(stem, build())]
        self._include(function)
        return function.name

    def _finish(self, name: str, code: FunctionBuilder, text: str) -> Function:
        callees, globals = [], {}
        for each in dict.fromkeys(_GLOBAL_NAME.findall(text)):
            if each in self._private:
                callees.append(self._private[each])
            elif each in self._globals:
                globals[each] = self._globals[each]
        definition, lines = f"{code.returns} @{name}{text}", text.count("\n")
        return Function(name, definition, lines, code.effort, tuple(callees), globals)

    def _include(self, function: Function) -> None:
        if function.name not in self._private:
            for callee in function.callees:
                self._include(callee)
            self._private[function.name] = function
            self._globals |= function.globals
            self._on_private(function)

    def declare(
        self, name: str, returns: Type | str, arguments: Sequence[Type], attributes: str = ""
    ) -> None:
        if name not in self._globals and name not in self._private:
            types = ", ".join(map(str, arguments))
            self._globals[name] = f"declare {returns} @{name}({types}) {attributes}"

    def data(self, name: str, definition: str) -> None:
        """Add a global, such as `data("count", "global i64 0")`."""
        self._globals[name] = f"@{name} = {definition}"

    def imports(self) -> list[str]:
        """The functions that the module calls and the linker must find."""
        declared = (name for name, text in self._globals.items() if text.startswith("declare"))
        return [name for name in declared if name not in self._public and name[:5] != "llvm."]

    def __str__(self) -> str:
        globals = (text for name, text in self._globals.items() if name not in self._public)
        public = map(self.finished, self._public)
        return module_text(self.target, globals, self._private.values(), public)


def _constant_text(number: float, type: Type) -> str:
    if type.is_integer:
        half = 1 << (type.bits - 1)
        return str((int(number) + half) % (2 * half) - half)
    if type.lanes > 1:
        return f"splat ({type.scalar.text} {_constant_text(number, type.scalar)})"
    return "null" if type.kind == "ptr" else _float_text(number, type.bits)


def _float_text(number: float, bits: int) -> str:
    """LLVM spells both widths with the bits of a double, which for a float must be exact."""
    if bits == 32:
        try:
            (number,) = struct.unpack("f", struct.pack("f", number))
        except OverflowError:
            number *= float("inf")
    return "0x" + struct.pack(">d", number).hex()
