"""`scipy.linalg`.

Start at `operands.py`, which converts and checks arguments. `solves.py` has the solvers, LU and
Cholesky, `decompositions.py` the other factorisations and `expm`, `matrix_functions.py` roots,
logarithms and matrix equations, and `special_matrices.py` Toeplitz matrices and the like.
"""

from traceonce._numpy.registry import defer_rules
from traceonce._scipy.linalg import decompositions, solves, special_matrices  # noqa: F401

defer_rules("scipy.linalg", "traceonce._scipy.linalg.matrix_functions")
