"""TensorFlow Probability's joint distributions, whose draws have the structure of the model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

from traceonce.extend import error, tree_children
from traceonce.prob._models.joint import JointDistribution
from traceonce.prob._models.missing import Gaps
from traceonce.prob._models.sites import Choose, Role, Site
from traceonce.prob._staging import staged

T = TypeVar("T")


class StructTuple(tuple[Any, ...]):
    """Values that unpack in order, and are also attributes and items by name."""

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]] = ()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return struct_tuple(dict(list(self._asdict().items())[key]))
        return self._asdict()[key] if isinstance(key, str) else super().__getitem__(key)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def _replace(self, **values: Any) -> StructTuple:
        if unknown := values.keys() - set(self._fields):
            raise error(ValueError, f"there is no variable {min(unknown)!r} to replace")
        return struct_tuple(self._asdict() | values)

    def __repr__(self) -> str:
        return f"StructTuple({', '.join(f'{name}={x!r}' for name, x in self._asdict().items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return struct_tuple, (self._asdict(),)


def struct_tuple(values: Mapping[str, Any]) -> StructTuple:
    return _with_fields(tuple(values))(values.values())


@functools.cache
def _with_fields(names: tuple[str, ...]) -> type[StructTuple]:
    """Unlike those of a `namedtuple`, its fields need not be identifiers."""
    members = {name: property(lambda self, name=name: self[name]) for name in names}  # type: ignore[misc]
    return type("StructTuple", (StructTuple,), members | {"_fields": names, "__slots__": ()})


class _Structured(JointDistribution):
    _FORM: ClassVar[tuple[Any, str]]
    """The type of model that it takes, and that in words."""

    def __init__(
        self,
        model: Any,
        *,
        batch_ndims: int | None = 0,
        use_vectorized_map: bool = True,
        validate_args: bool = False,
        name: str | None = None,
    ) -> None:
        kind, words = self._FORM
        model = model._asdict() if hasattr(model, "_asdict") else model
        if not isinstance(model, kind):
            raise error(TypeError, f"{type(self).__name__} takes {words}, not {model!r}")
        if batch_ndims:
            message = "a model describes one draw, so batch_ndims must be 0"
            raise error(ValueError, f"{message}. Map over a batch of them with to.vectorized_map")
        super().__init__(model)

    @staticmethod
    def Root(distribution: T) -> T:
        """The same distribution. One without parents needs no mark here."""
        return distribution

    def sample_unpinned(self, sample_shape: Any = (), seed: Any = None) -> Any:
        """Draws of the latent variables alone, with no Deterministic: a sampler's state."""
        draws = tree_children(self.sample(sample_shape, seed)) or {}
        is_latent = staged(_are_latent, self, jit_compile=False)
        pairs = zip(is_latent, draws.values(), strict=True)
        return self._arranged({name: draw for name, draw in pairs if is_latent[name]})

    @property
    def event_shape(self) -> Any:
        """The shape of each latent variable, in the structure of a draw."""
        return self._arranged(staged(_shapes, self, jit_compile=False))

    def experimental_default_event_space_bijector(self) -> Any:
        """A bijector for each latent variable, for `mcmc.TransformedTransitionKernel`."""
        return self._arranged(staged(_bijectors, self, jit_compile=False))


def _are_latent(model: JointDistribution) -> dict[str, bool]:
    sites = model._rehearse().with_role(Role.LATENT, Role.DERIVED)
    return {site.name: site.role is Role.LATENT for site in sites}


def _shapes(model: JointDistribution) -> dict[str, Any]:
    return {site.name: site.value.shape for site in model._rehearse().with_role(Role.LATENT)}


def _bijectors(model: JointDistribution) -> dict[str, Any]:
    dry_run = model._rehearse()
    found = {x.name: x.distribution.support.bijector() for x in dry_run.with_role(Role.LATENT)}
    for name, bijector in found.items():
        if not all(map(dry_run.is_settled, bijector._arrays())):
            message = f"the bounds of {name!r} depend on other variables, so it has no one bijector"
            raise error(ValueError, f"{message}. Use prob.sample_posterior")
    return found


class JointDistributionCoroutineAutoBatched(_Structured):
    """A `JointDistribution` of a generator, whose draws unpack and have attributes by name."""

    _FORM = Callable, "a generator function"

    def _arranged(self, values: dict[str, Any], has_names: bool = True) -> Any:
        return struct_tuple(values)


class JointDistributionNamedAutoBatched(_Structured):
    """A `JointDistribution` of a dict, whose draws are dicts."""

    _FORM = dict, "a dict"


class JointDistributionSequentialAutoBatched(_Structured):
    """A `JointDistribution` of a list, whose draws are lists."""

    _FORM = list | tuple, "a list"

    def _arranged(self, values: dict[str, Any], has_names: bool = True) -> Any:
        return list(values.values())


class _Unbatched(JointDistribution):
    """In TensorFlow Probability these keep a density for each member of a variable's batch."""

    def _run(self, choose: Choose) -> list[Site]:
        sites = super()._run(choose)
        for site in sites:
            is_masked = site.mask is not None or isinstance(site.distribution, Gaps)
            if site.distribution and site.distribution.batch_shape and not is_masked:
                raise error(
                    ValueError,
                    f"{site.name!r} has a batch shape. If that is one variable, wrap it in "
                    f"Independent or use {type(self).__name__}AutoBatched. If it is a batch of "
                    "models, map over them with to.vectorized_map",
                )
        return sites


class JointDistributionCoroutine(_Unbatched, JointDistributionCoroutineAutoBatched):
    """Like its AutoBatched kin, but no distribution in it may have a batch shape."""


class JointDistributionNamed(_Unbatched, JointDistributionNamedAutoBatched):
    """Like its AutoBatched kin, but no distribution in it may have a batch shape."""


class JointDistributionSequential(_Unbatched, JointDistributionSequentialAutoBatched):
    """Like its AutoBatched kin, but no distribution in it may have a batch shape."""
