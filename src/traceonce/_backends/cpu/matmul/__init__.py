"""Code for matrix products, organised as in BLIS: packed blocks around a microkernel.

Start at `fused.py`, which turns the packing kernels and the epilogue into functions on blocks.
`tiling.py` has the loops that call those, and `microkernels.py` the block sizes and the innermost
code.
"""
