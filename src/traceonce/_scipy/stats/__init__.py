"""`scipy.stats`.

Start at `distributions.py`, a table of formulas in standard form. `methods.py` makes `pdf`, `cdf`
and the rest from those, and registers them. `multivariate.py` is the multivariate normal, and
`simplex.py` the Dirichlet and multinomial distributions, whose formulas are in `vectors.py`.
"""

from traceonce._numpy.registry import defer_rules
from traceonce._scipy.stats import methods, multivariate  # noqa: F401

defer_rules("scipy.stats", "traceonce._scipy.stats.simplex")
