"""Linear algebra.

`products.py` and `einsum.py` are the matrix and vector products, `decompositions.py` the
factorisations and solvers, and `norms.py` the norms. `checked.py` wraps the ops in the checks that
NumPy and SciPy share.
"""

from traceonce._numpy.linalg import decompositions, einsum, norms, products  # noqa: F401
