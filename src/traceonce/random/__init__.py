"""Random numbers that are fresh on every call of a compiled function.

Start at `_generator.py`. Each method hands a sampler from `_continuous.py`, `_discrete.py` or
`_positions.py` to `_state.py`, which runs it on the counter-based bits of `_stream.py`.
"""

from traceonce.random._generator import Generator
from traceonce.random._state import key_for

__all__ = ["Generator", "key_for"]
