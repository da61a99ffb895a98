"""Code for fused kernels.

Start at `launch.py`, which scalarizes a kernel and decides whether it runs on threads.
`vectorize.py` chooses the loops that run on vectors, `slp.py` packs scalar calls outside all loops
into vectors, `interleaving.py` serves short strides by shuffles, `polling.py` chooses where Ctrl-C
gets in, and `writer.py` emits the result. `copying.py` has the copy that an update may start with.
"""
