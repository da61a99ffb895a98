"""The proxy for a sparse array or matrix, and how it is taken apart and made real."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from traceonce._frontend.capture.context import TraceMode, active_capture
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, view_of, wrap
from traceonce._frontend.tracer.views import ReadOnly

INDEX_NAMES = {
    "csr": ("indices", "indptr"),
    "csc": ("indices", "indptr"),
    "coo": ("row", "col"),
    "dia": (),
}
"""For each format, the vectors that say where its entries are. DIA has a tuple of offsets."""
CLASSES = tuple(f"{format}_{kind}" for format in INDEX_NAMES for kind in ("array", "matrix"))
MEMBERS: dict[str, Callable[[SparseMatrix], Any]] = {}
"""A getter for each public attribute and method."""
SETTERS: dict[str, Callable[[SparseMatrix, Any], None]] = {}


def scipy_sparse() -> Any:
    return importlib.import_module("scipy.sparse")


def unsupported(what: str) -> Exception:
    return refusal(f"{what} cannot be traced. Do it outside the function, and pass the result in")


def expect_no_region(what: str) -> None:
    """Python would go on with the object, and could tell it from the one that SciPy makes."""
    if (capture := active_capture()) and capture.mode is TraceMode.REGION:
        raise unsupported(f"handing {what} to code that runs as Python")


class _Unwritable(ReadOnly):
    def write(self, *_: Any) -> NoReturn:
        raise unsupported("writing to this array of a sparse matrix")


def unwritable(array: Any) -> Any:
    """A traced copy of an array, for where a write would have to reach the matrix."""
    return view_of(wrap(node_of(array), Kind.ARRAY), _Unwritable())


class Opaque(Proxy):
    """The base of the proxies that are no arrays. They refuse all that they do not define."""

    _has_labels = False
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(f"this use of a {self.__class__.__name__}")

    _array = _length = _for_callback = _refuse

    @staticmethod
    def _dispatch(function: Any, name: str, args: Any, kwargs: Any) -> Any:
        raise unsupported(f"{name} of a sparse matrix, or of what SciPy makes from one,")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy and Python probe for private protocols.
            raise AttributeError(name)
        raise unsupported(f"{self.__class__.__name__}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise unsupported(f"assigning to {self.__class__.__name__}.{name}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return self._refuse() if active_recording() else f"<traced {self.__class__.__name__}>"


for _special in (
    *("array", "getitem", "setitem", "iter", "len", "bool", "contains", "float", "int", "round"),
    *("str", "format", "reduce_ex", "eq", "ne", "lt", "le", "gt", "ge", "neg", "abs"),
    *(side + name for side in ("", "r") for name in ("add", "sub", "mul", "matmul", "truediv")),
    *("pow", "rpow"),
):
    setattr(Opaque, f"__{_special}__", Opaque._refuse)


class SparseMatrix(Opaque):
    """A sparse matrix whose class is called `name`. `index` is as in `INDEX_NAMES`.

    SciPy drops the zeros that sums, products and some conversions come upon. That would lose their
    derivatives and make sizes depend on values, so here they stay, and `is_kept` marks the rest.
    `is_ordered`, which may be traced, says that the entries are stored in the order of SciPy's.
    """

    def __init__(
        self,
        name: str,
        values: Any,
        index: tuple[Any, ...],
        shape: tuple[Any, Any],
        is_kept: Any = None,
        is_ordered: Any = True,
    ) -> None:
        self._name, self._values, self._index, self._shape = name, values, index, shape
        self._is_kept, self._is_ordered = is_kept, is_ordered
        self._owner: object = None
        """The scope in which the body made it, and may change it. None for any other matrix."""
        self._real: object = None
        """The real matrix with traced arrays that it stands for in one operation, if any."""

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(scipy_sparse(), self._name)

    @property
    def _format(self) -> str:
        return self._name[:3]

    def _named(self, format: str) -> str:
        """The name of its class's counterpart in another format."""
        return format + self._name[3:]

    def _with(self, **changes: Any) -> SparseMatrix:
        """A new matrix, which shares the arrays that are not given."""
        names = ("name", "values", "index", "shape", "is_kept", "is_ordered")
        return SparseMatrix(**{name: getattr(self, f"_{name}") for name in names} | changes)

    def _copy(self, **changes: Any) -> SparseMatrix:
        """A new matrix that shares nothing."""
        made = self._with(**changes)
        return made._with(values=made._values.copy(), index=tuple(map(copy.copy, made._index)))

    def __getattr__(self, name: str) -> Any:
        return MEMBERS[name](self) if name in MEMBERS else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        SETTERS[name](self, value) if name in SETTERS else super().__setattr__(name, value)

    def _stored(self) -> dict[str, Any]:
        index = dict(zip(INDEX_NAMES[self._format], self._index, strict=False))
        return {"data": self._values, **(index or {"offsets": self._index}), "shape": self._shape}

    def _parts(self) -> dict[Any, Any]:
        parts = {self._name: None, **self._stored()}
        parts |= {} if self._is_kept is None else {"is_kept": self._is_kept}
        return parts | ({} if self._is_ordered is True else {"is_ordered": self._is_ordered})

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        name = next(iter(parts))
        index = tuple(map(parts.get, INDEX_NAMES[name[:3]])) or parts["offsets"]
        extras = parts.get("is_kept"), parts.get("is_ordered", True)
        matrix = cls(name, parts["data"], index, parts["shape"], *extras)
        fits = getattr(parts["data"], "ndim", None) == (2 if matrix._format == "dia" else 1)
        return matrix if fits else matrix._plain()

    def _plain(self) -> Any:
        return {self._name: self._stored()}

    def _differentiable(self) -> Any:
        return _Values(_Pattern(self), self._values)

    @classmethod
    def _expect_box(cls) -> None:
        expect_no_region("a sparse matrix")

    def _kept_arrays(self) -> tuple[Any, tuple[Any, Any]]:
        """The values and the index, real or traced, without the entries that are not kept."""
        kept, (first, second) = self._is_kept, self._index
        if self._format == "coo":
            return self._values[kept], (first[kept], second[kept])
        counts = np.concatenate([np.zeros(1, np.int64), np.cumsum(kept)])
        return self._values[kept], (first[kept], counts[second].astype(second.dtype))

    def _box(self, given: Mapping[Any, Any]) -> Any:
        values, index, kept = self._values, self._index, self._is_kept
        if self._format == "dia":
            return self.__class__((values, index), shape=self._shape)
        if kept is not None and not kept.all():
            values, index = self._kept_arrays()
        # The constructor would go through the indices, and might change their dtype.
        real = self.__class__(self._shape)
        real.data = values
        if self._format == "coo":
            real.coords, real.has_canonical_format = index, False
        else:
            real.indices, real.indptr = index
        return real

    def _for_callback(self) -> Any:
        return self

    def _in_callback(self) -> Any:
        return self._box({})


class _Pattern:
    """A matrix as a key of a nest."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self.matrix = matrix._copy()

    def __str__(self) -> str:
        return self.matrix._name


class _Values(Opaque):
    """A matrix as a nest whose only leaf is its values. Filling that gives a matrix again."""

    def __init__(self, pattern: _Pattern, values: Any) -> None:
        self._pattern, self._values = pattern, values

    def _parts(self) -> dict[Any, Any]:
        return {self._pattern: None, "data": self._values}

    def _plain(self) -> Any:
        return self

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        matrix, values = next(iter(parts)).matrix, parts["data"]
        if getattr(values, "ndim", None) != matrix._values.ndim:
            return values
        return matrix._copy(values=values, is_kept=None)
