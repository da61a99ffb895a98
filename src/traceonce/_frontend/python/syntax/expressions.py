"""Rewrites expressions, so that each load, store, operator and call goes through a hook."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._frontend.python.syntax import names
from traceonce._frontend.python.syntax.builder import PREFIX, Builder, at, load, signature, thunk

_CONSUMERS = {"sum", "min", "max", "any", "all", "list", "tuple", "sorted", "fsum", "prod"}
_CONSUMERS |= {"next"}
"""Functions that use up a generator expression at once, so that it can run as a loop."""
_ITERATORS = {"zip", "enumerate", "reversed", "ndindex", "ndenumerate"}
_ITERATORS |= {"product", "count", "pairwise", "combinations"}
"""Functions that may have a rule where a loop goes over their result."""
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Pow: "pow",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
"""The name of each operator's special method."""


class ExpressionRewriter(ast.NodeTransformer):
    """Rewrites the expressions of one function.

    `own` are the function's own variables, and `free` those of the functions around it. `instance`
    is the parameter that `super()` refers to.
    """

    def __init__(
        self, builder: Builder, own: set[str], free: set[str], instance: str | None
    ) -> None:
        self.builder, self.hook = builder, builder.hook
        self.own, self.free, self.instance = own, free, instance
        self._is_message = False

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_own = node.id in self.own
        if node.id.startswith(PREFIX) and not is_own and node.id not in self.free:
            return node
        if not isinstance(node.ctx, ast.Load):
            return node if is_own else self._stored(node)
        if node.id in self.free and not is_own:
            return self.hook("as_value", node, self.hook("load_cell", node, thunk(node)))
        name = self.builder.mangled(node.id)
        return self.hook("as_value", node, node if is_own else self.hook("load_global", node, name))

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        node.value = self.visit(node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return self._stored(node)
        found = self.hook(
            "get_attribute", node, self.visit(node.value), self.builder.mangled(node.attr)
        )
        return self.hook("as_value", node, found)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if not isinstance(node.ctx, ast.Load):
            return self._stored(node)
        found = self.hook("get_item", node, self.visit(node.value), self.visit(node.slice))
        return self.hook("as_value", node, self._made(found))

    def _stored(self, node: ast.Name | ast.Attribute | ast.Subscript) -> ast.expr:
        return at(node, ast.Subscript(*self.target(node), node.ctx))

    def target(self, node: ast.expr) -> tuple[ast.expr, ast.expr]:
        """The `AssignmentTarget` for a name, an attribute or an item, and the key to use in it."""
        match node:
            case ast.Subscript(container, key):
                return self.hook("ItemTarget", node, self.visit(container)), self.visit(key)
            case ast.Attribute(owner, name):
                return self.hook("AttributeTarget", node, self.visit(owner)), self.builder.mangled(
                    name
                )
        assert isinstance(node, ast.Name)
        is_free = node.id in self.free
        holder = ("CellTarget", node, thunk(load(node.id))) if is_free else ("GlobalTarget", node)
        return self.hook(*holder), self.builder.mangled(node.id)

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        inner = self.visit(node.value)
        node.value = self.iterated(inner) if isinstance(node.ctx, ast.Load) else inner
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.expr:
        node.value = self.iterated(self.visit(node.value))
        return node

    def iterated(self, node: ast.expr) -> ast.expr:
        """A converted expression that Python itself goes through."""
        return self.hook("read_items", node, node)

    def visit_Dict(self, node: ast.Dict) -> ast.expr:
        values = map(self.visit, node.values)
        pairs = zip(node.keys, values, strict=True)
        node.values = [
            each if key else self.hook("read_mapping", each, each) for key, each in pairs
        ]
        node.keys = [key and self._key(key) for key in node.keys]
        return node

    def visit_Set(self, node: ast.Set) -> ast.expr:
        node.elts = list(map(self._key, node.elts))
        return node

    def _key(self, node: ast.expr) -> ast.expr:
        visited: ast.expr = self.visit(node)
        is_plain = isinstance(node, ast.Constant | ast.Starred)
        return visited if is_plain else self.hook("read_key", node, visited)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        return self.hook("as_value", node, self._made(self._call(node)))

    def _made(self, node: ast.expr) -> ast.expr:
        return self.hook("trace_result", node, node)

    def _call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("super"), [], []) if self.instance:
                node.args = [at(node, load("__class__")), at(node, load(self.instance))]
                return node
            case ast.Call(ast.Attribute(ast.Constant(str()), "format")):
                node.func = self.hook("reading_arguments", node, node.func)
                return self._text(self._arguments(node))
            case ast.Call(
                ast.Name(name) | ast.Attribute(_, name), [ast.GeneratorExp() as items, *_]
            ):
                if name in _CONSUMERS and _can_be_loop(items):
                    others = map(self.visit, node.args[1:])
                    call = self.hook(
                        "consume_generator", node, self.visit(node.func), *self._loop(items)
                    )
                    call.args += others
                    call.keywords = list(map(self.visit, node.keywords))
                    return call
        node.func = self.hook("callee", node, self.visit(node.func))
        return self._arguments(node)

    def _arguments(self, node: ast.Call) -> ast.Call:
        node.args = list(map(self._passed, node.args))
        for keyword in node.keywords:
            value = keyword.value
            spread = None if keyword.arg else self.hook("read_mapping", value, self.visit(value))
            keyword.value = spread or self._passed(value)
        return node

    def iterable(self, node: ast.expr) -> ast.expr:
        """Rewrite what a loop goes over, where `zip` and the like need not make iterators."""
        if not isinstance(node, ast.Call):
            return self.visit(node)  # type: ignore[no-any-return]
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name not in _ITERATORS:
            return self.visit(node)  # type: ignore[no-any-return]
        node.func = self.hook("loop_callee", node, self.visit(node.func))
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
        return self.hook("unpack", value, value, ast.Constant(depth)) if depth else value

    def _passed(self, node: ast.expr) -> ast.expr:
        visited: ast.expr = self.visit(node)
        match visited:
            case ast.Call(ast.Attribute(ast.Constant(), "as_value") as hook) if visited is not node:
                hook.attr = "as_optional"
        return visited

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and can_be_delayed(*node.values[1:]):
            hook = "all_true" if isinstance(node.op, ast.And) else "any_true"
            return self._short_circuit(hook, node, self.condition)
        return self.optional(node)

    def _short_circuit(
        self, hook: str, node: ast.BoolOp, convert: Callable[[ast.expr], ast.expr]
    ) -> ast.expr:
        first, *others = map(convert, node.values)
        return self.hook(hook, node, first, *map(thunk, others))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not can_be_delayed(*node.values[1:]):
            node.values = [
                self.hook("truth_tested", node, self.visit(each)) for each in node.values
            ]
            return node
        hook = "and_" if isinstance(node.op, ast.And) else "or_"
        return self.hook("as_value", node, self._short_circuit(hook, node, self.optional))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not can_be_delayed(node.body, node.orelse):
            node.test = self.truth(node.test)
            node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
            return node
        ways = (thunk(self.optional(each)) for each in (node.body, node.orelse))
        return self.hook(
            "as_value", node, self.hook("select", node, self.condition(node.test), *ways)
        )

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if isinstance(node.op, ast.Not):
            return self.hook("not_", node, self.condition(node.operand))
        if isinstance(node.operand, ast.Constant):
            return node
        return self._operation("unary", node, node.op, self._operand(node.operand))

    def _operation(self, hook: str, node: ast.expr, op: ast.AST, *operands: ast.expr) -> ast.expr:
        return self._made(self.hook(hook, node, ast.Constant(OPERATORS[type(op)]), *operands))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        match node:
            case ast.BinOp(ast.Constant(str()), ast.Mod()):
                return self._text(
                    self.hook("percent_format", node, node.left, self.visit(node.right))
                )
            case ast.BinOp(ast.List() as items, ast.Mult(), count):
                return self.hook("repeat_list", node, self.visit(items), self.visit(count))
        operands = self._operand(node.left), self._operand(node.right)
        return self._operation("binary", node, node.op, *operands)

    def _operand(self, node: ast.expr) -> ast.expr:
        """Rewrite an operand. Its array need not be traced, since no write can reach it."""
        visited: ast.expr = self.visit(node)
        match visited:
            case ast.Call(ast.Attribute(ast.Constant(), "trace_result"), [inner]):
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
            case ast.Compare(left, [op], [right]):
                return self._operation("ordered", node, op, self.visit(left), self.visit(right))
            case ast.Compare(left, [_, _, *_], others) if can_be_delayed(*others):
                first, second = self.builder.name("left"), self.builder.name("right")
                links = [self.visit(left)]
                for op, other in zip(node.ops, others, strict=True):
                    test = self.visit(at(node, ast.Compare(load(first), [op], [load(second)])))
                    links += [thunk(test, first, second), thunk(self.visit(other))]
                return self.hook("compare_chain", node, *links)
        node.left = self.hook("read_all", node, self.visit(node.left))
        node.comparators = [self.hook("read_all", node, self.visit(x)) for x in node.comparators]
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return self._text(self._fields(node))

    def _fields(self, node: Any) -> Any:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.hook("read_all", part.value, self.visit(part.value))
                part.format_spec = part.format_spec and self._fields(part.format_spec)
        return node

    def _text(self, node: Any) -> ast.expr:
        if not can_be_delayed(node):
            return node  # type: ignore[no-any-return]
        return self.hook("make_message" if self._is_message else "make_text", node, thunk(node))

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
        own = names.bound([node.body]).union(names.parameters(node.args))
        inner = ExpressionRewriter(self.builder, own, self.own | self.free, self.instance)
        node.body = inner.optional(node.body)
        return node

    @contextlib.contextmanager
    def _binding(self, variables: set[str]) -> Iterator[None]:
        outer = self.own
        self.own = outer | variables
        try:
            yield
        finally:
            self.own = outer

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _can_be_loop(node):
            return self._comprehension(node)
        return self.hook("as_value", node, self.hook("list_comprehension", node, *self._loop(node)))

    def _comprehension(self, node: Any) -> ast.AST:
        """Rewrite a comprehension that Python itself runs."""
        first, *others = clauses = node.generators
        first.iter = self.iterated(self.visit(first.iter))
        with self._binding(names.bound(each.target for each in clauses)):
            for clause in others:
                clause.iter = self.iterated(self.visit(clause.iter))
            for clause in clauses:
                if _depth(clause.target):
                    clause.iter = self.hook("read_each", node, clause.iter)
                clause.ifs = [self.truth(each) for each in clause.ifs]
            if isinstance(node, ast.DictComp):
                is_spread = node.value is None
                spread = is_spread and self.hook("read_mapping", node, self.visit(node.key))
                node.key = spread or self._key(node.key)
                node.value = node.value and self.visit(node.value)
            else:
                node.elt = (self._key if isinstance(node, ast.SetComp) else self.visit)(node.elt)
        return node  # type: ignore[no-any-return]

    def truth(self, node: ast.expr) -> ast.expr:
        """A condition that Python itself decides."""
        return self.hook("to_bool", node, self.condition(node))

    visit_GeneratorExp = visit_SetComp = visit_DictComp = _comprehension

    def _loop(self, node: ast.ListComp | ast.GeneratorExp) -> list[ast.expr]:
        """The first iterable, and a function of `emit` and one of its items."""
        emit, item = self.builder.name("emit"), self.builder.name("item")
        outermost = self.iterable(node.generators[0].iter)
        with self._binding(names.bound(each.target for each in node.generators)):
            work: ast.expr = ast.Call(load(emit), [self.visit(node.elt)], [])
            if isinstance(node.elt, ast.Starred):
                work = self.hook("comprehension_loop", node, load(emit), node.elt.value, load(emit))
            for clause in reversed(node.generators):
                for test in reversed(clause.ifs):
                    work = self.hook("if_", node, self.condition(test), thunk(work))
                # Only a comprehension can unpack a target inside an expression.
                given = self.unpacked(clause.target, at(node, load(item)))
                once = ast.comprehension(clause.target, ast.List([given], ast.Load()), [], 0)
                work = ast.Subscript(ast.ListComp(work, [once]), ast.Constant(0), ast.Load())
                if clause is not node.generators[0]:
                    inner = self.iterable(clause.iter)
                    work = self.hook(
                        "comprehension_loop", node, load(emit), inner, thunk(work, item)
                    )
        return [outermost, ast.Lambda(signature(emit, item), work)]


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _depth(target: ast.expr) -> int:
    is_nest = isinstance(target, ast.Tuple | ast.List)
    return 1 + max(map(_depth, vars(target)["elts"]), default=0) if is_nest else 0


def can_be_delayed(*nodes: ast.expr) -> bool:
    """Whether expressions would mean the same inside a lambda."""
    return not names.contains(nodes, ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)


def _can_be_loop(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether a comprehension can become a staged loop.

    Functions made in a comprehension share its variables, which each iteration would have anew.
    """
    targets = names.bound(each.target for each in node.generators)
    closures = (each for each in names.in_scope([node.elt]) if isinstance(each, ast.Lambda))
    if any(targets & names.read(each) for each in closures):
        return False
    return can_be_delayed(node) and not any(each.is_async for each in node.generators)
