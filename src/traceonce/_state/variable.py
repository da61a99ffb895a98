"""`Variable`: an array that keeps its value from one call to the next."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from traceonce._frontend.capture.context import assume
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, holds_tracer, node_of, wrap
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import DTYPES, Array
from traceonce._ir.ops.shaping import conform
from traceonce._state import call_log
from traceonce._state.array_box import ArrayBox, snapshots, written
from traceonce._state.device_storage import on_host
from traceonce._state.transactions import MovableVariable, Transaction, value_of
from traceonce._state.watched_array import apply


class Variable(ArrayBox, MovableVariable):
    """An array whose value can be replaced, in and outside `to.function`.

    It starts as a copy of `value`, and keeps that dtype and shape. Each use takes the value of
    that moment. Tapes and `Module.trainable_variables` go by `trainable`, which is never true
    of integers and bools.
    """

    __slots__ = ("_name", "_trainable", "_value")
    __hash__ = object.__hash__
    _unboxed_call = staticmethod(apply)

    def __init__(
        self,
        value: Any,
        trainable: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"the name of a variable is a string, not {name!r}")
        record, is_from_data = active_recording(), False
        if record and holds_tracer(value):
            value, is_from_data = record.variables.initial_value(node_of(value))
        self._value = _initial_array(snapshots(value), dtype)
        self._name, self.trainable = "Variable" if name is None else name, trainable
        if record:
            record.variables.add_created(self, is_from_data=is_from_data)

    @classmethod
    def _around(cls, array: Array, trainable: bool, name: str) -> Self:
        """A variable that takes ownership of an array in C order, without a copy."""
        variable = cls.__new__(cls)
        variable._value, variable._name, variable.trainable = array, name, trainable
        return variable

    @property
    def name(self) -> str:
        return self._name

    @property
    def trainable(self) -> bool:
        record = active_recording()
        if record and not ((slot := record.variables.find(self)) and slot.creation):
            same = functools.partial(_has_trainable, self._trainable)
            assume(self, f"{self._name}.trainable", same)
        return self._trainable

    @trainable.setter
    def trainable(self, flag: bool) -> None:
        self._trainable = bool(flag) and self.dtype.kind in "fc"

    def assign(self, value: Any) -> Self:
        """Replace the value with one of the same shape. No derivative passes through this."""
        value = snapshots(value)
        self._check_shape(node_of(value).shape if holds_tracer(value) else np.shape(value))
        value = self._operand(value, "assign")
        if isinstance(value, Tracer):
            what = f"the value assigned to {self._name} must have its shape"
            value = wrap(conform(node_of(value), self.shape, what), Kind.ARRAY)
        if record := active_recording():
            record.variables.assign(self, node_of(value))
        else:
            array = np.array(value, order="C")
            Transaction([self], [self]).run(lambda _: [array])
        return self

    def assign_add(self, delta: Any) -> Self:
        """Add to the value, with broadcasting. No other thread can come between the two steps."""
        self._update(operator.iadd, self._operand(delta, "add"))
        return self

    def assign_sub(self, delta: Any) -> Self:
        """Subtract from the value, as `assign_add` adds."""
        self._update(operator.isub, self._operand(delta, "subtract"))
        return self

    def _operand(self, value: Any, verb: str) -> Any:
        """`value` cast to the variable's dtype, by `same_kind` rules. `verb` is for the error."""
        is_python = value.__class__ in (bool, int, list, tuple)
        value = snapshots(value)
        array: Any = wrap(node_of(value), Kind.ARRAY) if holds_tracer(value) else np.asarray(value)
        is_integer = is_python and (not array.size or array.dtype.kind + self.dtype.kind == "iu")
        if not (is_integer or np.can_cast(array.dtype, self.dtype, "same_kind")):
            message = f"cannot {verb} a value of dtype {array.dtype}: {self._described}"
            raise TypeError(located(message, user_line()))
        if not isinstance(array, Tracer):
            return np.asarray(value if is_python else array, self.dtype)
        # Adding leaves a Python int to be checked against the dtype's range, as NumPy does.
        is_checked = isinstance(value, Tracer) and value.__class__ is int
        return value + self.dtype.type(0) if is_checked else array.astype(self.dtype)

    def _check_shape(self, shape: tuple[Any, ...]) -> None:
        shown = tuple(size if isinstance(size, int) else None for size in shape)
        pairs = zip(shown, self.shape, strict=False)
        if len(shape) != len(self.shape) or any(size not in (None, own) for size, own in pairs):
            message = f"cannot assign a value of shape {shown}: {self._described}"
            raise ValueError(located(message, user_line()))

    @property
    def _described(self) -> str:
        return f"the variable {self._name!r} has dtype {self.dtype} and shape {self.shape}"

    def _update(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        def changed(array: Any) -> list[Any]:
            keywords = {name: snapshots(value) for name, value in kwargs.items()}
            return [written(on_host(array), write, *map(snapshots, args), **keywords)]

        if record := active_recording():
            (new,) = changed(wrap(record.variables.contents(self), Kind.ARRAY))
            record.variables.assign(self, node_of(new))
        else:
            Transaction([self], [self]).run(changed)

    def _logged_value(self, array: Any = None) -> call_log.LoggedValue | None:
        logs = call_log.open_call_logs()
        if logs and (self._trainable or any(id(self) in log.watched_ids for log in logs)):
            return call_log.log_read(self, self._snapshot() if array is None else array)
        return None

    def __fingerprint__(self) -> Any:
        return self.dtype, self.shape, self._name, self._trainable

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (type(self), self._snapshot(), self._trainable, self._name)
        return _rebuild, arguments, getattr(self, "__dict__", None)

    def __repr__(self) -> str:
        flag = "" if self._trainable else ", trainable=False"
        return f"to.Variable({value_of(self)!r}{flag}, name={self._name!r})"


def _initial_array(value: Any, dtype: DTypeLike | None) -> Array:
    array = np.array(value, dtype, order="C")
    if array.dtype.name not in DTYPES:
        message = f"a variable holds one of {', '.join(DTYPES)}, not dtype {array.dtype}"
        raise TypeError(located(message, user_line()))
    return array.astype(DTYPES[array.dtype.name], copy=False)


def _has_trainable(flag: bool, variable: Variable) -> bool:
    return variable._trainable is flag


def _rebuild(kind: type[Variable], value: Any, trainable: bool, name: str) -> Variable:
    """Unpickle a variable, without the `__init__` of a subclass. Pickles name this function."""
    variable = kind.__new__(kind)
    Variable.__init__(variable, value, trainable, name)
    return variable
