"""What a body is to be traced for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from traceonce._frontend.capture.context import TraceMode
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.streams import DrawPolicy
from traceonce._function.arguments.calls import MatchedCall, Values
from traceonce._function.arguments.patterns import pattern_of
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import Pattern

UNKNOWN: Any = object()
"""The example for a leaf that was given as a spec."""


class TraceRequest(NamedTuple):
    """For each leaf of the arguments, a pattern and an example, which is a value or `UNKNOWN`."""

    structure: Structure
    patterns: Sequence[Pattern]
    examples: Sequence[Any]
    values: Values | None = None
    """The arguments as they were given, if there is a call."""
    mode: TraceMode = TraceMode.GRAPH
    is_portable: bool = False
    """Whether all that the body captures must be constants, as in a file."""
    draws: DrawPolicy = DrawPolicy.LIVE


def request_for(
    call: MatchedCall, mode: TraceMode, draws: DrawPolicy = DrawPolicy.LIVE
) -> TraceRequest:
    """The narrowest request for a call that is to be run."""
    return _narrowest(call, call.examples)._replace(values=call.converted(), mode=mode, draws=draws)


def graph_request_for(call: MatchedCall) -> TraceRequest:
    """The narrowest request for a call of which only the graph is wanted. Leaves may be specs."""
    return _narrowest(call, call.leaves)


def _narrowest(call: MatchedCall, leaves: Sequence[Any]) -> TraceRequest:
    triples = zip(leaves, call.declared, call.names, strict=True)
    patterns = [pattern or pattern_of(leaf, name) for leaf, pattern, name in triples]
    examples = [UNKNOWN if isinstance(leaf, TensorSpec) else leaf for leaf in leaves]
    return TraceRequest(call.structure, patterns, examples)
