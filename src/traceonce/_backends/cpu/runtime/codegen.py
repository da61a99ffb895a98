"""From LLVM text to object code, on any number of threads at once.

llvmlite holds one lock around every call into LLVM. LLVM itself needs none while each thread has
its own context and target machine, so the two long calls are made without it.
"""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from typing import Any

from traceonce._backends.llvm.target import Target
from traceonce._locks import uninterrupted

_RUNS_PER_PASS_BUILDER = 16
"""llvmlite never frees 1.5 kB of each pass builder, so one serves many runs. Each run adds a
callback to it, which later runs must call, so builders too are retired in turn."""

_own_lock = threading.RLock()
_unlocked_calls: set[Any] = set()
"""For each call that is in LLVM without llvmlite's lock, a lock that it holds meanwhile."""
_idle: dict[tuple[Target, int], list[_Compiler]] = {}


def compile_object(text: str, target: Target, *, level: int = 2, optimize: bool = False) -> bytes:
    """Compile a module of LLVM text to position-independent object code.

    `level` is the effort of code generation, from 0 to 3. Without `optimize`, the only pass that
    comes before is the one that puts variables in registers.
    """
    idle = _idle.setdefault((target, level), [])

    def compile() -> bytes:
        with lock():
            compiler = idle.pop() if idle else _Compiler(target, level)
        code = compiler.compile(text, optimize=optimize)
        idle.append(compiler)
        return code

    return uninterrupted(compile)


class _Compiler:
    """A target machine and a pass builder, which serve one thread at a time."""

    def __init__(self, target: Target, level: int) -> None:
        self._machine = _machine(target, level)
        self._data_layout = str(self._machine.target_data)
        self._runs = 0

    def compile(self, text: str, *, optimize: bool) -> bytes:
        llvm = binding()
        # A context never forgets a constant or a type, so each module gets its own.
        context = llvm.create_context()
        try:
            with llvm.parse_assembly(text, context) as module:
                module.data_layout = self._data_layout
                module.verify()
                self._run_passes(module, optimize=optimize)
                code = self._emit(module)
        except BaseException:
            context.detach()  # A traceback may still hold the module, which would be freed twice.
            raise
        context.close()
        return code

    def _run_passes(self, module: Any, *, optimize: bool) -> None:
        llvm = binding()
        if self._runs % _RUNS_PER_PASS_BUILDER == 0:
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_unrolling = options.loop_interleaving = False
            options.loop_vectorization = options.slp_vectorization = False
            self._pass_builder = llvm.create_pass_builder(self._machine, options)
        self._runs += 1
        if optimize:
            passes = self._pass_builder.getModulePassManager()
        else:
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
        if run := _without_lock("LLVMPY_RunNewModulePassManager", 3):
            run(passes, module, self._pass_builder)
        else:
            passes.run(module, self._pass_builder)
        _free_passes(passes)

    def _emit(self, module: Any) -> bytes:
        if not (emit := _without_lock("LLVMPY_TargetMachineEmitToMemory", 4)):
            return bytes(self._machine.emit_object(module))
        ffi = binding().ffi
        with ffi.OutputString() as error:
            if not (buffer := emit(self._machine, module, 1, error)):
                raise RuntimeError(str(error))
        try:
            start = ffi.lib.LLVMPY_GetBufferStart(buffer)
            return ctypes.string_at(start, ffi.lib.LLVMPY_GetBufferSize(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _without_lock(name: str, arguments: int) -> Callable[..., Any] | None:
    """One of llvmlite's C functions, if its private names still lead to it."""
    function = getattr(getattr(binding().ffi.lib, name, None), "_cfn", None)
    if function is None or len(function.argtypes or ()) != arguments:
        return None

    def call(*operands: Any) -> Any:
        with (running := threading.RLock()):
            try:
                with lock():  # A fork holds this while it waits for the calls that have begun.
                    _unlocked_calls.add(running)
                return function(*operands)
            finally:
                _unlocked_calls.discard(running)

    return call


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
        os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)
    return llvm


def _pause() -> None:
    """Wait until no thread is in LLVM, since a child must not inherit it in the middle of work."""
    lock().__enter__()
    for running in list(_unlocked_calls):
        with running:
            pass


def _resume() -> None:
    lock().__exit__(None, None, None)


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
