"""The C that kernels are written in, which is the same text for CUDA and for OpenCL.

Start at `builder.py`, which writes one kernel. `arithmetic.py` has NumPy's elementwise functions as
expressions, and `groups.py` what the threads of a work group do together. `dialects.py` has the
macros in which the two languages differ.
"""
