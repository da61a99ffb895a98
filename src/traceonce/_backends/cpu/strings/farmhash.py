"""FarmHash's Fingerprint64, the hash behind TensorFlow's buckets, by Geoff Pike's algorithm."""

from __future__ import annotations

from traceonce._backends.llvm.builder import (
    I64,
    PTR,
    U8,
    U32,
    U64,
    FunctionBuilder,
    ModuleBuilder,
    Value,
)

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED, _BLOCK = 81, 64


def fingerprint(address: Value, length: Value) -> Value:
    """The hash of the `length` bytes at `address`."""
    module = address.code.module
    name = module.helper("fingerprint", (), lambda: _function(module))
    return address.code.call(name, U64, address, length)


class _Bytes:
    """A string's words, by position. A negative one counts from the end."""

    def __init__(self, address: Value, length: Value) -> None:
        self.address, self.length, self.count = address, length, length.cast(U64)
        self.multiplier = self.count * 2 + _K2

    def word(self, position: int, bits: int = 64) -> Value:
        place = self.address.at(U8, self.length + position if position < 0 else position)
        type = U64 if bits == 64 else U32
        return place.code.emit(type, f"load {type}, {place}, align 1").cast(U64)

    def byte(self, position: Value | int) -> Value:
        return self.address.at(U8, position).load(U8).cast(U64)


def _function(module: ModuleBuilder) -> FunctionBuilder:
    code = FunctionBuilder(module, U64, {"address": PTR, "length": I64})
    text = _Bytes(*code.arguments)
    with code.when(text.length.equals(0)):
        code.ret(_K2)
    for longest, method in ((3, _up_to_3), (7, _up_to_7), (16, _up_to_16), (32, _up_to_32)):
        with code.when(text.length <= longest):
            code.ret(method(text))
    with code.when(text.length <= _BLOCK):
        code.ret(_up_to_64(text))
    code.ret(_by_blocks(text))
    return code


def _rotated(word: Value, bits: int) -> Value:
    return word.code.intrinsic("fshr", word, word, bits)


def _mixed(word: Value) -> Value:
    return word ^ word >> 47


def _joined(first: Value, second: Value, multiplier: Value) -> Value:
    inner = _mixed((first ^ second) * multiplier)
    return _mixed((second ^ inner) * multiplier) * multiplier


def _up_to_3(text: _Bytes) -> Value:
    low = text.byte(0) + (text.byte(text.length >> 1) << 8)
    high = text.count + (text.byte(text.length - 1) << 2)
    return _mixed(low * _K2 ^ high * _K0) * _K2


def _up_to_7(text: _Bytes) -> Value:
    return _joined(text.count + (text.word(0, 32) << 3), text.word(-4, 32), text.multiplier)


def _up_to_16(text: _Bytes) -> Value:
    head, tail, multiplier = text.word(0) + _K2, text.word(-8), text.multiplier
    first = _rotated(tail, 37) * multiplier + head
    return _joined(first, (_rotated(head, 25) + tail) * multiplier, multiplier)


def _of_four(a: Value, b: Value, c: Value, d: Value, offset: Value | int) -> tuple[Value, Value]:
    return _rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + offset, 18) + c


def _ends(text: _Bytes, factor: int) -> tuple[Value, Value]:
    """From the first sixteen bytes and the last."""
    head = text.word(0) * factor, text.word(8)
    return _of_four(*head, text.word(-8) * text.multiplier, text.word(-16) * _K2, _K2)


def _up_to_32(text: _Bytes) -> Value:
    return _joined(*_ends(text, _K1), text.multiplier)


def _up_to_64(text: _Bytes) -> Value:
    multiplier, (first, second) = text.multiplier, _ends(text, _K2)
    inner = _joined(first, second, multiplier)
    tail = (first + text.word(-32)) * multiplier, (inner + text.word(-24)) * multiplier
    middle = _of_four(text.word(16) * multiplier, text.word(24), *tail, text.word(0) * _K2)
    return _joined(*middle, multiplier)


def _absorbed(block: _Bytes, start: int, a: Value, b: Value) -> tuple[Value, Value]:
    """Two words of state, after half a block."""
    w, x, y, z = (block.word(start + 8 * at) for at in range(4))
    total = a + w + x + y
    return total + z, _rotated(b + a + w + z, 21) + _rotated(total, 44) + a + w


def _round(block: _Bytes, state: list[Value], multiplier: Value, weight: int) -> list[Value]:
    x, y, z, v0, v1, w0, w1 = state
    x = _rotated(x + y + v0 + block.word(8), 37) * multiplier ^ w1 * weight
    y = _rotated(y + v1 + block.word(48), 42) * multiplier + v0 * weight + block.word(40)
    z = _rotated(z + w0, 33) * multiplier
    first = _absorbed(block, 0, v1 * multiplier, x + w0)
    return [z, y, x, *first, *_absorbed(block, 32, z + w1, y + block.word(16))]


def _by_blocks(text: _Bytes) -> Value:
    code, constant = text.address.code, text.count.like
    y = constant(_SEED * _K1 + 113)
    z = _mixed(y * _K2 + 113) * _K2
    start = [text.word(0) + _SEED * _K2, y, z, *[constant(0)] * 4]
    cells = list(map(code.variable, start))
    with code.loop(0, (text.length - 1) & -_BLOCK, _BLOCK) as position:
        block = _Bytes(text.address.at(U8, position), text.length)
        after = _round(block, [cell.get() for cell in cells], constant(_K1), 1)
        for cell, value in zip(cells, after, strict=True):
            cell.set(value)
    # The last block ends with the string, and so may overlap the one before.
    x, y, z, v0, v1, w0, w1 = (cell.get() for cell in cells)
    multiplier = ((z & 0xFF) << 1) + _K1
    w0 = w0 + ((text.count - 1) & (_BLOCK - 1))
    v0 = v0 + w0
    last = _Bytes(text.address.at(U8, text.length - _BLOCK), text.length)
    x, y, z, v0, v1, w0, w1 = _round(last, [x, y, z, v0, v1, w0 + v0, w1], multiplier, 9)
    first = _joined(v0, w0, multiplier) + _mixed(y) * _K0 + z
    return _joined(first, _joined(v1, w1, multiplier) + x, multiplier)
