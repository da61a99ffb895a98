"""`scipy.linalg`.

Start at `operands.py`, which converts and checks arguments. `solves.py` has the solvers, LU and
Cholesky, `decompositions.py` the other factorisations and the matrix functions, and
`special_matrices.py` Toeplitz matrices and the like.
"""

from traceonce._scipy.linalg import decompositions, solves, special_matrices  # noqa: F401
