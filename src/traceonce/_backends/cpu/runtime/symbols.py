"""Finds the C functions that generated code imports, in NumPy, SciPy, CPython and the system.

Some of NumPy's have no public name. Each lookup checks what it finds, and one that fails raises
`NativeUnavailable`, so that the caller can run the graph on NumPy instead.
"""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import ModuleType
from typing import Any

import numpy as np

from traceonce._ir.ops.linalg.matrices import scipy_linalg, sleepy_openblas
from traceonce._ir.ops.scipy_ufuncs import find_ufunc, loop_index

_SORT_NAME = r"numpy_(?P<stable>stable_)?(?P<order>arg)?sort_(?P<dtype>\w+)"
_FFT_NAME = r"numpy_fft_(?P<ufunc>\w+)_(?P<dtype>float\d+)"
_FFT_SIGNATURE = r"\(\w\),\(\)->\(\w\)"

_C_API_MODULE = "numpy._core._multiarray_umath"
"""Where `import_array()` finds the table of functions, in every extension built for NumPy 2."""
_FFT_MODULE = "numpy.fft._pocketfft_umath"
_DISTRIBUTIONS_MODULE = "numpy.random._generator"
"""NumPy's manual names this library as the one that exports `distributions.h`."""

# Places in NumPy's table of C functions, and in a dtype's `PyArray_ArrFuncs`. Its ABI fixes them.
_NUMPY_ABI = 2
_NUMPY_FUNCTIONS = {
    "PyArray_New": 93,
    "PyArray_NewFromDescr": 94,
    "PyArray_Partition": 296,
    "PyArray_ArgPartition": 297,
    "PyDataType_GetArrFuncs": 365,
}
_SORTS, _ARGSORTS, _STABLE = 33, 36, 2

_MATHS = ("ceil", "exp2", "floor", "fma", "fmod", "ldexp", "nearbyint", "rint", "sqrt", "trunc")
WINDOWS_LIBCALLS = ("__chkstk", "memcpy", "memmove", "memset", *_MATHS, *(f"{x}f" for x in _MATHS))
"""Functions that LLVM may call though a module does not declare them."""


class NativeUnavailable(RuntimeError):
    """Native code needs a function or a memory layout that this Python, NumPy or SciPy lacks."""


def resolve(names: Iterable[str]) -> dict[str, int]:
    """The address of each function. Raises `NativeUnavailable` if one cannot be found."""
    addresses = {}
    for name in names:
        address = _find(name)
        if not address:
            raise NativeUnavailable(
                f"compiled code needs the function {name!r}, which cannot be found"
            )
        addresses[name] = address
    return addresses


def libcalls(objects: Sequence[bytes]) -> dict[str, int]:
    """The addresses of the `WINDOWS_LIBCALLS` that objects may need, on Windows alone.

    Windows has no global symbol table, so the linker would take them from any loaded library.
    """
    names = WINDOWS_LIBCALLS if os.name == "nt" else ()
    found = {name: _find(name) for name in names if any(name.encode() in o for o in objects)}
    return {name: address for name, address in found.items() if address}


def _find(name: str) -> int | None:
    if name in _NUMPY_FUNCTIONS:
        return _numpy_function(name)
    if name.startswith(("lapack_", "blas_")):
        return _scipy_function(*name.split("_", 1))
    if name.startswith("scipy_special."):
        loop = _special_loop(*name.split(".")[1:])
        return None if loop is None else ctypes.addressof(loop)
    if not name.startswith("numpy_"):
        return _exported(name, _system_libraries())
    if sort := re.fullmatch(_SORT_NAME, name):
        first = _ARGSORTS if sort["order"] else _SORTS
        return _dtype_function(sort["dtype"], first + (_STABLE if sort["stable"] else 0))
    if fft := re.fullmatch(_FFT_NAME, name):
        loop = _fft_loop(fft["ufunc"], fft["dtype"])
        return None if loop is None else ctypes.addressof(loop)
    return _exported(name.removeprefix("numpy_"), _distributions())


def _exported(name: str, libraries: Iterable[ctypes.CDLL]) -> int | None:
    for library in libraries:
        with suppress(ValueError):
            return ctypes.addressof(ctypes.c_char.in_dll(library, name))
    return None


