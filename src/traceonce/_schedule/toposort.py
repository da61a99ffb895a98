"""Topological sorting, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def topological_order(roots: Iterable[Item], needs: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The roots and all that they need, depth first, with each item after what it needs."""
    order: list[Item] = []
    seen: set[Item] = set()
    path: list[Item] = []
    pending = [iter(roots)]
    while pending:
        for item in pending[-1]:
            if item not in seen:
                seen.add(item)
                path.append(item)
                pending.append(iter(needs(item)))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order
