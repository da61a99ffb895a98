"""The mode of a posterior, and normal approximations to it on the unconstrained scale.

Start at `fitting.py`. It finds a mode with `mode.py` and improves on the normal there with
`variational.py`. Both climb a `density.py` by `lbfgs.py`, and `fit.py` reports how good the result
is.
"""
