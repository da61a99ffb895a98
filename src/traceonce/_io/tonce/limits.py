"""The limits on a file's size and complexity. `save` keeps to them too, so its files load."""

from __future__ import annotations

from traceonce._io.tonce.records import Refused

MANIFEST_BYTES = 2**28
MANIFEST_DEPTH = 200
GRAPH_DEPTH = 100
GRAPH_NODES = 2_000_000
"""In one graph, counting a sub-graph once for each use."""
SIZE_FACTORS = 1_000
SHAPE_TERMS = 10_000
"""In the product of a shape's sizes, multiplied out."""
ELEMENTS = 2**63 - 1


def unpacked_bytes(file_bytes: int) -> int:
    return 2**26 + 100 * file_bytes


def within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Refused(f"{what} is over the limit of {limit:,}")
