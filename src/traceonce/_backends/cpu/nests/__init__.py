"""Code for the user's loops, once `_schedule/nests` has scheduled them.

Start at `launch.py`, which tests whether a nest may run, shares its root among threads, and puts
things back if it gives up. `writer.py` emits the loops and branches, `values.py` the scalars and
accesses in them, and `copies.py` the loops that transpose, clear and add up whole arrays.
"""
