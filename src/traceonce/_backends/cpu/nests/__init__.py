"""Code for the user's loops, once `_schedule/nests` has scheduled them.

Start at `launch.py`, which tests whether a nest may run, shares its root among threads, and puts
things back if it gives up. Its writer has three layers: `values.py` emits scalars and accesses,
`blocks.py` branches and serial loops, and `writer.py` the loops on vectors. `parts.py` has the
private sums of threads.
"""
