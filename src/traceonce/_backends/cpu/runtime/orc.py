"""Links and loads objects with llvmlite's ORC JIT, where our own linker cannot."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from traceonce._backends.cpu.runtime.codegen import binding, lock
from traceonce._backends.llvm.target import host

_LIBRARIES_PER_ENGINE = 32
"""An engine keeps a record of each library that it ever held, so engines are retired in turn."""

_numbers = itertools.count()


def load(
    objects: Sequence[bytes], exports: Sequence[str], addresses: Mapping[str, int]
) -> tuple[dict[str, int], Callable[[], object]]:
    """The address of each export, and the function that unloads them."""
    builder = binding().JITLibraryBuilder().add_current_process()
    for object_code in objects:
        builder.add_object_img(object_code)
    for name, address in addresses.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    with lock():
        number = next(_numbers)
        engine = _engine(number // _LIBRARIES_PER_ENGINE)
        tracker = builder.link(engine, f"library{number}")
    found = {name: int(tracker[name]) for name in exports}
    return found, functools.partial(_unload, tracker, engine)


def _unload(tracker: Any, engine: Any) -> None:
    """The `engine` parameter only keeps the engine alive until its library has gone."""
    tracker.close()


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return binding().create_lljit_compiler(use_jit_link=not host().is_windows)
