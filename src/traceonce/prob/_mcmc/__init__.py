"""Markov chain Monte Carlo.

Start at `sampling.py`. It wraps a model or a function as a `target.py`, and runs `chains.py` on it,
which repeats the transitions of `kernels.py` and adapts `metric.py`. The draws go into `fit.py`,
which reports through `diagnostics.py` and `summary.py`.
"""
