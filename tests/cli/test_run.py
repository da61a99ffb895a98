import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import traceonce as to

X = [[1, 2], [3, 0.1]]
SCORED = {"scores": [5.0, 3.2], "total": 6.1}


@pytest.mark.parametrize(
    "word",
    [
        "x=[[1, 2], [3, 0.1]]",
        '{"x": [[1, 2], [3, 0.1]]}',
        "[[1, 2], [3, 0.1]]",
        *("x=x.npy", "x.npy", "x=swapped.npy", "x=no suffix", "a=b.npy"),
        *("named.npz", "x=named.npz", "unnamed.npz"),
        *("named.json", "x=named.json", "x=utf-8-sig.json", "x=utf-16.json", "-", "x=-"),
    ],
)
def test_every_way_to_give_an_input(traceonce, model, word, monkeypatch):
    for name in ("x.npy", "a=b.npy"):
        np.save(name, X)
    np.save("swapped.npy", np.array(X, ">f4", order="F"))
    Path("no suffix").write_bytes(Path("x.npy").read_bytes())
    np.savez_compressed("named.npz", x=X)
    np.savez("unnamed.npz", X)
    Path("named.json").write_text(json.dumps({"x": X}))
    for encoding in ("utf-8-sig", "utf-16"):
        Path(f"{encoding}.json").write_text(json.dumps(X, indent=1), encoding, newline="\r\n")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("x.npy").read_bytes())))
    assert traceonce.json("run", model, word) == SCORED


def test_an_empty_list_is_a_batch_of_none(traceonce, model):
    assert traceonce.json("run", model, "x=[]") == {"scores": [], "total": 0.0}


def test_outputs_go_to_files(traceonce, model):
    assert traceonce.text("run", model, "-o", "out.npz", f"x={X}") == ""
    with np.load("out.npz") as out:
        np.testing.assert_array_equal(out["scores"], np.float32([5, 3.2]), strict=True)
    traceonce.text("run", model, f"x={X}", "-o", "out.json")
    assert json.loads(Path("out.json").read_text("utf-8")) == SCORED
    traceonce.text("run", model, "-f", "tools.pick", "x=[4, 5]", "at=[1.0]", "-o", "out.npy")
    assert np.load("out.npy") == [5.0]
    assert "Use .npz" in traceonce.error("run", model, f"x={X}", "-o", "out.npy")
    assert np.load("out.npy") == [5.0]


def test_nests_defaults_and_constants(traceonce, model):
    def scale(*words):
        return traceonce.json("run", model, "--function", "scale", *words)["output_0"]

    batch = 'batch={"x": [1], "pair": [[0], [10]]}'
    assert scale(batch) == [12]
    assert scale(batch, "factor=3", "negate=true") == [-13]
    assert scale("batch.x=[2]", "batch.pair.0=[0]", "batch.pair.1=[1]") == [5]
    assert "negate was saved as True" in traceonce.error(
        "run", model, "-f", "scale", batch, "negate=7"
    )


def test_the_trace_for_the_given_dtype_is_chosen(traceonce):
    double = to.function(lambda x: x + x)
    for dtype in (np.float32, np.int8, np.int64):
        double.get_concrete_function(to.TensorSpec([None], dtype))
    to.save(double, "double.tonce")
    np.save("x.npy", np.int8([100]))
    assert traceonce.json("run", "double.tonce", "x.npy") == {"output_0": [-56]}
    assert traceonce.json("run", "double.tonce", f"[{2**60 + 1}]") == {"output_0": [2**61 + 2]}


def test_strings_and_complex_numbers(traceonce, model):
    words = "run", model, "-f", "tools.head"
    given = '["\\u00e9a", {"b64": "/wAB"}, "a=b"]'
    assert traceonce.json(*words, given) == {"output_0": ["é", {"b64": "/wA="}, "a="]}
    assert "Write to .json" in traceonce.error(*words, given, "-o", "out.npy")
    np.save("text.npy", ["abc", "d"])
    traceonce.text(*words, "text.npy", "-o", "out.npy")
    assert np.load("out.npy").astype(str).tolist() == ["ab", "d"]
    turned = traceonce.json("run", model, "-f", "tools.turn", '["1+2j", 3]')["output_0"]
    assert list(map(complex, turned)) == [-2 + 1j, 3j]


def test_a_written_input_is_an_output_and_printing_is_not(traceonce, model):
    status, out, err = traceonce("run", model, "-f", "halve", "[2, 2]")
    assert (status, json.loads(out), err) == (0, {"x": [0.5, 0.5]}, "halving\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no value is given for x (float32[n, 2])"),
        (["y=1"], "there is no input 'y'. The inputs are x"),
        (["x=[1, 2]"], "x has shape (2,), but float32[n, 2] is expected"),
        (["x=[[1, 2], [3]]"], "x is ragged"),
        (["x=[[1, null]]"], "x[0][1] is null, not a number"),
        (['x=[[1, "2"]]'], "x[0][1] is '2', not a number"),
        (["x=[[1, 2], [1e40, 0]]"], "x[1][0] is 1e+40, which does not fit in float32"),
        (["x=[[1, 2]"], "is neither a file nor JSON"),
        (["x=" + "[" * 100_000], "nested too deeply"),
        (["x=[[1, 2]]", "x=[[1, 2]]"], "x is given twice"),
        (['{"x": 1, "x": 2}'], "the key 'x' twice"),
        (["x=lost.npy"], "lost.npy: No such file"),
        (["x=."], "Permission denied" if os.name == "nt" else "Is a directory"),
        (["x=empty.npy"], "empty.npy is empty"),
        (["x=cut.npy"], "cut.npy is not a sound .npy"),
        (["x=twice.npy"], "more data follows"),
        (["x=objects.npy"], "holds pickled objects"),
        (["x=dates.npy"], "x has dtype datetime64[D]"),
        (["x=table.csv"], "table.csv is not .npy, .npz or valid JSON"),
        (["x=two.npz"], "x takes one array, and is given several: a, b"),
        (["-s", "other"], "no signature 'other'. Use --signature serving_default, or --function"),
        (["-f", "weights"], "there is no function 'weights'"),
        (["-f", "tools.pick", "[1]"], "name the inputs"),
        (["-f", "tools.pick", "x=[1]", "at=[0, 256]"], "at[1] is 256, which does not fit in uint8"),
        (["-f", "tools.pick", "x=[1]", "at=[0.5]"], "at[0] is 0.5, which does not fit in uint8"),
        (["-f", "tools.pick", "x=[1]", "at=[3]"], "IndexError: index 3 is out of bounds"),
        (["-o", "out.txt"], "must end in .json, .npy, .npz"),
        (["-o", "lost/out.npz"], "there is no folder lost"),
        (["--unknown"], "unrecognized arguments: --unknown"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_line(traceonce, model, words, cause):
    np.save("x.npy", X)
    whole = Path("x.npy").read_bytes()
    files = {"empty.npy": b"", "cut.npy": whole[:-3], "twice.npy": whole * 2, "table.csv": b"1,2"}
    for name, contents in files.items():
        Path(name).write_bytes(contents)
    np.save("objects.npy", np.array(X, object))
    np.save("dates.npy", np.zeros((1, 2), "M8[D]"))
    np.savez("two.npz", a=X, b=X)
    assert cause in traceonce.error("run", model, *words)


@pytest.mark.skipif("os.name == 'nt'", reason="Windows reports no broken pipe")
def test_as_a_process_whose_reader_has_gone(model):
    command = [sys.executable, "-m", "traceonce", "show", model]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, timeout=120)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")
