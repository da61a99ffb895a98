"""`Layer`: a module that makes its variables when it first sees an input."""

from __future__ import annotations

import functools
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from traceonce import DeviceArray, Module, Variable, extend
from traceonce.extend import (
    guard,
    init_scope,
    mark_unseeded,
    named_variables,
    tree_flatten,
    tree_map,
)
from traceonce.nn import initializers
from traceonce.nn._options import array, cast, snake_case, whole_number
from traceonce.nn.initializers import Constant, Initializer

InputShape: TypeAlias = tuple[Any, ...]
"""Ints, and None for a size that is open."""


class _Enclosing(threading.local):
    """What the layers whose calls are under way hand down. Traces are guarded on it."""

    def __init__(self) -> None:
        self.training: Any = False
        self.seeds: np.random.SeedSequence | None = None


_enclosing = _Enclosing()


def _hands_down(training: Any, enclosing: _Enclosing) -> bool:
    return enclosing.training is training


class Derived:
    """A property that gives way to an attribute of the same name, which a subclass may set."""

    def __init__(self, getter: Callable[[Any], Any]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self._getter(instance)


class Layer(Module):
    """A function with weights. Subclass it with `build(input_shape)` and `call(x, training)`.

    `dtype` is that of the weights, and by default the first input's. If it is given, float inputs
    are cast to it. `seed` fixes the random draws of this layer, and of the unseeded layers that
    it calls.
    """

    __guard_attributes__ = True

    built = False
    dtype: Any = None
    seed: int | None = None
    output_shape: Any = None
    """What the first call gave."""
    _is_casting = False
    _trainable = True
    _frozen: tuple[str, ...] = ()
    """The paths of the variables that were trainable until this layer ceased to be."""
    _seeds: np.random.SeedSequence | None = None

    def __init__(
        self,
        *,
        trainable: bool = True,
        dtype: Any = None,
        name: str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(name)
        if dtype is not None and np.dtype(dtype).kind not in "fc":
            raise ValueError(f"the dtype of a layer must be a float, not {np.dtype(dtype)}")
        self.dtype, self._is_casting = None if dtype is None else np.dtype(dtype), dtype is not None
        if seed is not None:
            self.seed, self._seeds = seed, np.random.SeedSequence(whole_number(seed, "seed", 0))
        self._trainable = bool(trainable)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "build" in vars(cls):
            cls.build = _once(cls.build)  # type: ignore[method-assign]

    @Derived
    def name(self) -> str:
        """By default the class's, in lower case."""
        return snake_case(type(self).__name__)

    def build(self, input_shape: Any) -> None:
        """Make the weights. It runs once, as plain Python, before the first `call`."""
        if type(self).build is Layer.build:
            with init_scope():
                self.built = True

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. If it has a parameter `training`, that is handed down to it."""
        raise NotImplementedError(f"{type(self).__name__} must define call(self, inputs)")

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The shape that `call` would give, or None if this layer cannot tell."""
        return None

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if type(inputs) is list and {*map(type, tree_flatten(inputs)[0])} <= {bool, int, float}:
            inputs = np.array(inputs) if inputs else inputs  # Other lists are several inputs.
        if self._is_casting:
            inputs = tree_map(self._in_own_dtype, inputs)
        guard(_enclosing, "`training`", functools.partial(_hands_down, _enclosing.training))
        with self._handing_down(self._settle_training(args, kwargs)):
            if is_first := not self.built:
                self._build_for(inputs)
            outputs = extend.call(self.call, inputs, *args, **kwargs)
        if is_first:
            self.output_shape = tree_map(_shape_of, outputs)
        return outputs

    def _in_own_dtype(self, leaf: Any) -> Any:
        is_float = _shape_of(leaf) is not None and array(leaf).dtype.kind == "f"
        return cast(leaf, self.dtype) if is_float else leaf

    @contextmanager
    def _handing_down(self, training: Any) -> Iterator[None]:
        outer = _enclosing.training, _enclosing.seeds
        _enclosing.training, _enclosing.seeds = training, self._seeds or _enclosing.seeds
        try:
            yield
        finally:
            _enclosing.training, _enclosing.seeds = outer

    def _settle_training(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """The flag for this call. It goes among the keywords if `call` is to get it there."""
        parameters = inspect.signature(self.call).parameters
        for name, value in zip(list(parameters)[1:], args, strict=False):
            if name == "training":
                return _enclosing.training if value is None else value
        training, parameter = kwargs.pop("training", None), parameters.get("training")
        if training is None:
            is_default = parameter is not None and parameter.default is True
            training = True if is_default else _enclosing.training
        if parameter is not None:
            kwargs["training"] = training
        return training

    def _build_for(self, inputs: Any) -> None:
        given = [array(leaf) for leaf in tree_flatten(inputs)[0] if _shape_of(leaf) is not None]
        dtype = self.dtype
        if dtype is None:
            self.dtype = next((each.dtype for each in given if each.dtype.kind in "fc"), None)
        try:
            self.build(tree_map(_shape_of, inputs))
        except BaseException:
            self.dtype = dtype
            raise
        self.built = True

    def _next_seed(self) -> np.random.SeedSequence | None:
        seeds = self._seeds or _enclosing.seeds
        return seeds and seeds.spawn(1)[0]

    def add_weight(
        self,
        shape: Sequence[int] = (),
        initializer: Any = "glorot_uniform",
        dtype: Any = None,
        trainable: bool = True,
        name: str | None = None,
    ) -> Variable:
        """A new variable in the layer's dtype, to be kept in an attribute."""
        if any(size is None for size in shape):
            raise ValueError(
                f"{self.name} cannot make a weight of shape {tuple(shape)}. "
                "Give the sizes that weights depend on in the signature"
            )
        dtype = np.dtype(next(each for each in (dtype, self.dtype, "float32") if each is not None))
        initializer = initializers.get(initializer, self._next_seed())
        value = initializer(tuple(shape), dtype=dtype)
        if np.shape(value) != tuple(shape):
            raise ValueError(f"an initializer gave shape {np.shape(value)} for {tuple(shape)}")
        variable = Variable(value, trainable, name, dtype)
        is_random = isinstance(initializer, Initializer) and not isinstance(initializer, Constant)
        if is_random and initializer.seed is None:
            mark_unseeded(variable)
        return variable

    @property
    def trainable(self) -> bool:
        """Setting it to False freezes the variables of this layer and of those inside it."""
        return self._trainable

    @trainable.setter
    def trainable(self, flag: bool) -> None:
        for layer in reversed([self, *self.submodules]):
            if isinstance(layer, Layer):
                layer._set_trainable(bool(flag))

    def _set_trainable(self, flag: bool) -> None:
        concerned = [
            (path, variable)
            for path, variable in named_variables(self).items()
            if variable.trainable or path in self._frozen
        ]
        for _, variable in concerned:
            variable.trainable = flag
        self._trainable, self._frozen = flag, () if flag else tuple(path for path, _ in concerned)

    @Derived
    def weights(self) -> list[Variable]:
        """The variables, without the state of random generators."""
        from traceonce.random import Generator

        generators = [each for each in self.submodules if isinstance(each, Generator)]
        state = {id(variable) for each in generators for variable in each.variables}
        return [variable for variable in self.variables if id(variable) not in state]

    @property
    def trainable_weights(self) -> list[Variable]:
        """The same as `trainable_variables`."""
        return self.trainable_variables

    def _weights(self) -> list[Variable]:
        """`weights`, even if a subclass uses that name for something else."""
        found: list[Variable] = Layer.weights.__get__(self)
        return found

    def get_weights(self) -> list[Any]:
        """A copy of each of the `weights`."""
        return [variable.numpy() for variable in self._weights()]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Assign all of the `weights`, or none if a shape is wrong."""
        given, needed = list(map(np.shape, weights)), [each.shape for each in self._weights()]
        if given != needed:
            raise ValueError(f"{self.name} has weights of shapes {needed}, not {given}")
        for variable, value in zip(self._weights(), weights, strict=True):
            variable.assign(value)

    def count_params(self) -> int:
        """The number of elements in the `weights`."""
        if not self.built:
            raise ValueError(f"{self.name} has no weights yet. Call it, or its build method")
        return sum(math.prod(variable.shape) for variable in self._weights())


def _once(build: Callable[..., None]) -> Callable[..., None]:
    """A `build` that the user, or another `build`, may call ahead of the first input."""

    @functools.wraps(build)
    def build_once(self: Layer, *args: Any, **kwargs: Any) -> None:
        if type(self).build is not build_once:  # It was reached through `super()`.
            build(self, *args, **kwargs)
        elif not self.built:
            with self._handing_down(False), init_scope():
                build(self, *args, **kwargs)
                self.built = True
            if not self._trainable:
                self.trainable = False

    return build_once


def _shape_of(leaf: Any) -> InputShape | None:
    if not isinstance(leaf, np.ndarray | np.generic | Variable | DeviceArray | int | float):
        return None
    return tuple(size if type(size) is int else None for size in np.shape(leaf))
