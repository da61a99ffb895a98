"""Writes random programs as Python source: writes, control flow, maps and derivatives."""

import dataclasses
import warnings

import numpy as np

from fuzz import grammar, plain
from fuzz.cases import Case, Input
from fuzz.expressions import Expressions, Rejected, Scope, retry


def indent(lines):
    return ["    " + line for line in lines]


class Statements(Expressions):
    def __init__(self, random, smooth):
        super().__init__(random, smooth)
        self.count = 0
        control = [self.branch, self.loop, self.cond, self.while_loop, self.scan, *[self.map] * 3]
        self.simple = [self.assign] * 5 + [self.view, *[self.write] * random.choice([0, 2, 5])]
        self.compound = random.sample(control, random.randint(0, 4)) + [self.derive] * 2 * smooth

    def name(self, letter="v"):
        self.count += 1
        return f"{letter}{self.count}"

    def block(self, scope, length):
        kinds = self.simple + self.compound * (scope.depth < 3)
        if scope.depth and scope.own:
            kinds += [self.reassign] * 3
        draws = (retry(lambda: self.random.choice(kinds)(scope)) for _ in range(length))
        return [line for lines in draws for line in lines]

    def body(self, scope):
        return self.block(scope, self.random.randint(1, 3))

    def define(self, scope, text, before=(), count=1):
        scope.run(before)
        names = [self.name() for _ in range(count)]
        trial = scope.inner()
        lines = trial.run([f"{', '.join(names)} = {text}"])
        for name in names:
            self.checked(name, trial)
        for namespace, tried in zip(scope.namespaces, trial.namespaces, strict=True):
            namespace.update(tried)
        scope.own += names
        return [*before, *lines]

    def assign(self, scope):
        return self.define(scope, self.expression(scope, self.random.randint(1, 3)))

    def view(self, scope):
        return self.define(scope, self.fill(self.random.choice(grammar.VIEWS), scope))

    def reassign(self, scope):
        name = self.random.choice(scope.own)
        return scope.run([f"{name} = {self.like(name, scope)}"])

    def write(self, scope):
        target = self.variable(scope, lambda value: np.ndim(value) and value.flags.writeable)
        forms = grammar.WRITES + grammar.WRITES_AT_COUNTER * 4 * bool(scope.counters)
        form, kind = self.random.choice(forms), scope.namespaces[0][target].dtype.kind
        # NumPy leaves undefined the cast of a float that an integer cannot hold.
        form = form.replace("{x", "{i") if kind in "iu" else form
        return retry(lambda: scope.run([self.fill(form, scope, w=target)]), 4)

    def test(self, scope):
        def draw():
            text = self.fill(self.random.choice(grammar.TESTS), scope)
            scope.values(text)
            return text

        return retry(draw)

    def changes(self, scope):
        """The body of a Python branch or loop, which ends by changing something outside it."""
        outer = list(scope.own)
        lines = self.body(scope)
        scope.own = outer
        lines += retry(
            lambda: self.random.choice([self.write, *[self.reassign] * bool(outer)])(scope)
        )
        if scope.exits and self.random.random() < 0.25:
            lines += [f"if {self.test(scope)}:", f"    {self.random.choice(scope.exits)}"]
        return indent(lines)

    def branch(self, scope):
        lines = [f"if {self.test(scope)}:", *self.changes(scope.inner())]
        if self.random.random() < 0.5:
            lines += ["else:", *self.changes(scope.inner())]
        return lines

    def loop(self, scope):
        counter = self.name("j")
        inner = scope.inner(counters=(*scope.counters, counter), exits=("break", "continue"))
        inner.run([f"{counter} = 1"])
        count = self.fill(self.random.choice(["min({n}, 9)", "np.sum({b}) % 4", "{count}"]), scope)
        scope.values(f"range({count})")
        if self.random.random() < 0.7:
            return [f"for {counter} in range({count}):", *self.changes(inner)]
        head = [f"{counter} = 0", f"while {counter} < 3 and {self.test(scope)}:"]
        return [*head, f"    {counter} += 1", *self.changes(inner)]

    def function(self, scope, arguments, result, pure=True, **changes):
        """The name and the lines of a function. `result` draws what it returns."""
        inner, name = scope.inner(own=[], exits=(), **changes), self.name("f")
        parameters = [self.name() for _ in arguments]
        inner.run([f"{a} = {b}" for a, b in zip(parameters, arguments, strict=True)])
        if pure or self.random.random() < 0.8:
            inner.freeze()
        lines = [*self.body(inner), f"return {result(inner, *parameters)}"]
        return name, [f"def {name}({', '.join(parameters)}):", *indent(lines)]

    def mixed(self, scope, *parameters):
        """A result that depends on the last variable, and so mostly on the whole body."""
        forms = ["{v}", "({v} {operator} {x})", "({v} * np.sin({v2}))", "(np.sum({v}) * {v2})"]
        given = {"v": scope.names[-1], "v2": self.random.choice(parameters)}
        return retry(
            lambda: self.checked(self.fill(self.random.choice(forms), scope, **given), scope)
        )

    def cond(self, scope):
        model = self.variable(scope)
        (yes, first), (no, second) = (
            self.function(scope, [], lambda inner: self.like(model, inner), False) for _ in "ab"
        )
        return self.define(scope, f"to.cond({self.test(scope)}, {yes}, {no})", first + second)

    def while_loop(self, scope):
        def result(inner, left, *carries):
            return ", ".join([f"{left} - 1", *(self.like(each, inner) for each in carries)])

        start = [self.fill("np.sum({b}) % 4", scope), self.variable(scope), self.variable(scope)]
        name, lines = self.function(scope, start, result)
        call = f"to.while_loop(lambda left, *_: left > 0, {name}, ({', '.join(start)}))[1:]"
        return self.define(scope, call, lines, count=2)

    def scan(self, scope):
        def result(inner, carry, row):
            return f"{self.like(carry, inner)}, {self.mixed(inner, carry, row)}"

        start, rows = self.expression(scope, self.random.randint(0, 1)), self.rows(scope)
        name, lines = self.function(scope, [start, f"{rows}[0]"], result)
        call = f"to.scan({name}, {start}, {rows}, reverse={self.random.random() < 0.3})"
        return self.define(scope, call, lines, count=2)

    def rows(self, scope):
        rows = self.fill(self.random.choice(["{v}", "{v}", "{v}.T", "{x}"]), scope)
        if max(scope.values(f"len({rows})")) > (30 if scope.depth else 1000):
            raise Rejected
        return rows

    def map(self, scope):
        rows = [self.rows(scope) for _ in range(self.random.choice([1, 1, 2]))]
        scope.values(f"list(zip({', '.join(rows)}, strict=True))")
        name, lines = self.function(scope, [f"{each}[0]" for each in rows], self.mixed, False)
        call = f"to.vmap({name}, out_axes={self.random.choice([0, -1])})({', '.join(rows)})"
        if len(rows) == 1 and self.random.random() < 0.7:
            call = self.fill(f"to.{{map}}({name}, {rows[0]})", scope)
        return self.define(scope, call, lines)

    def derive(self, scope):
        forms = [*_FIRST_ORDER * 2, *_SECOND_ORDER * (not scope.derivatives)]
        if scope.derivatives > 1:
            raise Rejected
        point = self.variable(scope, lambda x: np.result_type(x) == np.float64 and np.size(x) < 40)
        form = self.random.choice(forms)
        order = scope.derivatives + (1 if form in _FIRST_ORDER else 2)

        def result(inner, parameter):
            return self.checked(f"np.sin({self.mixed(inner, parameter)} * 0.5)", inner, "f")

        name, lines = self.function(scope, [point], result, derivatives=order)
        total = f"lambda z: np.sum({name}(z))"
        return self.define(scope, form.format(f=name, total=total, v=point), lines)


