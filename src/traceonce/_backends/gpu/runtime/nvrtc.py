"""Compiles CUDA C++ with NVIDIA's NVRTC, which needs no card, driver or toolkit."""

from __future__ import annotations

import functools
from typing import Any

from cuda.bindings import nvrtc

from traceonce._backends import disk_cache
from traceonce._errors import DeviceError

# IEEE arithmetic as on the CPU. Only the first differs from NVRTC's defaults.
_OPTIONS = ("--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")


@functools.cache
def version() -> tuple[int, int]:
    """The release of CUDA that NVRTC is from. Raises `DeviceError` if it is not installed."""
    try:
        major, minor = _checked(nvrtc.nvrtcVersion())
    except (OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(
            f'NVIDIA\'s compiler NVRTC was not found: pip install "traceonce[cuda]" ({reason})'
        ) from None
    return major, minor


def architectures() -> list[str]:
    """Those that it compiles for, oldest first."""
    version()
    (numbers,) = _checked(nvrtc.nvrtcGetSupportedArchs())
    return [f"sm_{number}" for number in sorted(numbers)]


def compile_cubin(text: str, arch: str) -> bytes:
    """The machine code of a module, for an architecture such as "sm_90"."""
    key = f"cubin {version()} {arch} {text}"
    cubin = disk_cache.read(key)
    if cubin is None:
        cubin = _compile(text, arch)
        disk_cache.write(key, cubin)
    return cubin


def _compile(text: str, arch: str) -> bytes:
    options = [each.encode() for each in (f"--gpu-architecture={arch}", "-w", *_OPTIONS)]
    if version() >= (12, 9):  # Its own cache would start the driver, and we have one already.
        options.append(b"--no-cache")
    (program,) = _checked(nvrtc.nvrtcCreateProgram(text.encode(), b"kernels.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _read(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            reason = log.rstrip(b"\0\n").decode(errors="replace")
            raise DeviceError(f"NVRTC cannot compile for {arch} ({status.name}):\n{reason}")
        if cubin := _read(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN):
            return cubin
        raise DeviceError(f"NVRTC has no machine code for {arch}, which is no real architecture")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _read(program: Any, get_size: Any, fill: Any) -> bytes:
    (size,) = _checked(get_size(program))
    data = bytearray(size)
    if size:
        _checked(fill(program, data))
    return bytes(data)


def _checked(outcome: tuple[Any, ...]) -> tuple[Any, ...]:
    if outcome[0]:
        raise DeviceError(f"NVRTC: {outcome[0].name}")
    return outcome[1:]
