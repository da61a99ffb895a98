"""Launches a kernel: inline, as a call, on threads, or on one block of a matrix product."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.kernels.describe import describe
from traceonce._backends.cpu.kernels.slp import pack
from traceonce._backends.cpu.kernels.vectorize import body_cost, choose_vectors
from traceonce._backends.cpu.kernels.writer import KernelWriter, Ranges
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import Value
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.loops import Index, Lookup, Loop
from traceonce._schedule.scalarize import scalarize
from traceonce._schedule.steps import Kernel
from traceonce._schedule.terms import Term

_INLINE_LINES = 1500
"""LLVM's time grows faster than a function does, so beyond this size its parts become calls."""
_WORTH_A_CALL = 24


def emit_kernel(scope: GraphScope, kernel: Kernel) -> None:
    """Emit a kernel: in two versions, if only a test at run time shows its indices in bounds."""
    allocate_targets(scope, kernel)
    affine = AffinePositions(kernel)
    direct = KernelCode(scope, kernel, affine=affine).launcher()
    if not affine.margins:
        direct()
        return
    # This is for a position that wraps around or raises, so it is kept short rather than fast.
    with scope.frame.cold():
        checked = KernelCode(scope, kernel, is_scalar=True).launcher()
    margins = functools.reduce(operator.or_, map(scope.size, dict.fromkeys(affine.margins)))
    for is_inside in scope.code.cases(margins >= 0):
        direct() if is_inside else checked()


def allocate_targets(scope: GraphScope, kernel: Kernel) -> None:
    # Scalars come last, or one could be taken for a size that is already known.
    for target in sorted(kernel.targets, key=lambda node: not node.rank):
        scope.allocate_once(target)


class KernelCode:
    """A kernel's vectorized loop nest, with the sizes and addresses taken from its scope."""

    def __init__(
        self,
        scope: GraphScope,
        kernel: Kernel,
        block: int | None = None,
        *,
        affine: AffinePositions | None = None,
        is_scalar: bool = False,
    ) -> None:
        affine, target = affine or AffinePositions(), scope.code.module.target
        self._scope, self._nest = scope, scalarize(kernel, affine, pack)
        self._places = [affine.index(write.at) for write in kernel.writes]
        self._vectors = {} if is_scalar else choose_vectors(self._nest, target, block)
        self._given: dict[Term, Value] = {}
        for term in self._nest.bodies[self._nest.root]:
            if isinstance(term, Term) and term.kind == "size":
                self._given[term] = scope.size(term.detail)
            elif isinstance(term, Term) and term.kind == "buffer":
                self._given[term] = scope.buffer(term.detail).address

    def launcher(self) -> Callable[[], None]:
        """A function that emits the kernel. It needs no scope, so it may be called in a branch."""
        nest, frame = self._nest, self._scope.frame
        works = {
            loop: self._scope.size(work)
            for loop in nest.children(nest.root)
            if frame.threaded and (work := self._parallel_work(loop)) is not None
        }

        if frame.report:
            describe(frame.report, nest, self._vectors, works)

        def write(frame: Frame, *_: Value) -> None:
            KernelWriter(frame, nest, self._vectors, self._given).write_root(works)

        if frame.is_glue:
            is_apart = len(works) < len(nest.children(nest.root))
        else:
            is_large = sum(map(len, nest.bodies.values())) > _WORTH_A_CALL
            is_apart = is_large and len(frame.code) > _INLINE_LINES
        if is_apart:
            return lambda: frame.run(frame.task(write, threaded=frame.threaded))
        return lambda: write(frame)

    def write_part(
        self, frame: Frame, ranges: Ranges, buffers: Mapping[Node, Value] | None = None
    ) -> None:
        """Write the kernel with some loops cut short, and some buffers replaced."""
        given = {
            term: buffers.get(term.detail, value) if buffers else value
            for term, value in self._given.items()
        }
        KernelWriter(frame, self._nest, self._vectors, given, ranges).write_root({})

    def _parallel_work(self, outer: Loop) -> Size | None:
        """Sixteen times the work in an outer loop's iteration, or None if it is to run serially."""
        nest = self._nest
        for term in nest.terms(outer):
            if term.kind == "accumulate" and outer in term.detail.loops:
                return None
        if nest.is_ordered and not all(_has_distinct_indices(outer, at) for at in self._places):
            return None

        def work(loop: Loop, along: Loop | None) -> Size:
            along = loop if loop in self._vectors else along
            lanes = self._vectors[along].native if along else 1
            own = max(16 * (body_cost(nest, loop, along, lanes) + 2) // lanes, 1)
            return sum((child.longest * work(child, along) for child in nest.children(loop)), own)

        iteration = work(outer, None)
        whole = iteration * outer.extent
        # The lighter kernels around one on few elements are serial, and hold its data in one cache.
        is_few = all(term.loop.trips < GRAIN for term in nest.terms(outer))
        least = 16 * GRAIN * (8 if is_few else 4)
        return None if isinstance(whole, int) and whole < least else iteration


def _has_distinct_indices(loop: Loop, index: Index) -> bool:
    """Whether no two iterations of a loop can have the same index."""
    for position in index:
        stride = sizes.terms(position).get((loop,), 0)
        rest = sizes.symbols(position - stride * loop.counter)
        if stride and not any(isinstance(symbol, Loop | Lookup) for symbol in rest):
            return True
    return False
