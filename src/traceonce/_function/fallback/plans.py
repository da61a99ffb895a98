"""A function's plan: its regions and calls, and the Python code that offers them for compiling."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from traceonce._frontend.capture.classify import is_users_function
from traceonce._frontend.python.syntax import sources
from traceonce._frontend.python.syntax.builder import Builder
from traceonce._frontend.python.syntax.converter import finished, rewritable_source
from traceonce._frontend.python.syntax.sources import FunctionSource
from traceonce._function.fallback import budget
from traceonce._function.fallback.partition import Partitioner, RegionSource, Span, handled_lines
from traceonce._function.fallback.regions import CompiledRegion, RegionState
from traceonce._user_code import is_users

_TRIAL_CALLS = 32
"""After this many calls, a call site must have led to something compiled."""

RegionCompiler = Callable[[], Callable[[FunctionType], Any]]
"""Makes what compiles and runs the statements of one region, which it gets as a closure."""


class PlanTable:
    """The plans of one decorated function, and of all that it calls as Python."""

    def __init__(self, compile: RegionCompiler, decorated: object, fn: Callable[..., Any]) -> None:
        self.compile, self.decorated, self.fn = compile, decorated, fn
        self._plans: dict[tuple[CodeType, int], FunctionPlan] = {}
        self.barriers: dict[str, set[int]] = {}
        """By file, the lines on which tracing has stopped."""

    def of(self, function: FunctionType) -> FunctionPlan:
        key = function.__code__, id(function.__globals__)
        if key not in self._plans:
            self._plans[key] = FunctionPlan(self, function.__code__, function.__globals__)
        return self._plans[key]

    def learn(self, error: BaseException | None) -> None:
        """Note the lines that were running when tracing failed."""
        budget.note(error)
        while error is not None:
            entry = error.__traceback__
            lines: dict[tuple[str, str], int] = {}
            while entry is not None:
                code = entry.tb_frame.f_code
                lines[code.co_filename, code.co_qualname] = entry.tb_lineno
                entry = entry.tb_next
            for (file, _), line in lines.items():
                self.barriers.setdefault(file, set()).add(line)
            error = error.__cause__

    def describe(self) -> Iterator[str]:
        """A line for each region that has run."""
        for plan in list(self._plans.values()):
            for (first, _, last, _), region in sorted(plan.regions.items(), key=lambda x: x[0][:2]):
                if region.has_run and (
                    region.state is not RegionState.WAITING or not region.source.is_whole
                ):
                    lines = f"line {first}" if first == last else f"lines {first}-{last}"
                    is_python = region.state in (RegionState.PYTHON, RegionState.WAITING)
                    reason = f"Python, since {region.reason or 'it has taken little time'}"
                    yield f"{plan.name}, {lines}: {reason if is_python else 'compiled'}"


class FunctionPlan:
    """The rewritten code of one Python function, with the regions and call sites in it.

    The code is written again when a region or a call site drops out, so that those cost nothing.
    """

    def __init__(self, plans: PlanTable, code: CodeType, namespace: dict[str, Any]) -> None:
        self._plans, self._original, self._namespace = plans, code, namespace
        self.name = code.co_qualname
        self.regions: dict[Span, CompiledRegion] = {}
        self._sites: dict[Span, CallSite] = {}
        self._live: list[CompiledRegion | CallSite] = []
        self.code: CodeType | None = None
        """The rewritten code, or None while that is out of date."""
        self.is_whole_refused = self._is_caught = False
        self._handled: set[int] = set()

    def expect_handler(self) -> None:
        """Note that the function is called from a `try` or a `with`, as is all that it calls."""
        if not self._is_caught:
            self._is_caught = True
            parts: list[CompiledRegion | CallSite] = [*self.regions.values(), *self._sites.values()]
            for part in parts:
                part.expect_handler()

    def invalidate(self, error: Exception | None = None) -> None:
        self._plans.learn(error)
        self.code = None

    def current_code(self) -> CodeType:
        if (code := self.code) is None:
            code = self.code = self._write()
        return code

    def may_compile(self, seen: frozenset[FunctionPlan] = frozenset()) -> bool:
        """Whether anything that has run is compiled or may yet be, here or in what it calls."""
        if any(x.has_run and x.state is not RegionState.PYTHON for x in self.regions.values()):
            return True
        callees = {site.plan for site in self._sites.values() if site.is_live} - seen - {self}
        return any(plan and plan.may_compile(seen | {self}) for plan in callees)

    def _write(self) -> CodeType:
        original, self._live = self._original, []
        if (source := rewritable_source(original, self._namespace)) is None:
            return original
        self._source, tree = source, source.tree
        if isinstance(tree, ast.Lambda):
            tree = self._as_definition(tree)
        builder, barriers = Builder(None), self._plans.barriers.get(original.co_filename, set())
        free, self._handled = set(original.co_freevars), handled_lines(tree)
        is_method = "." in self.name.rpartition("<locals>.")[2] and original.co_argcount > 0
        name = f"{original.co_varnames[0]}.{original.co_name}" if is_method else original.co_name
        partition = Partitioner(tree, free, builder, self._region, self._site, barriers, name)
        tree.body = partition.body() or tree.body
        if not self._live:
            return original
        code = sources.compile_like(original, source._replace(tree=tree))
        return finished(code, builder, original.co_name, original.co_qualname)

    @staticmethod
    def _as_definition(function: ast.Lambda) -> ast.FunctionDef:
        definition: Any = sources.parse("def _(): pass").body[0]
        definition.args, definition.name = function.args, sources.OWN_NAME
        definition.body = [ast.copy_location(ast.Return(function.body), function.body)]
        return ast.copy_location(definition, function)  # type: ignore[no-any-return]

    def _region(self, offered: RegionSource) -> CompiledRegion | None:
        if offered.is_whole and self.is_whole_refused:
            return None
        key = (*offered.span[:3], None) if offered.is_whole else offered.span
        if key not in self.regions:
            compile = self._plans.compile
            self.regions[key] = CompiledRegion(
                offered, self._namespace, self._code_of, compile, self.invalidate
            )
        if (region := self.regions[key]).state is RegionState.PYTHON:
            return None
        if self._is_caught or (offered.span[0] in self._handled and not offered.is_whole):
            region.expect_handler()
        self._live.append(region)
        return region

    def _code_of(self, offered: RegionSource) -> CodeType:
        source = FunctionSource(offered.definition(), self._source.owner)
        code = sources.compile_like(self._original, source, [*offered.inputs, *offered.shared])
        code = code.replace(co_name=self._original.co_name, co_qualname=self.name)
        sources.give_source(code, source)
        return code

    def _site(self, span: Span, function: ast.expr) -> CallSite | None:
        if span not in self._sites and not self._is_library_function(function):
            self._sites[span] = CallSite(self._plans, self.invalidate)
        if (site := self._sites.get(span)) is None or not site.is_live:
            return None
        if self._is_caught or span[0] in self._handled:
            site.expect_handler()
        self._live.append(site)
        return site

    def _is_library_function(self, function: ast.expr) -> bool:
        """Whether a callee is plainly a builtin, or a function of a library's module."""
        while isinstance(function, ast.Attribute) and isinstance(function.value, ast.Attribute):
            function = function.value
        if isinstance(function, ast.Name):
            return function.id not in self._namespace and hasattr(builtins, function.id)
        owner = self._namespace.get(getattr(getattr(function, "value", None), "id", ""))
        return isinstance(owner, ModuleType) and not is_users(owner.__name__)


