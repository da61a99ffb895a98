"""Ops, nodes, and the trace that interns nodes by content (hash-consing).

These refer to each other, so they share a file: calling an `Op` on nodes asks the current `Trace`
for a `Node`, which belongs to a `Scope`.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeAlias, cast

from traceonce._errors import GraphError, TraceError, Unsupported
from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.sizes import Polynomial, Shape, Size
from traceonce._ir.graph.source_info import Origin, located, user_line
from traceonce._ir.graph.types import MAX_RANK, ArrayType, DType, Type

Tangent: TypeAlias = "Node | None"
"""A tangent or a cotangent. None is a symbolic zero."""

FUSABLE = ("add", "subtract", "multiply")
"""The functions that can be part of a fused multiply-add."""
_TYPE = operator.attrgetter("type")


class NoRule(Exception):
    """An op cannot be differentiated, transposed or batched as asked."""


class Op:
    """An operation and its attributes: each subclass is a `@record`.

    Calling an op on nodes gives a node. The rules build nodes in the current trace.
    """

    kinds: ClassVar[dict[str, type[Op]]] = {}
    """Every class that has a `kind` of its own. Saved files name ops by it."""

    kind: ClassVar[str]
    has_effect: ClassVar[bool] = False
    takes_buffers: ClassVar[bool] = False
    """Whether the inputs and results may be growing buffers (see `ops/buffers.py`)."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            Op.kinds[cls.kind] = cls

    def __call__(self, *inputs: Node) -> Node:
        return current_trace().add(self, inputs)

    @property
    def name(self) -> str:
        return self.kind

    @property
    def printed_name(self) -> str:
        """The name in a printed graph. With the attributes, it tells any two ops apart."""
        return self.name

    @property
    def takes_strings(self) -> bool:
        """Whether the inputs may be strings. `split_strings` must then have a rule for the op."""
        return False

    def infer(self, *inputs: Node) -> Type:
        """The result's type. This must check everything that native code will rely on."""
        raise NotImplementedError

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        """What the sizes must satisfy when the program runs."""
        return ()

    @property
    def failure(self) -> Failure | None:
        """What the op raises, if some data can make it fail."""
        return None

    def evaluate(self, *arrays: Any) -> Any:
        """Compute the result with NumPy, changing no argument. All sizes are ints by now."""
        raise NotImplementedError

    def decompose(self, *inputs: Node) -> Node | None:
        """The same value from other ops, or None. For lowering, and for passes with no rule."""
        return None

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        """The tangent of a floating-point `node`, given that at least one input has a tangent."""
        raise NoRule(f"{self.name} has no derivative")

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
        """Cotangents for the inputs. Only those for the `linear` ones are read.

        Where an input was broadcast, the caller sums its cotangent back to the input's shape.
        """
        raise NoRule(f"{self.name} is not linear")

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        """The result for `count` elements at once. Batched values have a new leading axis."""
        raise NoRule(f"{self.name} has no batching rule")

    def code_size(self, *inputs: Node) -> int:
        """Roughly how much code the op compiles to, where an elementwise op counts as 1."""
        return 1

    def expect(self, condition: bool, what: str) -> None:
        """Raise GraphError unless the condition holds."""
        if not condition:
            raise GraphError(f"{self.name}: expected {what}")

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    @functools.cached_property
    def symbols(self) -> tuple[Node, ...]:
        """The nodes that the sizes among the attributes refer to."""
        found: list[Size] = []

        def note(size: Size) -> Size:
            found.append(size)
            return size

        _map_sizes(tuple(self.attributes.values()), note)
        return symbols_of(found)

    def map_sizes(self, function: Callable[[Size], Size]) -> Self:
        """The same op, with `function` applied to each symbolic size in its attributes."""
        if not self.symbols:
            return self
        changes = {name: _map_sizes(value, function) for name, value in self.attributes.items()}
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _map_sizes(attribute: Any, function: Callable[[Size], Size]) -> Any:
    if isinstance(attribute, Polynomial):
        return function(attribute)
    if isinstance(attribute, ArrayType):
        return attribute.map_sizes(function)
    if type(attribute) is tuple:
        return tuple(_map_sizes(item, function) for item in attribute)
    return attribute


