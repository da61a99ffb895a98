"""What a traced body reads from, and does to, the Python objects outside it.

Start at `reads.py`. An object is *outer* if the body reached it from an argument, a global or a
cell, and `sources.py` describes that path. Each read is recorded as it happens, with a guard from
`guards.py` that a later call must pass, or else the value becomes an input of the graph.
`journal.py` holds every write to an outer object, and `checkpoints.py` finds and undoes what a
branch, a loop or a call has changed. Both address memory by `slots.py`, and `snapshots.py` covers
state that has no slots. Code that is not converted cannot report its reads, so `exposure.py` guards
all that it could reach, which `reach.py` finds. `context.py` holds these for the running trace.
"""
