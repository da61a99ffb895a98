"""The values that a body computes with while it is traced.

Start at `tracer.py`. A `Tracer` is a mutable box around an immutable node, which is how NumPy's
writes become a pure graph. `views.py`, `view_updates.py` and `aliases.py` keep arrays that share
memory in step. `recording.py` is the state of the running trace, with its variables in
`variables.py` and its random generators in `streams.py`. `partial_eval.py` finds a value where
Python needs one. `nests.py` flattens containers, and `protocols.py` describes the objects of higher
layers.
"""
