"""Which variables may still be read after each statement. Only those leave a branch or a loop."""

from __future__ import annotations

import ast
from typing import NamedTuple

from traceonce._frontend.python.syntax import names

Names = frozenset[str]


class LiveOut(NamedTuple):
    """What is live on each way out of a statement."""

    after: Names = Names()
    on_continue: Names = Names()
    on_break: Names = Names()
    on_return: Names = Names()

    def including(self, live: Names) -> LiveOut:
        return LiveOut(*(each | live for each in self))


class Liveness:
    """The live variables around each statement of one function, by backward analysis."""

    def __init__(self, body: list[ast.stmt]) -> None:
        self._flows: dict[ast.AST, LiveOut] = {}
        self._iterations: dict[ast.AST, LiveOut] = {}
        self._entering: dict[ast.AST, Names] = {}
        self._reads: dict[ast.AST, Names] = {}
        self._closures = [
            (node.lineno, names.read(node))
            for node in names.in_scope(body)
            if isinstance(node, (*names.FUNCTIONS, ast.ClassDef))
        ]
        self._always = Names()
        """What a handler or a `finally` around the current statement reads."""
        self._block(body, LiveOut())

    def leaving(self, statement: ast.stmt, first: ast.stmt | None = None) -> LiveOut:
        """What is live after the run of statements from `first` to `statement`."""
        return self._with_closures(self._flows[statement], first or statement)

    def entering(self, statement: ast.stmt) -> Names:
        return self._entering[statement]

    def leaving_iteration(self, loop: ast.stmt) -> LiveOut:
        """What is live on each way out of a loop's body."""
        return self._with_closures(self._iterations[loop], loop)

    def _with_closures(self, flow: LiveOut, first: ast.stmt) -> LiveOut:
        """Add what the functions defined before `first` read, since they may run at any time."""
        captured = Names().union(*(read for line, read in self._closures if line <= first.lineno))
        return flow.including(captured)._replace(on_return=flow.on_return)

    def _read(self, node: ast.AST) -> Names:
        if node not in self._reads:
            self._reads[node] = Names(names.read(node))
        return self._reads[node]

    def _block(self, block: list[ast.stmt], flow: LiveOut) -> Names:
        live = flow.after
        for statement in reversed(block):
            own = self._flows[statement] = flow._replace(after=live).including(self._always)
            live = self._entering[statement] = self._before(statement, own)
        return live

    def _before(self, node: ast.stmt, flow: LiveOut) -> Names:
        match node:
            case ast.If():
                ways = self._block(node.body, flow) | self._block(node.orelse, flow)
                return self._after(node.test, ways)
            case ast.For() | ast.While():
                return self._loop(node, flow)
            case ast.With():
                return self._block(node.body, flow).union(*map(self._read, node.items))
            case ast.Try() | ast.TryStar():
                return self._try(node, flow)
            case ast.Match():
                cases = (self._block(case.body, flow) for case in node.cases)
                return self._read(node).union(flow.after, *cases)
            case ast.Break():
                return flow.on_break
            case ast.Continue():
                return flow.on_continue
            case ast.Return() | ast.Raise():
                return flow.on_return | self._read(node)
            case ast.AnnAssign(value=None):
                return flow.after
        return self._after(node, flow.after)

    def _after(self, node: ast.AST, live: Names) -> Names:
        """What is live before a node that has no blocks. A walrus in it may be skipped."""
        is_sure = not names.contains([node], ast.NamedExpr)
        return (live - names.bound([node]) if is_sure else live) | self._read(node)

    def _loop(self, node: ast.For | ast.While, flow: LiveOut) -> Names:
        ending = head = self._block(node.orelse, flow)
        while True:
            inside = self._iterations[node] = LiveOut(head, head, flow.after, flow.on_return)
            body = self._block(node.body, inside)
            if isinstance(node, ast.For):
                found = self._after(node.target, body) | ending
            else:
                found = self._after(node.test, body | ending)
            if found <= head:
                return head | self._read(node.iter) if isinstance(node, ast.For) else head
            head |= found

    def _try(self, node: ast.Try | ast.TryStar, flow: LiveOut) -> Names:
        outer = self._always
        self._always |= Names().union(*map(self._read, [*node.handlers, *node.finalbody]))
        self._block(node.finalbody, flow)
        self._always = self._always.union(*(self._block(each.body, flow) for each in node.handlers))
        ending = self._block(node.orelse, flow)
        live = self._block(node.body, flow._replace(after=ending)) | self._always
        self._always = outer
        return live


class StatementSite(NamedTuple):
    """The static facts about a statement that its hook is given."""

    assigned: Names = Names()
    """The function's own variables that the statement may bind."""
    flow: LiveOut = LiveOut()
    updated: Names = Names()
    """The assigned variables that are computed from themselves, as in `total += x`."""
    may_stop: bool = False
    """For a loop, whether its body has a `break` or a `return`."""
    owns_iterable: bool = True
    """For a loop, whether what it goes over was made just for it."""
    inner_depth: int = 0
    """For a loop, how deeply the loops in its body are nested."""
