"""Effective samples per second on each posterior, with the answers checked first.

Every sampler runs 4 chains of 1,000 warm-up transitions and 1,000 draws, with its own defaults.
A figure is the least bulk effective sample size over the time of a whole run, once compiled, and
is the median over several seeds.
"""

import argparse
import multiprocessing
import os

from benchmarks.posteriors import NAMES, VARIABLE, measure

SAMPLERS = ("traceonce", "stanli", "NumPyro")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.posteriors", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no posterior is named {min(unknown)}")
    if VARIABLE not in os.environ:
        parser.error(f"set {VARIABLE} to a folder that has a JSON file for each posterior")
    print(
        f"| posterior | {' | '.join(options.samplers)} |\n|{' --- |' * (len(options.samplers) + 1)}"
    )
    # A process for each, so that no other sampler's threads are spinning.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in options.names or NAMES:
            cells = (pool.apply(measure, (each, name, options.seeds)) for each in options.samplers)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
