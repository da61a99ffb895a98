"""Ops that take complex numbers apart, and make them from their parts.

A cotangent `c` of a complex value acts on its tangent `t` as `real(c * t)`. So the rules of
products and of analytic functions are those of the reals, and only these two ops conjugate.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT32, FLOAT64, ArrayType, DType
from traceonce._ir.ops.elementwise import Pointwise, as_nodes, common_shape
from traceonce._ir.ops.shaping import Zero, broadcast, only, or_zeros
from traceonce._records import record


def real_dtype(dtype: DType) -> DType:
    """The dtype of either part."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def complex_dtype(dtype: DType) -> DType:
    """The narrowest complex dtype that NumPy promotes this one to."""
    return np.promote_types(dtype, np.complex64)


@record
class Part(Pointwise):
    """The real or the imaginary part."""

    kind = "part"
    imaginary: bool

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(operand.dtype.kind == "c", "complex numbers")
        return ArrayType(real_dtype(operand.dtype), operand.shape)

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0].imag if self.imaginary else arrays[0].real

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return self(or_zeros(tangents[0], node.inputs[0]))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        zero = Zero(node.dtype)()
        return [make_complex(zero, -cotangent) if self.imaginary else make_complex(cotangent, zero)]


@record
class Complex(Pointwise):
    """The numbers with these real and imaginary parts. Unlike `x + 1j * y`, it is exact."""

    kind = "complex"

    def __call__(self, *operands: Node | float) -> Node:
        return super().__call__(*as_nodes(operands))

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[0].dtype == inputs[1].dtype, "two of one dtype")
        self.expect(inputs[0].dtype in (FLOAT32, FLOAT64), "float32 or float64 parts")
        return ArrayType(complex_dtype(inputs[0].dtype), common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        joined = np.empty(np.broadcast(*arrays).shape, complex_dtype(arrays[0].dtype))
        joined.real, joined.imag = arrays
        return joined

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        zero = Zero(node.inputs[0].dtype)()
        return broadcast(self(*(zero if each is None else each for each in tangents)), node.shape)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [real(cotangent), -imag(cotangent)]


real, imag, make_complex = Part(imaginary=False), Part(imaginary=True), Complex()


def parts(node: Node) -> tuple[Node, Node]:
    return real(node), imag(node)


def conjugate(node: Node) -> Node:
    """The complex conjugate. A real array is returned as it is."""
    return make_complex(real(node), -imag(node)) if node.dtype.kind == "c" else node


def real_part(node: Node) -> Node:
    return real(node) if node.dtype.kind == "c" else node


def squared_size(node: Node) -> Node:
    """`abs(node) ** 2`, without taking a square root."""
    if node.dtype.kind != "c":
        return node * node
    x, y = parts(node)
    return x * x + y * y
