"""The C that kernels are written in, which is the same text for CUDA and for OpenCL.

Start at `builder.py`, which writes one kernel. `dtypes.py` and `arithmetic.py` have NumPy's casts
and elementwise functions as expressions, and `groups.py` what threads do together. `dialects.py`
has the macros in which the two languages differ.
"""
