"""The traced value, a mutable box around an immutable node, and how to read and write one.

Its operators and methods are rules like any other, which `_numpy` defines.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.tracer.diagnostics import Diagnostics
from traceonce._frontend.tracer.protocols import ARRAY_HOLDERS, BaseVariable, Proxy, Stackable
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.string_widths import StringWidth
from traceonce._frontend.tracer.view_updates import write_through
from traceonce._frontend.tracer.views import View, packed_strides
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.source_info import Origin, located, user_line
from traceonce._ir.graph.strings import holds_strings, is_string
from traceonce._ir.graph.types import BOOL, COMPLEX128, ELEMENTS, FLOAT64, INT64, STRING, DType
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import concatenate, reshape


class Kind(enum.Enum):
    """What a traced value stands for."""

    ARRAY = "array"
    SCALAR = "scalar"
    """A NumPy scalar, which is immutable."""
    PYTHON = "python"
    """A Python bool, int, float or complex, which is also weakly typed in promotion."""


PYTHON_DTYPES: dict[type, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_SUPPORTED = {dtype: dtype for dtype in ELEMENTS.values()}
FIXED_WIDTH = (
    "a trace does not keep the fixed width of an array of strings, such as 'U3', so it can neither "
    "write to one nor tell its dtype. Make it an array of objects first, with .astype(object)"
)


class Tracer:
    """An array or a number whose value is not known until the function runs.

    `isinstance` takes it for what it stands for, so test for a `Tracer` before any other type.
    """

    __slots__ = ("__weakref__", "_kind", "_nodes", "_parent", "_storage", "_view")

    def __init__(self, storage: Storage, kind: Kind) -> None:
        self._storage, self._kind = storage, kind
        self._parent: Tracer | None = None
        self._view: View
        self._nodes: dict[Node, Node]
        """A view's cache: its own node for each node that the storage has held."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if self._kind is Kind.ARRAY:
            return np.ndarray
        dtype = self._storage.node.dtype
        if dtype.hasobject:
            return np.bytes_
        return _PYTHON_TYPES[dtype.kind] if self._kind is Kind.PYTHON else dtype.type

    def __repr__(self) -> str:
        node = self._storage.node if self._parent is None else next(iter(self._nodes.values()))
        shape = ", ".join(str(size) if isinstance(size, int) else "?" for size in node.shape)
        is_array = self._kind is Kind.ARRAY
        name = "string" if node.is_string else node.dtype if is_array else self.__class__.__name__
        return f"<traced {name}[{shape}]>" if is_array else f"<traced {name}>"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def wrap(node: Node, kind: Kind) -> Tracer:
    """A new tracer for a node, which shares memory with no other."""
    return Tracer(Storage(node), kind)


def view_of(parent: Tracer, view: View) -> Tracer:
    """An array that sees the writes to `parent`, and passes its own writes on."""
    storage = parent._storage
    tracer = Tracer(storage, Kind.ARRAY)
    tracer._parent, tracer._view = parent, view
    tracer._nodes = {storage.node: view.read(node_of(parent))}
    storage.views.append(weakref.ref(tracer))
    return tracer


def become_view(tracer: Tracer, change: Callable[[Tracer], Tracer]) -> None:
    """Turn an array into a view of what it was, as assigning to its `shape` does."""
    storage = tracer._storage
    if storage.scope is not current_trace().scope:
        raise refusal("this changes an array's shape in a traced branch or loop. Use reshape")
    earlier = Tracer(storage, tracer._kind)
    if tracer._parent is not None:
        earlier._parent, earlier._view, earlier._nodes = tracer._parent, tracer._view, tracer._nodes
    view = change(earlier)
    if view._storage is not storage:
        raise refusal("this changes the shape of an array that may not be contiguous. Use reshape")
    for each in [reference() for reference in storage.views]:
        if each is not None and each._parent is tracer:
            each._parent = earlier
    storage.views += weakref.ref(earlier), weakref.ref(tracer)
    if view is not earlier:
        tracer._parent, tracer._view, tracer._nodes = view._parent, view._view, view._nodes


def is_view(tracer: Tracer) -> bool:
    return tracer._parent is not None


def views_between(tracer: Tracer, ancestor: Tracer | None = None) -> list[View] | None:
    """The chain of views from a tracer's base, or from `ancestor`. None if that is no ancestor."""
    views = []
    while tracer is not ancestor and tracer._parent is not None:
        views.append(tracer._view)
        tracer = tracer._parent
    return views[::-1] if ancestor is None or tracer is ancestor else None


def storage_of(tracer: Tracer) -> Storage:
    return tracer._storage


def own_dtype(tracer: Tracer) -> DType:
    """A traced value's dtype, which for a view need not be that of its storage."""
    node = tracer._storage.node if tracer._parent is None else next(iter(tracer._nodes.values()))
    return node.dtype


def kind_of(value: Any) -> Kind:
    """Whether a value, traced or real, is an array, a NumPy scalar or a Python number."""
    if isinstance(value, Tracer):
        return value._kind
    if isinstance(value, np.generic | bytes | str):
        return Kind.SCALAR
    return Kind.PYTHON if isinstance(value, int | float | complex) else Kind.ARRAY


