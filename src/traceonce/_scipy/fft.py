"""`scipy.fft`, which shares its transforms with `numpy.fft`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._numpy.fft import FORMS, frequencies_rule, shift_rule, transform, transform_axes
from traceonce._numpy.registry import implements
from traceonce._numpy.values import axes_of, axis_of, new_array


# SciPy's `overwrite_x` only permits what we need not do, and `workers` changes no result.
def _scipy_function(form: str) -> Callable[..., Any]:
    def function(
        x: Any,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        node = node_of(x)
        return new_array(transform(form, node, n, axis_of(axis, node.rank), norm))

    return function


def _scipy_function_over(form: str, default: tuple[int, int] | None) -> Callable[..., Any]:
    def function(
        x: Any,
        s: Any = None,
        axes: Any = default,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
    ) -> Any:
        node = node_of(x)
        s = s if s is None or np.ndim(s) else [s]
        try:
            found = transform_axes(
                form, node, s, axes if axes is None else axes_of(axes, node.rank), norm
            )
        except IndexError as invalid:
            raise ValueError(*invalid.args) from None
        return x if found is node else new_array(found)

    return function


for _form in FORMS:
    implements(f"scipy.fft.{_form}")(_scipy_function(_form))
    for _suffix, _axes in (("2", (-2, -1)), ("n", None)):
        implements(f"scipy.fft.{_form}{_suffix}")(_scipy_function_over(_form, _axes))
implements("scipy.fft.fftshift")(shift_rule(1))
implements("scipy.fft.ifftshift")(shift_rule(-1))
implements("scipy.fft.fftfreq")(frequencies_rule(is_half=False))
implements("scipy.fft.rfftfreq")(frequencies_rule(is_half=True))
