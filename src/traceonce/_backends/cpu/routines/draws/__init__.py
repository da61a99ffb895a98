"""Native code for draws from NumPy's and Python's generators, with the bits that they give.

Start at `routines.py`, which finds the sampler for a draw and falls back on the generator's own
method. `samplers.py` has the table. `generator.py`, `legacy.py` and `python.py` fill it for each
family, and `permutations.py` with the draws that pick or order positions. `ziggurat.py` makes
the commonest draws quick.
"""

from traceonce._backends.cpu.routines.draws import generator, legacy, permutations, python, routines

__all__ = ["generator", "legacy", "permutations", "python", "routines"]
