"""Which names a piece of syntax reads and binds, and how control can leave it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.While)
EXITS = (ast.Break, ast.Continue, ast.Return)


def in_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in one function. Inner functions and classes are not entered."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            pending += ast.iter_child_nodes(node)


def bound(roots: Iterable[ast.AST]) -> set[str]:
    """The names that are assigned or deleted."""
    names = set()
    for node in in_scope(roots):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.MatchMapping(rest=str(name)):
                names.add(name)
            case ast.alias(name, alias):
                names.add(alias or name.partition(".")[0])
            case _ if isinstance(defined := getattr(node, "name", None), str):
                names.add(defined)
    return names


def declared_bindings(roots: Iterable[ast.AST]) -> set[str]:
    """The names that are bound by no ordinary target, but by `def`, `import`, `:=` or the like."""
    names = set()
    for node in in_scope(roots):
        if isinstance(node, ast.NamedExpr):
            names.add(node.target.id)
        elif isinstance(node, ast.ExceptHandler):
            names.add(node.name or "")
        elif isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.alias, ast.pattern)):
            names |= bound([node])
    return names


def loop_depth(nodes: Iterable[ast.AST]) -> int:
    depths = (
        isinstance(node, LOOPS) + loop_depth(ast.iter_child_nodes(node))
        for node in nodes
        if not isinstance(node, ast.expr)
    )
    return max(depths, default=0)


def updated(roots: Iterable[ast.AST]) -> set[str]:
    """The names that are assigned the result of arithmetic on themselves."""
    found = set()
    for node in in_scope(roots):
        match node:
            case ast.AugAssign(ast.Name(name)):
                found.add(name)
            case ast.Assign([ast.Name(name)], ast.BinOp() as value) if name in read(value):
                found.add(name)
    return found


def declared(roots: Iterable[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in in_scope(roots) if isinstance(node, kind) for name in node.names}


def parameters(arguments: ast.arguments) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)]


def read(node: ast.AST) -> set[str]:
    """The names from the scope around it whose values a node may need, now or later."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    if isinstance(node, ast.Nonlocal):
        return set(node.names)
    names = set().union(*map(read, ast.iter_child_nodes(node)))
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    elif isinstance(node, COMPREHENSIONS):
        names -= bound(each.target for each in node.generators)
        names |= read(node.generators[0].iter)
    elif isinstance(node, FUNCTIONS):
        body = node.body if isinstance(node.body, list) else [node.body]
        names -= bound(body).union(parameters(node.args)) - declared(body, ast.Nonlocal)
        names = names.union(*map(read, [node.args, *getattr(node, "decorator_list", ())]))
    return names


def exits(statements: Iterable[ast.AST]) -> set[type[ast.stmt]]:
    """The kinds of `break`, `continue` and `return` that lead out of some statements."""
    found: set[type[ast.stmt]] = set()
    for node in statements:
        if isinstance(node, EXITS):
            found.add(type(node))
        elif isinstance(node, LOOPS):
            found |= exits(node.body) & {ast.Return} | exits(node.orelse)
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
            found |= exits(ast.iter_child_nodes(node))
    return found


def always_exits(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return always_exits(last.body) and always_exits(last.orelse)
    return isinstance(last, EXITS)


def contains(roots: Iterable[ast.AST], *kinds: type[ast.AST]) -> bool:
    return any(isinstance(node, kinds) for node in in_scope(roots))


def suspends(roots: Iterable[ast.AST]) -> bool:
    return contains(roots, ast.Yield, ast.YieldFrom, ast.Await)
