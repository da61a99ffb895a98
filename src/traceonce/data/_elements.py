"""Elements: nests of NumPy values, in which an array of strings holds objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._errors import ArgumentError, TraceError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._function.leaves import accept
from traceonce._ir.graph.strings import as_strings, holds_strings, is_string
from traceonce._ir.graph.types import STRING, Array, DType, dtype_name

_PLAIN = frozenset({bytes, str})


def as_array(value: Any, name: str) -> Array:
    """It may share memory with `value`."""
    if is_string(value):
        return as_strings(value)
    try:
        array: Array = accept(np.asarray(accept(value, name)), name)
        return (
            as_strings(value if type(value) is list else array) if holds_strings(array) else array
        )
    except ArgumentError:
        if isinstance(value, np.ndarray):
            raise
    except (TraceError, ValueError):
        pass
    raise ArgumentError(
        f"{name} must be an array of numbers or of strings, with rows of one length, "
        f"and is {value!r:.60}"
    )


def as_element(nest: Any, name: str) -> Any:
    """What a function gave, in NumPy's types. As in TensorFlow, a list becomes a tuple."""
    if isinstance(nest, np.number) or type(nest) in _PLAIN:
        return nest
    leaves, structure = nests.flatten(tuple(nest) if type(nest) is list else nest)
    arrays = map(as_array, leaves, structure.paths(name))
    return nests.unflatten(structure, (each if each.ndim else each[()] for each in arrays))


def as_arguments(element: Any) -> tuple[Any, ...]:
    return element if type(element) is tuple else (element,)


def type_of(leaf: Any) -> tuple[DType, tuple[int, ...]]:
    return (STRING, ()) if type(leaf) in _PLAIN else (leaf.dtype, leaf.shape)


class Table:
    """A nest of arrays of one length. An element is a row of each, and is always a copy."""

    def __init__(self, nest: Any, name: str) -> None:
        leaves, self._structure = nests.flatten(nest, lambda part: type(part) is list)
        names = self._structure.paths(name)
        if not leaves:
            raise ValueError(f"{name} holds no array to slice")
        self._columns = list(map(_column, leaves, names))
        self.length = len(self._columns[0])
        for column, path in zip(self._columns, names, strict=True):
            if len(column) != self.length:
                raise ValueError(
                    f"leading sizes differ: {names[0]} has {self.length} rows, "
                    f"and {path} has {len(column)}"
                )

    def row(self, position: int) -> Any:
        rows = (x[position].copy() if x.ndim > 1 else x[position] for x in self._columns)
        return nests.unflatten(self._structure, rows)

    def rows(self, positions: Sequence[int]) -> Any:
        index = np.array(positions, np.intp)
        return nests.unflatten(self._structure, (column[index] for column in self._columns))


def _column(value: Any, name: str) -> Array:
    array = as_array(value, name)
    if not array.ndim:
        raise ValueError(f"{name} is a scalar, but must be an array with an axis to slice")
    is_shared = isinstance(value, np.memmap) or not array.flags.writeable
    return array if is_shared or type(value) is list else array.copy()


def stack(elements: Sequence[Any]) -> Any:
    """One batch. Unlike `np.stack`, it refuses to promote."""
    rows, structures = zip(*map(nests.flatten, elements), strict=True)
    structure: Structure = structures[0]
    for position, other in enumerate(structures):
        if other != structure:  # A dict may be in another order.
            rows[position][:] = nests.flatten_like(structure, elements[position], "an element")
    columns = map(_stack_leaves, zip(*rows, strict=True), structure.paths("element"))
    return nests.unflatten(structure, columns)


def _stack_leaves(leaves: Sequence[Any], name: str) -> Array:
    (dtype, _), *others = types = list(dict.fromkeys(map(type_of, leaves)))
    if others:
        first, second = (f"{dtype_name(each)}{list(shape)}" for each, shape in types[:2])
        raise ValueError(
            f"a batch needs elements of one dtype and shape, but {name} is {first} and then "
            f"{second}. Pad or cast them in a map"
        )
    return np.array(leaves, dtype)
