"""Holds a decorated loop nest to its plain meaning, call by call."""

import collections
import contextlib
import itertools
import linecache
import warnings
from typing import NamedTuple
from unittest import mock

import numpy as np

import traceonce as to
from fuzz.loops.threads import eager_threads
from fuzz.sandbox import announce
from fuzz.verdicts import FELL_BACK, REFUSED, WHOLE, Verdict
from traceonce._backends.cpu.runtime import codegen, kernel_cache

MAX_UNDONE_BYTES = 16 * 1024
"""A call that raises after writing to more than this may leave any part of its work."""
_files = itertools.count()


class Outcome(NamedTuple):
    error: Exception | None
    values: dict
    """The arguments after the call, and then its results."""


def compare(nest, device="cpu"):
    """An agreement's detail starts with `WHOLE` or `FELL_BACK`."""
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        np.errstate(all="ignore"),
        _defined(nest.module) as module,
        eager_threads(nest.grain),
        contextlib.nullcontext() if nest.optimize else _without_optimizing(),
    ):
        announce("running Python", 5)
        expected = [(call, _run(module["f"], module["arguments"](*call))) for call in nest.calls]
        expected = [each for each in expected if _is_defined(nest, *each)]
        if not expected:
            return Verdict("undefined")
        announce("running traceonce", 30)
        decorated = to.function(module["f"], device=device, **module["options"])
        for (call, wanted), threads in itertools.product(expected, (1, 2)):
            with on_threads(threads):
                got = _run(decorated, module["arguments"](*call))
            if verdict := _difference(got, wanted):
                kind = verdict.kind + " on two threads only" * (threads == 2)
                return Verdict(kind, f"at {call}: {verdict.detail}")
    fallbacks = [str(x.message) for x in caught if x.category is to.FallbackWarning]
    return Verdict("agreed", f"{FELL_BACK}: {fallbacks[0]}" if fallbacks else WHOLE)


@contextlib.contextmanager
def _defined(source):
    file, module = f"<fuzzed nest {next(_files)}>", {"__name__": "fuzzed"}
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    try:
        exec(compile(source, file, "exec"), module)
        yield module
    finally:
        linecache.cache.pop(file, None)


@contextlib.contextmanager
def _without_optimizing():
    compile_object = codegen.compile_object

    def quickly(text, target, **_):
        return compile_object(text, target, optimize=False, level=0)

    with (
        mock.patch.object(codegen, "compile_object", quickly),
        mock.patch.object(kernel_cache, "_objects", collections.OrderedDict()),
    ):
        yield


@contextlib.contextmanager
def on_threads(count):
    usual = to.get_num_threads()
    to.set_num_threads(count)
    try:
        yield
    finally:
        to.set_num_threads(usual)


def _run(function, arguments):
    values = {f"argument {at}": each for at, each in enumerate(arguments)}
    try:
        results = function(*arguments)
    except Exception as error:
        return Outcome(error, values)
    return Outcome(None, values | {f"result {at}": x for at, x in enumerate(results or ())})


def _is_defined(nest, call, outcome):
    """Whether the contract fixes the outcome. An empty axis makes errors in work that is unused."""
    if outcome.error and (type(outcome.error).__name__ != nest.error or 0 in call[:-1]):
        return False
    return all(map(_is_exact, outcome.values.values()))


def _is_exact(value):
    """Whether it is far from the size at which the order of a sum would show."""
    if isinstance(value, int):
        return abs(value) < 2**62
    value = np.asarray(value)
    if value.dtype.kind not in "fc":
        return True
    return not (abs(value[np.isfinite(value)]) > 2.0 ** (np.finfo(value.dtype).nmant - 4)).any()


def _bytes_in_use(error):
    """The size of the function's arrays when it raised. Its own count too, as a region's do."""
    variables = error.__traceback__.tb_next.tb_frame.f_locals.values()
    return sum(each.nbytes for each in variables if isinstance(each, np.ndarray))


def _difference(got, wanted):
    if isinstance(got.error, to.TraceError):
        return Verdict(REFUSED, str(got.error))
    if type(got.error) is not type(wanted.error):
        if got.error is None:
            return Verdict("did not raise", repr(wanted.error))
        return Verdict.of_error(got.error, f"expected {wanted.error!r}")
    if wanted.error and _bytes_in_use(wanted.error) > MAX_UNDONE_BYTES:
        return None
    if got.values.keys() != wanted.values.keys():
        return Verdict("wrong number of results")
    for name, theirs in wanted.values.items():
        ours = got.values[name]
        # A scalar may take the type that it has in another branch.
        if np.ndim(theirs) and (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return Verdict("wrong type", f"{name} is {ours.dtype}{list(ours.shape)}")
        wrong = np.argwhere(np.atleast_1d((ours != theirs) & ((ours == ours) | (theirs == theirs))))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            detail = f"{name} has {np.atleast_1d(ours)[at]} for {np.atleast_1d(theirs)[at]} at {at}"
            return Verdict("wrong value" + " after an exception" * bool(wanted.error), detail)
    return None
