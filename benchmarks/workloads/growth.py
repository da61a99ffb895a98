"""How the time to trace and compile grows with the graph."""

from functools import partial

import numpy as np

from benchmarks.workload import FIRST_CALL, OURS, Growth, Workload


def chain(steps, x):
    """Five operations a step, in an order that does not repeat, so that no work can be shared."""
    for first, second in np.random.default_rng(0).integers(3, size=(steps, 2)):
        functions = (np.sin, np.tanh, np.abs)
        x = functions[first](x) * 0.25 + functions[second](x) + 0.125
    return x


def first_call_of_chain(name, steps, target=None):
    workload = Workload(
        name,
        f"Trace, compile and run a chain of up to {5 * steps:,} elementwise operations.",
        inputs=lambda: (np.linspace(-1, 1, 100),),
        expected=partial(chain, steps),
        target=target,
        measure=FIRST_CALL,
    )

    @workload.contender(OURS)
    def _(x):
        import traceonce as to

        # What every process pays once would flatter the ratio.
        to.function(lambda x: chain(2, x))(x)
        # A plain call would fall back, since the longer chain is past the budget on unrolling.
        return lambda: to.function(lambda x: chain(steps, x)).get_concrete_function(x)(x)

    return workload


first_call_of_chain("graph_10x", 1000, Growth(15, first_call_of_chain("graph", 100)))
