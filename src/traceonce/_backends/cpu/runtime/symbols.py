"""Where the functions that generated code imports are found."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import re
import sys
from collections.abc import Iterable

import numpy as np

from traceonce._ir.ops.linalg.matrices import scipy_linalg

_SORT_NAME = re.compile(r"numpy_(?P<stable>stable_)?(?P<order>arg)?sort_(?P<dtype>\w+)")
_FFT_NAME = re.compile(r"numpy_fft_(?P<ufunc>\w+)_(?P<dtype>float\d+)")

# Places in NumPy's table of C functions, and in a dtype's `PyArray_ArrFuncs`. Its ABI fixes them.
_NUMPY_FUNCTIONS = {
    "PyArray_New": 93,
    "PyArray_NewFromDescr": 94,
    "PyArray_Partition": 296,
    "PyArray_ArgPartition": 297,
    "PyDataType_GetArrFuncs": 365,
}
_SORTS, _ARGSORTS, _STABLE = 33, 36, 2


def resolve(names: Iterable[str]) -> dict[str, int]:
    """The address of each function. Raises `RuntimeError` if one cannot be found."""
    addresses = {}
    for name in names:
        address = _find(name)
        if not address:
            raise RuntimeError(f"compiled code needs the function {name!r}, which cannot be found")
        addresses[name] = address
    return addresses


def _find(name: str) -> int | None:
    if name in _NUMPY_FUNCTIONS:
        return _numpy_function(name)
    if name.startswith(("lapack_", "blas_")):
        library, _, routine = name.partition("_")
        capsule = getattr(scipy_linalg(), f"cython_{library}").__pyx_capi__.get(routine)
        return capsule and capsule_pointer(capsule)
    if sort := _SORT_NAME.fullmatch(name):
        find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)
        functions = find(_numpy_function("PyDataType_GetArrFuncs"))(np.dtype(sort["dtype"]))
        first = _ARGSORTS if sort["order"] else _SORTS
        return _table_entry(functions, first + (_STABLE if sort["stable"] else 0))
    if fft := _FFT_NAME.fullmatch(name):
        return ctypes.addressof(_fft_loop(fft["ufunc"], fft["dtype"]))
    if name.startswith("numpy_random_"):
        function = getattr(_distributions(), name.removeprefix("numpy_"), None)
        return function and ctypes.cast(function, ctypes.c_void_p).value
    for system in _system_libraries():
        if hasattr(system, name):
            return ctypes.cast(system[name], ctypes.c_void_p).value
    return None


class _Ufunc(ctypes.Structure):
    """How a `PyUFuncObject` starts, after its header."""

    _fields_ = (
        ("counts", ctypes.c_int * 4),
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
    )


@functools.cache
def _fft_loop(name: str, precision: str) -> ctypes.Array[ctypes.c_size_t]:
    """The inner loop of one of the ufuncs behind `np.fft`, and its data."""
    ufunc = getattr(importlib.import_module("numpy.fft._pocketfft_umath"), name)
    position = [types[1] for types in ufunc.types].index(np.dtype(precision).char)
    fields = _Ufunc.from_address(id(ufunc) + object.__basicsize__)
    return (ctypes.c_size_t * 2)(
        fields.functions[position], fields.data[position] if fields.data else 0
    )


@functools.cache
def _distributions() -> ctypes.CDLL:
    """NumPy's manual names this library as the one that exports them."""
    return ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)


@functools.cache
def _system_libraries() -> list[ctypes.CDLL]:
    """Elsewhere than on Windows, `pythonapi` is the whole process, with its C library."""
    names = ("ucrtbase", "kernel32") if os.name == "nt" else ()
    return [ctypes.pythonapi, *map(ctypes.CDLL, names)]


def _table_entry(table: int, position: int) -> int:
    return int(ctypes.cast(table, ctypes.POINTER(ctypes.c_size_t))[position])


def _numpy_function(name: str) -> int:
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    return _table_entry(capsule_pointer(capsule), _NUMPY_FUNCTIONS[name])


def capsule_pointer(capsule: object) -> int:
    name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(pointer(capsule, name(capsule)))
