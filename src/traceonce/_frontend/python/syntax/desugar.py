"""Rewrites statements into plainer ones with the same meaning, before any is converted."""

from __future__ import annotations

import ast

from traceonce._frontend.python.syntax import names, returns
from traceonce._frontend.python.syntax.builder import Builder, assign, at, load


def simplify(parent: ast.AST, builder: Builder) -> None:
    """Desugar the statements under a node, in place. Inner functions are left for their turn."""
    for field in ("body", "orelse", "finalbody"):
        if block := getattr(parent, field, []):
            block[:] = [new for node in block for new in _plainer(node, builder)]
            _nest_the_rest(block)
    for child in ast.iter_child_nodes(parent):
        if not isinstance(child, (ast.expr, *names.FUNCTIONS, ast.ClassDef)):
            simplify(child, builder)


def _nest_the_rest(block: list[ast.stmt]) -> None:
    """Move what follows `if c: return` and the like into the other branch, to save a test."""
    for position, node in enumerate(block):
        if isinstance(node, ast.If):
            ways = [way for way in (node.body, node.orelse) if not names.always_exits(way)]
            if len(ways) == 1:
                ways[0] += block[position + 1 :]
                del block[position + 1 :]


def _plainer(node: ast.stmt, builder: Builder) -> list[ast.stmt]:
    match node:
        # These two have no use for their values, which might differ in kind by the branch.
        case ast.Expr(ast.IfExp(test, body, orelse)):
            return [at(node, ast.If(test, [ast.Expr(body)], [ast.Expr(orelse)]))]
        case ast.Expr(ast.BoolOp(op, [*first, last])):
            test = first[0] if len(first) == 1 else ast.BoolOp(op, first)
            test = test if isinstance(op, ast.And) else ast.UnaryOp(ast.Not(), test)
            return [at(node, ast.If(test, [ast.Expr(last)], []))]
        case ast.For() | ast.While():
            return returns.sink_returns(node, builder)
        case ast.Match():
            return _match_as_ifs(node, builder) or [node]
    return [node]


def _match_as_ifs(node: ast.Match, builder: Builder) -> list[ast.stmt] | None:
    """A `match` as `if` statements, if its patterns are constants, names or tuples of constants."""
    is_tuple = isinstance(node.subject, ast.Tuple) and not names.contains(
        [node.subject], ast.Starred
    )
    parts: list[ast.expr] = vars(node.subject)["elts"] if is_tuple else [node.subject]
    held = [builder.name("subject") for _ in parts]
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        before: list[ast.stmt] = []
        match case.pattern:
            case ast.MatchAs(None, None):
                tests: list[ast.expr | None] = []
            case ast.MatchAs(None, str(name)) if not is_tuple:
                tests, before = [], [assign(name, load(held[0]))]
            case ast.MatchSequence(patterns) if is_tuple and len(patterns) == len(held):
                tests = list(map(_test, patterns, held))
            case pattern if not is_tuple:
                tests = [_test(pattern, held[0])]
            case _:
                return None
        if None in tests:
            return None
        conditions = [each for each in (*tests, case.guard) if each]
        test = ast.BoolOp(ast.And(), conditions) if conditions[1:] else next(iter(conditions), None)
        chain = [*before, *([ast.If(test, case.body, chain)] if test else case.body)]
        chain = [at(case.pattern, each) for each in chain]
    return [*(at(node, assign(*pair)) for pair in zip(held, parts, strict=True)), *chain]


def _test(pattern: ast.pattern, name: str) -> ast.expr | None:
    match pattern:
        case ast.MatchValue(value):
            return ast.Compare(load(name), [ast.Eq()], [value])
        case ast.MatchSingleton(constant):
            return ast.Compare(load(name), [ast.Is()], [ast.Constant(constant)])
        case ast.MatchAs(None, None):
            return ast.Constant(True)
        case ast.MatchOr(patterns):
            tests = [test for each in patterns if (test := _test(each, name))]
            return ast.BoolOp(ast.Or(), tests) if len(tests) == len(patterns) else None
    return None
