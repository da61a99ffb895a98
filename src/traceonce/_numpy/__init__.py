"""Tracing rules for NumPy: each function, operator and method, written in terms of ops.

Start at `registry.py`, the table that maps a function to its rule, and `ufuncs.py`, which applies
NumPy's promotion and broadcasting. Rules are written with the helpers in `values.py`, on nodes, or
in `composing.py`, on traced arrays. `fusing.py` decides whose multiply-adds may fuse.
`supported.py` lists what is registered. `python/` has Python's own operators and `math`.
Every other file and folder is one section of NumPy's reference manual.
Importing this package registers all the rules but those in `random/`.
"""

from traceonce._numpy import (  # noqa: F401
    bitwise,
    creation,
    fft,
    functional,
    indexing,
    linalg,
    logic,
    manipulation,
    math,
    polynomial,
    python,
    sets,
    sorting,
    statistics,
    windows,
)
