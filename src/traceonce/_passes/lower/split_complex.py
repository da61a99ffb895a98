"""Rewrites complex arithmetic as real arithmetic on the two parts, which fuses and vectorises.

Each rule gives `make_complex(x, y)`, and the next takes that apart again. What stays whole is
memory that others read or write: arguments, results, buffers, the rows of a scan, and the
operands of library calls and callbacks. There the parts alternate, as they do in NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.core_ops import Bundle, Constant, constant, from_size
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import BOOL, ArrayType
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import (
    Complex,
    Part,
    complex_dtype,
    make_complex,
    parts,
    real,
    real_dtype,
)
from traceonce._ir.ops.contraction import Bilinear
from traceonce._ir.ops.control import Cond, Control, Scan, While, cond, scan, while_loop
from traceonce._ir.ops.elementwise import Convert, Elementwise, PassThrough, Require, Where, convert
from traceonce._ir.ops.indexing import Indexed
from traceonce._ir.ops.reductions import Cumulate, Reduce, neutral
from traceonce._ir.ops.shaping import (
    Concatenate,
    Conform,
    Linear,
    Reshape,
    Zero,
    broadcast,
    full,
    reshape,
    slice_axis,
    transpose,
)
from traceonce._passes.lower.complex_maths import FORMULAS
from traceonce._passes.rewriting import Rule, Rules, map_subgraphs, rewrite
from traceonce._records import record

SPLITTING, _INTERLEAVING = Rules(), Rules()


def has_complex(graph: Graph) -> bool:
    return any(_is_complex(node.types) for node in (*graph.parameters, *graph.walk()))


def _is_complex(types: Iterable[ArrayType]) -> bool:
    """Whether any type is complex and is to be split, which a buffer is not."""
    return any(type.dtype.kind == "c" and not type.is_buffer for type in types)


def _splits(*ops: type[Op] | Elementwise) -> Callable[[Rule], Rule]:
    """Add a rule for the nodes of these ops that take or give complex values."""

    def add(rule: Rule) -> Rule:
        @SPLITTING.on(*ops, despite_checks=True)
        def where_complex(node: Node) -> Node | None:
            types = (type for each in (node, *node.inputs) for type in each.types)
            return rule(node) if _is_complex(types) else None

        return rule

    return add


@_splits(Part)
def _part(node: Node) -> Node | None:
    assert isinstance(node.op, Part)
    (whole,) = node.inputs
    return whole.inputs[node.op.imaginary] if isinstance(whole.op, Complex) else None


@_splits(Constant, Zero)
def _constant(node: Node) -> Node:
    if isinstance(node.op, Constant):
        return make_complex(constant(node.op.value.real), constant(node.op.value.imag))
    return make_complex(*[Zero(real_dtype(node.dtype))()] * 2)


@_splits(Convert)
def _convert(node: Node) -> Node:
    (source,), dtype = node.inputs, real_dtype(node.dtype)
    if source.dtype.kind != "c":
        return make_complex(convert(source, dtype), 0)
    if node.dtype.kind == "c":
        return make_complex(*(convert(part, dtype) for part in parts(source)))
    return ew.not_equal(source, 0) if dtype == BOOL else convert(real(source), dtype)


@_splits(ew.add, ew.subtract, ew.negative, Where, PassThrough, Linear, Indexed, Reduce, Cumulate)
def _each_part_alone(node: Node) -> Node | None:
    if getattr(node.op, "combine", "add") not in ("add", "set"):
        return None
    if isinstance(node.op, Reshape | Conform) and not isinstance(node.inputs[0].op, Complex):
        return None  # The same memory serves.
    sides = (parts(each) if each.dtype.kind == "c" else (each, each) for each in node.inputs)
    return make_complex(*(node.op(*inputs) for inputs in zip(*sides, strict=True)))


@_splits(ew.multiply)
def _rounded_product(node: Node) -> Node | None:
    """NumPy's loop over arrays has multiply-adds. Its scalars, like Python's, have none."""
    if node.op != ew.multiply:
        return None
    ((x, y), (u, v)), times = map(parts, node.inputs), ew.multiply
    if node.rank:
        fused = ew.MultiplyAdd()
        return make_complex(fused(x, u, times(-y, v)), fused(x, v, times(y, u)))
    return make_complex(ew.subtract(times(x, u), times(y, v)), ew.add(times(x, v), times(y, u)))


@_splits(ew.multiply, Bilinear)
def _product(node: Node) -> Node:
    ((x, y), (u, v)), times = map(parts, node.inputs), node.op
    return make_complex(times(-y, v) + times(x, u), times(y, u) + times(x, v))


@_splits(Elementwise)
def _by_formula(node: Node) -> Node:
    return FORMULAS[node.op.name](*(part for each in node.inputs for part in parts(each)))


@_splits(Reduce)
def _reduction_as_loop(node: Node) -> Node:
    """A complex product, maximum or minimum mixes the parts, so it becomes a scan."""
    assert isinstance(node.op, Reduce)
    (operand,), axes, combine = node.inputs, node.op.axes, node.op.combine
    moved = transpose(operand, [*axes, *(a for a in range(operand.rank) if a not in axes)])
    count, rest = sizes.product(moved.shape[: len(axes)]), moved.shape[len(axes) :]
    (total,) = scan(
        lambda carries, row: [Elementwise(combine)(*carries, *row)],
        [full(rest, neutral(combine, node.dtype), node.dtype)],
        [reshape(moved, (count, *rest))],
        count,
    )
    for requirement in node.requirements:
        total = Require(*requirement.failure)(total, from_size(count) > 0)
    return reshape(total, node.shape)


def _split_all(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, with each complex one replaced by its two parts."""
    return [part for node in nodes for part in (parts(node) if _is_complex(node.types) else [node])]


