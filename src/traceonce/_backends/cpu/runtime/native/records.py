"""Structures of 8-byte fields, and atomic access to them."""

from __future__ import annotations

from typing import ClassVar, Self

from traceonce._backends.cpu import abi
from traceonce._backends.llvm.builder import (
    BOOL,
    I64,
    FunctionBuilder,
    Local,
    ModuleBuilder,
    Operand,
    Type,
    Value,
)


class FieldRef(Local):
    """A field of a record. `get` and `set` are plain, and the other methods are atomic."""

    def load_acquire(self) -> Value:
        load = f"load atomic {self.type}, {self.address} acquire, align 8"
        return self.address.code.emit(self.type, load)

    def store_release(self, value: Operand) -> None:
        code = self.address.code
        code.do(f"store atomic {code.operand(value, self.type)}, {self.address} release, align 8")

    def exchange(self, value: Operand) -> Value:
        return self._update("xchg", value)

    def fetch_add(self, value: Operand) -> Value:
        return self._update("add", value)

    def compare_exchange(self, expected: int, value: int) -> Value:
        """Store `value` if the field holds `expected`, and say whether it did."""
        code = self.address.code
        old, new = code.constant(expected, self.type), code.constant(value, self.type)
        pair = code.emit(self.type, f"cmpxchg {self.address}, {old}, {new} acq_rel acquire")
        return code.emit(BOOL, f"extractvalue {{{self.type}, i1}} {pair.name}, 1")

    def _update(self, operation: str, value: Operand) -> Value:
        code = self.address.code
        operand = code.operand(value, self.type)
        return code.emit(self.type, f"atomicrmw {operation} {self.address}, {operand} acq_rel")


class Record:
    """A view of a structure at an address. Subclasses list their `Field`s in order."""

    words: ClassVar[int] = 0

    def __init__(self, address: Value) -> None:
        self.address = address

    @classmethod
    def on_stack(cls, code: FunctionBuilder) -> Self:
        return cls(code.stack(I64, cls.words))

    @classmethod
    def pack(cls, **values: int) -> list[int]:
        """The words of a record made in Python. Fields that are not given are zero."""
        words = [0] * cls.words
        for name, value in values.items():
            words[vars(cls)[name].position] = value
        return words

    @classmethod
    def offset(cls, name: str) -> int:
        """The bytes from the start of the record to a field."""
        return 8 * int(vars(cls)[name].position)

    def fill(self, **values: Operand) -> None:
        for name, value in values.items():
            getattr(self, name).set(value)

    def __getitem__(self, index: Value | int) -> Self:
        """Another record of an array that starts with this one."""
        return type(self)(self.address.at(I64, index * self.words))


class Field:
    """One word of a record, or the first of several."""

    def __init__(self, type: Type, words: int = 1) -> None:
        self.type, self.words = type, words

    def __set_name__(self, record: type[Record], name: str) -> None:
        self.position = record.words
        record.words += self.words

    def __get__(self, record: Record, owner: type[Record]) -> FieldRef:
        return FieldRef(record.address.at(I64, self.position), self.type)


def define(module: ModuleBuilder, service: abi.Service) -> FunctionBuilder:
    """Start the body of a service."""
    return module.function(service.name, service.returns, **service.arguments)


def external(code: FunctionBuilder, name: str) -> Value:
    """The address of data that the linker supplies."""
    code.module.data(name, "external global i8")
    return code.address_of(name)


def address_as_integer(address: Value) -> Value:
    return address.code.emit(I64, f"ptrtoint {address} to i64")
