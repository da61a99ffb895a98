"""Bodies that do something else on their first call, against the same bodies undecorated."""

import numpy as np
import pytest
from support.oracle import assert_same

import traceonce as to
from traceonce import nn


class Model:
    def __init__(self):
        self.is_first, self.level, self.tables = True, None, {}
        self.count, self.generator = to.Variable(0), to.random.Generator(0)

    def bump(self):
        self.count.assign_add(1)

    def only_makes(self, x):
        if self.is_first:
            start = np.ones(2)
            self.level, self.is_first = to.Variable(start), False
        return self.level.assign_add(x) * 1

    def remembers(self, x):
        if x.shape not in self.tables:
            self.tables[x.shape] = np.arange(2.0)
        return x * self.tables[x.shape]

    def probes(self, x):
        if not hasattr(self, "weight"):
            self.weight = to.Variable(x)
        return self.weight * x

    def defaults(self, x):
        self.scale = 3.0
        return x * self.tables.setdefault("gain", 2) * self.scale

    def catches(self, x):
        try:
            return x * self.tables["gain"]
        except KeyError:
            self.tables["gain"] = 2
            return x

    def assigns(self, x):
        if self.is_first:
            self.is_first = False
            self.bump()
        return x * self.count

    def draws(self, x):
        if self.level is None:
            self.level = 2.0
            self.generator.random()
        return x * self.generator.random()

    def has_an_else(self, x):
        if self.level is None:
            self.level = to.Variable(x)
        else:
            self.level.assign(0.9 * self.level + 0.1 * x)
        return self.level * 1

    def returns_early(self, x):
        if self.level is None:
            self.level = 2.0
            return x
        return x * self.level

    def changes_a_local(self, x):
        if self.is_first:
            x, self.is_first = x + 1, False
        return x

    def appends_to_a_local(self, x):
        parts = [x]
        if not self.tables:
            self.tables["seen"] = True
            parts.append(x)
        return np.concatenate(parts)

    def computes_with_the_flag(self, x):
        result, self.is_first = x * self.is_first, False
        return result

    def tests_a_copy(self, x):
        level, self.level = self.level, 3.0
        return x if level is None else x * level

    def toggles(self, x):
        self.is_first = not self.is_first
        return x if self.is_first else -x


TRACES = dict.fromkeys(["only_makes", "remembers", "probes", "defaults"], 1)


@pytest.mark.parametrize("name", [name for name in vars(Model) if name[0] != "_"][1:])
def test_later_calls_do_what_python_would(name):
    plain, traced = getattr(Model(), name), to.function(getattr(Model(), name), jit_compile=False)
    for scale in range(1, 5):
        assert_same(traced(x := np.array([1.0, -2.0]) * scale), plain(x))
    assert traced.trace_count == TRACES.get(name, 2)


class Optional(nn.Layer):
    """It tests what `build` has filled in, which is the same in every call."""

    def __init__(self, built_layers=None):
        super().__init__()
        self.bias, self.parts, self.built_layers = None, {"gains": []}, built_layers

    def build(self, input_shape):
        self.bias = self.add_weight((), "ones")
        self.parts["gains"].append(self.add_weight((), "ones"))
        if self.built_layers is not None:
            self.built_layers.assign_add(1)

    def call(self, x):
        if self.bias is not None:
            x = x.astype(self.dtype) + self.bias
        return x * self.parts["gains"][0]


def test_building_costs_no_trace_unless_it_assigns():
    count = to.Variable(0)
    for layer, traces in [(Optional(), 1), (Optional(count), 2)]:
        traced = to.function(layer, jit_compile=False)
        assert [traced(np.float32(x)) for x in range(3)] == [1, 2, 3]
        assert traced.trace_count == traces
    assert count.numpy() == 1
