"""Branches and loops over flat lists of traced values. It knows nothing of Python's syntax.

Start at `stage.py`, which runs one body and reports what it wrote. `branch.py` joins two such runs,
with the types that `values.py` finds. `loop.py` and `sweep.py` trace a body again until what it
carries has settled, which `carries.py` decides. Both `to.cond` and a converted `if` end up here.
"""
