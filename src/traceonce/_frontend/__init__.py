"""Turns a run of a Python function into a graph, with guards that say when it may be used again.

`tracer` has the values that stand for arrays and numbers while the body runs. `capture` records
what the body reads from, and writes to, the objects outside it. `control` stages branches and loops
over nests of such values. `python` rewrites the user's source so that each load, store, operator,
call and statement goes through those. Read them in that order.

Whatever cannot be put in a graph raises `Unsupported`. What happens then is up to `_function`.
"""
