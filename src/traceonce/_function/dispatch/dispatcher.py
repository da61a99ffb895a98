"""Takes the calls that no fast path has served: traces them, inlines them, or falls back."""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import Signature
from types import FunctionType
from typing import Any, TypeAlias

from traceonce._errors import ArgumentError, TraceError, Unsupported
from traceonce._frontend.capture.context import TraceMode, active_capture
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.streams import DrawPolicy
from traceonce._function.arguments.calls import Declared, FlatCall, MatchedCall, Values, find_lists
from traceonce._function.arguments.data_lists import ListPolicy, is_data_list, is_string_list
from traceonce._function.arguments.patterns import pattern_of
from traceonce._function.arguments.signatures import PythonFunction, call_with
from traceonce._function.dispatch.cache import TraceCache
from traceonce._function.dispatch.eager import functions_run_eagerly, run_body, takes_derivatives
from traceonce._function.dispatch.host_copies import with_host_copies
from traceonce._function.dispatch.stub import make_stub
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.inlining import inline_body
from traceonce._function.execution.rollback import Undone, public_errors
from traceonce._function.fallback import budget
from traceonce._function.fallback.routing import Fallback, is_too_deep, mark_as_needing_graph
from traceonce._function.options import FunctionOptions, inlining
from traceonce._function.traces import Pattern
from traceonce._function.tracing.driver import TraceDriver
from traceonce._ir.graph.graph import Graph
from traceonce._pandas import CONSTANT_MATRICES, NeedsPart, Unboxer
from traceonce._state.call_log import FAST_PATH_BLOCKERS, open_call_logs
from traceonce._state.device_storage import CPU, opened
from traceonce._user_code import claim

_MOST_NOTED_CALLS = 8
_DEEPEST_RECURSION = 32

NotedCalls: TypeAlias = dict[object, tuple[Structure, list[Pattern]]]
"""The patterns of some calls, each under a key that equal ones share."""


