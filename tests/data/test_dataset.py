"""Datasets, against the Python loops that they stand for."""

import itertools
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from support.oracle import assert_same

import traceonce as to
from traceonce.data import Dataset

X = np.arange(20, dtype=np.float32).reshape(10, 2)
Y = np.arange(10)
slices = Dataset.from_tensor_slices
strict = to.function(strict=True)


def objects(items):
    return np.array(items, object)


def numbers(dataset):
    return [each.tolist() for each in dataset]


@pytest.mark.parametrize(
    ("given", "first", "batch"),
    [
        (X, X[0], X[:2]),
        ([1.5, 2.5], np.float64(1.5), np.array([1.5, 2.5])),
        ([X[0], X[1]], X[0], X[:2]),
        (X.astype(">f4"), X[0], X[:2]),
        (to.Variable(X), X[0], X[:2]),
        ((X, {"y": range(10)}, None), (X[0], {"y": Y[0]}, None), (X[:2], {"y": Y[:2]}, None)),
        ([b"a\0", b""], b"a\0", objects([b"a\0", b""])),
        (np.array([["é"], ["cd"]]), objects(["é"]), objects([["é"], ["cd"]])),
        (pd.DataFrame({"s": ["a", "b"]}), {"s": "a"}, {"s": objects(["a", "b"])}),
    ],
)
def test_slices(given, first, batch):
    dataset = slices(given)
    assert_same(next(iter(dataset)), first)
    for each in (dataset, dataset.prefetch(1)):  # Gathered, and stacked.
        assert_same(next(each.batch(2).as_numpy_iterator()), batch)


STAGES = {
    "take": (lambda d: d.take(7), lambda x: x[:7]),
    "all": (lambda d: d.take(-1), lambda x: x),
    "none": (lambda d: d.take(0).repeat(), lambda x: []),
    "skip": (lambda d: d.skip(3), lambda x: x[3:]),
    "repeat": (lambda d: d.repeat(2), lambda x: x * 2),
    "cycle": (lambda d: d.repeat().take(13), lambda x: (x * 13)[:13]),
    "prefetch": (lambda d: d.prefetch(to.data.AUTOTUNE), lambda x: x),
    "map": (lambda d: d.map(lambda n: 3 * n + 1), lambda x: [3 * n + 1 for n in x]),
    "filter": (lambda d: d.filter(lambda n: n % 2 == 0), lambda x: [n for n in x if n % 2 == 0]),
}


@pytest.mark.parametrize("first", STAGES)
def test_any_two_stages_and_a_batch(first):
    for second in STAGES:
        dataset, expected = slices(Y), Y.tolist()
        for ours, plain in (STAGES[first], STAGES[second]):
            dataset, expected = ours(dataset), plain(expected)
        batches = [expected[at : at + 4] for at in range(0, len(expected), 4)]
        whole = [each for each in batches if len(each) == 4]
        pairs = (dataset, expected), (dataset.batch(4), batches), (dataset.batch(4, True), whole)
        for each, wanted in pairs:
            assert numbers(each) == wanted
            assert each.cardinality() in (len(wanted), to.data.UNKNOWN_CARDINALITY)
            assert "filter" in (first, second) or len(each) == len(wanted)


def test_shuffling():
    def shuffled(*args, **kwargs):
        return slices(np.arange(200)).shuffle(*args, **kwargs)

    dataset = shuffled(5, seed=1)
    first, second = numbers(dataset), numbers(dataset)
    assert sorted(first) == sorted(second) == list(range(200))
    assert first != second
    assert max(item - place for place, item in enumerate(first)) == 4
    assert numbers(shuffled(5, seed=1).repeat(2)) == first + second
    assert numbers(shuffled(5)) != numbers(shuffled(5))
    fixed = shuffled(10**12, reshuffle_each_iteration=False)
    assert numbers(fixed) == numbers(fixed) != sorted(first)
    for x, y in slices((X, Y)).shuffle(10).batch(4):
        assert_same(x, X[y])


def test_a_whole_buffer_shuffles_uniformly():
    orders = np.array(list(Dataset.range(3).shuffle(3, seed=0).batch(3).repeat(1200)))
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert abs(counts - 200).max() < 55  # Four standard deviations.


