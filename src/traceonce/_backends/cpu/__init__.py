"""The CPU backend: from a prepared graph to LLVM text, and the runtime that runs the result.

Start at `program.py`, which plans each graph and hands each step to one of these:

    kernels/     fused loop nests
    nests/       the user's loops, on vectors and threads
    matmul/      matrix products
    control.py   branches, and loops and maps as they are written
    routines/    every other op, such as sorts, LAPACK and random draws
    strings/     the rewrite of strings as integers, and the routines that read their bytes

All of them write into a `Frame` (`frames.py`), which is one generated function, and ask a
`GraphScope` (`scopes.py`) for sizes and buffers. `slots.py` reuses the buffers' memory, and
`stopwatch.py` and `report.py` time and describe the steps, and `lanes.py` foretells one choice.
`abi.py` is the contract between generated code and
`runtime/`, which imports the code generator only when a program is in no cache.
"""