def _join_all(nodes: Iterable[Node], types: Sequence[ArrayType]) -> list[Node]:
    """The inverse of `_split_all`, for the first nodes, which came from values of these types."""
    rest = iter(nodes)
    return [
        *(make_complex(next(rest), next(rest)) if _is_complex([t]) else next(rest) for t in types),
        *rest,
    ]


@_splits(Cond)
def _branch(node: Node) -> Node | None:
    if not _is_complex(node.types):
        return None
    *operands, choice = node.inputs

    def side(graph: Graph) -> list[Node]:
        return _split_all(inline(graph, operands))

    sides = (functools.partial(side, graph) for graph in subgraphs(node.op))
    return Bundle()(*_join_all(cond(choice, *sides), node.types))


@_splits(While, Scan)
def _loop(node: Node) -> Node | None:
    op = node.op
    assert isinstance(op, While | Scan)
    captured, carried, *sliced = op.split(node.inputs)
    types = node.types[: len(carried)]
    if not _is_complex(types):
        return None

    def step(carries: Sequence[Node], rows: Sequence[Node] = ()) -> list[Node]:
        made = inline(op.body, [*captured, *_join_all(carries, types), *rows])
        return [*_split_all(made[: len(types)]), *made[len(types) :]]

    if isinstance(op, While):
        return Bundle()(*_join_all(while_loop(step, _split_all(carried)), types))
    made = scan(step, _split_all(carried), sliced[0], op.length, op.reverse)
    return Bundle()(*_join_all(made, types))


@record
class Pairs(Op):
    """A bitcast from complex numbers to reals with a last axis of 2, or the reverse."""

    name = "pairs"

    def infer(self, *inputs: Node) -> ArrayType:
        dtype, shape = inputs[0].dtype, inputs[0].shape
        if dtype.kind == "c":
            return ArrayType(real_dtype(dtype), (*shape, 2))
        return ArrayType(complex_dtype(dtype), shape[:-1])

    def evaluate(self, *arrays: Any) -> Any:
        if np.iscomplexobj(array := arrays[0]):
            return np.stack([array.real, array.imag], -1)
        return make_complex.evaluate(array[..., 0], array[..., 1])


def interleave(graph: Graph) -> Graph:
    """After splitting, read and write the remaining complex values as interleaved reals."""
    is_mixed = any(isinstance(node.op, Part | Complex) for node in graph.walk())
    return rewrite(graph, _INTERLEAVING) if is_mixed else graph


@_INTERLEAVING.on(Part)
def _read_part(node: Node) -> Node:
    assert isinstance(node.op, Part)
    pairs = Pairs()(*node.inputs)
    return reshape(slice_axis(pairs, node.rank, int(node.op.imaginary), 1), node.shape)


@_INTERLEAVING.on(Complex)
def _write_parts(node: Node) -> Node:
    columns = (reshape(broadcast(part, node.shape), (*node.shape, 1)) for part in node.inputs)
    return Pairs()(Concatenate(node.rank)(*columns))


@_INTERLEAVING.on(Control, despite_checks=True)
def _inside(node: Node) -> Node | None:
    op = map_subgraphs(node.op, interleave)
    return None if op is node.op else op(*node.inputs)
