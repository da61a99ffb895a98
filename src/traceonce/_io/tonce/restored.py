"""What `load` returns around the functions: modules, dicts and named signatures."""

from __future__ import annotations

from collections import OrderedDict
from inspect import BoundArguments
from typing import Any

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._function.compiled import export
from traceonce._function.loaded import LoadedFunction
from traceonce._function.traces import FunctionTrace, StaticLeaf
from traceonce._state.module import Module


class RestoredDict(dict[str, Any]):
    """A dict whose entries are attributes too. They win over methods such as `update`."""

    def __getattribute__(self, name: str) -> Any:
        if name in self and name != "signatures" and not name.startswith("__"):
            return self[name]
        return super().__getattribute__(name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]

    def __reduce__(self) -> tuple[Any, ...]:
        # By default pickle calls `self.items`, which may be an entry.
        return type(self), (), vars(self), None, iter(dict.items(self))


class Signature:
    """A named entry point of a saved object: it takes keywords, and returns a flat dict."""

    def __init__(self, function: LoadedFunction) -> None:
        self.function = function
        portable = export(function)
        self._parameters = portable.signature
        parameters = [
            each.replace(kind=max(each.kind, each.POSITIONAL_OR_KEYWORD))
            for each in portable.signature.parameters.values()
        ]
        self._by_keyword = portable.signature.replace(parameters=parameters)
        self._constants = _constants(portable.traces[0]) if len(portable.traces) == 1 else {}

    def __call__(self, /, *args: Any, **inputs: Any) -> dict[str, Any]:
        given = self._by_keyword.bind_partial(*args, **inputs).arguments
        bound = BoundArguments(self._parameters, OrderedDict(self._constants | given))
        result = self.function(*bound.args, **bound.kwargs)
        leaves, structure = nests.flatten(result)
        return dict(zip(output_names(structure), leaves, strict=True))

    def why_it_cannot_run(self) -> str | None:
        return self.function.why_it_cannot_run()

    def __repr__(self) -> str:
        return f"<signature {self._parameters}>"


class Signatures(dict[str, Signature]):
    """The `.signatures` of a loaded object."""

    def __missing__(self, name: str) -> Signature:
        raise KeyError(f"there is no signature {name!r}; the file has {list(self)}")


def output_names(structure: Structure) -> list[str]:
    """The keys under which a signature returns the leaves of its result."""
    if structure.keys and all(type(key) is str for key in structure.keys):
        pairs = zip(structure.keys, structure.children, strict=True)
        return [path for key, child in pairs for path in child.paths(key)]
    return [f"output_{position}" for position in range(len(structure.paths()))]


def _constants(trace: FunctionTrace) -> dict[str, Any]:
    """The arguments that can have only one value, so that a caller need not repeat them."""
    constants = {}
    patterns = iter(trace.patterns)
    for name, structure in zip(trace.structure.keys, trace.structure.children, strict=True):
        own = [next(patterns) for _ in structure.paths()]
        values = [pattern.value for pattern in own if isinstance(pattern, StaticLeaf)]
        if len(values) == len(own):
            constants[name] = nests.unflatten(structure, values)
    return constants


class RestoredModule(Module):
    """A module whose class is gone. It is callable if a `__call__` or a `call` was saved."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for name in ("__call__", "call"):
            if callable(function := vars(self).get(name)):
                return function(*args, **kwargs)
        raise TypeError(
            "this loaded module is not callable, since its __call__ was not a to.function that "
            "had been traced"
        )

    def __repr__(self) -> str:
        return f"<loaded module with {', '.join(vars(self)) or 'no attributes'}>"
