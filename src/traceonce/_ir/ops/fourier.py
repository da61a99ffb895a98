"""Discrete Fourier transforms along one axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT32, FLOAT64, ArrayType
from traceonce._ir.ops.complex_numbers import complex_dtype, make_complex, parts, real_dtype
from traceonce._ir.ops.elementwise import convert, equal, where
from traceonce._ir.ops.shaping import ints, iota, only, or_zeros, with_item
from traceonce._records import record

FORMS = ("fft", "ifft", "rfft", "irfft")
SCALINGS = ("none", "root", "length")
"""What the sums are divided by: nothing, the root of the length, or the length."""

NO_POINTS = Failure(ValueError, "Invalid number of FFT data points ({}) specified.")


@record
class Fourier(Op):
    """The function `form` of `np.fft`, for a signal of `length` points that needs no padding."""

    kind = "fourier"
    form: str
    axis: int
    length: Size
    scaling: str

    @property
    def counts(self) -> tuple[Size, Size]:
        """The sizes along the axis of the input and of the result."""
        half = self.length // 2 + 1
        return (
            half if self.form == "irfft" else self.length,
            half if self.form == "rfft" else self.length,
        )

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(self.form in FORMS and self.scaling in SCALINGS, "a known transform")
        self.expect(0 <= self.axis < operand.rank, "an axis of the input")
        self.expect(operand.shape[self.axis] == self.counts[0], "an input that fits the length")
        precision = real_dtype(operand.dtype)
        self.expect(precision in (FLOAT32, FLOAT64), "single or double precision")
        self.expect((operand.dtype == precision) == (self.form == "rfft"), "reals for rfft alone")
        dtype = precision if self.form == "irfft" else complex_dtype(precision)
        return ArrayType(dtype, with_item(operand.shape, self.axis, self.counts[1]))

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield Requirement(((self.length - 1,),), NO_POINTS, (self.length,))

    def evaluate(self, *arrays: Any) -> Any:
        norms = ("backward", "ortho", "forward")[:: -1 if self.form.startswith("i") else 1]
        (length,), norm = ints([self.length]), norms[SCALINGS.index(self.scaling)]
        return getattr(np.fft, self.form)(arrays[0], length, self.axis, norm)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return self(or_zeros(tangents[0], node.inputs[0]))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        if self.form == "rfft":
            return [dataclasses.replace(self, form="irfft")(self._weighted(cotangent, 0.5))]
        if self.form == "irfft":
            return [self._weighted(dataclasses.replace(self, form="rfft")(cotangent), 2)]
        return [self(cotangent)]  # Its matrix is symmetric.

    def _weighted(self, spectrum: Node, weight: float) -> Node:
        """The conjugate spectrum, times `weight` at each frequency whose negative is left out."""
        (x, y), frequency = parts(spectrum), iota(spectrum.shape, self.axis)
        is_single = equal(frequency, 0) | equal(frequency * 2, from_size(self.length))
        weights = convert(where(is_single, 1.0, float(weight)), x.dtype)
        return make_complex(x * weights, -y * weights)

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return dataclasses.replace(self, axis=self.axis + 1)(*inputs)
