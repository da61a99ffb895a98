import io
import sys
import threading

import numpy as np
import pytest

import traceonce as to
from traceonce import _slow_notice
from traceonce._backends.cpu.runtime import compilation


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.is_written = threading.Event()

    def isatty(self):
        return True

    def flush(self):
        self.is_written.set()


class Notebook(Terminal):
    __module__ = "ipykernel.iostream"

    def isatty(self):
        return False


class File(Terminal):
    def isatty(self):
        return False


def wait_in_compiler(stream, monkeypatch, seconds):
    library_for = compilation.library_for

    def slowly(manifest):
        stream.is_written.wait(seconds)
        return library_for(manifest)

    monkeypatch.setattr(compilation, "library_for", slowly)
    monkeypatch.setattr(sys, "stderr", stream)

    def double(x):
        return x * 2

    function = to.function(double)
    for _ in range(2):
        np.testing.assert_array_equal(function(np.ones(2)), [2, 2])
    return stream.getvalue()


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_wait_is_explained_once(kind, monkeypatch):
    monkeypatch.setattr(_slow_notice, "PATIENCE", 0.5)
    (line,) = wait_in_compiler(kind(), monkeypatch, 30).splitlines()
    assert line.startswith("traceonce: compiling ") and "double" in line


@pytest.mark.parametrize(("kind", "patience"), [(Terminal, 600), (File, 0)])
def test_a_short_wait_and_a_log_file_stay_silent(kind, patience, monkeypatch):
    monkeypatch.setattr(_slow_notice, "PATIENCE", patience)
    assert wait_in_compiler(kind(), monkeypatch, 0.05) == ""
