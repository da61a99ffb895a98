"""The operators, attributes and methods of a sparse matrix, under SciPy's names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.tracer import refusal
from traceonce._frontend.tracer.write_barriers import WriteBarrier
from traceonce._ir.graph.node import current_trace
from traceonce._numpy import registry
from traceonce._numpy.composing import conformed, filled
from traceonce._numpy.values import as_array, axis_of
from traceonce._scipy.sparse import arithmetic, formats, indexing
from traceonce._scipy.sparse.arithmetic import map_values
from traceonce._scipy.sparse.dense import dense_like, elements_of
from traceonce._scipy.sparse.matrix import (
    CLASSES,
    INDEX_NAMES,
    MEMBERS,
    SETTERS,
    SparseMatrix,
    scipy_sparse,
    unsupported,
    unwritable,
)
from traceonce._scipy.sparse.specimens import result_type, specimen
from traceonce._scipy.sparse.unboxing import as_factor, as_proxy, as_result, is_constant, rule

F = TypeVar("F", bound=Callable[..., Any])
_REARRANGED = (
    "this writes to the values of a sparse matrix after sort_indices, sum_duplicates or "
    "eliminate_zeros. Make a new matrix, as in A = A * 2"
)


def _method(*names: str) -> Callable[[F], F]:
    """Register a method, which refuses the arguments that it does not take."""

    def register(implementation: F) -> F:
        registry.TAKE_PROXIES.add(implementation)

        def call(self: SparseMatrix, /, *args: Any, **kwargs: Any) -> Any:
            what = f"{self._name}.{names[0]}"
            return as_result(registry.invoke(what, implementation, (self, *args), kwargs), self)

        def bound(name: str, self: SparseMatrix) -> Any:
            getattr(self.__class__, name)  # Not every class has every method.
            return functools.partial(call, self)

        for name in names:
            if name.startswith("__"):
                setattr(SparseMatrix, name, call)
            else:
                MEMBERS[name] = functools.partial(bound, name)
        return implementation

    return register


def _operand(value: Any) -> Any:
    """A sparse proxy, a traced array with axes, or a scalar as it is."""
    value = as_proxy(value)
    if type(value) is SparseMatrix or isinstance(value, int | float | complex | np.number):
        return value
    if isinstance(value, Proxy) or not isinstance(value, np.ndarray | list | tuple):
        raise unsupported(f"combining a sparse matrix and a {value.__class__.__name__}")
    return array if (array := as_array(value)).ndim else array[()]


def _is_dense(operand: Any) -> bool:
    return isinstance(operand, np.ndarray)


def _is_scalar(operand: Any) -> bool:
    return type(operand) is not SparseMatrix and not _is_dense(operand)


# Arithmetic.


def _sum_of(function: Any, self: SparseMatrix, other: Any, *, is_reflected: bool = False) -> Any:
    if type(other := _operand(other)) is SparseMatrix:
        return arithmetic.combine(function, *((other, self) if is_reflected else (self, other)))
    if _is_scalar(other):
        if type(other) not in (int, float) or other:
            raise unsupported("adding a number to a sparse matrix")
        return _negative(self) if is_reflected and function is operator.sub else self._copy()
    pair = formats.to_dense(self), np.broadcast_to(other, self._shape)
    return dense_like(self, function(*pair[:: -1 if is_reflected else 1]))


for _function in (operator.add, operator.sub):
    _method(f"__{_function.__name__}__")(functools.partial(_sum_of, _function))
    _method(f"__r{_function.__name__}__")(functools.partial(_sum_of, _function, is_reflected=True))


@_method("__neg__")
def _negative(self: SparseMatrix) -> Any:
    return map_values(operator.neg, self)


@_method("__abs__")
def _absolute(self: SparseMatrix) -> Any:
    return map_values(abs, formats.canonical(self))


@_method("multiply")
@rule(*(f"{name}.multiply" for name in CLASSES))
def _multiply(self: SparseMatrix, other: Any) -> Any:
    if type(other := _operand(elements_of(other))) is SparseMatrix:
        return arithmetic.combine(operator.mul, self, other)
    if _is_dense(other):
        return arithmetic.scale_entries(self, other)
    return map_values(lambda values: values * other, self)


@_method("__matmul__")
def matmul(self: SparseMatrix, other: Any) -> Any:
    if _is_scalar(other := _operand(other)):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    return (arithmetic.times_dense if _is_dense(other) else arithmetic.times_sparse)(self, other)


@_method("__rmatmul__")
def _reflected_matmul(self: SparseMatrix, other: Any) -> Any:
    if type(other := _operand(other)) is SparseMatrix:
        return arithmetic.times_sparse(other, self)
    return matmul(formats.transposed(self), other.T if _is_dense(other) else other).T


@_method("dot")
def _dot(self: SparseMatrix, other: Any) -> Any:
    return (_multiply if np.isscalar(other) else matmul)(self, other)


def _define_product(name: str, implementation: Callable[..., Any]) -> None:
    """A method that all classes inherit. Any real matrix can multiply a dense one of floats."""

    def product(self: Any, other: Any) -> Any:
        if is_constant((self, other)):
            raise refusal(f"{name} has nothing to trace")
        is_factor = _is_dense(other := _operand(other)) and other.dtype.kind in "fc"
        return as_result(implementation((as_factor if is_factor else as_proxy)(self), other))

    registry.TAKE_PROXIES.add(product)
    registry.implements(f"scipy.sparse.csr_array.{name}")(product)


_define_product("__matmul__", matmul)
_define_product("__rmatmul__", _reflected_matmul)
_define_product("dot", _dot)


@_method("__mul__")
def _times(self: SparseMatrix, other: Any) -> Any:
    is_product = self._name.endswith("matrix") and not _is_scalar(_operand(other))
    return (matmul if is_product else _multiply)(self, other)


@_method("__rmul__")
def _reflected_times(self: SparseMatrix, other: Any) -> Any:
    if type(other := _operand(other)) is SparseMatrix:
        return _times(other, self)
    is_product = self._name.endswith("matrix") and _is_dense(other)
    return (_reflected_matmul if is_product else _multiply)(self, other)


@_method("__truediv__")
def _divide(self: SparseMatrix, other: Any) -> Any:
    if type(other := _operand(elements_of(other))) is SparseMatrix:
        raise unsupported("dividing by a sparse matrix")
    if _is_dense(other):
        return arithmetic.scale_entries(self, 1 / other)
    dtype = result_type(operator.truediv, self, other).dtype
    return _multiply(_astype(self, dtype, copy=False), 1 / other)


def _scale_in_place(self: SparseMatrix, other: Any) -> Any:
    if not _is_scalar(other := _operand(other)):
        return NotImplemented
    if self._is_kept is None:
        self._values *= other
    else:
        self._values[...] = arithmetic.unless_dropped(self._values * other, self._is_kept)
    return self


@_method("__itruediv__")
def _divide_in_place(self: SparseMatrix, other: Any) -> Any:
    return _scale_in_place(self, 1.0 / other) if _is_scalar(_operand(other)) else NotImplemented


_method("__imul__")(_scale_in_place)


@rule("csr_array.__iadd__", "csr_array.__isub__")
def _never_in_place(self: SparseMatrix, other: Any) -> Any:
    return NotImplemented


@_method("power")
def _power(self: SparseMatrix, n: Any) -> Any:
    if type(n) not in (int, float) or not n > 0:
        raise unsupported("a power of a sparse matrix that is not a positive constant")
    return map_values(lambda values: values**n, formats.canonical(self))


@_method("__pow__")
def _elementwise_power(self: SparseMatrix, n: Any) -> Any:
    if self._name.endswith("matrix"):
        raise unsupported("a matrix power")
    return _power(self, n)


@_method("conj", "conjugate")
def _conjugate(self: SparseMatrix, copy: Any = True) -> Any:
    return map_values(np.conjugate, self) if copy or self._values.dtype.kind == "c" else self


@_method("sum")
def _sum(self: SparseMatrix, axis: Any = None) -> Any:
    dtype = specimen(self).sum(axis=axis).dtype
    if axis is None:
        return formats.entries_of(self).values.sum(dtype=dtype)
    if type(axis) is not int:
        raise unsupported("a sum of a sparse matrix over a tuple of axes")
    axis = axis_of(axis, 2)
    ones = filled(self._shape[axis], 1, dtype)
    totals = arithmetic.times_dense(self if axis else formats.transposed(self), ones)
    return dense_like(self, np.expand_dims(totals, axis)) if "matrix" in self._name else totals


@_method("mean")
def _mean(self: SparseMatrix, axis: Any = None) -> Any:
    if axis is not None and type(axis) is not int:
        raise unsupported("a mean of a sparse matrix over a tuple of axes")
    count = self._shape[0] * self._shape[1] if axis is None else self._shape[axis_of(axis, 2)]
    return _sum(_multiply(self, 1.0 / count), axis)


@_method("trace")
def _trace(self: SparseMatrix, offset: Any = 0) -> Any:
    return formats.diagonal(self, offset).sum()


@rule("linalg.norm")
def _norm(x: SparseMatrix, ord: Any = None, axis: Any = None) -> Any:
    if (
        type(x) is not SparseMatrix
        or x._format == "dia"
        or ord not in (None, "fro")
        or axis is not None
    ):
        raise unsupported("this norm of a sparse matrix")
    return np.linalg.norm(formats.canonical(formats.as_format(x, "csr"))._values)


_method("diagonal")(formats.diagonal)
_method("__getitem__")(indexing.get_item)


# Conversions.


@_method("asformat")
def _asformat(self: SparseMatrix, format: Any, copy: Any = False) -> Any:
    converted = formats.as_format(self, format)
    return converted._copy() if copy else converted


def _define_conversion(format: str) -> None:
    @_method(f"to{format}")
    def convert(self: SparseMatrix, copy: Any = None) -> Any:
        # SciPy's default for CSR and CSC to COO is a copy.
        is_default = copy is None and format == "coo" and self._format != "coo"
        return _asformat(self, format, copy or is_default)


for _format in INDEX_NAMES:
    _define_conversion(_format)
_method("toarray")(formats.to_dense)
_method("todense")(lambda self: dense_like(self, formats.to_dense(self)))
_method("copy")(lambda self: self._copy())


@_method("transpose")
def _transpose(self: SparseMatrix, axes: Any = None, copy: Any = False) -> Any:
    if axes not in (None, (1, 0)):
        raise unsupported("transposing a sparse matrix by these axes")
    return formats.transposed(self._copy() if copy else self)


@_method("astype")
def _astype(self: SparseMatrix, dtype: Any, *, copy: Any = True) -> Any:
    if np.dtype(dtype) == self._values.dtype:
        return self._copy() if copy else self
    return formats.canonical(self._copy(values=self._values.astype(dtype)))


# Changes in place.


def _become(self: SparseMatrix, other: SparseMatrix) -> None:
    if self._owner is not current_trace().scope:
        raise unsupported("changing a sparse matrix that was not made in the same block")
    vars(self).update(vars(other), _owner=self._owner)


def _rearrange(self: SparseMatrix, other: SparseMatrix) -> None:
    """SciPy moves the values within their array, so a later write would reach all that share it."""
    barrier = WriteBarrier(_REARRANGED)
    barrier.protect(self._values)
    _become(self, other._with(values=barrier.protect(other._values)))


@_method("sum_duplicates")
def _sum_duplicates(self: SparseMatrix) -> None:
    _rearrange(self, formats.canonical(self))


@_method("sorted_indices")
def _sorted_indices(self: SparseMatrix) -> Any:
    entries = formats.entries_of(self)
    return formats.compress(entries, self._shape, formats.own_type(self), merges=False)


@_method("sort_indices")
def _sort_indices(self: SparseMatrix) -> None:
    _rearrange(self, _sorted_indices(self))


@_method("eliminate_zeros")
def _eliminate_zeros(self: SparseMatrix) -> None:
    _rearrange(self, self._with(is_kept=self._values != 0))


def _set_data(self: SparseMatrix, values: Any) -> None:
    if values is not self._values:  # As it is after `A.data *= 2`.
        stored, values = formats.without_dropped(self), as_array(values)
        if values.shape != stored._values.shape:
            values = conformed(
                values, stored._values.shape, "data must have a value for each index"
            )
        _become(self, stored._with(values=values))


SETTERS["data"] = _set_data


# Attributes.


def _data(self: SparseMatrix) -> Any:
    is_exact = self._is_kept is None and self._is_ordered is True
    return self._values if is_exact else unwritable(formats.without_dropped(self)._values)


def _index_vector(name: str, self: SparseMatrix) -> Any:
    if name not in INDEX_NAMES[self._format]:
        raise AttributeError(f"'{self._name}' object has no attribute '{name}'")
    stored = formats.without_dropped(self._with(is_ordered=True) if name == "indptr" else self)
    return unwritable(stored._index[INDEX_NAMES[self._format].index(name)])


def _count(self: SparseMatrix) -> Any:
    if self._format == "dia":
        stored = formats.without_dropped(self)
        # SciPy 1.16 also counts the part of a diagonal that `data` is too narrow for.
        if self.__class__((np.ones((1, 1)), [0]), shape=(2, 2)).nnz == 2:
            stored = stored._with(values=filled((len(self._index), self._shape[1]), 0, bool))
        return sum(band.shape[0] for _, _, band in formats.bands(stored))
    return self._values.shape[0] if self._is_kept is None else self._is_kept.sum().item()


MEMBERS.update(
    data=_data,
    nnz=_count,
    size=_count,
    coords=lambda self: (self.row, self.col),
    shape=lambda self: self._shape,
    ndim=lambda self: 2,
    dtype=lambda self: self._values.dtype,
    format=lambda self: self._format,
    T=lambda self: as_result(formats.transposed(self)),
)
for _name in ("indices", "indptr", "row", "col"):
    MEMBERS[_name] = functools.partial(_index_vector, _name)


def _define_test(name: str) -> None:
    rule(name)(lambda x: getattr(scipy_sparse(), name)(specimen(x)))


for _name in ("issparse", "isspmatrix", *(f"isspmatrix_{format}" for format in INDEX_NAMES)):
    _define_test(_name)
