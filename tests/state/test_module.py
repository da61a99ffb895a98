import dataclasses
import pickle
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.numpy
from support.oracle import assert_same

import traceonce as to


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Scale(to.Module):
    factor: to.Variable


class Tree(to.Module):
    def __init__(self, start=0.0):
        self.w = to.Variable(np.full((2, 3), start), name="w")
        self.children = [Scale(to.Variable(start + 1, name="factor")), {"again": self.w}]
        self.pair = Pair(to.Variable(int(start), name="count"), self)
        self.frozen = to.Variable(np.float32(start), trainable=False, name="frozen")
        self.children[0].parent = self


def names(variables):
    return [each.name for each in variables]


def test_each_variable_is_listed_once_in_order():
    tree = Tree()
    assert names(tree.variables) == ["w", "factor", "count", "frozen"]
    assert names(tree.trainable_variables) == ["w", "factor"]
    assert names(tree.non_trainable_variables) == ["count", "frozen"]
    assert [type(each) for each in tree.submodules] == [Scale]


def test_later_changes_are_seen_at_any_depth():
    tree = Tree()
    assert len(tree.variables) == 4
    tree.children[1]["new"] = to.Variable(0.0, name="new")
    del tree.w
    assert names(tree.variables) == ["factor", "w", "new", "count", "frozen"]


def test_a_deep_chain_needs_no_recursion():
    module = to.Module()
    for _ in range(3000):
        inner, module = module, to.Module()
        module.inner = inner
    assert len(module.submodules) == 3000


def test_a_set_of_variables_is_refused():
    module = to.Module()
    module.group = {to.Variable(0.0)}
    with pytest.raises(TypeError, match="group is a set"):
        _ = module.variables


def test_a_trace_follows_what_a_module_holds_and_nothing_else():
    tree = Tree(1.0)
    total = to.function(lambda m: sum(np.sum(v) for v in m.trainable_variables), jit_compile=False)
    assert total(tree) == 8
    tree.w.assign_add(1)
    tree.history = [0.5]
    assert (total(tree), total.trace_count) == (14, 1)
    tree.children.append(to.Variable(100.0))
    assert total(tree) == 114
    tree.w.trainable = False
    assert total(tree) == 102
    assert total(Tree(2.0)) == 15


def test_a_replaced_variable_is_noticed():
    module = to.Module()
    module.v = to.Variable(1.0)
    read = to.function(lambda: module.v * 2, jit_compile=False)
    assert read() == 2
    module.v = to.Variable(1.0)
    module.v.assign(4.0)
    assert read() == 8


def test_a_pickle_keeps_sharing_and_cycles():
    tree = Tree(1.0)
    assert tree.variables
    clone = pickle.loads(pickle.dumps(tree))
    assert clone.w is clone.children[1]["again"] is not tree.w
    assert clone.pair.right is clone
    assert clone.variables[0] is clone.w


def values(module):
    return [each.numpy() for each in module.variables]


def test_weights_round_trip_under_their_paths(tmp_path):
    path, tree = tmp_path / "tree.safetensors", Tree()
    Tree(5.0).save_weights(path)
    stored = safetensors.numpy.load_file(path)
    assert stored.keys() == {"w", "children.0.factor", "pair.left", "frozen"}
    tree.load_weights(path)
    assert_same(values(tree), values(Tree(5.0)))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda stored: stored.pop("frozen"), "lacks 'frozen'"),
        (lambda stored: stored.update(extra=np.ones(1)), "no variable for 'extra'"),
        (lambda stored: stored.update(frozen=np.ones(2)), r"'frozen' has shape \(2,\).*\(\)"),
        (lambda stored: stored.update(frozen=np.array(1)), "'frozen' has dtype int64.*float32"),
    ],
)
def test_wrong_weights_change_nothing(tmp_path, edit, words):
    path, tree = tmp_path / "tree.safetensors", Tree()
    Tree(5.0).save_weights(path)
    stored = safetensors.numpy.load_file(path)
    edit(stored)
    safetensors.numpy.save_file(stored, path)
    with pytest.raises(to.LoadError, match=words):
        tree.load_weights(path)
    assert_same(values(tree), values(Tree()))


def test_damaged_and_missing_weights_are_refused(tmp_path):
    path = tmp_path / "tree.safetensors"
    with pytest.raises(FileNotFoundError):
        Tree().load_weights(path)
    Tree().save_weights(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(to.LoadError, match="no whole safetensors file"):
        Tree().load_weights(path)
