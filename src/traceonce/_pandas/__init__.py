"""Traced stand-ins for pandas' Series and DataFrame, which keep pandas' meaning.

`unboxing.py` turns a real object into a stand-in, which is a nest of arrays. Start there. What
has no place in an array, such as the index, stays outside the trace, and `labels.py` refers to
it. `series.py` has the methods, in NumPy, and `frame.py` applies them column by column. `base.py`
leads operators and NumPy's functions to those methods, and refuses all that is not written here.
`functions.py` says what each such function means, and `captured.py` serves outer objects.
`foreign.py` has what is known of polars and pyarrow.

pandas is never imported: there are no such objects until the user has imported it.
"""

from traceonce._pandas import captured  # noqa: F401
from traceonce._pandas.foreign import Table
from traceonce._pandas.labels import Given, NeedsText
from traceonce._pandas.unboxing import Unboxer, as_plain, left_out, with_column, with_index

__all__ = [
    "Given",
    "NeedsText",
    "Table",
    "Unboxer",
    "as_plain",
    "left_out",
    "with_column",
    "with_index",
]
