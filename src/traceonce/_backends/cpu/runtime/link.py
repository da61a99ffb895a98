"""From LLVM text to object code, and from object code to addresses in this process."""

from __future__ import annotations

import functools
import itertools
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime import symbols
from traceonce._backends.llvm.target import Target

_LIBRARIES_PER_ENGINE = 32
"""An engine keeps a record of each library that it ever held, so engines are retired in turn."""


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
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = False
        options.loop_vectorization = options.slp_vectorization = False
        with llvm.create_pass_builder(machine, options) as builder:
            if optimize:
                passes = builder.getModulePassManager()
            else:
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
            passes.run(module, builder)
        return bytes(machine.emit_object(module))


class Library:
    """Loaded code. Its addresses are valid for as long as this object lives."""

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


def load(object_code: bytes, exports: Iterable[str], imports: Iterable[str] = ()) -> Library:
    """Load a program. Raises `RuntimeError` if it needs a symbol that cannot be found."""
    from traceonce._backends.cpu.runtime import support  # It is itself built with this module.

    shared = support.library()
    services = {name: shared[name] for name in support.SERVICES}
    others = symbols.resolve(name for name in imports if name not in services)
    return Library(object_code, exports, services | others)


def _unload(tracker: Any, engine: Any) -> None:
    """Taking `engine` keeps it alive until its library has gone."""
    tracker.close()


def lock() -> Any:
    """The reentrant lock that llvmlite holds around every call into LLVM."""
    return _llvm().ffi.lib._lock


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    if hasattr(os, "register_at_fork"):
        # A child must not inherit LLVM in the middle of another thread's work.
        held = llvm.ffi.lib._lock
        os.register_at_fork(
            before=held.__enter__, after_in_parent=held.__exit__, after_in_child=held.__exit__
        )
    return llvm


@functools.cache
def _machine(target: Target, level: int) -> Any:
    # No CPU is named, since a name turns features on. Functions carry it as `tune-cpu`.
    return (
        _llvm()
        .Target.from_triple(target.triple)
        .create_target_machine(
            features=",".join(f"+{feature}" for feature in target.features),
            opt=level,
            reloc="pic",
            codemodel="jitdefault" if os.name == "nt" else "small",
        )
    )


_numbers = itertools.count()


def _next_place() -> tuple[Any, str]:
    """An engine, and a library name that it has not seen."""
    number = next(_numbers)
    return _engine(number // _LIBRARIES_PER_ENGINE), f"library{number}"


@functools.lru_cache(maxsize=1)
def _engine(generation: int) -> Any:
    # JITLink keeps a library's sections together, which the small code model relies on.
    return _llvm().create_lljit_compiler(use_jit_link=os.name != "nt")
