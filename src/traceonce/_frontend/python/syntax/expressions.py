"""Rewrites expressions: loads, calls, conditions and comprehensions go through hooks."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._frontend.python.syntax import names
from traceonce._frontend.python.syntax.building import Builder, at, load, signature, thunk

_CONSUMERS = {"sum", "min", "max", "any", "all", "list", "tuple", "sorted", "fsum", "prod"}
_CONSUMERS |= {"next"}
"""Functions that use up a generator expression at once, so that it can run as a loop."""
_COMBINERS = {"zip", "enumerate", "reversed", "ndindex", "ndenumerate"}
_COMBINERS |= {"product", "count", "pairwise", "combinations"}
_ORDERS: dict[type[ast.cmpop], Any] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Expressions(ast.NodeTransformer):
    """`variables` are the names that are not global. `instance` is what `super()` refers to."""

    def __init__(self, builder: Builder, variables: set[str], instance: str | None) -> None:
        self.builder, self.hook = builder, builder.hook
        self.variables, self.instance = variables, instance
        self._is_message = False

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_hooked = isinstance(node.ctx, ast.Load) and node.id in self.variables
        return self.hook("value", node, node) if is_hooked else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        owner = self.visit(node.value)
        if isinstance(node.ctx, ast.Load) and not node.attr.startswith("__"):
            found = self.hook("attribute", node, owner, ast.Constant(node.attr))
            return self.hook("value", node, found)
        node.value = owner
        return self.hook("value", node, node) if isinstance(node.ctx, ast.Load) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        node.value = self.hook("indexed", node, self.visit(node.value))
        node.slice = self.visit(node.slice)
        is_load = isinstance(node.ctx, ast.Load)
        return self.hook("value", node, self._made(node)) if is_load else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return self.hook("value", node, self._made(self._call(node)))

    def _made(self, node: ast.expr) -> ast.expr:
        # In a list of its own, a value's reference count tells whether it is new.
        return self.hook("made", node, ast.List([node], ast.Load()))

    def _call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("super"), [], []) if self.instance:
                node.args = [at(node, load("__class__")), at(node, load(self.instance))]
                return node
            case ast.Call(ast.Attribute(ast.Constant(str()), "format")):
                return self._text(self.generic_visit(node))
            case ast.Call(
                ast.Name(name) | ast.Attribute(_, name), [ast.GeneratorExp() as items, *_]
            ):
                if name in _CONSUMERS and _can_be_loop(items):
                    others = map(self.visit, node.args[1:])
                    call = self.hook("consume", node, self.visit(node.func), *self._loop(items))
                    call.args += others
                    call.keywords = list(map(self.visit, node.keywords))
                    return call
        node.func = self.hook("callee", node, self.visit(node.func))
        node.args = list(map(self._passed, node.args))
        for keyword in node.keywords:
            keyword.value = (self._passed if keyword.arg else self.visit)(keyword.value)
        return node

    def iterable(self, node: ast.expr) -> ast.expr:
        """What a loop goes over. Here `zip` and its kin need not make iterators."""
        if not isinstance(node, ast.Call):
            return self.visit(node)  # type: ignore[no-any-return]
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name not in _COMBINERS:
            return self.visit(node)  # type: ignore[no-any-return]
        node.func = self.hook("looped", node, self.visit(node.func))
        node.args = list(map(self.iterable, node.args))
        node.keywords = list(map(self.visit, node.keywords))
        return node

    def optional(self, node: ast.expr) -> ast.expr:
        """An expression whose value is only passed on or tested, so may be None in some runs."""
        if isinstance(node, ast.Tuple):
            node.elts = list(map(self.optional, node.elts))
            return node
        return self._passed(node)

    def unpacked(self, target: ast.expr, value: ast.expr) -> ast.expr:
        """The value for an assignment, whose target may take it apart to some depth."""
        depth = _depth(target)
        return self.hook("unpacked", value, value, ast.Constant(depth)) if depth else value

    def _passed(self, node: ast.expr) -> ast.expr:
        visited: ast.expr = self.visit(node)
        match visited:
            case ast.Call(ast.Attribute(ast.Constant(), "value") as hook) if visited is not node:
                hook.attr = "optional"
        return visited

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and _can_be_delayed(*node.values[1:]):
            hook = "all_hold" if isinstance(node.op, ast.And) else "any_holds"
            return self._short_circuit(hook, node, self.condition)
        return self.optional(node)

    def _short_circuit(
        self, hook: str, node: ast.BoolOp, convert: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        first, *others = map(convert, node.values)
        return self.hook(hook, node, first, *map(thunk, others))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not _can_be_delayed(*node.values[1:]):
            return self.generic_visit(node)
        hook = "and_" if isinstance(node.op, ast.And) else "or_"
        return self.hook("value", node, self._short_circuit(hook, node, self.optional))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not _can_be_delayed(node.body, node.orelse):
            return self.generic_visit(node)
        ways = (thunk(self.optional(each)) for each in (node.body, node.orelse))
        return self.hook("value", node, self.hook("select", node, self.condition(node.test), *ways))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.hook("not_", node, self.condition(node.operand))
        node.operand = self._operand(node.operand)
        return node if isinstance(node.operand, ast.Constant) else self._made(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        match node:
            case ast.BinOp(ast.Constant(str()), ast.Mod()):
                return self._text(self.hook("percent", node, node.left, self.visit(node.right)))
            case ast.BinOp(ast.List() as items, ast.Mult(), count):
                return self.hook("repeated", node, self.visit(items), self.visit(count))
        node.left, node.right = self._operand(node.left), self._operand(node.right)
        return self._made(node)

    def _operand(self, node: ast.expr) -> ast.expr:
        """No write can reach a value that goes straight into more arithmetic."""
        visited: ast.expr = self.visit(node)
        match visited:
            case ast.Call(ast.Attribute(ast.Constant(), "made"), [ast.List([inner])]):
                return inner
        return visited

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [right]):
                same = self.hook("is_", node, self.optional(left), self.optional(right))
                return same if isinstance(op, ast.Is) else self.hook("not_", node, same)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                found = self.hook("contains", node, self._passed(left), self.visit(right))
                return found if isinstance(op, ast.In) else self.hook("not_", node, found)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [right]):
                hook = "equal" if isinstance(op, ast.Eq) else "unequal"
                convert = self._passed if _is_none(right) else self.visit
                return self._made(self.hook(hook, node, convert(left), self.visit(right)))
            case ast.Compare(left, [op], [right]) if ast.Tuple in (type(left), type(right)):
                compare = self.builder.constant(_ORDERS[type(op)])
                return self.hook("ordered", node, compare, self.visit(left), self.visit(right))
            case ast.Compare(left, [_, _, *_], others) if _can_be_delayed(*others):
                first, second = self.builder.name("left"), self.builder.name("right")
                links = [self.visit(left)]
                for op, other in zip(node.ops, others, strict=True):
                    test = self.visit(at(node, ast.Compare(load(first), [op], [load(second)])))
                    links += [thunk(test, first, second), thunk(self.visit(other))]
                return self.hook("chain", node, *links)
        self.generic_visit(node)
        return self._made(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return self._text(node)

    def _text(self, node: Any) -> ast.expr:
        if not _can_be_delayed(node):
            return node  # type: ignore[no-any-return]
        return self.hook("message" if self._is_message else "words", node, thunk(node))

    @contextlib.contextmanager
    def messages(self, is_message: bool) -> Iterator[None]:
        """Meanwhile, formatted text is taken to be meant for people and not for the program."""
        outer, self._is_message = self._is_message, is_message
        try:
            yield
        finally:
            self._is_message = outer

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        self.generic_visit(node.args)
        with self._binding(set(names.parameters(node.args))):
            node.body = self.optional(node.body)
        return node

    @contextlib.contextmanager
    def _binding(self, variables: set[str]) -> Iterator[None]:
        outer = self.variables
        self.variables = outer | variables
        try:
            yield
        finally:
            self.variables = outer

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _can_be_loop(node):
            return self._comprehension(node)
        return self.hook("value", node, self.hook("collect", node, *self._loop(node)))

    def _comprehension(self, node: Any) -> ast.AST:
        with self._binding(names.bound(each.target for each in node.generators)):
            return self.generic_visit(node)

    visit_GeneratorExp = visit_SetComp = visit_DictComp = _comprehension

    def _loop(self, node: ast.ListComp | ast.GeneratorExp) -> list[ast.expr]:
        """The first iterable, and a function of `emit` and one of its items."""
        emit, item = self.builder.name("emit"), self.builder.name("item")
        outermost = self.iterable(node.generators[0].iter)
        with self._binding(names.bound(each.target for each in node.generators)):
            work: ast.expr = ast.Call(load(emit), [self.visit(node.elt)], [])
            for clause in reversed(node.generators):
                for test in reversed(clause.ifs):
                    work = self.hook("if_", node, self.condition(test), thunk(work))
                # Only a comprehension can unpack a target inside an expression.
                given = self.unpacked(clause.target, at(node, load(item)))
                once = ast.comprehension(clause.target, ast.List([given], ast.Load()), [], 0)
                work = ast.Subscript(ast.ListComp(work, [once]), ast.Constant(0), ast.Load())
                if clause is not node.generators[0]:
                    inner = self.iterable(clause.iter)
                    work = self.hook("each", node, load(emit), inner, thunk(work, item))
        return [outermost, ast.Lambda(signature(emit, item), work)]


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _depth(target: ast.expr) -> int:
    is_nest = isinstance(target, ast.Tuple | ast.List)
    return 1 + max(map(_depth, vars(target)["elts"]), default=0) if is_nest else 0


def _can_be_delayed(*nodes: ast.expr) -> bool:
    """Whether expressions would mean the same inside a lambda."""
    return not names.contains(nodes, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


def _can_be_loop(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Functions made in a comprehension share its variables, which each round here has anew."""
    targets = names.bound(each.target for each in node.generators)
    closures = (each for each in names.in_scope([node.elt]) if isinstance(each, ast.Lambda))
    if any(targets & names.read(each) for each in closures):
        return False
    return _can_be_delayed(node) and not any(each.is_async for each in node.generators)
