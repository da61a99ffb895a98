"""Programs of the kind that scientists already have, written with no thought for the tracer."""

from . import discrete, fields, grids, nests, particles, signals, solvers, statistics
from .table import PROGRAMS

__all__ = [
    "PROGRAMS",
    "discrete",
    "fields",
    "grids",
    "nests",
    "particles",
    "signals",
    "solvers",
    "statistics",
]
