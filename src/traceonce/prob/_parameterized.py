"""What distributions and bijectors share: parameters that broadcast to a batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from traceonce import Variable
from traceonce.extend import as_array, error
from traceonce.prob._maths import Shape, broadcast_shapes, split
from traceonce.prob._staging import operand

T = TypeVar("T")


@dataclasses.dataclass(init=False, repr=False, eq=False)
class Parameterized:
    """Being a dataclass, it is a nest: passed to a compiled function, its arrays are inputs.

    It keeps the very arrays and variables that it was given, and reads them when it is used.
    """

    # As a field, it would come before those of a subclass that is a dataclass.
    if TYPE_CHECKING:
        name: str | None
    name = None
    parameter_ndims: ClassVar[Mapping[str, int]] = {}
    """For a subclass: how many last axes of an attribute make one parameter, and are no batch."""
    _finds_parameters: ClassVar[bool] = False
    """Whether it is the user's own family, whose parameters are whatever arrays it keeps."""
    _is_inherited = False

    def _keep(self, **parameters: Any) -> None:
        """Store the parameters, which must fit together."""
        for key, value in parameters.items():
            is_array = not isinstance(value, Parameterized)
            setattr(self, key, operand(value, f"{key} of {self._label}") if is_array else value)
        for key, value, rank in self._parameters():
            if not isinstance(value, Parameterized) and np.ndim(value) < rank:
                axes = "an axis" if rank == 1 else f"{rank} axes"
                raise error(ValueError, f"{key} of {self._label} needs at least {axes}")
        try:
            self._batch_shape()
        except ValueError:
            shapes = ", ".join(f"{key} {_shape_of(value)}" for key, value, _ in self._parameters())
            message = f"the parameters of {self._label} do not broadcast together: {shapes}"
            raise error(ValueError, message) from None

    def _ranks(self) -> Mapping[str, int]:
        """For each parameter, how many of its last axes are not part of the batch.

        Of one that is itself a distribution or a bijector, only the batch axes count.
        """
        return {}

    def _parameters(self) -> Iterator[tuple[str, Any, int]]:
        for key, rank in self._ranks().items():
            if (value := vars(self).get(key)) is not None:
                is_raw = self._finds_parameters and not isinstance(value, Parameterized)
                yield key, operand(value, f"{key} of {self._label}") if is_raw else value, rank

    def _with_each(self, change: Callable[[Any, int], Any]) -> Self:
        return changed(self, **{key: change(x, rank) for key, x, rank in self._parameters()})

    def _batch_shape(self) -> Shape:
        shapes = (split(_shape_of(value), rank)[0] for _, value, rank in self._parameters())
        return broadcast_shapes(*shapes)

    def _float_dtype(self, *values: Any) -> np.dtype[Any]:
        """What it computes in. Integers and Python's numbers give way to any array of floats."""
        dtypes = [
            each.dtype
            for each in (*self._arrays(), *values)
            if each.__class__ not in (bool, int, float, complex) and each.dtype.kind == "f"
        ]
        return np.result_type(np.float32, *dtypes) if dtypes else np.dtype(np.float64)

    def _arrays(self) -> Iterator[Any]:
        for _, value, _ in self._parameters():
            yield from value._arrays() if isinstance(value, Parameterized) else [value]

    def _with_arrays(self, change: Callable[[Any], Any]) -> Self:
        def each(x: Any, _: int) -> Any:
            if isinstance(x, Parameterized):
                return x._with_arrays(change)
            is_index = self._finds_parameters and as_array(x).dtype.kind != "f"
            return as_array(x) if is_index else change(x)

        return self._with_each(each)

    def _traced(self, dtype: Any) -> Self:
        """A copy for formulas to work on: each parameter as it is now, traced, and of one dtype."""
        return self._with_arrays(lambda array: as_array(array).astype(dtype))

    def _at(self, value: Any) -> tuple[Self, Any]:
        """The traced copy and a value, in the dtype that they make together."""
        dtype = self._float_dtype(value)
        traced = self._traced(dtype)
        return traced, traced._cast(as_array(value), dtype)

    def _cast(self, value: Any, dtype: Any) -> Any:
        return value.astype(dtype)

    def _expanded(self, count: int, behind: int = 0) -> Self:
        """A copy with new batch axes of size 1, in front of the last `behind`."""

        def expanded(value: Any, rank: int) -> Any:
            if isinstance(value, Parameterized):
                return value._expanded(count, behind + rank)
            leading, last = split(np.shape(value), behind + rank)
            return np.reshape(value, (*leading, *[1] * count, *last)) if leading else value

        return self._with_each(expanded)

    def _called(self, name: str) -> Self:
        """A copy under this name, for messages."""
        copy = self._with_each(lambda x, _: x._called(name) if isinstance(x, Parameterized) else x)
        return changed(copy, name=name)

    @property
    def _family(self) -> object:
        """Equal for those that are likely to share traces."""
        return type(self)

    @property
    def _label(self) -> str:
        return type(self).__name__ + (f" {self.name!r}" if self.name else "")

    @property
    def _is_all_ours(self) -> bool:
        parts = (x for _, x, _ in self._parameters() if isinstance(x, Parameterized))
        return is_ours(type(self)) and all(part._is_all_ours for part in parts)

    def _lacks(self, method: str) -> Exception:
        advice = "" if is_ours(type(self)) else f". Define the method {method}()"
        return error(NotImplementedError, f"{self._label} has no formula for its {method}{advice}")

    @property
    def trainable_variables(self) -> list[Variable]:
        """The trainable variables among the parameters."""
        found = {id(each): each for each in self._arrays() if isinstance(each, Variable)}
        return [variable for variable in found.values() if variable.trainable]

    def __repr__(self) -> str:
        shown = [f"{key}={_brief(value)}" for key, value, _ in self._parameters()]
        shown += [f"name={self.name!r}"] * bool(self.name)
        return f"{type(self).__name__}({', '.join(shown)})"


def is_ours(cls: type) -> bool:
    return cls is object or cls.__module__.partition(".")[0] == __name__.partition(".")[0]


def given(**parameters: Any) -> dict[str, Any]:
    """Those of some optional parameters that are not None."""
    return {key: value for key, value in parameters.items() if value is not None}


def bound(value: Any, infinity: float) -> Any:
    """A bound, or None if it is plainly at that infinity."""
    return None if type(value) in (float, np.float64) and value == infinity else value


def one_of(family: str, **parameters: Any) -> dict[str, Any]:
    """Of two ways to give a parameter, the one that was used."""
    if len(chosen := given(**parameters)) != 1:
        raise error(ValueError, f"{family} takes exactly one of {' and '.join(parameters)}")
    return chosen


def changed(original: T, /, **attributes: Any) -> T:
    """A copy with other values for some attributes. No constructor runs."""
    copy = object.__new__(type(original))
    vars(copy).update(vars(original), **attributes)
    return copy


def _shape_of(value: Any) -> Shape:
    return value._batch_shape() if isinstance(value, Parameterized) else np.shape(value)


def _brief(value: Any) -> str:
    is_long = type(value) is np.ndarray and value.ndim
    return f"{value.dtype}{list(value.shape)}" if is_long else repr(value)
