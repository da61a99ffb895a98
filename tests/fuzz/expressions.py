"""Draws expressions from the grammar.

Each piece is run in NumPy as it is written, at two sets of sizes, and is kept only if it works at
both. So the grammar needs no type rules.
"""

import dataclasses
import re

import numpy as np

from fuzz import grammar

MOST_ELEMENTS = 200_000
_HOLE = re.compile(r"\{(\w+)\}")
_KINDS = {"x": "biufc", "f": "f", "i": "iu", "b": "b"}
_FALLBACKS = {"f": "({x} * 0.5)", "i": "({x} > 0).astype(int)", "b": "({x} {order} {literal})"}


class Rejected(Exception):
    """What was drawn does not run."""


@dataclasses.dataclass
class Scope:
    namespaces: list
    """For each set of sizes, the value of each variable."""
    own: list
    """The variables that may be assigned."""
    counters: tuple = ()
    depth: int = 0
    derivatives: int = 0
    exits: tuple = ()

    @property
    def names(self):
        return [name for name in self.namespaces[0] if name[0] == "v"]

    def inner(self, **changes):
        namespaces = [dict(namespace) for namespace in self.namespaces]
        fields = {"namespaces": namespaces, "own": list(self.own), "depth": self.depth + 1}
        return dataclasses.replace(self, **fields | changes)

    def values(self, text):
        try:
            code = compile(text, "<piece>", "eval")
            return [eval(code, namespace) for namespace in self.namespaces]
        except Exception as error:
            raise Rejected from error

    def run(self, lines):
        try:
            code = compile("\n".join(lines), "<piece>", "exec")
            for namespace in self.namespaces:
                exec(code, namespace)
        except Exception as error:
            raise Rejected from error
        return lines

    def types(self, text):
        return [(type(x), np.result_type(x), np.shape(x)) for x in self.values(text)]

    def freeze(self):
        """Make every array read-only, so that no write to one is kept."""
        for namespace in self.namespaces:
            for name in self.names:
                if isinstance(namespace[name], np.ndarray):
                    namespace[name] = namespace[name].view()
                    namespace[name].flags.writeable = False


def retry(draw, attempts=20):
    for _ in range(attempts):
        try:
            return draw()
        except Rejected:
            pass
    raise Rejected


class Expressions:
    def __init__(self, random, smooth):
        self.random = random
        everything = grammar.SMOOTH + grammar.ROUGH * (not smooth)
        # A few forms that repeat meet each other more often than many forms that do not.
        self.forms = random.sample(everything, random.choice([12, 30, len(everything)]))
        self.forms += ["({x} {operator} {x2})", "{x}[{s}]", "np.{total}({x}, axis={axes})"]

    def variable(self, scope, accepts=lambda value: True):
        names = [name for name in scope.names if accepts(scope.namespaces[0][name])]
        if not names:
            raise Rejected
        return self.random.choices(names, range(1, len(names) + 1))[0]

    def array(self, scope):
        return self.variable(scope, np.ndim)

    def fill(self, form, scope, depth=1, **given):
        def filling(hole):
            if hole not in given:
                given[hole] = draw(hole.rstrip("23"))
            return given[hole]

        def draw(hole):
            choose = self.random.choice
            if hole in grammar.WORDS:
                return choose(grammar.WORDS[hole])
            if hole in _KINDS:
                return self.expression(scope, self.random.randint(0, depth), hole)
            if hole == "j":
                return choose(scope.counters)
            if hole == "n":
                return f"({self.fill(choose(grammar.SIZES), scope)})"
            if hole == "s":
                parts = self.random.choices(grammar.INDICES, k=choose([1, 1, 2]))
                return self.fill(", ".join(parts), scope)
            if hole == "p":
                target = filling("w" if "{w}" in form else "v")
                return self.fill(choose(grammar.POSITIONS), scope, 0, v=target)
            return self.array(scope)

        return _HOLE.sub(lambda match: filling(match[1]), form)

    def expression(self, scope, depth, hole="x"):
        kinds = _KINDS[hole]

        def draw():
            at_counter = scope.counters and self.random.random() < 0.3
            form = self.random.choice(grammar.READS_AT_COUNTER if at_counter else self.forms)
            return self.checked(self.fill(form, scope, depth - 1), scope, kinds)

        try:
            if depth > 0:
                return retry(draw, 4)
            return self.variable(scope, lambda value: np.result_type(value).kind in kinds)
        except Rejected:
            return self.fill(_FALLBACKS.get(hole, "{x}"), scope, x=self.variable(scope))

    def checked(self, text, scope, kinds=_KINDS["x"]):
        for value in scope.values(text):
            is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in kinds
            if not is_numpy or value.ndim > 4 or not 0 < value.size <= MOST_ELEMENTS:
                raise Rejected
        return text

    def like(self, name, scope):
        """An expression of the same type as a variable, as branches and loops need."""

        def draw():
            form = self.random.choice(["{x}", "({v} {operator} {x})", "np.where({b}, {x}, {v})"])
            text = self.fill(form, scope, 2, v=name)
            if scope.types(text) != scope.types(name):
                raise Rejected
            return text

        return retry(draw)
