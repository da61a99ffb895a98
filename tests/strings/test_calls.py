"""Strings as arguments and results, and through control flow, derivatives and files."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support.oracle import agree, agree_on, assert_same

import traceonce as to

STRINGS = to.TensorSpec([None], bytes)
WORDS = np.array([b"one\0", b"", b"three"], object)


def interpreted(fn, **options):
    return to.function(fn, jit_compile=False, strict=True, **options)


def test_one_trace_serves_every_length_and_form():
    lengths = to.function(to.strings.length, input_signature=[STRINGS])
    forms = (list, tuple, np.array, pd.Series, lambda x: np.array(x, np.dtypes.StringDType()))
    for size, form in enumerate(forms):
        assert lengths(form(["x" * size] * size + ["é"])).tolist() == [size] * size + [2]
    assert lengths([]).shape == (0,)
    assert lengths(np.array([[b"a", b"bc"]] * 2)[:, 1]).tolist() == [2, 2]
    assert lengths(np.array([np.bytes_(b"a"), np.str_("bc")], object)).tolist() == [1, 2]
    assert lengths.trace_count == 1


def test_a_signature_makes_one_string_data():
    same = to.function(lambda s: s, input_signature=[to.TensorSpec((), "string")])
    assert [same(each) for each in (b"a\0", "é", np.array(b"b"))] == [b"a\0", "é", b"b"]
    assert same.trace_count == 1


def test_a_list_of_records_is_data():
    def describe(records):
        total = 0
        for record in records:
            total += len(record)
        return total, len(records), records[-1], records[1:], to.strings.length(records)

    traced = to.function(describe)
    for records in ([b"a\0", b"bc"], [b"x"] * 40, [b""]):
        assert_same(traced(records), describe(records))
    assert traced.trace_count == 1


def test_a_list_that_only_begins_with_strings():
    last = to.function(lambda items: items[-1])
    for items in ([b"a", b"b"], [b"a", b"c"], [b"a", 3], [b"a", [b"d"]], [b"a", np.bytes_(b"e")]):
        assert last(items) == items[-1]


def test_a_constant_beside_a_traced_string_keeps_its_zeros():
    agree(lambda s: to.strings.length([s[0], b"a\0"]), WORDS, modes=["interpreted"])


def test_a_few_str_are_constants_until_they_change():
    traced = interpreted(lambda words: to.strings.length(words))
    for count in range(1, 5):
        assert traced(["ab"] * count).tolist() == [2] * count
    assert traced.trace_count == 2


def uses_values(x, mode, names):
    return getattr(np, mode)(x), {name.upper(): x for name in names}


def changes_its_list(x, mode, names):
    names[0] = names[1]
    return x


def spells(x, mode, names):
    return f"{names[0]}!", str(names[1]), type(names[0]), names == ["a", "b"]


@pytest.mark.parametrize("fn", [uses_values, changes_its_list, spells])
def test_strings_whose_values_are_needed_stay_constants(fn):
    lists = (["a", "b"], ["c", "d"], [b"e", b"f"], list("abcdefghijklmnopqrstuvwxyz"))
    calls = [
        (np.ones(2), mode, names) for mode, names in zip(["sin", "cos"] * 2, lists, strict=True)
    ]
    agree_on(fn, calls, modes=["interpreted"])


def test_a_data_frame_with_a_column_of_text():
    frame = pd.DataFrame({"city": ["Oslo", "Lima", "Oslo"], "rain": [1.0, 2.0, 4.0]})
    assert interpreted(lambda t: t["rain"][t["city"] == "Oslo"].sum())(frame) == 5.0


def as_python_bytes(records, at):
    record = records[at]
    numbers = np.frombuffer(record, ">u2", offset=1), np.frombuffer(record, np.uint8, 2, at)
    return len(record), record[at], record[-1], record[at:-1], record[:99], numbers


def test_one_traced_string_acts_as_bytes():
    records = np.array([b"abc\0\0", b"\1\2\3", b"xy", b""], object)
    agree_on(as_python_bytes, [(records, np.int64(at)) for at in range(4)], raises=ValueError)
    mixed = np.array([b"a", "a"], object)
    agree(lambda s: [1 if isinstance(s[at], str) else 2 for at in range(2)], mixed)


def test_control_flow():
    def longest(words, x):
        def step(best, word):
            is_longer = to.strings.length(word) > to.strings.length(best)
            return to.cond(is_longer, lambda: word, lambda: best), best

        def shorten(word):
            return to.strings.substr(word, 1, -1)

        best, history = to.scan(step, b"\0", words)
        (tail,) = to.while_loop(lambda word: to.strings.length(word) > 2, shorten, (best,))
        name = b"none"
        if x > 0:
            name = words[0]
        return history, tail, name, to.cond(x > 0, lambda: "up", lambda: "down")

    for fn in (interpreted(longest), to.function(longest)):
        history = np.array([b"\0", b"one\0", b"one\0"], object)
        assert_same(fn(WORDS, np.float64(1)), (history, b"ee", b"one\0", "up"))
        assert fn(WORDS, np.float64(-1))[2:] == (b"none", "down")


def test_derivatives_pass_strings_by():
    def loss(x, words):
        def step(state, word):
            total, last = state
            grown = to.cond(word > last, lambda: total * x * len(word), lambda: total + x)
            return (grown, word), None

        return to.scan(step, (x, words[1]), words)[0][0]

    assert to.grad(loss)(2.0, WORDS) == 60 * 2.0**2 + 10 * 2.0  # Of (4 x² + x) 5 x.


def test_writing():
    def overwrite(s, x):
        s[x > 0] = b"up\0"
        s[1] = s[2]
        return s

    agree(overwrite, WORDS, np.array([1.0, 1.0, 0.0]))
    traced = interpreted(overwrite)
    traced(WORDS.copy(), np.ones(3))
    with pytest.raises(to.TraceError, match="fixed width"):
        traced(np.array([b"a", b"b", b"c"]), np.ones(3))


def test_printing_and_callbacks(capsys):
    @to.function
    def shout(words):
        to.print(words[0], words[1:])
        upper = to.numpy_function(lambda s: [x.upper() for x in s], [words], STRINGS)
        gc.collect(0)
        return to.strings.substr(upper, 0, 4)

    assert shout(WORDS).tolist() == [b"ONE\0", b"", b"THRE"]
    assert capsys.readouterr().out == "b'one\\x00' [b'' b'three']\n"


def test_saving(tmp_path):
    def first(words, names):
        return words[:1], np.where(to.strings.length(names) > 1, names, "?")

    traced = to.function(first)
    traced([b"a"], np.array(["ab"]))
    to.save(traced, tmp_path / "first.tonce")
    loaded, names = to.load(tmp_path / "first.tonce"), np.array(["abc", "d"])
    assert_same(loaded([b"x\0", b"y"], names), ([b"x\0"], np.array(["abc", "?"])))
    assert interpreted(lambda s: loaded(s, s)[1])(WORDS).tolist() == [b"one\0", "?", b"three"]


def test_threads_and_reference_counts():
    word = bytes(range(50))
    reverse, words = to.function(lambda s: s[::-1]), np.array([word, "é"] * 500, object)
    reverse(words)
    before = sys.getrefcount(word)
    with ThreadPoolExecutor(4) as pool:
        assert all((each == words[::-1]).all() for each in pool.map(reverse, [words] * 40))
    assert sys.getrefcount(word) == before


@pytest.mark.parametrize(
    "fn",
    [
        lambda s: s + s,
        lambda s: s[0] + b"!",
        lambda s: s.sum(),
        lambda s: s.astype(float),
        lambda s: np.where([True, False, True], s, 0),
        lambda s: np.zeros_like(s),
        lambda s: s == 1,
        lambda s: s.view(np.uint8),
        lambda s: s[0].upper(),
        lambda s: b"n" in s[0],
        lambda s: f"{s[0]}",
        lambda s: {s[0]: 1},
        lambda s: np.full(2, "a").__setitem__(0, s[0]),
    ],
)
def test_what_cannot_be_traced(fn):
    with pytest.raises(to.TraceError, match=r"test_calls\.py"):
        interpreted(fn)(WORDS)


@pytest.mark.parametrize("given", [[b"a", 1], [[b"a"]], np.ones(2), b"a", np.array([None])])
def test_what_a_signature_refuses(given):
    with pytest.raises(to.ArgumentError, match="words"):
        interpreted(lambda words: words, input_signature=[STRINGS])(given)


def test_a_callback_may_give_strings_that_are_not_used():
    def count(x):
        return to.numpy_function(lambda x: (x + 1, "unused"), [x], (x, to.TensorSpec((), object)))[
            0
        ]

    assert to.function(count, strict=True)(np.ones(2)).tolist() == [2, 2]
