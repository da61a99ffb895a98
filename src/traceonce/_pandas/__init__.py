"""Proxies for pandas' Series and DataFrame, which keep pandas' meaning in a trace.

Start at `unboxing.py`, which turns a real object into a proxy: a nest of arrays. What has no place
in an array, such as the index, stays outside the trace, and `metadata.py` refers to it. `series.py`
has the methods, in NumPy, with `reductions.py`, and `frame.py` applies them column by column.
`base.py` leads operators to those methods and refuses all that is not written here, and
`functions.py` does the same for NumPy's functions. `constants.py` handles the objects that a body
captures, and `foreign.py` those of polars and pyarrow.

pandas is never imported: there are no such objects until the user has imported it.
"""

from traceonce._pandas import constants  # noqa: F401
from traceonce._pandas.foreign import ForeignFrame
from traceonce._pandas.metadata import NeedsPart, UntracedPart
from traceonce._pandas.unboxing import (
    CONSTANT_MATRICES,
    Unboxer,
    as_plain,
    untraced_columns,
    with_column,
    with_index,
)

__all__ = [
    "CONSTANT_MATRICES",
    "ForeignFrame",
    "NeedsPart",
    "Unboxer",
    "UntracedPart",
    "as_plain",
    "untraced_columns",
    "with_column",
    "with_index",
]
