"""From LLVM text to object code."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from typing import Any

from traceonce._backends.llvm.target import Target

_RUNS_PER_PASS_BUILDER = 16
"""llvmlite never frees 1.5 kB of each pass builder, so one serves many runs. Each run adds a
callback to it, which later runs must call, so builders too are retired in turn."""

_runs = itertools.count()
_own_lock = threading.RLock()


def compile_object(text: str, target: Target, *, level: int = 2, optimize: bool = False) -> bytes:
    """Compile a module of LLVM text to position-independent object code.

    `level` is the effort of code generation, from 0 to 3. Without `optimize`, the only pass that
    comes before is the one that puts variables in registers.
    """
    llvm = binding()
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
    options = binding().create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = options.loop_interleaving = False
    options.loop_vectorization = options.slp_vectorization = False
    return binding().create_pass_builder(machine, options)


def _free_passes(passes: Any) -> None:
    """A pass manager's `close` frees nothing: its first base class hides the second's method."""
    if dispose := getattr(getattr(binding(), "NewPassManager", None), "_dispose", None):
        dispose(passes)
        passes.detach()


def lock() -> Any:
    """The reentrant lock that llvmlite holds around every call into LLVM.

    That lock is private. Ours serves without it, but cannot make a fork wait for Numba's compiles.
    """
    return getattr(binding().ffi.lib, "_lock", _own_lock)


@functools.cache
def binding() -> Any:
    """llvmlite's module, set up. It is slow to import."""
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
        binding()
        .Target.from_triple(triple)
        .create_target_machine(
            features=",".join(f"+{feature}" for feature in target.features),
            opt=level,
            reloc="pic",
            codemodel="large" if target.is_windows else "small",
        )
    )
