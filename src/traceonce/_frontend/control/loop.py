"""Stages a while loop, whose trip count is not known when it starts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._frontend.control.carries import Carries, CarryHints
from traceonce._frontend.control.values import truth
from traceonce._ir.graph.core_ops import literal, parameter
from traceonce._ir.graph.types import FLAG
from traceonce._ir.ops.control import while_of


def loop(
    condition: Any,
    step: Callable[[Any], tuple[Any, Any]],
    state: Any,
    name: str | list[str],
    hints: CarryHints | None = None,
) -> Any:
    """`while condition: condition, state = step(state)`, and then the state."""
    start = again = truth(condition)
    if literal(start) is False:
        return state
    flag = start

    def one_iteration(variables: Any) -> Any:
        nonlocal flag, again
        flag = parameter(FLAG)
        going_on, variables = step(variables)
        again = truth(going_on)
        return variables

    carries = Carries(state, name, hints)
    while not carries.run(one_iteration):
        pass
    body = carries.stage.body([flag, *carries.parameters()], [again, *carries.results([again])])
    return carries.finish(while_of(body, [start, *carries.initial()])[1:])
