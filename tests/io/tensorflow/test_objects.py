"""The object graph of a TensorFlow 2 model, and how its functions take their arguments."""

from pathlib import Path

import numpy as np
import pytest
from support.saved_models import folder

import traceonce as to
from traceonce._io.tensorflow.conversion.interpreter import CallFrame

ROWS = np.float32([[1, 1, 2]])


@pytest.fixture(scope="module")
def model():
    return to.load(folder("objects"))


def test_attributes(model):
    assert isinstance(model, to.Module)
    assert model.weights.numpy().tolist() == [1, 2, 3]
    assert (model.weights.trainable, model.count.trainable) == (True, False)
    assert model.half.dtype == np.float16 and model.half.numpy().tolist() == [0.5, -1.25]
    assert model.label == b"a label"
    assert model.child.parent is model and model.child.shared is model.weights
    assert model.listed[1] is None and model.listed[2]["deep"][1][0] is model.count
    assert type(model.listed[2]["deep"]) is tuple and model.bounds.high.numpy() == 1
    assert Path(model.vocabulary.asset_path) == folder("objects") / "assets" / "words.txt"


def test_an_index_of_several_blocks_and_shards():
    path = folder("many_variables")
    assert len(list(path.glob("variables/*.data-*"))) > 1
    assert [each.numpy().tolist() for each in to.load(path).variables] == [
        [n] * 3 for n in range(70)
    ]


def test_tables_are_filled(model):
    (overload,) = model.tables._overloads
    *arrays, size = CallFrame(overload.model, overload.body).run(overload.captured)
    assert [
        dict(zip(*pair, strict=True)) for pair in zip(arrays[::2], arrays[1::2], strict=True)
    ] == [
        {b"cat": 0, b"hat": 1, b"mat": 2},
        {7: b"cat\t7", 9: b"hat\t9"},
        {3: 0.5, 8: 1.5},
        {5: 50},
    ]
    assert size == 3


def test_two_loads_share_nothing(model):
    other = to.load(folder("objects"))
    other.signatures["advance"](np.int32(2))
    assert (model.count.numpy(), other.count.numpy()) == (0, 3)
    own, others = (each.tables._overloads[0].captured for each in (model, other))
    assert not set(map(id, own)) & set(map(id, others))


def test_a_call_chooses_among_traces(model):
    assert model(ROWS).tolist() == [[2, 4, 12]]
    assert model(ROWS.astype(float)).dtype == np.float64
    assert model([[1, 1, 2]], scale=2.0).dtype == np.float32
    assert model(ROWS, 0.5, negate=True).tolist() == [[-0.5, -1, -3]]
    with pytest.raises(ValueError, match=r"(?s)scale=a Python float.*Option 1.*Option 3"):
        model(ROWS, 3.0)
    with pytest.raises(to.LoadError, match="without a trace"):
        model.never_traced(ROWS)


def test_one_trace_serves_every_size(model):
    model(ROWS)
    traces = to.stats().traces
    assert [model(np.ones((n, 3), np.float32)).shape[0] for n in (0, 1, 5)] == [0, 1, 5]
    assert to.stats().traces == traces


def test_nests_and_composite_tensors(model):
    found = model.nested({"a": [2.0], "b": 1.0}, 3.0, z=8.0, c=4.0)
    assert (found["pair"].low, found["pair"].high) == (-3, None)
    assert found["all"][0].tolist() == [7, 17, 27]
    sparse = {"indices": [[1, 2]], "values": [5.0], "dense_shape": [2, 3]}
    dense, ragged = model.composite(
        sparse, {"flat_values": [1.0], "nested_row_splits": [[0, 0, 1]]}
    )
    assert dense.tolist() == [[0, 0, 0], [0, 0, 5]] and ragged["flat_values"] == [2]
    assert model.concrete([3.0, 4.0], b=1.0).tolist() == [2, 3]


def test_signatures_describe_themselves(model):
    signature = model.signatures["update"]
    assert signature.structured_input_signature == ((), {"x": to.TensorSpec([None], "f4", "x")})
    assert signature.structured_outputs["rows"].shape == (4,)
    with pytest.raises(ValueError, match=r"float32\[None\]"):
        signature(x=ROWS)
    with pytest.raises(KeyError, match="advance"):
        model.signatures["serving_default"]


def test_ranks_that_depend_on_the_call_survive_saving(model, tmp_path):
    to.save({"any_rank": model.any_rank, "squeezed": model.squeezed}, tmp_path / "ranks.tonce")
    for each in (model, to.load(tmp_path / "ranks.tonce")):
        assert (each.any_rank([1.0, 2.0]), each.any_rank(ROWS)) == (3, 8)
        assert [each.squeezed(np.ones((n, 1), "f4")).shape for n in (1, 4)] == [(), (4,)]


def test_effects(model, capfd):
    model.checked([1.0, 2.0])
    assert capfd.readouterr().out == "sum: 3.0\n"
    with pytest.raises(to.CheckError, match="x must be positive"):
        model.checked([1.0, -2.0])


def test_random_ops(model):
    draw = to.function(lambda: model.noisy(np.zeros(4000, np.float32)), jit_compile=False)
    uniform, normal, integers, classes = draw()
    assert uniform.min() >= 0 and uniform.max() < 1 and abs(uniform.mean() - 0.5) < 0.04
    assert abs(normal.std() - 1) < 0.1 and abs(classes.mean() - 0.75) < 0.05
    assert set(integers) == {3, 4, 5, 6} and integers.dtype == np.int32
    assert not np.array_equal(draw()[0], uniform)


def test_a_custom_gradient_works_in_both_modes_and_for_variables(model):
    x = np.float32([0.2, 0.4, 0.7])
    assert to.jvp(model.rounded, (x,), (x,))[1] == pytest.approx(3 * x)
    with to.GradientTape() as tape:
        total = model.rounded(watched := to.watch(x)).sum()
    by_x, by_weights = tape.gradient(total, [watched, model.weights])
    assert by_x.tolist() == [3, 3, 3] and by_weights == pytest.approx(x)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("unsupported", "BesselY0, Dawsn"),
        ("reads", r"ReadFile \(refused: it touches files\)"),
        ("runs_python", r"PyFunc \(refused: it runs Python code\)"),
        ("narrow", "bfloat16 values"),
    ],
)
def test_an_obstacle_disables_only_what_reaches_it(name, reason):
    signatures = to.load(folder("obstacles")).signatures
    with pytest.raises(to.LoadError, match=reason) as refusal:
        signatures[name](x=[1.0])
    assert signatures[name].why_it_cannot_run() == str(refusal.value)
    assert signatures["fine"].why_it_cannot_run() is None


def test_an_unsupported_gradient_disables_only_derivatives():
    signature = to.load(folder("obstacles")).signatures["gradient_needs"]
    assert signature(x=[1.0])["output_0"] == [2]
    with pytest.raises(ValueError, match=r"custom gradient.*BesselY0"):
        to.grad(lambda x: signature(x=x)["output_0"].sum())(np.ones(1, np.float32))


def test_signatures_that_cannot_run_are_left_out_of_a_file(tmp_path):
    with pytest.warns(UserWarning, match="narrow, reads, runs_python, unsupported"):
        to.save(to.load(folder("obstacles")), tmp_path / "some.tonce")
    assert sorted(to.load(tmp_path / "some.tonce").signatures) == ["fine", "gradient_needs"]
