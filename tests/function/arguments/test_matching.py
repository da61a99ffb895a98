"""One matcher: it answers alike as generated code, on real values, and on traced ones."""

import collections

import numpy as np
import pytest

import traceonce as to
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.arguments.matching import Matcher, MatchWriter, same_structure
from traceonce._function.arguments.patterns import pattern_of
from traceonce._function.codegen import PythonWriter
from traceonce._function.compiled import export
from traceonce._function.loaded import restore
from traceonce._function.traces import DataPattern, StaticLeaf

F64, I64 = np.dtype(np.float64), np.dtype(np.int64)

# No leaf matches the pattern of another.
LEAVES = [
    *(1, 2, 2**70, True, 1.0, 1j, "a", b"a", ()),
    *(np.float64(1), np.float32(1), np.int64(1), np.True_),
    *(np.ones(()), np.ones(2), np.ones(3), np.ones((2, 2)), np.ones(2, np.float32)),
    *(np.array(["a", "b"]), np.array("a"), ["a", "b"], [1.0] * 99, [1] * 99),
]
WIDE = {
    "any int": (DataPattern(Kind.PYTHON, I64), [1, -(2**63)], [2**63, True, np.int64(1)]),
    "an int64": (
        DataPattern(Kind.SCALAR, I64),
        [np.int64(1), np.longlong(1)],
        [1, np.ones((), I64)],
    ),
    "a string": (DataPattern(Kind.SCALAR, np.dtype(object)), ["a", b"", np.str_("a")], [["a"], 1]),
    "a square": (
        DataPattern(Kind.ARRAY, F64, ("n", "n")),
        [np.ones((0, 0)), np.ones((3, 3)).T],
        [np.ones((2, 3)), np.ones(2), np.ma.ones((2, 2))],
    ),
    "rows": (DataPattern(Kind.ARRAY, F64, ("n", 3)), [np.ones((1, 3))], [np.ones((3, 1))]),
    "zero": (StaticLeaf(0.0), [0.0], [-0.0, 0, False]),
}


def generated(write):
    writer = PythonWriter()
    write(MatchWriter(writer))
    writer.add("return True")
    test = writer.define("x")
    return lambda value: test(value) is True


def both_ways(pattern, leaves, **options):
    test = generated(lambda writer: writer.match("x", pattern, **options))
    return list(map(test, leaves)), [bool(Matcher().matches(x, pattern, "x")) for x in leaves]


@pytest.mark.parametrize("leaf", LEAVES, ids=lambda leaf: repr(leaf)[:20])
def test_a_leaf_alone_matches_its_own_pattern(leaf):
    expected = [other is leaf for other in LEAVES]
    assert both_ways(pattern_of(leaf, "x"), LEAVES) == (expected, expected)


@pytest.mark.parametrize(("pattern", "good", "bad"), WIDE.values(), ids=WIDE)
def test_wide_patterns(pattern, good, bad):
    expected = [True] * len(good) + [False] * len(bad)
    assert both_ways(pattern, good + bad) == (expected, expected)


@pytest.mark.parametrize("dtype", ["?", "i4", "i8", "f4", "f8", "c16"])
def test_a_loose_test_passes_only_what_a_signature_would_convert(dtype):
    pattern = DataPattern(Kind.SCALAR, np.dtype(dtype))
    passed = both_ways(pattern, LEAVES, is_loose=True)[0]
    for leaf in (leaf for leaf, flag in zip(LEAVES, passed, strict=True) if flag):
        assert Matcher(converts=True).convert(leaf, pattern, "x").dtype == np.asarray(leaf).dtype


def test_structures():
    pair = collections.namedtuple("Pair", "a b")
    nested = [None, (0,), [0], (0, 0), pair(0, 0), {1: 0}, {True: 0}, {"a": 0, "b": 0}]
    nested += [{"b": 0, "a": 0}, [(0,)], [[0]]]
    for nest in nested:
        structure, expected = nests.flatten(nest)[1], [other is nest for other in nested]
        test = generated(
            lambda w, own=structure: [w.match(leaf, StaticLeaf(0)) for leaf in w.unpack("x", own)]
        )
        assert list(map(test, nested)) == expected
        assert [same_structure(structure, nests.flatten(x)[1]) for x in nested] == expected


def outcome(call):
    try:
        return np.asarray(call()).tolist()
    except to.ArgumentError as error:
        return str(error).rpartition(" x is ")[2].removeprefix("x is ")


@pytest.mark.parametrize(
    "x",
    [np.ones(2), np.ones(2, "f4"), np.ones(2, "i4"), np.ones(3), np.ones((2, 1), "f4"), 1.0],
    ids=repr,
)
@pytest.mark.parametrize("kind", ["decorated", "concrete", "loaded"])
def test_a_call_is_matched_alike_from_python_and_from_a_trace(kind, x):
    f = to.function(lambda x: x + 1, input_signature=[to.TensorSpec([2], F64)], jit_compile=False)
    f = {"decorated": f, "concrete": f.get_concrete_function(), "loaded": restore(export(f))}[kind]
    traced = to.function(lambda x: f(x), jit_compile=False, strict=True)
    constant = to.function(lambda: f(x), jit_compile=False, strict=True)
    expected = outcome(lambda: f(x))
    for call in (lambda: traced(x), constant):
        found = outcome(call)
        assert found == expected or found.startswith(f"{expected}\n")


def test_a_function_that_was_traced_for_a_bool_takes_one():
    inner = to.function(lambda flag: np.where(flag, 1, 2), jit_compile=False)
    to.function(lambda x: inner(x > 0), jit_compile=False)(1.0)
    assert [restore(export(inner))(flag) for flag in (True, False)] == [1, 2]


def test_a_list_stays_a_list_in_a_call_from_a_trace():
    words = ["a"] * 20
    concrete = to.function(lambda x: len(x), jit_compile=False).get_concrete_function(words)
    assert to.function(lambda: concrete(["b", "c"]), jit_compile=False, strict=True)() == 2
