"""The machine that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass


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
    """The processor that this process runs on."""
    import llvmlite.binding as llvm

    try:
        features = tuple(sorted(name for name, on in llvm.get_host_cpu_features().items() if on))
    except RuntimeError:  # LLVM cannot list them on every system.
        features = ()
    # A virtual machine may hide features that its CPU's name implies, so the name only tunes.
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
