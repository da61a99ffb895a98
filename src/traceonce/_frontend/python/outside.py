"""Which objects outlive the trace, going by the survey that its guards come from."""

from __future__ import annotations

import contextlib
from typing import Any

from traceonce._frontend.capture.places import Step
from traceonce._frontend.capture.reads import is_atom
from traceonce._frontend.python.session import session


def outlives(value: Any) -> bool:
    return id(value) in outer()


def outer() -> set[Any]:
    """The outer objects by address, and their slots by address and key."""
    return _found()[0]


def unread() -> set[Any]:
    """Those of them that the code never reads."""
    return _found()[1]


def _found() -> tuple[set[Any], set[Any]]:
    current = session()
    if current.outside is None:
        written, read = set[Any](), set[Any]()
        if survey := current.survey:
            for place, value in survey.values.items():
                keys: list[Any] = [] if is_atom(value) else [id(value)]
                parent: Any = survey.values.get(place.parent) if place.parent else None
                if place.step is Step.CELL:
                    keys.append((id(parent.__closure__[place.key]), "cell_contents"))
                elif place.step is Step.GLOBAL:
                    keys.append((id(parent.__globals__), place.key))
                elif place.step is Step.ATTRIBUTE:
                    with contextlib.suppress(TypeError):
                        holder = parent if isinstance(parent, type) else vars(parent)
                        keys.append((id(holder), place.key))
                (read if place in survey.reads else written).update(keys)
        current.outside = written | read, written - read
    return current.outside
