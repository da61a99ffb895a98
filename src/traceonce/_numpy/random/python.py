"""The methods of `random.Random` that take and give numbers."""

from __future__ import annotations

import inspect
import random
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, refusal, wrap
from traceonce._ir.graph.types import FLAG, FLOAT64, INT64, SIZE, ArrayType
from traceonce._ir.ops.effects.draws import PYTHON
from traceonce._numpy.random.rules import TracedGenerator, rule, scalar

_REAL = ArrayType(FLOAT64)


def _real(rng: TracedGenerator, method: str, *parameters: Any) -> Any:
    return wrap(rng.draw(method, _REAL, *(scalar(x, FLOAT64) for x in parameters)), Kind.PYTHON)


def _integer(value: Any) -> Any:
    if type(value) is int and not -(2**62) <= value < 2**62:
        raise refusal("a draw of integers this large cannot be traced")
    return value if type(value) is int else wrap(scalar(value), Kind.PYTHON)


def below(rng: TracedGenerator, bound: Any) -> Any:
    return wrap(rng.draw("randrange", SIZE, scalar(bound)), Kind.PYTHON)


@rule("random", PYTHON)
def _random(rng: TracedGenerator) -> Any:
    return _real(rng, "random")


@rule("uniform", PYTHON)
def _uniform(rng: TracedGenerator, a: Any, b: Any) -> Any:
    return a + (b - a) * _random(rng)


@rule("gauss", PYTHON)
def _gauss(rng: TracedGenerator, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _real(rng, "gauss") * sigma


@rule("normalvariate", PYTHON)
def _normalvariate(rng: TracedGenerator, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _real(rng, "normalvariate") * sigma


@rule("expovariate", PYTHON)
def _expovariate(rng: TracedGenerator, lambd: Any = 1.0) -> Any:
    return _real(rng, "expovariate", 1.0) / lambd


@rule("randrange", PYTHON)
def _randrange(rng: TracedGenerator, start: Any, stop: Any = None, step: Any = 1) -> Any:
    if type(step) is not int or not step or (stop is None and step != 1):
        raise refusal("randrange can be traced only with a constant step")
    first, end = map(_integer, (0, start) if stop is None else (start, stop))
    return first + step * below(rng, end - first if step == 1 else -((first - end) // step))


@rule("randint", PYTHON)
def _randint(rng: TracedGenerator, a: Any, b: Any) -> Any:
    return _randrange(rng, a, _integer(b) + 1)


@rule("getrandbits", PYTHON)
def _getrandbits(rng: TracedGenerator, k: Any, /) -> Any:
    if type(k) is not int or k > 63:
        raise refusal("getrandbits can be traced only for a constant number of bits, up to 63")
    return wrap(rng.draw("getrandbits", SIZE, scalar(k)), Kind.PYTHON)


def seed_of(value: Any) -> Any:
    """A seed as a node. Only an int traces: Python seeds from a float by its hash."""
    if value.__class__ is not int:
        raise refusal("a Python generator can be traced only with a seed that is an int")
    return scalar(value, INT64)


@rule("seed", PYTHON)
def _seed(rng: TracedGenerator, a: Any = None) -> None:
    rng.draw("seed", FLAG, *() if a is None else [seed_of(a)])


def _distribution(method: str, *, gives_float: bool = False) -> None:
    """Register a method that the generator runs whole.

    As in Python, the result is a NumPy scalar if a parameter is one, unless it `gives_float`.
    """
    signature = inspect.signature(getattr(random.Random, method))

    @rule(method, PYTHON)
    def draw(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        rng, *parameters = (each for each in bound.args if each is not None)
        numpys = [each for each in parameters if kind_of(each) is not Kind.PYTHON]
        if any(np.result_type(each, 1.0) != FLOAT64 for each in numpys):
            raise refusal(f"{method} cannot be traced with parameters of low precision")
        kind = Kind.SCALAR if numpys and not gives_float else Kind.PYTHON
        return wrap(node_of(_real(rng, method, *parameters)), kind)


for _method in ("betavariate", "gammavariate", "paretovariate", "weibullvariate", "triangular"):
    _distribution(_method)
_distribution("lognormvariate", gives_float=True)
_distribution("vonmisesvariate")
