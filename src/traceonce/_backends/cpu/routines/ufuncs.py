"""Calls of the inner loops of ufuncs, which need no GIL: here, those of `scipy.special`."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import call_python, routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I8, I64, PTR, VOID, FunctionBuilder, Value
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.scipy_ufuncs import SciPyUfunc, is_single

_COST = 256
"""About the work in one element of a special function."""
_CORE_AXES = 2
"""The most core axes that a result has. Each is of size 1."""
_TRUNCATING = frozenset(
    {"bdtr", "bdtrc", "bdtri", "expn", "kn", "nbdtr", "nbdtrc", "nbdtri", "pdtri"}
    | {"smirnov", "smirnovi", "sph_harm", "yn"}
)
"""Given a float for an integer, these call Python's `warnings` from inside their loops."""


def run_loop(
    code: FunctionBuilder, name: str, arrays: Value, counts: Value, strides: Value
) -> None:
    """Call a ufunc's inner loop. The symbol `name` is two words: the loop, and its data."""
    code.module.declare(name, VOID, [])
    loop, data = (code.address_of(name).at(PTR, position).load(PTR) for position in range(2))
    code.call(loop, VOID, arrays, counts, strides, data)


@routine(SciPyUfunc)
def _scipy_ufunc(scope: GraphScope, node: Node, op: SciPyUfunc, results: Sequence[Value]) -> None:
    if op.function in _TRUNCATING and all(dtype.kind != "i" for dtype in op.dtypes):
        call_python(scope, node, scope.address, results)
        return
    symbol = ".".join(["scipy_special", op.function, *(dtype.name for dtype in op.dtypes)])
    arrays = [*map(scope.address, node.inputs), *results]
    strides = [0 if is_single(each) else each.dtype.itemsize for each in node.inputs]
    strides += [each.dtype.itemsize for each in node.types]

    def call(frame: Frame, first: Value, count: Value) -> None:
        code, pairs = frame.code, zip(arrays, strides, strict=True)
        starts = [frame.capture(array).at(I8, first * stride) for array, stride in pairs]
        counts = [count, *[count.like(1)] * _CORE_AXES]
        steps = [count.like(stride) for stride in (*strides, *[0] * _CORE_AXES)]
        run_loop(code, symbol, *(code.stack_array(I64, each) for each in (starts, counts, steps)))

    def run(frame: Frame, begin: Value, end: Value) -> None:
        with frame.code.when(begin < end), frame.polling_stretches(begin, end, _COST) as stretch:
            call(frame, stretch[0], stretch[1] - stretch[0])

    frame, total = scope.frame, sizes.product(node.types[0].shape)
    count = scope.size(total)
    if isinstance(total, int) and total <= sizes.SMALL:
        call(frame, count.like(0), count)
        frame.charge(count * _COST)
    else:
        frame.run_by_cost(frame.task(run), count, count.like(16 * _COST))
