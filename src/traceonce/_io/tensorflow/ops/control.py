"""Calls, branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from traceonce._api.control_flow.branches_and_loops import cond, while_loop
from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import (
    as_scalar,
    as_size,
    checked,
    conformed,
    is_constant,
    is_same_size,
    is_tracing,
)
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.tensor_list import TensorList
from traceonce._io.tensorflow.conversion.unsupported import has_effects
from traceonce._io.tensorflow.conversion.values import Tensor, Value, Values, tensor_of
from traceonce._io.tensorflow.format.graphs import Subgraph


@converts("PartitionedCall StatefulPartitionedCall")
def _call(arguments: Values, *, f: Subgraph, frame: CallFrame) -> Values:
    return frame.call(f, arguments)


def _truth(value: Value) -> Tensor:
    x = tensor_of(value)
    return x.size > 0 if x.ndim else x.astype(bool)


class _ItemShapeFound(Exception):
    """A body has settled the shape of a list's items, and must be traced again to carry them."""


class _ListGrows(Exception):
    """An iteration of a loop lengthens the lists at the positions in `args`."""


def _retrying(trace: Callable[[], Values]) -> Values:
    while True:
        try:
            return trace()
        except _ItemShapeFound:
            continue


def _as_carry(value: Value) -> Any:
    """What a native branch or loop carries for a value."""
    if not isinstance(value, TensorList):
        return tensor_of(value)
    is_open = value.is_growing or value.rows is None
    return value.rows, as_scalar(value.length, np.int64) if is_open else None


def _from_carry(data: Any, like: Value) -> Value:
    if not isinstance(like, TensorList):
        return data
    rows, length = data
    return replace(like, rows=rows, length=rows.shape[0] if length is None else as_size(length))


def _with_rows(values: Values) -> Values:
    return [each.with_rows() if isinstance(each, TensorList) else each for each in values]


def _branch(
    choice: Tensor, if_true: Callable[[], Values], if_false: Callable[[], Values]
) -> Values:
    """`to.cond`, except that the two branches' results may differ in their sizes."""
    if is_constant(choice):
        return if_true() if choice else if_false()
    first: Values = []

    def take_first() -> list[Any]:
        first[:] = _with_rows([tensor_of(each) for each in if_true()])
        return list(map(_as_carry, first))

    def take_second() -> list[Any]:
        second = _with_rows([tensor_of(each) for each in if_false()])
        return [
            _as_carry(_with_own_sizes(*pair, choice)) for pair in zip(second, first, strict=True)
        ]

    found = _retrying(lambda: cond(choice, take_first, take_second))
    return list(map(_from_carry, found, first))


def _with_own_sizes(value: Value, other: Value, choice: Tensor) -> Value:
    """The second branch's value. Where a size is not the first's, it is made in the branch."""
    if isinstance(value, TensorList):
        if (value.rows is None) != (other.rows is None):
            value.type.shape = other.type.shape = value.type.shape or other.type.shape or ()
            raise _ItemShapeFound
        return replace(value, rows=_with_own_sizes(value.rows, other.rows, choice))
    if not isinstance(value, np.ndarray) or value.ndim != np.ndim(other):
        return value
    shape = [
        None
        if is_same_size(size, first)
        else as_size(checked(size, ~choice, LoadError, "a branch"))
        for size, first in zip(value.shape, other.shape, strict=True)
    ]
    return conformed(value, shape, "the result of a branch")


@converts("If StatelessIf")
def _if(
    choice: Value,
    arguments: Values,
    *,
    then_branch: Subgraph,
    else_branch: Subgraph,
    frame: CallFrame,
) -> Values:
    run = functools.partial(frame.call, arguments=arguments)
    return _branch(_truth(choice), lambda: run(then_branch), lambda: run(else_branch))


@converts("Case StatelessCase")
def _case(
    index: Value, arguments: Values, *, branches: Sequence[Subgraph], frame: CallFrame
) -> Values:
    """The last branch is also for every index that is out of range."""

    def starting_at(position: int) -> Values:
        run = functools.partial(frame.call, branches[position], arguments)
        if position == len(branches) - 1:
            return run()
        return _branch(tensor_of(index) == position, run, lambda: starting_at(position + 1))

    return starting_at(0)


@converts("While StatelessWhile")
def _while(start: Values, *, cond: Subgraph, body: Subgraph, frame: CallFrame) -> Values:
    def run(values: Values) -> Values:
        return _retrying(lambda: _loop(cond, body, _with_rows(values), frame))

    growing: set[int] = set()
    while True:
        try:
            return _with_growing_lists(run, start, growing)
        except _ListGrows as found:
            if has_effects(body) or has_effects(cond):
                message = "a loop that lengthens a tensor list and changes state is not supported"
                raise LoadError(message) from None
            growing.update(found.args)


def _with_growing_lists(run: Callable[[Values], Values], start: Values, at: set[int]) -> Values:
    """Run a loop once to count how long the lists at some positions get, and then to fill them."""
    if not at:
        return run(start)
    counted, roomy = list(start), list(start)
    for position in at:
        counted[position] = replace(start[position], rows=None, is_growing=True, is_counted=True)
    lengths = run(counted)
    for position in at:
        roomy[position] = replace(
            start[position].with_rows(lengths[position].length), is_growing=True
        )
    ends = run(roomy)
    for position in at:
        ends[position] = TensorList.of(ends[position].stacked())
    return ends


def _loop(test: Subgraph, body: Subgraph, start: Values, frame: CallFrame) -> Values:
    # What no iteration changes is left outside, so that constants and sizes stay known.
    carried = [position for position in range(len(start)) if position not in body.unchanged]

    def values_from(data: Sequence[Any]) -> Values:
        values = list(start)
        for position, each in zip(carried, data, strict=True):
            values[position] = _from_carry(each, start[position])
            if isinstance(old := start[position], TensorList) and not old.is_growing:
                values[position] = replace(values[position], length=old.length)
        return values

    def step(*data: Any) -> list[Any]:
        before = values_from(data)
        after = frame.call(body, before)
        lists = [at for at in carried if isinstance(before[at], TensorList)]
        fixed = [at for at in lists if not before[at].is_growing]
        if grown := [at for at in fixed if not is_same_size(before[at].length, after[at].length)]:
            raise _ListGrows(*grown)
        if any((before[at].rows is None) != (after[at].rows is None) for at in lists):
            if any(before[at].type.shape is None for at in lists if after[at].rows is not None):
                raise LoadError("a loop that replaces a tensor list with another is not supported")
            raise _ItemShapeFound
        return [_as_carry(after[position]) for position in carried]

    def goes_on(*data: Any) -> Tensor:
        return _truth(*frame.call(test, values_from(data)))

    if not is_tracing():  # An initialiser.
        while _truth(*frame.call(test, start)):
            start = frame.call(body, start)
        return start
    return values_from(while_loop(goes_on, step, [_as_carry(start[at]) for at in carried]))
