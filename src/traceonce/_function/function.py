"""The decorator, and the objects that it gives the user. A `Dispatcher` does their work."""

from __future__ import annotations

import copy
import functools
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Self, overload

from traceonce._frontend.capture.context import TraceMode
from traceonce._function.arguments.calls import declared_by, leaf_names
from traceonce._function.arguments.patterns import show_all
from traceonce._function.arguments.signatures import (
    PythonFunction,
    checked_specs,
    with_constant_defaults,
    without_self,
)
from traceonce._function.compiled import Compiled
from traceonce._function.dispatch.dispatcher import Dispatcher
from traceonce._function.execution.checkpoint_dispatch import short_program
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.programs import describe_device
from traceonce._function.exporting import export_traces
from traceonce._function.loaded import restore
from traceonce._function.options import FunctionOptions, inlining
from traceonce._function.pickling import PickledCallable, find, pack
from traceonce._function.traces import ExportedFunction, FunctionTrace
from traceonce._function.tracing.driver import TraceDriver
from traceonce._ir.graph.graph import Graph
from traceonce._state.device_storage import CPU, device_name

if TYPE_CHECKING:  # With defaults, a bare `Function` is a complete annotation.
    from typing_extensions import ParamSpec, TypeVar

    P = ParamSpec("P", default=...)
    R = TypeVar("R", covariant=True, default=Any)
else:
    from typing import ParamSpec, TypeVar

    P = ParamSpec("P")
    R = TypeVar("R", covariant=True)

Rest = ParamSpec("Rest")
"""The parameters of a method that follow `self` or `cls`."""
T = TypeVar("T")


@overload
def function(
    fn: Callable[P, R],
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool = True,
    autograph: bool = True,
    reduce_retracing: bool = True,
    strict: bool = False,
    fastmath: bool = False,
    device: str = "cpu",
) -> Function[P, R]: ...
@overload
def function(
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool = True,
    autograph: bool = True,
    reduce_retracing: bool = True,
    strict: bool = False,
    fastmath: bool = False,
    device: str = "cpu",
) -> Callable[[Callable[P, R]], Function[P, R]]: ...
def function(
    fn: Callable[..., Any] | None = None,
    *,
    input_signature: Sequence[Any] | None = None,
    jit_compile: bool = True,
    autograph: bool = True,
    reduce_retracing: bool = True,
    strict: bool = False,
    fastmath: bool = False,
    device: str = "cpu",
) -> Any:
    """Compile a function or a method that is written in plain NumPy.

    `input_signature` has a `TensorSpec`, or a nest of them, for each leading argument.
    With `jit_compile=False` the graph runs on NumPy. With `reduce_retracing=False` sizes and
    ints stay constants, so each new value costs a trace. What cannot be compiled runs as Python,
    with a `FallbackWarning`, or with `strict=True` raises `TraceError`. With `fastmath=True` the
    body's multiply-adds may fuse, so their last bits can differ from NumPy's.

    `device` is "cpu", "cuda" or "opencl", with ":1" for a second card. It is opened at the first
    call, and the functions that this one calls run there too.
    """
    specs = None if input_signature is None else checked_specs(input_signature)
    options = FunctionOptions(
        specs, jit_compile, autograph, reduce_retracing, strict, fastmath, device_name(device)
    )

    def decorate(fn: Any) -> Any:
        if isinstance(fn, staticmethod | classmethod):
            return type(fn)(decorate(fn.__func__))
        if not callable(fn):
            raise TypeError(f"to.function takes a function, not {fn!r}")
        return Function(fn, options)

    return decorate if fn is None else decorate(fn)


