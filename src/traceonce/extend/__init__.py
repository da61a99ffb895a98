"""Teach traceonce a function or a type of another library, or write a library on top of it.

`implements` and `register_container` serve most needs. The other names are what `nn`, `prob` and
our other libraries are written with, beside the public interface.

Each file is a thin, stable face of one private part: `_rules` of the table of rules and the ops,
`_values` of traced values, `_nests` of nests, `_staging` of traces and the code that they run,
`_state` of variables and guards, and `_solvers` of what runs apart from the caller.
"""

from traceonce._api.executors import progress as progress_bar
from traceonce._numpy.math.sliding import Slide, convolve, convolve_back, windows
from traceonce.extend._nests import children, flatten, map_leaves, register_container, unflatten
from traceonce.extend._rules import implements, primitive, rule_for
from traceonce.extend._solvers import Objective, pack, spread
from traceonce.extend._staging import (
    call,
    compiled,
    depends_on,
    is_tracing,
    placeholder,
    setting_up,
    stage,
    without_effects,
)
from traceonce.extend._state import assume, named_variables, transact, used_entropy
from traceonce.extend._values import (
    as_argument,
    as_array,
    as_strings,
    error,
    is_traced,
    is_variable,
    require,
)

__all__ = [
    "Objective",
    "Slide",
    "as_argument",
    "as_array",
    "as_strings",
    "assume",
    "call",
    "children",
    "compiled",
    "convolve",
    "convolve_back",
    "depends_on",
    "error",
    "flatten",
    "implements",
    "is_traced",
    "is_tracing",
    "is_variable",
    "map_leaves",
    "named_variables",
    "pack",
    "placeholder",
    "primitive",
    "progress_bar",
    "register_container",
    "require",
    "rule_for",
    "setting_up",
    "spread",
    "stage",
    "transact",
    "unflatten",
    "used_entropy",
    "windows",
    "without_effects",
]
