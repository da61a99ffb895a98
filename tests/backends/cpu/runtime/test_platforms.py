"""What differs between processors and operating systems, as far as any one of them can test it."""

import contextlib
import functools
import os
import struct
import sys

import numpy as np
import pytest
from support.native_programs import run_script

import traceonce as to
from traceonce import _files
from traceonce._backends.cpu.program import generate
from traceonce._backends.cpu.runtime import codegen, compilation, support, symbols
from traceonce._backends.cpu.runtime.native import strings
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import Target

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
MAGNITUDES = [
    1.5,
    300,
    7e4,
    2**31,
    2**31 + 256,
    2**32 + 512,
    1e12,
    2**63,
    1.5 * 2**63,
    2**64,
    np.inf,
]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_floats_that_do_not_fit_become_the_integers_that_numpy_gives(dtype):
    with np.errstate(all="ignore"):
        x = np.array([np.nan, *MAGNITUDES, *(-each for each in MAGNITUDES)]).astype(dtype)
        # One at a time, since NumPy's vector loops disagree with its scalar ones.
        wanted = [np.array([each.astype(integer) for each in x]) for integer in INTEGERS]
    cast = to.function(lambda x: [x.astype(integer) for integer in INTEGERS])
    for got, expected in zip(cast(x), wanted, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


TARGETS = {
    "windows": Target("x86_64-pc-windows-msvc", "x86-64", ("sse2", "sse4.1")),
    "macos": Target("arm64-apple-darwin23.0.0", "apple-m1", ()),
    "arm linux": Target("aarch64-unknown-linux-gnu", "neoverse-n1", ("neon",)),
}
MEMORY = {"memcpy", "memmove", "memset"}
LIBCALLS = {
    "windows": set(symbols.WINDOWS_LIBCALLS),
    "macos": MEMORY | {"bzero"},
    "arm linux": MEMORY,
}
"""What LLVM may call by itself. Outside Windows the linker finds these in the C library."""
SYSTEM_CALLS = {
    "windows": {"QueryPerformanceCounter", "QueryPerformanceFrequency", "SwitchToThread"},
    "macos": {"clock_gettime", "sched_yield"},
    "arm linux": {"clock_gettime", "sched_yield", "madvise"},
}
LINKER_DATA = {"ndarray", "not_implemented", "thread_limit", "_GLOBAL_OFFSET_TABLE_"}


def undefined_symbols(object_code):
    """The C names that a 64-bit ELF or Mach-O object leaves to the linker."""

    def read(format, offset):
        return struct.unpack_from(f"<{format}", object_code, offset)

    def name(offset):
        return object_code[offset : object_code.index(0, offset)].decode()

    if object_code.startswith(b"\x7fELF"):
        first, size, count = read("Q10xHH", 40)
        sections = [read("4xI16xQQI", first + size * number) for number in range(count)]
        ((_, start, length, names),) = (each for each in sections if each[0] == 2)
        entries = (read("I2xH", at) for at in range(start + 24, start + length, 24))
        return {name(sections[names][1] + at) for at, section in entries if not section}
    assert object_code.startswith(b"\xcf\xfa\xed\xfe")
    command = 32
    while read("I", command) != (2,):
        command += read("I", command + 4)[0]
    start, count, names = read("III", command + 8)
    entries = (read("IB", start + 16 * number) for number in range(count))
    found = {name(names + at) for at, kind in entries if kind == 1}
    assert all(each.startswith("_") for each in found)
    return {each[1:] for each in found}


def everything(x, rng):
    """Maths, rounding, casts, a draw, a sort, and an array that makes a large stack frame."""
    table = np.cumsum(np.linspace(0, x[0], 2000))
    rounded = np.floor(x) + np.rint(x) + x.astype(np.uint8) + x.astype(np.float16)
    return np.sort(np.sin(x) ** x % 3 + rounded) + table[::7].sum() + rng.standard_gamma(x[1])


@functools.cache
def manifest():
    """The compiler's input for `everything`."""

    class Caught(BaseException):
        pass

    def catch(manifest):
        raise Caught(manifest)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Caught) as caught:
        patch.setattr(compilation, "library_for", catch)
        to.function(everything)(np.ones(5), np.random.RandomState(0))
    return caught.value.args[0]


