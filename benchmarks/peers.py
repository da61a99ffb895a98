"""Calls into the peers, each in its best idiom."""

import atexit
import compileall
import ctypes
import functools
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import Unavailable

RELEASED_COMMIT = "50a1f7e"


@functools.cache
def released_source():
    """A folder with the first release's package, compiled to bytecode as an install would."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    command = ["git", "archive", "--format=zip", "-o", f"{folder}/src.zip", RELEASED_COMMIT, "src"]
    if not shutil.which("git") or subprocess.run(command, cwd=Path(__file__).parents[1]).returncode:
        raise Unavailable("it needs the repository's history")
    shutil.unpack_archive(f"{folder}/src.zip", folder)
    compileall.compile_dir(folder, quiet=1)
    return Path(folder, "src")


@functools.cache
def import_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def jax_call(function, *inputs):
    """A call that waits for its result, on inputs that JAX already holds."""
    jax = import_jax()
    # With 64 bits allowed, a float32 program may be promoted on the way and so slowed.
    jax.config.update("jax_enable_x64", any(each.itemsize == 8 for each in jax.tree.leaves(inputs)))
    held = jax.block_until_ready(jax.device_put(inputs))
    return lambda: jax.block_until_ready(function(*held))


def c_call(name, result, *arguments):
    """A call of a function in kernels.c, which takes ints and arrays, and fills in `result`."""
    source, library = Path(__file__).with_name("kernels.c"), Path("kernels.so").resolve()
    # Without -ffast-math, gcc vectorises neither exp nor the sums.
    flags = ["-O3", "-march=native", "-ffast-math", "-fopenmp", "-shared", "-fPIC"]
    command = ["gcc", *flags, source, "-o", library, "-lm"]
    if not shutil.which("gcc") or subprocess.run(command).returncode:
        raise Unavailable("it needs gcc with OpenMP")
    os.environ["OMP_PROC_BIND"] = "true"  # Two spinning threads on one core cost milliseconds.
    kernel = ctypes.CDLL(library)[name]
    converted = [
        ctypes.c_long(each)
        if isinstance(each, int)
        else np.ascontiguousarray(each).ctypes.data_as(ctypes.c_void_p)
        for each in (*arguments, result)
    ]

    def run():
        kernel(*converted)
        return result

    return run


def numba_map(body, elements, **options):
    import numba

    compiled = numba.njit(body, **options)

    @numba.njit(parallel=True)
    def mapped(elements):
        results = np.empty(len(elements), elements.dtype)
        for index in numba.prange(len(elements)):
            results[index] = compiled(elements[index])
        return results

    return functools.partial(mapped, elements)
