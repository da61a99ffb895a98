"""The dataset, and what each of its methods adds to the pipeline."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from traceonce import TraceError
from traceonce.data import _streams as streams
from traceonce.data._elements import Table, stack
from traceonce.data._mapping import BatchFunction, ElementFunction
from traceonce.extend import error, is_tracing

AUTOTUNE = -1
"""Leaves a buffer's size, or a number of threads, to the library."""
INFINITE_CARDINALITY = -1
"""What `Dataset.cardinality` gives for a dataset that never ends."""
UNKNOWN_CARDINALITY = -2
"""What `Dataset.cardinality` gives where only a pass could tell."""

_AHEAD, _MOST_AHEAD = 2, 4096


class _Pipeline(NamedTuple):
    """With a `table`, the stream is of positions in it, and the `maps` are yet to be applied.

    So shuffling moves no data, and a batch is one gather and one vectorised call.
    """

    stream: streams.Stream
    length: float | None
    """An int, infinity, or None if it is not known."""
    table: Table | None = None
    maps: tuple[ElementFunction, ...] = ()
    is_batched: bool = False
    """Whether the leading size of an element is expected to vary."""

    def fetch(self, position: int) -> Any:
        assert self.table is not None
        element = self.table.row(position)
        for each in self.maps:
            element = each.mapped(element)
        return element

    def then(self, stage: Callable[..., Any], *settings: Any, **changes: Any) -> _Pipeline:
        return self._replace(stream=functools.partial(stage, self.stream, *settings), **changes)

    def of_elements(self) -> _Pipeline:
        return self.then(streams.mapped, self.fetch, table=None, maps=()) if self.table else self

    def with_maps_done(self) -> _Pipeline:
        """Apply pending maps first, so that shuffling or skipping cannot change their effects."""
        return self.of_elements() if self.maps else self


