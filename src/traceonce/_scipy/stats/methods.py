"""The methods of `scipy.stats` distributions, frozen or not: `loc`, `scale` and the support."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import equal, exp, floor, log, log1p, where
from traceonce._numpy.registry import implements, unsupported, when_imported
from traceonce._numpy.values import error
from traceonce._scipy.special.functions import Formula, on_arrays, wide
from traceonce._scipy.special.ops.gamma import is_whole
from traceonce._scipy.stats.distributions import CONTINUOUS, DISCRETE, Ends, StandardForm

_FORMS = CONTINUOUS | DISCRETE
_SHARED = ("cdf", "sf", "logcdf", "logsf", "ppf", "isf")


class _LocScale:
    """A distribution with nodes for its shapes, `loc` and, unless it is discrete, `scale`."""

    def __init__(self, name: str, *parameters: Node) -> None:
        self._form: StandardForm = _FORMS[name]
        count = len(self._form.shapes.split())
        self._shapes, self._loc = parameters[:count], parameters[count]
        self._scale = None if name in DISCRETE else parameters[-1]
        support = self._form.support
        self._ends: Ends = support(*self._shapes) if callable(support) else support

    def _standard(self, x: Node) -> Node:
        return x - self._loc if self._scale is None else (x - self._loc) / self._scale

    def _if_valid(self, x: Node, value: Node) -> Node:
        is_valid = equal(x, x) if self._scale is None else equal(x, x) & (self._scale > 0)
        if self._shapes:
            is_valid = is_valid & self._form.is_valid(*self._shapes)
        return where(is_valid, value, math.nan)

    def log_density(self, x: Node) -> Node:
        z, (low, high) = self._standard(x), self._ends
        value = self._form.logpdf(z, *self._shapes)
        if self._scale is None:
            value = where(is_whole(z), value, -math.inf)
        else:
            value = value - log(self._scale)
        is_inside = (z > low) & (z < high) if self._form.is_open else (z >= low) & (z <= high)
        return self._if_valid(z, where(is_inside, value, -math.inf))

    def density(self, x: Node) -> Node:
        logarithm = self.log_density(x)
        if self._form.in_powers is None:
            return exp(logarithm)
        z, (low, high) = self._standard(x), self._ends
        product = self._form.in_powers(z, *self._shapes)
        is_zero = equal(logarithm, -math.inf) & equal(product, 0)
        return where(is_zero & is_whole(z) & (z >= low) & (z <= high), product, exp(logarithm))

    def tail(self, x: Node, formula: Formula, below: float, above: float) -> Node:
        z, (low, high) = self._standard(x), self._ends
        is_below = z < low if self._scale is None else z <= low
        value = formula(floor(z) if self._scale is None else z, *self._shapes)
        return self._if_valid(z, where(z >= high, above, where(is_below, below, value)))

    def quantile(self, p: Node, formula: Formula, *, upper: bool) -> Node:
        assert self._scale is not None
        first, last = self._ends[::-1] if upper else self._ends
        z = where(equal(p, 0), first, where(equal(p, 1), last, formula(p, *self._shapes)))
        return self._if_valid(p, where((p >= 0) & (p <= 1), z * self._scale + self._loc, math.nan))


def _log_tail(own: Formula, other: Formula) -> Formula:
    """The log of a tail. Near 1 it is taken from the other tail, which has the digits."""
    return lambda *given: where(own(*given) < 0.5, log(own(*given)), log1p(-other(*given)))


def _methods(name: str, *, far: bool = False) -> dict[str, Callable[[_LocScale, Node], Node]]:
    form, density = _FORMS[name], "pmf" if name in DISCRETE else "pdf"
    if far:
        form = form._replace(
            logcdf=form.far_logcdf or form.logcdf, logsf=form.far_logsf or form.logsf
        )
    methods: dict[str, Callable[[_LocScale, Node], Node]] = {
        density: _LocScale.density,
        f"log{density}": _LocScale.log_density,
    }
    if form.cdf and form.sf:
        tails = {
            "cdf": (form.cdf, 0.0, 1.0),
            "sf": (form.sf, 1.0, 0.0),
            "logcdf": (form.logcdf or _log_tail(form.cdf, form.sf), -math.inf, 0.0),
            "logsf": (form.logsf or _log_tail(form.sf, form.cdf), 0.0, -math.inf),
        }
        for method, (formula, below, above) in tails.items():
            methods[method] = functools.partial(
                _LocScale.tail, formula=formula, below=below, above=above
            )
    if form.ppf and form.isf:
        methods["ppf"] = functools.partial(_LocScale.quantile, formula=form.ppf, upper=False)
        methods["isf"] = functools.partial(_LocScale.quantile, formula=form.isf, upper=True)
    return methods


def in_standard_form(name: str, method: str) -> Callable[..., Any] | None:
    """A formula as a function of traced arrays, for `extend.standard_formula`."""
    if (form := _FORMS.get(name)) is None:
        return None
    if method == ("logpmf" if name in DISCRETE else "logpdf"):
        return on_arrays(form.logpdf)
    if (formula := _methods(name, far=True).get(method)) is None:
        return None

    def standard(x: Node, *shapes: Node) -> Node:
        return formula(_LocScale(name, *shapes, constant(0.0), constant(1.0)), x)

    return lambda *values: on_arrays(standard)(*map(wide, values))


@functools.cache
def _signature(name: str) -> inspect.Signature:
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    defaults: dict[str, Any] = dict.fromkeys(_FORMS[name].shapes.split(), empty)
    defaults |= {"loc": 0.0} if name in DISCRETE else {"loc": 0.0, "scale": 1.0}
    return inspect.Signature(
        [inspect.Parameter(key, kind, default=x) for key, x in defaults.items()]
    )


def _parameters(name: str, args: Any, kwargs: Any) -> list[Any]:
    try:
        bound = _signature(name).bind(*args, **kwargs)
    except TypeError as reason:
        raise error(TypeError, f"scipy.stats.{name}: {reason}") from None
    bound.apply_defaults()
    return list(bound.args)


def _evaluate(name: str, method: str, /, *args: Any, **kwargs: Any) -> Any:
    formula = _methods(name).get(method) if name in _FORMS else None
    if formula is None:
        raise unsupported(f"scipy.stats.{name}.{method}")
    keyword = "q" if method in ("ppf", "isf") else "k" if name in DISCRETE else "x"
    if not args and keyword not in kwargs:
        raise error(TypeError, f"scipy.stats.{name}.{method} needs its argument {keyword}")
    x = args[0] if args else kwargs.pop(keyword)
    values = map(wide, [x, *_parameters(name, args[1:], kwargs)])
    return on_arrays(lambda x, *parameters: formula(_LocScale(name, *parameters), x))(*values)


@dataclass(eq=False)
class FrozenDistribution:
    """Stands for a frozen distribution whose parameters are traced."""

    _name: str
    args: tuple[Any, ...]
    kwds: dict[str, Any]

    def __getattr__(self, method: str) -> Any:
        if method.startswith("_"):
            raise AttributeError(method)
        return lambda *x, **named: _evaluate(
            self._name, method, *x, *named.values(), *self.args, **self.kwds
        )


def _freeze(name: str, /, *args: Any, **kwargs: Any) -> FrozenDistribution:
    _parameters(name, args, kwargs)
    return FrozenDistribution(name, args, kwargs)


def _of_frozen(method: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    import scipy.stats

    # A subclass of the user's may have taken any name, and changed any method.
    name = str(frozen.dist.name)
    if type(frozen.dist) is not type(getattr(scipy.stats, name, None)):
        raise unsupported(f"{type(frozen.dist).__name__}.{method}")
    return getattr(FrozenDistribution(name, frozen.args, frozen.kwds), method)(*args, **kwargs)


def _register_frozen(example: Any, *own: str) -> None:
    """Register the methods of an instance's class, which has no public name."""
    for method in (*own, *_SHARED):
        if (function := getattr(type(example), method, None)) is not None:
            implements(function)(functools.partial(_of_frozen, method))


for _name in _FORMS:
    implements(f"scipy.stats.{_name}")(functools.partial(_freeze, _name))
    for _method in _methods(_name):
        implements(f"scipy.stats.{_name}.{_method}")(functools.partial(_evaluate, _name, _method))
when_imported("scipy.stats.norm", lambda norm: _register_frozen(norm(), "pdf", "logpdf"))
when_imported("scipy.stats.poisson", lambda poisson: _register_frozen(poisson(1), "pmf", "logpmf"))
