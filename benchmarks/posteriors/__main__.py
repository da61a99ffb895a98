"""Effective draws a second on each posterior, with the answers checked first.

Every sampler runs 4 chains of 1,000 warm-up transitions and 1,000 draws, with its own defaults.
A figure is the least bulk effective sample size over the time of a whole run, once compiled. It is
the median over the seeds, in which a wrong run counts as zero. Where posteriordb has no reference
draws, a further run of stanli's serves.

The ratio is to the best peer that is right. One that was stopped at the time limit is counted as
though it had finished then, with independent draws.
"""

import argparse
import os
import statistics
from typing import NamedTuple

from benchmarks.posteriors import accuracy, catalogue
from benchmarks.posteriors.workers import CHAINS, DRAWS, Worker, over

OURS, PEERS = "traceonce", ("stanli", "NumPyro")


class Cell(NamedTuple):
    rate: float
    text: str


def _cell(runs, reference):
    if isinstance(runs, str) or reference is None:
        return Cell(0, runs if isinstance(runs, str) else "no reference")
    rates = [
        accuracy.effective_draws(x, reference) / seconds if accuracy.is_right(x, reference) else 0
        for seconds, x in runs
    ]
    rate, note = statistics.median(rates), f"{1000 * statistics.median(x for x, _ in runs):,.0f} ms"
    if len(rates) > 1 and 0 in rates:
        note += f", wrong in {rates.count(0)} of {len(rates)}"
    return Cell(rate, f"{rate:,.0f} ({note})" if rate else f"wrong ({note})")


def _row(name, workers, options):
    """The cell of each sampler that was asked for."""
    seeds = range(1, options.seeds + 1)
    reference = catalogue.reference_draws(name)
    further = workers["stanli"].run(0, options.limit) if reference is None else None
    runs = {sampler: worker.runs(seeds, options.limit) for sampler, worker in workers.items()}
    if further:
        # Stan's draws may also hold intermediate arrays.
        found = (x[0][1] for x in runs.values() if not isinstance(x, str))
        reference = {x: further[1][x] for x in sorted(set(further[1]).intersection(*found))}
    return {x: _cell(runs[x], reference) for x in options.samplers if x in runs}


def _ratio(cells, limit):
    """Ours over the best peer's, or None if there is nothing to compare."""
    peers = [cells[each] for each in PEERS if each in cells]
    rates = (CHAINS * DRAWS / limit if x.text == over(limit) else x.rate for x in peers)
    best = max(rates, default=0)
    return cells[OURS].rate / best if best and OURS in cells else None


def _samplers(name, wanted):
    found = [x for x in wanted if x != "NumPyro" or name not in catalogue.LOOP_PORTS]
    return found if "stanli" in found or catalogue.has_reference(name) else [*found, "stanli"]


def _rows(options):
    """Each name with its cells. A few rows compile at once, and nothing runs beside a timing."""
    names, count = options.names or list(catalogue.ALL), min(os.cpu_count() or 1, 4)
    for start in range(0, len(names), count):
        batch = {
            name: {x: Worker(x, name) for x in _samplers(name, options.samplers)}
            for name in names[start : start + count]
        }
        for workers in batch.values():
            for worker in workers.values():
                worker.wait_until_compiled()
        for name, workers in batch.items():
            yield name, _row(name, workers, options)


def _summary(title, ratios):
    if failed := [name for name, ratio in ratios.items() if ratio == 0]:
        return f"{title}: {OURS} is wrong or did not finish on {', '.join(failed)}."
    known = {name: ratio for name, ratio in ratios.items() if ratio}
    if not known:
        return f"{title}: nothing to compare."
    least = min(known, key=known.get)
    text = (
        f"{title}: {statistics.geometric_mean(known.values()):.2f} times by geometric mean over "
        f"{len(known)}, and at least {known[least]:.2f} times ({least})."
    )
    if others := [name for name in ratios if name not in known]:
        text += f" Left out, since no peer is right: {', '.join(others)}."
    return text


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.posteriors", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(catalogue.ALL))
    parser.add_argument("--samplers", nargs="+", choices=(OURS, *PEERS), default=(OURS, *PEERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=20, help="seconds for one run")
    options = parser.parse_args()
    if unknown := set(options.names) - set(catalogue.ALL):
        parser.error(f"no posterior is named {min(unknown)}")
    if options.seeds < 1 or options.limit <= 0:
        parser.error("--seeds and --limit must be positive")
    if not catalogue.is_available():
        parser.error(f"set {catalogue.VARIABLE} to a clone of github.com/stan-dev/posteriordb")
    return options


def main():
    options, ratios = _options(), {}
    print(f"| posterior | {' | '.join(options.samplers)} | ratio |")
    print(f"|{' --- |' * (len(options.samplers) + 2)}", flush=True)
    for name, cells in _rows(options):
        ratios[name] = ratio = _ratio(cells, options.limit)
        texts = (cells[each].text if each in cells else "" for each in options.samplers)
        print(f"| {name} | {' | '.join(texts)} | {f'{ratio:.1f}' if ratio else ''} |", flush=True)
    print()
    groups = {
        "Loop for loop": catalogue.LOOP_PORTS,
        "Normal regressions": catalogue.REGRESSIONS,
        "Other posteriors": catalogue.OTHERS,
        "All posteriors": catalogue.POSTERIORS,
    }
    for title, group in groups.items():
        if found := {name: ratio for name, ratio in ratios.items() if name in group}:
            print(_summary(title, found))


if __name__ == "__main__":
    main()
