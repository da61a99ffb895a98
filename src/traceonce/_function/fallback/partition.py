"""Cuts a function into regions that might be compiled, and keeps the rest as it was written.

Each region becomes

    outcome = region.enter(inputs)
    if type(outcome) is float:  # The time, if Python has to run it.
        <its own statements, cut up in turn>
    else:
        outputs = outcome
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from traceonce._frontend.python.syntax import names
from traceonce._frontend.python.syntax.builder import PREFIX, Builder, assign, at, load, thunk
from traceonce._frontend.python.syntax.liveness import Liveness

Block: TypeAlias = list[ast.stmt]
Span: TypeAlias = tuple[int, int, int | None, int | None]
"""Where some source begins and ends."""

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)
_WORK = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.AugAssign)
_FEWEST_OPERATIONS = 2
"""Fewer leave nothing to fuse."""
_BOUND_TO_THE_FRAME = (ast.Yield, ast.YieldFrom, ast.Await, ast.Global, ast.Nonlocal, ast.Delete)
_SCOPES = (*names.FUNCTIONS, ast.ClassDef, ast.GeneratorExp)


class RegionSource(NamedTuple):
    """The source of a region, as a function of no arguments."""

    span: Span
    definition: Callable[[], ast.FunctionDef]
    inputs: tuple[str, ...]
    """The free variables of that function which hold copies of the caller's."""
    shared: tuple[str, ...]
    """The free variables which are the caller's own cells, since other functions see them too."""
    has_loop: bool
    is_whole: bool
    """Whether the region is the whole body of its function."""


class Partitioner:
    """Rewrites the body of one function, so that it offers its regions and its calls.

    `region` gives the object that stands for a region, and `site` that for a call. Each gives None
    to leave the source alone.

    No run of statements includes one of the `barriers`, which are lines. No region calls the
    function itself, which goes by `own_name`: it would be traced as deep as the recursion goes.
    """

    def __init__(
        self,
        tree: ast.FunctionDef,
        free: set[str],
        builder: Builder,
        region: Callable[[RegionSource], Any],
        site: Callable[[Span, ast.expr], Any],
        barriers: set[int],
        own_name: str,
    ) -> None:
        self._tree, self._builder, self._region, self._site = tree, builder, region, site
        self._barriers, self._liveness = barriers, Liveness(tree.body)
        self._own_name = own_name
        self._globals = names.declared(tree.body, ast.Global)
        own = names.bound(tree.body).union(names.parameters(tree.args)) - self._globals
        inner = (node for node in names.in_scope(tree.body) if isinstance(node, _SCOPES))
        self._shared = free | (own & set().union(*map(names.read, inner)))
        self._own = own - self._shared

    def body(self) -> Block:
        tree = self._tree
        kinds = (
            (ast.Global, self._globals),
            (ast.Nonlocal, names.declared(tree.body, ast.Nonlocal)),
        )
        head: Block = [at(tree, kind(sorted(declared))) for kind, declared in kinds if declared]
        statements = [x for x in tree.body if not isinstance(x, ast.Global | ast.Nonlocal)]
        is_one = len(statements) == 1 and isinstance(statements[0], names.LOOPS)
        if is_one or not self._can_offer(statements) or not _count_operations(statements):
            return head + self._block(statements)
        return head + self._offered(statements, lambda: self._block(statements), is_whole=True)

    def _block(self, block: Block) -> Block:
        out: Block = []
        for run in self._runs(block):
            is_worthy = isinstance(run[0], names.LOOPS) or (
                self._is_simple(run[0]) and _count_operations(run) >= _FEWEST_OPERATIONS
            )

            def plain(run: Block = run) -> Block:
                return list(map(self._statement, run))

            out += self._offered(run, plain) if is_worthy and self._can_offer(run) else plain()
        return out

    def _runs(self, block: Block) -> Iterator[Block]:
        run: Block = []
        for node in block:
            if run and not (self._is_simple(run[-1]) and self._is_simple(node)):
                yield run
                run = []
            run.append(node)
        if run:
            yield run

    def _is_simple(self, node: ast.stmt) -> bool:
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        is_free = isinstance(node, _SIMPLE) and self._barriers.isdisjoint(lines)
        return is_free and self._can_offer([node])

    def _can_offer(self, run: Block) -> bool:
        called = (x.func for node in run for x in ast.walk(node) if isinstance(x, ast.Call))
        return _can_move(run) and self._own_name not in map(ast.unparse, called)

    def _statement(self, node: Any) -> Any:
        """A statement that Python runs. Its blocks are cut up, and its calls are offered."""
        if isinstance(node, ast.Global | ast.Nonlocal):
            return at(node, ast.Pass())
        if isinstance(node, _SCOPES):
            return node
        copied = copy.copy(node)
        for field, value in ast.iter_fields(node):
            if field in ("body", "orelse", "finalbody") and isinstance(value, list):
                value = self._block(value)
            elif isinstance(value, list):
                value = [self._statement(x) if isinstance(x, ast.AST) else x for x in value]
            elif isinstance(value, ast.AST):
                value = self._statement(value)
            setattr(copied, field, value)
        if isinstance(node, ast.Call) and (site := self._site(_span([node]), node.func)):
            copied.func = self._method(site, "callee", node, copied.func)
        return copied

    def _method(self, owner: Any, name: str, origin: ast.AST, *args: ast.expr) -> ast.Call:
        method = ast.Attribute(self._builder.constant(owner), name, ast.Load())
        return at(origin, ast.Call(method, list(args), []))

    def _offered(self, run: Block, plain: Callable[[], Block], *, is_whole: bool = False) -> Block:
        """The code that tries some statements as a region, and otherwise runs `plain()`."""
        assigned, first = names.bound(run), run[0]
        outputs = sorted(assigned & self._own & self._liveness.leaving(run[-1], first).after)
        used = assigned.union(*map(names.read, run))
        inputs = sorted(used & self._own & self._liveness.entering(first))
        shared = sorted(used & self._shared)

        def definition() -> ast.FunctionDef:
            return self._definition(run, inputs, outputs)

        has_loop = names.contains(run, *names.LOOPS, *names.COMPREHENSIONS)
        given = tuple(PREFIX + name if name in assigned else name for name in inputs)
        source = RegionSource(_span(run), definition, given, tuple(shared), has_loop, is_whole)
        if (region := self._region(source)) is None:
            return plain()
        outcome, values = self._builder.name("outcome"), self._builder.name("inputs")
        text = self._builder.constant(tuple(inputs))
        variables = ast.Call(self._builder.constant(locals), [], [])
        unbound = [assign(values, self._method(region, "gather", first, text, variables))]
        gather = ast.Try(
            [assign(values, _tuple(inputs, ast.Load()))],
            [ast.ExceptHandler(self._builder.constant(NameError), None, list(unbound))],
            [],
            [],
        )
        cells = thunk(_tuple(shared, ast.Load())) if shared else ast.Constant(None)
        enter = assign(outcome, self._method(region, "enter", first, load(values), cells))
        leave = ast.Expr(self._method(region, "leave", first, load(outcome)))
        is_time = ast.Compare(
            ast.Attribute(load(outcome), "__class__", ast.Load()),
            [ast.Is()],
            [self._builder.constant(float)],
        )
        forget = ast.Delete([ast.Name(values, ast.Del())])
        choice = ast.If(
            is_time, [ast.Try(plain(), [], [], [leave])], _delivery(run, outcome, outputs)
        )
        return [at(first, each) for each in (gather, enter, forget, choice)]

    def _definition(self, run: Block, inputs: list[str], outputs: list[str]) -> ast.FunctionDef:
        """A region as a function, which gives `(outputs, None)` or else `(None, (result,))`."""
        assigned, body = names.bound(run), Block()
        for kind, declared in ((ast.Global, self._globals), (ast.Nonlocal, self._shared)):
            body += [kind(sorted(assigned & declared))] if assigned & declared else []
        for name in filter(assigned.__contains__, inputs):
            unbound = ast.ExceptHandler(load("NameError"), None, [ast.Pass()])
            body.append(ast.Try([assign(name, load(PREFIX + name))], [unbound], [], []))
        statements = copy.deepcopy(run)
        for node in names.in_scope(statements):
            if isinstance(node, ast.Return):
                returned = ast.Tuple([node.value or ast.Constant(None)], ast.Load())
                node.value = at(node, ast.Tuple([ast.Constant(None), returned], ast.Load()))
        ending = ast.Tuple([_tuple(outputs, ast.Load()), ast.Constant(None)], ast.Load())
        definition = copy.copy(self._tree)
        definition.args = ast.arguments([], [], None, [], [], None, [])
        definition.body = [
            *(at(run[0], x) for x in body),
            *statements,
            at(run[-1], ast.Return(ending)),
        ]
        return definition


