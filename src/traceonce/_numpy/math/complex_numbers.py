"""The parts of complex numbers, and the ufuncs that need another formula for them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, view_of, wrap
from traceonce._frontend.tracer.views import View
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.complex_numbers import Part, conjugate, imag, make_complex, parts, real
from traceonce._ir.ops.elementwise import equal, where
from traceonce._numpy.math.elementwise import Formula
from traceonce._numpy.registry import attribute, implements
from traceonce._numpy.ufuncs import FORMULAS
from traceonce._numpy.values import as_array, error
from traceonce._records import record

_UNDEFINED: Any = complex(math.nan, math.nan)


def _for_complex(ufunc: np.ufunc) -> Callable[[Formula], Formula]:
    """Give a ufunc of one input another formula for its complex loops."""

    def register(formula: Formula) -> Formula:
        for_reals = FORMULAS[ufunc]
        FORMULAS[ufunc] = lambda z: (formula if z.dtype.kind == "c" else for_reals)(z)
        return formula

    return register


_for_complex(np.conjugate)(conjugate)
_for_complex(np.absolute)(lambda z: ops.hypot(*parts(z)))
_for_complex(np.rint)(lambda z: make_complex(*map(ops.rint, parts(z))))
_for_complex(np.isinf)(lambda z: _is_infinite(real(z)) | _is_infinite(imag(z)))


def _is_infinite(x: Node) -> Node:
    return equal(ops.absolute(x), math.inf)


@_for_complex(np.reciprocal)
def _reciprocal(z: Node) -> Node:
    """This numerator gives the zeros of the result NumPy's signs."""
    return where(equal(z, 0), _UNDEFINED, constant(complex(1, -0.0), z.dtype) / z)


@_for_complex(np.sign)
def _sign(z: Node) -> Node:
    (x, y), size = parts(z), ops.hypot(*parts(z))
    # An infinite number points along its infinite part, and nowhere if both are.
    level = where(_is_infinite(y), _UNDEFINED, make_complex(ops.sign(x), 0))
    far = where(_is_infinite(x), level, make_complex(0, ops.sign(y)))
    near = make_complex(x / size, y / size)
    return where(equal(size, math.inf), far, where(equal(size, 0), 0, near))


@record
class _PartView(View):
    """The view `array.real` or `array.imag`."""

    part: Part

    def read(self, whole: Node) -> Node:
        return self.part(whole)

    def write(self, whole: Node, part: Node) -> Node:
        x, y = parts(whole)
        return make_complex(x, part) if self.part.imaginary else make_complex(part, y)

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return tuple(2 * stride for stride in strides)


def _part_of(value: Any, *, imaginary: bool) -> Any:
    value = value if isinstance(value, Tracer) else as_array(value)
    node, kind = node_of(value), kind_of(value)
    if node.dtype.kind == "c":
        part = Part(imaginary)
        return view_of(value, _PartView(part)) if kind is Kind.ARRAY else wrap(part(node), kind)
    if not imaginary:
        return value
    zeros = np.zeros_like(value)
    # NumPy's are read-only too.
    return np.broadcast_to(zeros, zeros.shape) if kind is Kind.ARRAY else wrap(node_of(zeros), kind)


@attribute("real")
@implements(np.real)
def _real(val: Any) -> Any:
    return _part_of(val, imaginary=False)


@attribute("imag")
@implements(np.imag)
def _imag(val: Any) -> Any:
    return _part_of(val, imaginary=True)


def _assigner(read: Callable[[Any], Any]) -> Callable[[Any, Any], None]:
    def assign(self: Any, value: Any) -> None:
        if kind_of(self) is not Kind.ARRAY:
            raise error(AttributeError, "the parts of a number are not writable")
        if read is _imag and self.dtype.kind != "c":
            raise error(TypeError, "array does not have imaginary part to set")
        read(self)[...] = value

    return assign


for _name, _read in (("real", _real), ("imag", _imag)):
    setattr(Tracer, _name, property(_read, _assigner(_read)))


@implements(method="conj")
@implements(method="conjugate")
def _conjugate(self: Any) -> Any:
    if self.__class__ is complex:
        return wrap(conjugate(node_of(self)), Kind.PYTHON)
    return np.conjugate(self) if _is_complex(self) else self


@implements(np.iscomplexobj)
def _is_complex(x: Any) -> bool:
    return node_of(x).dtype.kind == "c"


implements(np.isrealobj)(lambda x: not _is_complex(x))
implements(np.iscomplex)(lambda x: as_array(x).imag != 0)
implements(np.isreal)(lambda x: _imag(x) == 0)


@implements(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    z = as_array(z)
    angle = np.arctan2(z.imag if _is_complex(z) else 0, z.real)
    return angle * (180 / math.pi) if deg else angle


@implements(np.sort_complex)
def _sort_complex(a: Any) -> Any:
    ordered = np.sort(as_array(a))
    return ordered.astype(np.sort_complex(np.zeros(0, ordered.dtype)).dtype)


@implements(np.real_if_close)
def _real_if_close(a: Any, tol: Any = 100) -> Any:
    if _is_complex(a):
        raise refusal("the dtype that np.real_if_close gives depends on the values. Use .real")
    return as_array(a)
