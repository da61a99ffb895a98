"""Mathematical functions.

Start at `elementwise.py`, the table of ufuncs, and `reductions.py`. `sliding.py` has the
convolution and pooling windows of neural networks, which NumPy lacks. Each other file is one family
of NumPy's functions.
"""

from traceonce._numpy.math import (  # noqa: F401
    complex_numbers,
    convolution,
    differences,
    elementwise,
    nans,
    reductions,
    rounding,
)
