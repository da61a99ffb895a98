"""`scipy.spatial`, of which only `distance` traces."""

from traceonce._scipy.spatial import distance  # noqa: F401
