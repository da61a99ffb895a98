"""A TensorFlow function as one of ours. Each overload is traced when a call first needs it."""

from __future__ import annotations

import contextlib
import copyreg
import functools
import inspect
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from traceonce._errors import Error, LoadError
from traceonce._frontend.tracer import nests
from traceonce._function.arguments.calls import Declaration, Declared, Values
from traceonce._function.arguments.patterns import pattern_of
from traceonce._function.compiled import export
from traceonce._function.execution.rollback import Undone
from traceonce._function.function import Function
from traceonce._function.internal import dispatcher_of, internal_function
from traceonce._function.loaded import LoadedFunction
from traceonce._function.options import FunctionOptions
from traceonce._function.specs import TensorSpec
from traceonce._function.traces import ExportedFunction, StaticLeaf
from traceonce._io import pickles
from traceonce._io.tensorflow.conversion.arrays import blank, encoded, traced
from traceonce._io.tensorflow.conversion.errors import as_load_error
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.resources import ModelState
from traceonce._io.tensorflow.conversion.unsupported import unsupported_in
from traceonce._io.tensorflow.conversion.values import tensor_of
from traceonce._io.tensorflow.format.graphs import Subgraph
from traceonce._io.tensorflow.format.specs import PartialSpec, specs_in, with_tensors
from traceonce._ir.graph.graph import Graph
from traceonce._locks import ForkSafeLock

SAVED_RANKS = range(5)
"""An input of any rank is saved for these, and for those with which it has been called."""

Ranks = tuple[int, ...]
"""The rank in one call of each input that may have any."""
Origin = tuple[ModelState, Sequence[str]]
"""A function's model, and the names of what it runs there."""


@dataclass(frozen=True, eq=False)
class Overload:
    """One of the concrete functions that TensorFlow saved for a function."""

    model: ModelState
    body: Subgraph
    inputs: Sequence[PartialSpec]
    """For the body's first parameters."""
    captured: Sequence[Any]
    """For the rest."""
    arguments: Values
    """What each of the function's parameters must be: a nest of `inputs` and of constants."""
    result: Any
    _declared: dict[Ranks, Declared] = field(default_factory=dict)

    @functools.cached_property
    def unsupported(self) -> list[str]:
        """What keeps this overload from running, in words."""
        dtypes = [spec.dtype for spec in specs_in([self.inputs, self.result])]
        found = unsupported_in(self.body)
        if not found and any(dtype is None for dtype in dtypes):
            return ["an input or a result of a dtype that NumPy lacks"]
        return found

    def given(self, values: Values) -> list[Any]:
        """What a call has for each of `inputs`. Raises ValueError if its structure differs."""
        leaves, structure = nests.flatten(self.arguments)
        found = dict(zip(map(id, leaves), nests.flatten_like(structure, values), strict=True))
        return [found[id(spec)] for spec in self.inputs]

    def ranks(self, values: Values) -> Ranks:
        """A call's `Ranks`. If its arguments do not fit they will be refused, so any ranks do."""
        with contextlib.suppress(ValueError):
            pairs = zip(self.inputs, self.given(values), strict=True)
            return tuple(np.ndim(value) for spec, value in pairs if spec.shape is None)
        return self.same_ranks(0)

    def same_ranks(self, rank: int) -> Ranks:
        return tuple(rank for spec in self.inputs if spec.shape is None)

    def with_ranks(self, ranks: Ranks, make: Callable[[Any, Any], Any]) -> Values:
        """The arguments, with `make(shape, dtype)` in the place of each input."""
        remaining = iter(ranks)
        made = {
            id(spec): make(
                (None,) * next(remaining) if spec.shape is None else spec.shape, spec.dtype
            )
            for spec in self.inputs
        }
        arguments: Values = nests.map_leaves(lambda leaf: made.get(id(leaf), leaf), self.arguments)
        return arguments

    def declared(self, ranks: Ranks) -> Declared:
        if ranks not in self._declared:
            self._declared[ranks] = self._declare(ranks)
        return self._declared[ranks]

    def _declare(self, ranks: Ranks) -> Declared:
        declared = {}
        for name, nest in self.with_ranks(ranks, PartialSpec).items():
            leaves, structure = nests.flatten(nest)
            patterns = map(_pattern, leaves, structure.paths(name))
            declared[name] = Declaration(structure, tuple(patterns))
        return declared

    def __str__(self) -> str:
        return ", ".join(f"{name}={nest!r}" for name, nest in self.arguments.items())


