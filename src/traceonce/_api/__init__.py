"""The public transforms and effects. `traceonce/__init__.py` exports them.

Most work alike: inside a trace they add to its graph, and outside one they hand a private body to
`run_staged`, which compiles it. `derivatives/reverse.py` shows the pattern. `derivatives` has both
modes and the tape, `custom_rules` lets users add derivatives and ops, and `control_flow` has
branches, loops and maps. Beside them are prints, checks and callbacks (`effects.py`), `flatten`,
the profiler, and `executors.py` for work on other processes. `inputs.py` checks arguments for all.
"""
