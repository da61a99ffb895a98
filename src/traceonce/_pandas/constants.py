"""Series and frames that a body captures. Each is a constant, labels and all, behind a guard."""

from __future__ import annotations

import copy
import sys
from typing import Any

from traceonce._frontend.capture import snapshots
from traceonce._frontend.capture.guards import same_value
from traceonce._numpy import registry
from traceonce._pandas.base import prefer_python, unsupported
from traceonce._pandas.foreign import column_for
from traceonce._pandas.metadata import FixedIndex, are_identical, pandas
from traceonce._pandas.unboxing import Unboxer


class _ConstantUnboxer(Unboxer):
    """Unboxes an object whose index, names and values are all constants of the trace."""

    def _leave_out(self, kind: str, value: Any) -> Any:
        return FixedIndex(value.view()) if kind == "index" else value

    def _series(self, series: Any, metadata: Any, needed: Any) -> Any:
        made = super()._series(series, metadata, needed)
        if made._static.caveat:
            prefer_python(made._static.caveat)
        if made._values is None:
            raise unsupported(f"combining traced values with captured data of dtype {series.dtype}")
        return made


class _PandasCopy:
    """The `ObjectCopy` that guards a captured Series or DataFrame."""

    def __init__(self, value: Any) -> None:
        self._value = value.copy()

    def __call__(self, value: Any) -> bool:
        own = self._value
        if type(value) is not type(own) or not all(map(are_identical, value.axes, own.axes)):
            return False
        has_name = own.ndim == 2 or same_value(value.name, own.name)
        return bool(has_name and same_value(value.attrs, own.attrs) and value.equals(own))

    def restore(self, value: Any) -> None:
        if not self(value):
            value.__init__(self._value.copy())
            value.attrs = copy.deepcopy(self._value.attrs)


def _copy_of(value: Any) -> _PandasCopy | None:
    is_known = "pandas" in sys.modules and isinstance(value, pandas().Series | pandas().DataFrame)
    return _PandasCopy(value) if is_known else None


snapshots.COPIERS.append(_copy_of)
for _name in ("pandas.Series", "pandas.DataFrame"):
    registry.register_proxy(_name, _ConstantUnboxer())
registry.register_proxy("polars.Series", column_for)
