"""Linear algebra on stacks of matrices. Importing this package registers its ops.

Start at `matrices.py`, which has the base class and the helpers. `factorizations.py` (Cholesky, LU,
QR), `spectral.py` (eigenvalues, SVD, least squares) and `solves.py` are ops that call LAPACK. For
very small matrices they decompose into the arithmetic in `unrolled.py`. `functions.py` builds
determinants and inverses from them, and `expm.py` the matrix exponential. `schur.py` has the ops
from which `matrix_functions.py` builds roots and logarithms, and `polar.py` the product `u @ vh`.
"""

from traceonce._ir.ops.linalg import factorizations, functions, polar, schur, solves, spectral

__all__ = ["factorizations", "functions", "polar", "schur", "solves", "spectral"]
