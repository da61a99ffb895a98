import re
from pathlib import Path

import numpy as np
import pytest
from support import saved_models

import traceonce as to


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_overview(traceonce, model):
    assert {
        "serving_default: can run",
        "input x float32[n, 2]",
        "output scores float32[n]",
        "output total float32[]",
        "tools.pick function(x: float64[None], at: uint8[None]) -> float64[None]",
        "Variables: 3 values, of which 2 are trainable",
        "weights float32[2] trainable 'w'",
        "calls int64[] fixed",
    } <= set(rows(traceonce.text("show", model)))


def test_cycles_private_attributes_and_names_that_would_drive_a_terminal(traceonce):
    module = to.Module()
    module.itself, module._hidden, module.parts = module, 5, {"\x1b[2J": to.Variable(1.0)}
    to.save(module, "odd.tonce")
    text = traceonce.text("show", "odd.tonce")
    assert "parts.\\x1b[2J" in text and "\x1b" not in text and "_hidden" not in text
    assert "_hidden 5" in rows(traceonce.text("show", "odd.tonce", "--all"))
    assert "nor any other function" in traceonce.error("run", "odd.tonce")


def test_a_graph_as_text(traceonce, model):
    graph = to.load(model).halve._export().traces[0].graph
    assert traceonce.text("show", model, "--graph", "-f", "halve") == f"{graph}\n"


def test_a_graph_for_graphviz(traceonce, model):
    graph = to.load(model).halve._export().traces[0].graph
    text = traceonce.text("show", model, "--dot", "-f", "halve")
    defined = re.findall(r"(\w+) \[label=[\"r]", text)
    used = {name for edge in re.findall(r"(\w+) -> (\w+)", text) for name in edge}
    assert used <= set(defined) and len(defined) == len(set(defined))
    assert len(re.findall(r'^  v\d+ \[label=".*"\];', text, re.MULTILINE)) == len(graph)
    assert text.count("{") == text.count("}") == 3


@pytest.mark.parametrize("command", [["show"], ["run"], ["convert", "out.tonce"]])
def test_what_is_no_model_gets_one_line(traceonce, model, command):
    Path("cut.tonce").write_bytes(model.read_bytes()[:-40])
    Path("weights.h5").write_bytes(b"\x89HDF\r\n")
    causes = {
        "cut.tonce": "cannot load",
        "weights.h5": "Keras",
        "lost": "lost: ",
        ".": "saved_model",
    }
    for path, cause in causes.items():
        assert cause in traceonce.error(command[0], path, *command[1:])
    assert not Path("out.tonce").exists()


def test_usage(traceonce):
    assert "required" in traceonce.error()
    assert "invalid choice" in traceonce.error("list")
    assert "--signature" in traceonce.text("run", "--help")


def test_show_says_which_signatures_of_a_saved_model_can_run(traceonce):
    folder = saved_models.folder("obstacles")
    text = traceonce.text("show", folder)
    assert "fine: can run" in rows(text)
    assert re.search(r"unsupported: .*cannot run.*BesselY0, Dawsn", text)
    assert "ReadFile" in traceonce.error("run", folder, "-s", "reads", "[1]")
    assert "ReadFile" in traceonce.error("show", folder, "-s", "reads", "--graph")
    assert "return" in traceonce.text("show", folder, "-s", "fine", "--graph")


def test_convert_warns_of_what_it_leaves_out(traceonce):
    status, _, err = traceonce("convert", saved_models.folder("obstacles"), "out.tonce")
    assert status == 0 and re.fullmatch(r"traceonce: warning: .*reads.*\n", err)
    assert "fine" in to.load("out.tonce").signatures


@pytest.mark.parametrize("is_converted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_saved_model_gives_tensorflow_s_outputs(traceonce, is_converted):
    source, case = [saved_models.folder("session")], saved_models.expected("session")[0]
    assert "--tags serve or --tags cpu,train" in traceonce.error("show", *source)
    source += ["--tags", "serve"]
    if is_converted:
        traceonce.text("convert", *source, "out.tonce")
        source = ["out.tonce"]
    np.savez("in.npz", **case["inputs"])
    traceonce.text("run", *source, "-s", case["signature"], "in.npz", "-o", "out.npz")
    with np.load("out.npz") as outputs:
        saved_models.assert_matches(dict(outputs), case["outputs"])
