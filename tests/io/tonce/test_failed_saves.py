"""A save that cannot finish says why, and leaves the old file whole."""

import errno
import os
import subprocess
import sys

import numpy as np
import pytest

import traceonce as to

VECTOR = to.TensorSpec((3,), np.float64)


def function(fn):
    return to.function(fn, input_signature=[VECTOR])


def with_argument(value):
    apply = to.function(lambda x, options: x * 2)
    apply.get_concrete_function(VECTOR, {"mode": value})
    return apply


@pytest.fixture
def path(tmp_path):
    (old := tmp_path / "saved.tonce").write_bytes(b"the old file")
    return old


def assert_untouched(path):
    assert path.read_bytes() == b"the old file"
    assert list(path.parent.iterdir()) == [path]


REFUSED = {
    "never been traced": lambda: to.function(lambda x: x),
    r"\['a'\]\['b'\] is the function .* never": lambda: {"a": {"b": to.function(lambda x: x)}},
    "Wrap it in to.function": lambda: np.sum,
    r"\['w'\] is of type ndarray": lambda: {"w": np.ones(3)},
    "keys must be strings": lambda: {1: function(lambda x: x)},
    r"options\['mode'\] .* has no saved form": lambda: with_argument(object()),
    "a result .* has no saved form": lambda: function(lambda x: (x, print)),
    r"(?s)numpy_function.* runs Python code.*test_failed_saves.py": lambda: function(
        lambda x: to.numpy_function(np.sort, [x], VECTOR)
    ),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused(cause, path):
    with pytest.raises(to.SaveError, match=cause) as caught:
        to.save(REFUSED[cause](), path)
    assert str(path) in str(caught.value)
    assert_untouched(path)


@pytest.mark.parametrize("signatures", [np.sum, {"a": {}}, {1: function(lambda x: x)}])
def test_bad_signatures(signatures, path):
    with pytest.raises(to.SaveError, match="a signature needs"):
        to.save({}, path, signatures)
    assert_untouched(path)


def test_bad_paths(path):
    with pytest.raises(to.SaveError, match="folder"):
        to.save({}, path.parent)
    with pytest.raises(FileNotFoundError, match=r"missing.+saved"):
        to.save({}, path.parent / "missing" / "saved")
    assert_untouched(path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_interrupted(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        to.save(function(lambda x: x), path)
    assert_untouched(path)


def test_killed_while_writing(path):
    script = """
import os, sys, numpy as np, traceonce as to
np.lib.format.write_array = lambda *args, **kwargs: os._exit(9)
table = np.arange(100.0)
to.save(to.function(lambda x: x * table, input_signature=[to.TensorSpec((), float)]), sys.argv[1])
"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == 9
    assert path.read_bytes() == b"the old file"


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_replacing_keeps_links_and_permissions(path):
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    to.save({}, link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    assert to.load(path) == {}
