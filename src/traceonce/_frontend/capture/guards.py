"""Guards: what a trace assumed about the values at its sources, as tests for a later call."""

from __future__ import annotations

import array
import enum
import functools
import keyword
import marshal
import operator
import reprlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, cast

import numpy as np

from traceonce._frontend.capture.sources import Accessor, Source, constant
from traceonce._frontend.tracer.protocols import BaseDeviceArray, BaseVariable
from traceonce._ir.graph.types import Array

_ATOMS = frozenset({bool, int, float, complex, str, bytes, range, NoneType, EllipsisType})
_MARSHALLED = _ATOMS - {range}
_COMPARED_BY_REPR = (float, complex, np.inexact, frozenset, range, np.datetime64, np.timedelta64)
"""`==` misses a difference, such as the sign of a zero or a unit, that `repr` shows."""
_COMPARED_BY_EQUALITY = (int, str, bytes, bytearray, np.generic, np.dtype)


class Check(enum.Enum):
    """The kinds of guard, as Python code. `{0}` is the value now, and `{1}` on are the operands."""

    EQUAL = "{0} is {1} or same_value({0}, {1})"
    IS = "{0} is {1}"
    IS_NOT = "{0} is not {1}"
    IS_REFERENT = "{0} is {1}() is not None"
    DISTINCT = "are_distinct({all})"
    TYPE = "type({0}) is {1}"
    CODE = "type({0}) is {1} and {0}.__code__ is {2} and {0}.__globals__ is {3}"
    LENGTH = "len({0}) == {1}"
    KEYS = "same_items(tuple({0}), {1})"
    HAS = "{1} in {0}"
    LACKS = "{1} not in {0}"
    LACKS_ALL = "{0}.keys().isdisjoint({1})"
    CONTENTS = "{1}({0})"
    """The operand is a snapshot of an array."""
    WRITEABLE = "{0}.flags.writeable"
    ORDER = "{1}({0}) is {2}"
    """Whether an array is in C order."""
    HOLDS = "{1}({0})  # Any other predicate."
    NEVER = "False"


class Guard(NamedTuple):
    """A test of the value at a source, which a call must pass to use a trace.

    An operand that is a source stands for the value there. A test that raises has failed.
    """

    source: Source
    check: Check
    operands: tuple[Any, ...] = ()
    shown: str = ""
    """The value when it was traced, for `explain`."""
    subject: Source | None = None
    """For a test of whether `source` has some item, that item's source."""

    @property
    def label(self) -> str:
        return (self.subject or self.source).label

    @property
    def compares_sources(self) -> bool:
        return Source in map(type, self.operands)


def never(what: str) -> Guard:
    """A guard that always fails, so that its trace serves one call only."""
    return Guard(constant(None, what), Check.NEVER)


def identity(source: Source, value: Any) -> Guard:
    """A guard that a source holds this very object. The reference is weak if it can be."""
    if type(value).__weakrefoffset__:
        return Guard(source, Check.IS_REFERENT, (weakref.ref(value),), brief(value))
    return Guard(source, Check.IS, (value,), brief(value))


def is_atom(value: Any) -> bool:
    """Whether a value is immutable and refers to nothing mutable."""
    kind = type(value)
    if kind in _ATOMS:
        return True
    if kind in (tuple, frozenset):
        return all(map(is_atom, value))
    # A traced scalar would pass `isinstance`.
    return issubclass(kind, np.generic | np.dtype) and not issubclass(kind, np.void)


def is_literal(value: Any, depth: int = 8) -> bool:
    """Whether a value is made of nothing but Python's numbers, strings, tuples, lists and dicts."""
    kind = type(value)
    if kind not in (tuple, list, dict) or not depth:
        return kind in _MARSHALLED
    parts = [*value, *value.values()] if kind is dict else value
    return _MARSHALLED.issuperset(map(type, parts)) or all(is_literal(x, depth - 1) for x in parts)


