"""Rewrites of loops.

Start at `parallel.py`, which turns a scan with independent iterations into a map, and asks
`reductions.py` which carries are reduction variables. `preallocate.py` replaces a loop's growing
buffers by arrays of a known length.
"""
