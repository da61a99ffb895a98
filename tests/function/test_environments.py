"""Decorated functions in a forked child and in a notebook."""

import multiprocessing
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import traceonce as to


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_calls_what_another_thread_was_tracing_at_the_fork():
    entered, may_go_on = threading.Event(), threading.Event()

    class Pause:
        """Holds up the parent's trace, where it asks for the function's result as an array."""

        parent = os.getpid()

        def __array__(self, dtype=None, copy=None):
            if os.getpid() == self.parent:
                entered.set()
                may_go_on.wait(60)
            return np.array(2.0)

    f = to.function(lambda x: x * np.asarray(Pause()), jit_compile=False)
    thread = threading.Thread(target=f.get_concrete_function, args=[np.ones(2)])
    thread.start()
    try:
        assert entered.wait(60)
        child = multiprocessing.get_context("fork").Process(
            target=lambda: os._exit(int(f.get_concrete_function(np.ones(2))(np.ones(2)).sum()))
        )
        child.start()
        child.join(30)
        code = child.exitcode
        child.kill()
    finally:
        may_go_on.set()
        thread.join()
    assert code == 4


NOTEBOOK = """
import os, pathlib
from IPython.core.interactiveshell import InteractiveShell

def write(step, time):
    text = f"import traceonce as to\\n@to.function(strict=True)\\ndef f(x): return x + {step}\\n"
    pathlib.Path("edited.py").write_text(text)
    os.utime("edited.py", (time, time))

def run(cell):
    shell.run_cell(cell, store_history=True).raise_error()

shell = InteractiveShell.instance(colors="nocolor")
write(1, 10**9)
run("%load_ext autoreload")
run("%autoreload 2")
run("import numpy as np, traceonce as to; from edited import f; x = np.array([1.0, -2.0])")
run("@to.function(strict=True)\\ndef g(x): return f(x)[0] if x[1] < 0 else 0.0")
run("print(f(x), g(x))")
write(10, 2 * 10**9)
run("print(f(x), g(x))")
run('@to.function\\ndef h(x, by=2):\\n    "Scale it."')
shown = shell.object_inspect("h")
print(shown["definition"], shown["call_def"], shown["docstring"])
"""


def test_a_notebook_gives_source_reloads_code_and_shows_help(tmp_path):
    settings = os.environ | {"IPYTHONDIR": str(tmp_path)}
    shown = subprocess.check_output([sys.executable, "-c", NOTEBOOK], cwd=tmp_path, env=settings)
    assert shown.decode().splitlines() == [
        "[ 2. -1.] 2.0",
        "[11.  8.] 11.0",
        "h(x, by=2) None Scale it.",
    ]
