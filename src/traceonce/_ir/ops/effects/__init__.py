"""Ops that connect a graph to the world outside it.

Start at `callbacks.py`, which has the base class `Effect`, printing, and calls of the user's
Python. `draws.py` draws from NumPy's and Python's generators. `host_calls.py` calls our own Python
functions by name, and `invoke.py` another compiled program. `state.py` carries derivatives across
assignments to a variable. `messages.py` warns, and puts strings into exceptions.
"""

from traceonce._ir.ops.effects import callbacks, draws, host_calls, messages, state  # noqa: F401
