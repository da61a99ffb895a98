"""The passes: functions from graph to graph, and the transformations of a trace under way.

`autodiff/` and `batching/` run while tracing, for derivatives and maps. Before compiling, `lower/`
runs `simplify/` with further rules, then `predication.py` and `loops/`. Start at `rewriting.py`,
the rule engine that simplification and lowering share. `decomposition.py` gives a pass something to
work on where an op has no rule for it.
"""
