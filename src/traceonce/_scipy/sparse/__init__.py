"""Rules for `scipy.sparse`.

Start at `matrix.py`, the proxy for a matrix: a nest of its values, indices and shape. `unboxing.py`
makes one of an argument or a captured matrix, `construction.py` of traced arrays, and `blocks.py`
of other matrices. `formats.py` converts between formats, `arithmetic.py` computes, `indexing.py`
takes parts, and `methods.py` gives those to the proxy under SciPy's names. `specimens.py` asks
SciPy for the class and dtypes of each result, and `dense.py` stands for the `np.matrix` that the
`_matrix` classes return. The solvers are in `_solvers/sparse`.
"""

from traceonce._scipy.sparse import blocks, construction, methods, unboxing  # noqa: F401
