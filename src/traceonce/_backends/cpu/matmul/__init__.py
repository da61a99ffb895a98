"""Code for matrix products, organised as in BLIS: packed blocks around a microkernel.

Start at `fused.py`, which turns the packing kernels and the epilogue into functions on blocks.
`tiling.py` deals tiles of the result to the threads, `macrokernel.py` has the loops over one tile,
and `microkernels.py` the innermost code. `blocking.py` chooses the sizes of the blocks, and
`transposes.py` turns squares of elements in registers.
"""
