"""What a trace assumed about the objects outside it, as tests that a later call must pass."""

from __future__ import annotations

import contextlib
import keyword
import operator
import reprlib
import weakref
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from traceonce._frontend.capture.places import Place, Step, fixed
from traceonce._frontend.tracer.protocols import Holder
from traceonce._graph.types import Array

_ATOMS = frozenset({bool, int, float, complex, str, bytes, range, NoneType, EllipsisType})


class Read(NamedTuple):
    """In `test`, `{0}` is the value now, and `{1}` and so on are the operands.

    An operand that is a place stands for the value there. A test that raises has failed.
    """

    test: str
    operands: tuple[Any, ...] = ()
    shown: str = ""
    """The value when it was traced, for `explain`."""
    is_array: bool = False


Reads: TypeAlias = dict[Place, Read]
"""A place comes after its parent, and after any place among its operands."""

ANYTHING = Read("")
UNREPEATABLE = Read("False", shown="something that differs on every call")
UNSEEDED = {fixed(None, "a random generator without a seed"): UNREPEATABLE}


def is_atom(value: Any) -> bool:
    """Whether a value is immutable and leads nowhere."""
    if type(value) in (tuple, frozenset):
        return all(map(is_atom, value))
    if issubclass(type(value), np.generic):  # A traced scalar would pass `isinstance`.
        return not isinstance(value, np.void)
    return type(value) in _ATOMS or isinstance(value, np.dtype)


def same_value(first: Any, second: Any) -> bool:
    """Equality that tells 1 from True and 0.0 from -0.0, and finds NaN equal to itself."""
    if first is second:
        return True
    if type(first) is not type(second) or isinstance(first, Holder):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, float | complex | np.inexact | frozenset | range):
        return repr(first) == repr(second)
    equal = first == second
    return isinstance(equal, bool | np.bool_) and bool(equal)


def brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if is_atom(value):
        return reprlib.repr(value)
    name = getattr(value, "__qualname__", None) if callable(value) else None
    return name if isinstance(name, str) else f"a {type(value).__name__}"


def hold(value: Any) -> Callable[[], Any]:
    """A reference that lets the value die, if its type allows that."""
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value


def equal_to(value: Any) -> Read:
    return Read("{0} is {1} or {2}({0}, {1})", (value, same_value), brief(value))


def identical_to(value: Any) -> Read:
    return Read("{0} is {1}() is not None", (hold(value),), brief(value))


def same_as(place: Place, value: Any) -> Read:
    return Read("{0} is {1}", (place,), brief(value))


def of_type(value: Any, test: str = "True", *operands: Any) -> Read:
    """The type is operand 1, so those of the further `test` start at 2."""
    return Read(f"type({{0}}) is {{1}} and {test}", (type(value), *operands), brief(value))


def with_items(container: Any, view: Callable[[Any], Any]) -> Read:
    """The same atoms in the same order. Other items are left to places of their own."""
    items = tuple(view(container))
    atoms = [is_atom(item) for item in items]
    if not any(atoms):
        return of_type(container, "len({0}) == {2}", len(items))
    kept = tuple(item for item, flag in zip(items, atoms, strict=True) if flag)

    def test(now: Any) -> bool:
        found = (
            view(now) if whole else [x for x, flag in zip(view(now), atoms, strict=True) if flag]
        )
        return all(map(operator.is_, found, kept)) or same_value(tuple(found), kept)

    whole = all(atoms)
    return of_type(container, "len({0}) == {2} and {3}({0})", len(items), test)


class Contents:
    """An array's bits at one time."""

    def __init__(self, array: Array) -> None:
        self._dtype, self._shape, self._bits = array.dtype, array.shape, array.tobytes()
        self._is_numeric = array.dtype.kind in "biufc"
        # The bits of an object array are addresses, which must not be reused.
        self._objects = array.copy() if array.dtype.hasobject else None

    def __call__(self, value: Any) -> bool:
        array = value if isinstance(value, np.ndarray) else np.asarray(value)
        if array.shape != self._shape or array.dtype != self._dtype:
            return False
        if self._is_numeric and type(array) is np.ndarray and array.flags.c_contiguous:
            return self._bits.startswith(array)  # type: ignore[arg-type]  # This makes no copy.
        if self._bits == array.tobytes():
            return True
        # A DataFrame of mixed dtypes boxes its values anew each time.
        return self._objects is not None and all(map(same_value, array.flat, self._objects.flat))


def with_contents(value: Any) -> Read:
    array = value if isinstance(value, np.ndarray) else np.asarray(value)
    return of_type(value, "{2}({0})", Contents(array))._replace(is_array=array is value)


def source_of(
    reads: Reads, leaves: Sequence[str], name: Callable[[Any], str]
) -> dict[Place, tuple[str, str, str]]:
    """For each place a variable, the expression that it takes, and the test (or "") it must pass.

    `leaves` are expressions for the arguments, and `name` gives one for any object.
    """
    lines: dict[Place, tuple[str, str, str]] = {}
    for place, read in reads.items():
        variable = f"read{len(lines)}"
        if place.step is Step.ARGUMENT:
            expression = leaves[place.key]
        elif place.parent is None:
            expression = name(place.key.value)
        else:
            parent = lines[place.parent][0]
            if place.step is not Step.ATTRIBUTE:
                expression = place.step.value.format(parent=parent, key=name(place.key))
            elif place.key.isidentifier() and not keyword.iskeyword(place.key):
                expression = f"{parent}.{place.key}"
            else:
                expression = f"getattr({parent}, {place.key!r})"
        operands = (lines[x][0] if isinstance(x, Place) else name(x) for x in read.operands)
        lines[place] = variable, expression, read.test.format(variable, *operands)
    return lines


def evaluate(reads: Reads, leaves: Sequence[Any]) -> tuple[dict[Place, Any], list[Place]]:
    """The value now in each place that can be reached, and the outermost places that fail."""
    scope: dict[str, Any] = {}

    def name(value: Any) -> str:
        scope[key := f"object{len(scope)}"] = value
        return key

    values: dict[Place, Any] = {}
    failed: list[Place] = []
    passed: set[Place | None] = {None}
    lines = source_of(reads, [name(leaf) for leaf in leaves], name)
    for place, (variable, expression, test) in lines.items():
        if place.parent in passed:
            with contextlib.suppress(Exception):
                values[place] = scope[variable] = eval(expression, scope)
                if not test or eval(test, scope):
                    passed.add(place)
            if place not in passed:
                failed.append(place)
    return values, failed
