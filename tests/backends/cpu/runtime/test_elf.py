"""Our linker and loader, against LLVM's and against what the code is known to compute."""

import ctypes
import gc
import math
import mmap
import struct
from pathlib import Path

import pytest

from traceonce._backends.cpu.runtime import codegen, elf, link, loader, orc, symbols
from traceonce._backends.llvm.target import Target, host

pytestmark = pytest.mark.skipif(not loader.is_available(), reason="LLVM loads the code here")

FUNCTION = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)


def compiled(text, target=None):
    return codegen.compile_object(text, target or host())


def function(*lines):
    return "define double @f(i64 %i) nounwind {\n" + "\n".join(lines) + "\nret double %r }\n"


def loaded_from(type, value):
    """Read a variable that lies after others, so that its place in its page is not zero."""
    return (
        f"@a = internal global [5 x i8] zeroinitializer\n@x = internal global {type} {value}\n"
        + (
            function(
                "store volatile i8 1, ptr @a",
                f"%x = load volatile {type}, ptr @x",
                f"%r = uitofp {type} %x to double",
            )
        )
    )


CASES = "".join(f"i64 {n}, label %c{n} " for n in range(8))
PROGRAMS = {
    **{f"i{bits}": ([loaded_from(f"i{bits}", 77)], 77) for bits in (8, 16, 32, 64)},
    "constants": ([function("%x = sitofp i64 %i to double", "%r = fmul double %x, 0.1")], 3 * 0.1),
    "vector constants": (
        [
            function(
                "%p = alloca <2 x double>",
                "store volatile <2 x double> <double 0.1, double 0.7>, ptr %p",
                "%r = load volatile double, ptr %p",
            )
        ],
        0.1,
    ),
    "a call that LLVM adds": (
        [function("%x = sitofp i64 %i to double", "%r = frem double 7.5, %x")],
        1.5,
    ),
    "a jump table": (
        [
            "declare double @cos(double)\n"
            + function(
                f"switch i64 %i, label %c0 [{CASES}]",
                *(
                    f"c{n}: %r{n} = call double @cos(double {n}.0) nobuiltin\nret double %r{n}"
                    for n in range(8)
                ),
                "never: %r = fadd double 0.0, 0.0",
            )
        ],
        math.cos(3),
    ),
    "pointers in data": (
        [
            "declare double @sin(double)\n"
            "@v = internal constant [2 x double] [double 1.0, double 2.0]\n"
            "@p = global ptr getelementptr (double, ptr @v, i64 1)\n@g = global ptr @sin\n"
            + function(
                "%p = load ptr, ptr @p\n%g = load ptr, ptr @g\n%x = load double, ptr %p",
                "%r = tail call double %g(double %x)",
            )
        ],
        math.sin(2),
    ),
    "another object's data": (
        [
            "@x = weak global double 1.0",
            "@x = external global double\n" + function("%r = load double, ptr @x"),
            "@x = global double 2.0",
        ],
        2,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_its_answer(name, monkeypatch):
    texts, expected = PROGRAMS[name]
    objects = [compiled(text) for text in texts]
    monkeypatch.delattr(orc, "load")
    for each in (objects, link.prelink(objects)):
        library = link.JitLibrary(each, ["f"], {})
        assert FUNCTION(library["f"])(3) == expected


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])
def test_objects_for_both_processors_link(name, triple):
    objects = [compiled(text, Target(triple, "", ())) for text in PROGRAMS[name][0]]
    assert "f" in elf.link(objects, 1 << 16).symbols


ONE = function("%r = fadd double 0.5, 0.5")
REFUSED = {
    "thread-local": "@x = thread_local global i64 1",
    "common": "@x = common global i64 0",
    "optional": "@y = extern_weak global i64\n@x = global ptr @y",
    "absolute": "@x = alias i8, inttoptr (i64 8 to ptr)",
    "over-aligned": "@x = global i64 1, align 1048576",
    "a group": "$x = comdat any\n@x = linkonce_odr global i64 1, comdat",
    "a short pointer": "@y = global i8 0\n@x = global i32 ptrtoint (ptr @y to i32)",
    "a constructor": "@llvm.global_ctors = appending global [1 x {i32, ptr, ptr}] "
    "[{i32, ptr, ptr} {i32 1, ptr @f, ptr null}]",
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_understood_is_refused(name):
    with pytest.raises(elf.Unlinkable):
        elf.link([compiled(ONE + REFUSED[name])], mmap.PAGESIZE)


def test_damaged_and_clashing_objects_are_refused():
    good = compiled(ONE)
    foreign = good[:18] + struct.pack("<H", 243) + good[20:]
    for objects in ([b""], [good[:-1]], [b"MZ" + good[2:]], [foreign], [good, good]):
        with pytest.raises(elf.Unlinkable):
            elf.link(objects, mmap.PAGESIZE)


def test_llvm_loads_what_is_refused():
    objects = [compiled(ONE + REFUSED["common"])]
    library = link.JitLibrary(link.prelink(objects), ["f"], {})
    assert FUNCTION(library["f"])(0) == 1


def permissions(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if start <= address < end:
            return line.split()[1]
    return None


def test_each_segment_has_its_own_protection_until_it_is_unmapped():
    text = ONE + "@x = global i64 1\n@y = constant i64 1"
    library = link.JitLibrary([compiled(text)], "fxy", {})
    addresses = [library[name] for name in "fxy"]
    assert [permissions(each) for each in addresses] == ["r-xp", "rw-p", "r--p"]
    del library
    gc.collect()
    assert permissions(addresses[0]) != "r-xp"


def test_a_system_that_forbids_new_code_is_reported(monkeypatch):
    monkeypatch.setattr(loader._system(), "mprotect", lambda *arguments: -1)
    with pytest.raises(symbols.NativeUnavailable, match="cannot be made to run"):
        link.JitLibrary([compiled(ONE)], ["f"], {})
