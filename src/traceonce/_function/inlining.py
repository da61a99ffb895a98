"""Calls with declared arguments that are made while another function is being traced."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import ArgumentError, Unsupported
from traceonce._frontend.capture.guards import same_value
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    holds_tracer,
    kind_of,
    node_of,
    storage_of,
    whole_node_of,
    wrap,
)
from traceonce._function.arguments import Declared, Flat, Values
from traceonce._function.leaves import Sizes, accept, cast, may_cast, pattern_of, show, size_name
from traceonce._function.programs import same_bits
from traceonce._function.traces import Data, FunctionTrace, Made, Pattern, Static
from traceonce._ir.graph.graph import inline
from traceonce._ir.graph.leaves import constant, from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.ops.elementwise import Elementwise, Require, convert
from traceonce._ir.ops.shaping import conform
from traceonce._pandas import Unboxer


class TracedCall(Flat):
    """Like `Call`, for leaves that may be traced. Sizes that are still open are checked later."""

    def __init__(self, values: Values, declared: Declared, *, converts: bool = True) -> None:
        super().__init__(values, declared)
        for name, (structure, _) in declared.items():
            if nests.plain(given := values[name]) is not given:  # The body gets what it declared.
                bare = nests.unflatten(structure, nests.flatten_like(structure, given))
                self.values = self.values | {name: bare}
        self._converts, self.sizes = converts, Sizes()
        self.leaves = list(map(self._fit, self.given, self.declared, self.names))

    def _fit(self, leaf: Any, pattern: Pattern | None, name: str) -> Any:
        if isinstance(pattern, Static):
            is_number = isinstance(leaf, Tracer) and kind_of(leaf) is Kind.PYTHON
            if is_number and recording().is_concrete(node_of(leaf)):
                leaf = recording().concrete(node_of(leaf), f"the argument {name}")
            if not same_value(leaf, pattern.value):
                raise self._refusal(leaf, pattern, name)
        if not isinstance(pattern, Data):
            return leaf
        if any(map(holds_tracer, nests.flatten(leaf)[0])):
            leaf = leaf if isinstance(leaf, Tracer) else wrap(node_of(leaf), Kind.ARRAY)
        else:
            leaf = accept(leaf, name)
            leaf = cast(leaf, pattern, name) if self._converts else leaf
            if not isinstance(leaf, np.ndarray | np.generic | int | float | complex | bytes | str):
                raise self._refusal(leaf, pattern, name)
        node, kind = whole_node_of(leaf), kind_of(leaf)
        if self._converts:
            fits = may_cast(node.dtype, pattern.dtype, is_python=kind is Kind.PYTHON)
        else:
            fits = (node.dtype, kind) == (pattern.dtype, pattern.kind)
        if not fits or node.rank != len(pattern.shape):
            raise self._refusal(leaf, pattern, name)
        shape = self.sizes.expected(pattern, node.shape, name)
        if not self._may_equal(node.shape, shape):
            raise self._refusal(leaf, pattern, name)
        fitted = conform(convert(node, pattern.dtype), shape, name)
        is_same = fitted is node and kind is pattern.kind and isinstance(leaf, Tracer)
        return leaf if is_same else wrap(fitted, pattern.kind)

    def _may_equal(self, actual: Shape, expected: Shape) -> bool:
        if not self._converts:
            return actual == expected
        return all(
            not isinstance(a - b, int) or a == b for a, b in zip(actual, expected, strict=True)
        )

    def _refusal(self, leaf: Any, pattern: Pattern, name: str) -> ArgumentError:
        expected = self.sizes.describe(pattern, name)
        return ArgumentError(f"{name} is {describe(leaf, name)}, but {expected} was expected")

    def run(self, body: Callable[[Values], Any]) -> Any:
        """Call `body` on the converted arguments, and pass its writes on to the given ones."""
        pairs = enumerate(zip(self.leaves, self.given, strict=True))
        copies = {
            i: node_of(leaf)
            for i, (leaf, given) in pairs
            if leaf is not given and isinstance(leaf, Tracer)
        }
        values = self.values.copy()
        if copies:
            converted = nests.unflatten(self.structure, self.leaves)
            names = {nests.leaf_keys(self.structure)[position][0] for position in copies}
            values |= {name: converted[name] for name in names}
        with recording().watching_writes() as writes:
            result = body(values.copy())
        for position in copies:
            leaf = self.leaves[position]
            if kind_of(leaf) is Kind.ARRAY and storage_of(leaf) in writes:
                self.given[position][...] = leaf
        for name in names if copies else ():
            child = self.structure.children[self.structure.keys.index(name)]
            first = self.names.index(child.paths(name)[0])
            for position, leaf in enumerate(nests.flatten_like(child, values[name], name), first):
                if leaf is not self.leaves[position]:
                    self.replace(position, leaf)
        return result

    def inline(self, trace: FunctionTrace, *, is_last: bool) -> Any:
        """Copy in a trace that has no source. Gives NotImplemented if its guard says no.

        A guard that cannot be decided yet is checked at run time, if no other trace is left.
        """
        record = recording()
        pairs = zip(self.leaves, trace.patterns, strict=True)
        operands = [from_size(self.sizes.values[name]) for name in trace.size_names]
        operands += [node_of(leaf) for leaf, pattern in pairs if isinstance(pattern, Data)]
        token = len(operands)
        operands += [node_of(record.token)] * trace.has_effects
        operands += map(node_of, trace.variables)
        undecided = []
        for node, expected in zip(inline(trace.guard, operands), trace.expected, strict=True):
            if record.is_concrete(node):
                if not same_bits(record.concrete(node, "a loaded function"), expected):
                    return NotImplemented
            elif is_last and not node.rank:
                undecided.append(Elementwise("equal")(node, constant(expected)))
            else:
                return NotImplemented
        for holds in undecided:
            record.token[...] = wrap(_UNMET(node_of(record.token), holds), Kind.ARRAY)
        if trace.has_effects:
            operands[token] = node_of(record.token)
        return self._deliver(trace, inline(trace.graph, operands))

    def _deliver(self, trace: FunctionTrace, nodes: list[Node]) -> Any:
        results = iter(nodes)
        outputs = []
        for output in trace.outputs:
            if isinstance(output, Kind):
                outputs.append(wrap(next(results), output))
            else:
                assert isinstance(output, Static)
                is_made = isinstance(output, Made)
                outputs.append(copy.deepcopy(output.value) if is_made else output.value)
        targets = [self.given[position] for position in trace.written]
        for target in targets + [recording().token] * trace.has_effects:
            target[...] = wrap(next(results), Kind.ARRAY)
        for position in trace.assigned:
            recording().state.assign(trace.variables[position], next(results))
        returned = len(outputs) - len(trace.replaced)
        for position, leaf in zip(trace.replaced, outputs[returned:], strict=True):
            self.replace(position, leaf)
        return nests.unflatten(trace.result_structure, outputs[:returned])


_UNMET = Require(ValueError, "a loaded function was not traced for the values of these arguments")


def describe(leaf: Any, name: str) -> str:
    """A leaf, traced or not, in the words that patterns use."""
    return show(_pattern_of_traced(leaf, name))


def _pattern_of_traced(leaf: Any, name: str) -> Pattern:
    if not isinstance(leaf, Tracer):
        return pattern_of(leaf, name)
    node = node_of(leaf)
    shape = (
        s if isinstance(s, int) else size_name(name, axis) for axis, s in enumerate(node.shape)
    )
    return Data(kind_of(leaf), node.dtype, tuple(shape))


def kind_of_call(values: Values) -> dict[object, tuple[Structure, list[Pattern]]]:
    """The patterns of a call, under a key that equal ones share. It is empty if there are none."""
    try:
        flat = Flat(values, {}, unbox=Unboxer((), remembers=True))
    except (ArgumentError, Unsupported):
        return {}
    patterns = list(map(_pattern_of_traced, flat.given, flat.names))
    return {(flat.structure, *map(str, patterns)): (flat.structure, patterns)}