_FIRST_ORDER = [
    "to.grad({total})({v})",
    "to.grad({total})({v})",
    "to.jvp({f}, ({v},), (np.cos({v}),))[1]",
    "to.vjp({f}, {v})[1](np.cos({f}({v})))[0]",
    "to.jacobian({f})({v})",
]
_SECOND_ORDER = [
    "to.jvp(to.grad({total}), ({v},), (np.cos({v}),))[1]",
    "to.grad(lambda y: np.sum(np.sin(to.grad({total})(y))))({v})",
    "to.grad(lambda y: np.sum(to.jvp({f}, (y,), (np.cos(y),))[1]))({v})",
    "to.jvp(lambda y: to.jvp({f}, (y,), (np.cos(y),))[1], ({v},), (np.sin({v}),))[1]",
    "to.laplacian({f})({v})",
    "to.hessian({total})({v})",
]
_SHAPES = ["n", "n", "m", "nm", "nm", "nm", "mn", "nn", "nmk", "k", "", "n1", "1m", "n3", "2m"]


def _draw_inputs(random, smooth):
    dtypes = random.sample(grammar.DTYPES, random.randint(1, 3))
    for position in range(random.randint(2, 4)):
        letters = random.choice(_SHAPES if position else ["n", "nm"])
        shape = tuple(int(size) if size.isdigit() else size for size in letters)
        layout = random.choice(["C"] * 6 + ["F", "strided"])
        if smooth:
            yield Input("float64", shape, layout, "normal")
        else:
            yield Input(
                random.choice(dtypes), shape, layout, random.choice(["small"] * 5 + ["extreme"])
            )


def _draw_sizes(random, smooth):
    """Two ordinary calls, around the vector widths or enough for threads, and two at the edges."""
    ordinary = [2, 3, 4, 5] if smooth else [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 65]
    calls = [dict(zip("nmk", random.sample(ordinary, 3), strict=True)) for _ in "ab"]
    if not smooth and random.random() < 0.15:
        calls[1] = {"n": 3, "m": 5, "k": 2} | {
            random.choice("nm"): random.choice([130, 300, 40_000])
        }
    edges = [{name: random.choice([0, 1, 1, 2, 3, 3]) for name in "nmk"} for _ in "ab"]
    return (*calls, *edges)


def _draw_case(random):
    smooth = random.random() < 0.35
    case = Case("", tuple(_draw_inputs(random, smooth)), _draw_sizes(random, smooth))
    if any(
        np.prod([at.get(n, n) for n in x.shape]) > 1e6 for x in case.inputs for at in case.sizes
    ):
        raise Rejected
    writer = Statements(random, smooth)
    parameters = [writer.name() for _ in case.inputs]
    namespaces = [
        {"np": np, "to": plain.Transforms(), **dict(zip(parameters, values, strict=True))}
        for values in map(case.arguments, case.sizes[:2])
    ]
    scope = Scope(namespaces, list(parameters))
    lines = writer.block(scope, random.randint(2, 7))
    if smooth:
        lines += retry(lambda: writer.derive(scope))
    results = [name for name in scope.names[:-1] if random.random() < 0.4] + scope.names[-1:]
    lines = [f"def program({', '.join(parameters)}):", *indent(lines)]
    return dataclasses.replace(
        case, source="\n".join([*lines, f"    return [{', '.join(results)}]\n"])
    )


def draw_case(random):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return retry(lambda: _draw_case(random), 100)
