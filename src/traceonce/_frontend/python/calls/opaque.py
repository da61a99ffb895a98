"""Calls of code that has no rule and cannot be converted. They run while tracing.

All that such a call could read is guarded in full. If it changes an outer object, or turns to the
clock, a file or a generator, then its result is not a constant and Python has to run it.
"""

from __future__ import annotations

import builtins
import inspect
from collections import deque
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from traceonce._frontend.capture import deep_guards, guards, snapshots, sources
from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.capture.classify import is_users_function
from traceonce._frontend.capture.context import Capture, TraceMode
from traceonce._frontend.capture.reachability import ReachableSet, names_in, tracers_in
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import UNBOUND
from traceonce._frontend.python.calls import purity
from traceonce._frontend.python.values import arrays
from traceonce._frontend.tracer.recording import recording, streams
from traceonce._frontend.tracer.tracer import Tracer, refusal
from traceonce._ir.graph.source_info import Origin
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

_OUTSIDE = "Do that outside the function, and pass the value in"


def call_opaque(
    capture: Capture,
    function: Any,
    args: Any,
    kwargs: Any,
    *,
    is_pure: bool,
    origin: Origin | None = None,
) -> Any:
    """Run a call now, with guards on all that it can reach, and refuse its side effects.

    `is_pure` says that the function itself is known to use nothing but its arguments. `origin` is
    given for a function of the user's that has no source.
    """
    copies: dict[int, Any] = {}
    if origin is not None:
        function, args, kwargs = deep_guards.substitute_inputs(
            capture, (function, args, kwargs), copies
        )
    reach = deep_guards.guard_reachable(
        capture, [function, *args, *kwargs.values()], takes_all=origin is None
    )
    _expect_known_states(capture, function, reach)
    if origin is not None:
        _expect_no_identity_tests(capture, reach)
    _expect_no_ambient_state(capture, function, [*args, *kwargs.values()], reach)
    is_watched = not is_pure or _may_reach_the_system(reach)
    _note_process_state(capture, function, [*args, *kwargs.values()], reach)
    for each in reach.objects.values():
        if (
            isinstance(each, Iterator)
            and capture.reads.is_outer(each)
            and snapshots.snapshot_of(each)
        ):
            what = f"`{capture.reads.label(each)}`, an iterator,"
            capture.impure_read(what, "Pass its items in a list or an array")
    effects = _OpaqueEffects(capture, reach, copies, origin, sees_generators=is_watched)

    runs_users_code = any(map(is_users_function, reach.objects.values()))

    def call() -> Any:
        return function(*args, **kwargs)

    def report(what: str) -> None:
        if not is_watched:
            return
        # Where the user's own code is run, the cause may lie in that and not in the library.
        is_direct = what != "os.environ" and not runs_users_code
        capture.impure_read(purity.display_name(function) if is_direct else what, _OUTSIDE)

    def on_output() -> None:
        capture.assumptions.keep_off_disk(f"{purity.display_name(function)} prints or warns")

    # Of the pure functions, only those written in Python have anything to say.
    is_in_python = type(inspect.getattr_static(function, "__wrapped__", function)) in (
        FunctionType,
        MethodType,
    )
    may_warn = is_in_python and not runs_users_code
    try:
        result = purity.watching(call, report, on_output) if is_watched or may_warn else call()
    finally:
        capture.reads.accept_caches()
        effects.settle()
    if hasattr(function, "cache_info"):  # It keeps its results.
        _guard_cached(capture, function, args, kwargs, result)
        return result
    return arrays.note_result(result, reach.objects.values())


def _guard_cached(capture: Capture, function: Any, args: Any, kwargs: Any, result: Any) -> None:
    """Ask the cache again in each call, since nothing else shows that it has been cleared."""
    if not is_users_function(getattr(function, "__wrapped__", None)):
        return
    inner = getattr(function, "__func__", function)
    given = (*args,) if inner is function else (function.__self__, *args)
    if not capture.reads.is_outer(inner) or tracers_in((given, kwargs), capture.reads.is_outer):
        return

    def holds(cached: Any) -> bool:
        try:
            return guards.same_value(cached(*given, **kwargs), result)
        except Exception:  # The next trace raises it where the body can catch it.
            return False

    label = f"{inner.__name__}({', '.join(map(guards.brief, given))})"
    guard = guards.Guard(sources.constant(inner, label), guards.Check.HOLDS, (holds,))
    capture.reads.add(guard, (id(inner), label, id(result)))


