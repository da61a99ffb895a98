"""A decorated function shows its own signature and docstring, to people and to type checkers."""

import inspect
import os
import pydoc
import subprocess
import sys
import types

import pytest
from support.scripts import run

import traceonce as to

LIBRARY = '''
import traceonce as to

@to.function
def scale(x: float, by: float = 2.0) -> float:
    """Multiply by a factor."""
    return x * by

class Model:
    @to.function(jit_compile=False)
    def apply(self, x: float, *, twice: bool = False) -> list[float]:
        """Run the model."""
        return [x] * (1 + twice)

    @classmethod
    @to.function
    def named(cls, x: float) -> str:
        """Name a number."""
        return cls.__name__

    @staticmethod
    @to.function
    def halve(x: float) -> float:
        """Take a half."""
        return x / 2
'''
SCALE = "scale(x: float, by: float = 2.0) -> float", "Multiply by a factor."
APPLY = "apply(self, x: float, *, twice: bool = False) -> list[float]", "Run the model."
BOUND = "apply(x: float, *, twice: bool = False) -> list[float]", "Run the model."
NAMED = "named(x: float) -> str", "Name a number."
HALVE = "halve(x: float) -> float", "Take a half."
SHOWN = {
    "scale": [SCALE],
    "Model.apply": [APPLY],
    "model.apply": [BOUND],
    "model.named": [NAMED],
    "model.halve": [HALVE],
    "Model": [APPLY, NAMED, HALVE],
    "library": [SCALE, APPLY, NAMED, HALVE],
}


@pytest.fixture
def names(monkeypatch):
    library = types.ModuleType("library")
    monkeypatch.setitem(sys.modules, "library", library)
    own = run(LIBRARY, vars(library))
    return own | {"library": library, "model": library.Model()}


@pytest.mark.parametrize("what", SHOWN)
def test_help_shows_the_signature_and_the_docstring(what, names):
    text = pydoc.render_doc(eval(what, names), renderer=pydoc.plaintext)
    lines = [line.strip(" |") for line in text.splitlines()]
    for signature, docstring in SHOWN[what]:
        assert lines[lines.index(docstring) - 1].startswith(signature)


@pytest.mark.parametrize(
    ("what", "expected"),
    [
        ("scale", SCALE),
        ("model.apply", BOUND),
        ("scale.get_concrete_function(1.0)", SCALE),
        ("model.apply.get_concrete_function(1.0)", BOUND),
    ],
)
def test_inspect(what, expected, names):
    f = eval(what, names)
    assert (f"{f.__name__}{inspect.signature(f)}", inspect.getdoc(f)) == expected


def test_a_function_without_a_docstring_shows_none():
    text = pydoc.render_doc(to.function(lambda x: x), renderer=pydoc.plaintext)
    assert "traced" not in text


# A line that must be refused says so, and an ignore that is not needed is an error.
USES = """
from typing import Any, assert_type

model = Model()
assert_type(scale(1.0, by=3.0), float)
assert_type(to.function(scale, strict=True)(1.0), float)
assert_type(model.apply(1.0, twice=True), list[float])
assert_type(Model.apply(model, 1.0), list[float])
assert_type(Model.named(1.0), str)
assert_type(model.named(1.0), str)
assert_type(Model.halve(1.0), float)
assert_type(model.halve(1.0), float)
scale("one")  # type: ignore[arg-type]
scale(1.0, factor=3.0)  # type: ignore[call-arg]
model.apply(1.0, True)  # type: ignore
model.apply()  # type: ignore[call-arg]
model.halve("one")  # type: ignore[arg-type]

assert_type(scale.__name__, str)
assert_type(scale.explain(), str)
assert_type(model.apply.trace_count, int)
assert_type(scale.input_signature, tuple[Any, ...] | None)
assert_type(scale.python_function(1.0), float)
assert_type(scale.get_concrete_function(to.TensorSpec([]))(1.0), float)
assert_type(len(model.apply.get_concrete_function(1.0).graph), int)
scale.traces  # type: ignore[attr-defined]
"""


@pytest.mark.slow
def test_mypy_keeps_the_signature(tmp_path):
    (tmp_path / "uses.py").write_text(LIBRARY + USES)
    source = os.path.dirname(os.path.dirname(to.__file__))
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "uses.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": source},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout
