"""The primitives, each with its typing, evaluation, derivative and batching rules side by side.

Start at `shaping.py` and `elementwise.py`, which have the base classes and the helpers that the
other files use. `control.py` has branches and loops, `linalg/` the LAPACK routines, and `effects/`
the ops that reach outside the graph. `farmhash.py` is the hash of strings, which back ends share.
Every other file holds one family of ops. Importing this package registers each under its `kind`.
"""

from traceonce._ir.ops import (  # noqa: F401
    bitcast,
    buffers,
    checkpoint,
    complex_numbers,
    contraction,
    control,
    convolution,
    custom,
    effects,
    elementwise,
    fourier,
    implicit,
    indexing,
    integrals,
    linalg,
    prng,
    reductions,
    saturation,
    scipy_ufuncs,
    searching,
    shaping,
    sparse,
    strings,
    unbroadcast,
    warning,
    windows,
)
