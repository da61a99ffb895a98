"""Tables, against a dict."""

import pickle

import numpy as np
import pytest
from support.oracle import assert_same

import traceonce as to
from traceonce._ir.ops.strings import Fingerprint
from traceonce.lookup import KeyValueTensorInitializer, StaticHashTable


def objects(items):
    return np.array(items, object)


CASES = {
    "strings": (
        ["a", b"a\0", "é", b""],
        [1, 2, 3, 4],
        -1,
        [b"a", b"a\0", "é".encode(), "", "b"],
        [1, 2, 3, 4, -1],
    ),
    "to strings": (
        [7, -2],
        ["seven", b"\0"],
        "?",
        [[7, 0], [-2, 9]],
        objects([[b"seven", b"?"], [b"\0", b"?"]]),
    ),
    "rows": (
        np.uint8([1, 2]),
        np.float32([[1, 2], [3, 4]]),
        0,
        [2, 258],
        np.float32([[3, 4], [0, 0]]),
    ),
    "unsigned": (np.uint64([2**64 - 1, 3]), [1.0, 2.0], np.nan, [-1, 3], [np.nan, 2.0]),
    "empty": ([], [], 5, ["a"], [5]),
    "repeated": ([1, 1], [2, 2], 0, [1], [2]),
}


@pytest.mark.parametrize("case", CASES)
def test_lookup(case):
    *contents, keys, expected = CASES[case]
    table = StaticHashTable(*contents)
    assert_same(table.lookup(keys), np.asarray(expected))
    assert_same(to.function(table.lookup, jit_compile=False)(keys), np.asarray(expected))


def test_a_large_table_under_a_map():
    rng = np.random.default_rng(0)
    words = list({rng.bytes(size) for size in rng.integers(0, 80, 3000)})
    known = dict(zip(words[::2], range(len(words)), strict=False))
    table = StaticHashTable(
        KeyValueTensorInitializer([*known], [*known.values()]), default_value=-1
    )
    assert to.vectorized_map(table.lookup, words).tolist() == [known.get(x, -1) for x in words]
    assert table.size() == len(known)
    assert_same(table[words[2]], np.int64(1))


def test_keys_that_share_a_fingerprint(monkeypatch):
    monkeypatch.setattr(Fingerprint, "evaluate", lambda _, x: np.zeros(x.shape, np.uint64))
    table = StaticHashTable(["a", "b", "c"], [1, 2, 3], 0)
    assert to.function(table.lookup, jit_compile=False)(objects([*"cbxa"])).tolist() == [3, 2, 0, 1]


def test_a_table_copies_its_contents_and_a_new_one_is_noticed():
    values = np.array([1, 2])
    module = to.Module()
    module.table = StaticHashTable(["a", "b"], values, 0)
    find = to.function(lambda keys: module.table.lookup(keys), jit_compile=False)
    values[0] = module.table.export()[1][1] = 9
    assert find(objects(["a", "b"])).tolist() == [1, 2]
    module.table = StaticHashTable(["a"], [7], 0)
    assert find(objects(["a", "b"])).tolist() == [7, 0]


class Classifier(to.Module):
    def __init__(self):
        self.table = StaticHashTable(["cat", "dog"], [0, 1], 2)
        self.scores = to.Variable(np.array([1.0, -1.0, 0.0]))
        self.labels, self.keys = np.array(["no", "yes"]), objects([b"a\0", "é"])

    @to.function(input_signature=[to.TensorSpec([None], bytes)])
    def __call__(self, words):
        return self.labels[(self.scores[self.table.lookup(words)] > 0).astype(int)]


def test_saving_and_pickling(tmp_path):
    to.save(model := Classifier(), path := tmp_path / "model.tonce")
    first, second = to.load(path), to.load(path)
    assert first.table is not second.table
    first.scores.assign([0.0, 1.0, 0.0])
    assert_same(first(["dog", "cat"]), np.array(["yes", "no"]))
    for each in (second, pickle.loads(pickle.dumps(second))):
        assert_same(each([b"dog", b"cat", b"?"]), np.array(["no", "yes", "no"]))
        assert_same((each.labels, each.keys), (model.labels, model.keys))
        assert each.table.lookup("dog") == 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: StaticHashTable([1, 2], [1], 0), ValueError, "a value for each"),
        (lambda: StaticHashTable([1.5], [1], 0), TypeError, "integers or strings"),
        (lambda: StaticHashTable(["a", b"a"], [1, 2], 0), ValueError, "b'a' is given twice"),
        (lambda: StaticHashTable(["a", 1], [1, 2], 0), TypeError, "more than bytes and str"),
        (lambda: StaticHashTable([1], [1], 0.5), TypeError, "0.5 does not fit"),
        (lambda: StaticHashTable([1], ["a"], 0), TypeError, "which are strings"),
        (lambda: StaticHashTable([1], [1]), TypeError, "one default"),
        (lambda: StaticHashTable([1], [1], 0).lookup(["a"]), TypeError, "must hold integers"),
        (lambda: StaticHashTable(["a"], [1], 0).lookup([1]), TypeError, "keys"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
