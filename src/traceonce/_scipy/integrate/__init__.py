"""The rules of `scipy.integrate` for fixed samples. The adaptive solvers are in `_solvers`."""

from traceonce._scipy.integrate import samples  # noqa: F401
