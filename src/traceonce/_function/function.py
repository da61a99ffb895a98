"""The decorator. A call that no kept trace takes is traced here, or else handed to Python."""

from __future__ import annotations

import copy
import functools
import inspect
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, overload

from traceonce._errors import ArgumentError, Unsupported
from traceonce._frontend.capture.context import Mode, active_capture
from traceonce._frontend.capture.retracing import TraceHints
from traceonce._frontend.python.entry import converting
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Holder, Owner
from traceonce._frontend.tracer.recording import Draws, active_recording
from traceonce._frontend.tracer.user_calls import call_user
from traceonce._function import dispatch
from traceonce._function.arguments import (
    Call,
    Declared,
    Values,
    data_lists,
    declared_by,
    leaf_names,
)
from traceonce._function.cache import TraceCache, listed
from traceonce._function.compiled import Compiled
from traceonce._function.data_lists import Lists, is_data_list, is_string_list
from traceonce._function.debugging import functions_run_eagerly, run_body, takes_derivatives
from traceonce._function.entries import Entry
from traceonce._function.fallback import blame
from traceonce._function.fallback.verdicts import Fallback, is_too_deep
from traceonce._function.inlining import TracedCall, kind_of_call
from traceonce._function.options import Options
from traceonce._function.parameters import (
    POSITIONAL,
    call_with,
    checked_specs,
    declare,
    signature_of,
)
from traceonce._function.pickling import Packed, find, pack
from traceonce._function.recovery import Undone, public_errors
from traceonce._function.traces import FunctionTrace, Pattern, Static
from traceonce._function.tracing import Tracing
from traceonce._ir.graph.graph import Graph
from traceonce._locks import ForkSafeLock
from traceonce._pandas import NeedsText
from traceonce._state.history import DETOURS, open_spans
from traceonce._user_code import claim

_MAX_INLINED = 8
_DEEPEST_RECURSION = 32


@overload
def function(
    fn: Callable[..., Any],
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool = True,
    autograph: bool = True,
    reduce_retracing: bool = True,
    strict: bool = False,
) -> Function: ...
@overload
def function(
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool = True,
    autograph: bool = True,
    reduce_retracing: bool = True,
    strict: bool = False,
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool = True,
    autograph: bool = True,
    reduce_retracing: bool = True,
    strict: bool = False,
) -> Any:
    """Compile a function or a method that is written in plain NumPy.

    `input_signature` has a `TensorSpec`, or a nest of them, for each leading argument.
    With `jit_compile=False` the graph runs on NumPy. With `reduce_retracing=False` sizes and
    ints stay constants, so each new value costs a trace. What cannot be compiled runs as Python,
    with a `FallbackWarning`, or with `strict=True` raises `TraceError`.
    """
    specs = None if input_signature is None else checked_specs(input_signature)
    options = Options(specs, jit_compile, autograph, reduce_retracing, strict)

    def decorate(fn: Any) -> Any:
        if isinstance(fn, staticmethod | classmethod):
            return type(fn)(decorate(fn.__func__))
        if not callable(fn):
            raise TypeError(f"to.function takes a function, not {fn!r}")
        return Function(fn, options)

    return decorate if fn is None else decorate(fn)


