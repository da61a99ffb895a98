"""`LinearOperator`: anything that multiplies a vector."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import is_users_function
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.deep_guards import guard_reachable
from traceonce._frontend.tracer.recording import call_user
from traceonce._numpy import registry
from traceonce._numpy.composing import conformed, filled
from traceonce._numpy.values import as_array
from traceonce._scipy.sparse import arithmetic, formats
from traceonce._scipy.sparse.matrix import Opaque, SparseMatrix, unsupported
from traceonce._scipy.sparse.unboxing import as_factor, attribute, rule

Product = Callable[[Any], Any]


def _linalg() -> Any:
    return sys.modules["scipy.sparse.linalg"]


class Operator(Opaque):
    """The proxy for a `LinearOperator`. The traced values that it uses are in its functions."""

    def __init__(self, shape: Any, dtype: Any, forward: Product, adjoint: Product | None) -> None:
        if len(shape := tuple(shape)) != 2:
            raise unsupported("a LinearOperator that is not 2-D")
        self._shape, self._forward, self._adjoint = shape, forward, adjoint
        if dtype is None:  # SciPy too finds it by a product.
            dtype = self.matvec(filled(shape[1], 0, np.int8)).dtype
        self._dtype = np.dtype(dtype)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _linalg().LinearOperator

    def _parts(self) -> dict[Any, Any]:
        return {"shape": self._shape, self._dtype: (self._forward, self._adjoint)}

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        (_, shape), (dtype, products) = parts.items()
        return cls(shape, dtype, *products)

    def _plain(self) -> Any:
        return self

    @classmethod
    def _expect_box(cls) -> None:
        raise unsupported("returning a LinearOperator")

    @property
    def shape(self) -> Any:
        return self._shape

    @property
    def dtype(self) -> Any:
        return self._dtype

    def matvec(self, x: Any) -> Any:
        return _applied(self._forward, x, *self._shape)

    def rmatvec(self, x: Any) -> Any:
        if self._adjoint is None:
            raise unsupported("rmatvec of this LinearOperator")
        return _applied(self._adjoint, x, *self._shape[::-1])

    def adjoint(self) -> Operator:
        return Operator(self._shape[::-1], self._dtype, self.rmatvec, self.matvec)

    def transpose(self) -> Operator:
        products = map(conjugate_of, (self.rmatvec, self.matvec))
        return Operator(self._shape[::-1], self._dtype, *products)

    H, T = property(adjoint), property(transpose)

    def dot(self, x: Any) -> Any:
        return self.matvec(x)

    __matmul__ = __mul__ = __call__ = dot


def conjugate_of(product: Product) -> Product:
    """The map with the conjugate matrix. For a Hermitian one, that is its transpose."""
    return lambda vector: product(vector.conj()).conj()


def _applied(product: Product, x: Any, rows: Any, columns: Any) -> Any:
    if not isinstance(x, np.ndarray | list) or (x := as_array(x)).ndim != 1:
        raise unsupported("applying a LinearOperator to anything but a vector")
    made = call_user(product, conformed(x, (columns,), "dimension mismatch"))
    return as_array(made).reshape(rows).copy()


def as_operator(value: Any) -> Operator:
    """A matrix of any kind, or a real or traced `LinearOperator`."""
    if type(value := as_factor(value)) is Operator:
        return value
    if type(value) is SparseMatrix:
        matrix = formats.as_format(value, "csr") if value._format == "coo" else value
        return Operator(
            matrix._shape,
            matrix._values.dtype,
            lambda x: arithmetic.times_dense(matrix, x),
            lambda x: arithmetic.times_dense(formats.transposed(matrix), x.conj()).conj(),
        )
    if isinstance(value, np.ndarray) and (dense := as_array(value)).ndim == 2:
        return Operator(dense.shape, dense.dtype, lambda x: dense @ x, lambda x: x @ dense.conj())
    if isinstance(value, _linalg().LinearOperator):
        return _of_real(value)
    raise unsupported(f"a {value.__class__.__name__} as a linear operator")


def _of_real(real: Any) -> Operator:
    kind, base = type(real), _linalg().LinearOperator
    if kind is type(_linalg().aslinearoperator(np.zeros((1, 1)))):
        return as_operator(attribute(real, "A"))
    if kind is type(base((1, 1), np.copy, dtype=float).T):
        return as_operator(attribute(real, "A")).transpose()
    forward, adjoint = (
        next((name for name in vars(real) if name.endswith(f"__{each}_impl")), None)
        for each in ("matvec", "rmatvec")
    )
    is_subclass = is_users_function(kind._matvec) and kind.matvec is base.matvec
    if (forward is None and not is_subclass) or not {"shape", "dtype"} <= vars(real).keys():
        raise unsupported(f"a {kind.__name__} with traced values")
    shape, dtype = attribute(real, "shape"), attribute(real, "dtype")
    if forward is not None and not is_subclass:
        return Operator(
            shape, dtype, attribute(real, forward), adjoint and attribute(real, adjoint)
        )
    if capture := active_capture():  # Its class may be given another method.
        guard_reachable(capture, [kind], frozenset({"_matvec", "_rmatvec"}))
    has_adjoint = is_users_function(kind._rmatvec) and kind.rmatvec is base.rmatvec
    return Operator(shape, dtype, real._matvec, real._rmatvec if has_adjoint else None)


@registry.implements("scipy.sparse.linalg.LinearOperator")
@registry.higher_order
def _linear_operator(
    shape: Any,
    matvec: Any,
    rmatvec: Any = None,
    matmat: Any = None,
    dtype: Any = None,
    rmatmat: Any = None,
) -> Any:
    """The products with matrices go unused, since the proxy refuses those."""
    if matvec is None:
        raise unsupported("a LinearOperator with no matvec")
    return Operator(shape, dtype, matvec, rmatvec)


@rule("linalg.aslinearoperator")
def _aslinearoperator(A: Any) -> Any:
    return as_operator(A)


@rule(*(f"linalg.LinearOperator.{name}" for name in ("matvec", "dot", "__matmul__", "__mul__")))
def _matvec(self: Any, x: Any) -> Any:
    return as_operator(self).matvec(x)


@rule("linalg.LinearOperator.rmatvec")
def _rmatvec(self: Any, x: Any) -> Any:
    return as_operator(self).rmatvec(x)