def parse(record):
    head, tail = to.strings.substr(record, 0, 2), to.strings.substr(record, 2, 2)
    return to.strings.decode_raw(head, np.uint8), to.strings.decode_raw(tail, np.uint8)


@pytest.mark.parametrize(
    "pipeline",
    [
        lambda d: d.batch(4).map(parse),
        lambda d: d.batch(4).map(lambda records: to.vectorized_map(parse, records)),
        lambda d: d.map(parse).batch(4),
        lambda d: d.map(parse).prefetch(3).batch(4),
    ],
)
def test_one_trace_serves_full_and_partial_batches(pipeline):
    octets = np.arange(36, dtype=np.uint8).reshape(9, 4) % 3
    dataset, before = pipeline(slices([row.tobytes() for row in octets])), to.stats()
    expected = [(octets[at : at + 4, :2], octets[at : at + 4, 2:]) for at in (0, 4, 8)]
    assert_same([*dataset, *dataset], expected * 2)
    assert to.stats().traces - before.traces == 1
    assert to.stats().compiles - before.compiles <= 1


def interpreted(fn):
    return to.function(fn, jit_compile=False)


def test_a_decorated_function_keeps_its_traces():
    first, second = interpreted(lambda x, y: x * y[:, None]), interpreted(lambda x: x - x.mean(0))
    for size in (4, 3):
        batches = [X[at : at + size] * Y[at : at + size, None] for at in range(0, 10, size)]
        found = slices((X, Y)).batch(size).map(first).map(second)
        assert_same(list(found), [x - x.mean(0) for x in batches])
    assert (first.trace_count, second.trace_count) == (1, 1)


