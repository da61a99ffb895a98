"""Holds a decorated module to its plain meaning, call by call."""

import ast
import contextlib
import io
import itertools
import linecache
import random
import sys
import types
import warnings
from typing import NamedTuple

import numpy as np

import traceonce as to
from fuzz.python.snapshots import MODULE, Snapshot
from fuzz.sandbox import announce
from fuzz.verdicts import FELL_BACK, REFUSED, WHOLE, Verdict

MAX_LINES = 20_000
MAX_MAGNITUDE = 2**30


class Outcome(NamedTuple):
    """What one call left behind."""

    error: Exception | None
    facts: dict
    printed: str
    fallbacks: list
    """The messages of the function's warnings so far."""


class Endless(BaseException):
    """The plain module ran too many lines. Its own handlers do not catch this."""


def compare(script):
    """An agreement's detail starts with `WHOLE` or `FELL_BACK`."""
    announce("running Python", 5)
    try:
        expected = run_plain(script)
    except (Exception, Endless) as error:
        return Verdict("undefined", repr(error))
    if reason := _outside_contract(script, expected):
        return Verdict("undefined", reason)
    announce("running traceonce", 30)
    actual, crash = [], None
    try:
        _run(script, to.function(jit_compile=script.jit_compile), actual)
    except Exception as error:
        crash = error
    for number, (got, wanted) in enumerate(zip(actual, expected, strict=False), 1):
        if verdict := _difference(got, wanted):
            return verdict._replace(detail=f"call {number}: {verdict.detail}")
    if crash:
        return Verdict.of_error(crash, "between calls")
    fallbacks = actual[-1].fallbacks
    return Verdict("agreed", f"{FELL_BACK}: {fallbacks[0]}" if fallbacks else WHOLE)


def run_plain(script):
    lines, outcomes, previous = itertools.count(), [], sys.gettrace()

    def count_line(frame, event, arg):
        if next(lines) > MAX_LINES:
            raise Endless
        return count_line if frame.f_globals.get("__name__") == MODULE else None

    def limited(function, *args):
        sys.settrace(count_line)
        try:
            return function(*args)
        finally:
            sys.settrace(previous)

    _run(script, lambda function: function, outcomes, limited)
    return outcomes


def _run(script, decorate, outcomes, invoke=lambda function, *args: function(*args)):
    """Execute the module, and add to `outcomes` at each of its calls."""

    def call(function, *args):
        passed = (getattr(function, "__self__", None), args)
        before = Snapshot({"passed": passed})
        result = error = None
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            try:
                result = invoke(function, *args)
            except Exception as raised:
                error = raised
        roots = {name: x for name, x in sorted(vars(module).items()) if _is_state(name, x)}
        snapshot = Snapshot(roots | {"args": args, "np.random": np.random, "random": random})
        held = [value for _, value in before.objects.values()]
        snapshot.add_result(result, Snapshot({"passed": passed, "held": held}))
        fallbacks = [str(x.message) for x in caught if x.category.__name__ == "FallbackWarning"]
        outcomes.append(Outcome(error, snapshot.facts, printed.getvalue(), fallbacks))

    file, module = "<fuzzed module>", types.ModuleType(MODULE)
    vars(module).update(decorate=decorate, call=call)
    with contextlib.ExitStack() as stack:
        caught = stack.enter_context(warnings.catch_warnings(record=True, action="always"))
        stack.enter_context(_seeded_globally())
        sys.modules[MODULE] = module
        stack.callback(sys.modules.pop, MODULE)
        if script.has_source:
            lines = script.source.splitlines(keepends=True)
            linecache.cache[file] = (len(script.source), None, lines, file)
            stack.callback(linecache.cache.pop, file, None)
        exec(compile(script.source, file, "exec"), vars(module))


@contextlib.contextmanager
def _seeded_globally():
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _is_state(name, value):
    is_harness = name.startswith("__") or name in ("call", "decorate")
    return not is_harness and not isinstance(value, types.ModuleType)


def _outside_contract(script, outcomes):
    """Why the decorated module may differ, if it may. Reduction makes many such modules."""
    if not outcomes:
        return "no calls"
    for outcome in outcomes:
        if outcome.error and type(outcome.error).__name__ != script.error:
            return repr(outcome.error)
        numbers = [x for (_, aspect), x in outcome.facts.items() if aspect == "value"]
        if not all(map(_is_exact, numbers)):
            return "inexact numbers"
    functions = (x for x in ast.walk(ast.parse(script.source)) if isinstance(x, ast.FunctionDef))
    return "an effect of tracing" if any(map(_has_trace_time_effect, functions)) else None


def _is_exact(value):
    if isinstance(value, list):
        return all(map(_is_exact, value))
    return not isinstance(value, float) or (abs(value) < MAX_MAGNITUDE and value * 2 % 1 == 0)


def _has_trace_time_effect(function):
    """Whether it counts calls, or appends what may be a constant, to something it never reads."""
    nodes, targets = list(ast.walk(function)), []
    for node in nodes:
        match node:
            case ast.AugAssign(target, ast.Add(), ast.Constant(1)):
                targets.append(ast.unparse(target))
            case ast.Call(ast.Attribute(target, "append"), [item]):
                if "x[" not in ast.unparse(item):
                    targets.append(ast.unparse(target))
    if not targets:
        return False
    appends = [x.value for x in nodes if isinstance(x, ast.Attribute) and x.attr == "append"]
    updates = [x.target for x in nodes if isinstance(x, ast.AugAssign)]
    places = (x for x in nodes if isinstance(x, ast.Name | ast.Attribute | ast.Subscript))
    return not set(targets) <= {ast.unparse(x) for x in places if x not in appends + updates}


def _difference(got, wanted):
    if isinstance(got.error, to.TraceError):
        return Verdict(REFUSED, str(got.error))
    if type(got.error).__name__ != type(wanted.error).__name__:
        if got.error is None:
            return Verdict("did not raise", repr(wanted.error))
        return Verdict.of_error(got.error, f"expected {wanted.error!r}")
    for key in wanted.facts | got.facts:
        ours, theirs = (each.facts.get(key, "absent") for each in (got, wanted))
        if ours != theirs:
            path, aspect = key
            place = "result" if path.startswith("result") else "state"
            aspect = "presence" if "absent" in (ours, theirs) else aspect
            kind = f"wrong {aspect} in {place}" + " after an exception" * bool(wanted.error)
            return Verdict(kind, f"{path}: got {ours!r}, expected {theirs!r}")
    if got.fallbacks and got.printed != wanted.printed:
        return Verdict("wrong output", f"got {got.printed!r}, expected {wanted.printed!r}")
    return None
