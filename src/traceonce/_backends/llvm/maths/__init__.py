"""Elementary functions as inline vector code.

Each takes float32 or float64 operands of one type, with any number of lanes, and is within 4 ULP.
A lane's result depends on its own operands alone: never on its neighbours or on how many there are.

There is a module for each family. Start at `exponential.py`. `floats.py` has what the families
share, `coefficients.py` the fitted polynomials, and `avx512.py` shortcuts for one instruction set.
"""

from __future__ import annotations

from collections.abc import Callable

from traceonce._backends.llvm.builder import Value
from traceonce._backends.llvm.maths.error_function import erf, erfc
from traceonce._backends.llvm.maths.exponential import cosh, exp, exp2, expm1, sinh, tanh
from traceonce._backends.llvm.maths.logarithm import (
    arccosh,
    arcsinh,
    arctanh,
    log,
    log1p,
    log2,
    log10,
)
from traceonce._backends.llvm.maths.powers import cbrt, fmod, hypot, power
from traceonce._backends.llvm.maths.trigonometry import (
    arccos,
    arcsin,
    arctan,
    arctan2,
    cos,
    sin,
    tan,
)

# fmt: off
_ALL: list[Callable[..., Value]] = [
    exp, exp2, expm1, sinh, cosh, tanh,
    log, log2, log10, log1p, arcsinh, arccosh, arctanh,
    sin, cos, tan, arcsin, arccos, arctan, arctan2,
    power, cbrt, hypot, fmod,
    erf, erfc,
]
# fmt: on

FUNCTIONS = {function.__name__: function for function in _ALL}
"""The functions by the names of their ufuncs."""
