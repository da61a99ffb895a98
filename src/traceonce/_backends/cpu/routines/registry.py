"""The table of native routines, by op. An op that has none calls back into Python."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import PTR, Value
from traceonce._backends.manifest import callback_operands
from traceonce._ir.graph.node import Node, Op

Routine: TypeAlias = Callable[[GraphScope, Node, Any, Sequence[Value]], None]
"""Given a node and its op, writes code that fills the memory of each result."""

_Routine = TypeVar("_Routine", bound=Routine)
_ROUTINES: dict[type[Op], Routine] = {}
_FAMILIES = (
    *("routines.size_values", "routines.buffers", "routines.joining", "routines.transposing"),
    *("routines.searching", "routines.sorting", "routines.invoke", "routines.lapack"),
    *(
        "routines.ufuncs",
        "routines.fourier",
        "routines.sparse",
        "strings.routines",
        "routines.draws",
    ),
)
"""The modules that fill the table. The rarest and the slowest to import come last."""


def routine(kind: type[Op]) -> Callable[[_Routine], _Routine]:
    """Register the decorated function as the routine for ops of this class."""

    def register(function: _Routine) -> _Routine:
        _ROUTINES[kind] = function
        return function

    return register


def routine_for(kind: type[Op]) -> Routine | None:
    """The routine for a class of ops, if there is one."""
    for family in _FAMILIES:
        if kind not in _ROUTINES:
            importlib.import_module(f"traceonce._backends.cpu.{family}")
    return _ROUTINES.get(kind)


def emit_routine(scope: GraphScope, node: Node, results: Sequence[Value]) -> None:
    """Write the code that computes a node into the memory at `results`."""
    (routine_for(type(node.op)) or _call_python)(scope, node, node.op, results)


def _call_python(scope: GraphScope, node: Node, op: Op, results: Sequence[Value]) -> None:
    call_python(scope, node, scope.address, results)


def call_python(
    scope: GraphScope, node: Node, address_of: Callable[[Node], Value], results: Sequence[Value]
) -> None:
    """Write a callback that evaluates a node on NumPy."""
    words = scope.code.stack_array(PTR, [*map(address_of, callback_operands(node)), *results])
    frame = scope.frame
    frame.check(abi.callback(scope.code, frame.call, frame.manifest.site(node), words))
