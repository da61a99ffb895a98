"""Makes proxies of real matrices, and registers the rules that take them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.deep_guards import guard_reachable
from traceonce._frontend.capture.slots import ObjectSlot
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import ARRAY_HOLDERS, Proxy, snapshot
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, node_of, refusal
from traceonce._ir.graph.node import current_trace
from traceonce._ir.graph.types import DTYPES
from traceonce._numpy import registry
from traceonce._numpy.values import as_array
from traceonce._scipy.sparse.matrix import (
    CLASSES,
    SparseMatrix,
    scipy_sparse,
    unsupported,
    unwritable,
)

F = TypeVar("F", bound=Callable[..., Any])
_REAL = frozenset(getattr(scipy_sparse(), name) for name in CLASSES)
_NUMBERS = frozenset(x for x in DTYPES.values() if x.kind in "iufc" and x != np.float16)


def expect_numbers(dtype: Any) -> None:
    if dtype not in _NUMBERS:
        raise unsupported(f"a sparse matrix of dtype {dtype}")


def attribute(owner: Any, name: str) -> Any:
    """An attribute of a real object, with a guard. A large or changing array is a traced input."""
    if (capture := active_capture()) is None:
        return vars(owner)[name]
    label = f"{capture.reads.label(owner)}.{name}"
    value = capture.reads.load(ObjectSlot(vars(owner), name, label))
    return capture.reads.items(value) if type(value) is tuple else value


def _unbox(real: Any, read: Callable[[Any, str], Any]) -> SparseMatrix | None:
    """None for a matrix that has no proxy, such as one of bools or one that is not 2-D."""
    name, own = type(real).__name__, vars(real)
    if type(real) not in _REAL or len(own["_shape"]) != 2 or not _is_vector(own["data"], name):
        return None
    if name.startswith("dia"):
        offsets = read(real, "offsets")
        if type(offsets) is Tracer:  # The trace is then made again, with constants.
            raise unsupported("a DIA matrix whose offsets change")
        index = tuple(offsets.tolist())
    else:
        names = ("coords",) if name.startswith("coo") else ("indices", "indptr")
        vectors = own["coords"] if name.startswith("coo") else map(own.get, names)
        if not all(_is_vector(x, "") and x.dtype in (np.int32, np.int64) for x in vectors):
            return None
        index = tuple(nests.flatten([read(real, each) for each in names])[0])
    return SparseMatrix(name, read(real, "data"), index, tuple(read(real, "_shape")))


def _is_vector(array: Any, name: str) -> bool:
    is_array = type(array) in (np.ndarray, Tracer) and array.dtype in _NUMBERS
    return is_array and array.ndim == (2 if name.startswith("dia") else 1)


def _argument(real: Any) -> SparseMatrix | None:
    return _unbox(real, lambda owner, name: vars(owner)[name])


def _captured(real: Any, *, if_lifted: bool = False) -> SparseMatrix | None:
    """The proxy for a matrix that the body has captured, or has made from constants."""
    if (matrix := _unbox(real, attribute)) is None:
        return None
    leaves, structure = nests.flatten(matrix)
    if if_lifted and Tracer not in map(type, leaves):
        return None
    traced = (unwritable(x) if type(x) is np.ndarray else x for x in leaves)
    proxy: SparseMatrix = nests.unflatten(structure, traced)
    proxy._real = real if holds_tracer(real) else None
    return proxy


def as_proxy(value: Any) -> Any:
    """A proxy for a real sparse matrix, and any other value as it is."""
    value = snapshot(value)
    if isinstance(value, Proxy | Tracer) or not scipy_sparse().issparse(value):
        return value
    if (matrix := _captured(value)) is None:
        raise refusal(
            f"this {type(value).__name__} of {value.dtype} cannot be traced. Only 2-D matrices of "
            "numbers in the CSR, CSC, COO and DIA formats can, so convert it first"
        )
    return matrix


def of_constant(real: Any) -> SparseMatrix:
    """A CSR proxy for any matrix that is a constant of the trace. Bools become integers."""
    csr = scipy_sparse().csr_array(real)
    values = as_array(csr.data.astype(np.uint8) if csr.dtype == bool else csr.data)
    expect_numbers(values.dtype)
    return SparseMatrix(
        "csr_array", values, (as_array(csr.indices), as_array(csr.indptr)), csr.shape
    )


def as_factor(value: Any) -> Any:
    """Like `as_proxy`, for a matrix that only multiplies dense ones, so that any format will do."""
    value = _proxy_if_any(snapshot(value))
    if isinstance(value, Proxy | Tracer) or not scipy_sparse().issparse(value):
        return value
    if value.ndim != 2 or holds_tracer(value):
        return as_proxy(value)
    if capture := active_capture():
        guard_reachable(capture, [value], frozenset())
    return of_constant(value)


def _proxy_if_any(value: Any) -> Any:
    matrix = _captured(value) if type(value) in _REAL else None
    return value if matrix is None else matrix


def as_result(value: Any, *operands: Any) -> Any:
    """The result of a rule. A new matrix may be changed in the scope that made it."""
    if type(value) is SparseMatrix and value._real is not None:
        return value._real
    if type(value) is SparseMatrix and not any(value is each for each in operands):
        expect_numbers(value._values.dtype)
        value._owner = current_trace().scope
    return value


def is_constant(nest: Any) -> bool:
    """Whether all of a nest, and of the real matrices in it, is the same in every call."""
    return not any(
        isinstance(x, Proxy) or (type(x) is Tracer and recording().evaluator.depends_on(node_of(x)))
        for x in _leaves(nest)
    )


def _leaves(nest: Any) -> Iterator[Any]:
    for leaf in nests.flatten(nest, lambda part: isinstance(part, Proxy))[0]:
        if type(leaf) in _REAL:
            yield from nests.flatten(vars(leaf))[0]
        else:
            yield snapshot(leaf)


def rule(*names: str) -> Callable[[F], F]:
    """Register the rule for some functions in `scipy.sparse`. Constants are left to SciPy."""

    def register(implementation: F) -> F:
        @functools.wraps(implementation)
        def traced(*args: Any, **kwargs: Any) -> Any:
            if is_constant((args, kwargs)):
                raise refusal(f"{names[0]} has nothing to trace")
            args, kwargs = tuple(map(as_proxy, args)), {k: as_proxy(x) for k, x in kwargs.items()}
            return as_result(registry.invoke(names[0], implementation, args, kwargs), *args)

        registry.TAKE_PROXIES.update((traced, implementation))
        registry.implements(*(f"scipy.sparse.{name}" for name in names))(traced)
        return implementation

    return register


for _class in _REAL:
    registry.UNBOXERS[_class] = registry.Unboxing(_argument, _captured)
    registry.PROXIES[_class] = _proxy_if_any
    ARRAY_HOLDERS.add(_class)
