"""Python's operators and conversions on traced values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from traceonce._frontend.tracer import maybe_array
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    exact_node_of,
    is_string_scalar,
    kind_of,
    node_of,
    wrap,
)
from traceonce._ir.graph.failures import OVERFLOW
from traceonce._ir.graph.node import Node, not_for_strings
from traceonce._ir.graph.strings import is_string
from traceonce._ir.graph.types import BOOL, COMPLEX128, FLOAT64, INT64
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.shaping import conform, reshape
from traceonce._numpy.python import numbers
from traceonce._numpy.registry import (
    FUNCTIONS,
    call,
    implements,
    proxy_for,
    special_method,
    unsupported,
)
from traceonce._numpy.values import as_objects, cast, error, python_int, require

ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "divmod": np.divmod,
    "pow": np.power,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
}
COMPARISONS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}


def _operate(ufunc: np.ufunc, *operands: Any, **out: Any) -> Any:
    if any(isinstance(proxy_for(each), Proxy) for each in operands):
        return call(ufunc, operands, out)
    if all(kind_of(each) is Kind.PYTHON for each in operands) and ufunc is not np.matmul:
        return numbers.compute(ufunc, *operands)
    if any(map(maybe_array.is_maybe_array, operands)):
        result = maybe_array.apply_operator(_operate, ufunc, operands, in_place=bool(out))
        if result is not None:
            return result
        for each in operands:
            maybe_array.expect_array(each)
    if all(is_string_scalar(each) or is_string(each) for each in operands):
        whole = (wrap(exact_node_of(each), Kind.SCALAR) for each in operands)
        return FUNCTIONS[ufunc](*whole).item()
    if numbers.is_complex_with_float(ufunc, *operands):
        return numbers.compute(ufunc, operands[0], operands[1].item())
    if ufunc is np.power and kind_of(operands[0]) is Kind.ARRAY:
        # NumPy takes these short cuts too, and they show in dtypes and special values.
        base, exponent = operands
        if type(exponent) is int and exponent == 2:
            ufunc, operands = np.square, (base,)
        elif type(exponent) is float and exponent == 0.5 and node_of(base).dtype.kind in "fc":
            ufunc, operands = np.sqrt, (base,)
        elif type(exponent) is int and exponent == -1 and node_of(base).dtype.kind == "c":
            ufunc, operands = np.reciprocal, (base,)
    return FUNCTIONS[ufunc](*operands, **out)


def _accepts(self: Tracer, other: Any) -> bool:
    """Whether the traced value handles an operator with this operand. `[0] * n` is the list's."""
    if is_string(other):
        return node_of(self).is_string
    if isinstance(other, (Tracer, int, float, complex, np.ndarray, np.generic)):
        return True
    if isinstance(other, list | tuple | range):
        return kind_of(self) is Kind.ARRAY
    return hasattr(other, "__array__") and getattr(other, "__array_ufunc__", True) is not None


def _binary(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[Tracer, Any], Any]:
    def method(self: Tracer, other: Any) -> Any:
        if _accepts(self, other) or _is_scalar_with_list(self, ufunc, other):
            return _operate(ufunc, other, self) if reflected else _operate(ufunc, self, other)
        if ufunc in (np.equal, np.not_equal) and other is None and kind_of(self) is Kind.ARRAY:
            return FUNCTIONS[np.full_like](self, ufunc is np.not_equal, bool)
        return NotImplemented

    return method


def _is_scalar_with_list(self: Tracer, ufunc: np.ufunc, other: Any) -> bool:
    """Whether a NumPy scalar takes a list for an array, as it does except for `*`."""
    is_list = isinstance(other, list | tuple | range)
    return is_list and kind_of(self) is Kind.SCALAR and ufunc is not np.multiply


def _in_place(ufunc: np.ufunc) -> Callable[[Tracer, Any], Any]:
    def method(self: Tracer, other: Any) -> Any:
        if kind_of(self) is not Kind.ARRAY or not _accepts(self, other):
            return NotImplemented
        return _operate(ufunc, self, other, out=self)

    return method


def _unary(ufunc: np.ufunc) -> Callable[[Tracer], Any]:
    return lambda self: _operate(ufunc, self)


# The operators of a Series leave the work to an operand with a higher priority.
Tracer.__pandas_priority__ = 10_000  # type: ignore[attr-defined]
for _name, _ufunc in (ARITHMETIC | COMPARISONS).items():
    special_method(f"__{_name}__")(_binary(_ufunc))
for _name, _ufunc in ARITHMETIC.items():
    special_method(f"__r{_name}__")(_binary(_ufunc, reflected=True))
    special_method(f"__i{_name}__")(_in_place(_ufunc))
for _name, _ufunc in UNARY.items():
    special_method(f"__{_name}__")(_unary(_ufunc))


def only_element(self: Any, what: str) -> Node:
    node = node_of(self)
    return reshape(conform(node, (1,) * node.rank, what), ())


