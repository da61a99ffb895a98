"""Random numbers that are fresh on every call of a compiled function."""

from traceonce.random._generator import Generator

__all__ = ["Generator"]
