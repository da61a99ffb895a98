"""What stands for a Python container, or a missing value, that differs from run to run.

Start at `lists.py`, which keeps a list of traced length as arrays laid out by `columns.py`.
`sequences.py` gives a loop its count and items, and `optionals.py` covers None and unbound
variables. Staging copies containers, so `copies.py` watches for code that could tell.
`resolving.py` replaces all these before other code sees them.
"""
