"""Models of several variables.

Start at `joint.py`. `definitions.py` turns each way of writing a model into a generator, and
`sites.py` runs that once in a trace, on the nests of `arguments.py` and with the gaps of
`missing.py`. `unconstrained.py` makes of it a density over one vector, and `predictive.py` runs it
from a fit's draws. `structured.py` has TensorFlow Probability's classes.
"""
