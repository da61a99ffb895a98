"""Rules for `scipy.sparse`.

Start at `matrix.py`, the proxy for a matrix: a nest of its values, indices and shape. `unboxing.py`
makes one of an argument or a captured matrix, and `construction.py` of traced arrays. `formats.py`
converts between formats, `arithmetic.py` computes, and `methods.py` gives both to the proxy under
SciPy's names. `specimens.py` asks SciPy for the class and dtypes of each result, and `dense.py`
stands for the `np.matrix` that the `_matrix` classes return. The solvers are in `_solvers/sparse`.
"""

from traceonce._scipy.sparse import construction, methods, unboxing  # noqa: F401