class Dispatcher:
    """Runs the calls of one Python function.

    `mode` says whether Python may take over. `decorated` is the user's own `Function`, or None for
    a concrete or an internal one, which never runs eagerly.
    """

    def __init__(
        self,
        driver: TraceDriver,
        declared: Declared,
        mode: TraceMode,
        *,
        decorated: object = None,
        may_warn: bool = True,
    ) -> None:
        self.function, self.driver, self.declared = driver.function, driver, declared
        self._mode, self._decorated, self._lists = mode, decorated, ListPolicy()
        self.cache = TraceCache(driver, declared, may_warn=may_warn)
        self.fallback = Fallback(self.function, self._new_region, None if declared else decorated)
        self._regions: list[Dispatcher] = []
        self.unbound: object = None
        """For the method of one instance, the `Function` in its class."""
        self.inlined_calls: NotedCalls = {}
        """Calls from other traces, by which the function is saved if it has no trace of its own."""
        self.python_calls: NotedCalls = {}
        """Calls that fell back. Saving the function must trace those too, or say why it cannot."""

    def stub(self, signature: Signature | None = None) -> FunctionType:
        """What callers enter. By default it has the function's own parameters and defaults."""
        return make_stub(
            self.function.name,
            signature or self.function.signature,
            self.cache.fast_paths,
            self.call,
            self.inline,
            routes=self.fallback.routes,
            defaults_of=None if signature else self.function.fn,
        )

    def graphs(self) -> list[Graph]:
        """Those of its traces, and of the regions that it has compiled."""
        caches = [each.cache for each in (self, *self._regions)]
        return [entry.trace.graph for cache in caches for entry in cache.entries]

    # Calls from plain Python.

    def call(self, values: Values, failure: Undone | None = None) -> Any:
        """Run a call that no fast path took as it came, or whose fast path had this `failure`."""
        device = self.function.options.runs_on
        if self._decorated is not None and functions_run_eagerly():
            run_eagerly = self._eager_runner(values)
            return with_host_copies(run_eagerly, values.values(), device)(*values.values())
        if device and device != CPU:
            opened(device)  # A missing device is an error even if Python would run all the body.
        if self._mode is TraceMode.REGION:
            return self._run_compiled(values, failure)
        if not self._may_fall_back:
            with public_errors():
                return self._run_compiled(values, failure)
        if run := self.fallback.route_for(values, has_failed=failure is not None):
            return with_host_copies(run, values.values(), device)(*values.values())
        try:
            if not self.cache.entries and type(self.function.fn) is FunctionType:
                budget.check(self.function.fn.__code__)
            return self._run_compiled(values, failure)
        except (Unsupported, Undone) as error:
            cause: Exception = error
        return self._fall_back(values, cause)

    @property
    def _may_fall_back(self) -> bool:
        return self._mode is not TraceMode.GRAPH and not self.function.options.strict

    def _run_compiled(self, values: Values, failure: Undone | None) -> Any:
        """Raises `Unsupported` or `Undone`, with nothing changed, where Python has to run."""
        while True:
            if failure is not None:
                self._recurse_deeper(failure)
            try:
                return self._match_and_run(values)
            except Undone as undone:
                failure = undone
            except NeedsPart as need:
                self.driver.texts.add(need.column)
                failure = None

    def _match_and_run(self, values: Values) -> Any:
        name, is_taped = self.function.name, bool(open_call_logs())
        if FAST_PATH_BLOCKERS and not is_taped:  # The stub skipped these for another thread's tape.
            for fast_path in self.cache.fast_paths:
                if (result := fast_path(*values.values())) is not NotImplemented:
                    return result
        try:
            call = self._match(values, self._mode)
        except ArgumentError as error:
            if self.declared or not self._may_fall_back:
                raise ArgumentError(f"{name}(): {error}") from None
            raise Unsupported(str(error)) from None
        if call.has_specs:
            raise ArgumentError(
                f"{name}() was given a TensorSpec. Only get_concrete_function takes those"
            )
        for entry in self.cache.entries:
            if is_taped and entry.trace.streams:
                continue
            if (result := entry.run(call)) is not NotImplemented:
                return result
        with self.driver.lock:
            call, entry = self._entry_for(call, self._mode)
            if is_taped:
                entry = self.driver.with_constant_draws(entry, call, DrawPolicy.CONSTANT)
        return entry.run_first_call(call)

    def _entry_for(self, call: MatchedCall, mode: TraceMode) -> tuple[MatchedCall, CacheEntry]:
        """What cannot be done to a traced sparse matrix may still be done to a constant one."""
        try:
            return call, self.cache.entry_for(call, mode)
        except Unsupported as refused:
            if not call.unboxer.has_matrices:
                raise
            self.driver.texts.add(CONSTANT_MATRICES)
            try:
                call = self._match(call.values, mode)
                return call, self.cache.entry_for(call, mode)
            except (TraceError, ArgumentError):
                raise refused from refused.__cause__
            finally:  # Other calls may take branches that need no constant.
                self.driver.texts.discard(CONSTANT_MATRICES)

    def _match(self, values: Values, mode: TraceMode) -> MatchedCall:
        """Match a call, with as many of its lists as data as the body can be traced with."""
        takes_numbers = mode is TraceMode.CALL and self._decorated is not None
        lists = find_lists(values, self.declared, is_data_list if takes_numbers else is_string_list)
        make = functools.partial(MatchedCall, values, self.declared, texts=self.driver.texts)
        if not lists:
            return make()
        failed = []
        with self.driver.lock:
            for names in [*self._lists.choices(lists), frozenset[str]()]:
                call = make({id(lists[name]) for name in names})
                try:
                    self.cache.entry_for(call, mode)
                    break
                except Unsupported:
                    if not names:
                        raise
                    failed.append(names)
            self._lists.refused.update(failed)
        return call

    def _recurse_deeper(self, failure: Undone) -> None:
        """Forget the traces that a deep recursion has outrun. Any other failure is raised."""
        hints = self.driver.hints
        if not is_too_deep(failure):
            raise failure
        with self.driver.lock:
            if hints.recursion >= _DEEPEST_RECURSION:
                if self._mode is TraceMode.CALL and self._may_fall_back:
                    self.cache.replace(())  # Or they would be tried ahead of the route to Python.
                raise failure
            hints.recursion *= 4
            self.cache.replace(())

    # Calls that run as Python.

    def _fall_back(self, values: Values, cause: Exception) -> Any:
        with self.driver.lock:
            run = self.fallback.begin()
            if not isinstance(cause, Undone) and (call := _outline(values)):
                _note(self.python_calls, *call)
        has_tape = takes_derivatives(self.function.fn, list(values.values()))
        if has_tape:
            mark_as_needing_graph(cause)
        if self.declared or has_tape:
            run = self._eager_runner(values)
        run = with_host_copies(run, values.values(), self.function.options.runs_on)
        return self.fallback.serve(values, run, cause)

    def _eager_runner(self, values: Values) -> Callable[..., Any]:
        names = list(values)
        return lambda *given: self._run_eagerly(dict(zip(names, given, strict=True)))

    def _run_eagerly(self, values: Values) -> Any:
        fn, run = self.function.fn, self.fallback.run
        if run is not None and not functions_run_eagerly():
            return run_body(fn, lambda given: run(*given.values()), values, self.declared)
        body = functools.partial(call_with, fn, self.function.signature)
        return run_body(fn, body, values, self.declared)

    def _new_region(self) -> FunctionType:
        """What compiles and runs the closures of one region, with all their variables as inputs."""
        own = self.function.options
        options = FunctionOptions(
            jit_compile=own.jit_compile,
            autograph=own.autograph,
            fastmath=own.fastmath,
            device=own.device,
        )
        region = internal_dispatcher(_run_region, options, TraceMode.REGION, lifts_closures=True)
        region.driver.hints.inspects_types = self.driver.hints.inspects_types
        self._regions.append(region)
        return region.stub()

    # Calls from a body that is being traced.

    def inline(self, values: Values) -> Any:
        """Trace the body as part of the trace that is under way."""
        self.note_inlining(values)
        body = functools.partial(call_with, self.function.fn, self.function.signature)
        with inlining(self.function.options):
            if not self.declared:
                return body(values)
            return inline_body(MatchedCall(values, self.declared, is_traced=True), body)

    def note_inlining(self, values: Values) -> None:
        """Make the running trace depend on this function's code, and remember the call."""
        fn = self.function.fn
        claim(getattr(fn, "__module__", None))
        capture = None if self.function.is_local_to_trace else active_capture()
        if capture:
            capture.reads.observe(capture.reads.pinned(fn, self.function.name), fn)
        if len(self.inlined_calls) >= _MOST_NOTED_CALLS or (call := _outline(values)) is None:
            return
        self.remember_inlining(*call)
        if capture and self._decorated is not None:
            instance = next(iter(values.values())) if self.unbound else None
            function = self.unbound or self._decorated
            capture.assumptions.inlined_calls.append((function, instance, *call))

    def remember_inlining(self, structure: Structure, patterns: list[Pattern]) -> None:
        if not self.cache.entries:
            _note(self.inlined_calls, structure, patterns)

    # Traces that are asked for, with no call.

    def entry_for(self, values: Values) -> tuple[MatchedCall, CacheEntry]:
        """The entry that would serve a call, whose leaves may be specs. Python cannot take over."""
        with self.driver.lock, public_errors():
            while True:
                try:
                    return self._entry_for(self._match(values, TraceMode.GRAPH), TraceMode.GRAPH)
                except NeedsPart as need:
                    self.driver.texts.add(need.column)

    def graph_call(self, values: Values) -> tuple[CacheEntry, list[Any]]:
        """The entry that would serve a call, and the arguments of its graph, wherever they lie."""
        call, entry = self.entry_for(values)
        with self.driver.lock, public_errors():
            entry = self.driver.with_constant_draws(entry, call, DrawPolicy.DETACHED)
        return entry, entry.graph_arguments(call)


def internal_dispatcher(
    fn: Callable[..., Any],
    options: FunctionOptions,
    mode: TraceMode,
    *,
    name: str | None = None,
    declared: Declared | None = None,
    lifts_closures: bool = False,
) -> Dispatcher:
    """One for a function of our own, which gives no warning about retracing."""
    function = PythonFunction(fn, options, name)
    driver = TraceDriver(function, lifts_closures=lifts_closures)
    return Dispatcher(driver, declared or function.declared(), mode, may_warn=False)


def _run_region(statements: FunctionType) -> Any:
    return call_user(statements)


def _outline(values: Values) -> tuple[Structure, list[Pattern]] | None:
    """The structure and the patterns of a call's arguments, if they have any."""
    try:
        flat = FlatCall(values, {}, unbox=Unboxer((), remembers=True))
    except (ArgumentError, Unsupported):
        return None
    return flat.structure, list(map(pattern_of, flat.given, flat.names))


def _note(calls: NotedCalls, structure: Structure, patterns: list[Pattern]) -> None:
    if len(calls) < _MOST_NOTED_CALLS:
        calls[structure, *map(str, patterns)] = structure, patterns