def _private(module: str, name: str) -> Any:
    """An attribute of one of NumPy's private modules, or None if either has gone."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


def _scipy_function(library: str, routine: str) -> int | None:
    module = _cython_module(f"cython_{library}")
    import scipy

    # SciPy can be built to take 64-bit integers, and programs pass 32-bit ones.
    build = scipy.show_config(mode="dicts").get("Build Dependencies", {})
    if build.get("blas", {}).get("cython blas ilp64"):
        return None
    try:
        return capsule_pointer(scipy.LowLevelCallable.from_cython(module, routine).function)
    except ValueError:
        return None


@functools.cache
def _cython_module(name: str) -> ModuleType:
    """An extension in `scipy.linalg`, without that package, which takes ten times as long."""
    package = "scipy.linalg"
    with sleepy_openblas():
        import scipy

        folders = [os.path.join(each, "linalg") for each in scipy.__path__]
        spec = importlib.machinery.PathFinder.find_spec(f"{package}.{name}", folders)
        if package in sys.modules or not spec or not spec.loader:
            module: ModuleType = getattr(scipy_linalg(), name)
            return module
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    if package not in sys.modules:
        # Cython lists the module as imported, and so Python would never add it to its package.
        sys.modules.pop(spec.name, None)
    return module


class _Ufunc(ctypes.Structure):
    """How a `PyUFuncObject` starts, after its header."""

    _fields_ = (
        ("counts", ctypes.c_int * 3),
        ("identity", ctypes.c_int),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
        ("loops", ctypes.c_int),
    )


@functools.cache
def _fft_loop(name: str, precision: str) -> ctypes.Array[ctypes.c_size_t] | None:
    """The inner loop of one of the ufuncs behind `np.fft`, and its data."""
    ufunc, code = _private(_FFT_MODULE, name), np.dtype(precision).char
    if not isinstance(ufunc, np.ufunc) or not re.fullmatch(_FFT_SIGNATURE, str(ufunc.signature)):
        return None
    scales = [types[1] for types in ufunc.types]
    return _inner_loop(ufunc, scales.index(code)) if code in scales else None


@functools.cache
def _special_loop(name: str, *dtypes: str) -> ctypes.Array[ctypes.c_size_t] | None:
    """The inner loop for these dtypes of one of the ufuncs of `scipy.special`, and its data."""
    if (ufunc := find_ufunc(name)) is None:
        return None
    at = loop_index(ufunc, [np.dtype(each) for each in dtypes])
    return None if at is None else _inner_loop(ufunc, at)


def _inner_loop(ufunc: np.ufunc, at: int) -> ctypes.Array[ctypes.c_size_t] | None:
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    expected = (ufunc.nin, ufunc.nout, ufunc.nargs, ufunc.ntypes)
    if (*fields.counts, fields.loops) != expected or not (
        fields.functions and fields.functions[at]
    ):
        return None
    return (ctypes.c_size_t * 2)(fields.functions[at], fields.data[at] if fields.data else 0)


@functools.cache
def _distributions() -> list[ctypes.CDLL]:
    path = _private(_DISTRIBUTIONS_MODULE, "__file__")
    return [ctypes.CDLL(path)] if path else []


@functools.cache
def _system_libraries() -> list[ctypes.CDLL]:
    """Elsewhere than on Windows, `pythonapi` is the whole process, with its C library."""
    names = ("ucrtbase", "kernel32", "ntdll") if os.name == "nt" else ()
    return [ctypes.pythonapi, *map(ctypes.CDLL, names)]


def _table_entry(table: int, position: int) -> int:
    return ctypes.c_size_t.from_address(table + 8 * position).value


def _numpy_function(name: str) -> int | None:
    if (capsule := _private(_C_API_MODULE, "_ARRAY_API")) is None:
        return None
    table = capsule_pointer(capsule)
    abi_version = ctypes.PYFUNCTYPE(ctypes.c_uint)(_table_entry(table, 0))()
    return _table_entry(table, _NUMPY_FUNCTIONS[name]) if abi_version >> 24 == _NUMPY_ABI else None


def _dtype_function(dtype: str, position: int) -> int | None:
    if not (getter := _numpy_function("PyDataType_GetArrFuncs")):
        return None
    table = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(getter)(np.dtype(dtype))
    return _table_entry(table, position)


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def capsule_pointer(capsule: object) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))
