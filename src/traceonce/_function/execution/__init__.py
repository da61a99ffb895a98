"""Runs a trace that has been made: tests its guards, calls its program, and delivers the results.

Start at `entries.py`, whose `CacheEntry` is a trace with its guards. `fast_path.py` generates the
one Python function that tests the arguments and guards of an entry, calls its program
(`programs.py`), and builds the result and replays the side effects (`recipes.py`). Arguments that
needed converting reach that same function through `writeback.py`, and through `taped.py` under a
gradient tape. `rollback.py` undoes a call that failed, `misses.py` says why an entry does not serve
a call, and `inlining.py` makes a call part of another function's trace. `placement.py` brings
arguments to a call's device, and its results back or not. `checkpoint_dispatch.py` gives a call
whose loops would store too much a program with checkpoints.
"""
