"""`devices`, `device_put` and `release_device_memory`."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._api.inputs import as_arrays
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import kind_of, node_of, wrap
from traceonce._function.arguments.leaves import accept
from traceonce._function.arguments.patterns import as_data
from traceonce._state.array_box import ArrayBox
from traceonce._state.device_array import DeviceArray, moved, placed
from traceonce._state.device_storage import device_name

_NUMBERS = (bool, int, float, complex)


def devices() -> list[str]:
    """The names of the devices that work here, such as `["cpu", "opencl"]`."""
    from traceonce._backends.gpu.runtime.discovery import device_names

    return device_names()


def release_device_memory() -> None:
    """Give back the memory that devices keep for reuse, so that other libraries can have it."""
    from traceonce._backends.gpu.runtime.discovery import open_devices

    for device in open_devices():
        with device:
            device.pool.release()


def device_put(x: Any, device: str) -> Any:
    """A copy of an array on a device, as a `DeviceArray`. The device may also be "cpu".

    `x` may be a list of numbers, or a nest of arrays, whose other leaves stay as they are. A CuPy
    or PyTorch array that is on that device already is not copied, and shares its memory. Inside a
    compiled function the result is on that function's device, like all else.
    """
    name = device_name(device)
    leaves, structure = nests.flatten(as_arrays(x))
    if structure.container is not None:
        pairs = zip(leaves, structure.paths("x"), strict=True)
        return nests.unflatten(structure, (_put(leaf, path, name) for leaf, path in pairs))
    leaf = leaves[0]
    leaf = np.asarray(leaf)[()] if type(leaf) in _NUMBERS else leaf
    result = _put(leaf, "x", name)
    if result is leaf and not active_recording():
        raise TypeError(f"device_put takes arrays of numbers, not a {type(x).__name__}")
    return result


def _put(given: Any, path: str, device: str) -> Any:
    if active_recording():
        is_array = isinstance(given, np.ndarray | ArrayBox | DeviceArray)
        return wrap(node_of(given), kind_of(snapshot(given))) if is_array else given
    # This tells a tape that no derivative passes.
    leaf = accept(given._escaping_value() if isinstance(given, ArrayBox) else given, path)
    if isinstance(leaf, DeviceArray):
        is_borrowed = leaf is not given and leaf.device == device
        return leaf if is_borrowed else moved(leaf, device)
    if not isinstance(leaf, np.ndarray | np.generic):
        return given
    if as_data(leaf) is None:
        raise TypeError(f"{path} has dtype {leaf.dtype}, and a device holds only bools and numbers")
    return placed(leaf, device)
