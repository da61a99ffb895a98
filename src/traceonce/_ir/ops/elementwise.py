"""Elementwise ops, and the table of ufuncs with their derivatives.

Inputs are scalars or have one rank, and along each axis they agree or have the constant size 1.
Nothing is promoted here: the NumPy layer converts first.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from traceonce._errors import TraceError
from traceonce._ir.graph.core_ops import as_size, constant, literal
from traceonce._ir.graph.failures import Failed, Failure, Requirement
from traceonce._ir.graph.node import FUSABLE, Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import BOOL, DTYPES, INT64, SIZE, ArrayType, DType
from traceonce._ir.ops.shaping import (
    Zero,
    align_batched,
    batch_all,
    broadcast,
    only,
    valid_shape,
    with_rank,
)
from traceonce._records import record


def common_shape(op: Op, inputs: Sequence[Node]) -> Shape:
    """The shape that the inputs of an elementwise op broadcast to."""
    shapes = {node.shape for node in inputs} - {()}
    if len(shapes) <= 1:
        return next(iter(shapes), ())
    op.expect(len(set(map(len, shapes))) == 1, "scalars or equal ranks")
    axes = [set(axis) - {1} or {1} for axis in zip(*shapes, strict=True)]
    op.expect(all(len(axis) == 1 for axis in axes), "sizes that are equal or 1")
    return tuple(axis.pop() for axis in axes)


def align_batch(inputs: Sequence[Node], batched: Sequence[bool]) -> list[Node]:
    """Inputs that broadcast against each other, with the batch axis in front."""
    pairs = list(zip(inputs, batched, strict=True))
    rank = max(node.rank - is_batched for node, is_batched in pairs)
    return [
        align_batched(node, rank) if is_batched else with_rank(node, node.rank and rank + 1)
        for node, is_batched in pairs
    ]


class Pointwise(Op):
    """The base of every op whose result at an index reads its inputs at that index alone."""

    cost: ClassVar[int] = 1
    """Roughly how many additions an element takes, for an op that stands for a long formula."""

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*align_batch(inputs, batched))


Partial = Callable[..., Node | float]
"""A partial derivative, as a function of the inputs and then the result."""


class Definition(NamedTuple):
    """The signature and the derivatives of one elementwise function."""

    arity: int
    kinds: str
    """The kinds of dtype accepted, in NumPy's letters."""
    partials: tuple[Partial, ...] = ()
    """A partial derivative for each input, or none if the function is piecewise constant."""
    commutes: bool = False
    is_predicate: bool = False
    """Whether the result is a bool."""


DEFINITIONS: dict[str, Definition] = {}

STABLE_TERMS: dict[tuple[str, int], Callable[[Node, Node], Tangent]] = {}
"""By function and input, a better term of a real tangent than the partial derivative gives.

It takes the node and that input's tangent, and may decline with None. `saturation.py` fills this.
"""


@record
class Elementwise(Pointwise):
    """The NumPy or `scipy.special` ufunc of this name, on inputs of one dtype."""

    kind = "elementwise"
    function: str

    def __call__(self, *operands: Node | float) -> Node:
        inputs = as_nodes(operands)
        commutes = self.function in DEFINITIONS and DEFINITIONS[self.function].commutes
        # NumPy rounds only one of the products in an imaginary part, so there the order shows.
        if commutes and not (inputs and inputs[0].dtype.kind == "c" and self == multiply):
            inputs.sort(key=lambda node: node.serial)
        return super().__call__(*inputs)

    @property
    def name(self) -> str:
        return self.function

    @property
    def takes_strings(self) -> bool:
        return self.function in DEFINITIONS and "O" in DEFINITIONS[self.function].kinds

    @property
    def ufunc(self) -> Any:
        if hasattr(np, self.function):
            return getattr(np, self.function)
        import scipy.special

        return getattr(scipy.special, self.function)

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.function in DEFINITIONS, "a known function")
        definition = DEFINITIONS[self.function]
        self.expect(len(inputs) == definition.arity, "another number of inputs")
        dtype = inputs[0].dtype
        self.expect(all(node.dtype == dtype for node in inputs), "one dtype")
        self.expect(dtype.kind in definition.kinds, "another kind of dtype")
        return ArrayType(BOOL if definition.is_predicate else dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        dtype = BOOL if DEFINITIONS[self.function].is_predicate else np.result_type(arrays[0])
        return self.ufunc(*arrays).astype(dtype, copy=False)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        # Partials depend on primal values alone, so every direction and order shares them.
        partials = DEFINITIONS[self.function].partials
        scale = _scale_or_zero if self in (maximum, minimum) else _scale

        def term(at: int, tangent: Node) -> Node:
            rule = STABLE_TERMS.get((self.function, at)) if node.dtype.kind == "f" else None
            stable = rule(node, tangent) if rule else None
            return scale(tangent, partials[at](*node.inputs, node)) if stable is None else stable

        moving = enumerate(tangents[: len(partials)])
        total = add_tangents(term(at, each) for at, each in moving if each is not None)
        return None if total is None else broadcast(total, node.shape)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        allowed = self.function in ("add", "subtract", "negative")
        allowed |= self.function == "multiply" and not all(linear)
        allowed |= self == divide and not linear[1]
        if not allowed:
            raise NoRule(f"{self.name} is not linear")
        if self == divide:
            return [cotangent / node.inputs[1], None]
        partials = DEFINITIONS[self.function].partials
        return [
            _scale(cotangent, partial(*node.inputs, node)) if wanted else None
            for partial, wanted in zip(partials, linear, strict=True)
        ]


@record
class Fusable(Elementwise):
    """An addition, subtraction or product that need not be rounded as NumPy's is.

    A product and the sum that uses it become one `MultiplyAdd` only if both are of this class.
    """

    kind = "fusable"

    @property
    def printed_name(self) -> str:
        return f"fusable_{self.function}"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.function in FUSABLE, "a sum, a difference or a product")
        return super().infer(*inputs)