def same_value(first: Any, second: Any) -> bool:
    """Equality that tells 1 from True and 0.0 from -0.0, and finds NaN equal to itself."""
    if first is second:
        return True
    if (kind := type(first)) is not type(second):
        return False
    if kind is int or kind is str:
        return first == second  # type: ignore[no-any-return]
    if isinstance(first, BaseVariable):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, _COMPARED_BY_REPR):
        return repr(first) == repr(second)
    if isinstance(first, array.array):
        return (first.typecode, first.tobytes()) == (second.typecode, second.tobytes())
    equal = first == second
    if not (isinstance(equal, bool | np.bool_) and equal):
        return False
    if isinstance(first, _COMPARED_BY_EQUALITY) or cast(Any, kind).__repr__ is object.__repr__:
        return True
    # One instant in two zones is equal, as is a decimal with more zeros. pandas prints no unit.
    has_same_unit = not hasattr(kind, "as_unit") or first.unit == second.unit
    return has_same_unit and repr(first) == repr(second)


def same_items(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """`same_value` for tuples, with a fast path for identical items."""
    are_identical = len(first) == len(second) and all(map(operator.is_, first, second))
    return are_identical or same_value(first, second)


def are_distinct(*values: Any) -> bool:
    return len(set(map(id, values))) == len(values)


def brief(value: Any) -> str:
    """A short description of a value, for `explain`."""
    if isinstance(value, np.ndarray) or issubclass(type(value), BaseDeviceArray):
        return f"{value.dtype}{list(value.shape)}"
    if is_atom(value):
        return reprlib.repr(value)
    name = getattr(value, "__qualname__", None) if callable(value) else None
    return name if isinstance(name, str) else f"a {type(value).__name__}"


def weak_reference(value: Any) -> Callable[[], Any]:
    """A weak reference, or else a strong one that is called in the same way."""
    return weakref.ref(value) if type(value).__weakrefoffset__ else lambda: value


class ValueSnapshot:
    """A predicate that is made from a value alone, and tests that another is like it."""

    def __init__(self, value: Any) -> None:
        raise NotImplementedError


class SameAtoms(ValueSnapshot):
    """Tests that a long container has the same atoms in the same places, whatever else it has."""

    def __init__(self, container: Any) -> None:
        items = _values(container)
        self._places = None if all(map(is_atom, items)) else list(map(is_atom, items))
        self._atoms = self._picked(items)

    def _picked(self, items: tuple[Any, ...]) -> tuple[Any, ...]:
        if self._places is None:
            return items
        return tuple(x for x, is_kept in zip(items, self._places, strict=True) if is_kept)

    def __call__(self, container: Any) -> bool:
        return same_items(self._picked(_values(container)), self._atoms)


def _values(container: Any) -> tuple[Any, ...]:
    return tuple(container.values() if hasattr(container, "values") else container)


class StillNone(set[str]):
    """Tests that these attributes in a `__dict__` are still None."""

    def __call__(self, own: dict[str, Any]) -> bool:
        return all(own[name] is None for name in self)


class SameLiteral(ValueSnapshot):
    """Tests that a nest which `is_literal` is the same to the last bit, at the speed of C."""

    _VERSION = 2
    """The last format whose bytes do not depend on which objects are shared."""

    def __init__(self, nest: Any) -> None:
        self._bytes = marshal.dumps(nest, self._VERSION)

    def __call__(self, nest: Any) -> bool:
        return marshal.dumps(nest, self._VERSION) == self._bytes


def decimal_context() -> Guard:
    """A guard on the running thread's decimal context, on which all their arithmetic depends."""
    import decimal

    def settings() -> tuple[Any, ...]:
        now = decimal.getcontext()
        return now.prec, now.rounding, now.Emin, now.Emax, now.capitals, now.clamp, {**now.traps}

    earlier = settings()
    source = constant(settings, "the decimal context")
    return Guard(source, Check.HOLDS, (lambda read: read() == earlier,))


class SameArray(ValueSnapshot):
    """A copy of an array's bits and layout. Calling it tests that an array is the same."""

    def __init__(self, value: Any) -> None:
        array = np.asarray(value)
        self._dtype, self._shape, self._bits = array.dtype, array.shape, array.tobytes()
        self._strides = array.strides
        self._is_numeric = array.dtype.kind in "biufc"
        # The bits of an object array are addresses, which must not be reused.
        self._objects = array.copy() if array.dtype.hasobject else None

    def __call__(self, value: Any) -> bool:
        array = value if type(value) is np.ndarray else np.asarray(value)
        if (
            array.shape != self._shape
            or array.strides != self._strides
            or array.dtype != self._dtype
        ):
            return False
        if self._is_numeric and array.flags.c_contiguous:
            return self._bits.startswith(array)  # type: ignore[arg-type]  # This makes no copy.
        if self._bits == array.tobytes():
            return True
        # A DataFrame of mixed dtypes boxes its values anew each time.
        return self._objects is not None and all(map(same_value, array.flat, self._objects.flat))

    def __fingerprint__(self) -> Any:
        contents = self._bits if self._objects is None else self._objects
        return self._dtype, self._shape, self._strides, contents

    def restore(self, array: Array) -> None:
        is_raw = self._objects is None
        earlier = np.ndarray(self._shape, self._dtype, self._bits) if is_raw else self._objects
        np.asarray(array)[...] = earlier  # A masked array would lose its mask.


GUARD_GLOBALS = {each.__name__: each for each in (same_value, same_items, are_distinct)}
"""The names that the code of a check may use."""


class GuardWriter:
    """Writes Python that loads sources and tests guards.

    `leaves` and `parameters` are expressions for the arguments. `name` gives one for any object,
    and `emit` takes each assignment, which comes before the first use of its variable.
    """

    def __init__(
        self,
        leaves: Sequence[str],
        parameters: Sequence[str],
        name: Callable[[Any], str],
        emit: Callable[[str], None],
    ) -> None:
        self._roots = {Accessor.LEAF: leaves, Accessor.PARAMETER: parameters}
        self._name, self._emit = name, emit
        self._variables: dict[Source, str] = {}

    def load(self, source: Source) -> str:
        """A variable that holds the value at a source."""
        accessor, key = source.accessor, source.key
        if accessor in self._roots:
            return self._roots[accessor][key]  # type: ignore[no-any-return]
        if accessor is Accessor.CONSTANT:
            return self._name(key)
        if source not in self._variables:
            parent = source.parent and self.load(source.parent)
            if accessor is Accessor.ATTRIBUTE and key.isidentifier() and not keyword.iskeyword(key):
                expression = f"{parent}.{key}"
            else:
                expression = accessor.value.format(parent=parent, key=self._name(key))
            self._emit(f"read{len(self._variables)} = {expression}")
            self._variables[source] = f"read{len(self._variables)}"
        return self._variables[source]

    def test(self, guard: Guard) -> str:
        """An expression for whether a guard holds."""
        operands = (self.load(x) if type(x) is Source else self._name(x) for x in guard.operands)
        values = [self.load(guard.source), *operands]
        return guard.check.value.partition("  #")[0].format(*values, all=", ".join(values))


class GuardEvaluator:
    """Evaluates guards one at a time, where no fast path has been written for them."""

    GONE: Any = object()

    def __init__(self, leaves: Iterable[Any], parameters: Iterable[Any]) -> None:
        self._roots = {Accessor.LEAF: list(leaves), Accessor.PARAMETER: list(parameters)}
        self._values: dict[Source, Any] = {}

    def value(self, source: Source) -> Any:
        """The value at a source, or `GONE`."""
        try:
            return self._load(source)
        except GUARD_ERRORS:
            return self.GONE

    def _load(self, source: Source) -> Any:
        if source.accessor in self._roots:
            return self._roots[source.accessor][source.key]
        if source not in self._values:
            parent = source.parent and self._load(source.parent)
            self._values[source] = _evaluator(source.accessor.value)(parent, source.key)
        return self._values[source]

    def failed(self, guards: Iterable[Guard]) -> list[Guard]:
        """The guards that fail, less those whose source lies behind one that has failed."""
        found: dict[Source, Guard] = {}
        for guard in guards:
            beyond = (each for each in guard.source.lineage() if each in found)
            if all(found[each].subject for each in beyond) and not self.holds(guard):
                found[guard.subject or guard.source] = guard
        return list(found.values())

    def holds(self, guard: Guard) -> bool:
        try:
            operands = (self._load(x) if type(x) is Source else x for x in guard.operands)
            return bool(_evaluator(guard.check.value)(self._load(guard.source), *operands))
        except GUARD_ERRORS:
            return False


@functools.cache
def _evaluator(template: str) -> Callable[..., Any]:
    """The code of a `Check` or an `Accessor`, as a function of what it refers to."""
    fields = [f"given[{position}]" for position in range(4)]
    code = template.format(*fields, all="*given", parent=fields[0], key=fields[1])
    function: Callable[..., Any] = eval(f"lambda *given: {code}", dict(GUARD_GLOBALS))
    return function


GUARD_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""What a guard raises if its source has gone or has another type. The guard has then failed."""
