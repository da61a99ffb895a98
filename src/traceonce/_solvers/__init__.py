"""The rules for SciPy's solvers, which take the user's functions, loop, or need derivatives.

They are written on the front end and the transforms, so they cannot be in `_scipy`. Each folder is
named after a subpackage of SciPy, and is imported only once a trace meets a member of that.

They share `closures.py` for a traced function, `switches.py` for the places where one may jump, and
`graphs.py` for loops that are built from nodes.
"""

from traceonce._ir.ops.integrals import TANGENT_RULES
from traceonce._numpy import registry
from traceonce._solvers import scipy_call  # noqa: F401

registry.defer_rules("scipy.optimize", "traceonce._solvers.optimize")
registry.defer_rules("scipy.integrate", "traceonce._solvers.integrate")
registry.defer_rules("scipy.sparse.linalg", "traceonce._solvers.sparse")
TANGENT_RULES["ode_solution"] = "traceonce._solvers.integrate.sensitivity:trajectory_tangent"
TANGENT_RULES["integral"] = "traceonce._solvers.integrate.quad:integral_tangent"