class Function(Compiled):
    """A function that is traced when it is called, and then runs as compiled code."""

    __slots__ = (
        "_binds",
        "_cache",
        "_declared",
        "_fallback",
        "_inlined",
        "_instances",
        "_is_bound",
        "_is_debugged",
        "_is_transient",
        "_lists",
        "_lock",
        "_mode",
        "_options",
        "_tracing",
        "_unserved",
        "_warned",
    )

    def __init__(
        self,
        fn: Callable[..., Any],
        options: Options,
        tracing: Tracing | None = None,
        *,
        is_bound: bool = False,
    ) -> None:
        name: str = getattr(fn, "__qualname__", None) or type(fn).__name__
        super().__init__(name, signature_of(fn), fn)
        functools.update_wrapper(self, fn, updated=())
        self._options, self._lock = options, ForkSafeLock()
        self._mode = Mode.CALL
        self._fallback: Fallback | None = None
        self._warned = set[str]()
        """The reasons for fallback that were warned of. A method's instances share them."""
        self._is_transient = active_recording() is not None
        """Whether a traced body has made it, so that it dies with that trace."""
        self._tracing = tracing or Tracing(
            fn,
            self._signature,
            jit_compile=options.jit_compile,
            reduce_retracing=options.reduce_retracing,
            autograph=options.autograph,
        )
        self._instances: dict[int, Function] = {}
        self._lists = Lists()
        self._inlined: dict[object, tuple[Structure, list[Pattern]]] = {}
        """Its calls from other traces, by which it is saved if it never gets one of its own."""
        self._unserved: dict[object, tuple[Structure, list[Pattern]]] = {}
        """Its calls that ran as Python. Saving it must trace those too, or say why it cannot."""
        self._is_bound, self._is_debugged = is_bound, True
        self._binds = hasattr(type(fn), "__get__") and not isinstance(fn, MethodType)
        specs = options.input_signature or ()
        self._declare(declare(name, self._signature, specs, is_method=is_bound))

    def _declare(self, declared: Declared) -> None:
        """Say which parameters have specs. It starts with no traces."""
        self._declared = declared
        self._cache = TraceCache(self._name, self._tracing, self._options, self._attempts, declared)

    @classmethod
    def _internal(
        cls, fn: Callable[..., Any], options: Options, mode: Mode = Mode.GRAPH
    ) -> Function:
        """One of our own, which gives no warning about retracing and never runs eagerly."""
        function = cls(fn, options)
        function._cache.may_warn, function._is_debugged, function._mode = False, False, mode
        return function

    @property
    def python_function(self) -> Callable[..., Any]:
        return self._tracing.fn

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        return self._options.input_signature

    @property
    def trace_count(self) -> int:
        """How often the body has run to make a trace."""
        return self._tracing.count

    def explain(self) -> str:
        """What caused each trace, and what was noticed while making it."""
        lines = [
            f"{self._name} has been traced {self.trace_count} time{'s' * (self.trace_count != 1)}."
        ]
        for number, run in list(self._tracing.runs.items()):
            lines += [
                f"{number}. {run.cause}",
                *(f"   {note}" for note in dict.fromkeys(run.notes)),
            ]
        return "\n".join([*lines, *(self._fallback.describe() if self._fallback else ())])

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The one trace for these arguments, where a `TensorSpec` may stand for an array."""
        if not args and not kwargs and self.input_signature:
            args = self.input_signature
        owner = [self._tracing.owner()] * self._is_bound
        if any(each is None for each in owner):
            raise TypeError(
                f"{self._name}.get_concrete_function needs an instance that is still alive, "
                "and whose class has `__weakref__` among any slots"
            )
        entry = self._one_trace(self._bind([*owner, *args], kwargs))[1]
        return ConcreteFunction(self, entry, owner)

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Any:
        """Each instance has traces of its own, which go when it does."""
        if instance is None or not self._binds:
            return self
        method = self._instances.get(id(instance))
        if method is None:
            with self._lock:
                method = self._instances.get(id(instance)) or self._method_for(instance)
        return MethodType(method, instance)

    def _method_for(self, instance: Any) -> Function:
        key, instances = id(instance), self._instances
        try:
            reference = weakref.ref(instance, lambda _: instances.pop(key, None))
        except TypeError:
            # Nothing would tell us that such an instance has gone, so all of them share.
            key, reference = 0, None
        if key not in instances:
            method = Function(self.python_function, self._options, is_bound=True)
            method._warned = self._warned
            if reference is not None:
                method._tracing.owner = reference
            instances[key] = method
        return instances[key]

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it, and otherwise with its code."""
        is_named = find(self.__module__, self._name) is self
        if is_named and self.__module__ != "__main__":
            return self._name
        try:
            packed = pack(self.python_function, (Compiled, Holder, Owner))
        except (TypeError, pickle.PicklingError):
            if is_named:
                return self._name
            raise
        state = packed, self._options, self._is_bound
        return _found_or_blank, (self._name if is_named else None,), state

    def __setstate__(self, state: tuple[Packed, Options, bool]) -> None:
        if not hasattr(self, "_options"):
            Function.__init__(self, state[0].unpack(), state[1], is_bound=state[2])

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """IPython's `%autoreload` gives new code only to what it takes for a function."""
        is_reloading = sys._getframe(1).f_globals.get("__name__", "").startswith("IPython.ext")
        return (
            FunctionType
            if is_reloading and type(self.python_function) is FunctionType
            else type(self)
        )

    @property
    def __code__(self) -> Any:
        return self.python_function.__code__

    @__code__.setter
    def __code__(self, code: Any) -> None:
        (fn := self.python_function).__code__ = code
        Function.__init__(self, fn, self._options, is_bound=self._is_bound)

    @property
    def __defaults__(self) -> Any:
        return self.python_function.__defaults__

    @__defaults__.setter
    def __defaults__(self, defaults: Any) -> None:
        self.python_function.__defaults__ = defaults
        self.__code__ = self.__code__

    def __copy__(self) -> Function:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Function:
        """As for a plain function, only the object that a method is bound to is copied."""
        if not isinstance(fn := self.python_function, MethodType):
            return self
        twin = memo[id(self)] = object.__new__(Function)
        Function.__init__(twin, copy.deepcopy(fn, memo), self._options)
        return twin

    def __repr__(self) -> str:
        return f"<to.function {self._name}{self._signature}>"

    def _call_body(self, call: Any, args: Any, kwargs: Any) -> Any:
        if self._declared:
            return NotImplemented
        self._note_inlining(self._bind(args, kwargs))
        with converting(self._options.autograph):
            return call(self.python_function)(*args, **kwargs)

    def _note_inlining(self, values: Values) -> None:
        fn = self.python_function
        claim(getattr(fn, "__module__", None))
        if (capture := active_capture()) and not self._is_transient:
            capture.reads.see(capture.reads.pinned(fn, self._name), fn)
        if not self._cache.entries and len(self._inlined) < _MAX_INLINED:
            self._inlined.update(kind_of_call(values))

    def _inline(self, values: Values) -> Any:
        self._note_inlining(values)
        body = functools.partial(call_with, self.python_function, self._signature)
        with converting(self._options.autograph):
            return TracedCall(values, self._declared).run(body) if self._declared else body(values)

    def _convert_and_call(self, values: Values, failure: Undone | None = None) -> Any:
        if self._is_debugged and functions_run_eagerly():
            return self._run_eagerly(values)
        if self._mode is Mode.REGION:
            return self._compiled_call(values, failure)
        if self._mode is Mode.GRAPH or self._options.strict:
            with public_errors():
                return self._compiled_call(values, failure)
        for verdict in () if failure else self._verdicts:
            if verdict.applies(*values.values()):
                return verdict.run(*values.values())
        if self._fallback and (run := self._fallback.running()):
            return run(*values.values())
        try:
            if not self._cache.entries and type(self.python_function) is FunctionType:
                blame.check(self.python_function.__code__)
            return self._compiled_call(values, failure)
        except (Unsupported, Undone) as error:
            cause: Exception = error
        return self._fall_back(values, cause)

    def _compiled_call(self, values: Values, failure: Undone | None) -> Any:
        """It raises `Unsupported` or `Undone`, with nothing changed, where Python has to run."""
        while True:
            if failure is not None:
                self._recurse_deeper(failure)
            try:
                return self._trace_and_call(values)
            except Undone as undone:
                failure = undone
            except NeedsText as need:
                self._tracing.texts.add(need.column)
                failure = None

    def _recurse_deeper(self, failure: Undone) -> None:
        """Forget the traces that a deep recursion has outrun. Any other failure is raised."""
        hints = self._tracing.hints
        if not is_too_deep(failure):
            raise failure
        with self._lock:
            if hints.recursion >= _DEEPEST_RECURSION:
                if self._mode is Mode.CALL and not self._options.strict:
                    self._cache.replace(())  # Or they would be tried ahead of the verdict.
                raise failure
            hints.recursion *= 4
            self._cache.replace(())

    def _trace_and_call(self, values: Values) -> Any:
        if DETOURS and not open_spans():  # The tape is another thread's.
            for attempt in self._attempts:
                if (result := attempt(*values.values())) is not NotImplemented:
                    return result
        try:
            call = self._call_with_lists(values, self._mode)
        except ArgumentError as error:
            if self._declared or self._mode is Mode.GRAPH or self._options.strict:
                raise ArgumentError(f"{self._name}(): {error}") from None
            raise Unsupported(str(error)) from None
        if call.has_specs:
            raise ArgumentError(
                f"{self._name}() was given a TensorSpec. Only get_concrete_function takes those"
            )
        is_taped = bool(open_spans())
        for entry in self._cache.entries:
            if is_taped and entry.trace.streams:
                continue
            if (result := entry.serve(call)) is not NotImplemented:
                return result
        with self._lock:
            entry = self._cache.entry_for(call, self._mode)
            if is_taped:
                entry = self._tracing.with_constant_draws(entry, call, Draws.CONSTANT)
        return entry.run_once(call)

    def _fall_back(self, values: Values, cause: Exception) -> Any:
        """Run a call as Python."""
        with self._lock:
            if self._fallback is None:
                compile = functools.partial(_region_function, self._options, self._tracing.hints)
                fn, own = self.python_function, None if self._declared else self
                self._fallback = Fallback(
                    self._name, fn, self._signature, self._verdicts, compile, self._warned, own
                )
            if len(self._unserved) < _MAX_INLINED and not isinstance(cause, Undone):
                self._unserved.update(kind_of_call(values))
        fallback, run = self._fallback, self._fallback.run
        if self._declared or takes_derivatives(self.python_function, list(values.values())):
            names = list(values)

            def run(*given: Any) -> Any:
                return self._run_eagerly(dict(zip(names, given, strict=True)))

        return fallback.serve(values, run, cause)

    def _run_eagerly(self, values: Values) -> Any:
        fn = self.python_function
        if self._fallback is not None and not functions_run_eagerly():
            run = self._fallback.run
            return run_body(fn, lambda given: run(*given.values()), values, self._declared)
        body = functools.partial(call_with, fn, self._signature)
        return run_body(fn, body, values, self._declared)

    def _traced_for(self, /, *args: Any, **kwargs: Any) -> tuple[FunctionTrace, list[Any]]:
        """The trace that would serve a call, and the arguments of its graph. Nothing runs."""
        call, entry = self._one_trace(self._bind(args, kwargs))
        with self._lock, public_errors():
            entry = self._tracing.with_constant_draws(entry, call, Draws.DETACHED)
        return entry.trace, entry.arguments(call)

    def _one_trace(self, values: Values) -> tuple[Call, Entry]:
        with self._lock, public_errors():
            while True:
                try:
                    call = self._call_with_lists(values, Mode.GRAPH)
                    return call, self._cache.entry_for(call, Mode.GRAPH)
                except NeedsText as need:
                    self._tracing.texts.add(need.column)

    def _call_with_lists(self, values: Values, mode: Mode) -> Call:
        """The call, with as many of its lists for data as the body allows."""
        is_data = is_data_list if mode is Mode.CALL and self._is_debugged else is_string_list
        lists, failed = data_lists(values, self._declared, is_data), list[frozenset[str]]()
        make = functools.partial(Call, values, self._declared, texts=self._tracing.texts)
        if not lists:
            return make()
        with self._lock:
            for names in [*self._lists.choices(lists), frozenset[str]()]:
                call = make({id(lists[name]) for name in names})
                try:
                    self._cache.entry_for(call, mode)
                    break
                except Unsupported:
                    if not names:
                        raise
                    failed.append(names)
            self._lists.refused.update(failed)
        return call


