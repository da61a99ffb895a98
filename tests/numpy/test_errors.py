"""What cannot be traced says what it is, and where."""

import numpy as np
import pytest

import traceonce as to

REFUSED = [
    ("numpy.array_str", lambda x: np.array_str(x)),
    ("function for its mode", lambda x: np.pad(x, 1, max)),
    ("Give it `otypes`", lambda x: np.vectorize(lambda v: v if v > 0 else 0)(x)),
    ("bins='stone'", lambda x: np.histogram(x, "stone")),
    ("writeable", lambda x: np.lib.stride_tricks.sliding_window_view(x, 2, writeable=True)),
    ("numpy.sort.*'order'", lambda x: np.sort(x, order="a")),
    ("add.*'signature'", lambda x: np.add(x, x, signature="dd->d")),
    ("ndarray.tobytes", lambda x: x.tobytes()),
    ("layout in memory", lambda x: x.ravel("K")),
    ("dtype object", lambda x: x.astype(object)),
    ("MaskedArray", lambda x: x * np.ma.ones(3)),
]


@pytest.mark.parametrize(("message", "fn"), REFUSED)
def test_refusals_name_the_call_and_the_line(message, fn):
    with pytest.raises(to.TraceError, match=message) as caught:
        to.function(fn, strict=True)(np.ones(3))
    assert f'test_errors.py", line {fn.__code__.co_firstlineno}' in str(caught.value)
