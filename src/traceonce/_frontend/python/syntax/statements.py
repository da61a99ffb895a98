"""Rewrites statements: each block becomes an inner function, which a hook runs as it sees fit.

Such a function shares the variables of the user's. It returns None, or the `Exit` by which a
`break`, `continue` or `return` leaves it. The statements after one that may exit are a block too.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import Any

from traceonce._frontend.python.syntax import desugar, names
from traceonce._frontend.python.syntax.builder import Builder, assign, at, load, signature, thunk
from traceonce._frontend.python.syntax.expressions import (
    OPERATORS,
    ExpressionRewriter,
    can_be_delayed,
)
from traceonce._frontend.python.syntax.liveness import Liveness, LiveOut, StatementSite

Block = list[ast.stmt]
_TRIES = (ast.Try, ast.TryStar)


class Unconvertible(Exception):
    """A function binds an outer name in a way that no hook could see, as by `def` or `:=`."""


def convert_definition(
    tree: ast.FunctionDef | ast.Lambda, builder: Builder, free: set[str]
) -> None:
    """Rewrite a function in place. `free` are the variables of the functions around it."""
    own = names.parameters(tree.args)
    instance = own[0] if own and "__class__" in free else None
    if isinstance(tree, ast.Lambda):
        ExpressionRewriter(builder, set(), free, instance).visit(tree)
    else:
        tree.body = _FunctionRewriter(tree, builder, free, instance).body()


class _FunctionRewriter:
    """Rewrites the statements of one function."""

    def __init__(
        self, tree: ast.FunctionDef, builder: Builder, free: set[str], instance: str | None
    ) -> None:
        self._tree, self._builder, self._hook = tree, builder, builder.hook
        desugar.simplify(tree, builder)
        self._globals = names.declared(tree.body, ast.Global)
        self._nonlocals = names.declared(tree.body, ast.Nonlocal)
        self._locals = names.bound(tree.body) - self._globals - self._nonlocals
        if not names.declared_bindings(tree.body).isdisjoint(self._globals | self._nonlocals):
            raise Unconvertible
        own = self._locals.union(names.parameters(tree.args))
        self._expressions = ExpressionRewriter(builder, own, free - self._globals, instance)
        self._liveness = Liveness(tree.body)

    def body(self) -> Block:
        tree = self._tree
        head: Block = tree.body[:1] if ast.get_docstring(tree, clean=False) is not None else []
        statements = tree.body[len(head) :]
        head += self._declarations(self._nonlocals)
        # The blocks can share only variables that this function binds itself.
        head += [
            ast.If(ast.Constant(0), [assign(name, ast.Constant(0))], []) for name in self._locals
        ]
        finals = (node.finalbody for node in names.in_scope(statements) if isinstance(node, _TRIES))
        if names.suspends(statements) or any(map(names.exits, finals)):
            head += self._plain(statements)
        else:
            head += self._block(statements, is_outermost=True)
        return [at(tree, each) for each in head] or [at(tree, ast.Pass())]

    def _declarations(self, shared: set[str]) -> Block:
        kinds = ((ast.Global, self._globals), (ast.Nonlocal, shared))
        return [kind(sorted(declared)) for kind, declared in kinds if declared]

    def _define(self, out: Block, origin: ast.AST, binds: set[str], body: Block, *args: str) -> Any:
        """Add an inner function to `out`, and give an expression for it."""
        name = self._builder.name("block")
        body = [*self._declarations(binds - self._globals), *body] or [ast.Pass()]
        definition: Any = ast.FunctionDef
        out.append(at(origin, definition(name, signature(*args), body, [])))
        return load(name)

    def _function_of(self, out: Block, origin: ast.AST, block: Block) -> Any:
        if not block:
            return ast.Constant(None)
        return self._define(out, origin, names.bound(block), self._block(block))

    def _site(self, nodes: Sequence[ast.AST], flow: LiveOut, *flags: Any) -> ast.expr:
        assigned = frozenset(names.bound(nodes) & self._locals)
        return self._builder.constant(
            StatementSite(assigned, flow, assigned & names.updated(nodes), *flags)
        )

    def _block(self, block: Block, *, is_outermost: bool = False) -> Block:
        out: Block = []
        for position, node in enumerate(block):
            if isinstance(node, names.EXITS):
                return [*out, at(node, ast.Return(self._exit(node, is_outermost)))]
            if not names.exits([node]):
                self._statement(out, node, block[position + 1 :])
                continue
            exit_ = self._compound(out, node)
            if rest := block[position + 1 :]:
                exit_ = self._then(out, exit_, rest)
            exit_ = self._hook("return_value", node, exit_) if is_outermost else exit_
            return [*out, at(node, ast.Return(exit_))]
        return out

    def _then(self, out: Block, exit_: ast.expr, rest: Block) -> ast.expr:
        site = self._site(rest, self._liveness.leaving(rest[-1], rest[0]))
        return self._hook(
            "unless_exited", rest[0], exit_, self._function_of(out, rest[0], rest), site
        )

    def _exit(self, node: ast.stmt, is_outermost: bool) -> ast.expr:
        if not isinstance(node, ast.Return):
            return self._builder.member("BREAK" if isinstance(node, ast.Break) else "CONTINUE")
        value = self._expressions.optional(node.value) if node.value else ast.Constant(None)
        return value if is_outermost else self._hook("return_", node, value)

    def _plain(self, block: Block) -> Block:
        """Rewrite a block whose exits stay Python's own, as they must around a `yield`."""
        out: Block = []
        for position, node in enumerate(block):
            if names.exits([node]) or names.suspends([node]):
                out.append(self._in_place(node, self._plain))
            else:
                self._statement(out, node, block[position + 1 :])
        return out

    def _in_place(self, node: Any, convert: Any) -> Any:
        """Convert a statement's expressions and blocks, and keep the statement."""
        caught = [each for each in getattr(node, "handlers", ()) if not _only_passes_on(each)]
        for field, value in ast.iter_fields(node):
            if field in ("body", "orelse", "finalbody"):
                setattr(node, field, convert(value) or [at(node, ast.Pass())] * bool(value))
            elif field in ("handlers", "cases"):
                for clause in value:
                    self._in_place(clause, convert)
            elif isinstance(value, list):
                value[:] = [
                    self._expressions.visit(x) if isinstance(x, ast.AST) else x for x in value
                ]
            elif field in ("test", "guard") and value:
                setattr(node, field, self._expressions.truth(value))
            elif isinstance(value, ast.expr) and field != "annotation":
                setattr(node, field, self._expressions.visit(value))
        if isinstance(node, ast.For):
            node.iter = self._expressions.iterated(node.iter)
            if isinstance(node.target, ast.Tuple | ast.List):
                node.iter = self._hook("read_each", node, node.iter)
        if isinstance(node, ast.Match):
            depth = max(_sequence_depth(case.pattern) for case in node.cases)
            node.subject = self._hook("match_subject", node, node.subject, ast.Constant(depth))
        if isinstance(node, ast.With):
            for item in node.items:
                item.context_expr = self._hook("context_manager", node, item.context_expr)
        if isinstance(node, _TRIES) and node.handlers:
            self._guard(node, caught)
        if isinstance(node, _TRIES) and names.exits(node.finalbody):
            node.finalbody.insert(0, at(node, ast.Expr(self._hook("reraise_uncatchable", node))))
        return node

    def _guard(self, node: ast.Try | ast.TryStar, handlers: list[ast.ExceptHandler]) -> None:
        """Keep handlers, which run while tracing, from missing a failure or catching a refusal."""
        caught = [each.type or self._builder.member("ANYTHING") for each in handlers]
        if not names.suspends(node.body):
            watch = self._hook("catching", node, thunk(ast.Tuple(caught, ast.Load())))
            node.body = [at(node, ast.With([ast.withitem(watch)], node.body))]
        passing = ast.ExceptHandler(self._hook("uncatchable", node), None, [ast.Raise()])
        node.handlers.insert(0, at(node, passing))

    def _compound(self, out: Block, node: ast.stmt) -> ast.expr:
        """An expression that runs a compound statement, and gives its exit."""
        if isinstance(node, ast.If):
            flow = self._liveness.leaving(node)
            site, is_lazy_init = (
                self._site([*node.body, *node.orelse], flow),
                _may_be_lazy_init(node, flow, self._locals),
            )
            test = self._expressions.condition(node.test)
            ways = [self._function_of(out, node, each) for each in (node.body, node.orelse)]
            if is_lazy_init:
                return self._hook("lazy_init", node, thunk(test), ways[0], site)
            return self._hook("if_", node, test, *ways, site)
        if isinstance(node, names.LOOPS):
            return self._loop(out, node)
        binds, inner, can_catch = names.bound([node]), Block(), getattr(node, "handlers", False)
        site = self._site([node], self._liveness.leaving(node))
        if isinstance(node, _TRIES) and node.orelse:
            # Returning the body's exit would skip the `else` even where it is None.
            name, body, orelse = self._builder.name("exit"), node.body, node.orelse
            call = ast.Call(self._function_of(inner, node, body), [], [])
            node.body, node.orelse = [], []
            self._in_place(node, self._block)
            head = node.body[0] if node.body else node
            vars(head)["body"] = [at(node, assign(name, call))]
            node.orelse = [at(node, ast.Return(self._then(inner, load(name), orelse)))]
        else:
            self._in_place(node, self._block)
        whole = self._define(out, node, binds, [*inner, node])
        return self._hook("try_", node, whole, site) if can_catch else ast.Call(whole, [], [])

    def _loop(self, out: Block, node: ast.For | ast.While) -> ast.expr:
        may_stop = bool(names.exits(node.body) - {ast.Continue})
        head = node.target if isinstance(node, ast.For) else node.test
        is_own = isinstance(getattr(node, "iter", None), ast.Call | ast.GeneratorExp)
        flow, depth = self._liveness.leaving_iteration(node), names.loop_depth(node.body)
        site = self._site([head, *node.body], flow, may_stop, is_own, depth)
        if isinstance(node, ast.For):
            item, binds = self._builder.name("item"), names.bound([head, *node.body])
            given = self._expressions.unpacked(head, at(node, load(item)))
            unpack = at(node, ast.Assign([self._expressions.visit(head)], given))
            body = self._define(out, node, binds, [unpack, *self._block(node.body)], item)
            loop = self._hook("for_", node, self._expressions.iterable(node.iter), body, site)
        else:
            binds = names.bound([head])
            test = self._define(out, node, binds, [ast.Return(self._expressions.condition(head))])
            loop = self._hook("while_", node, test, self._function_of(out, node, node.body), site)
        site = self._site(node.orelse, self._liveness.leaving(node))
        return self._hook("after_loop", node, loop, self._function_of(out, node, node.orelse), site)

    def _statement(self, out: Block, node: ast.stmt, rest: Block) -> None:
        """Add a statement that control leaves only at its end, or by an exception."""
        expressions = self._expressions
        match node:
            case ast.If() | ast.For() | ast.While() | ast.Try(handlers=[_, *_]):
                out.append(at(node, ast.Expr(self._compound(out, node))))
            case ast.FunctionDef():
                node.decorator_list = [
                    self._hook("callee", x, expressions.visit(x)) for x in node.decorator_list
                ]
                expressions.generic_visit(node.args)
                convert_definition(node, self._builder, expressions.own | expressions.free)
                out.append(node)
            case ast.AsyncFunctionDef() | ast.ClassDef():
                out.append(node)
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name(), value=None):
                pass
            case ast.AnnAssign(target, value=ast.expr() as value):
                self._statement(out, at(node, ast.Assign([target], value)), rest)
            case ast.ImportFrom(module, aliases, level):
                out.append(node)
                for alias in aliases:
                    where = (
                        ast.Constant(module or ""),
                        ast.Constant(level),
                        ast.Constant(alias.name),
                    )
                    found = self._hook("import_from", node, *where)
                    out.append(at(node, assign(alias.asname or alias.name, found)))
            case ast.Assign([ast.Name(name)], value) if name in expressions.own:
                with expressions.messages(bool(rest) and isinstance(rest[-1], ast.Raise)):
                    node.value = expressions.optional(value)
                out.append(node)
            case ast.Assign([ast.Tuple() | ast.List() as target], value):
                node.value = expressions.unpacked(target, expressions.optional(value))
                node.targets = [expressions.visit(target)]
                out.append(node)
            case ast.Assign(targets, value) if any(isinstance(x, ast.Tuple) for x in targets):
                node.value = self._hook("read_all", node, expressions.visit(value))
                node.targets = list(map(expressions.visit, targets))
                out.append(node)
            case ast.AugAssign():
                out.append(at(node, self._update(node)))
            case ast.Raise(ast.expr() as error):
                node.exc = self._error(error)
                out.append(node)
            case ast.Raise():
                out += [at(node, ast.Expr(self._hook("note_reraise", node))), node]
            case ast.Assert(test, message):
                out.append(
                    at(node, ast.If(load("__debug__"), [self._assert(node, test, message)], []))
                )
            case ast.Expr(ast.Call() as call):
                with expressions.messages(True):
                    node.value = expressions.optional(call)
                out.append(node)
            case _:
                out.append(self._in_place(node, self._block))

    def _update(self, node: ast.AugAssign) -> ast.stmt:
        expressions, target = self._expressions, node.target
        operator, operand = ast.Constant(OPERATORS[type(node.op)]), expressions.visit(node.value)
        if isinstance(target, ast.Name) and target.id in expressions.own:
            earlier = expressions.visit(at(node, load(target.id)))
            updated = self._hook("in_place", node, operator, earlier, operand)
            return assign(target.id, self._hook("trace_result", node, updated))
        if operator.value == "add" and ast.dump(operand) == ast.dump(ast.Constant(1)):
            return ast.Expr(self._hook("increment", node, *expressions.target(target)))
        update = self._hook("augmented_assign", node, *expressions.target(target))
        return ast.Expr(ast.Call(update, [operator, operand], []))

    def _error(self, error: ast.expr) -> ast.expr:
        with self._expressions.messages(True):
            return self._hook("note_raise", error, self._expressions.visit(error))

    def _assert(self, node: ast.stmt, test: ast.expr, message: ast.expr | None) -> ast.stmt:
        error = at(node, ast.Call(load("AssertionError"), [message] if message else [], []))
        fails = self._hook("not_", node, self._expressions.condition(test))
        block: Block = []
        failing = self._define(block, node, set(), [ast.Raise(self._error(error))])
        return ast.If(
            ast.Constant(1), [*block, ast.Expr(self._hook("if_", node, fails, failing))], []
        )


def _may_be_lazy_init(node: ast.If, flow: LiveOut, own: set[str]) -> bool:
    """Whether an `if` might only prepare outer objects, leaving nothing for the code after it."""
    is_simple = not node.orelse and not names.exits(node.body) and can_be_delayed(node.test)
    return is_simple and (names.bound(node.body) & own).isdisjoint(flow.after)


def _only_passes_on(handler: ast.ExceptHandler) -> bool:
    """Whether the exception leaves the statement as if the handler were not there."""
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and last.exc is None and not names.exits(handler.body)


def _sequence_depth(pattern: ast.AST) -> int:
    """How deep the innermost sequence pattern lies: 1 at the top, and 0 if there is none."""
    inner = max(map(_sequence_depth, ast.iter_child_nodes(pattern)), default=0)
    if isinstance(pattern, ast.MatchAs | ast.MatchOr):
        return inner
    return inner + 1 if inner else int(isinstance(pattern, ast.MatchSequence))
