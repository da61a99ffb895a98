"""What a traced body reads from the Python objects outside it, and its side effects on them.

Start at `reads.py`. An object is *outer* if the body reached it from an argument, a global or a
cell (`outer_objects.py`), and a *source* is that path (`sources.py`). Each read is recorded as it
happens. It adds a guard that a later call must pass (`guards.py`), or else the value is *lifted* to
an input of the graph. What shows too late restarts the trace with a hint (`retracing.py`).

`journal.py` holds every write to an outer object, and `checkpoints.py` finds and undoes what a
branch, a loop or a call has changed. Both address memory by `slots.py`, and `snapshots.py` covers
state that has no slots. Code that is not converted cannot report its reads, so `deep_guards.py`
guards all that it could read, which `reachability.py` finds. `classify.py` says how each type of
object is treated, and `context.py` holds all this for the running trace.
"""