class CallSite:
    """Swaps a function of the user's for one that has the code of its plan.

    The site drops out once that has led to nothing compiled, unless it `is_lasting`.
    """

    def __init__(
        self, plans: PlanTable, report: Callable[[], None], *, is_lasting: bool = False
    ) -> None:
        self._plans, self._report, self._is_lasting = plans, report, is_lasting
        self.plan: FunctionPlan | None = None
        self.is_live, self._calls = True, 0
        self._is_caught = False
        self._latest: tuple[Any, ...] = (None,) * 5

    def expect_handler(self) -> None:
        self._is_caught = True
        if self.plan:
            self.plan.expect_handler()

    def callee(self, function: Any) -> Any:
        """What to call in the place of a function."""
        if not self.is_live:
            return function
        self._calls += 1
        plan, plans = self.plan, self._plans
        if function is plans.decorated and function is not None:
            function, self._is_lasting = plans.fn, True
        if plan and not (self._calls % _TRIAL_CALLS or self._is_lasting or plan.may_compile()):
            return self._drop(function)
        original, namespace, code, _, _ = latest = self._latest
        is_known = type(function) is FunctionType and function.__code__ is original
        if is_known and function.__globals__ is namespace and plan and plan.code is code:
            return _with_code(function, *latest[2:])
        return self._swapped(function)

    def _swapped(self, function: Any) -> Any:
        kind = type(function)
        if kind is MethodType and is_users_function(function.__func__):
            return MethodType(self.callee(function.__func__), function.__self__)
        if kind is functools.partial and is_users_function(function.func):
            return functools.partial(
                self.callee(function.func), *function.args, **function.keywords
            )
        if not isinstance(function, type) and is_users_function(
            method := inspect.getattr_static(kind, "__call__", None)
        ):
            return MethodType(self.callee(method), function)
        if not is_users_function(function):
            return self._drop(function)
        self.plan = self._plans.of(function)
        if self._is_caught:
            self.plan.expect_handler()
        original, namespace, code = (
            function.__code__,
            function.__globals__,
            self.plan.current_code(),
        )
        if code is original:
            return self._drop(function)
        order = [original.co_freevars.index(name) for name in code.co_freevars]
        # Cells and defaults are not kept, since they would keep a callback's objects alive.
        bare = None if order else FunctionType(code, namespace)
        self._latest = original, namespace, code, order, bare
        return _with_code(function, code, order, bare)

    def _drop(self, function: Any) -> Any:
        self.is_live, self._latest = False, (None,) * 5
        self._report()
        return function


def _with_code(function: Any, code: CodeType, order: list[int], bare: FunctionType | None) -> Any:
    """A copy of a function with other code. `bare` is one that has no cells and no defaults."""
    if bare and not function.__defaults__ and not function.__kwdefaults__:
        return bare
    closure = tuple([function.__closure__[position] for position in order])
    copied = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    copied.__kwdefaults__ = function.__kwdefaults__
    return copied
