"""What lets a subclass of the user's, which overrides public methods, serve as one of our own.

Models and compound distributions call the private formulas. So for each public method that is
overridden, the subclass is given the formulas that call it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from traceonce.extend import as_array, depends_on, error, is_variable
from traceonce.prob._maths import Shape
from traceonce.prob._parameterized import Parameterized, changed, is_ours
from traceonce.prob._staging import operand

T = TypeVar("T", bound=Parameterized)
Formulas = Mapping[str, Callable[..., Any]]


if TYPE_CHECKING:
    assignable = property
else:

    class assignable(property):
        """A property that a subclass's constructor may assign. Its getter looks in `vars`."""

        def __set__(self, instance: Any, value: Any) -> None:
            vars(instance)[self.fget.__name__] = value


def overrides(cls: type, method: str) -> bool:
    """Whether the class has the user's version of a method."""
    owner = next((each for each in cls.__mro__ if method in vars(each)), None)
    return owner is not None and not is_ours(owner)


def adapt(cls: type[Parameterized], base: type, table: Mapping[str, Formulas]) -> None:
    """Give a new subclass of `base` the formulas that `table` lists for what it overrides."""
    if is_ours(cls):
        return
    for method, formulas in table.items():
        for name, formula in formulas.items() if overrides(cls, method) else ():
            if name not in vars(cls):
                setattr(cls, name, _unless_inherited(cls, name, formula))
    has_family = any(is_ours(each) and base in each.__mro__[1:] for each in cls.__mro__)
    cls._finds_parameters = not has_family and not overrides(cls, "_ranks")


def _unless_inherited(cls: Any, name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(formula)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_inherited:
            return getattr(super(cls, self), name)(*args, **kwargs)
        return formula(self, *args, **kwargs)

    return method


def as_called(owner: T, method: str) -> T:
    """The object for our version of a public method to work on.

    If the method is overridden, the override has called ours, and must not be called back.
    """
    is_overridden = not is_ours(type(owner)) and overrides(type(owner), method)
    return changed(owner, _is_inherited=True) if is_overridden else owner


def parameter_ranks(owner: Any, own: Mapping[str, int], event_ndims: int) -> Mapping[str, int]:
    """The ranks of a family's parameters, and of those that a subclass keeps as attributes."""
    ranks = {**own, **owner.parameter_ndims}
    states_batch = overrides(type(owner), "batch_shape") and not owner._is_inherited
    for key, value in vars(owner).items() if owner._finds_parameters else ():
        is_array = _is_array(value)
        if key in ranks or not (is_array or isinstance(value, Parameterized)):
            continue
        if not is_array:
            ranks[key] = max(event_ndims - value.event_ndims, 0) if key == "support" else 0
            continue
        ndim = np.ndim(operand(value, key))
        if states_batch:
            ranks[key] = max(ndim - len(owner.batch_shape), 0)
        elif 0 < event_ndims < ndim:
            raise error(
                ValueError,
                f"{key} of {owner._label} has {ndim} axes, which may be one parameter or "
                "a batch of them. Say in the class how many make one: "
                f"parameter_ndims = {{{key!r}: ...}}",
            )
        else:
            ranks[key] = min(ndim, event_ndims)
    return ranks


def _is_array(value: Any) -> bool:
    """Whether an attribute is a parameter. Ints and tuples are taken for settings."""
    if isinstance(value, Parameterized | np.bool_):
        return False
    if isinstance(value, list):
        return bool(value) and all(isinstance(item, int | float | np.number) for item in value)
    if isinstance(value, float) or is_variable(value):
        return True
    is_number = getattr(getattr(value, "dtype", None), "kind", "O") in "biuf"
    return is_number and not isinstance(value, int)


def for_each_event(result: Any, x: Any, events: Shape, what: str) -> Any:
    """What a method of the user's gave for `x`. A sum would be counted once for each event."""
    if result is None:
        raise error(TypeError, f"{what} returned None")
    result = as_array(result).astype(x.dtype)
    if result.ndim > len(events) or (result.ndim < len(events) and depends_on(result, x)):
        raise error(
            ValueError,
            f"{what} must give a number for each event, which is the shape {events} for a value of "
            f"shape {x.shape}, and gave {result.shape}. Either it sums or adds axes by mistake, or "
            "the class must say which axes make an event, and which of its arrays are no batch",
        )
    return result
