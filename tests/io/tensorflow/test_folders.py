"""Folders and files that are damaged, hostile, or not what they were taken for."""

import random
import zipfile

import numpy as np
import pytest
from google.protobuf import text_format
from support.saved_models import copy_of

import traceonce as to
from traceonce._io.tensorflow.format import schema, tensors

SHARD = "variables/variables.data-00000-of-00001"
INDEX = "variables/variables.index"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def _flipped(position):
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


def _edit(path, change):
    model = schema.parse("SavedModel", (path / "saved_model.pb").read_bytes(), "")
    change(model.meta_graphs[0])
    (path / "saved_model.pb").write_bytes(model.SerializeToString())


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (SHARD, None, "shard .*data-00000-of-00001 is missing"),
        (SHARD, _flipped(2), "weights.* fails its checksum"),
        (SHARD, _flipped(-9), "OBJECT_GRAPH.* fails its checksum"),
        (SHARD, lambda data: data[:-5], "shard .* is truncated"),
        (SHARD, lambda _: POINTER, "Git LFS pointer.*git lfs pull"),
        (INDEX, None, "variables.index is missing"),
        (INDEX, _flipped(20), "a block of .*index fails its checksum"),
        (INDEX, lambda data: data[:-5], "index is truncated"),
        (INDEX, lambda _: POINTER, "Git LFS pointer"),
        ("saved_model.pb", None, "no saved_model.pb"),
        ("saved_model.pb", lambda data: data[:-5], "saved_model.pb is damaged"),
        ("saved_model.pb", lambda _: b"", "holds no graph"),
        ("saved_model.pb", lambda _: POINTER, "saved_model.pb is a Git LFS pointer"),
        ("assets/words.txt", None, "assets.words.txt is missing"),
        ("assets/words.txt", lambda _: POINTER, "Git LFS pointer"),
        ("assets/words.txt", lambda _: b"cat\t1\n", "has 1 lines, and should have 2"),
        ("assets/words.txt", lambda _: b"cat\t1\nhat\n", "a line of the vocabulary"),
    ],
)
def test_a_damaged_file(tmp_path, name, change, message):
    path = copy_of("objects", tmp_path)
    data = (path / name).read_bytes()
    (path / name).unlink()
    if change:
        (path / name).write_bytes(change(data))
    with pytest.raises(to.LoadError, match=message):
        to.load(path)


def test_other_kinds_of_file_and_folder(tmp_path):
    (tmp_path / "versions").mkdir()
    for version in ("9", "10"):
        copy_of("obstacles", tmp_path).rename(tmp_path / "versions" / version)
    (tmp_path / "weights").write_bytes(b"\x89HDF\r\n\x1a\n")
    (tmp_path / "pointer.tonce").write_bytes(POINTER)
    with zipfile.ZipFile(tmp_path / "model.keras", "w") as archive:
        archive.writestr("model.weights.h5", "")
    messages = {
        "versions": "parent of numbered version folders.*versions.10",
        "versions/9/variables": "it is a checkpoint",
        "versions/9/saved_model.pb": "Load its folder",
        "weights": r"Keras HDF5 \(.h5\) file.*export",
        "model.keras": r"Keras archive \(.keras\).*export",
        "pointer.tonce": "Git LFS pointer",
    }
    for name, message in messages.items():
        with pytest.raises(to.LoadError, match=message):
            to.load(tmp_path / name)


@pytest.mark.parametrize("name", ["../../words.txt", "{outside}", "link"])
@pytest.mark.skipif("os.name == 'nt'", reason="a symbolic link needs privileges on Windows")
def test_an_asset_cannot_leave_the_folder(tmp_path, name):
    path, outside = copy_of("objects", tmp_path), tmp_path / "words.txt"
    outside.write_bytes((path / "assets/words.txt").read_bytes())
    (path / "assets/link").symlink_to(outside)
    _edit(
        path,
        lambda graph: setattr(graph.asset_file_def[0], "filename", name.format(outside=outside)),
    )
    with pytest.raises(to.LoadError, match="outside the model's folder"):
        to.load(path)


def test_functions_that_call_each_other_are_refused(tmp_path):
    def close_the_circle(graph):
        for function in graph.graph_def.library.function:
            for node in function.node_def:
                if "f" in node.attr:
                    node.attr["f"].func.name = function.signature.name

    path = copy_of("obstacles", tmp_path)
    _edit(path, close_the_circle)
    with pytest.raises(to.LoadError, match=r"functions form a cycle.* (\S+) -> \1"):
        to.load(path)


def test_the_text_form(tmp_path):
    path = copy_of("obstacles", tmp_path)
    model = schema.parse("SavedModel", (path / "saved_model.pb").read_bytes(), "")
    (path / "saved_model.pb").unlink()
    (path / "saved_model.pbtxt").write_text(
        f"unread_field: 1\n{text_format.MessageToString(model)}"
    )
    assert to.load(path).signatures["fine"].why_it_cannot_run() is None


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({"dtype": "DT_FLOAT"}, np.float32([0, 0, 0])),
        ({"dtype": "DT_INT16", "int_val": [4, -5]}, np.int16([4, -5, -5])),
        ({"dtype": "DT_HALF", "half_val": [0x3C00]}, np.float16([1, 1, 1])),
        (
            {"dtype": "DT_STRING", "string_val": [b"a", b"b\0"]},
            np.array([b"a", b"b\0", b"b\0"], "O"),
        ),
    ],
)
def test_a_constant_with_too_few_values(fields, wanted):
    tensor = schema.new("TensorProto", tensor_shape={"dim": [{"size": 3}]}, **fields)
    np.testing.assert_array_equal(tensors.array_of(tensor), wanted, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["objects", "session"])
def test_random_damage_to_a_graph_gives_only_load_errors(tmp_path, name):
    path, rng = copy_of(name, tmp_path), random.Random(0)
    data, refused = (path / "saved_model.pb").read_bytes(), 0
    for _ in range(60):
        damaged = bytearray(data)
        for _ in range(3):
            damaged[rng.randrange(len(data))] = rng.randrange(128)
        (path / "saved_model.pb").write_bytes(damaged)
        try:
            signatures = to.load(path, "serve").signatures.values()
            refused += any([signature.why_it_cannot_run() for signature in signatures])  # noqa: C419
        except to.LoadError:
            refused += 1
    assert refused


def test_damage_that_only_a_call_meets_is_a_load_error(tmp_path):
    path = copy_of("objects", tmp_path)
    model = schema.parse("SavedModel", (path / "saved_model.pb").read_bytes(), "objects")
    for function in model.meta_graphs[0].graph_def.library.function:
        if "_squeezed_" in function.signature.name:
            del function.signature.output_arg[:]
    (path / "saved_model.pb").write_bytes(model.SerializeToString())
    with pytest.raises(to.LoadError, match="squeezed cannot run: it is damaged"):
        to.load(path).squeezed(np.ones((3, 1), np.float32))
