"""Public SavedModels, each a folder with TensorFlow's answers in `expected.npz`.

Its keys are `SIGNATURE/in/NAME` and `SIGNATURE/out/NAME`. A name that is not a signature's is an
attribute's. Each answer is that of the first call after loading.
"""

import collections
import os
import re
from pathlib import Path

import numpy as np

VARIABLE = "TRACEONCE_SAVED_MODELS"


def folders():
    root = os.environ.get(VARIABLE)
    return sorted(each.parent for each in Path(root).glob("*/expected.npz")) if root else []


def calls(folder):
    """For each signature, its arrays by name under `in` and `out`, and perhaps `grad`."""
    found = collections.defaultdict(lambda: collections.defaultdict(dict))
    with np.load(folder / "expected.npz") as arrays:
        for key, array in arrays.items():
            signature, side, name = re.fullmatch(r"(.*?)/(in|out|grad)/(.*)", key).groups()
            found[signature][side][name] = (
                array.astype(object) if array.dtype.kind == "S" else array
            )
    return found


def caller(model, signature, inputs):
    """A call that gives the outputs by name."""
    if signature in model.signatures:
        function = model.signatures[signature]
        return lambda: function(**inputs)
    function = getattr(model, signature)
    return lambda: {"output_0": function(*inputs.values())}


def check(outputs, wanted):
    assert outputs.keys() == wanted.keys(), (outputs.keys(), wanted.keys())
    for name, array in wanted.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], array, 1e-3, 1e-4, err_msg=name, strict=True)
        else:
            found = np.asarray(outputs[name], object if array.dtype == object else None)
            np.testing.assert_array_equal(found, array, name, strict=True)
