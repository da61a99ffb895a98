"""The functions of `numpy.linalg` that only multiply, add and rearrange."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.linalg.matrices import identity_like
from traceonce._ir.ops.shaping import conform, with_item
from traceonce._numpy.linalg import checked
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, axis_of, error, new_array

_OPEN_SIZE = 1000
"""What a size that is not known yet is taken to be, in choosing the order of a product."""


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: Any) -> Any:
    matrix = checked.square(node_of(a))
    if not isinstance(n, int | np.integer):
        raise error(TypeError, "exponent must be an integer")
    exponent = operator.index(n)
    if exponent in (0, 1):
        return a if exponent else new_array(identity_like(matrix), [a])
    squares = [np.linalg.inv(a) if exponent < 0 else new_array(matrix)]
    while len(squares) < exponent.bit_length():
        squares.append(squares[-1] @ squares[-1])
    chosen = (each for bit, each in enumerate(squares) if abs(exponent) >> bit & 1)
    return functools.reduce(operator.matmul, chosen)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Any, *, out: Any = None) -> Any:
    if len(arrays) < 2:
        raise error(ValueError, "Expecting at least two arrays.")
    first, *middle, last = map(as_array, arrays)
    if not middle:
        return np.dot(first, last, out=out)
    is_row, is_column = first.ndim == 1, last.ndim == 1
    chain = [first[None] if is_row else first, *middle, last[:, None] if is_column else last]
    if any(each.ndim != 2 for each in chain):
        raise error(LinAlgError, "multi_dot needs matrices, or a vector at either end")
    split = _cheapest_splits(
        [*(node_of(each).shape[0] for each in chain), node_of(chain[-1]).shape[1]]
    )

    def product(start: int, stop: int, out: Any = None) -> Any:
        if stop - start == 1:
            return chain[start]
        at = split[start, stop]
        return np.dot(product(start, at), product(at, stop), out=out)

    return product(0, len(chain), out)[
        0 if is_row else slice(None), 0 if is_column else slice(None)
    ]


def _cheapest_splits(sides: Sequence[Size]) -> dict[tuple[int, int], int]:
    """Where to cut each run of matrices, of which the i-th is `sides[i]` by `sides[i + 1]`."""
    n = [side if isinstance(side, int) else _OPEN_SIZE for side in sides]
    cost, split = {(start, start + 1): 0 for start in range(len(n))}, {}
    for length in range(2, len(n)):
        for start in range(len(n) - length):
            stop = start + length
            cost[start, stop], split[start, stop] = min(
                (cost[start, at] + cost[at, stop] + n[start] * n[at] * n[stop], at)
                for at in range(start + 1, stop)
            )
    return split


@implements(np.linalg.outer)
def _outer(x1: Any, x2: Any, /) -> Any:
    if (ranks := (np.ndim(x1), np.ndim(x2))) != (1, 1):
        raise error(
            ValueError, f"Input arrays must be one-dimensional, but have {ranks} dimensions"
        )
    return np.outer(x1, x2)


@implements(np.linalg.cross)
def _cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    def in_space(node: Any) -> Any:
        shape = with_item(node.shape, axis_of(axis, node.rank), 3)
        return new_array(conform(node, shape, "both arrays must hold 3-dimensional vectors"))

    return np.cross(in_space(node_of(x1)), in_space(node_of(x2)), axis=axis)


@implements(np.linalg.diagonal)
def _diagonal(x: Any, /, *, offset: Any = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def _trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)
