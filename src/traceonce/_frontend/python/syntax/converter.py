"""Converts a function's code once, and makes functions that share the original's variables."""

from __future__ import annotations

import ast
import inspect
from types import CodeType, FunctionType
from typing import Any

from traceonce._frontend.python.syntax.builder import PREFIX, Builder
from traceonce._frontend.python.syntax.sources import FunctionSource, compile_like, source_of
from traceonce._frontend.python.syntax.statements import Unconvertible, convert_definition

_MAX_CODES = 4096
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEE_THE_FRAME = frozenset({"locals", "eval", "exec", "_getframe", "currentframe"})


class SourceConverter:
    """Converts functions, and caches their code. That code calls the members of `hooks`."""

    def __init__(self, hooks: object) -> None:
        self._hooks = hooks
        self._codes: dict[tuple[CodeType, str], CodeType | None] = {}

    def __call__(self, function: FunctionType) -> FunctionType:
        """The converted function, or the function itself if it is converted or cannot be."""
        original = function.__code__
        if self.has_made(original):
            return function
        key = (original, original.co_filename)  # Code from different files can compare equal.
        if (code := self._codes.get(key, original)) is original:
            if len(self._codes) >= _MAX_CODES:
                self._codes.clear()
            code = self._codes[key] = self._convert(original, function.__globals__)
        if code is None:
            return function
        cells = cells_of(function)
        closure = tuple(cells[name] for name in code.co_freevars)
        clone = FunctionType(code, function.__globals__, None, function.__defaults__, closure)
        clone.__kwdefaults__, clone.__dict__ = function.__kwdefaults__, function.__dict__
        return clone

    def has_made(self, code: CodeType) -> bool:
        """Whether code is the result of this converter."""
        return any(each is self._hooks for each in code.co_consts)

    def _convert(self, code: CodeType, namespace: dict[str, Any]) -> CodeType | None:
        if (source := rewritable_source(code, namespace)) is None:
            return None
        builder = Builder(self._hooks, source.owner)
        try:
            convert_definition(source.tree, builder, set(code.co_freevars))
        except Unconvertible:
            return None
        return finished(compile_like(code, source), builder, code.co_name, code.co_qualname)


def cells_of(function: FunctionType) -> dict[str, Any]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def rewritable_source(code: CodeType, namespace: dict[str, Any]) -> FunctionSource | None:
    """The source of some code. None without one, for a coroutine, or if it inspects its frame."""
    if code.co_flags & _ASYNC or (source := source_of(code, namespace)) is None:
        return None
    used = {getattr(node, "id", getattr(node, "attr", None)) for node in ast.walk(source.tree)}
    return source if _SEE_THE_FRAME.isdisjoint(used) else None


def finished(code: CodeType, builder: Builder, name: str, qualified: str) -> CodeType:
    """Put in the real constants. In a traceback, a block goes by its function's name."""

    def finish(constant: Any) -> Any:
        if not isinstance(constant, CodeType):
            return builder.objects.get(constant, constant) if type(constant) is str else constant
        if constant.co_name.startswith(PREFIX):
            return finished(constant, builder, name, qualified)
        own = constant.co_name
        return finished(constant, builder, own, f"{qualified}.<locals>.{own}")

    constants = tuple(map(finish, code.co_consts))
    return code.replace(co_consts=constants, co_name=name, co_qualname=qualified)
