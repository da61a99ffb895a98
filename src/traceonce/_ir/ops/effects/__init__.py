"""Ops with effects."""

from traceonce._ir.ops.effects import draws, host, listed, state  # noqa: F401
