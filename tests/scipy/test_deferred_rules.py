"""The rules for a subpackage of SciPy are imported when a trace first needs them."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
from scipy import interpolate, signal, sparse, stats
from scipy.sparse.linalg import splu
import traceonce as to

def run(function):
    return to.function(function, strict=True, jit_compile=False)(np.ones(2))

def has_rules(name):
    return f"traceonce.{name}" in sys.modules

run(lambda x: np.sin(x))
assert not any(map(has_rules, ["_scipy.interpolate", "_scipy.sparse", "_solvers.optimize"]))

slope = interpolate.CubicSpline([0, 1, 2], [0, 1, 4]).__call__
assert np.allclose(run(lambda x: slope(x, 1)), 2)
factors = splu(sparse.csc_array(2 * np.eye(2)))
assert np.allclose(run(lambda x: factors.solve(x)), 0.5)

assert not has_rules("_scipy.signal")
to.extend.implements(signal.detrend)(lambda x: x + 7)
assert np.allclose(run(lambda x: signal.detrend(x)), 8) and has_rules("_scipy.signal")
"""


def test_rules_wait_for_a_function_an_object_or_a_method_and_yield_to_extensions(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