def _python_value(self: Tracer, why: str) -> Any:
    if node_of(self).rank:
        raise error(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    return recording().evaluator.concrete(node_of(self), why)


@special_method("__bool__")
def _bool(self: Tracer) -> bool:
    what = "the truth value of an array is ambiguous unless it has one element. Use any() or all()"
    truth = ops.convert(only_element(self, what), BOOL)
    return bool(recording().evaluator.concrete(truth, "`if`, `while`, `and`, `or` or `not`"))


@special_method("__index__")
def _index(self: Tracer) -> int:
    node = node_of(self)
    if node.rank or not (node.dtype.kind in "iu" or self.__class__ is bool):
        raise error(TypeError, f"{self!r} cannot be interpreted as an integer")
    return int(_python_value(self, "using it as a Python integer"))


@special_method("__int__")
def _int(self: Tracer) -> int:
    return int(_python_value(self, "int()"))


@special_method("__float__")
def _float(self: Tracer) -> float:
    return float(_python_value(self, "float(), `math` or writing into a plain ndarray"))


@special_method("__complex__")
def _complex(self: Tracer) -> complex:
    return complex(_python_value(self, "complex(), `cmath` or writing into a plain ndarray"))


@special_method("__array__")
def _array(self: Tracer, dtype: Any = None, copy: bool | None = None) -> Any:
    array = np.asarray(recording().evaluator.concrete(node_of(self), "making a plain ndarray"))
    array = array.astype(node_of(self).dtype if dtype is None else dtype)
    # Unless a copy was asked for, a write would be expected to reach the traced array.
    array.flags.writeable = bool(copy) or kind_of(self) is not Kind.ARRAY
    return array


@special_method("__hash__")
def _hash(self: Tracer) -> int:
    if kind_of(self) is Kind.ARRAY:
        raise TypeError("unhashable type: 'numpy.ndarray'")
    return hash(_python_value(self, "using it as a key"))


@special_method("__format__", "__str__")
def _format(self: Tracer, spec: str = "") -> str:
    """The real text where the value is known, since text may become a key or a name."""
    record = active_recording()
    if record and record.formatter:
        return record.formatter(self, spec)
    if record and is_string_scalar(self):
        raise not_for_strings("formatting")
    if kind_of(self) is Kind.PYTHON and record and record.evaluator.is_concrete(node_of(self)):
        return format(_python_value(self, "formatting"), spec)
    return repr(self)


@special_method("__len__")
def _len(self: Tracer) -> int:
    maybe_array.expect_array_for_query(self)
    if not (shape := node_of(self).shape):
        raise TypeError("len() of unsized object")
    return operator.index(python_int(shape[0]))


@special_method("__iter__")
def _iter(self: Any) -> Iterator[Any]:
    if not node_of(self).rank:
        raise TypeError(f"{self!r} is not iterable")
    return map(self.__getitem__, range(len(self)))


@special_method("__contains__")
def _contains(self: Any, value: Any) -> bool:
    return bool(np.any(self == value))


def _to_int(op: Callable[[Node], Node]) -> Callable[[Tracer], Any]:
    def method(self: Tracer) -> Any:
        node = node_of(self)
        if node.rank:
            raise error(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
        if node.dtype.kind == "f":
            node = op(ops.convert(node, FLOAT64))
        return wrap(cast(wrap(node, Kind.PYTHON), INT64), Kind.PYTHON)

    return method


for _function, _op in ((math.floor, ops.floor), (math.ceil, ops.ceil), (math.trunc, ops.trunc)):
    special_method(f"__{_function.__name__}__")(implements(_function)(_to_int(_op)))


@special_method("__round__")
def _round(self: Any, ndigits: Any = None) -> Any:
    if kind_of(self) is Kind.ARRAY:
        raise error(TypeError, "type numpy.ndarray doesn't define __round__ method")
    if ndigits is None:
        return _to_int(ops.rint)(self)
    if kind_of(self) is Kind.SCALAR:
        return np.round(self, ndigits)
    if type(ndigits) is int and 0 <= ndigits <= numbers.MOST_DIGITS:
        return numbers.rounded(self, ndigits) if isinstance(self, float) else self + 0
    return round(_python_value(self, "round() with digits, unlike np.round,"), ndigits)


@implements(method="item")
def _item(self: Any, *position: Any) -> Any:
    if position:
        position = position[0] if isinstance(position[0], tuple) else position
        self = self.ravel()[position] if len(position) == 1 else self[position]
    node = only_element(self, "can only convert an array of size 1 to a Python scalar")
    if node.is_string:
        return wrap(as_objects(node), Kind.SCALAR)
    if node.dtype == np.uint64:
        node = require(node, node < 2**63, *OVERFLOW)
    dtype = {"b": BOOL, "f": FLOAT64, "c": COMPLEX128}.get(node.dtype.kind, INT64)
    return wrap(ops.convert(node, dtype), Kind.PYTHON)


@implements(method="tolist")
def _tolist(self: Any) -> Any:
    return [_tolist(row) for row in self] if node_of(self).rank else _item(self)


@implements(method="is_integer")
def _is_integer(self: Any) -> Any:
    return np.equal(np.remainder(self, 1), 0).item()


@special_method("__reduce_ex__")
def _pickle(self: Tracer, protocol: int) -> Any:
    raise unsupported("pickling a traced value")
