"""`scipy.ndimage`: the linear filters, and interpolation by splines.

SciPy computes in double precision whatever the image's dtype, and so do these rules. `images.py`
has the conversions on the way in and out.
"""

from traceonce._scipy.ndimage import filters, interpolation  # noqa: F401
