"""Writes a random function of nested loops, with its arguments and the sizes to call it at."""

import ast
import dataclasses
import itertools
import math
import re
import textwrap
from typing import NamedTuple

from fuzz.loops import grammar

MAX_SIZE = 70
MAX_ITERATIONS = 1500
MAX_ELEMENTS = 6000
SIZES = ("n", "m", "q")
_HOLE = re.compile(r"\{([a-z]+)\d?\}")


class Argument(NamedTuple):
    name: str
    value: str
    """An expression in `rng`, the sizes and the earlier arguments."""
    dtype: str
    shape: tuple
    """Expressions in the sizes."""


@dataclasses.dataclass(frozen=True)
class Nest:
    source: str
    """It defines `f`, whose parameters are among the arguments."""
    arguments: tuple
    calls: tuple
    """The values of `SIZES` and of `k` in each call."""
    error: str = ""
    """The one exception that a call may raise, since any of several might be reported."""
    signature: str = ""
    """`named` or `open` makes the sizes symbolic from the first call, which saves a compile."""
    grain: int | None = None
    """See `threads.eager_threads`."""
    optimize: bool = True
    """False spares LLVM's passes, which take half of the time and are not what is under test."""
    topics: tuple = ()

    @property
    def should_compile(self):
        return "aliased" not in self.topics

    @property
    def module(self):
        """Source that defines `f`, `options` for its decorator, and `arguments(*call)`."""
        names = [each.arg for each in ast.parse(self.source).body[0].args.args]
        needed, lines, specs = set(names), [], []
        for name, value, dtype, shape in reversed(self.arguments):
            if name in needed:
                needed |= set(re.findall(r"\w+", value))
                lines.insert(0, f"    {name} = {value}\n")
            if name in names:
                specs.insert(0, (tuple(map(self._declared, shape)), dtype))
        options = f"input_signature=[to.TensorSpec(*x) for x in {specs}]" * bool(self.signature)
        return (
            "import math\nimport numpy as np\nimport traceonce as to\n"
            f"{self.source}options = dict({options})\n"
            f"def arguments(n, m, q, k):\n    rng = np.random.default_rng([n, m, q, k])\n"
            f"{''.join(lines)}    return [{', '.join(names)}]\n"
        )

    def _declared(self, size):
        if size.isdigit():
            return int(size)
        return size if self.signature == "named" and size in SIZES else None

    def __str__(self):
        """A script that runs with `tests` on the path."""
        return f"""{self.module}from fuzz.loops.threads import eager_threads
with eager_threads({self.grain}):
    for g in f, to.function(f, **options):
        for call in {list(self.calls)}:
            try: print(g(*(args := arguments(*call))), args)
            except Exception as error: print(repr(error), args)"""


@dataclasses.dataclass
class Loop:
    variable: str
    size: str
    margins: tuple = (0, 0)
    """How far the variable stays from each end of its size."""
    before: list = dataclasses.field(default_factory=list)
    after: list = dataclasses.field(default_factory=list)


def _indent(lines):
    return textwrap.indent("\n".join(lines), "    ")


def _shape(sizes):
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"


