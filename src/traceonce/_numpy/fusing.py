"""Decides whose `+`, `-` and `*` may fuse, by the code that asks for them.

The user's give NumPy's bits unless the function has `fastmath=True`. So do those inside NumPy's own
functions, where a count or a position may depend on the last bit. Our own maths may always fuse.
"""

from __future__ import annotations

import functools
import sys
from types import FrameType

from traceonce._frontend.tracer.recording import recording
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.elementwise import Elementwise, Fusable
from traceonce._user_code import PACKAGE_FOLDER

_OWN_MATHS = ("_scipy", "_solvers", "_io.tensorflow", "nn", "prob", "random")
_TRUNCATING = "_scipy.ndimage"
"""Its sums may be truncated to integers, so it keeps SciPy's bits."""
_OPERATORS = ("fusing", "math.elementwise", "python", "registry", "ufuncs")
"""The modules of `_numpy` that only pass an operator on."""


def arithmetic(function: str, x: Node, y: Node) -> Node:
    """`add`, `subtract` or `multiply`, as the code that is running may have it."""
    return (Fusable if is_inexact(x.dtype) and _may_fuse() else Elementwise)(function)(x, y)


def _may_fuse() -> bool:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_FOLDER):
        if (answer := _fuses_in(frame.f_globals.get("__name__", ""))) is not None:
            return answer
        frame = frame.f_back
    return recording().fastmath


@functools.cache
def _fuses_in(module: str) -> bool | None:
    """Whether arithmetic in one of our modules may fuse, or None if that is up to its caller."""
    name = module.removeprefix("traceonce.")
    if name.startswith("_numpy."):
        return None if name.removeprefix("_numpy.").startswith(_OPERATORS) else False
    return False if name.startswith(_TRUNCATING) else name.startswith(_OWN_MATHS) or None
