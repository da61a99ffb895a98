"""SavedModels that real TensorFlow wrote, with its answers. `make fixtures` writes them again."""

import atexit
import functools
import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).parents[1] / "io" / "tensorflow" / "fixtures.tar.xz"


@functools.cache
def _unpacked():
    root = Path(tempfile.mkdtemp(prefix="traceonce-fixtures-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(root, filter="data")
    return root


def folder(name):
    return _unpacked() / name


def copy_of(name, parent):
    return Path(shutil.copytree(folder(name), parent / name))


def _as_array(record):
    if record.keys() != {"dtype", "shape", "values"}:
        return record
    dtype = np.dtype(record["dtype"])
    parse = {"O": lambda text: text.encode("latin-1"), "b": "True".__eq__, "c": complex, "f": float}
    return np.array(list(map(parse.get(dtype.kind, int), record["values"])), dtype).reshape(
        record["shape"]
    )


@functools.cache
def expected(name):
    return json.loads((folder(name) / "expected.json").read_text(), object_hook=_as_array)


def assert_matches(actual, wanted, what="", tolerance=2e-4):
    """Lists and dicts of arrays. Integers and strings are exact."""
    if isinstance(wanted, dict):
        assert actual.keys() == wanted.keys(), what
        for key in wanted:
            assert_matches(actual[key], wanted[key], f"{what} {key}", tolerance)
    elif isinstance(wanted, list):
        assert len(actual) == len(wanted), what
        for position, pair in enumerate(zip(actual, wanted, strict=True)):
            assert_matches(*pair, f"{what} {position}", tolerance)
    elif wanted.dtype.kind in "fc":
        tolerance = max(tolerance, 4 * np.finfo(wanted.dtype).eps)
        np.testing.assert_allclose(
            actual, wanted, tolerance, tolerance / 10, err_msg=what, strict=True
        )
    else:
        actual = np.asarray(actual, object) if wanted.dtype == object else actual
        np.testing.assert_array_equal(actual, wanted, what, strict=True)


def weighted_sum(outputs):
    """The scalar whose gradient TensorFlow recorded."""
    floats = [np.ravel(each) for each in outputs if each.dtype == np.float32]
    return sum(np.sum(y * np.cos(np.cumsum(np.ones_like(y)) - 1)) for y in floats)
