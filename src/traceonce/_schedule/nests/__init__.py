"""Schedules the user's own loops: which run on threads, which on vector lanes, and under what test.

A nest is speculative. It never raises: if one of its checks fails, it gives up, and the loop runs
again as written. So it may check early, reorder, and drop stores that only an error would expose.

Start at `schedule.py`, which calls the stages in order:

    raising.py       a graph loop to statements, with `elements.py` for the array ops inside it
    builder.py       shares, hoists and forwards values, and proves bounds, as statements are made
    cleanup.py       drops unused statements and needless overflow checks
    privatization.py gives each iteration its own copy of a work array
    contractions.py  takes matrix products out of the loops
    promotion.py     keeps an element in a register for the length of a loop
    dependence.py    whether two iterations can touch one element
    reductions.py    the carries and arrays whose parts can be combined afterwards
    ordering.py      interchanges and reverses loops, to follow memory
    lanes.py         the loops to vectorize, and the arrays to transpose for them

They pass on the form in `statements.py`, which `printing.py` shows. `inequalities.py` proves
facts about sizes for all of them.
"""
