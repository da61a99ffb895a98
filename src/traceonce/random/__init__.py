"""Random numbers that are fresh on every call of a compiled function."""

from traceonce.random._generator import Generator
from traceonce.random._source import key_for

__all__ = ["Generator", "key_for"]
