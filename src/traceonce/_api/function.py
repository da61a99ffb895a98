"""The decorator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._graph.graph import Graph
from traceonce._graph.interpreter import interpret
from traceonce._graph.leaves import parameter
from traceonce._graph.types import ArrayType
from traceonce._ops.host import FORMS
from traceonce._runtime.executable import Executable
from traceonce._tracing.calls import call_user
from traceonce._tracing.nests import flatten, unflatten
from traceonce._tracing.recording import active_recording, new_recording
from traceonce._tracing.tracer import Kind, Tracer, kind_of, node_of, wrap


def function(fn: Any = None, *, jit_compile: bool = True, **options: Any) -> Callable[..., Any]:
    if fn is None:
        return lambda fn: function(fn, jit_compile=jit_compile, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        if active_recording():
            return call_user(fn, *args, **kwargs)
        leaves, structure = flatten((args, kwargs))
        is_data = [isinstance(leaf, np.ndarray | np.generic | float) for leaf in leaves]
        data = [leaf for leaf, flag in zip(leaves, is_data, strict=True) if flag]
        with new_recording() as record:
            inputs = [parameter(ArrayType(np.asarray(x).dtype, np.shape(x))) for x in data]
            record.known.update({n: x for n, x in zip(inputs, data) if type(x) is float})
            boxes = [wrap(node, kind_of(x)) for node, x in zip(inputs, data, strict=True)]
            supply = iter(boxes)
            args, kwargs = unflatten(
                structure, [next(supply) if flag else x for x, flag in zip(leaves, is_data)]
            )
            outputs, result_structure = flatten(call_user(fn, *args, **kwargs))
            traced = [x for x in outputs if isinstance(x, Tracer)]
            written = [i for i, box in enumerate(boxes) if node_of(box) is not inputs[i]]
            results = [*traced, *(boxes[i] for i in written), record.token]
            graph = Graph(inputs, map(node_of, results))
        values = iter(Executable(graph)(*data) if jit_compile else interpret(graph, *data))
        forms = dict(zip((Kind.ARRAY, Kind.SCALAR, Kind.PYTHON), FORMS.values(), strict=True))
        outputs = [forms[kind_of(x)](next(values)) if isinstance(x, Tracer) else x for x in outputs]
        for i in written:
            data[i][...] = next(values)
        return unflatten(result_structure, outputs)

    return call
