"""Finding the syntax tree that a code object was compiled from."""

import ast
import linecache

import pytest
from support.scripts import run

from traceonce._frontend.python.syntax.sources import compile_like, source_of

SCRIPTS = {
    "a function": ("def f(x): return x + 1", "return x + 1"),
    "the later of two": ("def f(x): return 1\ndef f(x): return 2", "return 2"),
    "under decorators": ("same = lambda f: f\n@same\n@same\ndef f(x): return x", "return x"),
    "a closure": ("def make(k):\n def f(x): return x * k\n return f\nf = make(2)", "return x * k"),
    "a private name": (
        "class A:\n __k = 3\n def f(x): return A.__k\nf = A.f",
        "return A.__k",
    ),
    "beside an import": ("import math\ndef f(x): return math.sqrt(x)", "return math.sqrt(x)"),
    "lazy annotations": (
        "from __future__ import annotations\ndef f(x: A) -> B:\n def g(y: C): pass\n return x",
        "return x",
    ),
    "the first lambda of a line": ("f, g = lambda x: x + 1, lambda x: x + 2", "x + 1"),
    "the second lambda of a line": ("g, f = lambda x: x + 1, lambda x: x + 2", "x + 2"),
    "a lambda in a lambda": ("f = (lambda y: lambda x: x + y)(1)", "x + y"),
}


def source_of_f(script):
    return source_of(script["f"].__code__, script)


@pytest.mark.parametrize(("text", "last"), SCRIPTS.values(), ids=SCRIPTS)
def test_the_source_is_found_and_compiles_to_the_same_function(text, last):
    script = run(text, {})
    source, f = source_of_f(script), script["f"]
    body = source.tree.body
    assert ast.unparse(body[-1] if isinstance(body, list) else body) == last
    again = type(f)(compile_like(f.__code__, source), script, closure=f.__closure__)
    assert again(4) == f(4)


def test_code_without_source():
    assert source_of_f(run("def f(x): return x", {}, has_source=False)) is None


@pytest.mark.parametrize(
    "edited",
    [
        "def f(x): return x + 2",
        "def f(x): return x - 1",
        "def g(x): return x + 1",
        "\ndef f(x): return x + 1",
        "def f(x): return x +",
    ],
)
def test_a_source_that_was_edited_is_not_used(edited):
    script = run("def f(x): return x + 1", {})
    file = script["f"].__code__.co_filename
    linecache.cache[file] = (len(edited), None, edited.splitlines(keepends=True), file)
    assert source_of_f(script) is None


def test_each_caller_gets_a_tree_of_its_own():
    script = run("def f(x): return x", {})
    source_of_f(script).tree.body.clear()
    assert source_of_f(script).tree.body


def test_lambdas_on_one_line_may_differ_in_taking_star_args():
    text = "pair = lambda x: x + 1, lambda *_: 0\n"
    linecache.cache["<pair>"] = len(text), None, [text], "<pair>"
    exec(compile(text, "<pair>", "exec"), namespace := {})
    assert all(source_of(each.__code__, namespace) for each in namespace["pair"])
