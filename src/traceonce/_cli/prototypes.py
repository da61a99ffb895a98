"""What the traces of a loaded function take and give, in the terms of a signature."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import Parameter
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._function.compiled import export
from traceonce._function.loaded import LoadedFunction
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import DataPattern, FunctionTrace, StaticLeaf
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import dtype_name


class Prototype(NamedTuple):
    """The inputs and outputs of one trace. A leaf is a `TensorSpec` for data, or a constant."""

    arguments: Structure
    """The structure of a dict with a value for each parameter."""
    inputs: Sequence[Any]
    result: Structure
    outputs: Sequence[Any]
    written: tuple[int, ...] = ()
    """Positions in `inputs` of the arrays that the function writes to."""

    def __str__(self) -> str:
        inputs = map(describe, self.inputs)
        pairs = zip(self.arguments.keys, self.arguments.children, strict=True)
        taken = ", ".join(f"{name}: {child.show(inputs)}" for name, child in pairs)
        return f"({taken}) -> {self.result.show(map(describe, self.outputs))}"


def prototypes_of(function: LoadedFunction) -> list[Prototype]:
    """A prototype for each trace. A SavedModel states its own, so nothing is traced for this."""
    overloads = getattr(function, "_overloads", None)
    if overloads is None:
        return list(map(_of_trace, export(function).traces))
    flat = ((nests.flatten(each.arguments), nests.flatten(each.result)) for each in overloads)
    return [Prototype(taken[1], taken[0], given[1], given[0]) for taken, given in flat]


def _of_trace(trace: FunctionTrace) -> Prototype:
    names = {name: None if ".shape[" in name else name for name in trace.size_names}
    dimensions: dict[Any, Any] = dict(zip(trace.graph.parameters, names.values(), strict=False))

    def taken(pattern: Any) -> Any:
        if not isinstance(pattern, DataPattern):
            return pattern.value
        return TensorSpec([names[n] if type(n) is str else n for n in pattern.shape], pattern.dtype)

    def given(node: Node) -> TensorSpec:
        shape = [n if type(n) is int else dimensions.get(sizes.as_factor(n)) for n in node.shape]
        return TensorSpec(shape, node.dtype)

    results, count = iter(trace.graph.results), len(trace.outputs) - len(trace.replaced)
    outputs = [
        x.value if isinstance(x, StaticLeaf) else given(next(results)) for x in trace.outputs
    ]
    inputs = list(map(taken, trace.patterns))
    return Prototype(
        trace.structure, inputs, trace.result_structure, outputs[:count], trace.written
    )


def describe(leaf: Any) -> str:
    """`float32[None, 3]` for a spec or an array, and a constant as Python writes it."""
    if not isinstance(leaf, TensorSpec | np.ndarray):
        return str(StaticLeaf(leaf))
    dtype = "unsupported" if leaf.dtype is None else dtype_name(leaf.dtype)
    return f"{dtype}[{'...' if leaf.shape is None else ', '.join(map(str, leaf.shape))}]"


def input_name(function: LoadedFunction, keys: Sequence[Any]) -> str:
    """The name of part of the arguments, such as `batch.mask`, from the keys that lead to it."""
    is_keyword = function.__signature__.parameters[keys[0]].kind is Parameter.VAR_KEYWORD
    return ".".join(map(str, keys[is_keyword:]))


def input_names(function: LoadedFunction, prototype: Prototype) -> list[str]:
    return [input_name(function, keys) for keys in nests.leaf_keys(prototype.arguments)]
