"""The GPU backend: from a graph to kernels in C, and a host program that launches them.

Start at `program.py`, which plans a graph by `_schedule/grids` and makes a `Task` of each step:

    kernels.py   fused kernels
    nests.py     loops whose iterations are threads, which `nest_writer.py` writes
    routines/    products, sorts, prefix sums and the other ops that do not fuse
    copying.py   the memory for an update
    control.py   branches and loops that the host runs
    host.py      scalar arithmetic, and the ops that have no kernel

A task runs in a `Frame` (`frames.py`), from which `operands.py` takes a kernel's arguments, and
notes failed checks in `failures.py`. `executable.py` makes a whole call of them, and `stopwatch.py`
times one. Kernels are written with `c/`, and run on a device from `runtime/`.
"""
