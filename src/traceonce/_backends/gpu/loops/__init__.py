"""Loops and branches. Start at `choice.py`, which picks the task for one.

`control.py` runs it from the host, and `launch.py` as a nest. `kernels.py` writes a nest's kernels,
from what one thread does (`statements.py`) or one work group (`cooperative.py`), and from the parts
of its `reductions.py`.
"""
