"""Rewrites of loops in the graph. Those over scalars are scheduled later, in `_schedule/nests`.

`parallel.py` turns a scan whose independent iterations do array work into a map, and asks
`reductions.py` and `inductions.py` about its carries. `counted.py` turns a `while` that only counts
into a scan. `preallocate.py` replaces a loop's growing buffers by arrays of a known length.
"""
