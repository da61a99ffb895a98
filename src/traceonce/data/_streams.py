"""The stages of a pipeline. Each takes a factory of iterators, and gives one epoch's iterator."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from traceonce.data._elements import Table, as_array, as_element, stack
from traceonce.data._mapping import BatchFunction
from traceonce.extend import tree_flatten, tree_unflatten

Stream: TypeAlias = Callable[[], Iterable[Any]]

_END = object()
_DRAWS = 1024


def generated(source: Stream) -> Iterator[Any]:
    """A generator may fill one buffer again and again, so each element is a copy."""
    name = "what the generator gave"
    for item in source():
        leaves, structure = tree_flatten(item, lambda part: type(part) is list)
        arrays = (
            as_array(*pair).copy() for pair in zip(leaves, structure.paths(name), strict=True)
        )
        yield as_element(tree_unflatten(structure, arrays), name)


def mapped(source: Stream, function: Callable[[Any], Any]) -> Iterator[Any]:
    return map(function, source())


def filtered(source: Stream, accepts: Callable[[Any], bool]) -> Iterator[Any]:
    return filter(accepts, source())


def sliced(source: Stream, start: int, stop: int | None) -> Iterator[Any]:
    return itertools.islice(source(), start, stop)


def repeated(source: Stream, count: int | None) -> Iterator[Any]:
    for _ in itertools.count() if count is None else range(count):
        items = iter(source())
        if (first := next(items, _END)) is _END and count is None:
            return
        yield from itertools.chain([] if first is _END else [first], items)


def shuffled(
    source: Stream, size: int, seeds: np.random.SeedSequence, varies: bool
) -> Iterator[Any]:
    """Each item takes the place of a random one in the buffer, which is handed on."""
    rng = np.random.default_rng(seeds.spawn(1)[0] if varies else seeds)
    items = iter(source())
    buffer = list(itertools.islice(items, size))
    draws = (rng.integers(size, size=_DRAWS).tolist() for _ in itertools.count())
    for item, place in zip(items, itertools.chain.from_iterable(draws), strict=False):
        item, buffer[place] = buffer[place], item
        yield item
    rng.shuffle(buffer)
    yield from buffer


def grouped(source: Stream, size: int, drop_remainder: bool) -> Iterator[list[Any]]:
    items = iter(source())
    while len(group := list(itertools.islice(items, size))) >= (size if drop_remainder else 1):
        yield group


def mapped_in_batches(
    groups: Stream, table: Table, whole: BatchFunction, fetch: Callable[[int], Any]
) -> Iterator[Any]:
    """`fetch` gives the same elements one at a time, for maps that cannot be vectorised."""
    for positions in groups():
        if trace := whole.trace_for((rows := table.rows(positions),)):
            yield as_element(trace(rows), "the result of map")
        else:
            yield stack(list(map(fetch, positions)))


def prefetched(source: Stream, count: int) -> Iterator[Any]:
    """One thread does the work in order, so an error arrives in the place of its element."""
    items, worker = iter(source()), ThreadPoolExecutor(1, "traceonce-prefetch")
    try:
        ahead = collections.deque(worker.submit(next, items, _END) for _ in range(count))
        while (item := ahead.popleft().result()) is not _END:
            ahead.append(worker.submit(next, items, _END))
            yield item
    finally:
        worker.shutdown(wait=False, cancel_futures=True)
