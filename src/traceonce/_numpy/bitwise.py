"""Bit-wise operations, and views as another dtype. Every target is little-endian."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, supported_dtype, view_of
from traceonce._frontend.tracer.views import View
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import DTYPES, DType
from traceonce._ir.ops.bitcast import Reinterpret
from traceonce._ir.ops.complex_numbers import make_complex, parts, real_dtype
from traceonce._ir.ops.elementwise import convert, left_shift, right_shift
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import concatenate, iota, reshape, slice_axis
from traceonce._numpy.composing import checked, max_size
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import as_array, error, new_array, node_and_axis, overwrite
from traceonce._records import record


def _same_bits(node: Node, dtype: DType) -> Node:
    """A bitcast between dtypes of one width, of which one is an unsigned integer."""
    return (
        Reinterpret(dtype)(node) if "f" in (node.dtype.kind, dtype.kind) else convert(node, dtype)
    )


def _reinterpreted(node: Node, dtype: DType) -> Node:
    """A bitcast between real dtypes. Where the widths differ, the last axis grows or shrinks."""
    old, new = node.dtype.itemsize, dtype.itemsize
    source, target = DTYPES[f"uint{8 * old}"], DTYPES[f"uint{8 * new}"]
    bits = _same_bits(node, source)
    if old > new:
        column = reshape(bits, (*node.shape, 1))
        planes = [convert(right_shift(column, at), target) for at in range(0, 8 * old, 8 * new)]
        pieces = concatenate(planes, node.rank)
        bits = reshape(pieces, (*node.shape[:-1], node.shape[-1] * (old // new)))
    elif old < new:
        pieces = reshape(bits, (*node.shape[:-1], node.shape[-1] // (new // old), new // old))
        shifts = convert(iota(pieces.shape, node.rank), target) * (8 * old)
        bits = reduce(left_shift(convert(pieces, target), shifts), "add", [node.rank])
    return _same_bits(convert(bits, target), dtype)


def _side_by_side(numbers: Node) -> Node:
    """The parts of complex numbers, alternating along the last axis."""
    *rest, size = numbers.shape
    columns = [reshape(part, (*rest, size, 1)) for part in parts(numbers)]
    return reshape(concatenate(columns, len(rest) + 1), (*rest, 2 * size))


def _paired(reals: Node) -> Node:
    """The inverse of `_side_by_side`."""
    *rest, size = reals.shape
    pairs = reshape(reals, (*rest, size // 2, 2))
    numbers = make_complex(*(slice_axis(pairs, reals.rank, at, 1) for at in range(2)))
    return reshape(numbers, numbers.shape[:-1])


@record
class _Reinterpreted(View):
    """The view `array.view(dtype)`."""

    dtype: DType

    def read(self, whole: Node) -> Node:
        if whole.dtype == self.dtype:
            return whole
        if whole.dtype.kind == "c":
            return self.read(_side_by_side(whole))
        if self.dtype.kind == "c":
            return _paired(_Reinterpreted(real_dtype(self.dtype)).read(whole))
        return _reinterpreted(whole, self.dtype)

    def write(self, whole: Node, part: Node) -> Node:
        return reshape(_Reinterpreted(whole.dtype).read(part), whole.shape)


@implements(method="view")
def _view(self: Any, dtype: Any = None) -> Any:
    recording().observed.byte_order |= dtype is not None
    array = as_array(self)
    if dtype is None or dtype is np.ndarray or np.dtype(dtype) == array.dtype:
        return array[...] if kind_of(self) is Kind.ARRAY else self
    if not np.dtype(dtype).isnative:
        raise unsupported(f"a view of {array.dtype} as {np.dtype(dtype)}")
    if not array.ndim:
        if np.dtype(dtype).itemsize != array.itemsize:
            raise error(ValueError, "the dtype of a 0d array can only change to one of its width")
        viewed = _view(array[None], dtype)[0, ...]
        return viewed if kind_of(self) is Kind.ARRAY else viewed[()]
    return view_of(array, _Reinterpreted(supported_dtype(dtype)))


@implements(method="byteswap")
def _byteswap(self: Any, inplace: bool = False) -> Any:
    array = as_array(self)
    words = _view(array[..., None], real_dtype(array.dtype))[..., None]  # Each part on its own.
    words = _view(_view(words, np.uint8)[..., ::-1], words.dtype)[..., 0]
    swapped = _view(words, array.dtype)[..., 0].copy()
    if inplace:
        overwrite(self, node_of(swapped))
        return self
    return swapped if kind_of(self) is Kind.ARRAY else swapped[()]


def _bit_values(bitorder: Any) -> Any:
    return np.packbits(np.eye(8, dtype=bool), 1, bitorder).ravel()


@implements(np.packbits)
def _packbits(a: Any, axis: Any = None, bitorder: Any = "big") -> Any:
    if as_array(a).dtype.kind not in "biu":
        raise error(TypeError, "Expected an input array of integer or boolean data type")
    node, axis = node_and_axis(node_of(a), axis)
    flags = np.moveaxis(new_array(node).astype(bool), axis, -1)
    *rest, size = flags.shape
    flags = np.pad(flags, {-1: (0, -size % 8)}).reshape(*rest, (size + 7) // 8, 8)
    planes = (np.where(flags[..., at], bit, 0) for at, bit in enumerate(_bit_values(bitorder)))
    return np.moveaxis(functools.reduce(np.bitwise_or, planes), -1, axis).copy()


@implements(np.unpackbits)
def _unpackbits(a: Any, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    if as_array(a).dtype != np.uint8:
        raise error(TypeError, "Expected an input array of unsigned byte data type")
    node, axis = node_and_axis(node_of(a), axis)
    octets = np.moveaxis(new_array(node), axis, -1)
    *rest, size = octets.shape
    planes = [(octets & bit != 0).astype(np.uint8) for bit in _bit_values(bitorder)]
    flags = np.stack(planes, -1).reshape(*rest, 8 * size)
    if count is not None:
        flags = np.pad(flags, {-1: (0, max_size(count - 8 * size, 0))})[..., :count]
        flags = checked(
            flags, count >= -8 * size, ValueError, "-count larger than number of elements"
        )
    return np.moveaxis(flags, -1, axis).astype(np.uint8, "C")
