"""The block sizes of a matrix product."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

from traceonce._backends.llvm.builder import Type
from traceonce._backends.llvm.target import Target
from traceonce._ir.graph.sizes import Size

Layout: TypeAlias = Literal["stored", "rows", "columns"]
"""An operand can be read where it lies, or else is computed along its rows or its columns."""

FEW = 16
"""With so few rows or columns, the time goes into reading the other operand from memory."""
_NARROWEST_BITS = 128
_ANY = 1 << 62


class Blocking(NamedTuple):
    """The register tile of the result, `rows` by `vectors`, and the blocks packed for it."""

    vector: Type
    rows: int
    vectors: int
    left: Layout
    right: Layout
    height: int = 72
    """How many rows of the left operand are packed at once."""
    depth: int = 384
    """How much of the inner axis is packed at once."""
    width: int = 512
    """How many columns of the right operand are packed at once."""
    prefetch_period: int = 2
    """The steps of the microkernel in which it prefetches one row of a later panel."""
    is_symmetric: bool = False
    """Whether only the lower triangle is computed, and then mirrored."""

    @staticmethod
    def for_sizes(
        target: Target, element: Type, rows: Size, columns: Size, layouts: tuple[Layout, Layout]
    ) -> Blocking:
        lanes, vectors = target.vector_bits // element.bits, target.vector_registers // 8
        needed = max(columns, _NARROWEST_BITS // element.bits) if isinstance(columns, int) else _ANY
        while 2 * needed <= lanes * vectors:
            lanes, vectors = (lanes, vectors // 2) if vectors > 1 else (lanes // 2, 1)
        blocking = Blocking(element.with_lanes(lanes), 6 if vectors > 1 else 8, vectors, *layouts)
        # The processor prefetches only in long runs, so the blocks follow the large operand.
        if isinstance(rows, int) and rows <= FEW:
            blocking = blocking._replace(rows=8, vectors=2) if vectors > 2 else blocking
            shapes = {"stored": (64, 4096), "rows": (32, 1024), "columns": (1024, blocking.columns)}
            depth, width = shapes[blocking.right]
            return blocking._replace(height=24, depth=depth, width=width, prefetch_period=1)
        if needed <= FEW and blocking.left != "columns":
            return blocking._replace(height=24, depth=1024)
        return blocking._replace(prefetch_period=2 if vectors > 2 else 4)

    @property
    def columns(self) -> int:
        return self.vector.lanes * self.vectors

    @property
    def panel_bytes(self) -> int:
        """The length of one row of a panel."""
        return self.columns * self.vector.bits // 8

    @property
    def line(self) -> int:
        """The room for a packed run of the inner axis. Powers of two would collide in the cache."""
        return self.depth + 16

    @property
    def left_strides(self) -> tuple[int, int]:
        """From row to row, and along the inner axis."""
        return (1, self.height + 8) if self.left == "columns" else (self.line, 1)

    @property
    def right_strides(self) -> tuple[int, int]:
        """Along the inner axis, and from column to column. See also `transpose_lines`."""
        return (1, self.line) if self.right == "columns" else (self.columns, 1)
