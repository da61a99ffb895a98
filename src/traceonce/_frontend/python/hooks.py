"""The names that converted code calls. This module is passed to the rewriter as its hooks.

Importing it also loads the rules for the builtins.
"""

# ruff: noqa: F401

from __future__ import annotations

import functools

from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.loops.unrolling import for_, while_
from traceonce._frontend.python.operations import builtin_functions, introspection
from traceonce._frontend.python.operations.assignments import (
    AttributeTarget,
    CellTarget,
    GlobalTarget,
    ItemTarget,
    augmented_assign,
    increment,
)
from traceonce._frontend.python.operations.attributes import get_attribute
from traceonce._frontend.python.operations.comparisons import contains, equal, is_, ordered, unequal
from traceonce._frontend.python.operations.comprehensions import (
    comprehension_loop,
    consume_generator,
    list_comprehension,
)
from traceonce._frontend.python.operations.context_managers import context_manager
from traceonce._frontend.python.operations.loads import (
    as_optional,
    as_value,
    import_from,
    load_cell,
    load_global,
    loop_callee,
    match_subject,
    repeat_list,
    unpack,
)
from traceonce._frontend.python.operations.operators import binary, in_place, unary
from traceonce._frontend.python.operations.subscripts import get_item
from traceonce._frontend.python.staging import exits
from traceonce._frontend.python.staging.branches import (
    after_loop,
    all_true,
    and_,
    any_true,
    compare_chain,
    if_,
    not_,
    or_,
    return_value,
    select,
    to_bool,
    truth_tested,
    unless_exited,
)
from traceonce._frontend.python.staging.exits import BREAK, CONTINUE
from traceonce._frontend.python.staging.handlers import (
    catching,
    reraise_uncatchable,
    try_,
    uncatchable,
)
from traceonce._frontend.python.staging.lazy_init import lazy_init
from traceonce._frontend.python.staging.raising import note_raise, note_reraise
from traceonce._frontend.python.values import formatting
from traceonce._frontend.python.values.arrays import trace_result
from traceonce._frontend.python.values.formatting import make_message, percent_format
from traceonce._frontend.python.values.reading import (
    read_all,
    read_each,
    read_items,
    read_key,
    read_mapping,
    reading_arguments,
)

ANYTHING = BaseException
"""What a bare `except` catches, under a name that the user cannot rebind."""


return_ = functools.partial(exits.static_exit, exits.RETURNED)
make_text = functools.partial(formatting.make_text, is_message=False)
