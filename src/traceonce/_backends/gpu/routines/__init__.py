"""The kernels of the ops that do not fuse.

Start at `table.py`, which lists them. Most are C text that `templates.py` fills in for a dtype.
Sizes are arguments, and so is the shape of a tile, which the task chooses at each launch.
"""
