"""Ops on sparse matrices, each of which is three vectors: values, indices and pointers, as in CSR.

A CSC matrix is the CSR form of its transpose. No op trusts the indices or the pointers. Start at
`patterns.py`, which checks and builds them. `products.py` multiplies, and `solves.py` solves, with
the factorisations that `superlu.py` keeps.
"""

from traceonce._ir.ops.sparse import patterns, products, solves  # noqa: F401
