"""FarmHash as native code: the loads and the control flow around the shared arithmetic."""

from __future__ import annotations

from traceonce._backends.llvm.builder import (
    I64,
    PTR,
    U8,
    U64,
    FunctionBuilder,
    ModuleBuilder,
    Type,
    Value,
)
from traceonce._ir.ops import farmhash


def fingerprint(address: Value, length: Value) -> Value:
    """The hash of the `length` bytes at `address`."""
    module = address.code.module
    name = module.helper("fingerprint", (), lambda: _function(module))
    return address.code.call(name, U64, address, length)


class _Bytes:
    """A `farmhash.Text` in memory."""

    def __init__(self, address: Value, length: Value) -> None:
        self._address, self.length = address, length.cast(U64)

    def word(self, position: Value | int, size: int = 8) -> Value:
        place, type = self._address.at(U8, position), Type("uint", 8 * size)
        return place.code.emit(type, f"load {type}, {place}, align 1").cast(U64)


def _function(module: ModuleBuilder) -> FunctionBuilder:
    code = FunctionBuilder(module, U64, {"address": PTR, "length": I64})
    address, length = code.arguments
    text = _Bytes(address, length)
    for case, longest in enumerate(farmhash.LONGEST):
        with code.when(length <= longest):
            code.ret(farmhash.of_short(text, case))
    cells = list(map(code.variable, farmhash.first_state(text)))
    with code.loop(0, length - farmhash.BLOCK, farmhash.BLOCK) as start:
        state = farmhash.after_block(text, start, [cell.get() for cell in cells])
        for cell, word in zip(cells, state, strict=True):
            cell.set(word)
    code.ret(farmhash.after_last_block(text, [cell.get() for cell in cells]))
    return code
