"""How the cost of saving and loading grows with the functions and with the weights."""

from functools import partial

import numpy as np

from benchmarks.workload import FIRST_CALL, MEMORY, OURS, Growth, Under, Workload

PATH = "model.tonce"
ARRAY_BYTES = 50_000_000


def with_functions(count):
    import traceonce as to

    def scaled(factor):
        return to.function(lambda x: np.tanh(x) * factor, input_signature=[spec])

    spec, module = to.TensorSpec((None,), np.float64), to.Module()
    module.parts = [scaled(number) for number in range(1, count + 1)]
    for function in module.parts:
        function.get_concrete_function()
    return module


def with_weights(count):
    import traceonce as to

    module = to.Module()
    module.parts = [
        to.Variable(np.full(ARRAY_BYTES // 4, number, np.float32)) for number in range(1, count + 1)
    ]
    return module


def last_number(loaded):
    import traceonce as to

    last = (loaded or to.load(PATH)).parts[-1]
    return float(last(np.array([np.inf]))[0] if callable(last) else last[-1])


def saving(make, count):
    import traceonce as to

    return partial(to.save, make(count), PATH)


def loading(make, count):
    import traceonce as to

    saving(make, count)()
    return partial(to.load, PATH)


def add(verb, name, what, make, count, target=None, measure=FIRST_CALL):
    workload = Workload(
        f"saving_{verb}_{name}",
        f"{'Extra memory to' if measure is MEMORY else 'Time to'} {verb} a module with {what}.",
        inputs=tuple,
        expected=lambda: float(count),
        target=target,
        measure=measure,
        answer=last_number,
    )
    workload.contender(OURS)(partial(saving if verb == "save" else loading, make, count))
    return workload


for verb, arrays_kept in (("save", 0), ("load", 20)):
    few = add(verb, "100", "100 traced functions", with_functions, 100)
    add(verb, "1000", "1,000 traced functions", with_functions, 1000, Growth(12, few))
    light = add(verb, "100mb", "100 MB of weights", with_weights, 2)
    add(verb, "1gb", "1 GB of weights", with_weights, 20, Growth(12, light))
    room = Under((arrays_kept + 1) * ARRAY_BYTES)
    add(verb, "memory", "20 weights of 50 MB", with_weights, 20, room, MEMORY)
