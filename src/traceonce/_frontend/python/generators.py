"""NumPy's and Python's random generators, which draw while tracing and not when the code runs."""

from __future__ import annotations

import random
from typing import Any

from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.snapshots import global_generators, is_generator
from traceonce._frontend.python import arrays
from traceonce._frontend.python.session import session
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, refusal

_SEEDED_BY_FIRST_ARGUMENT = frozenset(
    {"default_rng", "RandomState", "Random", "SeedSequence"}
    | {"MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"}
)


def _picks_rows(function: Any, owner: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a draw is of a traced array's rows, so that drawing their positions does as well."""
    is_pick = is_generator(owner) and function.__name__ in ("choice", "permutation")
    if not is_pick or isinstance(owner, random.Random) or "axis" in kwargs:
        return False
    has_axis = len(args) > (4 if function.__name__ == "choice" else 1)
    return not has_axis and bool(args) and type(args[0]) is Tracer and args[0].ndim > 0


def draw(capture: Capture, function: Any, owner: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Make a generator or draw from one. It gives NotImplemented for any other call."""
    record, homes, given = recording(), session().generators, [*args, *kwargs.values()]
    name = getattr(function, "__name__", None)
    if not is_generator(owner) and name not in _SEEDED_BY_FIRST_ARGUMENT and name != "Generator":
        return NotImplemented
    if is_generator(owner) and (
        capture.reads.is_outer(owner) or any(owner is each for each, _ in global_generators())
    ):
        raise refusal("this draws from a random generator outside it. Use to.random.Generator")
    is_unseeded = name in _SEEDED_BY_FIRST_ARGUMENT and all(each is None for each in given)
    used = [homes[id(each)][1] for each in (owner, *given) if id(each) in homes]
    if record.loop and (is_unseeded or any(home is not record.loop for home in used)):
        raise refusal(
            "every round of this traced loop or map would draw the same numbers. "
            "Use a to.random.Generator, or draw them all before the loop"
        )
    if is_unseeded:
        capture.unrepeatable("a random generator without a seed", "Use a to.random.Generator")
    if _picks_rows(function, owner, args, kwargs):
        return args[0][arrays.call_on_values(function, (len(args[0]), *args[1:]), kwargs, "a draw")]
    made = arrays.call_on_values(function, args, kwargs, "a draw")
    if is_generator(made):
        homes.setdefault(id(made), (made, record.loop))
    return arrays.new(made, given)