@pytest.mark.parametrize("name", TARGETS)
def test_objects_for_other_systems_need_only_what_is_provided(name):
    target, needed = TARGETS[name], set()
    support.generate(shared := ModuleBuilder(target))
    strings.generate(shared)
    for module, level in ((shared, 0), (generate(manifest(), ModuleBuilder(target)), 2)):
        object_code = codegen.compile_object(str(module), target, level=level)
        assert undefined_symbols(object_code) - {*module.imports(), *LINKER_DATA} <= LIBCALLS[name]
        needed |= undefined_symbols(object_code)
    assert ("__chkstk" in needed) == (name == "windows")
    # The rest have the same names everywhere, so they can be looked up here.
    symbols.resolve(
        needed - {*support.SERVICES, *LINKER_DATA, *LIBCALLS[name], *SYSTEM_CALLS[name]}
    )
    assert needed & set().union(*SYSTEM_CALLS.values()) <= SYSTEM_CALLS[name]


@pytest.mark.skipif(sys.platform != "linux", reason="it stands in for macOS on Linux")
def test_mach_o_objects_link_and_run():
    """An engine for macOS cannot be made here, so the script adds the underscores that it would."""
    script = """
        import llvmlite.binding as llvm, numpy as np, traceonce as to
        from traceonce._backends.cpu.runtime import link, symbols
        from traceonce._backends.cpu.runtime.native import system

        class Underscored(link.JitLibrary):
            def __init__(self, objects, exports, addresses):
                print(objects[0][:4].hex())
                addresses |= symbols.resolve(["bzero", "memcpy", "memmove", "memset"])
                addresses = {f"_{name}": address for name, address in addresses.items()}
                super().__init__(objects, [f"_{name}" for name in exports], addresses)

            def __getitem__(self, name):
                return super().__getitem__(f"_{name}")

        triple = llvm.get_process_triple().split("-")[0] + "-apple-darwin23.0.0"
        llvm.get_process_triple, link.JitLibrary = lambda: triple, Underscored
        system._APPLE_UPTIME_RAW = system.time.CLOCK_MONOTONIC
        x = np.linspace(0, 9, 300_000)
        assert np.allclose(to.function(lambda x: np.sort(np.sin(x)))(x), np.sort(np.sin(x)))
    """
    assert run_script(script, TRACEONCE_NUM_THREADS="2").split() == ["cffaedfe"] * 2


@pytest.mark.skipif(np.dtype("g") != np.dtype("d"), reason="long double is a type of its own here")
def test_a_long_double_that_is_a_double_is_taken_for_one():
    for dtypes in ("dg", "gd"):
        double = to.function(lambda x: x * 2)
        assert [double(np.ones(1, dtype)).item() for dtype in dtypes] == [2, 2]
        assert [double(np.dtype(dtype).type(1)) for dtype in dtypes] == [2, 2]


@pytest.mark.parametrize("refusals", [2, 100])
def test_windows_waits_for_a_file_that_is_briefly_open(refusals, tmp_path, monkeypatch):
    replace, remaining, path = os.replace, iter(range(refusals, -1, -1)), tmp_path / "file"

    def refuse(source, target):
        if next(remaining):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(_files, "_IS_WINDOWS", True)
    monkeypatch.setattr(_files, "_RETRY_DELAYS", [0] * 4)
    outcome = contextlib.nullcontext() if refusals == 2 else pytest.raises(PermissionError)
    with outcome, _files.replacing(str(path)) as file:
        file.write(b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [
        b"new" if refusals == 2 else b"old"
    ]
