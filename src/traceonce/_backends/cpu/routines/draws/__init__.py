"""Native code for draws from NumPy's and Python's generators, with the bits that they give.

Start at `routines.py`, which finds the sampler for a draw and falls back on the generator's own
method. `samplers.py` has the table. `generator.py`, `legacy.py` and `python.py` fill it for each
family, and `arrangements.py` with the draws that pick or order positions. `ziggurat.py` makes
the commonest draws quick.
"""

from traceonce._backends.cpu.routines.draws import arrangements, generator, legacy, python, routines

__all__ = ["arrangements", "generator", "legacy", "python", "routines"]
