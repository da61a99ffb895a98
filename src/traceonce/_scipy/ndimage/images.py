"""How the functions of `scipy.ndimage` take their arguments and deliver their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of, supported_dtype
from traceonce._numpy.composing import checked, conformed
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, error, result_or_out
from traceonce._scipy.partial_values import refusing

_MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-constant", "grid-wrap")


def image_of(value: Any) -> Any:
    image = as_array(value)
    if not image.ndim or image.dtype == np.float16:
        raise unsupported("an image with no axes or of float16")
    return refusing(image.size == 0, image, "an empty image")


def mode_of(mode: Any) -> str:
    if not isinstance(mode, str) or mode not in (*_MODES, "grid-mirror"):
        raise error(RuntimeError, "boundary mode not supported")
    return "reflect" if mode == "grid-mirror" else mode


def per_axis(value: Any, count: int) -> list[Any]:
    """An option for each axis, from one for all or a sequence."""
    values = list(value) if np.iterable(value) and not isinstance(value, str) else [value] * count
    if len(values) != count:
        raise error(RuntimeError, "sequence argument must have length equal to input rank")
    return values


def in_double(value: Any) -> Any:
    return (array := as_array(value)).astype(np.promote_types(array.dtype, np.float64))


def output_dtype(output: Any, image: Any, *others: Any) -> Any:
    """The result's dtype. `output` is None, a dtype or an array."""
    is_complex = any(map(np.iscomplexobj, (image, *others)))
    if output is None:
        dtype = np.promote_types(image.dtype, np.complex64) if is_complex else image.dtype
    else:
        dtype = supported_dtype(output.dtype if isinstance(output, np.ndarray) else output)
    if dtype in (np.bool_, np.float16, np.uint64) or is_complex != (dtype.kind == "c"):
        raise unsupported(f"a result of dtype {dtype} from this image")
    return dtype


def fill_of(cval: Any, image: Any) -> Any:
    if np.ndim(cval) or (np.iscomplexobj(cval) and image.dtype.kind != "c"):
        raise unsupported("a `cval` that is not a number of the image's kind")
    return cval


def stored(values: Any, dtype: Any, rounding: Callable[[Any], Any] = np.trunc) -> Any:
    """Values in the result's dtype. An integer that does not fit wraps around, as in C."""
    is_rounded = dtype.kind in "iu" and values.dtype.kind == "f"
    return (rounding(values).astype(np.int64) if is_rounded else values).astype(dtype)


def delivered(values: Any, output: Any) -> Any:
    """The result, or the array `output` with the result in it."""
    if not isinstance(output, np.ndarray):
        return values
    fits = output.ndim == values.ndim and np.equal(output.shape, values.shape)
    values = checked(values, fits, RuntimeError, "output shape not correct")
    return result_or_out(node_of(conformed(values, output.shape, "output")), output)
