"""Rewrites a function's source into code that calls hooks. Nothing here knows of tracing.

Start at `converter.py`. It gets a tree from `sources.py`, simplifies it with `desugar.py` and
`returns.py`, and has `statements.py` and `expressions.py` rewrite it with the constructors in
`builder.py`. `names.py` and `liveness.py` tell them which variables each block binds, and which
outlive it.
"""