def test_elements_of_changing_size():
    count = interpreted(lambda word, row: row.sum() + to.strings.length(word))
    dataset = Dataset.from_generator(lambda: (("x" * n, [1] * n) for n in range(1, 9)))
    assert numbers(dataset.map(count)) == list(range(2, 17, 2))
    assert count.trace_count == 2
    ragged = slices(Y).map(lambda n: np.arange(n))
    assert numbers(ragged.map(np.sum).batch(10)) == [[n * (n - 1) // 2 for n in Y]]
    for each in (ragged, ragged.prefetch(1)):
        with pytest.raises(ValueError, match=r"one (dtype and )?shape"):
            list(each.batch(3))


def test_a_body_that_needs_values():
    pairs = slices(Y).batch(4).map(interpreted(lambda y: np.array([0.5] * len(y))))
    assert numbers(pairs) == [[0.5] * 4, [0.5] * 4, [0.5] * 2]
    assert numbers(slices(["a", "b"]).map(lambda word: word.upper()).batch(2)) == [["A", "B"]]


def test_a_batch_of_maps_is_the_maps_of_its_elements():
    def pipeline():
        seen, rng = to.Variable(0), to.random.Generator(0)

        def first(x):
            x += 1
            return [x, x, 0.5, seen.assign_add(1) + rng.normal()]

        def second(x, same, half, noise):
            x *= 2
            return {"x": x + same, "wide": x * half, "noise": noise + rng.normal(), "name": "a\0"}

        return slices(X).map(first).map(second)

    one_by_one = list(pipeline().prefetch(1).batch(4))
    assert_same(one_by_one[0]["wide"], np.float64(X[:4] + 1))
    assert_same(list(pipeline().batch(4)), one_by_one)


def test_an_unseeded_generator_differs_from_row_to_row():
    (batch,) = slices(np.zeros(3)).map(lambda x: x + np.random.default_rng().random()).batch(3)
    assert len(set(batch)) == 3


def test_only_what_is_asked_for_is_made():
    calls = to.Variable(0)
    counted = slices(Y).map(lambda y: calls.assign_add(1))
    assert numbers(counted.repeat().take(3).batch(2)) == [[1, 2], [3]]
    assert numbers(counted.skip(8)) == [12, 13]
    assert numbers(counted.shuffle(10, seed=0)) != list(range(14, 24))


def test_a_changed_closure_is_seen():
    each = slices(["a", "bc", "def"]).map(lambda word: gain * to.strings.length(word))
    batches = each.batch(3)
    for gain in (2, 3):
        before = to.stats().traces
        assert numbers(each) == numbers(batches)[0] == [gain, 2 * gain, 3 * gain]
        assert to.stats().traces - before == 2


def test_nothing_writes_to_the_data():
    def spoil(x):
        x[0] = -1
        return x[1] > 0

    source = X.copy()
    dataset = slices(source)
    source[:] = 0
    next(iter(dataset))[:] = next(iter(dataset.batch(2)))[:] = -2
    list(dataset.map(interpreted(spoil)))
    assert_same(list(dataset.filter(interpreted(spoil))), list(X))
    refilled = Dataset.from_generator(lambda: (np.add(source, 1, out=source) for _ in "ab"))
    assert [x[0, 0] for x in list(refilled)] == [1, 2]


def test_a_memmap_is_not_read_until_it_is_used(tmp_path):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", np.float32, X.shape)
    dataset = slices(rows).batch(10)
    rows[:] = X
    assert_same(list(dataset), [X])


def test_prefetching():
    made, reached = [], threading.Event()

    def count():
        for number in itertools.count():
            made.append(threading.current_thread())
            if number == 3:
                reached.set()
            yield 6 // (5 - number)

    dataset = Dataset.from_generator(count).prefetch(3)
    items = iter(dataset)
    assert next(items) == 1
    assert reached.wait(60)
    del items
    made[0].join(60)
    assert len(made) == 4
    assert not made[0].is_alive()
    items = iter(dataset)
    assert list(itertools.islice(items, 5)) == [1, 1, 2, 3, 6]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_pickling():
    dataset = slices(Y).shuffle(10).map(lambda n: 3 * n + 1).batch(4).prefetch(1)
    list(dataset)
    assert numbers(pickle.loads(pickle.dumps(dataset))) == numbers(dataset)


def test_running_eagerly():
    seen = []
    to.run_functions_eagerly(True)
    try:
        assert numbers(slices(Y).map(lambda n: seen.append(int(n)) or n).batch(10)) == [seen]
    finally:
        to.run_functions_eagerly(False)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Dataset(X), TypeError, "from_tensor_slices"),
        (lambda: slices(()), ValueError, "no array"),
        (lambda: slices((X, 1)), ValueError, r"tensors\[1\] is a scalar"),
        (lambda: slices("abc"), ValueError, "is a scalar"),
        (lambda: slices({"x": X, "y": Y[:3]}), ValueError, r"10 rows, and tensors\['y'\] has 3"),
        (lambda: slices([[1], [1, 2]]), ValueError, "rows of one length"),
        (lambda: slices(["a", 1]), ValueError, "of numbers or of strings"),
        (lambda: slices(pd.Series(["a", None])), ValueError, "of numbers or of strings"),
        (lambda: slices(np.ma.array(Y)), TypeError, "MaskedArray"),
        (lambda: slices(Y).batch(0), ValueError, "batch_size must be at least 1"),
        (lambda: slices(Y).take(1.5), TypeError, "count must be an int"),
        (lambda: slices(Y).repeat(-2), ValueError, "at least -1"),
        (lambda: slices(Y).map(3), TypeError, "map_func must be a function"),
        (lambda: list(slices(X).map(lambda x: x[5]).batch(2)), IndexError, "out of bounds"),
        (lambda: list(slices(Y).map(lambda y: {1, 2})), TypeError, "result of map must be"),
        (lambda: list(slices(X).filter(interpreted(lambda x: x > 0))), TypeError, r"bool\[2\]"),
        (lambda: list(Dataset.from_generator(lambda: [1, 0.5]).batch(2)), ValueError, "float64"),
        (lambda: len(slices(Y).repeat()), TypeError, "never ends"),
        (lambda: strict(lambda d: sum(d))(slices(Y)), to.TraceError, "test_dataset.py"),
        (lambda: strict(slices)(Y), to.TraceError, "Loop over it outside"),
    ],
)  # fmt: skip
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
