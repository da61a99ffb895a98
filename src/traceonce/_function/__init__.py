"""`to.function`: what happens between a call and its compiled program.

Start at `function.py`. A call first goes through Python that `dispatch.py` has generated for each
kept trace, which tests its guards, runs its program and makes its stores (`replay.py`). If none
takes it, `cache.py` asks `tracing.py` for a new trace: `staging.py` gives the body its inputs, and
`side_effects.py` describes the objects that it left behind. The outcome is an entry
(`entries.py`) around plain data (`traces.py`), which `portable.py` can save. If the body cannot be
traced, or its program fails and `recovery.py` has undone the call, `fallback` runs it as Python.
"""
