"""What a body did to the objects outside it, found by comparing two surveys."""

from __future__ import annotations

import contextlib
import copy
import gc
import pickle
import random
import sys
from collections import deque
from collections.abc import Container, Iterator, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture import leftovers, reads
from traceonce._frontend.capture.places import MISSING, Place, fixed
from traceonce._frontend.capture.reads import Reads, is_atom
from traceonce._frontend.capture.survey import Survey
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of
from traceonce._graph.failures import Origin, located


class Surroundings:
    """Made before a body runs, and asked afterwards."""

    def __init__(self, roots: dict[Place, Any], function: Any, owner: Any) -> None:
        self.before = self.after = Survey(roots, function, owner)
        self._states = [(place, each, _state(each)) for place, each in _generators(self.before)]
        self._unread = {
            id(value): copy.copy(value)
            for place, value in self.before.values.items()
            if type(value) in (list, dict, deque) and place not in self.before.reads
        }
        """Copies of the containers that are only written to."""

    @contextlib.contextmanager
    def overlooking(self) -> Iterator[None]:
        """Accept the draws that are made meanwhile."""
        drawn = [_state(generator) != state for _, generator, state in self._states]
        yield
        self._states = [
            (place, generator, state if was_drawn else _state(generator))
            for (place, generator, state), was_drawn in zip(self._states, drawn, strict=True)
        ]

    def clean_up(self) -> TraceError | None:
        """Take traced values back off outer objects. Gives the error for what the body did."""
        before = self.before
        self.after = Survey(before.roots, before.function, before.owner, before)
        if leftovers.make_real(self.after, before):
            self.after = Survey(before.roots, before.function, before.owner, before)
        left = [place for place in list(self.after.values) if self._take_back(place)]
        for place, generator, state in self._states:
            if _state(generator) != state:
                message = (
                    f"the function draws from `{place.label}`, a random generator outside it, "
                    "so every call would repeat the first draw. Use to.random.Generator, "
                    "or draw outside and pass the values in"
                )
                return TraceError(located(message, self._line(place)))
        if left:
            message = (
                f"the function leaves a traced value in `{left[0].label}`, which outlives it. "
                "Return the value, or keep it in a to.Variable"
            )
            return TraceError(located(message, self._line(left[0])))
        return None

    def _line(self, place: Place) -> Origin | None:
        names = (each.label.rpartition(".")[2] for each in place.lineage())
        return next(filter(None, map(self.after.usage.lines.get, names)), None)

    def _take_back(self, place: Place) -> bool:
        value = self.after.values[place]
        earlier = self.before.values.get(place, MISSING)
        if value is not earlier:
            if place.parent is None or not any(tracers_in(value)):
                return False
            with contextlib.suppress(AttributeError, LookupError, TypeError):
                place.store(self.after.values[place.parent], earlier)
            return True
        if id(value) in self._unread:
            return _restore(value, self._unread[id(value)])
        # These were put under keys or names that the survey had no reason to follow.
        contents = value if isinstance(value, dict) else _own_attributes(value)
        keys = [key for key, item in list(contents.items()) if isinstance(item, Tracer)]
        step = place.item if contents is value else place.attribute
        strays = [key for key in keys if step(key) not in self.after.values]
        for key in strays:
            del contents[key]
        return bool(strays)

    def were_made_once(self, made: Sequence[Any]) -> bool:
        """Whether the body seems to make these objects only while they are missing.

        It must have kept each, and have either set a flag or looked for it where it now is.
        """
        before, after, usage = self.before.values, self.after.values, self.after.usage
        homes = {id(value): place for place, value in reversed(after.items())}
        if any(id(each) not in homes for each in made):
            return False
        if any(type(old) is bool and after.get(place) is not old for place, old in before.items()):
            return True

        def is_looked_for(place: Place) -> bool:
            new = [each for each in place.lineage() if before.get(each) is not after.get(each)][-1]
            return new.name in usage.tested or new.name in usage.strings

        return all(is_looked_for(homes[id(each)]) for each in made)

    def filled_in(self, set_up: Container[tuple[int, Any, int]]) -> Iterator[tuple[Place, Any]]:
        """Each blank that the body filled and each flag that it flipped, with its old value.

        Those in `Recording.set_up` are left out.
        """
        before, after = self.before.values, self.after.values
        for place, new in after.items():
            old = before.get(place, MISSING)
            is_blank = old is MISSING or old is None or type(old) is bool
            if is_blank and new is not old and place.parent and place in self.after.reads:
                parent = after.get(place.parent)
                is_outermost = parent is before.get(place.parent, MISSING)
                if is_outermost and (id(parent), place.key, id(new)) not in set_up:
                    yield place, old

    def reads(self, *, has_built: bool = False) -> Reads:
        """The tests for a later call.

        A flag or a blank that the body filled in is tested as the body left it, or
        `self.built = True` would cost a second trace. Any other value is tested as the body found
        it, so a function that advances what it reads is traced again, and stays right.
        A body that `has_built` variables may also have filled lists with them.
        """
        found = dict(self.after.reads)
        for place, read in self.before.reads.items():
            value = self.before.values.get(place)
            is_blank = value is None or isinstance(value, bool)
            has_grown = isinstance(value, dict) or hasattr(value, "__dict__")
            has_grown |= has_built and isinstance(value, list)
            is_same = value is self.after.values.get(place)
            is_alias = any(isinstance(each, Place) for each in read.operands)
            if place in found and not (is_blank or is_alias or (has_grown and is_same)):
                found[place] = read
        if self.after.usage.seeds_from_entropy:
            found.update(reads.UNSEEDED)
        return found


def _restore(container: Any, earlier: Any) -> bool:
    """Give a container its earlier items back, if it has gained a traced array."""
    old, now = (each.values() if type(each) is dict else each for each in (earlier, container))
    known = set(map(id, old))
    # Noting a size in a list that is never read is a harmless way to watch tracing.
    if set(tracers_in([item for item in now if id(item) not in known])) <= {Kind.PYTHON}:
        return False
    container.clear()
    (container.update if type(container) is dict else container.extend)(earlier)
    return True


def _own_attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, type | ModuleType | Tracer):
        return {}
    try:
        attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return attributes


def tracers_in(value: Any, depth: int = 4) -> Iterator[Kind]:
    """The kind of each traced value that an object holds, a few references deep."""
    if isinstance(value, Tracer):
        yield kind_of(value)
    elif depth and not is_atom(value) and not isinstance(value, type | ModuleType):
        if isinstance(value, FunctionType):
            parts: Any = (value.__closure__, value.__defaults__)
        elif isinstance(value, np.ndarray):
            parts = value.flat if value.dtype == object else ()
        else:
            parts = gc.get_referents(value)
        for part in parts:
            yield from tracers_in(part, depth - 1)


def _generators(survey: Survey) -> Iterator[tuple[Place, Any]]:
    if {"random", "rvs"} & (survey.usage.uses.keys() | survey.usage.imports):
        yield fixed(None, "np.random"), np.random.mtrand._rand
        yield fixed(None, "random"), vars(random)["_inst"]
    kinds: tuple[type[Any], ...] = (random.Random,)
    if "numpy.random" in sys.modules:  # It takes long to import.
        kinds += (np.random.Generator, np.random.RandomState, np.random.BitGenerator)
    for place, value in survey.values.items():
        if isinstance(value, kinds):
            yield place, value


def _state(generator: Any) -> object:
    try:
        return pickle.dumps(generator)
    except (NotImplementedError, AttributeError, pickle.PicklingError):
        return object()  # It has no state to compare, so it counts as drawn from.
