"""Writes a random module: its definitions, a function to decorate, and calls between changes."""

import ast
import dataclasses
import re
import textwrap

from fuzz.python import grammar

_HOLE = re.compile(r"\$([A-Za-z]+)(\d?)(!(?!=))?")
_NAME = re.compile(r"(?<![\w.$])[A-Za-z_]\w*")
_COMPOUND = re.compile(r"\$(s|i|b|a|c|span)\b")
_DEFINITIONS, _LOCALS, _PARAMETERS = map(grammar.declared, ("define", "local", "parameter"))
_GLOBALS = set().union(*_DEFINITIONS.values())
_ERRORS = [
    "ValueError",
    "Halt",
    "AssertionError",
    "IndexError",
    "ZeroDivisionError",
    "KeyError",
    "NameError",
]

_CLOSURE = """def build(cell):
{function}
    def set_cell(v):
        nonlocal cell
        cell = v
    return f, set_cell
f, set_cell = build(1.5)"""
_METHOD = """class Host:
    level = 0.5
{function}
host = Host()"""
_PREAMBLE = """import traceonce as to
decorate = to.function(jit_compile={jit_compile})  # Compare with `lambda f: f`.
def call(f, *args):
    try: print(f(*args))
    except Exception as error: print(repr(error))
"""


@dataclasses.dataclass(frozen=True)
class Script:
    source: str
    """A module, with `decorate` and `call(f, *args)` among its globals."""
    error: str = "ValueError"
    """The one exception that a call may raise, since any of several might be reported."""
    jit_compile: bool = False
    has_source: bool = True
    topics: tuple = ()

    @property
    def should_compile(self):
        return self.has_source and set(self.topics) <= set(grammar.COMPILABLE)

    def __str__(self):
        """A script that runs by itself."""
        source = re.sub(r"\n+", "\n", self.source).rstrip()
        preamble = _PREAMBLE.format(jit_compile=self.jit_compile)
        if "random" in source:
            preamble += "import random, numpy as np; random.seed(0); np.random.seed(0)\n"
        return preamble + (source if self.has_source else f'exec("""\n{source}\n""")')


@dataclasses.dataclass(frozen=True)
class Context:
    depth: int = 2
    """How many more levels an expression may have."""
    nesting: int = 0
    in_loop: bool = False
    variables: tuple = ()
    """The loop variables in scope, each after the hole that it can fill."""


def _indent(text):
    return textwrap.indent(text, "    ")


def _names(text):
    return set(_NAME.findall(text))


