"""Keeps SuperLU's factorisations, which are no arrays, between the ops that make and use them.

A graph holds a handle in their place. That is only a hint: a solve is also given the matrix, and
factors it again if the handle has been evicted or is another matrix's.
"""

from __future__ import annotations

import collections
import importlib
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from traceonce._ir.graph.types import Array
from traceonce._ir.ops.sparse.patterns import check_pattern
from traceonce._locks import ForkSafeLock

_MOST_BYTES = 256 << 20
"""Older factorisations are evicted beyond this, though never the latest two."""
_OVERHEAD = 1 << 16


class _Entry(NamedTuple):
    matrix: tuple[bytes, ...]
    factors: list[Any]
    """The only reference to SciPy's object, which is freed by clearing the list."""
    maker: ThreadPoolExecutor | None
    """The thread that made it, or None for the main one."""
    size: int


class _Table:
    """SciPy leaks a factorisation unless the thread that made it also frees it.

    To Python, a native worker is a new thread in each callback. So all threads but the main one
    leave both jobs to threads that last.
    """

    def __init__(self) -> None:
        self._lock, self._size = ForkSafeLock(), 0
        self._entries = collections.OrderedDict[int, _Entry]()
        self._idle: list[ThreadPoolExecutor] = []
        self._for_main_to_free: list[_Entry] = []

    def make(self, handle: int, matrix: Sequence[Array], ordering: str) -> Any:
        """Factor a matrix under a handle, and give SciPy's object, or None if it is singular."""
        check_pattern(matrix[1], matrix[2], len(matrix[2]) - 1)
        made: list[Any] = []
        if threading.current_thread() is threading.main_thread():
            maker = None
            self._for_main_to_free.clear()
            _factor_into(made, matrix, ordering)
        else:
            with self._lock:
                maker = self._idle.pop() if self._idle else ThreadPoolExecutor(1, "traceonce")
            try:
                _submit(maker, _factor_into, made, matrix, ordering).result()
            finally:
                self._idle.append(maker)
        if not made:
            return None
        factors, contents = made[0], _contents(matrix)
        size = factors.nnz * (matrix[0].itemsize + 4) + sum(map(len, contents)) + _OVERHEAD
        self._add(handle, _Entry(contents, made, maker, size))
        return factors

    def _add(self, handle: int, entry: _Entry) -> None:
        with self._lock:
            if handle in self._entries:
                self._evict(handle)
            self._entries[handle] = entry
            self._size += entry.size
            while self._size > _MOST_BYTES and len(self._entries) > 2:
                self._evict(next(iter(self._entries)))

    def _evict(self, handle: int) -> None:
        entry = self._entries.pop(handle)
        self._size -= entry.size
        if entry.maker:
            _submit(entry.maker, entry.factors.clear)
        elif threading.current_thread() is not threading.main_thread():
            self._for_main_to_free.append(entry)

    def get(self, handle: int, matrix: Sequence[Array]) -> Any:
        contents = _contents(matrix)
        with self._lock:
            if (entry := self._entries.get(handle)) is None or entry.matrix != contents:
                return None
            self._entries.move_to_end(handle)
            return entry.factors[0]


def _submit(thread: ThreadPoolExecutor, job: Callable[..., None], *args: Any) -> Future[None]:
    try:
        return thread.submit(job, *args)
    except RuntimeError:  # Executors take no more jobs once the main thread has ended.
        job(*args)
        done = Future[None]()
        done.set_result(None)
        return done


def _contents(matrix: Sequence[Array]) -> tuple[bytes, ...]:
    return tuple(part for x in matrix for part in (x.dtype.char.encode(), x.tobytes()))


def _factor_into(made: list[Any], matrix: Sequence[Array], ordering: str) -> None:
    linalg, order = importlib.import_module("scipy.sparse.linalg"), len(matrix[2]) - 1
    # `splu` sums duplicates in place.
    own = importlib.import_module("scipy.sparse").csc_array(
        tuple(map(np.array, matrix)), shape=(order, order)
    )
    own.eliminate_zeros()  # They would cost as much fill as any other entry.
    try:
        made.append(linalg.splu(own, permc_spec=ordering))
    except RuntimeError as error:
        # SuperLU gives the second message for some matrices whose very pattern is singular.
        if "singular" not in str(error) and "failed to factorize" not in str(error):
            raise


_table, _handles = _Table(), itertools.count()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Table.__init__(_table))


def factor(matrix: Sequence[Array], ordering: str) -> int | None:
    """Factor the values, indices and pointers of a CSC matrix. Gives a handle, unless singular."""
    handle = next(_handles)
    return None if _table.make(handle, matrix, ordering) is None else handle


def find(handle: int, matrix: Sequence[Array], ordering: str) -> Any:
    """SciPy's factorisation of a matrix, or None if that is singular."""
    factors = _table.get(int(handle), matrix)
    return _table.make(int(handle), matrix, ordering) if factors is None else factors
