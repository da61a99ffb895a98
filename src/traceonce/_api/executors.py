"""Runs the parts of some work on a Dask client or a `concurrent.futures` executor."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from traceonce._version import __version__

Part = TypeVar("Part")
Result = TypeVar("Result")


def check_executor(executor: Any) -> None:
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise TypeError(
            f"executor must be a Dask client or a concurrent.futures executor, not {executor!r}"
        )


def worker_count(executor: Any) -> int:
    """How many parts an executor runs at once, or the number of cores if it does not say."""
    if _is_dask(executor):
        return max(sum(executor.nthreads().values()), 1)
    return getattr(executor, "_max_workers", None) or os.cpu_count() or 1


def spread(
    executor: Any,
    work: Callable[[Part], Result],
    parts: Sequence[Part],
    on_done: Callable[[Part], object] | None = None,
) -> list[Result]:
    """`work` of each part, in order. The first to fail raises, and the rest are cancelled.

    `work` is pickled once, and each worker keeps it from one part to the next. It must be pure,
    since Dask runs a part again when it loses a worker.
    """
    import cloudpickle

    shared, submit = cloudpickle.dumps(work), executor.submit
    if _is_dask(executor):
        # As a task it travels once, and unlike scattered data it outlives any worker.
        submit = functools.partial(submit, pure=False)
        shared = submit(bytes, shared)
    futures: list[Any] = []
    results: list[Result] = []
    try:
        futures.extend(submit(run_part, __version__, shared, part) for part in parts)
        for future, part in zip(futures, parts, strict=True):
            results.append(future.result())
            if on_done:
                on_done(part)
    finally:
        for future in reversed(futures[len(results) :]):
            future.cancel()
    return results


def run_part(version: str, work: bytes, part: Any) -> Any:
    """The task that a worker runs: the pickled `work` of one part."""
    if version != __version__:
        raise RuntimeError(
            f"a worker has traceonce {__version__} and the caller has {version}. Install the same"
        )
    return _unpickled(work)(part)


_unpickled = functools.lru_cache(maxsize=2)(pickle.loads)


def _is_dask(executor: Any) -> bool:
    dask = sys.modules.get("distributed")
    return dask is not None and isinstance(executor, dask.Client)


@contextlib.contextmanager
def progress(
    total: int, is_wanted: bool | None, title: str, unit: str
) -> Iterator[Callable[[int], object] | None]:
    """Yields a progress bar's `update`, or None. By default terminals and notebooks get a bar."""
    if is_wanted is None:
        is_wanted = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not is_wanted:
        yield None
        return
    from tqdm import tqdm

    with tqdm(total=total, desc=title, unit=unit) as bar:
        yield bar.update
