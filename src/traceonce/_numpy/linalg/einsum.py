"""`np.einsum`, as contractions of two factors at a time."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import view_of
from traceonce._frontend.tracer.views import Diagonal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.shaping import broadcast
from traceonce._numpy.linalg.products import LabelledArray, contract
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, error, promoted, result_or_out

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@implements(np.einsum)
def _einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    casting: Any = "safe",
) -> Any:
    """Whatever `optimize` says, the cheapest pair goes first: sums may be reordered."""
    subscripts, arrays = _subscripts(operands)
    terms, wanted = _labels(subscripts, [np.ndim(array) for array in arrays])
    if len(arrays) == 1 and out is None and wanted and set(terms[0]) == set(wanted):
        return view_of(as_array(arrays[0]), Diagonal(tuple(map(wanted.index, terms[0]))))
    factors = list(map(_distinct, promoted(arrays, dtype, casting), terms))
    size_of: dict[Hashable, Size] = {}
    for node, labels in factors:
        for label, size in zip(labels, node.shape, strict=True):
            size_of[label] = sizes.broadcast(size_of.get(label, 1), size)
    factors = [
        LabelledArray(broadcast(node, map(size_of.__getitem__, x)), x) for node, x in factors
    ]

    def cost(pair: Sequence[int]) -> int:
        labels = {label for at in pair for label in factors[at].labels}
        return math.prod(
            n if isinstance(n := size_of[x], int) else sizes.TYPICAL_SIZE for x in labels
        )

    while len(factors) > 1:
        first, second = min(itertools.combinations(range(len(factors)), 2), key=cost)
        right, left = factors.pop(second), factors.pop(first)
        needed = [*wanted, *(label for factor in factors for label in factor.labels)]
        factors.append(contract(left, right, needed))
    return result_or_out(factors[0].summed_to(wanted).arranged(wanted), out, casting=casting)


def _subscripts(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts as text and the arrays, from either of einsum's calling conventions."""
    if isinstance(operands[0], str):
        return operands[0].replace(" ", ""), operands[1:]

    def text(labels: Sequence[Any]) -> str:
        return "".join("..." if label is Ellipsis else _LETTERS[label] for label in labels)

    output = "->" + text(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(text, operands[1::2])) + output, operands[:-1:2]


def _labels(subscripts: str, ranks: Sequence[int]) -> tuple[list[list[Hashable]], list[Hashable]]:
    """Each operand's labels, and the result's. Axes under an ellipsis are numbered from its end."""
    # NumPy itself checks the subscripts against the ranks, and tells the result's.
    try:
        rank = np.ndim(np.einsum(subscripts, *(np.ones((1,) * each) for each in ranks)))
    except ValueError as invalid:
        raise error(ValueError, str(invalid)) from None

    def expand(term: str, rank: int) -> list[Hashable]:
        before, _, after = term.partition("...")
        return [*before, *range(len(before + after) - rank, 0), *after]

    inputs, arrow, output = subscripts.partition("->")
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    return list(map(expand, inputs.split(","), ranks)), expand(output, rank)


def _distinct(node: Node, labels: list[Hashable]) -> LabelledArray:
    """An operand with distinct labels: a repeated label selects a diagonal."""
    distinct = list(dict.fromkeys(labels))
    return LabelledArray(Diagonal(tuple(map(distinct.index, labels))).read(node), distinct)