def _pattern(leaf: Any, name: str) -> Any:
    return pattern_of(leaf, name) if isinstance(leaf, TensorSpec) else StaticLeaf(leaf)


class _Conversion:
    """The Python function that is traced for an overload."""

    def __init__(self, function: TensorFlowFunction, overload: Overload) -> None:
        self.__qualname__, self.__signature__ = function._name, function._signature
        self._overload = overload
        self._origin = function.__fingerprint__(), function._overloads.index(overload)

    def __fingerprint__(self) -> Any:
        return self._origin

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound, overload = self.__signature__.bind(*args, **kwargs), self._overload
        bound.apply_defaults()
        with as_load_error(self.__qualname__):
            inputs = [*map(encoded, overload.given(dict(bound.arguments))), *overload.captured]
            results = CallFrame(overload.model, overload.body).run(inputs)
            return with_tensors(overload.result, map(_returned, results))


def _returned(value: Any) -> Any:
    if value is None:  # A TensorFlow 1 signature may name an op that has no result.
        return None
    if not isinstance(tensor := tensor_of(value), np.ndarray | np.generic):
        raise LoadError("a function that returns a resource or a tensor list is not supported")
    return traced(tensor).copy() if tensor.ndim else traced(tensor)[()]


class TensorFlowFunction(LoadedFunction):
    """A function of a SavedModel. `describe` gives its overloads, once they are first needed."""

    __slots__ = ("_describe", "_functions", "_known", "_lock", "_origin", "is_keras_helper")

    def __init__(
        self,
        name: str,
        signature: inspect.Signature,
        describe: Callable[[], list[Overload]],
        origin: Origin,
    ) -> None:
        super().__init__(ExportedFunction(name, signature, ()), origin[0].device)
        self._describe, self._lock = describe, ForkSafeLock()
        self._origin = origin
        self._known: list[Overload] | None = None
        self._functions: dict[tuple[Overload, Ranks], Function] = {}
        self.is_keras_helper = False
        """Whether Keras saved it only to rebuild a layer. `save` then makes no new trace of it."""

    def __fingerprint__(self) -> Any:
        return self._name, self._signature, self._origin, self._device

    @property
    def _overloads(self) -> list[Overload]:
        with self._lock:
            if self._known is None:
                with as_load_error(self._name):
                    self._known = self._describe()
            return self._known

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The specs of its positional and its keyword arguments, as for a TensorFlow signature."""
        named = dict(self._only_overload().arguments)
        for parameter in self._signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                named |= named.pop(parameter.name)
        return (), named

    @property
    def structured_outputs(self) -> Any:
        """The specs of its results."""
        return self._only_overload().result

    def _only_overload(self) -> Overload:
        if len(self._overloads) != 1:
            raise AttributeError(f"{self._name} has {len(self._overloads)} traces, not one")
        return self._overloads[0]

    def why_it_cannot_run(self) -> str | None:
        """The reason, or None if some overload can be traced. Nothing is compiled or run."""
        reasons = []
        try:
            for overload in self._overloads:
                if not (failures := list(self._trace_ahead(overload))) or self._has_trace(overload):
                    return None
                reasons.append(str(failures[0]))
        except LoadError as error:
            return str(error)
        return reasons[0] if reasons else "it was saved without a trace"

    def _has_trace(self, overload: Overload) -> bool:
        return any(
            key[0] is overload and dispatcher_of(each).cache.fast_paths
            for key, each in self._functions.items()
        )

    def _trace_ahead(self, overload: Overload) -> Iterator[Exception]:
        """Trace without a call, and yield what goes wrong.

        Sizes stay open, but where a rank depends on whether one is 1, a trace serves only one case.
        """
        for ranks in dict.fromkeys(map(overload.same_ranks, SAVED_RANKS)):
            for size in (2, 1):
                examples = overload.with_ranks(ranks, functools.partial(_example, size))
                bound = inspect.BoundArguments(self._signature, examples)
                try:
                    function = self._function(overload, ranks)
                    function.get_concrete_function(*bound.args, **bound.kwargs)
                except (Error, ValueError, IndexError, TypeError) as error:
                    yield error
                    break

    def _export(self) -> ExportedFunction:
        if not self.is_keras_helper:
            with contextlib.suppress(LoadError):
                for overload in self._overloads:
                    list(self._trace_ahead(overload))
        traces = [trace for each in list(self._functions.values()) for trace in export(each).traces]
        return ExportedFunction(self._name, self._signature, tuple(traces))

    def _function(self, overload: Overload, ranks: Ranks) -> Function:
        if overload.unsupported:
            raise LoadError(
                f"{self._name} cannot run, since it needs what is not supported: "
                f"{', '.join(overload.unsupported)}"
            )
        with self._lock:
            if (overload, ranks) not in self._functions:
                function = internal_function(
                    _Conversion(self, overload),
                    FunctionOptions(device=self._device),
                    declared=overload.declared(ranks),
                )
                self._functions[overload, ranks] = function
            return self._functions[overload, ranks]

    def _choices(self, values: Values) -> list[tuple[Any, Declared]]:
        if not self._overloads:
            raise LoadError(f"{self._name} cannot run, since it was saved without a trace")
        keys = [(overload, overload.ranks(values)) for overload in self._overloads]
        return [(key, key[0].declared(key[1])) for key in keys]

    def _chosen(self, values: Values) -> Function:
        if all(overload.unsupported for overload in self._overloads) and self._overloads:
            self._function(self._overloads[0], ())
        for key, _ in self._candidates(values):
            return self._function(*key)
        raise self._refusal(values)

    def _call(self, values: Values, failure: Undone | None = None) -> Any:
        result = dispatcher_of(self._chosen(values)).call(values, failure)
        with self._lock:
            self._fast_paths[:] = [
                a for each in self._functions.values() for a in dispatcher_of(each).cache.fast_paths
            ]
        return result

    def _inline(self, values: Values) -> Any:
        return dispatcher_of(self._chosen(values)).inline(values)

    def _graphs(self) -> list[Graph]:
        functions = list(self._functions.values())
        return [graph for each in functions for graph in dispatcher_of(each).graphs()]

    def _options(self) -> list[str]:
        numbered = enumerate(self._overloads, 1)
        return [f"  Option {number}: {self._name}({overload})" for number, overload in numbered]


copyreg.pickle(TensorFlowFunction, pickles.reduce)  # It unpickles as its base class.


def _example(size: int, shape: Sequence[int | None], dtype: Any) -> Any:
    return np.broadcast_to(blank(dtype), [size if each is None else each for each in shape])


def by_keywords(
    name: str,
    keywords: Sequence[str],
    defaults: Mapping[str, Any],
    make: Callable[..., Overload],
    origin: Origin,
) -> TensorFlowFunction:
    """A function with an input for each keyword, as a TensorFlow signature has.

    `make` is given a function from the specs of those inputs to `Overload.arguments`.
    """
    kinds = inspect.Parameter
    if all(each.isidentifier() and not keyword.iskeyword(each) for each in keywords):
        # As in TensorFlow, a lone input may also be given by position.
        kind = kinds.POSITIONAL_OR_KEYWORD if len(keywords) == 1 else kinds.KEYWORD_ONLY
        parameters = [
            kinds(each, kind, default=defaults.get(each, kinds.empty)) for each in keywords
        ]
    else:
        parameters = [kinds("inputs", kinds.VAR_KEYWORD)]
    signature = inspect.Signature(parameters)

    def arguments(specs: Sequence[PartialSpec]) -> Values:
        bound = signature.bind(**dict(zip(keywords, specs, strict=True)))
        return dict(bound.arguments)

    return TensorFlowFunction(name, signature, lambda: [make(arguments)], origin)
