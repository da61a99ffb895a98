"""Python's builtins on traced values. On other values each is Python's own."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.classify import PlainObject
from traceonce._frontend.control.values import BodyValue, is_data
from traceonce._frontend.python.calls import container_methods
from traceonce._frontend.python.calls.dispatch import BUILTINS, callee
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.containers.optionals import TracedOptional
from traceonce._frontend.python.containers.sequences import (
    TracedRange,
    as_vector,
    length_of,
    range_,
)
from traceonce._frontend.python.loops.unrolling import SHORT
from traceonce._frontend.python.operations import operators
from traceonce._frontend.python.operations.comparisons import equal, is_, ordered
from traceonce._frontend.python.operations.comprehensions import (
    consume_generator,
    list_comprehension,
    run_comprehension,
)
from traceonce._frontend.python.staging import choices
from traceonce._frontend.python.staging.branches import any_true, select, to_bool
from traceonce._frontend.python.staging.raising import note_raise
from traceonce._frontend.python.values import arrays, formatting, members, reading, union_types
from traceonce._frontend.tracer.protocols import Proxy, Stackable, snapshot
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    holds_tracer,
    node_of,
    wrap,
)
from traceonce._ir.ops.elementwise import where
from traceonce._numpy.composing import checked, max_size, min_size
from traceonce._numpy.values import cast, error

F = Callable[..., Any]

_EXACT_PASSES = 3


def _rule_for(builtin: Any) -> Callable[[F], F]:
    """Register a builtin's rule, which is used where an argument holds a traced value."""

    def register(implementation: F) -> F:
        def either(*args: Any, **kwargs: Any) -> Any:
            args = tuple(lists.current(snapshot(each)) for each in args)
            if builtin in (int, float) and (
                method := members.special_method(next(iter(args), 0), f"__{builtin.__name__}__")
            ):
                return method()
            if args and builtin not in (int, float) and (len(args) == 1 or builtin is sum):
                args = (reading.read_items(args[0]), *args[1:])
            items = args[0] if args and type(args[0]) in (list, tuple) else args
            has_objects = builtin in (min, max, sum, any, all) and any(
                map(operators.has_methods, items)
            )
            if builtin is not list and not has_objects and kwargs.get("key") is None:
                args = reading.read_all(args)
            if "key" in kwargs and kwargs["key"] is not None:
                kwargs["key"] = callee(kwargs["key"])
            is_lazy = builtin in (min, max, any, all, sorted) and bool(args)
            is_lazy = is_lazy and ("key" in kwargs or hasattr(type(args[0]), "__next__"))
            if is_lazy or has_objects or holds_tracer(args):
                return implementation(*args, **kwargs)
            result = builtin(*args, **kwargs)
            return arrays.note_result(result, [*items, *args]) if builtin is sum else result

        BUILTINS[builtin] = either
        return implementation

    return register


BUILTINS[range] = range_
BUILTINS[len] = length_of
BUILTINS[bool] = lambda value=False: to_bool(value)
for _builtin in (str, repr, format):
    BUILTINS[_builtin] = reading.reading_arguments(
        functools.partial(formatting.call_formatting, _builtin, is_message=False)
    )


def _kind_of_items(items: Any) -> Kind:
    if isinstance(items, lists.ListView):
        return items.table()[0].columns[0].aval.kind
    return Kind.PYTHON if isinstance(items, TracedRange | Proxy) else Kind.SCALAR


def _like_items(number: Any, items: Any) -> Any:
    return number.item() if _kind_of_items(items) is Kind.PYTHON else number


def _emit_item(emit: Any, item: Any) -> Any:
    return emit(item)


