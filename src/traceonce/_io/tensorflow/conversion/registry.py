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
from typing import Any, NamedTuple, TypeVar

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion import host_calls
from traceonce._io.tensorflow.conversion.arrays import is_traced, traced
from traceonce._io.tensorflow.conversion.values import (
    ShapeTensor,
    VariableRef,
    could_be_shape_tensor,
    elements_of,
    shape_tensor,
    tensor_of,
    with_shape,
)
from traceonce._records import record

F = TypeVar("F", bound=Callable[..., Any])
Form = Callable[[Any], Any] | None
"""Turns the value on an edge into a converter's argument. None stands for a plain tensor."""


class _Input(NamedTuple):
    form: Form
    is_list: bool


@record
class OpConverter:
    """A converter function, and how to pass it an op's inputs and attributes."""

    op: str
    """The name of the op, or of the first if the function converts several."""
    function: Callable[..., Any]
    outputs: tuple[str, ...] = ()
    """The names of the op's results, if several. The function then returns a tuple of them."""
    on_shapes: bool = False
    """Whether the function also works on the object array in a `ShapeTensor`."""
    makes_shapes: bool = False
    """Whether joining traced integers gives a `ShapeTensor`, since they may be meant as a shape."""
    has_effect: bool = False
    on_host: Callable[..., Any] | None = None
    """For a function that needs real values: the rule that gives its `HostResult`s."""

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
            tensor_of(value) if isinstance(value, VariableRef) and not form else value
            for value, form in zip(values, forms, strict=True)
        ]
        tensors = [value for value, form in zip(values, forms, strict=True) if not form]
        settings = [value for value, form in zip(values, forms, strict=True) if form]
        if self._runs_on_shapes(tensors, settings):
            found = self.function(*self._arguments(values, elements_of), **keywords)
            as_shape = functools.partial(shape_tensor, dtype=tensors[0].dtype)
            return list(map(as_shape, found)) if type(found) is list else as_shape(found)
        if all(map(_is_constant, values)):
            return self.on_arrays(values, keywords)
        arguments = self._arguments(values, lambda value: traced(tensor_of(value)))
        if not self.on_host:
            return self.function(*arguments, **keywords)
        declared = self.on_host(*arguments, **(self.attributes | keywords))
        return host_calls.call(self.op, list(map(tensor_of, values)), keywords, declared)

    def on_arrays(self, values: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with np.errstate(all="ignore"):
            return self.function(*self._arguments(values, tensor_of), **keywords)

    def grouped(self, found: Any) -> list[list[Any]]:
        """The function's result, as a list of values for each of the op's outputs."""
        groups = (x if type(x) is list else [x] for x in (found if self.outputs else [found]))
        return [list(map(with_shape, group)) for group in groups]

    def _forms(self, count: int) -> list[Form]:
        spare = count - sum(not each.is_list for each in self._inputs)
        forms = [each.form for each in self._inputs for _ in range(spare if each.is_list else 1)]
        if len(forms) != count:
            raise LoadError(f"the model is damaged: an op cannot take {count} inputs")
        return forms

    def _runs_on_shapes(self, tensors: list[Any], settings: list[Any]) -> bool:
        if not (self.on_shapes or self.makes_shapes) or not all(
            map(could_be_shape_tensor, tensors)
        ):
            return False
        if (
            self.makes_shapes
            and all(len(each.shape) < 2 for each in tensors)
            and is_traced(tensors)
        ):
            return True
        return any(isinstance(each, ShapeTensor) for each in tensors) and all(
            map(_is_constant, settings)
        )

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


CONVERTERS: dict[str, OpConverter] = {}


def converts(
    ops: str,
    *,
    outputs: str = "",
    on_shapes: bool = False,
    makes_shapes: bool = False,
    has_effect: bool = False,
    on_host: Callable[..., Any] | None = None,
) -> Callable[[F], F]:
    """Register the converter of some ops. They and `outputs` are names with spaces between."""

    def register(function: F) -> F:
        converter = OpConverter(
            ops.split()[0],
            function,
            tuple(outputs.split()),
            on_shapes,
            makes_shapes,
            has_effect,
            on_host,
        )
        CONVERTERS.update(dict.fromkeys(ops.split(), converter))
        return function

    return register
