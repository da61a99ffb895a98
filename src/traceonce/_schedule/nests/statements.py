"""A loop nest: structured control flow over scalars in SSA form, with loads and stores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, cast

from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.graph.types import DType
from traceonce._schedule.loops import Index, flat_offset

MOST_LANES = 64
WIDENED = "widened"
"""Marks a `convert` that only makes a long sum more accurate, and that the user did not ask for."""


class NotScheduled(Exception):
    """A loop has to run as it is written. The argument says why."""


class Scalar(sizes.Symbol):
    """One value. `kind` is the name of an elementwise function, or one of these.

    literal, zero     as for a kernel's terms
    input             one element of an array that the nest only reads, at a constant `Access`
    size, checked     a size; the second gives up if that overflows
    load              the element at an `Access`
    lookup            an index made non-negative, which gives up unless it is below a size
    wrap              a remainder that takes at most one addition or subtraction
    counter           how many iterations of a `Loop` have run
    carried, final    a `Carry` as an iteration starts, and after its loop
    merge             as `where`, of values from the two arms of a `Branch`
    """

    __slots__ = ("depth", "detail", "dtype", "kind", "operands")

    def __init__(
        self, kind: str, dtype: DType, operands: tuple[Scalar, ...], detail: Any, depth: int
    ) -> None:
        super().__init__()
        self.kind, self.dtype, self.operands, self.detail = kind, dtype, operands, detail
        self.depth = depth
        """How many loops and branches are around it."""

    @property
    def number(self) -> Any:
        return self.detail[0] if self.kind == "literal" else None

    @property
    def nonnegative(self) -> bool:
        is_dimension = self.kind == "input" and self.detail.array.node.nonnegative
        return is_dimension or self.kind in ("counter", "lookup")

    @property
    def size(self) -> Size:
        """An int64 as a size."""
        if self.kind in ("size", "checked"):
            return cast("Size", self.detail)
        return sizes.of(self) if self.kind != "literal" else int(self.number)


@dataclass(eq=False)
class Array:
    """Elements in C order: an operand or a result of the graph's loop, or scratch memory."""

    dtype: DType
    shape: Shape
    node: Node | None = None
    """The node whose buffer this is, if the nest only reads it."""
    result: int | None = None
    """Which of the loop's results this is, if it is one."""
    version: int = 0
    """Changes with each update, so that raising can tell a read of old contents."""


class Access(NamedTuple):
    """An element of an array. The index is inside the array, given the `facts`."""

    array: Array
    at: Index
    facts: tuple[Size, ...] = ()
    """Sizes that are not negative where the access happens."""
    origin: Origin | None = None
    is_always_safe: bool = False
    """Whether it may be loaded even where the branches around it are not taken."""

    @property
    def offset(self) -> Size:
        return flat_offset(self.array.shape, self.at)


@dataclass(eq=False)
class Store:
    access: Access
    value: Scalar
    is_sum: bool = False
    """Whether the value is added to the element."""


@dataclass(eq=False)
class Check:
    """Gives up unless the condition holds."""

    condition: Scalar


@dataclass(eq=False)
class Allocate:
    """Provides scratch memory, until the end of the block."""

    array: Array


@dataclass(eq=False)
class Branch:
    condition: Scalar
    arms: tuple[Block, Block]
    """For when the condition holds, and for when it does not."""
    merges: list[Scalar] = field(default_factory=list)


class Carry:
    """A scalar that each iteration of a loop hands to the next."""

    def __init__(self, initial: Scalar, depth: int) -> None:
        self.initial = initial
        self.inside = Scalar("carried", initial.dtype, (), self, depth)
        self.next = self.inside
        self.final = Scalar("final", initial.dtype, (), self, depth - 1)
        self.is_needed_after = True


class Fold(NamedTuple):
    """A carry that only has values combined into it, by an associative function."""

    carry: Carry
    combine: str
    is_checked: bool
    """Whether combining may give up: if a Python int overflows, or 0.0 ties with -0.0."""

    @property
    def carries(self) -> tuple[Carry, ...]:
        return (self.carry,)


class Selection(NamedTuple):
    """Carries that keep the values of one iteration: that with the best key, or else the last."""

    carries: tuple[Carry, ...]
    """The number of the chosen iteration (-1 until there is one), any key, and then the rest."""
    prefers: str | None
    """`minimum` or `maximum`, if there is a key."""
    keeps_first: bool
    """Whether the earlier of two equal keys wins."""


