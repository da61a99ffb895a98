"""The table of converters. Each is a NumPy function whose signature describes a TensorFlow op.

Its positional parameters are the op's inputs, in the forms that their annotations from `values`
ask for. Its keyword-only parameters are the op's attributes, with TensorFlow's defaults, since a
saved graph leaves those out. It may also take `frame` and `node`.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow import host
from traceonce._io.tensorflow.arrays import is_traced, traced
from traceonce._io.tensorflow.values import (
    Reference,
    Sizes,
    could_be_sizes,
    elements_of,
    sizes,
    tensor_of,
    with_shape,
)

F = TypeVar("F", bound=Callable[..., Any])
Form = Callable[[Any], Any] | None
"""What turns a value into an argument. None is for a tensor."""


class _Input(NamedTuple):
    form: Form
    is_list: bool


@dataclass(frozen=True)
class Converter:
    op: str
    """The first of those that it converts."""
    function: Callable[..., Any]
    outputs: tuple[str, ...] = ()
    """The names of its results, if it has several. It then returns a tuple, with lists in it."""
    on_sizes: bool = False
    """Whether it can work on the object arrays of `Sizes`."""
    joins: bool = False
    """Whether it makes `Sizes` of any integers, since what it joins may be meant as a shape."""
    has_effect: bool = False
    on_host: Callable[..., Any] | None = None
    """If it is plain Python that needs the values of its inputs, what promises its results."""

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """The default of each keyword, or `inspect.Parameter.empty`."""
        parameters = inspect.signature(self.function).parameters.values()
        return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}

    @functools.cached_property
    def _inputs(self) -> list[_Input]:
        hints = typing.get_type_hints(self.function, include_extras=True)
        inputs = []
        for name in inspect.signature(self.function).parameters:
            if name not in self.attributes:
                is_list = typing.get_origin(hint := hints.get(name)) is list
                element = typing.get_args(hint)[0] if is_list else hint
                inputs.append(_Input(getattr(element, "__metadata__", [None])[0], is_list))
        return inputs

    def __call__(self, values: Sequence[Any], keywords: dict[str, Any]) -> Any:
        forms = self._forms(len(values))
        values = [
            tensor_of(value) if isinstance(value, Reference) and not form else value
            for value, form in zip(values, forms, strict=True)
        ]
        tensors = [value for value, form in zip(values, forms, strict=True) if not form]
        settings = [value for value, form in zip(values, forms, strict=True) if form]
        if self._keeps_sizes(tensors, settings):
            found = self.function(*self._arguments(values, elements_of), **keywords)
            as_sizes = functools.partial(sizes, dtype=tensors[0].dtype)
            return list(map(as_sizes, found)) if type(found) is list else as_sizes(found)
        if all(map(_is_constant, values)):
            return self.on_arrays(values, keywords)
        arguments = self._arguments(values, lambda value: traced(tensor_of(value)))
        if not self.on_host:
            return self.function(*arguments, **keywords)
        promised = self.on_host(*arguments, **(self.attributes | keywords))
        return host.call(self.op, list(map(tensor_of, values)), keywords, promised)

    def on_arrays(self, values: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return self.function(*self._arguments(values, tensor_of), **keywords)

    def grouped(self, found: Any) -> list[list[Any]]:
        """What it returned, as a list of values for each of the op's outputs."""
        groups = (x if type(x) is list else [x] for x in (found if self.outputs else [found]))
        return [list(map(with_shape, group)) for group in groups]

    def _forms(self, count: int) -> list[Form]:
        spare = count - sum(not each.is_list for each in self._inputs)
        forms = [each.form for each in self._inputs for _ in range(spare if each.is_list else 1)]
        if len(forms) != count:
            raise LoadError(f"the model is damaged: an op cannot take {count} inputs")
        return forms

    def _keeps_sizes(self, tensors: list[Any], settings: list[Any]) -> bool:
        if not (self.on_sizes or self.joins) or not all(map(could_be_sizes, tensors)):
            return False
        if self.joins and all(len(each.shape) < 2 for each in tensors) and is_traced(tensors):
            return True
        return any(isinstance(each, Sizes) for each in tensors) and all(map(_is_constant, settings))

    def _arguments(self, values: Sequence[Any], tensor: Callable[[Any], Any]) -> list[Any]:
        pairs = zip(values, self._forms(len(values)), strict=True)
        given: Iterator[Any] = ((form or tensor)(value) for value, form in pairs)
        spare = len(values) - len(self._inputs) + 1
        return [
            [next(given) for _ in range(spare)] if each.is_list else next(given)
            for each in self._inputs
        ]


def _is_constant(value: Any) -> bool:
    return not is_traced(value) and isinstance(value, np.ndarray | np.generic)


CONVERTERS: dict[str, Converter] = {}


def converts(
    ops: str,
    *,
    outputs: str = "",
    on_sizes: bool = False,
    joins: bool = False,
    has_effect: bool = False,
    on_host: Callable[..., Any] | None = None,
) -> Callable[[F], F]:
    """Register the converter of some ops. They and `outputs` are names with spaces between."""

    def register(function: F) -> F:
        converter = Converter(
            ops.split()[0], function, tuple(outputs.split()), on_sizes, joins, has_effect, on_host
        )
        CONVERTERS.update(dict.fromkeys(ops.split(), converter))
        return function

    return register
