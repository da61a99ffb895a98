"""Small constructors for the syntax that conversion adds."""

from __future__ import annotations

import ast
from typing import Any, TypeVar

N = TypeVar("N", bound=ast.AST)

PREFIX = "<to>"
"""Starts every added name, so that none can clash with the user's."""


class Builder:
    """Makes fresh names, constants and calls of hooks for one function. `owner` is its class.

    Objects enter the tree as placeholders, which are replaced once it has been compiled.
    """

    def __init__(self, hooks: object, owner: str | None = None) -> None:
        self._owner = (owner or "").lstrip("_")
        self.objects: dict[str, Any] = {}
        self._count = 0
        self._hooks = self.constant(hooks).value

    def name(self, role: str) -> str:
        self._count += 1
        return f"{PREFIX}{role}{self._count}"

    def constant(self, value: object) -> ast.Constant:
        self.objects[placeholder := self.name("\0")] = value
        return ast.Constant(placeholder)

    def mangled(self, name: str) -> ast.Constant:
        """A name as Python looks it up, which for a private one includes the class around it."""
        is_private = self._owner and name.startswith("__") and not name.endswith("__")
        return ast.Constant(f"_{self._owner}{name}" if is_private else name)

    def member(self, name: str) -> ast.expr:
        return ast.Attribute(ast.Constant(self._hooks), name, ast.Load())

    def hook(self, name: str, origin: ast.AST, *args: ast.expr) -> ast.Call:
        return at(origin, ast.Call(self.member(name), list(args), []))


def at(origin: Any, node: N) -> N:
    """Credit a new node, and the new nodes in it, to the first line of `origin`."""
    is_one_line = origin.lineno == origin.end_lineno
    place = {
        "lineno": origin.lineno,
        "end_lineno": origin.lineno,
        "col_offset": origin.col_offset,
        "end_col_offset": origin.end_col_offset if is_one_line else origin.col_offset,
    }
    pending: list[ast.AST] = [node]
    while pending:
        if not hasattr(each := pending.pop(), "lineno"):
            if each._attributes:
                vars(each).update(place)
            pending += ast.iter_child_nodes(each)
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def signature(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def thunk(body: ast.expr, *names: str) -> ast.Lambda:
    return ast.Lambda(signature(*names), body)
