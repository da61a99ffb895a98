"""Array manipulation routines.

`shaping.py` gives views of an array: reshapes, transposes and splits. The rest make new arrays:
`joining.py` joins and tiles, `editing.py` adds and removes elements, and `padding.py` pads.
"""

from traceonce._numpy.manipulation import editing, joining, padding, shaping  # noqa: F401
