"""Elements: nests of NumPy values, in which an array of strings holds objects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from traceonce import ArgumentError
from traceonce.extend import as_argument, as_strings, tree_flatten, tree_unflatten

_PLAIN = frozenset({bytes, str})


def as_array(value: Any, name: str) -> np.ndarray:
    """An array of numbers or of string objects, which may share memory with the value."""
    if isinstance(value, bytes | str):
        return cast(np.ndarray, as_strings(value, name))
    try:
        array: np.ndarray = as_argument(np.asarray(as_argument(value, name)), name)
        if array.dtype.kind not in "OSUT":
            return array
        items = value if type(value) is list else array.tolist()
        return cast(np.ndarray, as_strings(items, name).reshape(array.shape))
    except ArgumentError:
        if isinstance(value, np.ndarray):
            raise
    except (TypeError, ValueError):
        pass
    raise ArgumentError(
        f"{name} must be an array of numbers or of strings, with rows of one length, "
        f"and is {value!r:.60}"
    )


def as_element(nest: Any, name: str) -> Any:
    """What a function gave, in NumPy's types. As in TensorFlow, a list becomes a tuple."""
    if isinstance(nest, np.number) or type(nest) in _PLAIN:
        return nest
    leaves, structure = tree_flatten(tuple(nest) if type(nest) is list else nest)
    arrays = map(as_array, leaves, structure.paths(name))
    return tree_unflatten(structure, (each if each.ndim else each[()] for each in arrays))


def as_arguments(element: Any) -> tuple[Any, ...]:
    return element if type(element) is tuple else (element,)


def type_of(leaf: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    return (np.dtype(object), ()) if type(leaf) in _PLAIN else (leaf.dtype, leaf.shape)


class Table:
    """A nest of arrays of one length. An element is a row of each, and is always a copy."""

    def __init__(self, nest: Any, name: str) -> None:
        leaves, self._structure = tree_flatten(nest, lambda part: type(part) is list)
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
        return tree_unflatten(self._structure, rows)

    def rows(self, positions: Sequence[int]) -> Any:
        index = np.array(positions, np.intp)
        return tree_unflatten(self._structure, (column[index] for column in self._columns))


def _column(value: Any, name: str) -> np.ndarray:
    array = as_array(value, name)
    if not array.ndim:
        raise ValueError(f"{name} is a scalar, but must be an array with an axis to slice")
    is_shared = isinstance(value, np.memmap) or not array.flags.writeable
    return array if is_shared or type(value) is list else array.copy()


def stack(elements: Sequence[Any]) -> Any:
    """One batch. Unlike `np.stack`, it refuses to promote."""
    rows, structures = zip(*map(tree_flatten, elements), strict=True)
    structure = structures[0]
    for row, other in zip(rows, structures, strict=True):
        if other != structure:  # A dict may be in another order.
            by_path = dict(zip(other.paths(), row, strict=True))
            if by_path.keys() != set(structure.paths()):
                raise ValueError(f"an element has the structure {other}, not {structure}")
            row[:] = map(by_path.get, structure.paths())
    columns = map(_stack_leaves, zip(*rows, strict=True), structure.paths("element"))
    return tree_unflatten(structure, columns)


def _stack_leaves(leaves: Sequence[Any], name: str) -> np.ndarray:
    (dtype, _), *others = types = list(dict.fromkeys(map(type_of, leaves)))
    if others:
        first, second = (
            f"{'string' if each.hasobject else each}{list(shape)}" for each, shape in types[:2]
        )
        raise ValueError(
            f"a batch needs elements of one dtype and shape, but {name} is {first} and then "
            f"{second}. Pad or cast them in a map"
        )
    return np.array(leaves, dtype)
