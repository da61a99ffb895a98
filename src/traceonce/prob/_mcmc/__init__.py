"""Markov chain Monte Carlo.

Start at `sampling.py`. It wraps a model or a function as a `target.py`, and runs `chains.py` on it
from `starts.py`. That repeats the transitions of `kernels.py`. Its warm-up begins with
`steepest_ascent.py` and `multistart.py`, and adapts `metric.py`. The draws go into `fit.py`, which
reports through `diagnostics.py`, `summary.py`, `stuck.py` and `inference_data.py`.
`kernel_options.py` and `kernel_chain.py` put TensorFlow Probability's calls in front of all that.
"""