Reduction: TypeAlias = Fold | Selection


class Vectors(NamedTuple):
    """How a loop runs on vectors, with each lane taking one iteration."""

    lanes: int
    """For the unmasked iterations. With 0, every iteration is masked."""
    masked_lanes: int
    """For the iterations that are left. With 0, there never are any."""
    varying: frozenset[Scalar | Array | Loop]
    """The values and scratch arrays that differ by lane, and the loops whose lengths do."""
    refilled: Loop | None = None
    """A loop in the body. Lanes that have left it take new iterations while others go on."""
    may_be_tiny: bool = False
    """Whether it also needs scalar code, since it is often entered and its length is open."""

    @property
    def step(self) -> int:
        return self.lanes or self.masked_lanes


@dataclass
class RuntimeTests:
    """What the independence of a loop's iterations rests on."""

    split_points: dict[Size, None] = field(default_factory=dict)
    """The iterations that must run alone, after all earlier ones and before all later ones."""
    margins: list[Size] = field(default_factory=list)
    """Sizes, known before the nest, that must not be negative."""

    def __bool__(self) -> bool:
        return bool(self.split_points or self.margins)


@dataclass(eq=False)
class Loop:
    """Runs `extent` times or, without one, for as long as its first carry holds."""

    counter: Scalar
    extent: Size | None
    origin: Origin | None
    is_users: bool
    """Whether it is a loop of the graph, and not one over the elements of an array op."""
    facts: tuple[Size, ...] = ()
    """Sizes that are not negative just before the loop."""
    carries: list[Carry] = field(default_factory=list)
    body: Block = field(default_factory=list)
    obstacle: str | None = None
    """Why the iterations must run one by one, if they must."""
    is_ordered: bool = False
    """Whether iterations depend on earlier ones, in a way that lanes keep and threads do not."""
    reductions: list[Reduction] = field(default_factory=list)
    tests: RuntimeTests = field(default_factory=RuntimeTests)
    vectors: Vectors | None = None


Statement: TypeAlias = Scalar | Store | Check | Allocate | Branch | Loop
Block: TypeAlias = list[Statement]


class TransposedCopy(NamedTuple):
    """A copy of an array with one axis moved to the end, so that lanes read neighbours."""

    source: Array
    axis: int
    copy: Array


class HoistedMatMul(NamedTuple):
    """A matrix product that is computed ahead of the nest, by a graph of its own."""

    graph: Graph
    operands: tuple[Size | Array, ...]
    result: Array


class Backup(NamedTuple):
    """The rows of an array that a nest may have changed by the time that it gives up."""

    array: Array
    first: Size
    end: Size
    is_read: bool
    """Whether the nest loads from it. One that it only stores to needs the copy just if it is an
    argument, since the loop as written either stores the same elements or raises."""


@dataclass(eq=False)
class Nest:
    """A graph loop as statements, with its schedule."""

    setup: Block
    """Touches no memory that the nest writes. Its checks are the test for running the nest."""
    body: Block
    """Holds the root, and the loads and stores that have moved out of it."""
    root: Loop
    results: dict[int, list[Scalar]]
    """The elements of the loop's results that are not left in an array, by position."""
    work: Size = 1
    """The estimated cost of one iteration of the root."""
    is_threaded: bool = False
    summed: list[Array] = field(default_factory=list)
    """Arrays that iterations only add to. Each part of a threaded root adds to a copy."""
    transposed: list[TransposedCopy] = field(default_factory=list)
    products: list[HoistedMatMul] = field(default_factory=list)
    overwritten: list[int] = field(default_factory=list)
    """The positions of the carried arrays whose earlier contents do not matter."""
    backups: list[Backup] = field(default_factory=list)
    margins: list[Size] = field(default_factory=list)
    """More of the test for running the nest: none of these may be negative."""

    @property
    def given(self) -> list[Scalar]:
        """The scalars that the schedule itself is in terms of."""
        rows = (size for each in self.backups for size in (each.first, each.end))
        shapes = (size for each in self.transposed for size in each.source.shape)
        operands = (x for each in self.products for x in each.operands if not isinstance(x, Array))
        return scalars_in(self.work, *self.margins, *rows, *shapes, *operands)

    @property
    def spare_bytes(self) -> Size:
        """How much the nest may copy. One that touches little of a large array must not copy it."""
        assert self.root.extent is not None
        return self.work * self.root.extent * 4 + (1 << 14)

    @property
    def may_give_up_midway(self) -> bool:
        folds = (each for loop in loops_in(self.body) for each in loop.reductions)
        is_checked = any(isinstance(each, Fold) and each.is_checked for each in folds)
        return is_checked or any(map(can_give_up, walk(self.body)))

    @property
    def may_give_up(self) -> bool:
        return bool(self.margins) or any(map(can_give_up, self.setup)) or self.may_give_up_midway

    def literal(self, number: float, dtype: DType) -> Scalar:
        self.setup.append(scalar := Scalar("literal", dtype, (), (number, str(number)), 0))
        return scalar

    def additive_identity(self, dtype: DType) -> Scalar:
        """What can be added to any value without changing it."""
        return self.literal(-0.0 if dtype.kind == "f" else 0, dtype)


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, Branch):
        return statement.arms
    return (statement.body,) if isinstance(statement, Loop) else ()


