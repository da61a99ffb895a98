import ctypes
import gc
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.native_programs import load, resident_megabytes, run_script

from traceonce._backends.cpu.runtime import codegen, support, symbols
from traceonce._backends.llvm.builder import F64, ModuleBuilder
from traceonce._backends.llvm.target import Target, host

UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
ADDRESS = ctypes.c_void_p


def scaled(callee, factor, target=None):
    module = ModuleBuilder(target or host())
    code = module.function("f", F64, x=F64)
    code.ret(code.call(callee, F64, *code.arguments) * factor)
    return module


def test_objects_refer_to_each_other():
    texts = [
        str(scaled(callee, 2)).replace("@f(", f"@{name}(")
        for name, callee in [("second", "third"), ("first", "second"), ("third", "sin")]
    ]
    objects = [codegen.compile_object(text, host()) for text in texts]
    library = support.load(objects, ["first"], ["sin"])
    assert UNARY(library["first"])(1.0) == 8 * math.sin(1)


def test_threads_compile_and_load_at_once():
    with ThreadPoolExecutor(4) as executor:
        libraries = list(executor.map(lambda i: load(scaled("sin", i), "f"), range(40)))
    assert [UNARY(each["f"])(1.0) for each in libraries] == [math.sin(1) * i for i in range(40)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_child_can_compile_though_it_forked_during_a_compile():
    script = """
        import os, threading
        from support.native_programs import *

        def compile_until(stop):
            while not stop.is_set():
                Program().finish()

        function, stop = wrap(Program().finish()), threading.Event()
        threading.Thread(target=compile_until, args=[stop]).start()
        for _ in range(5):
            if os.fork() == 0:
                os._exit(function() != wrap(Program().finish())())
            print(os.wait()[1], flush=True)
        stop.set()
    """
    assert run_script(script).split() == ["0"] * 5


@pytest.mark.parametrize("name", ["no_such_function", "lapack_no_such_routine"])
def test_a_missing_symbol_is_an_error(name):
    module = scaled(name, 1)
    with pytest.raises(RuntimeError, match=name):
        load(module, "f")
    with pytest.raises(RuntimeError):
        support.load([codegen.compile_object(str(module), host())], ["f"])


@pytest.mark.parametrize("text", ["nonsense", "define i32 @f() {\n%a = add i32 %a, 1\nret i32 %a}"])
def test_bad_text_is_an_error(text):
    with pytest.raises(RuntimeError):
        codegen.compile_object(text, host())


@pytest.mark.parametrize(("features", "calls_libm"), [((), True), (("sse4.1",), False)])
def test_a_cpus_name_turns_no_feature_on(features, calls_libm):
    target = Target("x86_64-unknown-linux-gnu", "skylake", features)
    object_code = codegen.compile_object(str(scaled("llvm.floor.f64", 2, target)), target)
    assert (b"floor" in object_code) == calls_libm


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_dropped_libraries_are_unloaded_and_kept_ones_are_not():
    object_code = codegen.compile_object(str(scaled("cos", 3)), host())
    kept, before = support.load([object_code], ["f"]), resident_megabytes()
    for _ in range(1000):
        support.load([object_code], ["f"])
    assert resident_megabytes() - before < 3
    assert UNARY(kept["f"])(0.0) == 3


class _HeapCounts(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("earlier", ctypes.c_size_t * 7),
        ("in_use", ctypes.c_size_t),
        ("later", ctypes.c_size_t * 2),
    )


@pytest.mark.skipif(not hasattr(ctypes.pythonapi, "mallinfo2"), reason="it reads glibc's counters")
@pytest.mark.parametrize("optimize", [False, True])
def test_compiling_and_loading_leave_the_heap_flat(optimize):
    heap, count = ctypes.PYFUNCTYPE(_HeapCounts)(("mallinfo2", ctypes.pythonapi)), 32

    def bytes_in_use():
        for number in range(count):
            text = str(scaled("cos", number))
            support.load([codegen.compile_object(text, host(), optimize=optimize)], ["f"])
        gc.collect()
        return heap().in_use

    before, after = bytes_in_use(), bytes_in_use()
    assert (after - before) / count < 500


@pytest.mark.parametrize("stable", ["", "stable_"])
@pytest.mark.parametrize("dtype", [np.dtype(code).name for code in "?bBhHiIqQefdFD"])
def test_numpys_sorts_run_without_the_gil(stable, dtype):
    values = np.random.default_rng(0).integers(0, 100, 500).astype(dtype)
    if values.dtype.kind in "fc":
        values[::50] = np.nan
    names = [f"numpy_{stable}sort_{dtype}", f"numpy_{stable}argsort_{dtype}"]
    sort, argsort = symbols.resolve(names).values()
    ordered, order = values.copy(), np.arange(500)
    ctypes.CFUNCTYPE(ctypes.c_int, *[ADDRESS] * 3)(sort)(ordered.ctypes.data, 500, None)
    argsort = ctypes.CFUNCTYPE(ctypes.c_int, *[ADDRESS] * 4)(argsort)
    argsort(values.ctypes.data, order.ctypes.data, 500, None)
    np.testing.assert_array_equal(ordered, np.sort(values))
    np.testing.assert_array_equal(order, np.argsort(values, stable=bool(stable)))


def test_lapack_is_found():
    (address,) = symbols.resolve(["lapack_dlamch"]).values()
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p)(address)(b"O") == sys.float_info.max
