"""Whole models against TensorFlow: as loaded, differentiated, mapped, and saved in our format."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.saved_models import assert_matches, expected, folder, weighted_sum

import traceonce as to

NETWORKS = [f"keras{v}_{kind}" for v in (2, 3) for kind in ("vision", "recurrent", "attention")]


def _load(name):
    return to.load(folder(name), "serve")


def _replay(model, name):
    for call in expected(name):
        outputs = model.signatures[call["signature"]](**call["inputs"])
        assert_matches(outputs, call["outputs"], call["signature"])


def _converted(model, tmp_path):
    to.save(model, tmp_path / "model.tonce")
    return to.load(tmp_path / "model.tonce")


def _check_gradients(model, name, **options):
    signature = model.signatures["serving_default"]

    def both(inputs):
        def total(_):
            outputs = signature(**inputs)
            return weighted_sum(outputs.values()), outputs

        return to.grad(total, has_aux=True)(model)

    calls = expected(name)
    specs = {
        key: to.TensorSpec((None, *x.shape[1:]), x.dtype) for key, x in calls[0]["inputs"].items()
    }
    traced = to.function(both, input_signature=[specs], **options)
    for call in calls:
        gradients, outputs = traced(call["inputs"])
        assert_matches(outputs, call["outputs"])
        assert_matches(gradients, call["gradients"], "gradient", 2e-3)
    assert traced.trace_count == 1


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_and_their_gradients(name):
    _check_gradients(_load(name), name, jit_compile=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_networks_compiled_and_converted(name, tmp_path):
    model = _load(name)
    model.signatures["serving_default"](**expected(name)[0]["inputs"])
    traces = to.stats().traces
    _replay(model, name)
    assert to.stats().traces == traces
    converted = _converted(_load(name), tmp_path)
    _replay(converted, name)
    _check_gradients(converted, name)


@pytest.mark.parametrize("name", ["objects", "session"])
def test_state_moves_as_in_tensorflow(name):
    _replay(_load(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["objects", "session"])
def test_state_moves_after_converting_and_pickling(name, tmp_path):
    _replay(_converted(_load(name), tmp_path), name)
    _replay(pickle.loads(pickle.dumps(_load(name))), name)


def test_a_model_can_be_mapped():
    call = expected("keras2_attention")[0]
    signature = _load("keras2_attention").signatures["serving_default"]

    (key,) = call["outputs"]

    @to.function(jit_compile=False)
    def one_by_one(steps):
        return to.vectorized_map(lambda row: signature(steps=row[None])[key][0], steps)

    assert_matches(one_by_one(call["inputs"]["steps"]), call["outputs"][key])


def test_tags_choose_a_graph():
    assert list(to.load(folder("session"), tags={"cpu", "train"}).signatures) == ["loops"]
    with pytest.raises(
        to.LoadError, match=r"2 graphs.*tags=\['serve'\] or tags=\['cpu', 'train'\]"
    ):
        to.load(folder("session"))
    with pytest.raises(to.LoadError, match=r"no graph with the tags \['train'\]"):
        to.load(folder("session"), "train")


def test_variables_of_a_session():
    model = _load("session")
    assert [each.name for each in model.variables] == [
        "parts/part_0",
        "parts/part_1",
        "gain",
        "calls",
    ]
    assert len(model.trainable_variables) == 3


def test_only_a_folder_imports_the_reader_and_nothing_imports_tensorflow():
    code = f"""
import sys, traceonce as to
assert "google.protobuf" not in sys.modules
to.load({str(folder("objects"))!r})
assert not {{"tensorflow", "scipy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def _recorded_calls():
    """Of the models in the folder that TRACEONCE_SAVED_MODELS names, each with an expected.npz."""
    root = os.environ.get("TRACEONCE_SAVED_MODELS")
    for path in sorted(Path(root).glob("*/expected.npz")) if root else ():
        with np.load(path) as arrays:
            names = sorted({key.rpartition("/out/")[0] for key in arrays if "/out/" in key})
        yield from (pytest.param(path, name, id=f"{path.parent.name}:{name}") for name in names)


@pytest.mark.slow
@pytest.mark.parametrize(("path", "name"), list(_recorded_calls()))
def test_public_models(path, name, tmp_path):
    """The arrays are under `NAME/in/KEY`, `NAME/out/KEY` and, for an attribute, `NAME/grad/KEY`."""
    with np.load(path) as arrays:
        inputs, outputs, gradients = (
            {key.removeprefix(start): arrays[key] for key in arrays if key.startswith(start)}
            for start in (f"{name}/in/", f"{name}/out/", f"{name}/grad/")
        )
    outputs = {key: x.astype(object) if x.dtype.kind == "S" else x for key, x in outputs.items()}
    for prepare in (lambda model: model, lambda model: _converted(model, tmp_path)):
        model = prepare(to.load(path.parent))
        if gradients:
            function = getattr(model, name)
            assert_matches({"output_0": function(*inputs.values())}, outputs)
            assert_matches(to.grad(function)(*inputs.values()), *gradients.values())
        else:
            assert_matches(model.signatures[name](**inputs), outputs, name, 1e-3)