def symbols_of(shape: Iterable[Size]) -> tuple[Node, ...]:
    """The nodes that some sizes depend on."""
    return cast("tuple[Node, ...]", tuple(sizes.symbols(*shape)))


def _operator(name: str, *, reflected: bool = False) -> Callable[[Node, Node | float], Node]:
    def method(self: Node, other: Node | float) -> Node:
        kind = "fusable" if name in FUSABLE and self.dtype.kind in "fc" else "elementwise"
        return _elementwise(name, kind)(*((other, self) if reflected else (self, other)))

    return method


@functools.cache
def _elementwise(name: str, kind: str = "elementwise") -> Callable[..., Node]:
    """The op behind an operator. It is defined in `ops/`, and so looked up by its kind."""
    return cast("Callable[[str], Op]", Op.kinds[kind])(name)


class Node(sizes.Symbol):
    """An immutable value: an op applied to inputs. Sorting by `serial` is a topological order.

    Operators build elementwise nodes, without promotion, so that rules read as formulas. Their
    `+`, `-` and `*` are `Fusable`, so a rule that rebuilds the user's arithmetic calls the op.
    `==` is identity. A scalar int64 node can be a symbol in other nodes' sizes.
    """

    __slots__ = (
        "_requirements",
        "dependencies",
        "inputs",
        "is_string",
        "op",
        "origin",
        "scope",
        "type",
    )

    def __init__(
        self, op: Op, inputs: tuple[Node, ...], type: Type, scope: Scope, origin: Origin | None
    ) -> None:
        super().__init__()
        self.op, self.inputs, self.type, self.scope, self.origin = op, inputs, type, scope, origin
        self.dependencies = inputs + op.symbols
        self.is_string = isinstance(type, ArrayType) and type.dtype.hasobject
        self._requirements: tuple[Requirement, ...] | None = None

    @property
    def array_type(self) -> ArrayType:
        if isinstance(self.type, tuple):
            raise GraphError(f"{self.op.name} has several results, and none was chosen")
        return self.type

    @property
    def types(self) -> tuple[ArrayType, ...]:
        return self.type if isinstance(self.type, tuple) else (self.type,)

    @property
    def dtype(self) -> DType:
        return (self.type if type(self.type) is ArrayType else self.array_type).dtype

    @property
    def shape(self) -> Shape:
        return (self.type if type(self.type) is ArrayType else self.array_type).shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_buffer(self) -> bool:
        return not isinstance(self.type, tuple) and self.type.is_buffer

    @property
    def nonnegative(self) -> bool:
        """Whether this is a dimension: an int64 scalar that is known not to be negative."""
        return bool(getattr(self.op, "is_dimension", False))

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """The op's requirements that could not be proved."""
        if self._requirements is None:
            stated = self.op.requirements(*self.inputs)
            self._requirements = tuple(each for each in stated if not each.always_holds())
        return self._requirements

    @property
    def can_fail(self) -> bool:
        return self.op.failure is not None or bool(self.requirements)

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value")

    def __repr__(self) -> str:
        return f"<s{self.serial} = {self.op.name}: {', '.join(map(str, self.types))}>"

    def __neg__(self) -> Node:
        return _elementwise("negative")(self)

    def __invert__(self) -> Node:
        return _elementwise("invert")(self)

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")


class Scope:
    """A region of a trace, such as a loop's body. Its nodes may be used only while it is open."""

    __slots__ = ("depth", "trace")

    def __init__(self, trace: Trace | None, depth: int = 0) -> None:
        self.trace: Trace | None = trace
        self.depth = depth

    @property
    def is_visible(self) -> bool:
        return self.trace is not None and self.trace is _state.trace


