"""Makes a loaded program a Python builtin, by describing its signature to `call_wrapper`."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime import support
from traceonce._backends.cpu.runtime.link import JitLibrary
from traceonce._backends.cpu.runtime.native import call_wrapper, calls, layouts
from traceonce._records import record


@record
class Dimension:
    """A parameter that takes no argument: the size of the first array axis that refers to it."""


@record
class SizeOf:
    """An axis whose size is the `Dimension` at this position among the parameters."""

    parameter: int


@record
class ArrayParameter:
    """A parameter that takes the next positional argument."""

    dtype: np.dtype[Any]
    shape: tuple[int | SizeOf, ...]


@record
class ResultSpec:
    """A result's dtype and rank. The program chooses its shape."""

    dtype: np.dtype[Any]
    rank: int


FailureHandler = Callable[[int, tuple[int, ...]], BaseException]

_NUMERIC_DTYPES = frozenset(map(np.dtype, layouts.NUMERIC_CODES))

_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def native_function(
    library: JitLibrary,
    parameters: Sequence[Dimension | ArrayParameter],
    results: Sequence[ResultSpec],
    constants_address: int,
    on_failure: FailureHandler,
    on_callback: Callable[[int, int], object],
    keep_alive: object,
) -> Callable[..., Any]:
    """A builtin that runs the library's `abi.ENTRY` and returns a tuple of new arrays.

    It returns `NotImplemented` unless each argument is an exact, aligned, C-contiguous `ndarray`
    of the right dtype and shape, or for rank 0 a Python or NumPy scalar of that dtype.
    `on_failure(site, details)` gives the exception for `abi.fail`, whose sites must not be
    negative. `on_callback(site, words_address)` serves `abi.callback`.
    """
    dtypes = [_checked(result.dtype) for result in results]
    words = call_wrapper.TableHeader.pack(
        run=library[abi.ENTRY],
        constants=constants_address,
        inputs=len(parameters),
        arguments=sum(isinstance(parameter, ArrayParameter) for parameter in parameters),
        results=len(results),
    )
    for dtype, result in zip(dtypes, results, strict=True):
        words += calls.ResultType.pack(dtype=id(dtype), rank=result.rank)
    table = np.array(words + _describe_arguments(parameters), np.uint64).tobytes()
    raise_failure = functools.partial(_raise_failure, on_failure)
    owner = (table, raise_failure, on_callback, library, dtypes, keep_alive)
    builtin: Callable[..., Any] = _new_builtin(support.library()[call_wrapper.METHOD], owner, None)
    return builtin


def _checked(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in _NUMERIC_DTYPES:
        raise TypeError(f"native code cannot take or return arrays of dtype {dtype}")
    return dtype


def _describe_arguments(parameters: Sequence[Dimension | ArrayParameter]) -> list[int]:
    dimensions = {i for i, parameter in enumerate(parameters) if isinstance(parameter, Dimension)}
    unbound = set(dimensions)
    words = []
    for position, parameter in enumerate(parameters):
        if isinstance(parameter, Dimension):
            continue
        rank = len(parameter.shape)
        accepted = _accepted_types(_checked(parameter.dtype), scalars=rank == 0)
        words += call_wrapper.ArgumentSpec.pack(input=position, rank=rank, **accepted)
        for size in parameter.shape:
            if not isinstance(size, SizeOf):
                words += call_wrapper.AxisSpec.pack(rule=call_wrapper.FIXED, operand=size)
            elif size.parameter in dimensions:
                rule = call_wrapper.BINDS if size.parameter in unbound else call_wrapper.MATCHES
                words += call_wrapper.AxisSpec.pack(rule=rule, operand=size.parameter)
                unbound.discard(size.parameter)
            else:
                raise ValueError(f"parameter {size.parameter} is used as a dimension but is not")
    if unbound:
        raise ValueError(f"no axis gives the size of dimension parameter {min(unbound)}")
    return words


@functools.cache
def _accepted_types(dtype: np.dtype[Any], *, scalars: bool) -> dict[str, int]:
    # C's long is the same as its int or its long long, and on Windows and macOS its long double is
    # the same as its double, but NumPy numbers them all apart.
    aliases = [each for each in map(np.dtype, f"{layouts.NUMERIC_CODES}gG") if each == dtype]
    accepted = {"type_numbers": sum(1 << alias.num for alias in aliases)}
    if scalars:
        accepted["scalar_type"] = id(aliases[0].type)
        accepted["other_scalar_type"] = id(
            {"d": float, "D": complex}.get(aliases[0].char, aliases[-1].type)
        )
        if dtype in (np.int64, np.bool_):
            accepted["integer_type"] = id(int if dtype == np.int64 else bool)
    return accepted


def _raise_failure(on_failure: FailureHandler, site: int, address: int) -> NoReturn:
    if site == calls.BROKEN:
        raise SystemError("compiled code stopped without giving its results or a reason")
    words = ctypes.cast(address, ctypes.POINTER(ctypes.c_int64))
    details = tuple(words[1 : 1 + words[0]])
    if site == calls.OUT_OF_MEMORY:
        amount = f"{details[0]:,} bytes" if details[0] >= 0 else "a negative or overflowing size"
        raise MemoryError(f"cannot allocate {amount} for an intermediate array")
    raise on_failure(site, details)
