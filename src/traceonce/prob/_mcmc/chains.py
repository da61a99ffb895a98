"""Runs chains: chunks of transitions in native code, with the mass matrix learned in between.

The native code is compiled once for each method, whatever the density and its dimension. No chain
depends on another, or on where its run is cut into chunks.
"""

from __future__ import annotations

import functools
import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from traceonce import TensorSpec, map_fn, scan
from traceonce.extend import Objective, compiled, tree_flatten, tree_map, tree_unflatten
from traceonce.prob._mcmc import kernels
from traceonce.prob._mcmc.kernels import Dynamics, Point
from traceonce.prob._mcmc.metric import Metric, first_metric, learned, unit_metric, windows
from traceonce.prob._mcmc.multistart import SCOUTING_WINDOWS, chosen
from traceonce.prob._mcmc.steepest_ascent import climbed

METHODS = {"nuts": kernels.nuts, "hmc": kernels.hmc}

_ALL_THREADS = 1024
_JITTER = 0.7
"""The most by which HMC shortens a step. One fixed length could be a whole period of the motion."""
_CHUNK_SECONDS = 0.2
_CHUNK_ELEMENTS = 1 << 22


class Settings(NamedTuple):
    method: str
    warmup: int
    draws: int
    limit: int
    """The greatest depth of a tree, or the number of steps in a trajectory."""
    step_size: float
    target_accept: float
    mass_matrix: str
    adapt: bool


class _Averaging(NamedTuple):
    """Dual averaging of the step size (Hoffman and Gelman, "The No-U-Turn sampler", 2014)."""

    step: Any
    centre: Any
    log_average: Any
    shortfall: Any
    count: Any

    @staticmethod
    def around(step: np.ndarray) -> _Averaging:
        return _Averaging(step, np.log(10 * step), np.log(step), *np.zeros((2, len(step))))

    def after(self, acceptance: Any, target: Any) -> _Averaging:
        count = self.count + 1
        shortfall = self.shortfall + (target - acceptance - self.shortfall) / (count + 10)
        root = np.sqrt(count)
        log_step = np.clip(self.centre - root * shortfall / 0.05, -300.0, 300.0)
        log_average = self.log_average + (log_step - self.log_average) / (root * np.sqrt(root))
        return _Averaging(np.exp(log_step), self.centre, log_average, shortfall, count)


class _State(NamedTuple):
    position: Any
    averaging: _Averaging
    metric: Metric


class _ChunkInputs(NamedTuple):
    """What the chains share during one chunk."""

    density: Any
    limit: Any
    target_accept: Any
    is_adapting: Any
    jitter: Any


def _chunk(method: str, states: _State, seeds: Any, plan: _ChunkInputs) -> Any:
    """The last point and averaging, and the point and statistics of a transition for each seed."""

    def run_chain(chain: tuple[_State, Any]) -> tuple[Any, ...]:
        state, own_seeds = chain
        dynamics = Dynamics(plan.density, state.metric)

        def transition(carry: tuple[Point, _Averaging], seed: Any) -> tuple[Any, Any]:
            point, averaging = carry
            step = averaging.step
            if method == "hmc":
                step = step * (1 - plan.jitter * kernels.uniform(seed, np.int64(0)))
            point, found = METHODS[method](dynamics, point, step, plan.limit, seed)
            adapted = averaging.after(found.acceptance_rate, plan.target_accept)
            pairs = zip(adapted, averaging, strict=True)
            averaging = _Averaging(*(np.where(plan.is_adapting, *pair) for pair in pairs))
            return (point, averaging), (point, found._asdict() | {"step_size": step})

        start = dynamics.at(state.position), state.averaging
        (end, averaging), history = scan(transition, start, own_seeds)
        return end, averaging, *history

    return map_fn(run_chain, (states, seeds), parallel_iterations=_ALL_THREADS)


@functools.cache
def _compiled(method: str, handle: Any) -> Callable[..., Any]:
    """`handle` is the structure of an objective's."""

    def each(dtype: Any, *shape: Any) -> TensorSpec:
        return TensorSpec(("chains", *shape), dtype)

    averaging = _Averaging(*[each(float)] * len(_Averaging._fields))
    metric = Metric(each(float, "size"), each(float, "entries"), each(bool))
    state = _State(each(float, "size"), averaging, metric)
    kinds = (np.int64, float, bool, float)
    plan = _ChunkInputs(
        handle_spec(handle),
        *(TensorSpec((), kind) for kind in kinds),
    )
    signature = (state, each(np.uint64, "length"), plan)
    return compiled(functools.partial(_chunk, method), signature)


def handle_spec(structure: Any) -> Any:
    """The signature of an objective's handle, given its structure."""
    return tree_unflatten(structure, [TensorSpec((), np.int64) for _ in structure.paths()])


class Samples(NamedTuple):
    """Each array starts with the axes (chains, draws)."""

    positions: np.ndarray
    statistics: dict[str, np.ndarray]


