"""A bad file raises LoadError with its path and the cause. One that loads is safe to run."""

import io
import json
import random
import zipfile

import numpy as np
import pytest

import traceonce as to
from traceonce._io.tonce import container

TABLE = np.arange(12.0).reshape(4, 3)
ARGUMENTS = (np.linspace(-1, 1, 15).reshape(5, 3), np.array([3, 0, 1, 1, 2]))


def program(x, rows, scale=2.0):
    joined = np.concatenate([x[1:] * scale, x[rows] + TABLE[0]]).T
    total, _ = to.scan(lambda total, row: (total + row, None), np.zeros(3), x)
    return {"joined": joined, "total": total, "positive": x[x > 0]}


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    function = to.function(program)
    function.get_concrete_function(*ARGUMENTS)
    to.save(function, path := tmp_path_factory.mktemp("good") / "good.tonce")
    return path.read_bytes()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.tonce"


def members_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            if data is not None:
                archive.writestr(name, data)


def assert_refused(path, cause):
    with pytest.raises(to.LoadError, match=cause) as caught:
        to.load(path)
    assert str(path) in str(caught.value)


def assert_answers(function):
    result = function(*ARGUMENTS)
    x, rows = ARGUMENTS
    np.testing.assert_allclose(result["joined"], np.vstack([2 * x[1:], x[rows] + TABLE[0]]).T)
    np.testing.assert_allclose(result["total"], x.sum(axis=0), atol=1e-15)


def test_a_missing_file_and_a_folder(path):
    with pytest.raises(FileNotFoundError):
        to.load(path)
    assert_refused(path.parent, "folder")


def test_truncated(good, path):
    for length in [*range(0, len(good), 97), len(good) - 1]:
        path.write_bytes(good[:length])
        assert_refused(path, "truncated")


def test_a_flipped_bit_is_refused_or_harmless(good, path):
    for position in range(0, len(good), 13):
        damaged = bytearray(good)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            function = to.load(path)
        except to.LoadError:
            continue
        assert_answers(function)


def test_zipping_again_is_no_edit(good, path):
    write_zip(path, {"arrays/": b"", **dict(reversed(members_of(good).items()))})
    assert_answers(to.load(path))


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("manifest.json", lambda: None, "holds no manifest.json"),
        ("manifest.json", lambda: b"{", "JSONDecodeError"),
        ("manifest.json", lambda: b"[]", "should be of type dict"),
        ("manifest.json", lambda: b"{}", "not saved by traceonce"),
        ("manifest.json", lambda: b"[" * 100_000, "damaged"),
        ("checksum", lambda: None, "holds no checksum"),
        ("arrays/0.npy", lambda: None, "holds no arrays/0.npy"),
        ("arrays/0.npy", lambda: npy(np.array([print])), "does not hold little-endian numbers"),
        ("arrays/0.npy", lambda: npy(TABLE)[:-8], "wrong length"),
        ("padding", lambda: bytes(80_000_000), "unpacked size .* over the limit"),
    ],
)
def test_bad_members(name, contents, cause, good, path):
    write_zip(path, members_of(good) | {name: contents()})
    assert_refused(path, cause)


def test_an_edited_array(good, path):
    members = members_of(good)
    members["arrays/0.npy"] = members["arrays/0.npy"][:-1] + b"\1"
    write_zip(path, members)
    assert_refused(path, "edited")


def node(manifest, op):
    return next(each for graph in manifest["graphs"] for each in graph["nodes"] if each["op"] == op)


def trace(manifest):
    return manifest["objects"][0]["traces"][0]


def first_argument(manifest):
    return trace(manifest)["arguments"]["children"][0]["leaf"]


EDITS = {
    "format version 2.*newer traceonce": lambda m: m.update(version=2),
    "checksum does not match": lambda m: m["objects"][0].update(name="other"),
    "no object number 7": lambda m: m.update(root=7),
    "kind of object 'robot' is unknown": lambda m: m["objects"][0].update(kind="robot"),
    "op 'teleport' is unknown": lambda m: node(m, "gather").update(op="teleport"),
    "runs Python code": lambda m: node(m, "gather").update(op="callback"),
    "no attribute 'mode'": lambda m: node(m, "gather")["attributes"].update(mode=1),
    "no node number 999": lambda m: node(m, "gather").update(inputs=[999]),
    "gather: expected": lambda m: node(m, "gather")["attributes"].update(axes=[5]),
    "has a cycle": lambda m: node(m, "scan")["attributes"].update(body=trace(m)["graph"]),
    "number of elements": lambda m: node(m, "parameter")["attributes"]["type"].update(
        shape=[2**40, 2**40]
    ),
    "trace 0 of program: expected float64": lambda m: first_argument(m).update(dtype="int8"),
    "array for a scalar": lambda m: first_argument(m).update(kind="python"),
    "not its graph's results": lambda m: trace(m).update(written=[0]),
    "its guard": lambda m: trace(m).update(guard=trace(m)["graph"]),
    "not the function's parameters": lambda m: m["objects"][0]["parameters"].pop(),
}


@pytest.mark.parametrize("cause", EDITS)
def test_edited_manifests(cause, good, path):
    members = members_of(good)
    EDITS[cause](manifest := json.loads(members["manifest.json"]))
    write_zip(path, members | {"manifest.json": json.dumps(manifest)})
    assert_refused(path, cause)


def places(parent):
    for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
        if key != "origin":
            yield parent, key
            if isinstance(child, dict | list):
                yield from places(child)


def mutate(manifest, rng):
    """Mostly a change that keeps the JSON type, since those get furthest."""
    every = list(places(manifest))
    parent, key = rng.choice(every)
    old = parent[key]
    if rng.random() < 0.1:
        del parent[key]
    elif rng.random() < 0.1:
        parent[key] = rng.choice([None, True, -1, 0.5, "", [], {}])
    elif type(old) is int:
        parent[key] = rng.choice([old + 1, old - 1, old + 2, -old, 0, 1, 2**62, 2**64])
    else:
        alike = [each[at] for each, at in every if type(each[at]) is type(old)]
        parent[key] = json.loads(json.dumps(rng.choice(alike)))


def test_a_mutated_manifest_is_refused_or_runs_safely(good, path):
    members = members_of(good)
    arrays = [np.load(io.BytesIO(data)) for name, data in members.items() if name.endswith(".npy")]
    rng, refused, answered = random.Random(0), 0, 0
    for _ in range(200):
        mutate(manifest := json.loads(members["manifest.json"]), rng)
        container.write(str(path), manifest, arrays)  # With a checksum that matches.
        try:
            function = to.load(path)
        except to.LoadError:
            refused += 1
            continue
        try:
            function(*ARGUMENTS)
            answered += 1
        except (ValueError, IndexError, ArithmeticError, MemoryError):
            pass
        except TypeError as error:
            assert "argument" in str(error)
    assert refused > 50
    assert answered > 10
