"""Runs `for` and `while`, as one loop of the graph or unrolled.

Start at `unrolling.py`, which chooses between the two. `staged_loop.py` traces a body until its
carries reach a fixed point, and `carry_cache.py` remembers that for inner loops. `growing_lists.py`
carries the lists whose length changes. `int_overflow.py` finds loops that need Python's long ints,
and `iterators.py` lets a loop over `zip` or the like be staged.
"""