class Trace:
    """Builds nodes, and interns them so that equal ops on equal inputs give the same node.

    While `recording` the user's code, sizes that can never fit raise at once, as in NumPy. In a
    pass they raise at run time, since the code may be on a branch that is never taken.
    """

    def __init__(self, *, recording: bool) -> None:
        self.recording = recording
        self.origin: Origin | None = None
        """The source location of new nodes. With None, it is the user's line that is running."""
        self.rewrite: Callable[[Node], Node] | None = None
        """Called on each new node, and returns the node to use in its place."""
        self.scope = Scope(self)
        self.added = 0
        """How many nodes have been made, in any scope."""
        self.code_size = 0
        """The sum of `Op.code_size` over those nodes."""
        self._nodes: dict[tuple[Op, tuple[Node, ...]], Node] = {}

    def add(self, op: Op, inputs: tuple[Node, ...]) -> Node:
        node = self._nodes.get((op, inputs))
        if node is not None:
            return node
        origin = self.origin or (user_line() if self.recording else None)
        for dependency in inputs + op.symbols:
            if dependency.scope.trace is not self:
                raise _escaped(dependency.origin)
            if dependency.is_string and not op.takes_strings:
                raise not_for_strings(op.name)
        try:
            type = op.infer(*inputs)
        except GraphError as error:
            given = ", ".join(str(each) for node in inputs for each in node.types)
            raise GraphError(located(f"{error}, given ({given})", origin)) from None
        node = Node(op, inputs, type, self.scope, origin)
        for each in (*node.types, *map(_TYPE, inputs)):
            if isinstance(each, ArrayType) and (shape := each.shape):
                if len(shape) > MAX_RANK:
                    raise GraphError(f"{op.name}: expected at most {MAX_RANK} axes")
                if not op.takes_buffers and each.is_buffer:
                    message = f"{op.name}: expected arrays of a finite size"
                    raise GraphError(located(message, origin))
        for requirement in op.requirements(*inputs) if self.recording else ():
            if requirement.never_holds():
                shown = [size if isinstance(size, int) else "?" for size in requirement.details]
                raise requirement.failure.exception(shown, origin)
        self._nodes[op, inputs] = node
        self.added += 1
        self.code_size += op.code_size(*inputs)
        if self.rewrite is not None:
            node = self._nodes[op, inputs] = self.rewrite(node)
        return node

    @contextmanager
    def nested(self, resumed: Scope | None = None) -> Iterator[Scope]:
        """Open a new scope inside the current one, or reopen the `resumed` one."""
        outer, known = self.scope, len(self._nodes)
        inner = self.scope = resumed or Scope(self, outer.depth + 1)
        inner.trace = self
        try:
            yield inner
        finally:
            self.scope, inner.trace = outer, None
            while len(self._nodes) > known:
                self._nodes.popitem()

    @contextmanager
    def at_origin(self, origin: Origin | None) -> Iterator[None]:
        """Give this source location to the nodes built in the block. None changes nothing."""
        previous = self.origin
        self.origin = origin or previous
        try:
            yield
        finally:
            self.origin = previous


class _ThreadState(threading.local):
    trace: Trace | None = None


_state = _ThreadState()


@contextmanager
def new_trace(*, recording: bool = False) -> Iterator[Trace]:
    """Make an empty trace the current one, for the duration of the block."""
    outer = _state.trace
    trace = _state.trace = Trace(recording=recording)
    try:
        with trace.nested():
            yield trace
    finally:
        _state.trace = outer


def active_trace() -> Trace | None:
    return _state.trace


def current_trace() -> Trace:
    if _state.trace is None:
        raise _escaped(None)
    return _state.trace


def require_visible(node: Node) -> None:
    """Raise if a node has escaped from its scope, its trace or its thread."""
    if not node.scope.is_visible:
        raise _escaped(node.origin)


def not_for_strings(what: str) -> TraceError:
    message = (
        f"{what} cannot be traced for strings. They can be moved, chosen and compared, and "
        "to.strings and to.lookup make numbers of them"
    )
    return Unsupported(located(message, user_line()))


def _escaped(origin: Origin | None) -> TraceError:
    message = (
        "a traced value was used outside the function, branch, loop or thread that made it. "
        "Return it from there instead of keeping it"
    )
    made = f"\nIt was made at\n  {origin}" if origin else ""
    return Unsupported(located(message, user_line()) + made)
