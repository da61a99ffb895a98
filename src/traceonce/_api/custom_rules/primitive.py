"""`Primitive`: the base class of a user's own op, and the op that stands for it in a graph."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, cast

import numpy as np

from traceonce._frontend.control.values import can_be_equal, show_shape
from traceonce._frontend.python.entry import call_converted
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import active_recording, call_user, new_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, refusal, supported_dtype, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.cloning import NodeMap, inline
from traceonce._ir.graph.core_ops import as_size, parameter
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, NoRule, Tangent, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import INT64, ArrayType, is_inexact
from traceonce._ir.ops.effects.callbacks import PythonOp, as_promised, private_copy
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import conform, ints, or_zeros, valid_shape
from traceonce._records import record
from traceonce._state.call_log import open_call_logs

P = ParamSpec("P")


class _Evaluates(Protocol[P]):
    """Tells type checkers that a primitive is called with the parameters of its `evaluate`."""

    def evaluate(self, *args: P.args, **kwargs: P.kwargs) -> Any: ...


class _WrappedEvaluate:
    """Tells `inspect.signature` the same. A property would also answer for the class."""

    def __get__(self, primitive: Primitive | None, owner: type[Primitive]) -> Any:
        if primitive is None or owner.__call__ is not Primitive.__call__:
            raise AttributeError("__wrapped__")
        return primitive.evaluate


class Primitive:
    """An operation that runs Python code on real arrays, and that transforms can see through.

    Subclass it with `shape` and `evaluate`, and any of the other rules. Call an instance on arrays
    to get one array. Settings belong in the instance's attributes, and must not change afterwards.
    The rules but `evaluate` are traced: they use NumPy, and may call this or other primitives.
    """

    __untraced_methods__ = ("evaluate",)

    __wrapped__ = _WrappedEvaluate()

    def shape(self, *args: Any) -> tuple[Sequence[Any], Any]:
        """The result's `(shape, dtype)`, from those of the arguments. Sizes may be symbolic."""
        raise NotImplementedError(f"{type(self).__name__} must define shape")

    def evaluate(self, *args: Any) -> Any:
        """The result, from ndarrays. It must be pure, and may be called from any thread."""
        raise NotImplementedError(f"{type(self).__name__} must define evaluate")

    def jvp(self, args: tuple[Any, ...], result: Any, tangents: tuple[Any, ...]) -> Any:
        """The result's tangent, linear in `tangents`. An argument that does not move has zeros."""
        raise NoRule(f"{type(self).__name__} has no derivative. Define its jvp")

    def transpose(self, args: tuple[Any, ...], cotangent: Any, position: int) -> Any:
        """The cotangent of `args[position]`, in which the operation is linear.

        Reverse mode needs it if a `jvp` applies this primitive to tangents. Of that argument, only
        the shape and the dtype may be used.
        """
        raise NoRule(f"{type(self).__name__} is applied to a tangent. Define its transpose")

    def batch(self, args: tuple[Any, ...], batched: tuple[bool, ...]) -> Any:
        """The results for many elements at once, stacked. `batched` arguments have a leading axis.

        Without this rule, or if it returns NotImplemented, a map evaluates each element in turn.
        """
        return NotImplemented

    def __call__(self: _Evaluates[P], /, *args: P.args, **kwargs: P.kwargs) -> Any:
        primitive = cast(Primitive, self)
        given = _positional(self.evaluate, args, kwargs) if kwargs else args
        if active_recording() is None:
            if open_call_logs() and any(isinstance(arg, BaseVariable) for arg in given):
                return run_staged(primitive, *given)
            arrays = [np.array(arg, order="C") for arg in given]
            shape, dtype = primitive.shape(*arrays)
            what = f"the result of {type(primitive).__name__}"
            result = as_promised(primitive.evaluate(*arrays), np.dtype(dtype), tuple(shape), what)
            return result if result.ndim else result[()]
        inputs = [node_of(arg) for arg in given]
        shape, dtype = call_user(primitive.shape, *(wrap(node, Kind.ARRAY) for node in inputs))
        result_type = ArrayType(supported_dtype(dtype), tuple(map(_size, shape)))
        node = _Applied(_PrimitiveRef(primitive), result_type)(*inputs)
        return wrap(node, Kind.ARRAY if node.rank else Kind.SCALAR)


