"""Schedules the user's own loops: which run on threads, which on vector lanes, and under what test.

A nest is speculative. It never raises: if one of its checks fails, it gives up, and the loop runs
again as written. So it may check early, reorder, and drop stores that only an error would expose.

Start at `schedule.py`, which calls the stages in order:

    raising.py        a graph loop to statements, with `elements.py` for the array ops inside it
    builder.py        shares, hoists and forwards values, and proves bounds, as statements are made
    cleanup.py        drops unused statements and needless overflow checks
    privatization.py  gives each iteration its own copy of a work array or a variable
    contractions.py   takes matrix products out of the loops
    parallelism.py    finds the independent loops, by `dependence.py` and `reductions.py`
    promotion.py      keeps elements in registers, across a loop or from one iteration to the next
    ordering.py       interchanges and reverses loops, to follow memory
    lanes.py          the loops to vectorize, and the arrays to transpose for them
    rollback.py       what to copy, in case the nest gives up

They rewrite the form in `statements.py` in place, and `printing.py` shows it. `inequalities.py`
proves facts about sizes, and `estimates.py` is the cost model.
"""