class Writer:
    def __init__(self, random):
        self.random, self.choice = random, random.choice
        self.is_dependent = self.chance(0.5)
        self.read_dtype, self.dtype = self.choice(grammar.DTYPES)
        self.is_real = self.dtype != "complex128"
        self.has_nan = self.read_dtype.startswith("float") and self.chance(0.2)
        self.error = self.choice(list(grammar.FAILURES)) if self.chance(0.12) else ""
        self.topics = {"dependent" if self.is_dependent else "independent", self.dtype}
        self.arguments, self.setup, self.results = [], [], []
        self.inputs, self.outputs = {}, {}
        """The shape of each array of numbers, by name."""
        self.loops, self.windows = [], []
        """The open loops over a size, and the variables of those over a few offsets."""
        self.work, self.shapes = [], []
        """The sizes whose product must stay small, for each statement and for each array."""
        self.numbers = itertools.count()
        self.has_hazard = False

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    # Arrays.

    def argument(self, prefix, shape, dtype, values=None):
        size = _shape(shape)
        if values is None:
            values = f"rng.integers({0 if dtype == 'uint8' else -2}, 6, {size})"
            if dtype == "complex128":
                values = f"({values} + 1j * rng.integers(-2, 3, {size}))"
            elif self.has_nan and prefix == "x":
                values = f"np.where(rng.random({size}) < 0.05, np.nan, {values})"
        value = f"{values.replace('SHAPE', size)}.astype('{dtype}')"
        if self.chance(0.06):
            value += ".copy('F')" if len(shape) > 1 else ".repeat(2)[::2]"
        self.arguments.append(Argument(self.name(prefix), value, dtype, tuple(shape)))
        self.shapes.append(shape)
        return self.arguments[-1].name

    def input(self, shape):
        known = [name for name, each in self.inputs.items() if each == shape]
        if known and self.chance(0.6):
            return self.choice(known)
        name = self.argument("x", shape, self.read_dtype)
        self.inputs[name] = shape
        return name

    def output(self, shape, dtype=None):
        known = [name for name, each in self.outputs.items() if each == shape]
        if known and not dtype and self.chance(0.8 if self.is_dependent else 0.1):
            return self.choice(known)
        if self.chance(0.7):
            name = self.argument("a", shape, dtype or self.dtype)
        else:
            self.shapes.append(shape)
            self.results.append(name := self.name("a"))
            make = self.choice(["zeros", "ones"])
            self.setup.append(f"{name} = np.{make}({_shape(shape)}, '{dtype or self.dtype}')")
        if not dtype:
            self.outputs[name] = shape
        return name

    def view(self, name, shape):
        """Another name for the memory of an output, of the same shape."""
        forms = ["{}", "{}[::-1]", "{}[..., ::-1]", *["{}.T"] * (shape == shape[::-1])]
        value, view = self.choice(forms).format(name), self.name("w")
        if any(each.name == name for each in self.arguments) and self.chance(0.3):
            self.topics.add("aliased")
            self.arguments.append(Argument(view, value, self.dtype, shape))
        else:
            self.setup.append(f"{view} = {value}")
        return view

    def shifted_views(self, shape):
        """Two outputs that lie a few rows apart in one array, or take every other row of it."""
        first, second, by = self.name("w"), self.name("w"), self.choice([1, 1, 2, 5, 17])
        length, one, other = self.choice(
            [(f"{shape[0]} + {by}", f"{by}:", f":-{by}")] * 2 + [(f"2 * {shape[0]}", "::2", "1::2")]
        )
        whole = self.argument("a", (length, *shape[1:]), self.dtype)
        self.setup.append(f"{first}, {second} = {whole}[{one}], {whole}[{other}]")
        self.outputs |= {first: shape, second: shape}
        return self.random.sample([first, second], 2)

    # Indices.

    def some_loops(self, most=2):
        count = self.random.randint(1, min(most, len(self.loops)))
        chosen = self.random.sample(self.loops, count)
        return chosen if self.chance(0.3) else sorted(chosen, key=self.loops.index)

    def nearby(self, loop):
        low, high = loop.margins
        offset = self.choice([-low, high, self.random.randint(-low, high)])
        return f"{loop.variable} + {offset}".replace("+ -", "- ") if offset else loop.variable

    def index(self, size, wild):
        """A position within `size`, which with the chance `wild` is more than a loop's variable."""
        fitting = [loop for loop in self.loops if loop.size == size]
        if fitting and self.windows and self.chance(0.5):
            at = f"{self.choice(fitting).variable} + {self.choice(self.windows)}"
            return self.choice([f"({at}) % {size}", f"min(max({at}, 0), {size} - 1)"])
        if fitting and not self.chance(wild):
            return self.nearby(self.choice(fitting))
        if self.chance(0.2):
            return self.indirect(size)
        if fitting and self.chance(0.5):
            forms = [*grammar.OWN_INDICES, "{i} // 2", "{i} - 1"]
            return self.fill(self.choice(forms), i=self.choice(fitting).variable, n=size)
        return self.fill(self.choice(grammar.INDICES), n=size)

    def indirect(self, size):
        low = self.choice(["0", "0", "0", f"-{size}"])
        return self.element("p", f"rng.integers({low}, max({size}, 1), SHAPE)")

    def element(self, prefix, values, dtype=None):
        """An element of a new input, at the variables of some loops."""
        loops, dtype = self.some_loops(), dtype or self.choice(["int64", "int64", "int32"])
        name = self.argument(prefix, [loop.size for loop in loops], dtype, values)
        return f"{name}[{', '.join(loop.variable for loop in loops)}]"

    def subscript(self, name, shape, indices):
        if len(shape) == 2 and self.chance(0.05):
            return f"{name}[{indices[0]}][{indices[1]}]"
        return f"{name}[{', '.join(indices)}]"

    def anywhere(self, name, shape, wild):
        if " * " in shape[0]:
            outer, inner = shape[0].split(" * ")
            at = f"({self.index(outer, 0)}) * {inner} + {self.index(inner, wild)}"
            return f"{name}[{at}]"
        return self.subscript(name, shape, [self.index(size, wild) for size in shape])

    def cell(self, loops, dtype=None):
        """An element of an output that differs whenever one of these loops' variables does."""
        loops = self.random.sample(loops, len(loops)) if self.chance(0.2) else loops
        shape = tuple(loop.size for loop in loops)
        if len(loops) == 2 and self.chance(0.15):
            name = self.output((" * ".join(shape),), dtype)
            # With a stride that is too short, the rows overlap.
            stride = f"({shape[1]} - 1)" if self.is_dependent and self.chance(0.3) else shape[1]
            return f"{name}[{loops[0].variable} * {stride} + {loops[1].variable}]"
        indices = [
            self.fill(self.choice(grammar.OWN_INDICES), i=loop.variable, n=loop.size)
            if self.chance(0.1)
            else loop.variable
            for loop in loops
        ]
        if self.is_dependent and not dtype and self.chance(0.08):
            return self.subscript(self.shifted_views(shape)[0], shape, indices)
        return self.subscript(self.output(shape, dtype), shape, indices)

    def written(self):
        """An element of an output, often next to the one that this iteration writes."""
        if not self.outputs:
            self.cell(self.loops)
        name, shape = self.choice(list(self.outputs.items())[-2:])
        self.has_hazard = True
        if self.chance(0.12):
            name = self.view(name, shape)
        return self.anywhere(name, shape, 0.3)

    def read(self):
        shape = tuple(loop.size for loop in self.some_loops(3))
        if len(shape) == 2 and self.chance(0.1):
            shape = (" * ".join(shape),)
        return self.anywhere(self.input(shape), shape, 0.15)

    def row(self, loops, length, array):
        """A row or a column of a new array, at the variables of these loops."""
        axes = [(loop.size, loop.variable) for loop in loops]
        axes.insert(self.choice([0, len(axes), len(axes)]), (length, ":"))
        self.work.append([*(loop.size for loop in self.loops), "4"])
        shape, indices = zip(*axes, strict=True)
        return f"{array(shape)}[{', '.join(indices)}]"

    def written_row(self, length):
        known = [x for x in self.outputs.items() if length in x[1] and len(x[1]) > 1]
        shape = (self.choice(self.loops).size, length)
        name, shape = self.choice(known) if known else (self.output(shape), shape)
        indices = [self.index(size, 0.4) for size in shape]
        indices[self.choice([at for at, size in enumerate(shape) if size == length])] = ":"
        return f"{name}[{', '.join(indices)}]"

    # Scalars and statements.

    def scalar(self, start, dtype=None):
        """A variable that is set before one of the open loops, and kept after it."""
        name, depth = self.name("s"), self.random.randrange(len(self.loops))
        self.loops[depth].before.append(f"{name} = {start}")
        if depth:
            self.loops[depth].after.append(f"{self.cell(self.loops[:depth], dtype)} = {name}")
        else:
            self.results.append(name)
        return name

    def number(self, value):
        """A Python number where that merges with no other type, else a NumPy scalar."""
        kind = {"float64": float, "int64": int, "complex128": complex}.get(self.dtype)
        return repr(kind(value)) if kind and self.chance(0.8) else f"np.{self.dtype}({value})"

    def fill(self, form, **given):
        loop = self.choice(self.loops)
        fillings = {"{i}": loop.variable, "{n}": loop.size}
        fillings |= {f"{{{hole}}}": text for hole, text in given.items()}
        length = self.choice(["n", "m", "3"])

        def filling(match):
            if match[0] not in fillings:
                fillings[match[0]] = self.draw(match[1], loop, length)
            return fillings[match[0]]

        return _HOLE.sub(filling, form)

    def draw(self, hole, loop, length):
        match hole:
            case "e":
                forms = grammar.EXPRESSIONS + grammar.REAL_EXPRESSIONS * self.is_real
                return f"({self.fill(self.choice(forms))})"
            case "v":
                is_exact = self.read_dtype == self.dtype
                return self.fill("{e}" if is_exact else "{dtype}({e})")
            case "x":
                wanted = self.is_dependent and self.chance(0.15 if self.has_hazard else 0.7)
                return self.written() if wanted and self.outputs else self.read()
            case "input":
                return self.read()
            case "real":
                return self.fill("{x}" if self.is_real else "{x}.real")
            case "b":
                return f"({self.fill(self.choice(grammar.CONDITIONS))})"
            case "mask":
                density = self.choice([0.03, 0.5, 0.5, 0.97])
                return self.element("b", f"(rng.random(SHAPE) < {density})", "bool")
            case "whole":
                return f"int({self.element('p', 'rng.integers(0, 9, SHAPE)')})"
            case "rare":
                return self.element("p", "rng.integers(0, 50, SHAPE)")
            case "own" | "flag" | "tally":
                return self.cell(self.loops, {"flag": "bool", "tally": "int64"}.get(hole))
            case "part":
                return self.cell(self.some_loops(max(len(self.loops) - 1, 1)))
            case "any":
                return self.written()
            case "bin":
                return f"{self.output((length,))}[{self.indirect(length)}]"
            case "row":
                return self.row(self.loops, length, self.output)
            case "line":
                return self.row(self.some_loops(1), length, self.input)
            case "lines":
                return self.written_row(length)
            case "sum":
                return self.scalar(self.number(self.choice([0, 0, 1])))
            case "best":
                starts = ["np.inf", "-np.inf"] * (self.dtype == "float64")
                return self.scalar(self.choice([self.number(0), self.number(3), *starts]))
            case "count" | "at":
                return self.scalar(0 if hole == "count" else -1, "int64")
            case "found":
                return self.scalar(False, "bool")
            case "t":
                return self.name("t")
            case "scratch":
                size = self.choice(["2", "3", "4", "20", "300", f"{length} + 1"])
                self.work.append([*(each.size for each in self.loops), size])
                return size
            case "kept":
                size, name = self.choice(["1", "3", f"{length} + 1"]), self.name("t")
                self.choice(self.loops).before.append(f"{name} = np.zeros({size}, '{self.dtype}')")
                return name
            case "all" | "packed":
                return (self.input if hole == "all" else self.output)((loop.size,))
            case "i":
                return self.choice(self.loops).variable
            case "dtype":
                return f"np.{self.dtype}"
        return self.choice(grammar.WORDS[hole])

    def statement(self):
        self.work.append([*(loop.size for loop in self.loops), *["3"] * len(self.windows)])
        forms = grammar.STATEMENTS + grammar.REAL_STATEMENTS * 2 * self.is_real
        if self.is_dependent and self.chance(0.4):
            forms = grammar.DEPENDENT_STATEMENTS
        elif self.chance(0.5 if self.is_dependent else 0.25):
            forms = grammar.STORES
        return self.fill(self.choice([x for x in forms if self.is_real or "% 7" not in x]))

    def header(self):
        """A new loop, and what it runs over."""
        sizes = ["n", "n", "m", "m"] if len(self.loops) < 2 else ["n", "m", "q", "q", "3"]
        size = self.choice(sizes) if self.chance(0.95) else self.choice(["2", "9", "16"])
        loop = Loop("ijlh"[len(self.loops)], size)
        alike = [each.variable for each in self.loops if each.size == size]
        if alike and self.chance(0.4):
            forms = ["{0}", "{0} + 1", "{0}, {1}", "{0} + 1, {1}", "{0}, -1, -1"]
            forms.append("max({0} - 2, 0), min({0} + 3, {1})")
            return loop, f"range({self.choice(forms).format(self.choice(alike), size)})"
        if self.loops and self.chance(0.1):
            bounds = (self.element("p", f"rng.integers(0, {size} + 1, SHAPE)") for _ in range(2))
            return loop, f"range({', '.join(itertools.islice(bounds, self.choice([1, 2])))})"
        if self.chance(0.65 if self.is_dependent else 0.25):
            loop.margins = tuple(self.choice([0, 1, 1, 1, 2, 3, 4, 8, 16]) for _ in range(2))
        low, high = loop.margins
        end = f"{size} - {high}" if high else size
        forms = [
            *[f"range({low}, {end})" if low else f"range({end})"] * 9,
            f"range({low}, {end}, {self.choice([2, 2, 3])})",
            f"range({size} - {high + 1}, {low - 1}, {self.choice([-1, -1, -2])})",
            f"reversed(range({low}, {end}))",
        ]
        return loop, self.choice(forms)

    def nest(self, depth):
        loop, space = self.header()
        self.loops.append(loop)
        body = self.nest(depth - 1) if depth > 1 else self.innermost()
        if self.chance(0.15):
            body.insert(self.choice([0, len(body)]), self.statement())
        if self.chance(0.08):
            leave = f"if {self.fill('{b}')}:\n    {self.choice(grammar.EXITS)}"
            body.insert(self.choice([0, len(body)]), leave)
        self.loops.pop()
        return [*loop.before, f"for {loop.variable} in {space}:\n{_indent(body)}", *loop.after]

    def innermost(self):
        if len(self.loops) < 4 and self.chance(0.08):
            self.windows.append("d")
            body = [f"for d in range(-1, {self.choice([2, 3])}):\n{_indent([self.statement()])}"]
            self.windows.pop()
        else:
            body = [self.statement()]
        if self.error:
            self.topics.add(self.error)
            body.insert(self.choice([0, 1]), self.fill(self.choice(grammar.FAILURES[self.error])))
        return body

    def function(self):
        body = self.nest(self.choice([*[1] * 7, *[2] * 9, 3, 3, 3, 4]))
        if self.chance(0.05) and "return" not in "".join(body):
            body += self.nest(1)
        text = "\n".join([*self.setup, *body, "return RESULTS"])
        names = set(re.findall(r"\w+", text))
        for size in sorted(names & set(SIZES)):
            if not any(size in each.shape for each in self.arguments):
                self.input((size,))
            source = self.choice([each for each in self.arguments if size in each.shape])
            text = f"{size} = {source.name}.shape[{source.shape.index(size)}]\n{text}"
        if "k" in names:
            self.arguments.append(Argument("shift", "np.int64(k)", "int64", ()))
            text = f"k = int(shift)\n{text}"
        text = text.replace("RESULTS", f"[{', '.join(self.results)}]")
        parameters = ", ".join(each.name for each in self.arguments)
        return ast.unparse(ast.parse(f"def f({parameters}):\n{_indent([text])}")) + "\n"

    def call(self, least):
        """Sizes at which Python is quick. One of them stays long, so that vectors fill."""
        sizes = {name: self.random.randint(least, MAX_SIZE) for name in SIZES}
        if self.chance(0.2):
            sizes["m"] = sizes["n"]
        spared = self.choice(SIZES[:2])
        for products, most in (self.work, MAX_ITERATIONS), (self.shapes, MAX_ELEMENTS):
            for factors in products:
                used = [x for x in SIZES if x in re.findall(r"\w+", " ".join(factors))]
                while math.prod(eval(x, {}, sizes) for x in factors) > most:
                    name = max(used, key=lambda x: sizes[x] / (6 if x == spared else 1), default="")
                    if sizes.get(name, 0) < 3:
                        break
                    sizes[name] = sizes[name] * 3 // 4
        if not least and self.chance(0.6):
            sizes[self.choice(SIZES[:2])] = self.choice([0, 1, 2, 3])
        return (*sizes.values(), self.choice([0, 1, 1, 2, 3, 7, 20]))


def draw_nest(random):
    writer = Writer(random)
    source = writer.function()
    signature = random.choice(["", *["named", "open"] * 4])
    calls = [writer.call(least) for least in (9, 9, 0)]
    grain = random.choice([1, 1, 1, 40, None])
    optimize, topics = writer.chance(0.1), tuple(sorted(writer.topics))
    return Nest(
        source,
        tuple(writer.arguments),
        tuple(calls),
        writer.error,
        signature,
        grain,
        optimize,
        topics,
    )
