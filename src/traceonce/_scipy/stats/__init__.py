"""`scipy.stats`.

Start at `distributions.py`, a table of formulas in standard form. `methods.py` makes `pdf`, `cdf`
and the rest from those, and registers them. `multivariate.py` is the multivariate normal.
"""

from traceonce._scipy.stats import methods, multivariate  # noqa: F401
