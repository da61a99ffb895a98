"""Indexing routines.

Start at `subscripts.py`, which is `x[key]`. `take_put.py` has the functions that index,
`ufunc_at.py` unbuffered updates, and `stride_tricks.py` sliding windows.
"""

from traceonce._numpy.indexing import stride_tricks, subscripts, take_put, ufunc_at  # noqa: F401
