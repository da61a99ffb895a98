"""Print the table in docs/accuracy.md: `python tools/measure_accuracy.py [COUNT [NAME ...]]`."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import maths_oracle as oracle

from traceonce._backends.llvm.maths import FUNCTIONS


def worst_errors(name, dtype, count):
    """The largest error with a fused multiply-add and without one, where the host can run both."""
    if name.startswith("erf") and dtype == np.float64:
        count //= 20  # mpmath is slow.
    samples = oracle.sample_operands(name, dtype, count), oracle.special_operands(name, dtype)
    operands = np.concatenate(samples, axis=1)
    exact = oracle.reference(name, operands)
    worst = {True: [], False: []}
    for target in oracle.runnable_targets().values():
        errors = oracle.ulp_errors(oracle.evaluate(name, operands, target), exact)
        worst[target.has_fma].append(errors.max())
    return [f"{max(errors):.2f}" if errors else "" for errors in worst.values()]


def main(count="100000", *names):
    print("| function | float64 | float64, no FMA | float32 | float32, no FMA |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name in names or FUNCTIONS:
        cells = [worst_errors(name, dtype, int(count)) for dtype in (np.float64, np.float32)]
        print(f"| `{name}` | {' | '.join(cells[0] + cells[1])} |", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main(*sys.argv[1:])