@record
class MultiplyAdd(Pointwise):
    """`x * y + z`, rounded once where the processor can.

    The graph, not the backend, decides what fuses, so a value computed twice is the same twice.
    It is made only once derivatives are done, and is never saved.
    """

    name = "multiply_add"

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(inputs[0].dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0] * arrays[1] + arrays[2]


@record
class Where(Pointwise):
    kind = "where"
    takes_strings = True

    def __call__(self, *operands: Node | float) -> Node:
        return super().__call__(*as_nodes(operands[:1]), *as_nodes(operands[1:]))

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 3 and inputs[0].dtype == BOOL, "a condition and two choices")
        self.expect(inputs[1].dtype == inputs[2].dtype, "choices of one dtype")
        return ArrayType(inputs[1].dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        return np.where(*arrays)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        choices = (Zero(node.dtype)() if each is None else each for each in tangents[1:])
        condition, chosen, otherwise = node.inputs
        # A NaN fails the test, so a rectifier that is written this way round keeps it.
        is_tested = condition.op in (less, less_equal) and otherwise in condition.inputs
        if is_tested and otherwise.rank and _is_function_of(chosen, otherwise, depth=3):
            condition = Kink()(condition)
        return broadcast(self(condition, *choices), node.shape)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        condition, zero = node.inputs[0], Zero(node.dtype)()
        return [None, self(condition, cotangent, zero), self(condition, zero, cotangent)]


@record
class Convert(Pointwise):
    """A cast to another dtype, as by `astype`."""

    kind = "convert"
    dtype: DType

    @property
    def takes_strings(self) -> bool:
        return self.dtype == BOOL

    def infer(self, *inputs: Node) -> ArrayType:
        if self.dtype.hasobject:
            message = "numbers cannot be traced among strings, or in an array of dtype object"
            raise TraceError(located(message, user_line()))
        self.expect(self.dtype in DTYPES.values(), "a supported dtype")
        return ArrayType(self.dtype, only(self, inputs).shape)

    def evaluate(self, *arrays: Any) -> Any:
        # Dropping an imaginary part here keeps NumPy from warning of it.
        return np.asarray(arrays[0] if self.dtype.kind in "bc" else arrays[0].real).astype(
            self.dtype
        )

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return None if tangents[0] is None else convert(tangents[0], self.dtype)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [convert(cotangent, node.inputs[0].dtype)]


class PassThrough(Pointwise):
    """The base of the ops whose value is their first input's."""

    takes_strings = True

    def infer(self, *inputs: Node) -> ArrayType:
        return only(self, inputs)

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0]

    def decompose(self, *inputs: Node) -> Node | None:
        return inputs[0]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return None if tangents[0] is None else broadcast(tangents[0], node.shape)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [cotangent, *[None] * len(linear[1:])]


@record
class Fresh(PassThrough):
    """An identity that is never interned, so that a derivative can be taken by this node alone."""

    kind = "fresh"
    __eq__, __hash__ = object.__eq__, object.__hash__


@record
class Kink(PassThrough):
    """Marks the test in the tangent of a maximum or a threshold, which never drops a NaN.

    Reverse mode need not follow its mask through products, which would slow every ReLU.
    """

    kind = "kink"


@record
class Surrogate(PassThrough):
    """`Surrogate()(value, same)` is `value`, with the derivative of another way to compute it."""

    kind = "surrogate"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[0].type == inputs[1].type, "two of one type")
        return inputs[0].array_type

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return tangents[1]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [None, cotangent]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*batch_all(count, inputs, batched))