def joined(parts: Sequence[Any], axis: int) -> Any:
    """Nests of one structure, with their arrays concatenated."""
    columns = zip(*(tree_flatten(part)[0] for part in parts), strict=True)
    return tree_unflatten(
        tree_flatten(parts[0])[1], (np.concatenate(each, axis) for each in columns)
    )


@dataclass(frozen=True)
class Chains:
    """A unit of work, which pickles and needs none of the user's source."""

    density: Objective
    settings: Settings
    starts: np.ndarray
    """Of shape (chains, scouts, size). A chain goes on from one of its scouts."""
    keys: np.ndarray

    def run_one(self, chain: int) -> Samples:
        return replace(self, starts=self.starts[[chain]], keys=self.keys[[chain]]).run()

    def are_finite_at_start(self) -> np.ndarray:
        """For each scout, whether the density and its gradient are."""
        return _Run(self, None).are_finite().reshape(self.starts.shape[:2])

    def run(self, progress: Callable[[int], object] | None = None) -> Samples:
        """`progress` is told, a few times a second, how many more transitions have been made."""
        run = _Run(self, progress)
        run.warm_up()
        chunks = run.chunks(self.settings.draws, self.settings.limit, is_adapting=False)
        parts = [
            Samples(points.position, {"lp": points.log_density, **statistics})
            for points, statistics in chunks
        ]
        samples: Samples = joined(parts, axis=1)
        return samples


class _Run:
    def __init__(self, chains: Chains, progress: Callable[[int], object] | None) -> None:
        self._settings, self._progress = chains.settings, progress
        self._density = chains.density.handle
        self._chunk = _compiled(chains.settings.method, tree_flatten(self._density)[1])
        self._count, scouts, size = chains.starts.shape
        rows = self._count * scouts
        self._state = _State(
            chains.starts.reshape(rows, size),
            _Averaging.around(np.full(rows, chains.settings.step_size)),
            unit_metric(rows, size),
        )
        self._sources = [np.random.PCG64(key) for key in chains.keys]
        self._longest = max(_CHUNK_ELEMENTS // (self._count * size), 1)
        self._length = 1 if progress else self._longest

    def are_finite(self) -> np.ndarray:
        end = self._at(self._state.position)
        are_finite: np.ndarray = np.isfinite(end.log_density) & np.isfinite(end.force).all(1)
        return are_finite

    def _at(self, positions: np.ndarray) -> Point:
        self._state = self._state._replace(position=positions)
        return self._advance(0, self._settings.limit, is_adapting=False)[0]

    def warm_up(self) -> None:
        settings = self._settings
        schedule = windows(settings.warmup) if settings.adapt else []
        if schedule:
            start = climbed(self._at, self._state.position)
            self._state = _State(start.position, self._state.averaging, first_metric(start.force))
        for at, (length, depth) in enumerate(schedule, 1):
            limit = min(depth, settings.limit) if settings.method == "nuts" else settings.limit
            parts = self.chunks(length, limit, is_adapting=True)
            window = joined([points for points, _ in parts], axis=1)
            metric = learned(
                settings.mass_matrix, self._state.metric, window.position, window.force
            )
            self._state = self._state._replace(metric=metric)
            self._settle_step()
            if at == SCOUTING_WINDOWS:
                rows = chosen(window.log_density, metric.scale, self._count)
                self._state = tree_map(operator.itemgetter(rows), self._state)
        left = settings.warmup - sum(length for length, _ in schedule)
        for _ in self.chunks(left, settings.limit, is_adapting=settings.adapt):
            pass
        if settings.adapt and settings.warmup:
            self._settle_step()

    def _settle_step(self) -> None:
        step = np.exp(self._state.averaging.log_average)
        self._state = self._state._replace(averaging=_Averaging.around(step))

    def chunks(
        self, left: int, limit: int, *, is_adapting: bool
    ) -> Iterator[tuple[Point, dict[str, Any]]]:
        """Make some transitions, in parts that are short enough for memory and for `progress`."""
        while left:
            length, began = min(left, self._length), time.perf_counter()
            yield self._advance(length, limit, is_adapting=is_adapting)[1:]
            left -= length
            if self._progress:
                fitting = length * _CHUNK_SECONDS / max(time.perf_counter() - began, 1e-6)
                self._length = min(math.ceil(fitting), 10 * self._length, self._longest)
                self._progress(length * self._count)

    def _advance(
        self, length: int, limit: int, *, is_adapting: bool
    ) -> tuple[Point, Point, dict[str, Any]]:
        settings, state = self._settings, self._state
        plan = _ChunkInputs(
            self._density,
            limit,
            settings.target_accept,
            np.bool_(is_adapting),
            _JITTER * settings.adapt,
        )
        scouts = len(state.position) // self._count
        seeds = np.vstack([source.random_raw((length, scouts)).T for source in self._sources])
        end, averaging, points, statistics = self._chunk(state, seeds, plan)
        self._state = state._replace(position=end.position, averaging=averaging)
        return end, points, statistics
