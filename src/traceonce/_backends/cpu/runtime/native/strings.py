"""Converts between Python's strings and the three integer planes that programs use for them.

The planes hold each string's address, its length, and whether it is a `str`. Python calls these
functions with the GIL held.
"""

from __future__ import annotations

from collections.abc import Callable

from traceonce._backends.cpu.runtime.native import layouts, system
from traceonce._backends.llvm.builder import I64, PTR, FunctionBuilder, ModuleBuilder, Value

TO_PLANES, TO_OBJECTS = "traceonce_to_planes", "traceonce_to_objects"
"""Each takes the two arrays and their count of strings. A result of 1 means failure."""
TUPLE_TO_PLANES = "traceonce_tuple_to_planes"
EXPORTS = [TO_PLANES, TUPLE_TO_PLANES, TO_OBJECTS]


def generate(module: ModuleBuilder) -> None:
    arrays = {"strings": PTR, "planes": PTR, "count": I64}
    for name, items in ((TO_PLANES, layouts.array_data), (TUPLE_TO_PLANES, layouts.tuple_items)):
        code = module.function(name, I64, **arrays, bytes=PTR, str=PTR)
        _to_planes(code, _columns(code, items))
    _to_objects(module.function(TO_OBJECTS, I64, **arrays))


def _columns(code: FunctionBuilder, items: Callable[[Value], Value]) -> list[Value]:
    """Where the objects, the addresses, the lengths and the flags start."""
    strings, planes = items(code.arguments[0]), layouts.array_data(code.arguments[1])
    return [strings, *(planes.at(I64, code.arguments[2] * plane) for plane in range(3))]


def _to_planes(code: FunctionBuilder, columns: list[Value]) -> None:
    count, bytes_type, str_type = code.arguments[2:]
    with code.loop(0, count) as position:
        slot, address, length, is_text = (column.at(I64, position) for column in columns)
        item = slot.load(PTR)
        with code.when(item.equals(0), rarely=True):
            code.ret(1)
        kind = layouts.type_of(item)
        is_text.store(kind.differs(bytes_type).cast(I64))
        for is_bytes in code.cases(kind.equals(bytes_type)):
            if is_bytes:
                address.store(layouts.bytes_data(item))
                length.store(layouts.contents(item).load(I64))
                continue
            with code.when(kind.differs(str_type), rarely=True):
                code.ret(1)
            # The str keeps these bytes for as long as it lives.
            address.store(encoded := system.as_utf8(code, item, length))
            with code.when(encoded.equals(0), rarely=True):
                code.ret(1)
    code.ret(0)


def _to_objects(code: FunctionBuilder) -> None:
    columns = _columns(code, layouts.array_data)
    with code.loop(0, code.arguments[2]) as position:
        slot, address, length, is_text = (column.at(I64, position) for column in columns)
        span, made = (address.load(PTR), length.load(I64)), code.variable(slot)
        for is_bytes in code.cases(is_text.load(I64).equals(0)):
            made.set((system.new_bytes if is_bytes else system.new_str)(code, *span))
        with code.when(made.get().equals(0), rarely=True):
            code.ret(1)
        system.decrement_references(code, slot.load(PTR))
        slot.store(made.get())
    code.ret(0)
