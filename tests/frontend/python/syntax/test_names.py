"""Which names a piece of syntax binds and reads, and how control can leave it."""

import ast

import pytest

from traceonce._frontend.python.syntax import names


@pytest.mark.parametrize(
    ("source", "bound", "read"),
    [
        ("a, [b, *c] = d", "a b c", "d"),
        ("a += b", "a", "a b"),
        ("a.b, c[d] = e", "", "a c d e"),
        ("del a", "a", "a"),
        ("import a.b, c as d", "a d", ""),
        ("with a as b: pass", "b", "a"),
        ("try: pass\nexcept A as b: pass", "b", "A"),
        ("match a:\n case {1: b, **c}: pass\n case [*d]: pass", "b c d", "a"),
        ("[a + b for a in c]", "", "b c"),
        ("[a for a in a]", "", "a"),
        ("[(b := a) for a in c]", "b", "c"),
        ("lambda a, b=b: a + c", "", "b c"),
        ("@a\ndef f(a):\n b = a\n return b + c", "f", "a c"),
        ("def f():\n nonlocal a\n a = 1", "f", "a"),
        ("class A(B): c = d", "A", "B d"),
    ],
)
def test_bound_and_read(source, bound, read):
    tree = ast.parse(source)
    assert (names.bound(tree.body), names.read(tree)) == (set(bound.split()), set(read.split()))


@pytest.mark.parametrize(
    ("source", "exits", "is_certain"),
    [
        ("if a: break", {ast.Break}, False),
        ("if a: continue\nelse: return", {ast.Continue, ast.Return}, True),
        ("while a: break", set(), False),
        ("while a: return", {ast.Return}, False),
        ("for a in b: continue\nelse: break", {ast.Break}, False),
        ("try: pass\nfinally: continue", {ast.Continue}, False),
        ("def f(): return", set(), False),
    ],
)
def test_exits(source, exits, is_certain):
    block = ast.parse(source).body
    assert (names.exits(block), names.always_exits(block)) == (exits, is_certain)
