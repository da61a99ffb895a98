import collections
import pickle

import numpy as np
import pytest

import traceonce as to


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("ChosenOption", "position options"),
        ("ChosenOption", "price size"),
        ("UnstackedList", "item are_python"),
    ],
)
def test_a_named_tuple_may_have_the_name_of_one_of_ours(name, fields, tmp_path):
    kind = collections.namedtuple(name, fields)
    function, x = to.function(lambda x: kind(x.argmax(), x * 2)), np.arange(3.0)
    assert type(function(x)) is kind
    to.save(function, tmp_path / "saved.tonce")
    loaded = to.load(tmp_path / "saved.tonce")
    for each in (function, loaded, pickle.loads(pickle.dumps(loaded))):
        result = each(x)
        assert (result._fields, result[0], result[1].tolist()) == (kind._fields, 2, [0, 2, 4])