def node_of(value: Any) -> Node:
    """The current contents of a traced value, or of anything that `np.asarray` accepts."""
    if isinstance(value, Tracer):
        return value._storage.node if value._parent is None else _read_view(value)
    if isinstance(value, BaseVariable):
        return recording().variables.read(value)
    if type(value) in PYTHON_DTYPES:
        return constant(value, PYTHON_DTYPES[type(value)])
    if isinstance(value, Stackable):
        return node_of(value.stacked())
    if isinstance(value, Proxy):
        return node_of(value._array())
    if isinstance(value, list | tuple) and holds_tracer(value):
        return _stack([exact_node_of(item) for item in value])
    if _has_own_arithmetic(value):
        raise refusal(f"a {type(value).__name__} cannot be traced. Use a plain ndarray")
    array = np.asarray(value)
    if holds_strings(array):
        return _constant_strings(array)
    if array.dtype.hasobject:
        raise refusal("an array of dtype object can be traced only if it holds strings")
    return constant(array, supported_dtype(array.dtype))


def _has_own_arithmetic(value: Any) -> bool:
    # Naming `np.ma` imports it, so that waits for a subclass.
    is_subclass = type(value) is not np.ndarray and isinstance(value, np.ndarray)
    return is_subclass and isinstance(value, np.matrix | np.ma.MaskedArray)


def _constant_strings(array: Any) -> Node:
    recording().string_widths.add(node := constant(array, STRING), array.dtype)
    return node


def string_width_of(strings: Node) -> StringWidth:
    """The dtype that NumPy would give an array of strings."""
    return recording().string_widths.of(strings)


def exact_node_of(value: Any) -> Node:
    """Like `node_of`, except that a bytes keeps the trailing zeros that NumPy would drop."""
    return constant(value, STRING) if is_string(value) else node_of(value)


def is_string_scalar(value: Any) -> bool:
    """Whether a value is a traced bytes or str, and not an array of them."""
    return type(value) is Tracer and value.__class__ is np.bytes_


def rebind(tracer: Tracer, node: Node) -> None:
    """Replace a tracer's node by one of equal value. It does not count as a write."""
    if tracer._parent is None:
        tracer._storage.node = node
    else:
        tracer._nodes[tracer._storage.node] = node


def expect_no_fixed_width(tracer: Tracer) -> None:
    """Refuse or guard a use of strings that would tell a dtype such as "U3" from objects."""
    node = tracer._storage.node
    if node.is_string and (width := string_width_of(node)).least != STRING:
        if not width.parameters:
            raise refusal(FIXED_WIDTH)
        recording().observed.string_widths = True


def write(tracer: Tracer, node: Node) -> None:
    """Replace an array's contents with a node of the same type."""
    expect_no_fixed_width(tracer)
    views, parents, each = views_between(tracer) or [], [], tracer
    while each._parent is not None:
        each = each._parent
        parents.append(node_of(each))
    whole = write_through(views, parents[::-1], node)
    recording().writes.write(tracer._storage, whole)
    if views:
        tracer._nodes[whole] = node


def strides_of(tracer: Tracer) -> Shape | None:
    """The strides that the array would have in NumPy, in elements, or None if they are unknown."""
    recording().observed.strides = True
    node = tracer._storage.node
    if not tracer._storage.is_in_c_order:
        return None
    strides: Shape | None = packed_strides(node.shape)
    for view in views_between(tracer) or ():
        strides = None if strides is None else view.strides(node.shape, strides)
        node = view.read(node)
    return strides


def holds_tracer(value: Any) -> bool:
    """Whether a value is traced, or is a list or tuple with a traced value somewhere inside."""
    if isinstance(value, Tracer | Stackable | Proxy):
        return True
    if isinstance(value, BaseVariable):
        return active_recording() is not None
    if type(value) in ARRAY_HOLDERS:
        return holds_tracer(list(vars(value).values()))
    return isinstance(value, list | tuple) and any(map(holds_tracer, value))


def supported_dtype(dtype: Any) -> DType:
    """The graph's own dtype for anything that `np.dtype` accepts."""
    dtype = np.dtype(dtype)
    found = _SUPPORTED.get(dtype if dtype.isnative else dtype.newbyteorder())
    if found is None:
        raise refusal(
            f"values of dtype {dtype} cannot be traced. Use bools or numbers of the usual widths"
        )
    return found


def refusal(message: str, origin: Origin | None = None) -> Unsupported:
    """The error for something that cannot be traced, by default at the user's running line."""
    record = active_recording()
    return (record.diagnostics if record else Diagnostics()).refusal(message, origin)


def _read_view(tracer: Tracer) -> Node:
    """A view's node, recomputed from the nearest ancestor whose cached node is still valid."""
    contents = node = tracer._storage.node
    stale = []
    while tracer._parent is not None:
        known = tracer._nodes.get(contents)
        if known is not None and known.scope.is_visible:
            node = known
            break
        stale.append(tracer)
        tracer = tracer._parent
    for each in reversed(stale):
        node = each._nodes[contents] = each._view.read(node)
    return node


def _stack(nodes: list[Node]) -> Node:
    if len({node.rank for node in nodes}) > 1:
        message = "setting an array element with a sequence: the list has an inhomogeneous shape"
        raise ValueError(located(message, user_line()))
    dtype = np.result_type(*{node.dtype for node in nodes})
    return concatenate([reshape(convert(node, dtype), (1, *node.shape)) for node in nodes], 0)
