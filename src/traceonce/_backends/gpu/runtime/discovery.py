"""Finds devices by name, such as "cuda" or "opencl:1", and opens each one once."""

from __future__ import annotations

import contextlib
import importlib
import os
import re
from collections.abc import Callable

from traceonce._backends.gpu.runtime.device import Device, forked_error
from traceonce._backends.gpu.runtime.driver import Driver
from traceonce._errors import DeviceError
from traceonce._locks import ForkSafeLock

CPU = "cpu"
_KINDS = ("cuda", "opencl")
_NAME = re.compile(rf"({'|'.join(_KINDS)})(?::([0-9]{{1,4}}))?")

_lock = ForkSafeLock()
_drivers: dict[str, tuple[int, list[Callable[[], Driver]]]] = {}
"""For each kind, the process that looked for its devices, and what opens each of them."""
_open: dict[str, Device] = {}


def canonical_name(name: object) -> str:
    """A device's name, without ":0". This only checks the spelling, and opens nothing."""
    if not isinstance(name, str):
        raise TypeError(f'a device is named by a string such as "cuda", not by {name!r}')
    if name == CPU:
        return CPU
    if (match := _NAME.fullmatch(name)) is None:
        raise ValueError(
            f'{name!r} is no device. Write "cpu", "cuda" or "opencl", and ":1" after either of '
            "the last two for a second card"
        )
    return _name(match[1], int(match[2] or 0))


def open_device(name: str) -> Device:
    """The device of a canonical name other than "cpu". Raises `DeviceError` if there is none."""
    if name not in _open:
        kind, _, number = name.partition(":")
        with _lock:
            found = _drivers_of(kind)
            if int(number or 0) >= len(found):
                names = ", ".join(_name(kind, each) for each in range(len(found)))
                raise DeviceError(f"there is no device {name}. This machine has: {names}")
            if name not in _open:
                _open[name] = Device(name, found[int(number or 0)]())
    return _open[name]


def open_devices() -> list[Device]:
    return list(_open.values())


def device_names() -> list[str]:
    """The name of every device that can be used."""
    names = [CPU]
    for kind in _KINDS:
        with _lock, contextlib.suppress(DeviceError):
            names += [_name(kind, number) for number in range(len(_drivers_of(kind)))]
    return names


def _name(kind: str, number: int) -> str:
    return f"{kind}:{number}" if number else kind


def _drivers_of(kind: str) -> list[Callable[[], Driver]]:
    if kind not in _drivers:
        try:
            module = importlib.import_module(f"traceonce._backends.gpu.runtime.{kind}")
        except ImportError as error:
            raise DeviceError(
                f'device="{kind}" needs an extra: pip install "traceonce[{kind}]" ({error})'
            ) from None
        _drivers[kind] = os.getpid(), module.drivers()
    process, found = _drivers[kind]
    if process != os.getpid():
        raise forked_error(kind)
    return found
