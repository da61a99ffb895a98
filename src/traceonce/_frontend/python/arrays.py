"""Arrays that the body makes from constants.

Each is traced from the start, since a traced value may be written into it or any view of it later.
For a function that cannot be traced, one that is still constant is turned back into an ndarray.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.python.session import Keeper, is_constant, real
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, storage_of, wrap
from traceonce._graph.leaves import constant
from traceonce._graph.types import DTYPES

_SUPPORTED = frozenset(DTYPES.values())
_RETAINED = (
    "this writes to an array of which a library's object holds a plain copy, which would miss the "
    "write. Give the library a copy"
)


def _references(box: list[Any]) -> int:
    return sys.getrefcount(box[0])


def _references_to_base(array: Any) -> int:
    return sys.getrefcount(array.base)


_ALONE = _references([object()])
_BASE_ALONE = _references_to_base(np.zeros(1)[:])


def made(box: list[Any]) -> Any:
    """The value in the box. A new array comes back traced, and a constant number as itself."""
    kind = type(box[0])
    if kind is Tracer:
        value = box[0]
        is_number = kind_of(value) is not Kind.ARRAY and active_recording()
        return real(value, "") if is_number and is_constant(value) else value
    if kind is np.ndarray and active_recording() and _is_new(box):
        return _traced(box[0])
    is_own = kind in (tuple, list) and 0 < len(box[0]) <= 8 and _references(box) == _ALONE
    if is_own and any(type(part) is np.ndarray for part in box[0]):
        parts = [[part] for part in box.pop()]
        return kind(map(made, parts))
    return box[0]


def adopt_attributes(instance: Any) -> None:
    """For an object whose constructor could not be converted."""
    own = getattr(instance, "__dict__", {})
    for name in [name for name in own if type(own[name]) is np.ndarray]:
        box, own[name] = [own[name]], None
        own[name] = made(box)


def _is_new(box: list[Any]) -> bool:
    """Whether nothing else can reach an array's memory."""
    if _references(box) != _ALONE:
        return False
    array = box[0]
    if array.dtype not in _SUPPORTED or not array.flags.writeable:
        return False
    if array.base is None:
        return bool(array.flags.owndata)
    is_plain = type(array.base) is np.ndarray and array.base.flags.owndata and array.flags.forc
    return is_plain and _references_to_base(array) == _BASE_ALONE


def _traced(array: Any) -> Tracer:
    tracer = wrap(constant(array), Kind.ARRAY)
    storage_of(tracer).is_in_c_order = array.flags.c_contiguous
    return tracer


def are_constant(arguments: Any) -> bool:
    leaves = nests.flatten(arguments)[0]
    return all(is_constant(leaf) for leaf in leaves if isinstance(leaf, Tracer))


def call_on_constants(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a function on the values of constant arrays, and pass on what it writes to them."""
    leaves, structure = nests.flatten((args, kwargs))
    traced = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tracer)}
    boxes = {key: [real(leaf, "")] for key, leaf in traced.items()}
    args, kwargs = nests.unflatten(structure, (boxes.get(id(x), [x])[0] for x in leaves))
    result = function(*args, **kwargs)
    del args, kwargs
    for key, leaf in traced.items():
        if kind_of(leaf) is Kind.ARRAY:
            if constant(boxes[key][0]) is not constant(real(leaf, "")):
                leaf[...] = boxes[key][0]
            if result is boxes[key][0]:
                result = leaf
            elif _references(boxes[key]) != _ALONE:
                Keeper(_RETAINED).keep(leaf)
    return result
