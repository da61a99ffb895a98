"""Makes writes to traced arrays, and reports them to whoever may have to undo or export them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from traceonce._frontend.tracer.aliases import Aliases
from traceonce._frontend.tracer.storage import Storage
from traceonce._ir.graph.node import Node


class WriteTracker:
    """The one way to change a storage in a trace."""

    def __init__(self, aliases: Aliases, token: Storage) -> None:
        self._aliases, self._token = aliases, token
        self._logs: list[dict[Storage, Node]] = []

    def write(self, storage: Storage, contents: Node) -> None:
        """Change an array, and every other that may alias it at run time."""
        others = self._aliases.propagate(storage, contents, self._token)
        for each, node in [(storage, contents), *others]:
            self.store(each, node)

    def store(self, storage: Storage, contents: Node) -> None:
        """Change one storage, and leave its aliases as they are."""
        for log in self._logs:
            log.setdefault(storage, storage.node)
        storage.node = contents

    @contextmanager
    def watching(self, *, alone: bool = False) -> Iterator[dict[Storage, Node]]:
        """Yields a dict that gathers each storage written meanwhile, with its node before that.

        A caller that will undo the writes watches `alone`, which hides them from outer watchers.
        """
        outer = self._logs
        self._logs = [{}] if alone else [*outer, {}]
        try:
            yield self._logs[-1]
        finally:
            self._logs = outer