class Dataset:
    """A recipe for a sequence of elements, each a nest of NumPy values.

    Start with `from_tensor_slices`, `range` or `from_generator`. The other methods give new
    datasets, and no work is done until one is iterated. Each iteration starts from the beginning.
    """

    __slots__ = ("_pipeline",)

    def __init__(self, pipeline: _Pipeline | None = None) -> None:
        if not isinstance(pipeline, _Pipeline):
            raise TypeError("make a Dataset with from_tensor_slices, range or from_generator")
        self._pipeline = pipeline

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        """The rows of an array, or of a nest of arrays of one length. A list counts as an array.

        The data is copied, unless it is read-only or a `memmap`.
        """
        _expect_no_trace()
        table = Table(tensors, "tensors")
        return Dataset(
            _Pipeline(functools.partial(builtins.range, table.length), table.length, table)
        )

    @staticmethod
    def range(*bounds: int) -> Dataset:
        """The numbers of Python's `range`, as int64."""
        numbers = builtins.range(*bounds)
        pipeline = _Pipeline(functools.partial(iter, numbers), len(numbers))
        return Dataset(pipeline.then(streams.mapped, np.int64))

    @staticmethod
    def from_generator(generator: Callable[[], Iterable[Any]]) -> Dataset:
        """What `generator()` yields. It is plain Python, and is called again for each pass."""
        _expect_callable(generator, "generator")
        return Dataset(_Pipeline(generator, None).then(streams.generated))

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """`map_func` of each element, compiled once for full and partial batches alike.

        An element that is a tuple is passed as several arguments. The other two parameters are
        TensorFlow's and change nothing: the order is always kept, and threads work within a call.
        """
        _expect_callable(map_func, "map_func")
        pipeline, each = self._pipeline, ElementFunction(map_func, self._pipeline.is_batched)
        if pipeline.table:
            return Dataset(pipeline._replace(maps=(*pipeline.maps, each)))
        return Dataset(pipeline.then(streams.mapped, each.mapped))

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """The elements for which `predicate` is true. It is compiled and called as for `map`."""
        _expect_callable(predicate, "predicate")
        accepts = ElementFunction(predicate, self._pipeline.is_batched).accepts
        return Dataset(self._pipeline.of_elements().then(streams.filtered, accepts, length=None))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
    ) -> Dataset:
        """Runs of `batch_size` elements, stacked. The last may be shorter, unless it is dropped.

        Elements of unequal shape or dtype raise ValueError. The last two parameters change nothing.
        """
        size, pipeline = _count(batch_size, "batch_size", least=1), self._pipeline
        length = pipeline.length
        if isinstance(length, int):
            length = length // size if drop_remainder else -(-length // size)
        groups = _Pipeline(pipeline.stream, length, is_batched=not drop_remainder)
        groups = groups.then(streams.grouped, size, drop_remainder)
        if not pipeline.maps:
            return Dataset(
                groups.then(streams.mapped, pipeline.table.rows if pipeline.table else stack)
            )
        whole = BatchFunction(pipeline.maps)
        return Dataset(
            groups.then(streams.mapped_in_batches, pipeline.table, whole, pipeline.fetch)
        )

    def shuffle(
        self, buffer_size: int, seed: int | None = None, reshuffle_each_iteration: bool = True
    ) -> Dataset:
        """The elements in random order, each drawn from the next `buffer_size` that are left.

        A buffer as long as the dataset gives a uniform shuffle. A seed fixes the order of every
        pass, and that order is not TensorFlow's.
        """
        size, seeds = _count(buffer_size, "buffer_size", least=1), np.random.SeedSequence(seed)
        pipeline = self._pipeline.with_maps_done()
        return Dataset(pipeline.then(streams.shuffled, size, seeds, reshuffle_each_iteration))

    def repeat(self, count: int | None = None) -> Dataset:
        """`count` passes in a row. With None or -1 they never end, unless a pass is empty."""
        passes, length = _count_or_all(-1 if count is None else count), self._pipeline.length
        if passes == 0 or length == 0:
            length = 0
        elif length is not None:
            length *= math.inf if passes is None else passes
        return Dataset(self._pipeline.then(streams.repeated, passes, length=length))

    def take(self, count: int) -> Dataset:
        """The first `count` elements, or all of them for -1."""
        most, length = _count_or_all(count), self._pipeline.length
        if length is not None and most is not None:
            length = min(length, most)
        return Dataset(self._pipeline.then(streams.sliced, 0, most, length=length))

    def skip(self, count: int) -> Dataset:
        """All but the first `count` elements, or none of them for -1."""
        if (start := _count_or_all(count)) is None:
            return self.take(0)
        pipeline = self._pipeline.with_maps_done()
        length = None if pipeline.length is None else max(pipeline.length - start, 0)
        return Dataset(pipeline.then(streams.sliced, start, None, length=length))

    def prefetch(self, buffer_size: int) -> Dataset:
        """The same elements, made on another thread up to `buffer_size` ahead of their use."""
        count = _count(buffer_size, "buffer_size", least=AUTOTUNE)
        count = _AHEAD if count == AUTOTUNE else min(count, _MOST_AHEAD)
        return (
            Dataset(self._pipeline.of_elements().then(streams.prefetched, count)) if count else self
        )

    def cardinality(self) -> np.int64:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        if (length := self._pipeline.length) is None:
            return np.int64(UNKNOWN_CARDINALITY)
        return np.int64(INFINITE_CARDINALITY if length == math.inf else length)

    def as_numpy_iterator(self) -> Iterator[Any]:
        """The same as `iter(dataset)`."""
        return iter(self)

    def __iter__(self) -> Iterator[Any]:
        return _Pass(iter(self._pipeline.of_elements().stream()))

    def __len__(self) -> int:
        if not isinstance(length := self._pipeline.length, int):
            why = "it never ends" if length else "only a pass over it could tell"
            raise TypeError(f"this dataset has no len(), since {why}")
        return length

    def __bool__(self) -> bool:
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._pipeline,)

    def __repr__(self) -> str:
        length = self._pipeline.length
        return f"<to.data.Dataset of {'unknown' if length is None else length} elements>"


class _Pass(Iterator[Any]):
    def __init__(self, elements: Iterator[Any]) -> None:
        self._elements = elements

    def __next__(self) -> Any:
        _expect_no_trace()
        return next(self._elements)


def _expect_no_trace() -> None:
    """A trace would keep the elements of one pass for all its calls."""
    if is_tracing():
        raise error(
            TraceError,
            "a Dataset cannot be made or iterated in a traced function. Loop over it outside, "
            "and pass each element in",
        )


def _expect_callable(function: Any, name: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not a {type(function).__name__}")


def _count(value: Any, name: str, least: int) -> int:
    if not hasattr(value, "__index__") or isinstance(value, bool):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if not least <= (count := operator.index(value)) < 2**63:
        raise ValueError(f"{name} must be at least {least} and fit in int64, and is {count}")
    return count


def _count_or_all(value: Any) -> int | None:
    return None if (count := _count(value, "count", least=-1)) == -1 else count
