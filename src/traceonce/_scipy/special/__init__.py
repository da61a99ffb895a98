"""`scipy.special`.

`functions.py` registers the ufuncs and most other functions, and `logsumexp.py` the sums of
exponentials. The numerical methods are ops, in `ops/`. `by_scipy.py` registers every other
function, to run through SciPy's own code by way of `ufuncs.py`.
"""

from traceonce._numpy.registry import defer_rules
from traceonce._scipy.special import functions, logsumexp  # noqa: F401

defer_rules("scipy.special", "traceonce._scipy.special.by_scipy")