def _expect_no_ambient_state(
    capture: Capture, function: Any, args: Any, reach: ReachableSet
) -> None:
    for each in reach.objects.values():
        if type(each) is ModuleType and each.__name__ == "decimal":
            capture.reads.note_decimal(each.Decimal)
        is_code = type(each) in (type, BuiltinFunctionType)
        capture.reads.note_decimal(each if is_code else type(each))
    what = purity.ambient_use(reach.objects.values(), reach.names)
    if what := what or purity.present_date(function, args):
        capture.impure_read(what, _OUTSIDE)


def _note_process_state(capture: Capture, function: Any, args: Any, reach: ReachableSet) -> None:
    """Keep a trace off the disk if a call may print, or may give something else in another process.

    A library can remember the host's name or a file's contents, and so pass for pure.
    """
    owner, assumptions = getattr(function, "__self__", None), capture.assumptions
    # A `__hash__` is always within reach, and can only decide the order of a set.
    functions = filter(is_users_function, reach.objects.values())
    codes = (each.__code__ for each in functions if each.__name__ != "__hash__")
    names = set[str]().union(*map(names_in, codes))
    if what := purity.process_use([function, owner, *reach.objects.values()], names):
        assumptions.keep_off_disk(f"it runs {what} while it is traced")
    assumptions.note_names(names)
    modules = [builtins, *(each for each in reach.objects.values() if type(each) is ModuleType)]
    for module in modules:
        for name in sorted(names & vars(module).keys()) if is_fixed(module.__name__) else ():
            assumptions.note_member(module, name)
            if type(inner := vars(module)[name]) is ModuleType and inner not in modules:
                modules.append(inner)
    for each in (*args, *reach.objects.values()):
        capture.note_order(each)


def _expect_no_identity_tests(capture: Capture, reach: ReachableSet) -> None:
    """Code without source could tell a traced value, or an argument's copy, from the real one."""
    reads, reached = capture.reads, reach.objects
    reads.compares_identity = True
    if "type" in reach.names and any(type(each) is Tracer for each in reached.values()):
        capture.prefer_python(
            "code without source calls type(). Use isinstance, or put it in a file"
        )
    for each in reached.values():
        known = reads.origin(each)
        is_copy = known and known.value is not each and type(each) is not Tracer
        if known and is_copy and id(known.value) in reached:
            capture.prefer_python(f"code without source reaches {known.source.label} in two ways")


def _expect_known_states(capture: Capture, function: Any, reach: ReachableSet) -> None:
    """A generator's state has no guard, and may not be known while tracing at all."""
    found = list(filter(snapshots.is_generator, reach.objects.values()))
    copies = package_of(getattr(function, "__module__", None)) in ("copy", "pickle", "_pickle")
    if copies and any(map(capture.reads.is_outer, found)):
        raise refusal(f"this copies a random generator from outside the function. {_OUTSIDE}")
    if found:
        streams().expect_current(x for x in found if not capture.reads.is_outer(x))


def _may_reach_the_system(reach: ReachableSet) -> bool:
    """Whether any of the user's code that was reached has a way to something impure."""
    if not any(map(is_users_function, reach.objects.values())):
        return False
    if not reach.names.isdisjoint(purity.IMPURE_NAMES | {"random", "rvs", "import_module"}):
        return True
    for each in reach.objects.values():
        module = (
            each.__name__ if isinstance(each, ModuleType) else getattr(each, "__module__", None)
        )
        is_known = is_users(module) or is_ours(module) or package_of(module) in purity.PURE_PACKAGES
        if not is_known and (callable(each) or isinstance(each, ModuleType)):
            return True
    return not reach.names.isdisjoint({"time", "os", "datetime"})  # It may import them.


