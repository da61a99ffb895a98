"""Stages converted statements whose course depends on traced values.

Start at `blocks.py`: a block runs on a checkpoint, which shows what it changed and undoes that.
`layouts.py` packs the changed values into arrays and numbers, and `exits.py` does so for `break`,
`continue` and `return`. `branches.py` joins two blocks. `loops.py` chooses between unrolling and
`staged_loop.py`, which traces a body until its layouts settle, with lists in `growth.py`.
`raising.py` and `handlers.py` deal with exceptions that only some runs raise.
"""
