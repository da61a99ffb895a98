"""Builds LLVM text. It knows dtypes and processors, but no graph, schedule or runtime.

Start at `builder.py`, the IR builder, and `target.py`, which describes a processor. On those,
`dtypes.py` holds and converts NumPy's types, `arithmetic.py` has the elementwise functions, with
the elementary ones in `maths/`, and `vectors.py` has masked, strided and gathered accesses.
`folding.py` works out constants for the builder, `functions.py` holds what it has finished, and
`units.py` cuts that into modules which are compiled and cached apart.
"""
