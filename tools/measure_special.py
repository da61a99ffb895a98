"""Print the table of special functions in docs/accuracy.md.

Run `TRACEONCE_NUM_THREADS=1 python tools/measure_special.py [COUNT [NAME ...]]`.
"""

import sys
import time
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.special_functions import ROWS

import traceonce as to

TIMED = 100_000


def nanoseconds(function, arguments):
    function(*arguments)
    times = timeit.repeat(lambda: function(*arguments), timer=time.thread_time, number=1, repeat=3)
    return min(times) / TIMED * 1e9


def main(count="1000", *names):
    print("| function | error | SciPy's error | ns | SciPy's ns |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for row in ROWS:
        if names and row.name not in names:
            continue
        arguments = row.sample(int(count))
        exact, specs = row.reference(arguments), [to.TensorSpec((None,), float)] * len(arguments)
        ours = to.function(lambda *xs, f=row.function: f(*xs), input_signature=specs)
        errors = [f"{row.errors(f(*arguments), exact).max():.0e}" for f in (ours, row.function)]
        times = [f"{nanoseconds(f, row.sample(TIMED)):.0f}" for f in (ours, row.function)]
        name = " ".join(filter(None, [f"`{row.name}`", row.label, "†" * (row.floor == 1)]))
        print(f"| {' | '.join([name, *errors, *times])} |", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(*sys.argv[1:])
