"""Roots, minima and least squares, all differentiated by the implicit function theorem.

The user's functions are traced once, as graphs (`objectives.py`). Scalar roots are native loops
around those: `bracketing.py` and `newton.py`, between which `root_scalar.py` chooses. They raise
and warn through `failures.py`.

The other solvers are SciPy's own, with the graphs as compiled callbacks (`driver.py`). Their rules
are in `equations.py`, `minimize.py` and `fitting.py`, and `optimality.py` gives their results
derivatives. `results.py` has what stands for SciPy's result objects in a trace.
"""

from traceonce._solvers.optimize import equations, fitting, minimize, root_scalar  # noqa: F401
