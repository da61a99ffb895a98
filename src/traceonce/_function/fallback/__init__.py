"""Runs as Python a function that cannot be compiled whole, with its parts compiled one by one.

Start at `plans.py`. `partition.py` rewrites a function so that each loop and each run of array
statements first offers itself to a `Region` from `regions.py`, which compiles it if that pays.
`verdicts.py` remembers which calls fall back, and tells the user why. `blame.py` keeps the
parts of a call from running out of budget on the same lines as the whole did.
"""
