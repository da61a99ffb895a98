"""Refuses writes to arrays of which a copy exists that would miss them."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.aliases import Alias
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, storage_of, wrap
from traceonce._ir.graph.core_ops import constant


class WriteBarrier:
    """A set of arrays that must not be written. A write raises `reason`, or is refused with it.

    It is a dummy storage that is entered as a possible alias of each array.
    """

    def __init__(self, reason: str | BaseException) -> None:
        record = recording()
        self._storage = Storage(constant(True))
        self._storage.scope = record.token.scope
        record.aliases.write_barriers[self._storage] = reason

    def protect(self, value: Any) -> Any:
        """Add an array and its aliases, and return it traced. Other values pass through."""
        if isinstance(value, np.ndarray):
            value = value if isinstance(value, Tracer) else wrap(node_of(value), Kind.ARRAY)
            aliases, own = recording().aliases, storage_of(value)
            always = Alias(recording().aliases.true, False)
            for other, alias in {own: always, **aliases.of(own)}.items():
                if other not in aliases.write_barriers and self._storage not in aliases.of(other):
                    is_lasting = alias.when.scope.depth <= other.scope.depth
                    aliases.add(
                        other, self._storage, Alias(alias.when, False) if is_lasting else always
                    )
        return value

    def release(self) -> None:
        recording().aliases.forget(self._storage)
