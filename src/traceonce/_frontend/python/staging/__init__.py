"""Stages branches and exceptions that depend on traced values.

Start at `blocks.py`: a block runs on a checkpoint, which shows what it changed and undoes that.
`layouts.py` flattens the changed values into arrays and numbers, and `exits.py` encodes `break`,
`continue` and `return`. `branches.py` joins two blocks, `choices.py` makes a switch of branches,
and `lazy_init.py` recognises an `if` that only fills a cache. `raising.py` defers an exception to
the runs that raise it, and `handlers.py` turns `try` into branches on the `runtime_checks.py`.
"""