@record
class StopGradient(PassThrough):
    kind = "stop_gradient"

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return None


@record
class Extent(PassThrough):
    """Checks that an int64 scalar is not negative, so that it can be used as a dimension."""

    kind = "extent"
    is_dimension = True

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs) == SIZE, "an int64 scalar")
        return SIZE

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((as_size(inputs[0]),))

    def decompose(self, *inputs: Node) -> None:
        return None

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return Require(ValueError, "negative dimensions are not allowed")(inputs[0], inputs[0] >= 0)


@record
class Require(PassThrough):
    """`Require(error, message)(value, condition, *details)` raises wherever the condition is false.

    The details are int64s for the `{}`s in the message.
    """

    kind = "require"
    error: type[Exception]
    message: str

    @property
    def failure(self) -> Failure:
        return Failure(self.error, self.message)

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(2 <= len(inputs) <= 10 and inputs[1].dtype == BOOL, "a value and a condition")
        self.expect(all(node.dtype == INT64 for node in inputs[2:]), "int64 details")
        return ArrayType(inputs[0].dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        value, condition, *details = np.broadcast_arrays(*arrays)
        if not condition.all():
            raise Failed(*(detail.flat[condition.argmin()] for detail in details))
        return value

    def decompose(self, *inputs: Node) -> None:
        return None


def as_nodes(operands: Sequence[Node | float]) -> list[Node]:
    """Make constants of any numbers, in the dtype of the nodes beside them."""
    dtype = next((each.dtype for each in operands if isinstance(each, Node)), None)
    return [each if isinstance(each, Node) else constant(each, dtype) for each in operands]


def convert(node: Node, dtype: DType) -> Node:
    return node if node.dtype == dtype else Convert(dtype)(node)


def add_tangents(tangents: Iterable[Tangent]) -> Tangent:
    present = [tangent for tangent in tangents if tangent is not None]
    return functools.reduce(operator.add, present) if present else None


def _is_function_of(node: Node, x: Node, depth: int) -> bool:
    """Whether a few elementwise ops make a node from `x` and scalars alone."""
    if node is x or not node.rank:
        return True
    is_open = depth > 0 and isinstance(node.op, Elementwise)
    return is_open and all(_is_function_of(each, x, depth - 1) for each in node.inputs)


def _scale(tangent: Node, partial: Node | float) -> Node:
    number = literal(partial) if isinstance(partial, Node) else partial
    return tangent if number == 1 else -tangent if number == -1 else tangent * partial


def _scale_or_zero(tangent: Node, partial: Node | float) -> Node:
    """Like `_scale`, but a zero factor gives zero even for an infinite or NaN tangent."""
    return where(Kink()(equal(partial, 0)), Zero(tangent.dtype)(), tangent * partial)


def _define(
    name: str,
    arity: int,
    kinds: str,
    *partials: Partial,
    commutes: bool = False,
    predicate: bool = False,
) -> Elementwise:
    DEFINITIONS[name] = Definition(arity, kinds, partials, commutes, predicate)
    return Elementwise(name)


def _real(name: str, *partials: Partial) -> Elementwise:
    return _define(name, len(partials), "f", *partials)


def _analytic(name: str, *partials: Partial) -> Elementwise:
    """Define a function of real or complex numbers, with the same derivatives for both."""
    return _define(name, len(partials), "fc", *partials)


def _extremum_partial(own: Node, other: Node, result: Node) -> Node:
    """A partial derivative of a maximum or minimum. A tie is split evenly."""
    return convert(equal(own, result), own.dtype) - 0.5 * convert(equal(own, other), own.dtype)


def _power_by_base(x: Node, y: Node, z: Node) -> Node | float:
    if (exponent := literal(y)) is not None:
        if exponent in (0, 1):
            return 1 if exponent else Zero(x.dtype)()
        return y * (x if exponent == 2 else power(x, exponent - 1))
    return y * power(x, where(equal(x, 0) & equal(y, 0), 0, y - 1))


def _over_length(side: Node, length: Node) -> Node:
    """A partial derivative of `hypot`. At the origin it is 0, as that of `absolute` is."""
    return side / where(equal(length, 0), math.inf, length)


def _over_squared_length(numerator: Node, x: Node, y: Node) -> Node:
    return numerator / hypot(x, y) / hypot(x, y)


ANY, NUMBERS, REALS, BITS = "biufc", "iufc", "iuf", "biu"
ORDERED = ANY + "O"
where, stop_gradient = Where(), StopGradient()

add = _define("add", 2, ANY, lambda x, y, z: 1, lambda x, y, z: 1, commutes=True)
subtract = _define("subtract", 2, NUMBERS, lambda x, y, z: 1, lambda x, y, z: -1)
multiply = _define("multiply", 2, ANY, lambda x, y, z: y, lambda x, y, z: x, commutes=True)
divide = _analytic("divide", lambda x, y, z: 1 / y, lambda x, y, z: -z * (1 / y))
negative = _define("negative", 1, NUMBERS, lambda x, y: -1)
absolute = _define("absolute", 1, "b" + REALS, lambda x, y: sign(x))
sign: Elementwise = _define("sign", 1, REALS)
copysign = _define("copysign", 2, "f", lambda x, y, z: sign(x) * sign(z))
maximum = _define("maximum", 2, ANY, _extremum_partial, lambda x, y, z: _extremum_partial(y, x, z))
minimum = _define("minimum", 2, ANY, _extremum_partial, lambda x, y, z: _extremum_partial(y, x, z))
floor_divide = _define("floor_divide", 2, REALS)
remainder = _define("remainder", 2, REALS, lambda x, y, z: 1, lambda x, y, z: -floor_divide(x, y))
fmod = _define("fmod", 2, REALS, lambda x, y, z: 1, lambda x, y, z: rint((z - x) / y))
floor = _define("floor", 1, "f")
ceil = _define("ceil", 1, "f")
trunc = _define("trunc", 1, "f")
rint: Elementwise = _define("rint", 1, "f")

power = _define(
    "power", 2, NUMBERS, _power_by_base, lambda x, y, z: z * log(where(equal(x, 0), 1, x))
)
sqrt = _analytic("sqrt", lambda x, y: 0.5 / y)
cbrt = _real("cbrt", lambda x, y: 1 / (3 * y * y))
hypot = _real("hypot", lambda x, y, z: _over_length(x, z), lambda x, y, z: _over_length(y, z))
exp = _analytic("exp", lambda x, y: y)
exp2 = _analytic("exp2", lambda x, y: y * math.log(2))
expm1 = _analytic("expm1", lambda x, y: exp(x))
log: Elementwise = _analytic("log", lambda x, y: 1 / x)
log2 = _analytic("log2", lambda x, y: (1 / math.log(2)) / x)
log10 = _analytic("log10", lambda x, y: (1 / math.log(10)) / x)
log1p = _analytic("log1p", lambda x, y: 1 / (1 + x))
sin = _analytic("sin", lambda x, y: cos(x))
cos: Elementwise = _analytic("cos", lambda x, y: -sin(x))
tan = _analytic("tan", lambda x, y: 1 + y * y)
arcsin = _analytic("arcsin", lambda x, y: 1 / sqrt((1 - x) * (1 + x)))
arccos = _analytic("arccos", lambda x, y: -1 / sqrt((1 - x) * (1 + x)))
arctan = _analytic("arctan", lambda x, y: 1 / (1 + x * x))
arctan2 = _real(
    "arctan2",
    lambda x, y, z: _over_squared_length(y, x, y),
    lambda x, y, z: _over_squared_length(-x, x, y),
)
sinh = _analytic("sinh", lambda x, y: cosh(x))
cosh: Elementwise = _analytic("cosh", lambda x, y: sinh(x))
tanh = _analytic("tanh", lambda x, y: 1 - y * y)
arcsinh = _analytic("arcsinh", lambda x, y: 1 / (hypot(x, 1) if x.dtype.kind == "f" else cosh(y)))
arccosh = _analytic("arccosh", lambda x, y: 1 / (sqrt(x - 1) * sqrt(x + 1)))
arctanh = _analytic("arctanh", lambda x, y: 1 / ((1 - x) * (1 + x)))
erf = _real("erf", lambda x, y: 2 / math.sqrt(math.pi) * exp(-x * x))
erfc = _real("erfc", lambda x, y: -2 / math.sqrt(math.pi) * exp(-x * x))

equal: Elementwise = _define("equal", 2, ORDERED, commutes=True, predicate=True)
not_equal = _define("not_equal", 2, ORDERED, commutes=True, predicate=True)
less = _define("less", 2, ORDERED, predicate=True)
less_equal = _define("less_equal", 2, ORDERED, predicate=True)
signbit = _define("signbit", 1, "f", predicate=True)

bitwise_and = _define("bitwise_and", 2, BITS, commutes=True)
bitwise_or = _define("bitwise_or", 2, BITS, commutes=True)
bitwise_xor = _define("bitwise_xor", 2, BITS, commutes=True)
invert = _define("invert", 1, BITS)
left_shift = _define("left_shift", 2, "iu")
right_shift = _define("right_shift", 2, "iu")
