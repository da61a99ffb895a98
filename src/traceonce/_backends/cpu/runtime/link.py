"""From object code to addresses in this process."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.codegen import binding, lock
from traceonce._backends.llvm.target import host

_LIBRARIES_PER_ENGINE = 32
"""An engine keeps a record of each library that it ever held, so engines are retired in turn."""

_numbers = itertools.count()


class JitLibrary:
    """Object files linked with each other into this process.

    Their addresses are valid while this object lives.
    """

    def __init__(
        self, objects: Sequence[bytes], exports: Iterable[str], addresses: Mapping[str, int]
    ) -> None:
        builder = binding().JITLibraryBuilder().add_current_process()
        for object_code in objects:
            builder.add_object_img(object_code)
        for name, address in addresses.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        with lock():
            engine, name = _next_place()
            self._tracker = builder.link(engine, name)
        # In a dead cycle, another object's finalizer may still call the code. The collector does
        # not track arrays, so this one dies only after all of those have run.
        self._lifetime = np.empty(0)
        weakref.finalize(self._lifetime, _unload, self._tracker, engine).atexit = False

    def __getitem__(self, name: str) -> int:
        return int(self._tracker[name])


def _unload(tracker: Any, engine: Any) -> None:
    """The `engine` parameter only keeps the engine alive until its library has gone."""
    tracker.close()


def _next_place() -> tuple[Any, str]:
    """An engine, and a library name that it has not seen."""
    number = next(_numbers)
    return _engine(number // _LIBRARIES_PER_ENGINE), f"library{number}"


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return binding().create_lljit_compiler(use_jit_link=not host().is_windows)
