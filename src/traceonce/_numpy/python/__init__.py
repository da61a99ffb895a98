"""Python's operators, numbers and `math` on traced values."""

from traceonce._numpy.python import cmath_module, math_module, operators, strings  # noqa: F401