@_rule_for(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    if (vector := as_vector(items)) is None or not is_data(start):
        return consume_generator(builtins.sum, items, _emit_item, start)
    if _kind_of_items(items) is Kind.PYTHON:
        return (
            start + vector.sum().item()
            if vector.dtype.kind != "i"
            else consume_generator(builtins.sum, items, _emit_item, start)
        )
    return start + vector.sum(dtype=(start + vector.dtype.type(0)).dtype)


@_rule_for(math.prod)
def _prod(items: Any, *, start: Any = 1) -> Any:
    if (vector := as_vector(items)) is None or _kind_of_items(items) is Kind.PYTHON:
        return functools.reduce(operator.mul, items, start)
    return start * vector.prod(dtype=(start * vector.dtype.type(0)).dtype)


@_rule_for(math.fsum)
def _fsum(items: Any) -> Any:
    """Each pass takes off the leading bits, which add up exactly (Rump, Ogita and Oishi, 2008)."""
    values = items.stacked() if isinstance(items, Stackable) else items
    rest = (values if isinstance(values, Tracer) else np.stack(values)).astype(float)
    spare, total = np.frexp(length_of(rest) + 2.0)[1], 0.0
    for _ in range(_EXACT_PASSES):
        largest = np.abs(rest).max(initial=0)
        ceiling = np.ldexp(1.0, np.frexp(largest)[1] + spare)
        ceiling = np.where(np.isfinite(ceiling), ceiling, 0.0)
        leading = (ceiling + rest) - ceiling
        total, rest = total + leading.sum(), np.where(np.isfinite(rest), rest - leading, 0.0)
    return (total + rest.sum()).item()


def _search(builtin: F, reduction: F) -> None:
    @_rule_for(builtin)
    def search(items: Any) -> Any:
        if (vector := as_vector(items)) is not None:
            return reduction(vector).item()
        return consume_generator(builtin, items, _emit_item)


_search(any, np.any)
_search(all, np.all)


class _Best(PlainObject):
    """Keeps the best of the items that it is called with, and its key."""

    def __init__(self, is_better: str, key: F | None) -> None:
        self._is_better, self._key = is_better, key
        self.found: Any = None

    def __call__(self, item: Any) -> None:
        entry, found = (item if self._key is None else self._key(item), item), self.found
        best = found.value if isinstance(found, TracedOptional) else found
        is_first = is_(found, None)
        takes_over = any_true(is_first, lambda: ordered(self._is_better, entry[0], best[0]))
        self.found = select(takes_over, lambda: entry, lambda: best)


def _extreme(builtin: F, is_better: str, reduction: np.ufunc, of_sizes: F) -> None:
    message = f"{builtin.__name__}() arg is an empty sequence"

    def better(best: Any, item: Any) -> Any:
        if holds_tracer([best, item]) and best.__class__ is int and item.__class__ is int:
            return of_sizes(best, item)
        choice = to_bool(ordered(is_better, item, best))
        if type(choice) is bool or not (is_data(best) and is_data(item)) or np.ndim(item):
            return select(choice, lambda: item, lambda: best)
        aval = BodyValue.of(best).aval.promoted(BodyValue.of(item).aval)
        chosen = where(node_of(choice), cast(item, aval.dtype), cast(best, aval.dtype))
        return union_types.note_union(aval.wrap(chosen), map(union_types.types_of, (best, item)))

    def of_vector(vector: Any) -> Any:
        vector = checked(vector, length_of(vector) > 0, ValueError, message)
        # Nothing compares as better than a NaN, and a NaN as better than nothing.
        return reduction.reduce(np.where(vector != vector, vector[:1], vector))

    @_rule_for(builtin)
    def extreme(*args: Any, key: Any = None, **default: Any) -> Any:
        def if_empty() -> Any:
            if not default:
                raise note_raise(ValueError(message))
            return default["default"]

        items = args[0] if len(args) == 1 else args
        if key is None and (vector := as_vector(items)) is not None:
            is_filled = length_of(vector) > 0 if default else True
            return select(is_filled, lambda: _like_items(of_vector(vector), items), if_empty)
        if key is None and type(items) in (tuple, list) and items:
            return functools.reduce(better, items)
        run_comprehension(best := _Best(is_better, key), items, _emit_item)
        found = best.found.value if isinstance(best.found, TracedOptional) else best.found
        return select(is_(best.found, None), if_empty, lambda: found[1])


_extreme(max, "gt", np.maximum, max_size)
_extreme(min, "lt", np.minimum, min_size)


@_rule_for(list)
def _list(items: Any) -> Any:
    if isinstance(items, lists.ListView):
        return items.copy()
    if (vector := as_vector(items)) is None or (length_of(vector) <= SHORT) is True:
        return list(iter(items))  # Given the object, Python would ask for its length.
    return lists.TracedList(columns.of_rows(node_of(vector), _kind_of_items(items)), "a list")


@_rule_for(sorted)
def _sorted(items: Any, *, key: Any = None, reverse: Any = False) -> Any:
    items = items if isinstance(items, Stackable | Tracer | TracedRange) else list(items)
    keys = (
        items
        if key is None
        else lists.current(list_comprehension(items, lambda emit, x: emit(key(x))))
    )
    if type(keys) is list and holds_tracer(keys) and all(map(is_data, keys)):
        keys = lists.TracedList(lists.table_of(keys, "a list"), "a list")
    if (vector := as_vector(keys)) is None:
        pairs = sorted(
            zip(reading.read_all(keys), items, strict=True),
            key=operator.itemgetter(0),
            reverse=reverse,
        )
        return [item for _, item in pairs]
    message = "Python's order for NaN depends on where it lies. Use np.sort, which puts it last"
    vector, step = checked(vector, vector == vector, TraceError, message), -1 if reverse else 1
    if key is None:
        result = np.sort(vector)[::step]
        return lists.TracedList(columns.of_rows(node_of(result), _kind_of_items(keys)), "a list")
    # Equal keys keep their order, also in reverse.
    order = np.argsort(vector[::step], kind="stable")[::step]
    order = length_of(vector) - 1 - order if reverse else order
    source = lists.TracedList(
        lists.table_of(list_comprehension(items, _emit_item), "a list"), "a list"
    )
    return lists.current(list_comprehension(order, lambda emit, position: emit(source[position])))


def _sort(items: Any, **options: Any) -> None:
    if not holds_tracer(items) and "key" not in options:
        return list.sort(items, **options)
    result = BUILTINS[sorted](items, **options)
    if lists.is_traced(result):
        own = lists.current(items) if lists.is_traced(items) else lists.make_traced(items, "a list")
        own.become(result.table())
    else:
        items[:] = result
    return None


def _index(items: Any, value: Any, *bounds: Any) -> Any:
    items = lists.current(items)
    is_plain = type(items) is list
    if bounds or not is_data(value) or not holds_tracer([items, value]) or (is_plain and not items):
        return list(items).index(value, *bounds)
    if (vector := as_vector(lists.TracedList(lists.table_of(items, "a list"), "a list"))) is None:
        return list(items).index(value)
    found = np.any(is_equal := vector == value)
    return checked(np.append(is_equal, True).argmax(), found, ValueError, "not in list").item()


def _count(items: Any, value: Any) -> Any:
    if (vector := as_vector(items := lists.current(items))) is not None and is_data(value):
        return np.count_nonzero(vector == value).item()
    if not holds_tracer([items, value]):
        return items.count(value)
    return sum(each is value or to_bool(equal(each, value)) for each in items)


def _get(mapping: Any, key: Any, default: Any = None, /) -> Any:
    if choices.can_switch_on_key(key, mapping):
        return choices.switch_on_key(key, mapping, mapping.get, lambda: default)
    return (dict if isinstance(mapping, dict) else type(mapping)).get(mapping, key, default)


container_methods.RULES |= {
    list.sort: _sort,
    list.index: _index,
    list.count: _count,
    dict.get: _get,
}


def _as_operator(name: str, function: Any) -> None:
    """Register a function that does the same as an operator."""
    unary, binary = (functools.partial(each, name) for each in (operators.unary, operators.binary))
    BUILTINS[function] = lambda *args: binary(*args) if args[1:] else unary(*args)


_as_operator("abs", abs)
for _name in ["abs", "neg", "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]:
    _as_operator(_name, getattr(operator, _name))


def _scalar(value: Any) -> Any:
    if isinstance(value, Tracer) and node_of(value).rank:
        raise error(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    return value


@_rule_for(int)
def _int(value: Any, *base: Any) -> Any:
    if base or not isinstance(value, Tracer):
        return int(value, *base)
    return value if value.__class__ is int else _scalar(value).__trunc__()


@_rule_for(float)
def _float(value: Any) -> Any:
    if not isinstance(value, Tracer):
        return float(value)
    return wrap(cast(_scalar(value), np.dtype(float)), Kind.PYTHON)