class _OpaqueEffects:
    """What one call does to the outer objects within its reach."""

    def __init__(
        self,
        capture: Capture,
        reach: ReachableSet,
        copies: dict[int, Any],
        origin: Origin | None,
        *,
        sees_generators: bool,
    ) -> None:
        self._capture, self._reach, self._origin = capture, reach, origin
        reads, self._born = capture.reads, len(recording().variables.slots)
        self._copies = {id(x) for key, x in copies.items() if id(x) != key}
        generators = [(x, reach.labels[id(x)]) for x in reach.objects.values()]
        generators = [
            x for x in generators if snapshots.is_generator(x[0]) and reads.is_outer(x[0])
        ]
        generators += snapshots.global_generators() if sees_generators else []
        self._generators = [(snapshots.snapshot_of(x), label) for x, label in generators]
        self._checkpoint = Checkpoint(reach, capture.journal, reads.has_address, self._is_watched)

    def _is_watched(self, value: Any) -> bool:
        if id(value) in self._copies or isinstance(value, Iterator):
            return id(value) in self._copies
        return self._capture.reads.is_outer(value) or is_users_function(value)

    def settle(self) -> None:
        """Undo the changes that no later call would make, and refuse them."""
        capture, checkpoint = self._capture, self._checkpoint
        reads, journal = capture.reads, capture.journal
        for state, name in self._generators:
            if state and state.has_changed():
                for other, _ in self._generators:
                    if other and other.restore:
                        other.restore()
                checkpoint.restore()
                raise self._refusal(
                    f"code that cannot be compiled draws from `{name}`, a random generator "
                    "outside the function. Use to.random.Generator, or draw outside and pass the "
                    "values in"
                )
        changes = {
            slot: now
            for slot, now in checkpoint.changes().items()
            if slot not in journal.writes and not self._is_own(slot.holder)
        }
        written = [x for each in self._reach.objects.values() for x in self._written_arrays(each)]
        labels = [*(slot.label for slot in changes), *(each.source.label for each in written)]
        if (label := next(iter(labels), None) or checkpoint.opaque_change()) is None:
            return
        has_built = any(slot.creation for slot in recording().variables.slots[self._born :])
        held = {slot.label: now for slot, now in changes.items()}
        held |= {
            reads.label(x): [*x]
            for x in self._reach.objects.values()
            if type(x) is deque and reads.is_outer(x)
        }
        left = [name for name, now in held.items() if tracers_in(now, reads.is_outer)]
        is_on_copy = any(not reads.is_outer(slot.holder) for slot in changes)
        # Filling a blank is done once, so the next trace is the last.
        is_lazy_init = bool(changes) and all(
            checkpoint.saved[x] is UNBOUND or checkpoint.saved[x] is None for x in changes
        )
        is_accepted = capture.mode is TraceMode.GRAPH or (
            capture.mode is TraceMode.CALL and (has_built or is_lazy_init)
        )
        may_lift = [x for x in written if (Hint.INPUT, x.source.label) not in capture.hints]
        if is_accepted and not (
            left or may_lift or is_on_copy or (capture.speculations and not has_built)
        ):
            journal.on_abandon.append(checkpoint.restore)
            reads.add(guards.never(f"code that changes {label}"))
            return
        checkpoint.restore()
        for each in written:
            each.contents.restore(each.array)
        for each in may_lift:
            capture.require_hint(Hint.INPUT, each.source.label)
        if left:
            raise self._refusal(
                f"the function leaves a traced value in `{left[0]}`, which outlives it. "
                "Return the value, or keep it in a to.Variable"
            )
        raise self._refusal(
            f"code that cannot be compiled changes `{label}`, which outlives the function. "
            "Assign to it in a function that has source, or do that outside"
        )

    def _is_own(self, holder: Any) -> bool:
        """Whether a holder belongs to the body, as the cell of a function that it made does."""
        reads = self._capture.reads
        is_copied = id(holder) in self._copies or deep_guards.is_copied_namespace(holder)
        is_tail = any(holder is tail.items for tail in self._capture.journal.appends.values())
        return is_tail or not (reads.is_outer(holder) or is_copied)

    def _written_arrays(self, value: Any) -> list[Any]:
        if type(value) is not np.ndarray:
            return []
        return [x for x in self._capture.reads.arrays_behind(value) if not x.contents(x.array)]

    def _refusal(self, message: str) -> Exception:
        return refusal(message, self._origin)


def call_with_tracers(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a library on traced values, and raise any refusal that its own handlers swallowed."""
    record = recording()
    known = record.diagnostics.last_refusal
    result = function(*args, **kwargs)
    if record.diagnostics.last_refusal is not known and record.diagnostics.last_refusal is not None:
        raise record.diagnostics.last_refusal
    return result