def walk(block: Block) -> Iterator[Statement]:
    """Every statement in order, each before those inside it. Merges follow their branch's arms."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)
        if isinstance(statement, Branch):
            yield from statement.merges


def loops_in(block: Block) -> Iterator[Loop]:
    return (statement for statement in walk(block) if isinstance(statement, Loop))


def defined_in(block: Block) -> Iterator[Scalar]:
    """The scalars that a block leaves for what follows it."""
    for statement in block:
        if isinstance(statement, Scalar):
            yield statement
        elif isinstance(statement, Branch):
            yield from statement.merges
        elif isinstance(statement, Loop):
            yield from (carry.final for carry in statement.carries)


def access_of(statement: Statement) -> Access | None:
    """The element that a load or a store touches."""
    if isinstance(statement, Store):
        return statement.access
    is_load = isinstance(statement, Scalar) and statement.kind == "load"
    return cast("Scalar", statement).detail if is_load else None


def can_give_up(statement: Statement) -> bool:
    if isinstance(statement, Scalar):
        return statement.kind in ("checked", "lookup")
    return isinstance(statement, Check)


def scalars_in(*expressions: Size) -> list[Scalar]:
    return cast("list[Scalar]", sizes.symbols(*expressions))


def uses(statement: Statement) -> list[Scalar]:
    """The scalars that a statement reads. Those of a loop's carries and body do not count."""
    if (access := access_of(statement)) is not None:
        place = scalars_in(*access.at, *access.array.shape)
        return [*place, statement.value] if isinstance(statement, Store) else place
    match statement:
        case Scalar(kind="size" | "checked" | "lookup"):
            return [*statement.operands, *scalars_in(statement.detail)]
        case Scalar(kind="carried" | "final"):
            return [statement.detail.initial, statement.detail.next]
        case Scalar():
            return list(statement.operands)
        case Check() | Branch():
            return [statement.condition]
        case Allocate():
            return scalars_in(*statement.array.shape)
        case Loop(extent=None):
            return [statement.carries[0].inside]
        case Loop(extent=extent) if extent is not None:
            return scalars_in(extent)
    return []


def replace(statements: Iterable[Statement], new: Mapping[Scalar, Scalar]) -> None:
    """Make statements read other scalars. A replacement may be replaced in turn."""

    def scalar(old: Scalar) -> Scalar:
        while old in new:
            old = new[old]
        return old

    def size(old: Size) -> Size:
        is_touched = any(each in new for each in scalars_in(old))
        return sizes.substitute(old, lambda each: scalar(each).size) if is_touched else old

    def access(old: Access) -> Access:
        return old._replace(at=tuple(map(size, old.at)), facts=tuple(map(size, old.facts)))

    for statement in statements:
        match statement:
            case Scalar():
                statement.operands = tuple(map(scalar, statement.operands))
                if statement.kind == "load":
                    statement.detail = access(statement.detail)
                elif statement.kind in ("size", "checked", "lookup"):
                    statement.detail = size(statement.detail)
            case Store():
                statement.access, statement.value = (
                    access(statement.access),
                    scalar(statement.value),
                )
            case Check() | Branch():
                statement.condition = scalar(statement.condition)
            case Allocate():
                statement.array.shape = tuple(map(size, statement.array.shape))
            case Loop():
                statement.extent = None if statement.extent is None else size(statement.extent)
                statement.facts = tuple(map(size, statement.facts))
                statement.tests.split_points = dict.fromkeys(
                    map(size, statement.tests.split_points)
                )
                for carry in statement.carries:
                    carry.initial, carry.next = scalar(carry.initial), scalar(carry.next)
