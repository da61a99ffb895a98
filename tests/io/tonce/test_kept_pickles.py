"""What a release pickled must open for ever, wherever its classes have moved since.

Running this module with a release on the path writes that release's file: give it the file's name.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import traceonce as to
from traceonce import nn

KEPT = Path(__file__).with_name("kept")
X = np.array([[1.0, -2.0], [3.0, 0.5]])


def write(path):
    spec = to.TensorSpec((None, 2), np.float64)
    weight = to.Variable([2.0, 3.0])
    traced = to.function(lambda x, k=2: {"y": x * weight * k, "big": [v for v in x[0] if v > 0]})
    dense = nn.Dense(1, kernel_initializer="ones", dtype=np.float64)
    dense(X)
    objects = {
        "spec": spec,
        "function": to.function(np.square, input_signature=[spec]),
        "concrete": traced.get_concrete_function(spec),
        "loaded": to.load(KEPT / "format-1.tonce"),
        "layer": dense,
        "optimizer": nn.optimizers.Adam(0.5),
        "generator": to.random.Generator(3),
        "table": to.lookup.StaticHashTable(
            to.lookup.KeyValueTensorInitializer(["a", "b"], [1, 2]), 0
        ),
        "dataset": to.data.Dataset.from_tensor_slices(X).map(np.negative),
        "normal": to.prob.Normal(1.0, 2.0),
    }
    path.write_bytes(pickle.dumps(objects))


@pytest.mark.parametrize("name", sorted(each.name for each in KEPT.glob("*.pickle")))
def test_it_opens_whole(name):
    kept = pickle.loads((KEPT / name).read_bytes())
    assert kept["spec"] == to.TensorSpec((None, 2), np.float64)
    assert_allclose(kept["function"](X), X * X)
    result = kept["concrete"](X)
    assert_allclose(result["y"], X * [4, 6])
    assert result["big"] == [1.0]
    assert dir(kept["loaded"]) == dir(to.load(KEPT / "format-1.tonce"))
    assert_allclose(kept["layer"](X), X.sum(axis=1, keepdims=True))
    assert kept["optimizer"].learning_rate == 0.5
    assert kept["generator"].random() == to.random.Generator(3).random()
    assert kept["table"].lookup(["b", "a"]).tolist() == [2, 1]
    assert_allclose(list(kept["dataset"]), -X)
    assert_allclose(kept["normal"].log_prob(1.0), -np.log(2 * np.sqrt(2 * np.pi)))


if __name__ == "__main__":
    write(KEPT / sys.argv[1])
