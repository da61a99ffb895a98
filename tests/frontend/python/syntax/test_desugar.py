"""Statements and the plainer ones that they become. Added names are shown with an underscore."""

import ast
import re
import textwrap

import pytest

from traceonce._frontend.python.syntax import desugar
from traceonce._frontend.python.syntax.builder import PREFIX, Builder

REWRITTEN = {
    "a conditional expression": ("f() if a else g()", "if a: f()\nelse: g()"),
    "and": ("a and b and f()", "if a and b: f()"),
    "or": ("a or f()", "if not a: f()"),
    "what follows an exit": ("if a: return\nf()", "if a: return\nelse: f()"),
    "what follows an exit in else": (
        "while a:\n if b: f()\n else: break\n g()",
        "while a:\n if b: f(); g()\n else: break",
    ),
    "a match on constants": (
        "match a:\n case 1 | 2: f()\n case None if b: g()\n case other: h()",
        """
        _subject = a
        if _subject == 1 or _subject == 2: f()
        elif _subject is None and b: g()
        else: other = _subject; h()
        """,
    ),
    "a match on a tuple": (
        "match a, b:\n case 1, _: f()",
        "_subject = a; _subject = b\nif _subject == 1 and True: f()",
    ),
    "a return of a growing list": (
        "for a in b:\n seen.append(a)\n if a: return seen",
        """
        _returned = 0
        for a in b:
            seen.append(a)
            if a: _returned = 1; break
        if _returned == 1: return seen
        """,
    ),
    "the only way out of an endless loop": (
        "while True:\n seen.append(a)\n if a: return seen",
        """
        _returned = 0
        while True:
            seen.append(a)
            if a: _returned = 1; break
        return seen
        """,
    ),
    "a return from an inner loop": (
        "for a in b:\n for c in a:\n  if c: return seen\n seen.append(a)",
        """
        _returned = 0
        for a in b:
            for c in a:
                if c: _returned = 1; break
            if _returned != 0: break
            else: seen.append(a)
        if _returned == 1: return seen
        """,
    ),
}
KEPT = {
    "a value that is used": "c = a or f()",
    "an if that may go on either way": "if a: f()\ng()",
    "a match on a class": "match a:\n case int(): f()",
    "a match that unpacks": "match a:\n case [b, c]: f()",
    "a return of something else": "for a in b:\n seen.append(a)\n if a: return a",
    "a return inside with": "for a in b:\n seen.append(a)\n with a: return seen",
    "an inner function": "def g(): a or f()",
}
CASES = REWRITTEN | {name: (source, source) for name, source in KEPT.items()}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_simplify(source, expected):
    desugar.simplify(tree := ast.parse(source), Builder(None))
    found = re.sub(rf"{PREFIX}([a-z]+)\d+", r"_\1", ast.unparse(tree))
    assert found == ast.unparse(ast.parse(textwrap.dedent(expected)))
