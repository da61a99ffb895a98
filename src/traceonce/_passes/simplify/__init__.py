"""Simplification: rewrites that keep a graph's values and derivatives.

Start at `simplify.py`, which runs the rest. It applies the peephole rules in `arithmetic.py`,
`views.py` and `control.py`, then `merge.py` fuses branches and loops that repeat each other's work,
and `dead_code.py` removes their unused results and carries.
"""
