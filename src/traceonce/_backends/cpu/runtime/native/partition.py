"""Partitions by NumPy's C functions. Unlike its sorts, they take array objects and need the GIL."""

from __future__ import annotations

import numpy as np

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.native import calls, layouts, system
from traceonce._backends.cpu.runtime.native.records import define, external
from traceonce._backends.llvm.builder import I64, ModuleBuilder, Operand, Value

_INTROSELECT, _LAST_AXIS = 0, -1


def generate(module: ModuleBuilder) -> None:
    code = define(module, abi.partition)
    call, keys, type_number, rows, width, ranks, count, positions = code.arguments

    def wrap(data: Value, type_number: Operand, *sizes: Value) -> Value:
        shape, ndarray = code.stack(I64, len(sizes)), external(code, "ndarray")
        for axis, size in enumerate(sizes):
            shape.at(I64, axis).store(size)
        return system.wrap_array(
            code, ndarray, len(sizes), shape, type_number, 0, data, 0, layouts.WRITABLE, 0
        )

    with calls.calling_python(code, call):
        array, kth = wrap(keys, type_number, rows, width), wrap(ranks, np.dtype("i8").num, count)
        failed = code.variable(array.equals(0) | kth.equals(0))
        with code.when(~failed.get()):
            for in_place in code.cases(positions.equals(0)):
                if in_place:
                    failed.set(system.partition(code, array, kth, _LAST_AXIS, _INTROSELECT) < 0)
                else:
                    order = system.argpartition(code, array, kth, _LAST_AXIS, _INTROSELECT)
                    failed.set(order.equals(0))
                    with code.when(order.differs(0)):
                        found = layouts.array_data(order)
                        system.memcpy(code, positions, found, rows * width * 8)
                        system.decrement_references(code, order)
        with code.when(failed.get(), rarely=True):
            calls.capture_error(code, call)
        system.decrement_references(code, array)
        system.decrement_references(code, kth)
    code.ret(calls.CallState(call).status())
