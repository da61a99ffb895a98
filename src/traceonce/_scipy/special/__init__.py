"""`scipy.special`.

`functions.py` registers the ufuncs and most other functions, and `logsumexp.py` the sums of
exponentials. The numerical methods are ops, in `ops/`.
"""

from traceonce._scipy.special import functions, logsumexp  # noqa: F401