def _region_function(options: Options, hints: TraceHints) -> Function:
    """Compiles the closures of one code object, with all their variables for inputs."""
    options = Options(jit_compile=options.jit_compile, autograph=options.autograph)
    function = Function._internal(_run_region, options, Mode.REGION)
    function._tracing.lifts_closures = True
    function._tracing.hints.minds_types = hints.minds_types
    return function


def _run_region(statements: FunctionType) -> Any:
    return call_user(statements)


def _found_or_blank(name: str | None) -> Function:
    """A child process has its parent's script, and a worker elsewhere does not."""
    found = name and find("__main__", name)
    return found if isinstance(found, Function) else object.__new__(Function)


class ConcreteFunction(Function):
    """One trace. It takes only arguments that fit, and those that are constant may be left out.

    If something that the body read from outside has changed, it is traced again.
    """

    __slots__ = ()

    def __init__(self, source: Function, entry: Entry, owner: list[Any]) -> None:
        super().__init__(source.python_function, source._options, source._tracing)
        self._lock, self._is_bound, self._binds = source._lock, source._is_bound, False
        self._is_debugged, self._mode = False, Mode.GRAPH
        self._is_transient = source._is_transient
        self._declare(declared_by(entry.trace))
        self._cache.replace([entry])
        signature = _with_constants(self._signature, entry.trace)
        front = dispatch.front(self._name, None, signature, self._attempts, [], self._otherwise)
        self._front = MethodType(front, *owner) if owner else front  # type: ignore[assignment]

    @property
    def graph(self) -> Graph:
        return max(self._cache.entries, key=lambda entry: entry.number).trace.graph

    def __reduce__(self) -> tuple[Any, ...]:
        from traceonce._function.portable import export, restore  # They are built on this module.

        return restore, (export(self),)

    def __repr__(self) -> str:
        trace = self._cache.entries[0].trace
        return f"<concrete {self._name}({listed(leaf_names(trace.structure), trace.patterns)})>"


def _with_constants(signature: inspect.Signature, trace: FunctionTrace) -> inspect.Signature:
    """The signature, with a default for each last parameter that can have only one value."""
    parameters, declared = [], declared_by(trace)
    may_be_omitted = True
    for parameter in reversed(list(signature.parameters.values())):
        structure, patterns = declared[parameter.name]
        constants = [each.value for each in patterns if isinstance(each, Static)]
        is_named = parameter.kind is parameter.KEYWORD_ONLY
        is_positional = parameter.kind in POSITIONAL
        if len(constants) == len(patterns) and (is_named or (is_positional and may_be_omitted)):
            parameter = parameter.replace(default=nests.unflatten(structure, constants))
        may_be_omitted &= not is_positional or parameter.default is not parameter.empty
        parameters.append(parameter)
    return signature.replace(parameters=parameters[::-1])
