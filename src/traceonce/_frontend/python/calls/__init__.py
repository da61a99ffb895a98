"""Gives each call one of three treatments: it has a rule, is converted in turn, or is opaque.

Start at `dispatch.py`. The rules here are for the methods of containers (`container_methods.py`),
printing and logging (`output.py`), random numbers (`random_generators.py`, `sampling.py`) and
NumPy's functions of a traced list (`stacking.py`). `opaque.py` runs any other code while tracing,
and `purity.py` tells whether its result is a constant. `solvers.py` chooses between the two for a
library's function that takes the user's.
"""
