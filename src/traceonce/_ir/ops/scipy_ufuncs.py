"""The op that calls one of the compiled ufuncs of `scipy.special`."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType, DType
from traceonce._ir.ops.elementwise import align_batch, common_shape
from traceonce._ir.ops.linalg.matrices import sleepy_openblas
from traceonce._ir.ops.shaping import broadcast
from traceonce._records import record

JvpRule = Callable[[Node, Sequence[Tangent]], Tangent]

JVP_RULES: dict[str, JvpRule] = {}
"""The forward rule of each function that has a derivative. `_scipy.special` fills it."""

_PRIVATE = frozenset(
    {"lambertw", "zeta", "riemann_zeta"}
    | {f"spherical_{kind}n{suffix}" for kind in "jyik" for suffix in ("", "_d")}
)
"""The ufuncs behind public functions that are written in Python. SciPy puts `_` before each."""
_FAMILIES: dict[str, Any] = {
    **dict.fromkeys(("legendre_p", "sph_legendre_p", "sph_harm_y"), 0),
    "assoc_legendre_p": (False, 0),
}
"""The functions that have a ufunc for each choice of keywords, with the key of the default one."""


@functools.lru_cache(maxsize=1024)
def find_ufunc(name: str) -> np.ufunc | None:
    """The ufunc of `scipy.special` that has this name, if it is public or listed above.

    The name may come from a file, so nothing else is ever found.
    """
    with sleepy_openblas():
        import scipy.special
    if name in _PRIVATE:
        found = _private("_ufuncs", f"_{name}")
    elif name in _FAMILIES:
        try:
            found = _private("_special_ufuncs", name)[_FAMILIES[name]]
        except (LookupError, TypeError):
            return None
    else:
        found = None if name.startswith("_") else vars(scipy.special).get(name)
    # Each call must take one number from every input, and give one to every result.
    is_elementwise = isinstance(found, np.ufunc) and re.fullmatch(
        r"|(\(\),)*\(\)->\(1(,1)?\)", found.signature or ""
    )
    return found if is_elementwise else None


def _private(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(f"scipy.special.{module}"), name, None)
    except ImportError:
        return None


def loops(ufunc: np.ufunc) -> list[list[DType]]:
    """The dtypes of the inputs and then the results of each inner loop."""
    return [[np.dtype(code) for code in each.replace("->", "")] for each in ufunc.types]


def loop_index(ufunc: np.ufunc, dtypes: Sequence[DType]) -> int | None:
    """The position of the inner loop whose inputs and then results have just these dtypes."""
    return next((at for at, loop in enumerate(loops(ufunc)) if loop == list(dtypes)), None)


@record
class SciPyUfunc(Op):
    """One inner loop of a ufunc. Each input has the shape of the results, or only one element."""

    kind = "scipy_ufunc"
    function: str
    dtypes: tuple[DType, ...]
    """Those of the inputs, and then of the results."""

    def applied(self, *inputs: Node) -> Node:
        """Apply the op to inputs that broadcast as those of an elementwise op do."""
        shape = common_shape(self, inputs)
        return self(*(each if is_single(each) else broadcast(each, shape) for each in inputs))

    @property
    def name(self) -> str:
        return f"scipy.special.{self.function}"

    @property
    def ufunc(self) -> np.ufunc:
        ufunc = find_ufunc(self.function)
        self.expect(ufunc is not None, "a ufunc of scipy.special")
        assert ufunc is not None
        return ufunc

    def infer(self, *inputs: Node) -> ArrayType | tuple[ArrayType, ...]:
        count, shape = self.ufunc.nin, common_shape(self, inputs)
        self.expect(loop_index(self.ufunc, self.dtypes) is not None, "the dtypes of a loop")
        self.expect(tuple(x.dtype for x in inputs) == self.dtypes[:count], "the loop's inputs")
        self.expect(all(x.shape == shape or is_single(x) for x in inputs), "inputs of one shape")
        first, *others = (ArrayType(dtype, shape) for dtype in self.dtypes[count:])
        return (first, *others) if others else first

    def evaluate(self, *arrays: Any) -> Any:
        ufunc, shape = self.ufunc, np.broadcast_shapes(*map(np.shape, arrays))
        found = ufunc(*arrays, signature=ufunc.types[loop_index(ufunc, self.dtypes) or 0])
        outputs = zip(found if ufunc.nout > 1 else [found], self.dtypes[ufunc.nin :], strict=True)
        first, *others = (np.asarray(each, dtype).reshape(shape) for each, dtype in outputs)
        return [first, *others] if others else first

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return JVP_RULES.get(self.function, super().jvp)(node, tangents)

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self.applied(*align_batch(inputs, batched))


def is_single(node: Node) -> bool:
    """Whether an array is known to have one element."""
    return all(size == 1 for size in node.shape)
