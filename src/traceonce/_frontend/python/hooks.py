"""The names that converted code calls."""

# ruff: noqa: F401

from __future__ import annotations

import functools
import sys

from traceonce._frontend.python import introspection, python_builtins, text
from traceonce._frontend.python.arrays import made
from traceonce._frontend.python.assignments import Attributes, Cell, Globals, Items, count, updating
from traceonce._frontend.python.attributes import attribute
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.comparing import contains, equal, is_, ordered, unequal
from traceonce._frontend.python.iteration import each_unpacked, iterated, key, read, reading, spread
from traceonce._frontend.python.loads import (
    free,
    global_,
    imported,
    looped,
    matched,
    optional,
    repeated,
    unpacked,
    value,
)
from traceonce._frontend.python.operators import binary, in_place, unary
from traceonce._frontend.python.statements import exits
from traceonce._frontend.python.statements.branches import (
    after_loop,
    all_hold,
    and_,
    any_holds,
    chain,
    decide,
    if_,
    not_,
    or_,
    proceed,
    result,
    select,
    tested,
)
from traceonce._frontend.python.statements.comprehensions import collect, consume, each
from traceonce._frontend.python.statements.exits import BREAK, CONTINUE
from traceonce._frontend.python.statements.handlers import (
    catching,
    entered,
    pass_on,
    try_,
    uncatchable,
)
from traceonce._frontend.python.statements.loops import for_, while_
from traceonce._frontend.python.statements.raising import raised, raised_again
from traceonce._frontend.python.statements.set_up import set_up
from traceonce._frontend.python.subscripts import item
from traceonce._frontend.python.syntax.converter import Converter
from traceonce._frontend.python.text import percent

ANYTHING = BaseException
CONVERTER = Converter(sys.modules[__name__])

return_ = functools.partial(exits.certain, exits.RETURNED)
message = text.message
words = functools.partial(text.formatted, is_message=False)
