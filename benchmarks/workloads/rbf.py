"""The program of examples/rbf_residual.py: its speed, its first calls, saving it and loading it."""

import io
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import c_call, import_jax, jax_call
from benchmarks.workload import FIRST_CALL, MEMORY, OURS, Faster, Growth, Measure, Under, Workload


def example():
    """Imported late, so that no peer's process loads traceonce."""
    from examples import rbf_residual

    return rbf_residual


def problem(points=4096, centres=512):
    return example().random_problem(points, centres)


def closed_form(*inputs):
    return example().closed_form(*inputs)


def our_function():
    import traceonce as to

    return to.function(example().derivatives, input_signature=example().SIGNATURE)


def jax_fields(centres, weights, x, z, t):
    jnp = import_jax().numpy
    points = jnp.concatenate([x, z, t], axis=1)
    offsets = points[:, None, :] - centres[None, :, :]
    basis = jnp.exp(-0.5 * jnp.sum(offsets**2, axis=2))
    return [jnp.sum(each * basis, axis=1, keepdims=True) for each in weights]


def jax_fields_rewritten(centres, weights, x, z, t):
    """The fastest form that was found for XLA: no axis of size 3, and one matrix product."""
    jnp = import_jax().numpy
    squares = (x - centres[:, 0]) ** 2 + (z - centres[:, 1]) ** 2 + (t - centres[:, 2]) ** 2
    return jnp.split(jnp.exp(-0.5 * squares) @ jnp.concatenate(weights).T, 4, axis=1)


def by_forward_mode(fields, jvp, ones_like):
    """The example's `derivatives`, for a peer's own `jvp`."""

    def along(function, axis):
        def slope(*columns):
            def vary(column):
                return function(*columns[:axis], column, *columns[axis + 1 :])

            return jvp(vary, (columns[axis],), (ones_like(columns[axis]),))[1]

        return slope

    def derivatives(x, z, t, centres, *weights):
        d_x, d_z, d_t = (along(partial(fields, centres, weights), axis) for axis in range(3))
        wanted = [(d_x, 4), (d_z, 4), (d_t, 3), (along(d_x, 0), 3), (along(d_z, 1), 3)]
        return [column for slope, count in wanted for column in slope(x, z, t)[:count]]

    return derivatives


def jax_function(fields=jax_fields):
    jax = import_jax()
    return jax.jit(by_forward_mode(fields, jax.jvp, jax.numpy.ones_like))


def workload(name, summary, target, inputs=problem, expected=closed_form, **options):
    return Workload(name, summary, inputs, expected, target, **options)


rbf = workload(
    "rbf",
    "17 first and second derivatives of four sums of 512 Gaussians, at 4,096 points in float64.",
    Faster(20, "JAX"),
)
first_call = workload(
    "rbf_first",
    "The first call of `rbf`: trace, differentiate, compile and run, with a cold cache.",
    Faster(2, "JAX"),
    measure=FIRST_CALL,
)


@rbf.contender(OURS)
@first_call.contender(OURS)
def ours(*inputs):
    return partial(our_function(), *inputs)


@rbf.contender("JAX")
@first_call.contender("JAX")
def _(*inputs):
    return jax_call(jax_function(), *inputs)


@rbf.contender("JAX rewritten")
def _(*inputs):
    return jax_call(jax_function(jax_fields_rewritten), *inputs)


@rbf.contender("C")
def _(x, z, t, centres, *weights):
    result = np.empty((17, len(x), 1))
    return c_call("rbf", result, len(x), len(centres), x, z, t, centres.T, np.concatenate(weights))


shapes = workload(
    "shapes",
    "First calls of `rbf` at 100, 101, ... 119 points and 64 centres, with a cold cache.",
    Faster(8, "JAX"),
    inputs=lambda: [problem(points, 64) for points in range(100, 120)],
    expected=lambda *problems: np.hstack([closed_form(*each) for each in problems]),
    answer=lambda results, *_: np.hstack(results),
    measure=FIRST_CALL,
)


@shapes.contender(OURS)
def _(*problems):
    function = our_function()
    return lambda: [function(*each) for each in problems]


@shapes.contender("JAX")
def _(*problems):
    function = jax_function()
    return jax_call(lambda *problems: [function(*each) for each in problems], *problems)


def load_and_call(path, *inputs):
    import traceonce as to

    return to.load(path)(*inputs)


def file_size(run):
    path = run()
    return path, os.path.getsize(path)


save = workload(
    "rbf_save",
    "Trace `rbf` with open sizes and save it.",
    Under(0.25),
    measure=FIRST_CALL,
    answer=load_and_call,
)
saved_size = workload(
    "rbf_file",
    "The size of that file.",
    Under(100e3),
    measure=Measure(file_size, "B"),
    answer=load_and_call,
)


@save.contender(OURS)
@saved_size.contender(OURS)
def saving(*inputs):
    import traceonce as to

    function = our_function()

    def run():
        to.save(function, "rbf.tonce")
        return "rbf.tonce"

    return run


cold = workload(
    "cold",
    "A new process imports the library, loads the saved `rbf` and answers, with a warm disk cache.",
    Faster(4, "JAX"),
    answer=lambda output, *_: np.load(io.BytesIO(output)),
)


def new_process(load, inputs):
    """`load` is code that defines `function`."""
    np.savez("inputs.npz", *inputs)
    script = f"""{load}
import sys
import numpy as np
np.save(sys.stdout.buffer, function(*np.load("inputs.npz").values()))
"""
    return partial(subprocess.check_output, [sys.executable, "-c", script])


@cold.contender(OURS)
def _(*inputs):
    path = saving()()
    return new_process(f"import traceonce\nfunction = traceonce.load({path!r})", inputs)


@cold.contender("JAX")
def _(*inputs):
    jax = import_jax()
    specs = jax.export.symbolic_args_specs(inputs, ("n, 1",) * 3 + ("m, 3",) + ("1, m",) * 4)
    Path("rbf.jax").write_bytes(jax.export.export(jax_function())(*specs).serialize())
    load = """
import jax
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
function = jax.export.deserialize(bytearray(open("rbf.jax", "rb").read())).call
"""
    return new_process(load, inputs)


more_points = workload(
    "rbf_10x", "`rbf` at ten times the points.", Growth(11, rbf), inputs=partial(problem, 40_960)
)
more_points.contender(OURS)(ours)

memory = workload(
    "rbf_memory",
    "How much `rbf_10x` adds to the peak memory. One array of points by centres would be 168 MB.",
    Under(20e6),
    inputs=more_points.inputs,
    measure=MEMORY,
)


@memory.contender(OURS)
def _(*inputs):
    function = our_function()
    function(*problem(8))
    return partial(function, *inputs)
