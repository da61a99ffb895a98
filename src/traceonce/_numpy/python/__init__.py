"""Python's own operations on traced values.

Start at `operators.py`, which has the special methods, and hands arithmetic among Python numbers to
`numbers.py`. `strings.py` overrides some of those methods for a single string. `math_module.py` and
`cmath_module.py` are `math` and `cmath`.
"""

from traceonce._numpy.python import cmath_module, math_module, operators, strings  # noqa: F401
