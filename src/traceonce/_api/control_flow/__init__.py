"""Structured control flow: `cond`, `while_loop`, `scan` and the maps.

These files check arguments and adapt the user's functions, and `_frontend/control` stages them.
Start at `branches_and_loops.py`. `maps.py` passes a map with an executor on to `remote_maps.py`.
"""
