"""The derivatives that a PDE's residual needs, for fields made of radial basis functions.

Four fields of a two-dimensional flow (velocities u and w, buoyancy b and pressure p) are each a
weighted sum of Gaussians in (x, z, t). The function below is traced once, saved, and loaded by a
new process that runs it for any number of points.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import traceonce as to

COLUMN = to.TensorSpec(("n", 1), np.float64)
CENTRES = to.TensorSpec(("m", 3), np.float64)
WEIGHTS = to.TensorSpec((1, "m"), np.float64)
SIGNATURE = [COLUMN, COLUMN, COLUMN, CENTRES, WEIGHTS, WEIGHTS, WEIGHTS, WEIGHTS]


def fields(x, z, t, centres, weights):
    points = np.concatenate([x, z, t], axis=1)
    offsets = points[:, None, :] - centres[None, :, :]
    basis = np.exp(-0.5 * np.sum(offsets**2, axis=2))
    return [np.sum(each * basis, axis=1, keepdims=True) for each in weights]


def derivatives(x, z, t, centres, u_weights, w_weights, b_weights, p_weights):
    """d/dx and d/dz of all four fields; d/dt, d²/dx² and d²/dz² of u, w and b."""
    ones = np.ones_like(x)
    with to.ForwardAccumulator(x, ones) as by_xx, to.ForwardAccumulator(z, ones) as by_zz:
        with (
            to.ForwardAccumulator(x, ones) as by_x,
            to.ForwardAccumulator(z, ones) as by_z,
            to.ForwardAccumulator(t, ones) as by_t,
        ):
            u, w, b, p = fields(x, z, t, centres, [u_weights, w_weights, b_weights, p_weights])
        d_x = [by_x.jvp(field) for field in (u, w, b, p)]
        d_z = [by_z.jvp(field) for field in (u, w, b, p)]
        d_t = [by_t.jvp(field) for field in (u, w, b)]
    d_xx = [by_xx.jvp(slope) for slope in d_x[:3]]
    d_zz = [by_zz.jvp(slope) for slope in d_z[:3]]
    return d_x + d_z + d_t + d_xx + d_zz


def closed_form(x, z, t, centres, *weights):
    """The same 17 columns, differentiated by hand."""
    dx, dz, dt = x - centres[:, 0], z - centres[:, 1], t - centres[:, 2]
    basis = np.exp(-0.5 * (dx**2 + dz**2 + dt**2))
    factors = [(-dx, 4), (-dz, 4), (-dt, 3), (dx**2 - 1, 3), (dz**2 - 1, 3)]
    return [(factor * basis) @ each.T for factor, count in factors for each in weights[:count]]


def random_problem(points, centres=512):
    rng = np.random.default_rng(0)
    return (
        *rng.uniform(-2, 2, (3, points, 1)),
        rng.uniform(-2, 2, (centres, 3)),
        *rng.normal(size=(4, 1, centres)),
    )


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, 1000 * (time.perf_counter() - start)


def trace_and_save(path):
    function = to.function(derivatives, input_signature=SIGNATURE)
    _, milliseconds = timed(to.save, function, path)
    print(f"Traced and saved in {milliseconds:.0f} ms: {path.stat().st_size:,} bytes.")
    print(f"Traces: {function.trace_count}. The rest runs in a new process.\n", flush=True)


def load_and_run(path):
    function, milliseconds = timed(to.load, path)
    print(f"Loaded in {milliseconds:.0f} ms.")
    _, milliseconds = timed(function, *random_problem(8))
    print(f"The first call, which compiles or reads the code cache, took {milliseconds:.0f} ms.\n")

    problems = {points: random_problem(points) for points in (1, 100, 1_000, 4_096, 10_000)}
    runs = {points: timed(function, *problem) for points, problem in problems.items()}
    print("points   traceonce   NumPy by hand   largest error")
    for points, (result, milliseconds) in runs.items():
        expected, by_hand = timed(closed_form, *problems[points])
        error = np.abs(np.array(result) - expected).max()
        print(f"{points:6} {milliseconds:8.2f} ms {by_hand:12.2f} ms {error:15.1e}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        load_and_run(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as folder:
            saved = Path(folder, "rbf.tonce")
            trace_and_save(saved)
            subprocess.run([sys.executable, __file__, saved], check=True)
