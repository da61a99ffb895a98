"""The methods of NumPy's and Python's generators, in terms of draws.

`rules.py` has the table, and the object through which a rule draws. `distributions.py` and
`sampling.py` fill it for NumPy, and `python.py` for Python. A rule leaves to the generator only
what it must, so that a location or a scale is ordinary arithmetic, with derivatives.
"""

from traceonce._numpy.random import distributions, python, sampling

__all__ = ["distributions", "python", "sampling"]
