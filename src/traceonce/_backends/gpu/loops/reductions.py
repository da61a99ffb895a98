"""The parts of a nest's reductions: what each starts from, and how two are merged."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.groups import Partial
from traceonce._backends.gpu.loops.statements import CHECKED, StatementWriter
from traceonce._ir.graph.types import BOOL
from traceonce._schedule.nests.statements import Carry, Fold, Loop, Reduction


def start_parts(writer: StatementWriter, loop: Loop) -> dict[Carry, str]:
    """A variable for each carry of a loop, for one thread's share of the iterations."""
    cells = {}
    for reduction in loop.reductions:
        is_sum = isinstance(reduction, Fold) and reduction.combine in ("add", "bitwise_xor")
        for carry in reduction.carries:
            dtype = carry.inside.dtype
            zero = dtypes.literal(-0.0 if dtype.kind == "f" else 0, dtype)
            cells[carry] = writer.code.variable(
                dtype, zero if is_sum else writer.values[carry.initial]
            )
    return cells


def partial_of(writer: StatementWriter, reduction: Reduction, variables: Sequence[str]) -> Partial:
    types = [carry.inside.dtype for carry in reduction.carries]
    return Partial(variables, types, functools.partial(_combine, writer, reduction))


def finish(writer: StatementWriter, reduction: Reduction, total: Partial) -> None:
    """Give a reduction's carries their final values, from all the parts merged."""
    initial = [writer.values[carry.initial] for carry in reduction.carries]
    for carry, value in zip(
        reduction.carries, total.combine(initial, total.variables), strict=True
    ):
        writer.values[carry.final] = writer.code.let(carry.final.dtype, value)


def _combine(
    writer: StatementWriter, reduction: Reduction, one: Sequence[str], other: Sequence[str]
) -> list[str]:
    if isinstance(reduction, Fold):
        return [_fold(writer, reduction, *one, *other)]
    wins = f"{other[0]} {'<' if reduction.keeps_first else '>'} {one[0]}"
    if reduction.prefers is not None:
        is_better = f"{other[1]} {'>' if reduction.prefers == 'maximum' else '<'} {one[1]}"
        wins = f"{is_better} || ({wins} && {other[1]} == {one[1]})"
    wins = writer.code.let(BOOL, wins)
    return [f"{wins} ? {new} : {old}" for old, new in zip(one, other, strict=True)]


def _fold(writer: StatementWriter, fold: Fold, left: str, right: str) -> str:
    """No thread leaves here, since others may wait for it at a barrier."""
    code, dtype = writer.code, fold.carry.inside.dtype
    if fold.combine in ("greater", "lesser"):
        if fold.is_checked:  # Python keeps the first of 0.0 and -0.0, which is not known.
            bits = (dtypes.to_bits(each, dtype) for each in (left, right))
            writer.give_up_if(f"{left} == {right} && {' != '.join(bits)}", leaves=False)
        return f"{right} {'>' if fold.combine == 'greater' else '<'} {left} ? {right} : {left}"
    if not fold.is_checked:
        return arithmetic.apply(code, fold.combine, dtype, left, right)
    code.include(CHECKED)
    overflowed = code.variable(BOOL, "false")
    total = code.index(f"checked_add({left}, {right}, &{overflowed})")
    writer.give_up_if(overflowed, leaves=False)
    return total
