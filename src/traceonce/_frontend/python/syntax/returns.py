"""Moves a `return` out of a loop, if its value is made from a list that the loop appends to.

The size of `np.array(history)` differs between iterations, so a traced loop could not carry it. The
loop breaks instead, and the value is computed after it.
"""

from __future__ import annotations

import ast

from traceonce._frontend.python.syntax import names
from traceonce._frontend.python.syntax.builder import Builder, assign, at, load

Loop = ast.For | ast.While


def sink_returns(loop: Loop, builder: Builder) -> list[ast.stmt]:
    """Change a loop in place, and return it with the statements that go before and after it."""
    grown = {
        node.value.id
        for node in names.in_scope(loop.body)
        if isinstance(node, ast.Attribute)
        and node.attr in ("append", "extend")
        and isinstance(node.value, ast.Name)
    }
    if not grown:
        return [loop]
    is_endless = _is_always_true(loop) and ast.Break not in names.exits(loop.body)
    flag, moved = builder.name("returned"), list[ast.Return]()

    def is_set(number: int, test: ast.cmpop) -> ast.expr:
        return ast.Compare(load(flag), [test], [ast.Constant(number)])

    def rewrite(block: list[ast.stmt]) -> None:
        """`try` and `with` are not entered, since the value must be computed inside them."""
        for node in list(block):
            position, known = block.index(node), len(moved)
            if isinstance(node, ast.Return) and node.value and names.read(node.value) & grown:
                moved.append(node)
                leaving = (assign(flag, ast.Constant(len(moved))), ast.Break())
                block[position : position + 1] = [at(node, each) for each in leaving]
            elif isinstance(node, ast.If | Loop):
                rewrite(node.body)
                if isinstance(node, Loop) and len(moved) > known:
                    onward = ast.If(is_set(0, ast.NotEq()), [ast.Break()], [])
                    block.insert(position + 1, at(node, onward))
                rewrite(node.orelse)

    rewrite(loop.body)
    if not moved:
        return [loop]
    after: list[ast.stmt] = [
        at(node, ast.If(is_set(number, ast.Eq()), [node], []))
        for number, node in enumerate(moved, 1)
    ]
    if is_endless:
        after[-1] = moved[-1]
    return [at(loop, assign(flag, ast.Constant(0))), loop, *after]


def _is_always_true(loop: Loop) -> bool:
    test = loop.test if isinstance(loop, ast.While) else None
    return isinstance(test, ast.Constant) and bool(test.value)
