"""The rules for SciPy's solvers, which take the user's functions, loop, or need derivatives.

They are written on the front end and the transforms, so they cannot be in `_scipy`. Each folder is
named after a subpackage of SciPy, and is imported only once the user has imported that.
"""

from traceonce._ir.ops.integrals import TANGENT_RULES
from traceonce._numpy import registry

registry.defer_rules("scipy.integrate", "traceonce._solvers.integrate")
TANGENT_RULES["trajectory"] = "traceonce._solvers.integrate.sensitivity:trajectory_tangent"
TANGENT_RULES["integral"] = "traceonce._solvers.integrate.quad:integral_tangent"
