"""Rules for `scipy.sparse.linalg`.

`direct.py` has the solvers that call SuperLU. `iterative.py` takes the arguments of `cg` and
`gmres` and gives their results implicit derivatives, `krylov.py` has their iterations, and
`operators.py` the `LinearOperator`s that they multiply by.
"""

from traceonce._solvers.sparse import direct, iterative, operators  # noqa: F401