class Writer:
    def __init__(self, random, topics):
        self.random = random
        self.topics = [grammar.TOPICS[name] for name in topics]
        self.error = random.choice(_ERRORS)
        self.size = random.choice([2, 3, 4, 5])

    def forms(self, hole):
        """Mostly the chosen topics' forms, so that a short function meets their objects often."""
        holes = [hole, self.error] if hole == "fail" else [hole]
        special = [form for rules in self.topics for each in holes for form in rules.get(each, [])]
        if special and (hole not in grammar.CORE or self.random.random() < 0.55):
            return special
        return grammar.CORE.get(hole) or next(
            rules[hole] for rules in grammar.TOPICS.values() if hole in rules
        )

    def draw(self, hole, context):
        match hole:
            case "error":
                return self.error
            case "vector" | "four":
                size = 4 if hole == "four" else self.size
                return f"np.array({[self.random.randint(-6, 6) / 2 for _ in range(size)]})"
            case "I" | "E":
                return f"{hole.lower()}{context.nesting}"
        variables = [name for kind, name in context.variables if kind == hole]
        if variables and self.random.random() < 0.4:
            return self.random.choice(variables)
        forms = self.forms(hole)
        if hole in ("do", "nest", "fail"):
            depth = self.random.choice([0, 1, 1, 2])
        else:
            depth = context.depth - 1
            if depth < 0:
                simple = [form for form in forms if not _COMPOUND.search(form)]
                forms = simple or (forms if depth > -2 else self.leaves(hole) or forms)
        return self.fill(self.random.choice(forms), dataclasses.replace(context, depth=depth))

    def leaves(self, hole):
        return [form for form in grammar.CORE.get(hole, []) if not _COMPOUND.search(form)]

    def fill(self, form, context):
        shared = {}

        def filling(match):
            hole, digit, is_bounded = match.groups()
            if hole in ("block", "loop"):
                text = self.inner_block(form, hole == "loop", context)
            elif digit:
                text = shared.setdefault(match[0], self.draw(hole, context))
            else:
                text = self.draw(hole, context)
            line = form[: match.start()].rpartition("\n")[2]
            text = text.replace("\n", "\n" + " " * (len(line) - len(line.lstrip())))
            return f"({text} % 8)" if is_bounded and context.in_loop else text

        return _HOLE.sub(filling, form)

    def inner_block(self, form, is_loop, outer):
        bound = [(kind, self.draw(x, outer)) for kind, x in ("iI", "sE") if f"${x}" in form]
        if "else:" in form and not is_loop:
            bound = []  # A loop that had no iterations has bound nothing.
        variables = (*outer.variables, *bound)
        context = Context(1, outer.nesting + 1, outer.in_loop or is_loop, variables)
        lines = [self.statement(context) for _ in range(self.random.choice([1, 1, 2]))]
        if self.random.random() < (0.35 if is_loop else 0.1):
            exits = ["return RESULT", *["break", "continue"] * 2 * context.in_loop]
            leave = f"if {self.draw('b', context)}:\n    {self.random.choice(exits)}"
            lines.insert(self.random.randint(0, len(lines)), leave)
        return "\n".join(lines)

    def statement(self, context):
        is_nested = self.random.random() < (0.4, 0.15, 0)[context.nesting]
        return self.draw("nest" if is_nested else "do", context)

    def declarations(self, table, text):
        """The entries of the table that the text needs, directly or through each other."""
        drawn, names = {}, _names(text)
        while missing := [hole for hole in table if hole not in drawn and table[hole] & names]:
            for hole in missing:
                drawn[hole] = self.draw(hole, Context())
                names |= _names(drawn[hole])
        return [drawn[hole] for hole in table if hole in drawn]

    def function(self):
        """Its definition, the expression that names it, and the holes of its arguments."""
        length = self.random.choice([1, 2, 2, 3, 3, 4])
        body = "\n".join(self.statement(Context()) for _ in range(length))
        # Work that can raise feeds `total`, so that is always returned.
        results = ["total", *sorted(_names(body) & {"s", "m", "u", "q", "items"})]
        if any("result" in rules for rules in self.topics) and self.random.random() < 0.4:
            results.append(self.draw("result", Context(1)))
        body = f"{body}\nreturn RESULT".replace("RESULT", ", ".join(results))
        body = "\n".join([*self.declarations(_LOCALS, body), body])
        names = _names(body) | {"x"}
        if {"self", "cell"} <= names:
            body, names = body.replace("self.level", "cell"), names - {"self"}
        holes = [hole for hole, bound in _PARAMETERS.items() if bound & names]
        parameters = ["self"] * ("self" in names) + [hole.split()[1] for hole in holes]
        stored = {
            node.id
            for node in ast.walk(ast.parse(body))
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        scopes = [f"global {name}" for name in sorted(stored & _GLOBALS)]
        scopes += ["nonlocal cell"] * ("cell" in stored)
        text = f"@decorate\ndef f({', '.join(parameters)}):\n" + _indent("\n".join([*scopes, body]))
        if "self" in names:
            return _METHOD.format(function=_indent(text)), "host.f", holes
        return (_CLOSURE.format(function=_indent(text)) if "cell" in names else text), "f", holes

    def calls(self, callee, holes, defined):
        """Most arguments stay from call to call, since only a trace that is reused can be stale."""
        changes = [
            form
            for rules in (grammar.CORE, *self.topics)
            for form in rules.get("change", [])
            if _names(form) & (defined - {"np"})
            and not (_names(form) & {"host", "set_cell"}) - defined
        ]
        arguments = {hole: self.draw(hole, Context()) for hole in holes}
        lines = []
        for _ in range(self.random.randint(3, 5) - 1):
            lines.append(f"call({callee}, {', '.join(arguments.values())})")
            if self.random.random() < 0.5:
                if self.random.random() < 0.4:
                    self.size = self.random.choice([2, 3, 4, 5, 6, 10])
                form = "xs, ys = $vector, $vector" if "ys" in defined else "xs = $vector"
                lines.append(self.fill(form, Context()))
            for form in self.random.choices(changes, k=self.random.choice([0, 1, 1, 2])):
                lines.append(self.fill(form, Context()))
            for hole in holes:
                if self.random.random() < 0.3:
                    arguments[hole] = self.draw(hole, Context())
        return "\n".join([*lines, f"call({callee}, {', '.join(arguments.values())})"])

    def module(self):
        function, callee, holes = self.function()
        size = self.size
        arguments = " ".join(
            form
            for rules in (grammar.CORE, *self.topics)
            for hole in holes
            for form in rules.get(hole, [])
        )
        reached = "\n".join([function, arguments])
        reached = "\n".join([*self.declarations(_DEFINITIONS, reached), reached])
        defined = _names(reached) & (_GLOBALS | {"host", "set_cell"})
        if "np.random." in function:
            defined.add("random")
        text = f"{function}\n{self.calls(callee, holes, defined)}"
        self.size = size
        return "\n".join([*self.declarations(_DEFINITIONS, text), text])


def draw_script(random):
    topics = random.sample(grammar.COMPILABLE, random.choice([1, 1, 2, 2, 3]))
    if random.random() < 0.25:
        topics[0] = random.choice([x for x in grammar.TOPICS if x not in grammar.COMPILABLE])
    writer = Writer(random, topics)
    return Script(
        ast.unparse(ast.parse(writer.module())) + "\n",
        writer.error,
        jit_compile=random.random() < 0.05,
        has_source=random.random() > 0.04,
        topics=tuple(topics),
    )