def _positional(evaluate: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, ...]:
    """A call's arguments in the order of `evaluate`'s parameters, as the rules take them."""
    bound = inspect.signature(evaluate).bind(*args, **kwargs)
    if bound.kwargs:
        raise TypeError(f"a primitive's rules take {next(iter(bound.kwargs))!r} only by position")
    return bound.args


def _size(size: Any) -> Size:
    if isinstance(size, Tracer):
        return as_size(convert(node_of(size), INT64))
    return operator.index(size)


class _PrimitiveRef:
    """Compares a primitive by identity, whatever its class makes of `==` and `hash`."""

    def __init__(self, primitive: Primitive) -> None:
        self.primitive, self.__name__ = primitive, type(primitive).__name__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _PrimitiveRef) and self.primitive is other.primitive

    def __hash__(self) -> int:
        return id(self.primitive)


@record
class _Applied(PythonOp):
    """A primitive as an op. Its rules call the user's, and check what those return."""

    kind = "primitive"
    owner: _PrimitiveRef
    type: ArrayType

    @property
    def name(self) -> str:
        return self.owner.__name__

    @property
    def description(self) -> str:
        return f"the to.Primitive {self.name}"

    def infer(self, *inputs: Node) -> ArrayType:
        return self.type

    def requirements(self, *inputs: Node) -> list[Requirement]:
        return list(valid_shape(self.type.shape))

    def evaluate(self, *arrays: Any) -> Any:
        result = self.owner.primitive.evaluate(*map(private_copy, arrays))
        shape = ints(self.type.shape)
        return as_promised(result, self.type.dtype, shape, f"the result of {self.name}")

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        count = len(node.inputs)
        return self._by_rule(
            "jvp",
            lambda *given: (given[:count], given[count], given[count + 1 :]),
            [*node.inputs, node, *map(or_zeros, tangents, node.inputs)],
            node.array_type,
        )

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        def of(position: int) -> Node:
            # Arguments that are tangents have no values by now. Being linear, they count as zero.
            args = [
                or_zeros(None if flag else x, x)
                for x, flag in zip(node.inputs, linear, strict=True)
            ]
            return self._by_rule(
                "transpose",
                lambda *given: (given[:-1], given[-1], position),
                [*args, cotangent],
                node.inputs[position].array_type,
            )

        return [of(position) if flag else None for position, flag in enumerate(linear)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        stacked = ArrayType(self.type.dtype, (count, *self.type.shape))
        return self._by_rule("batch", lambda *given: (given, tuple(batched)), inputs, stacked)

    def _by_rule(
        self, rule: str, arrange: Callable[..., Any], inputs: Sequence[Node], expected: ArrayType
    ) -> Node:
        """Trace one of the user's rules on `arrange(*inputs)`, and inline and check its result.

        The rule gets a trace of its own, since passes also run when no function is being traced.
        """
        what = f"the result of {self.name}.{rule}"
        symbols = symbols_of(size for node in inputs for size in node.shape)
        with new_recording(call_converted) as recording:
            copy = NodeMap()
            parameters = copy.add_parameters(symbols)
            parameters += [parameter(copy.type(node.array_type)) for node in inputs]
            given = (wrap(node, Kind.ARRAY) for node in parameters[len(symbols) :])
            token = recording.token.node
            returned = call_user(getattr(self.owner.primitive, rule), *arrange(*given))
            if returned is NotImplemented:
                raise NoRule(f"{self.name} has no {'batching' if rule == 'batch' else rule} rule")
            if recording.token.node is not token:
                raise refusal(f"{self.name}.{rule} prints, checks or calls back, but must be pure")
            graph = Graph(parameters, [node_of(returned)])
        (node,) = inline(graph, [*symbols, *inputs])
        if not can_be_equal(node.shape, expected.shape):
            shapes = f"{show_shape(node.shape)} where {show_shape(expected.shape)} was expected"
            raise ValueError(located(f"{what}: got shape {shapes}", user_line()))
        if is_inexact(node.dtype) and not np.can_cast(node.dtype, expected.dtype, "same_kind"):
            raise refusal(f"{what}: got dtype {node.dtype} where {expected.dtype} was expected")
        return convert(conform(node, expected.shape, what), expected.dtype)
