"""From LLVM text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from traceonce._backends.llvm.target import Target, host

_LIBRARIES_PER_ENGINE = 32
"""An engine keeps a record of each library that it ever held, so engines are retired in turn."""
_RUNS_PER_PASS_BUILDER = 16
"""llvmlite never frees 1.5 kB of each pass builder, so one serves many runs. Each run adds a
callback to it, which later runs must call, so builders too are retired in turn."""

_runs, _numbers = itertools.count(), itertools.count()
_own_lock = threading.RLock()


def compile_object(text: str, target: Target, *, level: int = 2, optimize: bool = False) -> bytes:
    """Compile a module of LLVM text to position-independent object code.

    `level` is the effort of code generation, from 0 to 3. Without `optimize`, the only pass that
    comes before is the one that puts variables in registers.
    """
    llvm = _llvm()
    # A context never forgets a constant or a type, so each module gets its own.
    with lock(), llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        machine = _machine(target, level)
        module.data_layout = str(machine.target_data)
        module.verify()
        builder = _pass_builder(machine, next(_runs) // _RUNS_PER_PASS_BUILDER)
        if optimize:
            passes = builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        passes.run(module, builder)
        _free_passes(passes)
        return bytes(machine.emit_object(module))


@functools.lru_cache(maxsize=1)
def _pass_builder(machine: Any, generation: int) -> Any:
    options = _llvm().create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    return _llvm().create_pass_builder(machine, options)


def _free_passes(passes: Any) -> None:
    """A pass manager's `close` frees nothing: its first base class hides the second's method."""
    if dispose := getattr(getattr(_llvm(), "NewPassManager", None), "_dispose", None):
        dispose(passes)
        passes.detach()


class JitLibrary:
    """Object code linked into this process. Its addresses are valid while this object lives."""

    def __init__(
        self, object_code: bytes, exports: Iterable[str], addresses: Mapping[str, int]
    ) -> None:
        builder = _llvm().JITLibraryBuilder().add_object_img(object_code).add_current_process()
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


def lock() -> Any:
    """The reentrant lock that llvmlite holds around every call into LLVM.

    That lock is private. Ours serves without it, but cannot make a fork wait for Numba's compiles.
    """
    return getattr(_llvm().ffi.lib, "_lock", _own_lock)


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if hasattr(os, "register_at_fork"):
        # A child must not inherit LLVM in the middle of another thread's work.
        def release() -> None:
            lock().__exit__(None, None, None)

        os.register_at_fork(
            before=lambda: lock().__enter__(), after_in_parent=release, after_in_child=release
        )
    return llvm


@functools.cache
def _machine(target: Target, level: int) -> Any:
    # On Windows llvmlite has only LLVM's older linker. It handles ELF better than COFF, and may put
    # sections too far apart for the small code model.
    triple = target.triple + "-elf" * target.is_windows
    # No CPU is named, since a name turns features on. Functions carry it as `tune-cpu`.
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(
            features=",".join(f"+{feature}" for feature in target.features),
            opt=level,
            reloc="pic",
            codemodel="large" if target.is_windows else "small",
        )
    )


def _next_place() -> tuple[Any, str]:
    """An engine, and a library name that it has not seen."""
    number = next(_numbers)
    return _engine(number // _LIBRARIES_PER_ENGINE), f"library{number}"


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return _llvm().create_lljit_compiler(use_jit_link=not host().is_windows)
