"""The common case of NumPy's ziggurats, inline and without a branch on the sign.

A word picks a layer and a magnitude, and 99% of them give `magnitude * width[layer]` at once
(Marsaglia and Tsang, 2000). Any other word is handed to NumPy's function. NumPy does not export its
tables, so they are measured from its generator, and an entry that it does not confirm is not used.
"""

from __future__ import annotations

import functools

import numpy as np

from traceonce._backends.cpu.routines.draws.samplers import (
    NEXT_DOUBLE,
    NEXT_WORD,
    NativeStream,
    outlined,
)
from traceonce._backends.llvm.builder import F64, I64, PTR, U64, FunctionBuilder, Value
from traceonce._records import record

_LAYERS = 256
_MARGIN = 1 - 2**-30
"""It covers the rounding of a ratio of widths."""


@record
class Ziggurat:
    """One of NumPy's ziggurat samplers, by the lowest bit of each field in its random word."""

    method: str
    layer: int
    magnitude: int
    magnitude_bits: int
    sign: int | None

    def __call__(self, stream: NativeStream) -> Value:
        code, word, name = stream.code, stream.word(), f"ziggurat_{self.method}"
        entries = ", ".join(f"i64 {each}" for each in _table(self))
        code.module.data(name, f"private constant [{2 * _LAYERS} x i64] [{entries}]")
        entry = code.address_of(name).at(I64, (word >> self.layer & _LAYERS - 1).cast(I64) * 2)
        magnitude = (word >> self.magnitude & 2**self.magnitude_bits - 1).cast(I64)
        value = magnitude.cast(F64) * entry.load(F64)
        if self.sign is not None:
            value = (value.bitcast(U64) ^ word >> self.sign << 63).bitcast(F64)
        result = code.variable(value)
        with code.when(magnitude >= entry.at(I64, 1).load(I64), rarely=True):
            sampler = f"numpy_random_{self.method}"
            code.module.declare(sampler, F64, [PTR])
            result.set(_starting_from(stream, word, code.address_of(sampler)))
        return result.get()


NORMAL = Ziggurat("standard_normal", layer=0, magnitude=9, magnitude_bits=52, sign=8)
EXPONENTIAL = Ziggurat("standard_exponential", layer=3, magnitude=11, magnitude_bits=53, sign=None)


@functools.cache
def _table(ziggurat: Ziggurat) -> list[int]:
    """For each layer, the bits of its width and a bound on the magnitudes that it accepts."""
    bits = np.random.SFC64(0)
    state, draw = bits.state, getattr(np.random.Generator(bits), ziggurat.method)

    def measure(layer: int, magnitude: int) -> tuple[float, int]:
        """The draw that starts with this word, and how many words it took."""
        # SFC64 gives the sum of its first two words and its last, which is a counter.
        state["state"]["state"][:] = (
            layer << ziggurat.layer | magnitude << ziggurat.magnitude,
            0,
            0,
            0,
        )
        bits.state = state
        return draw(), bits.state["state"]["state"][-1]

    widths, table = [measure(layer, 1)[0] for layer in range(_LAYERS)], []
    for layer, width in enumerate(widths):
        bound = int(min(widths[layer - 1] / width, 1) * _MARGIN * 2**ziggurat.magnitude_bits)
        is_confirmed = measure(layer, bound) == (bound * width, 1)
        table += [int(np.float64(width).view(np.int64)), bound * is_confirmed]
    return table


@outlined(F64)
def _starting_from(stream: NativeStream, word: Value, sampler: Value) -> None:
    """Call a sampler on a `bitgen_t` that gives this word first, and then the stream's own."""
    code, module = stream.code, stream.code.module
    state, shim = code.stack(I64, 3), code.zeroed_stack(PTR, 5)
    for position, value in enumerate((stream.address, word, word.like(1))):
        state.at(I64, position).store(value)
    words, doubles = (FunctionBuilder(module, type, {"state": PTR}) for type in (U64, F64))
    with words.when((is_unread := words.arguments[0].at(I64, 2)).load(I64).differs(0)):
        is_unread.store(words.constant(0, I64))
        words.ret(words.arguments[0].at(I64, 1).load(U64))
    words.ret(NativeStream(words.arguments[0].load(PTR)).word())
    doubles.ret(NativeStream(doubles.arguments[0].load(PTR)).double())
    shim.store(state)
    for position, function in ((NEXT_WORD, words), (NEXT_DOUBLE, doubles)):
        shim.at(PTR, position).store(code.address_of(module.add_private("shim", function)))
    code.ret(code.call(sampler, F64, shim))
