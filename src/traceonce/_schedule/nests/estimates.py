"""Estimates of how long loops are, and of what their statements cost."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import TYPICAL_SIZE, Size
from traceonce._schedule.costs import op_cost
from traceonce._schedule.nests.statements import (
    Block,
    Branch,
    Loop,
    Scalar,
    Statement,
    blocks_of,
    scalars_in,
)

WORK_UNIT = 16
"""`Nest.work` is in this many parts of an instruction, since a lane takes only part of one."""
_UNKNOWN_LENGTH = 12
"""How many iterations a loop is taken to have, if data decides that."""
_LONG_WHILE = 300
"""The same for a `while`, in deciding on threads: it may be long, and they cost little if not."""
_MISPREDICTION = 4


def typical_length(loop: Loop) -> int:
    length = average_length(loop)
    for guess in (TYPICAL_SIZE, 1):
        value = sizes.substitute(length, lambda symbol, guess=guess: guess)  # type: ignore[misc]
        if isinstance(value, int) and value > 1:
            return value
    return 1 if isinstance(length, int) else TYPICAL_SIZE


def average_length(loop: Loop) -> Size:
    """A loop's length halfway through the loops around it, in sizes that are known beforehand."""
    if loop.extent is None or any(x.depth and x.kind != "counter" for x in scalars_in(loop.extent)):
        return _UNKNOWN_LENGTH

    def value(symbol: Scalar) -> Size:
        return average_length(symbol.detail) // 2 if symbol.depth else sizes.of(symbol)

    return sizes.substitute(loop.extent, value)


def scalar_cost(statement: Statement) -> int:
    """The cost of a statement, without those inside it."""
    if isinstance(statement, Scalar):
        return op_cost(statement.kind)
    return _MISPREDICTION if isinstance(statement, Branch) else 1


def iteration_work(loop: Loop, lanes: int = 1) -> Size:
    """The cost of one iteration."""

    def cost(block: Block) -> Size:
        total: Size = 0
        for statement in block:
            if isinstance(statement, Loop):
                length = _LONG_WHILE if statement.extent is None else average_length(statement)
                total += sizes.maximum(length, 1) * iteration_work(statement, lanes)
            else:
                total += sum(
                    map(cost, blocks_of(statement)), WORK_UNIT * scalar_cost(statement) // lanes
                )
        return total

    if loop.vectors is not None:
        lanes = min(loop.vectors.masked_lanes or loop.vectors.lanes, 8)
    return cost(loop.body) + 1
