"""Teach traceonce a function or a type of another library, or write a library on top of it.

`implements` and `register_container` serve most needs. The other names are what `nn`, `prob` and
our other libraries are written with, beside the public interface.

Each file is a thin, stable face of one private part: `_rules` of the table of rules and the ops,
`_values` of traced values, `_nests` of nests, `_staging` of traces and the code that they run,
`_state` of variables and guards, and `_solvers` of what runs apart from the caller.
"""

from traceonce._api.executors import progress as progress_bar
from traceonce._numpy.math.sliding import WindowSpec, convolve, convolve_transposed, windows
from traceonce.extend._nests import (
    register_container,
    tree_children,
    tree_flatten,
    tree_map,
    tree_unflatten,
)
from traceonce.extend._rules import apply_op, implements, rule_for, standard_formula
from traceonce.extend._solvers import Objective, executor_map, pickle_function
from traceonce.extend._staging import (
    call,
    compiled,
    depends_on,
    init_scope,
    is_repeated,
    is_tracing,
    placeholder,
    register_library,
    restoring_modules,
    stage,
    without_effects,
)
from traceonce.extend._state import guard, mark_unseeded, named_variables, transact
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
    "WindowSpec",
    "apply_op",
    "as_argument",
    "as_array",
    "as_strings",
    "call",
    "compiled",
    "convolve",
    "convolve_transposed",
    "depends_on",
    "error",
    "executor_map",
    "guard",
    "implements",
    "init_scope",
    "is_repeated",
    "is_traced",
    "is_tracing",
    "is_variable",
    "mark_unseeded",
    "named_variables",
    "pickle_function",
    "placeholder",
    "progress_bar",
    "register_container",
    "register_library",
    "require",
    "restoring_modules",
    "rule_for",
    "stage",
    "standard_formula",
    "transact",
    "tree_children",
    "tree_flatten",
    "tree_map",
    "tree_unflatten",
    "windows",
    "without_effects",
]
