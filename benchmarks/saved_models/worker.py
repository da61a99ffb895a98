"""A new process that loads a model and answers: `python -m ... LIBRARY FOLDER`. It prints JSON."""

import json
import sys
import time
from pathlib import Path

from benchmarks.saved_models import caller, calls, check
from benchmarks.workload import OURS, STEADY, peak_bytes


def ours(folder, signature, inputs):
    import traceonce as to

    return caller(to.load(folder), signature, inputs)


def theirs(folder, signature, inputs):
    """TensorFlow gets tensors and keeps its results as tensors, so no conversion is timed."""
    import tensorflow as tf

    global model  # Its functions hold their variables weakly.
    model = tf.saved_model.load(str(folder))
    return caller(model, signature, {name: tf.constant(array) for name, array in inputs.items()})


if __name__ == "__main__":
    library, folder = sys.argv[1], Path(sys.argv[2])
    every = calls(folder)
    signature = "serving_default" if "serving_default" in every else min(every)
    run = (ours if library == OURS else theirs)(folder, signature, every[signature]["in"])
    outputs = run()
    figures = {"answered": time.time(), "memory": peak_bytes()}
    check(outputs, every[signature]["out"])
    print(json.dumps(figures | {"steady": STEADY.take(run)[1]}))
