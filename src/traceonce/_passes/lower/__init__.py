"""Lowering: the rewrites that prepare a graph for the compiler, once derivatives are done.

Start at `lower.py`, which decomposes ops and runs the other passes in order. `split_complex.py`
replaces complex values by pairs of reals, with the formulas in `complex_maths.py`. `unify.py` and
`layout.py` specialise a program, to equal sizes and to arguments in Fortran order.
"""
