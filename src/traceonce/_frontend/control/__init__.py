"""Stages branches, loops and maps from Python callables. It knows nothing of Python's syntax.

Start at `stage.py`, which traces one body in a scope of its own and reports what it wrote.
`branch.py` joins two such bodies, with the abstract values and aliases that `values.py` finds.
`loop.py` (while) and `scan_map.py` (scan and map) trace a body until its carries reach a fixed
point, which `carries.py` decides. `ragged.py` carries the arrays that a loop filters,
`rng_counters.py` lets a map that draws random numbers run in parallel, and `buffer_swaps.py` spares
a loop the copies for `a, b = b, a`.

Both the explicit forms, such as `to.cond`, and converted statements end up here.
"""
