"""Runs as Python a function that cannot be compiled whole, with its parts compiled one by one.

Start at `routing.py`, which remembers which calls fall back and tells the user why. `plans.py`
holds the rewritten code of each function that such a call runs. `partition.py` does the rewriting,
so that each loop and each run of array statements first offers itself to a region (`regions.py`),
which compiles it if that pays. `budget.py` keeps the parts of a call from running out of unrolling
budget on the same lines as the whole did.
"""
