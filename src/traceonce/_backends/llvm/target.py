"""The machine that code is generated for."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import mmap
import os
import sys
from dataclasses import dataclass

from traceonce._backends import disk_cache
from traceonce._locks import uninterrupted

_CPU_INFO = "/proc/cpuinfo"
_CHANGING_LINES = (b"cpu MHz", b"bogomips", b"BogoMIPS")


@dataclass(frozen=True)
class Target:
    """A processor and an operating system, as LLVM names them."""

    triple: str
    cpu: str
    features: tuple[str, ...]
    """The features that are on, without LLVM's leading plus sign."""

    @property
    def vector_bits(self) -> int:
        if "avx512bw" in self.features:
            return 512
        return 256 if "avx2" in self.features else 128

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bits == 512 or self.is_arm else 16

    @property
    def has_fma(self) -> bool:
        return self.is_arm or "fma" in self.features

    def can_mask(self, element_bits: int) -> bool:
        """Whether one instruction loads or stores only some lanes of a vector of such elements."""
        return self.vector_bits == 512 or (self.vector_bits == 256 and element_bits >= 32)

    @property
    def has_exponent_instructions(self) -> bool:
        """Whether AVX-512's instructions that read and add to a float's exponent are there."""
        return self.vector_bits == 512

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def is_linux(self) -> bool:
        return "-linux" in self.triple

    @property
    def is_apple(self) -> bool:
        return "-apple-" in self.triple

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple


@functools.cache
def host() -> Target:
    """The processor that this process runs on.

    LLVM is slow to load, so its answer is kept on disk for as long as the system says the same.
    """
    if not disk_cache.is_enabled() or (processor := _describe_processor()) is None:
        return uninterrupted(_ask_llvm)
    key = f"host {processor} {llvmlite_stamp()}"
    if payload := disk_cache.read(key):
        triple, cpu, *features = payload.decode().split(" ")
        return Target(triple, cpu, tuple(features))
    target = uninterrupted(_ask_llvm)
    disk_cache.write(key, " ".join((target.triple, target.cpu, *target.features)).encode())
    return target


@functools.cache
def code_key(target: Target) -> str:
    """What the keys of machine code must cover, besides the program and the disk cache's own."""
    return hashlib.sha256(repr((target, mmap.PAGESIZE, llvmlite_stamp())).encode()).hexdigest()


@functools.cache
def llvmlite_stamp() -> str:
    """Text that changes with llvmlite's version or build, found without importing it."""
    spec = importlib.util.find_spec("llvmlite")
    folder = os.path.dirname((spec and spec.origin) or "")
    library = {"win32": "llvmlite.dll", "darwin": "libllvmlite.dylib"}.get(sys.platform)
    try:
        status = os.stat(os.path.join(folder, "binding", library or "libllvmlite.so"))
        with open(os.path.join(folder, "_version.py"), "rb", buffering=0) as version:
            return repr((version.readall(), status.st_size, status.st_mtime_ns))
    except OSError:  # It is laid out in some other way.
        import llvmlite.binding

        return repr((llvmlite.__version__, llvmlite.binding.llvm_version_info))


def _describe_processor() -> str | None:
    """What Linux says of the first processor, and what NumPy found by asking the one it runs on.

    The two differ under an emulator.
    """
    found = getattr(sys.modules.get("numpy._core._multiarray_umath"), "__cpu_features__", None)
    try:
        with open(_CPU_INFO, "rb", buffering=0) as file:
            first, is_whole, _ = file.read(8192).partition(b"\n\n")
    except OSError:
        return None
    lines = [line for line in first.splitlines() if not line.startswith(_CHANGING_LINES)]
    has_features = any(line.startswith((b"flags", b"Features")) for line in lines)
    return repr((lines, found)) if found and is_whole and has_features else None


def _ask_llvm() -> Target:
    import llvmlite.binding as llvm

    try:
        features = tuple(sorted(name for name, on in llvm.get_host_cpu_features().items() if on))
    except RuntimeError:  # LLVM cannot list them on every system.
        features = ()
    # A virtual machine may hide features that its CPU's name implies, so the name only tunes.
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
