"""The formulas of a subclass of `Bijector`, in terms of the public methods that it defines."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from traceonce.extend import as_array, call
from traceonce.prob._maths import broadcast_shapes, split
from traceonce.prob._subclassing import Formulas, for_each_event, overrides


def _map(method: str) -> Callable[..., Any]:
    return lambda self, x: as_array(call(getattr(self, method), x.copy()))


def _volume(self: Any, side: str, x: Any) -> Any:
    """By the public method of one side, or by the private one of TensorFlow Probability."""
    name, rank = f"{side}_log_det_jacobian", getattr(self, f"{side}_min_event_ndims")
    method = getattr(self, name if overrides(type(self), name) else f"_{name}")
    takes_rank = "event_ndims" in inspect.signature(method).parameters
    result = call(method, x.copy(), **({"event_ndims": rank} if takes_rank else {}))
    events = broadcast_shapes(split(x.shape, rank)[0], self._batch_shape())
    return for_each_event(result, x, events, f"{name} of {self._label}")


def _has_volume(self: Any, side: str) -> bool:
    return any(overrides(type(self), f"{mark}{side}_log_det_jacobian") for mark in ("", "_"))


def _log_det(self: Any, x: Any) -> Any:
    if _has_volume(self, "forward"):
        return _volume(self, "forward", x)
    return -_volume(self, "inverse", self._forward(x))


def _inverse_log_det(self: Any, y: Any) -> Any:
    if _has_volume(self, "inverse"):
        return _volume(self, "inverse", y)
    return -_volume(self, "forward", self._inverse(y))


def formulas_by_method(base: Any) -> dict[str, Formulas]:
    volumes = {"_log_det": _log_det, "_inverse_log_det": _inverse_log_det}
    return {
        "forward": {"_forward": _map("forward")},
        "inverse": {"_inverse": _map("inverse"), "_misses": base._misses},
        "forward_event_shape": {"_forward_shape": lambda self, x: (*self.forward_event_shape(x),)},
        "inverse_event_shape": {"_inverse_shape": lambda self, y: (*self.inverse_event_shape(y),)},
        **{
            f"{mark}{side}_log_det_jacobian": volumes
            for side in ("forward", "inverse")
            for mark in ("", "_")
        },
    }
