"""Measures one contender, in the current folder: `python -m benchmarks.worker WORKLOAD NAME`."""

import pickle
import sys
from pathlib import Path

import numpy as np

from benchmarks.workload import Unavailable
from benchmarks.workloads import WORKLOADS


def measure(workload, contender, inputs):
    result, figure = workload.measure.take(workload.contenders[contender](*inputs))
    return np.asarray(workload.answer(result, *inputs)), figure


if __name__ == "__main__":
    inputs = pickle.loads(Path("inputs.pickle").read_bytes())
    try:
        outcome = measure(WORKLOADS[sys.argv[1]], sys.argv[2], inputs)
    except Unavailable as reason:
        outcome = reason
    Path("outcome.pickle").write_bytes(pickle.dumps(outcome))
