"""`ufunc.at`: updates that are applied one after another, even at repeated positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of, write
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import BOOL
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import Iota, reshape
from traceonce._numpy.indexing.subscripts import parse
from traceonce._numpy.math.reductions import COMBINERS
from traceonce._numpy.ufuncs import apply, loop_dtypes, ufunc_method
from traceonce._numpy.values import as_array, broadcast_assigned, flat, result, writable


@ufunc_method("at")
def _at(ufunc: np.ufunc, a: Any, indices: Any, *others: Any) -> None:
    array = node_of(writable(a))
    index = parse(array.shape, indices)
    view, operands = index.view(a), [as_array(each) for each in others]
    if index.selection is None:
        apply(ufunc, view, *operands, out=view, casting="unsafe")
        return
    dtype = loop_dtypes(ufunc, None, "unsafe", array.dtype, *(x.dtype for x in operands))[-1]
    old = node_of(view)
    # A wider loop of the same kind changes a sum or a product only by rounding.
    is_alike = dtype.kind == array.dtype.kind and (dtype.kind == "f" or ufunc.identity is not None)
    if (
        ufunc in (*COMBINERS, np.subtract)
        and (is_alike or dtype == array.dtype)
        and (dtype != BOOL or array.dtype == BOOL)
        and (dtype.kind != "c" or ufunc in (np.add, np.subtract))
    ):
        updates = convert(convert(node_of(operands[0]), dtype), array.dtype)
        updates = -updates if ufunc is np.subtract else updates
        write(view, index.selection.update(old, updates, COMBINERS.get(ufunc, "add")))
        return

    def step(carries: list[Node], row: list[Node]) -> list[Node]:
        current = Gather((0,))(carries[0], row[0])
        new = node_of(apply(ufunc, *map(result, [current, *row[1:]])))
        return [Scatter((0,), "set")(carries[0], convert(new, array.dtype), row[0])]

    places = index.selection.read(reshape(Iota(sizes.product(old.shape))(), old.shape))
    rows = [
        flat(broadcast_assigned(node, places.shape)) for node in (places, *map(node_of, operands))
    ]
    write(view, reshape(scan(step, [flat(old)], rows, rows[0].shape[0])[0], old.shape))
