"""How long a new process waits for its first answer, beside the first release."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.programs import PROGRAMS
from benchmarks.workload import FIRST_CALL, OURS, RELEASE, Faster, Measure, Workload
from benchmarks.workloads.programs import flat, in_numba, in_numpy, in_traceonce

EVERYDAY = ("welford", "histogram", "wave", "kmeans", "logistic_regression")
SIZE = 50


def _after_another_process(run):
    """The first call of a process that finds the cache as an earlier one has left it."""
    if "IS_WARMING_UP" not in os.environ:
        command = [sys.executable, *sys.orig_argv[1:]]
        subprocess.run(command, env=os.environ | {"IS_WARMING_UP": "1"}, check=True)
        Path("outcome.pickle").unlink()
    return FIRST_CALL.take(run)


def add(kind, program, cache, measure, times):
    workload = Workload(
        f"{kind}_{program.__name__}",
        f"The first call of `{program.__name__}` at size {SIZE}, with {cache} cache.",
        inputs=lambda: PROGRAMS[program](np.random.default_rng(0), SIZE),
        expected=lambda *inputs: flat(in_numpy(program, *inputs)()),
        target=Faster(times, RELEASE),
        measure=measure,
        tolerance=1e-6,
        answer=flat,
    )
    workload.contender(OURS)(partial(in_traceonce, program))
    if program.__name__ in ("welford", "histogram", "wave"):  # Numba refuses the others.
        workload.contender("Numba")(partial(in_numba, program, cache=True))


for kind, cache, measure, times in (
    ("first", "an empty", FIRST_CALL, 2),
    ("again", "a warm", Measure(_after_another_process), 10),
):
    for program in PROGRAMS:
        if program.__name__ in EVERYDAY:
            add(kind, program, cache, measure, times)


def images(count):
    pixels = np.random.default_rng(count).standard_normal((count, 28, 28, 1), np.float32)
    return pixels, np.arange(count) % 10


second_batch = Workload(
    "second_batch",
    "The first step of Adam for a small convolutional network on 20 images, after a step on 32.",
    inputs=lambda: (images(32), images(20)),
    # The last layer starts at zero and the rate is too, so every class stays as likely as the rest.
    expected=lambda *_: np.float32(np.log(10)),
    target=Faster(5, RELEASE),
    measure=FIRST_CALL,
    tolerance=1e-5,
)


@second_batch.contender(OURS)
def _(first, second):
    import traceonce as to
    from examples.resnet50 import training_step
    from traceonce import nn

    layers = [
        layer
        for filters in (16, 32)
        for layer in (nn.Conv2D(filters, 3, activation="relu"), nn.MaxPool2D(2))
    ]
    layers += [nn.Flatten(), nn.Dense(64, "relu"), nn.Dense(10, kernel_initializer="zeros")]
    model = nn.Sequential(layers)
    to.function(model).get_concrete_function(to.TensorSpec((1, 28, 28, 1), np.float32))
    step = training_step(model, nn.Adam(0.0))
    step(*first)
    return partial(step, *second)