def _delivery(run: Block, outcome: str, outputs: list[str]) -> Block:
    """The statements that assign the outputs of a compiled region, or return its result."""

    def part(*positions: int) -> ast.expr:
        value: ast.expr = load(outcome)
        for position in positions:
            value = ast.Subscript(value, ast.Constant(position), ast.Load())
        return value

    returns = ast.If(part(1), [ast.Return(part(1, 0))], [])
    forget = ast.Delete([ast.Name(outcome, ast.Del())])
    delivered: Block = [ast.Assign([_tuple(outputs, ast.Store())], part(0)), forget]
    return [returns, *delivered] if names.exits(run) else delivered


def handled_lines(tree: ast.FunctionDef) -> set[int]:
    """The lines in a `try` or a `with`, after whose exception more of the function may run."""
    kinds = ast.Try | ast.TryStar | ast.With
    found = (node for node in names.in_scope(tree.body) if isinstance(node, kinds))
    return {line for x in found for line in range(x.lineno, (x.end_lineno or x.lineno) + 1)}


def _tuple(variables: list[str], context: ast.expr_context) -> ast.Tuple:
    return ast.Tuple([ast.Name(name, context) for name in variables], context)


def _span(nodes: list[Any]) -> Span:
    return nodes[0].lineno, nodes[0].col_offset, nodes[-1].end_lineno, nodes[-1].end_col_offset


def _count_operations(run: Block) -> int:
    return sum(isinstance(node, (*_WORK, *names.LOOPS)) for node in names.in_scope(run))


def _can_move(run: Block) -> bool:
    """Whether statements would mean the same in a function of their own."""
    uses_super = any(getattr(node, "id", None) == "super" for node in names.in_scope(run))
    is_bound = uses_super or names.contains(run, *_BOUND_TO_THE_FRAME)
    return not is_bound and names.exits(run) <= {ast.Return}
