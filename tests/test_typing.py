"""Transforms and decorators keep a function's parameters, for `help` and for type checkers."""

import inspect
import pydoc
import re
from pathlib import Path

import numpy as np
import pytest

import traceonce as to

TRANSFORMS = [
    *(to.grad, to.value_and_grad, to.jacobian, to.hessian, to.laplacian),
    *(to.vmap, to.custom_gradient, to.custom_jvp),
]


def energy(x, /, mass=1.0, *, damping=0.0):
    """The energy of a spring."""


@pytest.mark.parametrize("fn", [energy, to.function(energy)], ids=["plain", "compiled"])
@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: transform.__name__)
def test_help_shows_the_name_the_signature_and_the_docstring(transform, fn):
    wrapped = transform(fn)
    assert inspect.signature(wrapped) == inspect.signature(energy)
    page = pydoc.render_doc(wrapped, renderer=pydoc.plaintext)
    assert "energy(x, /, mass=1.0, *, damping=0.0)\n    The energy of a spring." in page


class Power(to.Primitive):
    """Raises to a power."""

    def __init__(self, exact=True):
        self.exact = exact

    def shape(self, x, exponent):
        return x.shape, x.dtype

    def evaluate(self, x, exponent):
        return x**exponent


class Square(Power):
    def __call__(self, x):
        return super().__call__(x, 2)


@pytest.mark.parametrize(
    ("value", "signature"),
    [
        (Power, "(exact=True)"),
        (Power(), "(x, exponent)"),
        (to.grad(Power()), "(x, exponent)"),
        (Square(), "(x)"),
    ],
)
def test_a_primitive_has_the_parameters_of_its_evaluate(value, signature):
    assert str(inspect.signature(value)) == signature


def test_a_primitive_takes_them_by_name_and_has_help():
    assert Power()(exponent=3, x=np.array(2.0)) == 8
    page = pydoc.render_doc(Power(), renderer=pydoc.plaintext)
    assert "Raises to a power." in page
    assert "evaluate(self, x, exponent)" in page


TYPED = """
from collections.abc import Callable
from typing import Any, assert_type

import traceonce as to

def energy(x: float, *, mass: float = 1.0) -> float:
    return mass * x * x

@to.custom_gradient
def rounded(x: float) -> tuple[float, Callable[[float], float]]:
    return round(x), lambda dy: dy

@to.custom_jvp
def softplus(x: float) -> float:
    return x

@softplus.defjvp
def softplus_rule(primals: Any, tangents: Any) -> tuple[float, float]:
    return softplus(*primals), tangents[0]

class Spring:
    @to.custom_jvp
    def force(self, x: float) -> float:
        return -x

class Power(to.Primitive):
    def evaluate(self, x: float, exponent: int) -> Any:
        return x**exponent

assert_type(to.value_and_grad(energy)(1.0, mass=2.0), tuple[float, Any])
assert_type(rounded(1.0), float)
assert_type(softplus(1.0), float)
assert_type(softplus_rule((1.0,), (1.0,)), tuple[float, float])
assert_type(Spring().force(1.0), float)
assert_type(Spring.force(Spring(), 1.0), float)
to.vmap(to.grad(energy))(1.0, mass=2.0)
Power()(2.0, exponent=3)

to.grad(energy)(1.0, weight=2.0)  # call-arg
to.value_and_grad(energy)()  # call-arg
to.jacobian(energy)("one")  # arg-type
to.hessian(energy)(1.0, mass="two")  # arg-type
to.laplacian(energy)()  # call-arg
to.vmap(energy)(1.0, weight=2.0)  # call-arg
to.profile(energy, "one")  # arg-type
rounded()  # call-arg
softplus("one")  # arg-type
Spring().force()  # call-arg
Power()(2.0)  # call-arg
"""


@pytest.mark.slow
def test_mypy_finds_the_wrong_calls_and_no_others(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(Path(to.__file__).parents[1]))
    report = api.run(["--strict", "--follow-imports=silent", "-c", TYPED])[0]
    found = re.findall(r"^<string>:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    lines = enumerate(TYPED.splitlines(), 1)
    assert found == [(str(at), line.split("# ")[1]) for at, line in lines if "# " in line], report
