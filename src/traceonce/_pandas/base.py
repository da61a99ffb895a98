"""What the proxies for a Series and a frame share: operators, NumPy's functions and refusals."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, TypeVar

import numpy as np

from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, view_of, wrap
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._numpy import registry
from traceonce._numpy.python import operators
from traceonce._pandas.metadata import pandas

F = TypeVar("F", bound=Callable[..., Any])

OPERATORS = {
    ufunc: getattr(operator, f"__{symbol}__")
    for symbol, ufunc in (operators.ARITHMETIC | operators.COMPARISONS).items()
    if symbol not in ("divmod", "lshift", "rshift")
}
"""pandas takes these ufuncs for its operators."""
COMPARISONS = frozenset(map(OPERATORS.get, operators.COMPARISONS.values()))
_ADVICE = (
    "cannot be traced. Do it outside the function, or compute with the arrays that "
    ".to_numpy() gives"
)


def numeric(values: Any, what: str, kinds: str = "biuf") -> Any:
    """The values, if pandas' rules for their dtype are the ones that are written here."""
    if values.dtype.kind not in kinds or values.dtype == np.float16:
        raise unsupported(f"{what} of dtype {values.dtype}")
    return values


def unsupported(what: str) -> Exception:
    return refusal(f"{what} {_ADVICE}")


def prefer_python(what: str) -> None:
    """Refuse what gives the right values in the wrong type, unless a graph is required."""
    if capture := active_capture():
        capture.prefer_python(f"{what} {_ADVICE}")


def method(function: F) -> F:
    """Decorates a proxy's method, to refuse arguments that pandas may take and it does not."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            signature.bind(self, *args, **kwargs)
        except TypeError as error:
            raise unsupported(f"{self._class_name}.{function.__name__}, which {error},") from None
        if isinstance(self, PandasProxy) and function.__name__ in self._overridden():
            raise unsupported(f"{function.__name__} of a subclass that overrides it")
        return function(self, *args, **kwargs)

    return checked  # type: ignore[return-value]


class Unwritable(ReadOnly):
    """The view that `.to_numpy()` and `.values` give."""

    def write(self, *_: Any) -> NoReturn:
        # Whether pandas gives a copy, a view or a read-only one depends on its version and blocks.
        raise unsupported("writing to the array of a Series or a DataFrame without a .copy()")


class ILocIndexer:
    """What `.iloc` gives."""

    def __init__(self, owner: PandasProxy) -> None:
        self._owner = owner

    def __getitem__(self, key: Any) -> Any:
        return self._owner._at(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise unsupported("assigning to .iloc")

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else unsupported(f".iloc.{name}")


class PandasProxy(Proxy):
    """The base of the proxies for a Series and a DataFrame. What it does not define, it refuses."""

    _class_name: ClassVar[str]
    ndim: ClassVar[int]

    __pandas_priority__ = 10_000
    """Makes the operators of real pandas objects leave the work to ours."""
    __hash__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(pandas(), self._class_name)

    def _overridden(self) -> frozenset[str]:
        """The methods that mean something else in the subclass that it stands for."""
        return frozenset()

    def _at(self, key: Any) -> Any:
        """`self.iloc[key]`"""
        raise NotImplementedError

    def _combine(self, function: Any, operands: list[Any]) -> Any:
        """An operator or a ufunc, element by element. Its operands include `self`."""
        raise NotImplementedError

    def _product(self, first: Any, second: Any) -> Any:
        """`first @ second`, one of which is `self`."""
        raise NotImplementedError

    def _become(self, other: Any) -> None:
        """Take on the values of another with the same labels."""
        raise unsupported(f"changing a {self._class_name} in place")

    @property
    def iloc(self) -> ILocIndexer:
        return ILocIndexer(self)

    @property
    def values(self) -> Any:
        return self._array()

    def _array(self) -> Any:
        return view_of(wrap(node_of(self._numbers()), Kind.ARRAY), Unwritable())

    def _numbers(self) -> Any:
        """The values as one traced array."""
        raise NotImplementedError

    @method
    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Any:
        array = self._array()
        return array.astype(array.dtype if dtype is None else dtype, copy=copy)

    @method
    def dot(self, other: Any) -> Any:
        return apply(np.matmul, self, other)

    @property
    def empty(self) -> Any:
        return self.size == 0

    def __len__(self) -> int:
        return operator.index(self._length())

    def __bool__(self) -> bool:
        raise ValueError(f"The truth value of a {self._class_name} is ambiguous. Use any or all")

    def __round__(self, decimals: int = 0) -> Any:
        return self.round(decimals)

    def __repr__(self) -> str:
        if active_recording():
            raise unsupported(f"formatting a {self._class_name}")
        return f"<traced {self._class_name}>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy, pandas and Python probe for private protocols.
            raise AttributeError(f"'{self._class_name}' object has no attribute '{name}'")
        raise unsupported(f"{self._class_name}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            raise unsupported(f"assigning to {self._class_name}.{name}")
        object.__setattr__(self, name, value)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *inputs: Any, **kwargs: Any) -> Any:
        if how != "__call__":
            raise unsupported(f"{ufunc.__name__}.{how} of a {self._class_name}")
        if ufunc.nout == 1 and "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return registry.call(ufunc, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return registry.call(function, args, kwargs)


def apply(ufunc: np.ufunc, *operands: Any) -> Any:
    """A ufunc, or the operator that pandas takes it for, of operands that include a proxy."""
    given = list(map(registry.proxy_for, operands))
    leader = max((each for each in given if isinstance(each, PandasProxy)), key=lambda x: x.ndim)
    if ufunc is np.matmul:
        return leader._product(*given)
    if ufunc.nout != 1 or ufunc.signature:
        raise unsupported(f"{ufunc.__name__} of a {leader._class_name}")
    return leader._combine(OPERATORS.get(ufunc, ufunc), given)


def _define_operator(symbol: str, ufunc: np.ufunc) -> None:
    def in_place(self: PandasProxy, other: Any) -> Any:
        self._become(apply(ufunc, self, other))
        return self

    setattr(PandasProxy, f"__{symbol}__", lambda self, *other: apply(ufunc, self, *other))
    if symbol in operators.ARITHMETIC:
        setattr(PandasProxy, f"__r{symbol}__", lambda self, other: apply(ufunc, other, self))
        if ufunc is not np.matmul:
            setattr(PandasProxy, f"__i{symbol}__", in_place)


def _define_refusal(special: str, what: str) -> None:
    def refuse(self: PandasProxy, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(f"{what} a {self._class_name}")

    setattr(PandasProxy, f"__{special}__", refuse)


for _symbol, _ufunc in (operators.ARITHMETIC | operators.COMPARISONS | operators.UNARY).items():
    if _ufunc.nin == 1 or _ufunc in OPERATORS:
        _define_operator(_symbol, _ufunc)
for _specials, _what in {
    "array": "making a plain ndarray of",
    "setitem delitem delattr": "changing part of",
    "str format": "formatting",
    "reduce_ex": "copying or pickling",
    "contains reversed divmod rdivmod int float": "this operation on",
}.items():
    for _special in _specials.split():
        _define_refusal(_special, _what)
