"""Makes a call with declared arguments part of the trace that is under way."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, storage_of, wrap
from traceonce._function.arguments.calls import MatchedCall, Values
from traceonce._function.execution.programs import same_bits
from traceonce._function.traces import CopiedLeaf, DataPattern, FunctionTrace, StaticLeaf
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.core_ops import constant, from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import Elementwise, Require

_UNMET = Require(ValueError, "a loaded function was not traced for the values of these arguments")


def inline_body(call: MatchedCall, body: Callable[[Values], Any]) -> Any:
    """Trace `body` on the converted arguments, and pass its writes on to the given ones."""
    pairs = enumerate(zip(call.leaves, call.given, strict=True))
    copies = [at for at, (leaf, given) in pairs if leaf is not given and isinstance(leaf, Tracer)]
    values, names = call.values.copy(), set[str]()
    if copies:
        converted = nests.unflatten(call.structure, call.leaves)
        names = {nests.leaf_keys(call.structure)[position][0] for position in copies}
        values |= {name: converted[name] for name in names}
    with recording().writes.watching() as writes:
        result = body(values.copy())
    for position in copies:
        leaf = call.leaves[position]
        if kind_of(leaf) is Kind.ARRAY and storage_of(leaf) in writes:
            call.given[position][...] = leaf
    for name in names:
        child = call.structure.children[call.structure.keys.index(name)]
        first = call.names.index(child.paths(name)[0])
        for position, leaf in enumerate(nests.flatten_like(child, values[name], name), first):
            if leaf is not call.leaves[position]:
                call.replace(position, leaf)
    return result


def inline_trace(call: MatchedCall, trace: FunctionTrace, *, is_last: bool) -> Any:
    """Copy in a trace that has no source. Returns NotImplemented if its guard fails.

    A guard that cannot be decided yet is checked at run time, if the trace `is_last` to be tried.
    """
    record = recording()
    pairs = zip(call.leaves, trace.patterns, strict=True)
    operands = [from_size(call.sizes.values[name]) for name in trace.size_names]
    operands += [node_of(leaf) for leaf, pattern in pairs if isinstance(pattern, DataPattern)]
    token = len(operands)
    operands += [record.token.node] * trace.has_effects
    operands += map(node_of, trace.variables)
    undecided = []
    for node, expected in zip(inline(trace.guard, operands), trace.expected, strict=True):
        if record.evaluator.is_concrete(node):
            if not same_bits(record.evaluator.concrete(node, "a loaded function"), expected):
                return NotImplemented
        elif is_last and not node.rank:
            undecided.append(Elementwise("equal")(node, constant(expected)))
        else:
            return NotImplemented
    for holds in undecided:
        record.writes.write(record.token, _UNMET(record.token.node, holds))
    if trace.has_effects:
        operands[token] = record.token.node
    return _deliver(call, trace, inline(trace.graph, operands))


def _deliver(call: MatchedCall, trace: FunctionTrace, nodes: list[Node]) -> Any:
    """Pass the results of an inlined graph on to arguments and variables, and return the rest."""
    results = iter(nodes)
    outputs = []
    for output in trace.outputs:
        if isinstance(output, Kind):
            outputs.append(wrap(next(results), output))
        else:
            assert isinstance(output, StaticLeaf)
            is_made = isinstance(output, CopiedLeaf)
            outputs.append(copy.deepcopy(output.value) if is_made else output.value)
    targets = [call.given[position] for position in trace.written]
    for target in targets:
        target[...] = wrap(next(results), Kind.ARRAY)
    if trace.has_effects:
        recording().writes.write(recording().token, next(results))
    for position in trace.assigned:
        recording().variables.assign(trace.variables[position], next(results))
    returned = len(outputs) - len(trace.replaced)
    for position, leaf in zip(trace.replaced, outputs[returned:], strict=True):
        call.replace(position, leaf)
    return nests.unflatten(trace.result_structure, outputs[:returned])
