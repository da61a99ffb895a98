"""Each model beside TensorFlow: the time and memory of a new process, and steady calls."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from benchmarks.report import quantity, ratio
from benchmarks.saved_models import VARIABLE, calls, folders
from benchmarks.workload import OURS

UNITS = {"start": "s", "memory": "B", "steady": "s"}


def run_alone(library, folder, cache):
    command = [sys.executable, "-m", "benchmarks.saved_models.worker", library, folder]
    settings = {"TRACEONCE_CACHE_DIR": cache, "TF_CPP_MIN_LOG_LEVEL": "3"}
    started = time.time()
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed on {folder.name}:\n{done.stderr}")
    figures = json.loads(done.stdout.splitlines()[-1])
    return figures | {"start": figures["answered"] - started}


def row(folder, rounds):
    with tempfile.TemporaryDirectory() as cache:
        run_alone(OURS, folder, cache)  # It fills the cache.
        runs = [[run_alone(each, folder, cache) for each in (OURS, "TF")] for _ in range(rounds)]
    inputs = (array for call in calls(folder).values() for array in call["in"].values())
    cells = [folder.name + " (text)" * any(array.dtype == object for array in inputs)]
    for measure, unit in UNITS.items():
        ours, theirs = (statistics.median(run[side][measure] for run in runs) for side in (0, 1))
        cells.append(f"{quantity(ours, unit)} ({ratio(theirs / ours)})")
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.saved_models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    chosen = [each for each in folders() if each.name in (options.names or [each.name])]
    if not chosen:
        parser.error(f"no model was found. Set {VARIABLE} to a folder of them")
    print(f"| model | first answer | peak memory | steady call |\n|{' --- |' * 4}")
    for folder in chosen:
        print(row(folder, options.rounds), flush=True)


if __name__ == "__main__":
    main()
