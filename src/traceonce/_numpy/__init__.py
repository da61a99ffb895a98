"""NumPy's functions in terms of ops. Importing this teaches traced values all of them."""

from traceonce._numpy import elementwise, operators

__all__ = ["elementwise", "operators"]
