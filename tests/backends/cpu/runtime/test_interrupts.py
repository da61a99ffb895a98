"""Ctrl-C stops programs that would run for hours, however their work is laid out."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs an interval timer")

SCRIPT = """
import json, signal, sys, time
import numpy as np
import traceonce as to

def loop(n):
    s = 0.0
    for i in range(n):
        s += np.sin(i)
    return s

def recurrence(x, y):
    s = 0.0
    for i in range(len(x)):
        s = np.sin(s * x[:, None] * y).sum()
    return s

def in_a_map(fn):
    def settle(start, *args):
        return to.while_loop(lambda t: t < 1, lambda t: (t + 1 + abs(fn(t, *args)),), (start,))

    return lambda *args: to.vectorized_map(lambda start: settle(start, *args), -few)

def outer(x, y):
    return np.sin(x[:, None] * y)

def scattered(x, y):
    out = np.zeros(len(x))
    np.add.at(out, np.broadcast_to(y.astype(int), (len(x), len(y))), outer(x, y))
    return out

def nest(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        for j in range(len(y)):
            for k in range(len(y)):
                out[i] += abs(x[i] - y[j] * y[k])
    return out

def endless_lanes(x, y):
    out = np.zeros(len(x))
    for i in range(len(x)):
        t = x[i]
        while len(y) > 2 and t < 2:
            t = t * t
        out[i] = t
    return out

def cube(x, y):
    return np.sin((x[:, None] * y)[..., None] + y)

long, few = np.linspace(0, 1, 10**6), np.linspace(0, 1, 3)
PROGRAMS = {
    "loop": (loop, 10**13),
    "sum": (lambda x, y: outer(x, y).sum(), long, long),
    "long rows": (lambda x, y: cube(x, y).sum((1, 2)), few, long),
    "short rows": (lambda x, y: np.sin((x[:, None] * x)[..., None] + y).sum(), long, few),
    "columns": (lambda x, y: np.sin(x[:, None, None] + outer(x, y)).max((0, 1)), long, long[:9]),
    "bands": (lambda x, y: outer(x, y).sum(0), np.zeros(10**7), long[:30_000]),
    "scatter": (scattered, long, long),
    "recurrence": (recurrence, long, long),
    "nest": (nest, long[:99], long),
    "endless lanes": (endless_lanes, long[:99], long),
    "map": (in_a_map(lambda t, x, y: outer(x + t, y).sum()), long, long),
    "product": (lambda x, y: outer(x, y) @ outer(y + 1, x), long[:3000], long),
    "product in a map": (
        in_a_map(lambda t, a: np.linalg.matrix_power(a + t, 255)[0].sum()), np.ones((2500, 2500))
    ),
}

signal.signal(signal.SIGALRM, signal.default_int_handler)
for name, (fn, *args) in PROGRAMS.items():
    # A small call compiles the program that serves every size.
    specs = [to.TensorSpec((None,) * np.ndim(x), np.asarray(x).dtype) for x in args]
    compiled = to.function(fn, input_signature=specs)
    compiled(*(x[(slice(2),) * x.ndim] if np.ndim(x) else 2 for x in args))
    for threads in (1, 2):
        to.set_num_threads(threads)
        start = time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, 0.11)
        try:
            compiled(*args)
        except KeyboardInterrupt:
            print(json.dumps([name, threads, time.monotonic() - start - 0.11]), flush=True)
        else:
            sys.exit(f"{name} ended by itself")
"""


def test_ctrl_c_stops_long_programs(tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, path], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    delays = [json.loads(line) for line in done.stdout.splitlines()]
    assert delays
    assert not [each for each in delays if each[2] > 5]
