"""`scipy.ndimage`: the linear filters, interpolation by splines, and transformations.

SciPy computes in double precision whatever the image's dtype, and so do these rules. `images.py`
has the conversions on the way in and out.
"""

from traceonce._scipy.ndimage import filters, geometry, interpolation  # noqa: F401
