"""Builds a Python function from lines of source, for code that runs in every call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from types import FunctionType
from typing import Any


class PythonWriter:
    """The body of a function being written, and the globals that it refers to."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"__name__": __name__}
        self._lines: list[str] = []
        self._names: dict[int, str] = {}
        self._indent = "    "

    def name(self, value: Any) -> str:
        """The name of a global that holds an object."""
        name = self._names.setdefault(id(value), f"_to_{len(self._names)}")
        self.namespace[name] = value
        return name

    def add(self, line: str) -> None:
        self._lines.append(self._indent + line)

    def require(self, condition: str) -> None:
        """Make the function return NotImplemented unless a condition holds."""
        self.add(f"if not ({condition}): return NotImplemented")

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.add(header)
        outer, count = self._indent, len(self._lines)
        self._indent += "    "
        yield
        if len(self._lines) == count:
            self.add("pass")
        self._indent = outer

    def define(self, parameters: str) -> FunctionType:
        text = "\n".join([f"def generated({parameters}):", *self._lines])
        # The file name marks these frames as the library's, for errors that name the user's line.
        exec(compile(text, f"{__file__}:generated", "exec"), self.namespace)
        function: FunctionType = self.namespace.pop("generated")
        return function


def commas(expressions: Iterable[str]) -> str:
    """Each expression with a comma after it, so that even one makes a tuple."""
    return "".join(f"{each}, " for each in expressions)