class Function(Compiled, Generic[P, R]):
    """A function that is traced when it is called, and then runs as compiled code."""

    __slots__ = ("_dispatcher", "_instance", "_methods")

    __name__: str
    __qualname__: str
    __wrapped__: Callable[P, R]

    _dispatcher: Dispatcher
    _instance: Callable[[], Any] | None
    """For a method of one instance, gives that instance, or None if it has gone or is unknown."""
    _methods: dict[int, Function] | None
    """The method of each instance by its id, or None if this function does not bind."""

    def __init__(
        self, fn: Callable[P, R], options: FunctionOptions, *, is_bound: bool = False
    ) -> None:
        self._decorate(fn, options, is_bound)

    def _decorate(self, fn: Callable[..., Any], options: FunctionOptions, is_bound: bool) -> None:
        """Become the user's decorated `fn`, with no traces."""
        source = PythonFunction(fn, options)
        declared = source.declared(is_method=is_bound)
        self._attach(Dispatcher(TraceDriver(source), declared, TraceMode.CALL, decorated=self))
        self._instance = (lambda: None) if is_bound else None

    def _attach(self, dispatcher: Dispatcher) -> Self:
        fn = dispatcher.function.fn
        functools.update_wrapper(self, fn, updated=())
        self._dispatcher, self._stub, self._instance = dispatcher, dispatcher.stub(), None
        binds = hasattr(type(fn), "__get__") and not isinstance(fn, MethodType)
        self._methods = {} if binds else None
        return self

    if TYPE_CHECKING:

        def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...

    @property
    def python_function(self) -> Callable[..., R]:
        return self._dispatcher.function.fn

    @property
    def input_signature(self) -> tuple[Any, ...] | None:
        return self._options.input_signature

    @property
    def trace_count(self) -> int:
        """How often the body has run to make a trace, even in a process that left it on disk."""
        return self._dispatcher.driver.log.count

    def explain(self) -> str:
        """What caused each trace, and what was noticed while making it."""
        count, dispatcher = self.trace_count, self._dispatcher
        head = f"{self._name} has been traced {count} time{'s' * (count != 1)}."
        if restored := dispatcher.driver.log.restored:
            head += f" The disk cache has saved this process {restored} of those."
        device = describe_device(self._options.runs_on, dispatcher.graphs())
        lines = [head, *device, *dispatcher.driver.log.describe()]
        return "\n".join([*lines, *dispatcher.fallback.describe()])

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction[R]:
        """The one trace for these arguments, where a `TensorSpec` may stand for an array."""
        if not args and not kwargs and self.input_signature:
            args = self.input_signature
        owner = [self._instance()] if self._instance else []
        if any(each is None for each in owner):
            raise TypeError(
                f"{self._name}.get_concrete_function needs an instance that is still alive, "
                "and whose class has `__weakref__` among any slots"
            )
        values = self._dispatcher.function.bind([*owner, *args], kwargs)
        return ConcreteFunction(self, self._dispatcher.entry_for(values)[1], owner)

    @property
    def _name(self) -> str:
        return self._dispatcher.function.name

    @property
    def _options(self) -> FunctionOptions:
        return self._dispatcher.function.options

    @property
    def _is_bound(self) -> bool:
        return self._instance is not None

    def __repr__(self) -> str:
        return f"<to.function {self._name}{self._dispatcher.function.signature}>"

    def _call_body(self, call: Any, args: Any, kwargs: Any) -> Any:
        dispatcher = self._dispatcher
        if dispatcher.declared:
            return NotImplemented
        dispatcher.note_inlining(dispatcher.function.bind(args, kwargs))
        with inlining(self._options):
            return call(self.python_function)(*args, **kwargs)

    def _note_call(self, instance: Any, structure: Any, patterns: Any) -> None:
        function: Any = self if instance is None else self.__get__(instance).__func__  # type: ignore[attr-defined]
        function._dispatcher.remember_inlining(structure, patterns)

    def __fingerprint__(self) -> Any:
        return self.python_function, self._options, self._dispatcher.declared, self._is_bound

    def _export(self) -> ExportedFunction:
        if not self._dispatcher.cache.entries and self.input_signature is not None:
            self.get_concrete_function()
        is_concrete = isinstance(self, ConcreteFunction)
        return export_traces(self._dispatcher, is_bound=self._is_bound, is_concrete=is_concrete)

    # Methods. The overloads tell class methods, plain and static ones by their first parameter.
    # mypy does that only if `self` is a Callable.

    @overload
    def __get__(
        self: Callable[Concatenate[T, Rest], R], instance: object, owner: T
    ) -> Function[Rest, R]: ...
    @overload
    def __get__(self, instance: None, owner: type[Any] | None = None) -> Self: ...
    @overload
    def __get__(
        self: Callable[Concatenate[T, Rest], R], instance: T, owner: type[Any] | None = None
    ) -> Function[Rest, R]: ...
    @overload
    def __get__(self, instance: object, owner: type[Any] | None = None) -> Self: ...
    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """Each instance has traces of its own, which go when it does."""
        if instance is None or (methods := self._methods) is None:
            return self
        method = methods.get(id(instance))
        if method is None:
            with self._dispatcher.driver.lock:
                method = methods.get(id(instance)) or self._new_method(instance, methods)
        return MethodType(method, instance)

    def _new_method(self, instance: Any, methods: dict[int, Function]) -> Function:
        key = id(instance)
        try:
            reference = weakref.ref(instance, lambda _: methods.pop(key, None))
        except TypeError:
            # Nothing would tell us that such an instance has gone, so all of them share.
            key, reference = 0, None
        if key not in methods:
            method = Function(self.python_function, self._options, is_bound=True)
            method._dispatcher.fallback.warned = self._dispatcher.fallback.warned
            method._dispatcher.unbound = self
            method._instance = reference or method._instance
            methods[key] = method
        return methods[key]

    # Pickling and copying.

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if another process can import it, and otherwise with its code."""
        is_named = find(self.__module__, self._name) is self
        if is_named and self.__module__ != "__main__":
            return self._name
        try:
            packed = pack(self.python_function)
        except (TypeError, pickle.PicklingError):
            if is_named:
                return self._name
            raise
        state = packed, self._options, self._is_bound
        return _find_function, (self._name if is_named else None,), state

    def __setstate__(self, state: tuple[PickledCallable, FunctionOptions, bool]) -> None:
        if not hasattr(self, "_dispatcher"):
            self._decorate(state[0].unpack(), state[1], state[2])

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Function[P, R]:
        """As for a plain function, only the object that a method is bound to is copied."""
        if not isinstance(fn := self.python_function, MethodType):
            return self
        copied = memo[id(self)] = object.__new__(Function)
        copied._decorate(copy.deepcopy(fn, memo), self._options, False)
        return copied

    # IPython's `%autoreload` assigns new code, but only to what it takes for a plain function.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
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
        self._decorate(fn, self._options, self._is_bound)

    @property
    def __defaults__(self) -> Any:
        return self.python_function.__defaults__

    @__defaults__.setter
    def __defaults__(self, defaults: Any) -> None:
        self.python_function.__defaults__ = defaults
        self.__code__ = self.__code__


def _find_function(name: str | None) -> Function:
    """The function of a name in `__main__`, or else a blank one for `__setstate__` to fill.

    A child process has its parent's script, and a worker elsewhere does not.
    """
    found = name and find("__main__", name)
    return found if isinstance(found, Function) else object.__new__(Function)


class ConcreteFunction(Function[..., R]):
    """One trace. It takes only arguments that fit, and those that are constant may be left out.

    If something that the body read from outside has changed, it is traced again.
    """

    __slots__ = ("__signature__",)

    def __init__(self, source: Function[..., R], entry: CacheEntry, owner: list[Any]) -> None:
        dispatcher = Dispatcher(
            source._dispatcher.driver, declared_by(entry.trace), TraceMode.GRAPH
        )
        dispatcher.cache.replace([entry])
        signature = with_constant_defaults(dispatcher.function.signature, dispatcher.declared)
        stub = dispatcher.stub(signature)
        functools.update_wrapper(self, source.python_function, updated=())
        self._dispatcher, self._instance, self._methods = dispatcher, source._instance, None
        self._stub = MethodType(stub, *owner) if owner else stub
        self.__signature__ = without_self(signature) if owner else signature

    @property
    def graph(self) -> Graph:
        return self._latest.graph

    @property
    def schedule(self) -> str:
        """Its kernels and loops as text: which use vectors or threads, and why others do not."""
        if self._options.runs_on not in (CPU, None):
            from traceonce._backends.gpu import executable

            return executable.schedule_text(self._latest.graph)
        from traceonce._backends.cpu.runtime.profiling import schedule_text  # It imports LLVM.

        graph = short_program(self._latest.graph, self._latest.written_results)
        return schedule_text(graph, self._latest.written_results)

    @property
    def _latest(self) -> FunctionTrace:
        return max(self._dispatcher.cache.entries, key=lambda entry: entry.number).trace

    def __reduce__(self) -> tuple[Any, ...]:
        device = self._options.runs_on or CPU
        return restore, (self._export(), *[device] * (device != CPU))

    def __repr__(self) -> str:
        trace = self._dispatcher.cache.entries[0].trace
        return f"<concrete {self._name}({show_all(leaf_names(trace.structure), trace.patterns)})>"
