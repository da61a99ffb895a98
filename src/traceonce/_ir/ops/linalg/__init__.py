"""Linear algebra on stacks of matrices. Importing this registers its ops."""

from traceonce._ir.ops.linalg import factors, functions, solves, spectra

__all__ = ["factors", "functions", "solves", "spectra"]
