"""What happens when a private name or a layout that the runtime relies on has changed."""

import ctypes
import functools
import types

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from support.native_programs import Program, wrap

import traceonce as to
from traceonce._backends.cpu.runtime import (
    codegen,
    compilation,
    random_state,
    support,
    symbols,
)
from traceonce._backends.cpu.runtime.native import layouts, system
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import host

X = np.array([[3.0, 1.0], [2.0, 5.0]])


@pytest.fixture(autouse=True)
def first_use(monkeypatch):
    """Forget what has been looked up, until the test ends."""
    support.library()
    monkeypatch.setattr(compilation, "_libraries", type(compilation._libraries)())
    for name in ("_fft_loop", "_distributions"):
        monkeypatch.setattr(symbols, name, functools.cache(getattr(symbols, name).__wrapped__))


def sort(x, rng):
    return np.sort(x)


def fft(x, rng):
    return np.fft.fft(x)


def solve(x, rng):
    return np.linalg.solve(x[:1, :1] * np.eye(20), np.ones(20))


def draw(x, rng):
    x[0] += rng.beta(2.0, 3.0)
    return x * 2


def assert_falls_back(function, reason, make=np.random.default_rng):
    compiled, (ours, theirs) = to.function(function), [(X.copy(), make(0)) for _ in range(2)]
    with pytest.warns(to.FallbackWarning, match=reason):
        assert_allclose(compiled(*ours), function(*theirs))
    assert_allclose(compiled(*ours), function(*theirs))  # A second warning would be an error.
    assert_allclose(ours[0], theirs[0])


ILP64 = {"Build Dependencies": {"blas": {"cython blas ilp64": True}}}


class _ShiftedUfunc(ctypes.Structure):
    _fields_ = (("new", ctypes.c_size_t), *symbols._Ufunc._fields_)


CHANGES = {
    "no C API": (sort, symbols, "_C_API_MODULE", "numpy.gone"),
    "another ABI": (sort, symbols, "_NUMPY_ABI", 3),
    "no FFT module": (fft, symbols, "_FFT_MODULE", "numpy.gone"),
    "no FFT ufunc": (fft, symbols, "_FFT_MODULE", "numpy.random"),
    "FFT is no ufunc": (fft, symbols, "_FFT_MODULE", "numpy.fft"),
    "another ufunc layout": (fft, symbols, "_Ufunc", _ShiftedUfunc),
    "no samplers' library": (draw, symbols, "_DISTRIBUTIONS_MODULE", "numpy.gone"),
    "samplers not exported": (draw, symbols, "_DISTRIBUTIONS_MODULE", symbols._FFT_MODULE),
    "64-bit LAPACK": (solve, scipy, "show_config", lambda mode: ILP64),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_missing_function_leaves_the_graph_to_numpy(name, monkeypatch):
    function, *change = CHANGES[name]
    monkeypatch.setattr(*change)
    assert_falls_back(function, "needs the function .* runs on NumPy")


def test_a_profile_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(symbols, "_FFT_MODULE", "numpy.gone")
    with pytest.raises(RuntimeError, match="needs the function 'numpy_fft_fft_float64'"):
        to.profile(fft, X, None)


def test_a_random_state_that_hides_its_bit_generator_is_left_to_python(monkeypatch):
    monkeypatch.setattr(random_state, "_LEGACY_BITS", "_gone")
    random_state.state_offset.cache_clear()
    try:
        assert_falls_back(draw, "this version of NumPy", np.random.RandomState)
    finally:
        random_state.state_offset.cache_clear()


@pytest.mark.parametrize(
    ("name", "objects"),
    [
        ("TYPE_OFFSET", "objects"),
        ("TUPLE_ITEMS_OFFSET", "tuples"),
        ("BYTES_DATA_OFFSET", "bytes"),
        ("BYTE_ORDER_OFFSET", "dtypes"),
        ("TYPE_NUMBER_OFFSET", "dtypes"),
        ("CONTIGUOUS_AND_ALIGNED", "arrays"),
        ("WRITABLE", "arrays"),
    ],
)
def test_each_offset_is_checked(name, objects, monkeypatch):
    monkeypatch.setattr(layouts, name, getattr(layouts, name) // 2)
    assert layouts.first_mismatch().endswith(objects)


@pytest.mark.parametrize("field", ["data", "rank", "shape", "dtype", "flags"])
def test_a_moved_array_field_leaves_the_graph_to_numpy(field, monkeypatch):
    strides = vars(layouts.ArrayFields)["strides"].position
    monkeypatch.setattr(vars(layouts.ArrayFields)[field], "position", strides)
    monkeypatch.setattr(
        support, "_load_support", functools.cache(support._load_support.__wrapped__)
    )
    assert_falls_back(lambda x, rng: x + 1, "layout of NumPy's arrays")


def test_llvmlites_private_names_are_not_needed(monkeypatch):
    llvm = codegen.binding()
    public = {name: each for name, each in vars(llvm).items() if name != "NewPassManager"}
    public["ffi"] = types.SimpleNamespace(lib=object())
    monkeypatch.setattr(codegen, "binding", lambda: types.SimpleNamespace(**public))
    assert wrap(Program().finish())() == ()


def test_cpythons_private_name_is_not_needed(monkeypatch):
    monkeypatch.setattr(system, "_IS_MAIN_THREAD", "_PyOS_Gone")
    support.generate(module := ModuleBuilder(host()))
    assert not [name for name in symbols.resolve(module.imports()) if name.startswith("_")]
