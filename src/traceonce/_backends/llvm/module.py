"""A module of LLVM text."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from traceonce._backends.llvm.builder import Function, Type
from traceonce._backends.llvm.target import Target

if TYPE_CHECKING:
    from traceonce._backends.cpu.stopwatch import Stopwatch


class Module:
    """Functions and data that are compiled together."""

    def __init__(self, target: Target, stopwatch: Stopwatch | None = None) -> None:
        self.target, self.stopwatch = target, stopwatch
        self._functions: dict[str, Function] = {}
        self._shared: dict[tuple[Type, str], str] = {}
        self._declarations: dict[str, str] = {}
        self._data: dict[str, str] = {}
        self.made: dict[Hashable, str] = {}
        """Names of shared functions, for those who would rather not write one twice."""
        self.has_tight_loop = False

    def function(self, name: str, returns: Type, /, **arguments: Type) -> Function:
        """Start a function that can be called from outside the module."""
        self._functions[name] = Function(self, returns, arguments)
        return self._functions[name]

    def share(self, stem: str, function: Function) -> str:
        """Add a finished private function and return its name. Equal functions are kept once."""
        key = (function.returns, function.text())
        return self._shared.setdefault(key, f"{stem}.{len(self._shared)}")

    def declare(
        self, name: str, returns: Type | str, arguments: Sequence[Type], attributes: str = ""
    ) -> None:
        if name not in self._declarations:
            self._declarations[name] = (
                f"declare {returns} @{name}({', '.join(map(str, arguments))}) {attributes}"
            )

    def data(self, name: str, definition: str) -> None:
        """Add a global, such as `data("count", "global i64 0")`."""
        self._data[name] = f"@{name} = {definition}"

    def imports(self) -> list[str]:
        """The functions that the module calls and the linker must find."""
        defined = {*self._functions, *self._shared.values()}
        return [name for name in self._declarations if name not in defined and name[:5] != "llvm."]

    def __str__(self) -> str:
        defined = {*self._functions, *self._shared.values()}
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"',
                *self._data.values(),
                *(text for name, text in self._declarations.items() if name not in defined),
                *(
                    f"define internal {returns} @{name}{text}"
                    for (returns, text), name in self._shared.items()
                ),
                *(
                    f"define {function.returns} @{name}{function.text()}"
                    for name, function in self._functions.items()
                ),
                f'attributes #0 = {{ nounwind "tune-cpu"="{self.target.cpu}" '
                f'"prefer-vector-width"="{self.target.vector_bits}" }}',
                '!0 = !{!"branch_weights", i32 1, i32 2000}',
                "!1 = !{}",
            ]
        )
