"""A fit in words and a table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from traceonce.prob._mcmc import diagnostics
from traceonce.prob._mcmc.chains import Samples, Settings
from traceonce.prob._mcmc.stuck import stuck_note

_ESTIMATES = dict.fromkeys(("mean", "sd", "5%", "50%", "95%"), "#.4g")
_COLUMNS = {
    **_ESTIMATES,
    "mcse": "#.2g",
    "ess_bulk": ".0f",
    "ess_tail": ".0f",
    "r_hat": ".3f",
}
_MAX_R_HAT = 1.01
_MIN_ESS_PER_CHAIN = 100
_MIN_ENERGY_FRACTION = 0.3


class Summary(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()
    __repr__ = str.__str__


def summarize(
    draws: Mapping[str, np.ndarray],
    samples: Samples,
    settings: Settings,
    shown: Iterable[str] | None = None,
) -> Summary:
    """The table has the variables in `shown`, and the notes are about all."""
    by_name = {name: dict(_rows(name, values)) for name, values in draws.items()}
    rows = {label: row for own in by_name.values() for label, row in own.items()}
    table = _table([by_name[name] for name in (draws if shown is None else shown)], _COLUMNS)
    chains, count = samples.statistics["lp"].shape
    heading = (
        f"{settings.method.upper()}: {chains} chain{'s' * (chains > 1)} of {count} "
        f"draw{'s' * (count > 1)}, after a warm-up of {settings.warmup}."
    )
    notes = list(_concerns(rows, samples, settings)) or ["The diagnostics show no problem."]
    return Summary("\n".join([heading, "", *table, "", *notes]))


def summarize_independent(
    draws: Mapping[str, np.ndarray], heading: str, notes: Iterable[str]
) -> Summary:
    """For draws that are no Markov chain."""
    table = _table([dict(_rows(*each)) for each in draws.items()], _ESTIMATES)
    return Summary("\n".join([heading, "", *table, "", *notes]))


def _table(variables: list[dict[str, dict[str, float]]], columns: Mapping[str, str]) -> list[str]:
    cells = [["", *columns]]
    for rows in variables:
        cells += [
            [name, *(format(row[c], columns[c]) for c in columns)] for name, row in rows.items()
        ]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, *row in cells]


def _rows(name: str, values: np.ndarray) -> Iterator[tuple[str, dict[str, float]]]:
    values = values.astype(float)
    with np.errstate(all="ignore"):
        columns = [values.mean((0, 1)), values.std((0, 1))]
        columns += list(np.quantile(values, [0.05, 0.5, 0.95], axis=(0, 1)))
    columns += [getattr(diagnostics, each)(values) for each in list(_COLUMNS)[len(columns) :]]
    for index in np.ndindex(values.shape[2:]):
        label = f"{name}[{', '.join(map(str, index))}]" if index else name
        yield label, {key: column[index] for key, column in zip(_COLUMNS, columns, strict=True)}


def _concerns(
    rows: Mapping[str, Mapping[str, float]], samples: Samples, settings: Settings
) -> Iterator[str]:
    stats = samples.statistics
    chains, count = stats["lp"].shape
    if count < 4:
        yield "There are too few draws for diagnostics."
    if note := stuck_note(samples, settings):
        yield note
        return  # The other diagnostics fail because of it, and their advice would mislead.
    if stats["diverging"].any():
        yield divergence_note(stats["diverging"], settings)
    if unmixed := {name: row["r_hat"] for name, row in rows.items() if row["r_hat"] > _MAX_R_HAT}:
        yield (
            f"R-hat is above {_MAX_R_HAT} for {_some(unmixed)}: the chains disagree. "
            "Run them for longer, or look for several modes."
        )
    least = _MIN_ESS_PER_CHAIN * chains
    if few := {n: -ess for n, row in rows.items() if (ess := _least_ess(row)) < least}:
        yield f"The effective sample size is below {least} for {_some(few)}. Take more draws."
    if settings.method == "nuts" and (cut := np.sum(stats["tree_depth"] >= settings.limit)):
        yield f"{cut} of {chains * count} trajectories reached max_tree_depth, which slows mixing."
    energy = stats["energy"]
    if count >= 4 and any(np.mean(np.diff(energy) ** 2, 1) < _MIN_ENERGY_FRACTION * energy.var(1)):
        yield "The energy changes slowly, so the tails may be poorly explored. Reparameterise."


def _least_ess(row: Mapping[str, float]) -> float:
    return float(np.fmin(row["ess_bulk"], row["ess_tail"]))


def _some(badness: Mapping[str, float]) -> str:
    worst, others = max(badness, key=badness.__getitem__), len(badness) - 1
    return f"{worst} and {others} more" if others else worst


def divergence_note(diverging: np.ndarray, settings: Settings) -> str:
    is_tuned = settings.adapt and settings.warmup
    advice = (
        f"Raise target_accept above {settings.target_accept}" if is_tuned else "Lower step_size"
    )
    return (
        f"{diverging.sum()} of {diverging.size} draws came from divergent trajectories, which met "
        "a sharp bend or a place with no density, so the results may be biased. "
        f"{advice}, or reparameterise the model."
    )
