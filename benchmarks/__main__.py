"""Runs workloads beside their peers, and prints a table."""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.peers import released_source
from benchmarks.workload import OURS, RELEASE, Growth, Unavailable
from benchmarks.workloads import WORKLOADS

ROOT = Path(__file__).resolve().parent.parent


class Failed(Exception):
    """A contender crashed or gave a wrong answer."""


def run_alone(workload, contender, inputs):
    """A process for each contender: no cache is warm, and no other's threads are spinning."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "inputs.pickle").write_bytes(pickle.dumps(inputs))
        try:
            source = released_source() if contender == RELEASE else ROOT / "src"
        except Unavailable as reason:
            return reason
        settings = {
            "PYTHONPATH": f"{source}{os.pathsep}{ROOT}",
            "TRACEONCE_CACHE_DIR": str(Path(folder, "cache")),
            "NUMBA_CACHE_DIR": str(Path(folder, "numba")),
        }
        command = [sys.executable, "-m", "benchmarks.worker", workload.name, contender]
        if subprocess.run(command, cwd=folder, env=os.environ | settings).returncode:
            raise Failed(f"{workload.name}: {contender} failed")
        return pickle.loads(Path(folder, "outcome.pickle").read_bytes())


def check(workload, contender, answer, expected):
    allowed = workload.tolerance * np.abs(expected).max()
    try:
        np.testing.assert_allclose(answer, expected, rtol=0, atol=allowed, strict=True)
    except AssertionError as difference:
        raise Failed(f"{workload.name}: {contender} gave a wrong answer{difference}") from None


def compare(workload, rounds):
    """Each contender's median figure. They take turns, so that a noisy spell hits them all."""
    inputs = workload.inputs()
    expected = np.asarray(workload.expected(*inputs))
    figures = {contender: [] for contender in workload.contenders}
    for _ in range(rounds):
        for contender in list(figures):
            outcome = run_alone(workload, contender, inputs)
            if isinstance(outcome, Unavailable):
                print(f"{workload.name}: {contender} is left out: {outcome}", file=sys.stderr)
                del figures[contender]
                continue
            answer, figure = outcome
            check(workload, contender, answer, expected)
            figures[contender].append(figure)
    return {contender: statistics.median(taken) for contender, taken in figures.items()}


def named(name):
    """One workload, or else a family such as `matmul`."""
    family = [each for each in WORKLOADS.values() if each.name.startswith(f"{name}_")]
    return [WORKLOADS[name]] if name in WORKLOADS else family


def select(names):
    """The named workloads, and the smaller ones that they are compared with."""
    names = names or [name for name in WORKLOADS if not name.startswith("gpu_")]
    chosen = [each for name in names for each in named(name)]
    chosen += [each.target.smaller for each in chosen if isinstance(each.target, Growth)]
    return [each for each in WORKLOADS.values() if each in chosen]


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--publish", action="store_true", help="rewrite docs/performance.md")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not named(name)]:
        parser.error(f"no workload is named {unknown[0]}; choose from {', '.join(WORKLOADS)}")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.publish and options.names:
        parser.error("--publish takes no names: the page shows one run of every workload")
    return options


def main():
    options = parse_options()
    results, failed = {}, []
    print(report.HEADER, flush=True)
    for workload in select(options.names):
        try:
            figures = compare(workload, options.rounds)
        except Failed as failure:
            print(failure, file=sys.stderr)
            failed.append(workload.name)
            continue
        if OURS in figures:
            results[workload] = figures
            print(report.row(workload, results), flush=True)
    print(report.mean_of_programs(results))
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The docs are unchanged.")
    if options.publish:
        report.publish(results, ROOT / "docs")


if __name__ == "__main__":
    main()
