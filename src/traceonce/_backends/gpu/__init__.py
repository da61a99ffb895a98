"""The GPU backend: from a graph to kernels in C, and a host program that launches them.

Start at `program.py`, which plans a graph by `_schedule/grids` and makes a task of each step:

    kernels.py   fused kernels
    loops/       loops and branches, in kernels or run by the host
    routines/    products, sorts, prefix sums and the other ops that do not fuse
    copying.py   the memory for an update
    host.py      scalar arithmetic, and the ops that have no kernel

A task (`tasks.py`) runs in a frame (`frames.py`), from which `operands.py` takes a kernel's
arguments, and notes failed checks in `failures.py`. `executable.py` makes a whole call of them, and
`stopwatch.py` times one. Kernels are written with `c/`, and run on a device from `runtime/`.
"""
