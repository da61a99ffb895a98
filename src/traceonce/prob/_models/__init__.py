"""Models of several variables.

Start at `joint.py`. `definitions.py` turns each way of writing a model into a generator, and
`sites.py` runs that once in a trace. `unconstrained.py` makes of it a density over one vector.
"""
