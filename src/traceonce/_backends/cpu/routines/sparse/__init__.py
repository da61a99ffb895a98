"""Routines for sparse matrices. `rows.py` reads one with checks, and each other file has an op."""

from traceonce._backends.cpu.routines.sparse import patterns, products, substitution  # noqa: F401
