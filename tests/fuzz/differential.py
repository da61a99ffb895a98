"""Holds a traced program to its plain meaning."""

import functools
import itertools
import linecache
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np

import traceonce as to
from fuzz import plain
from fuzz.sandbox import Died, announce
from fuzz.verdicts import Verdict, difference

MODES = ("interpreted", "compiled", "named sizes", "open sizes", "saved")
DATA_ERRORS = (ValueError, IndexError, ArithmeticError)
NOISY_RUNS = 8
_DERIVATIVE = re.compile(r"to\.(grad|jvp|vjp|jacobian|hessian|laplacian)")
_files = itertools.count()


def judge(case, mode, sandbox, device="cpu"):
    """`compare`, in a process that may crash."""
    try:
        return sandbox.run(compare, case, mode, device)
    except Died as death:
        return Verdict("undefined" if death.stage == "running NumPy" else str(death))


def compare(case, mode, device="cpu"):
    """Make each of the case's calls, in order, to one decorated function."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        decorated = functools.cache(lambda: _decorate(case, mode, device))
        verdict = Verdict("undefined")
        for sizes in case.sizes:
            announce("running NumPy", 5)
            expected = _outcome(plain.define(case.source), case.arguments(sizes))
            is_checkable = verdict.kind == "agreed" and isinstance(expected, DATA_ERRORS)
            if isinstance(expected, Exception) and not is_checkable:
                continue
            if isinstance(expected, list) and tuple in map(type, expected):
                continue  # Shrinking can put a tuple where an array was.
            announce("running traceonce", 30)
            actual = _outcome(lambda *args: decorated()(*args), case.arguments(sizes))
            announce("running NumPy", 30)
            verdict = _verdict(case, sizes, actual, expected)
            if verdict.kind != "agreed":
                return verdict._replace(detail=f"at {sizes}: {verdict.detail}")
    return verdict


def _decorate(case, mode, device):
    file = f"<fuzzed program {next(_files)}>"
    linecache.cache[file] = (len(case.source), None, case.source.splitlines(keepends=True), file)
    exec(compile(case.source, file, "exec"), space := {"np": np, "to": to, "__name__": "fuzzed"})
    if mode in ("interpreted", "compiled"):
        return to.function(space["program"], jit_compile=mode == "compiled", device=device)
    shapes = [each.shape for each in case.inputs]
    if mode == "open sizes":
        shapes = [(None,) * len(shape) for shape in shapes]
    specs = [to.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, case.inputs, strict=True)]
    function = to.function(space["program"], input_signature=specs, device=device)
    if mode != "saved":
        return function
    with tempfile.TemporaryDirectory() as folder:
        to.save(function, Path(folder, "program.tonce"))
        return to.load(Path(folder, "program.tonce"), device=device)


def _outcome(function, arguments):
    """The results and then the arguments, which may have been written to; or the exception."""
    try:
        return [*function(*arguments), *arguments]
    except Exception as error:
        return error


def _verdict(case, sizes, actual, expected):
    if isinstance(actual, UnboundLocalError):  # In a branch that NumPy did not take.
        return Verdict("undefined")
    if isinstance(actual, to.TraceError):
        return Verdict("refused", str(actual))
    # Unused work may not raise, and so nor need the first error be the one that is seen.
    if isinstance(expected, Exception) and isinstance(actual, (list, *DATA_ERRORS)):
        return Verdict("agreed")
    noisy = functools.cache(lambda: _noisy_outcomes(case, sizes))
    if isinstance(actual, Exception):
        if isinstance(actual, DATA_ERRORS) and not _is_stable(noisy(), expected):
            return Verdict("undefined")
        return Verdict.of_error(actual)
    floor = 1e-5 if _DERIVATIVE.search(case.source) else 0
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        fault = difference(got, wanted, floor)
        if fault and not _is_stable(noisy(), expected):
            return Verdict("undefined")
        if fault and (fault := difference(got, wanted, floor, [x[position] for x in noisy()])):
            return Verdict(fault, f"value {position} is\n{got!r}\nand not\n{wanted!r}")
    return Verdict("agreed")


def _noisy_outcomes(case, sizes):
    programs = (plain.define(case.source, np.random.default_rng(n)) for n in range(NOISY_RUNS))
    return [_outcome(program, case.arguments(sizes)) for program in programs]


def _is_stable(noisy, expected):
    """Whether rounding leaves alone the shapes, and whether the program raises."""

    def form(outcome):
        return None if isinstance(outcome, Exception) else list(map(np.shape, outcome))

    return all(form(each) == form(expected) for each in noisy)
