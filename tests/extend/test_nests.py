"""A registered class is a nest, like a dataclass."""

import enum
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import traceonce as to
from traceonce import extend


@extend.register_container
class Body:
    def __init__(self, position, mass, unit="m"):
        assert np.all(mass > 0)
        self.position, self.mass, self.unit = position, mass, unit

    def energy(self):
        return self.mass * (self.position**2).sum()


@extend.register_container
class Slotted:
    __slots__ = ("__mass", "position")

    def __init__(self, position, mass):
        self.position, self.__mass = position, mass

    def energy(self):
        return self.__mass * (self.position**2).sum()


X = np.array([1.0, 2.0])
each_class = pytest.mark.parametrize("kind", [Body, Slotted])


@each_class
def test_its_arrays_are_inputs(kind, tmp_path):
    energy = to.function(lambda body: body.energy(), strict=True)
    assert [energy(kind(X * k, np.float64(k))) for k in (1, 2, 3)] == [5, 40, 135]
    assert energy.trace_count == 1
    to.save(energy, tmp_path / "saved.tonce")
    loaded = pickle.loads(pickle.dumps(to.load(tmp_path / "saved.tonce")))
    assert loaded(kind(X, np.float64(4))) == 20


def test_derivatives_maps_and_loops_go_through_it():
    slopes = to.grad(Slotted.energy)(Slotted(X, 3.0))
    assert type(slopes) is Slotted
    assert_allclose(slopes.position, 6 * X)
    assert_allclose(to.vectorized_map(Slotted.energy, Slotted(np.stack([X, -X]), X)), [5, 10])
    end, _ = to.scan(lambda body, x: (Slotted(body.position + x, 1.0), None), Slotted(X, 1.0), X)
    assert_allclose(end.position, X + 3)


@each_class
def test_writes_reach_the_callers_object(kind):
    @to.function(strict=True)
    def move(body, other):
        other.position += 1
        if body.energy() > 6:
            body.position = body.position * 2
        return body

    for mass, expected in [(1.0, X), (2.0, 2 * X)]:
        body, other = kind(X.copy(), np.float64(mass)), kind(X.copy(), 1.0)
        assert_allclose(move(body, other).position, expected)
        assert_allclose([body.position, other.position], [expected, X + 1])


@each_class
def test_a_captured_one_is_never_stale(kind):
    body = kind(X.copy(), 1.0)
    energy = to.function(lambda: body.energy(), strict=True)
    assert energy() == 5
    body.position = X * 2
    assert energy() == 20


@each_class
def test_a_module_finds_the_variables_in_it(kind):
    module = to.Module()
    module.body = kind(to.Variable(X), 1.0)
    assert [each is module.body.position for each in module.variables] == [True]


@pytest.mark.parametrize(
    "kind", [type("Table", (dict,), {}), np.matrix, to.Module, to.TensorSpec, enum.Enum, int, 3]
)
def test_state_outside_attributes_is_refused(kind):
    with pytest.raises(TypeError):
        extend.register_container(kind)


def test_a_copy_runs_no_setter():
    @extend.register_container
    class Height:
        def __init__(self, metres):
            self.value = metres

        value = property(lambda self: vars(self)["value"])
        value = value.setter(lambda self, metres: vars(self).update(value=metres * 100))

    assert to.function(lambda height: height.value + 1)(Height(X)).tolist() == [101, 201]


def test_slots_and_a_dict_are_both_children():
    @extend.register_container
    class Mixed(Slotted):
        pass

    module = to.Module()
    module.body = Mixed(to.Variable(X), 1.0)
    module.body.other = to.Variable(1.0)
    assert set(extend.named_variables(module)) == {"body.position", "body.other"}
