"""The names that converted code calls."""

from __future__ import annotations

import functools
import sys

from traceonce._frontend.python import python_builtins, text
from traceonce._frontend.python.arrays import made
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.comparing import contains, equal, is_, ordered, unequal
from traceonce._frontend.python.loads import (
    attribute,
    indexed,
    looped,
    matched,
    optional,
    repeated,
    unpacked,
    value,
)
from traceonce._frontend.python.statements import exits
from traceonce._frontend.python.statements.branches import (
    after_loop,
    all_hold,
    and_,
    any_holds,
    chain,
    if_,
    not_,
    or_,
    proceed,
    result,
    select,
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
from traceonce._frontend.python.syntax.converter import Converter
from traceonce._frontend.python.text import percent

ANYTHING = BaseException
CONVERTER = Converter(sys.modules[__name__])

return_ = functools.partial(exits.certain, exits.RETURNED)
message = functools.partial(text.formatted, is_message=True)
words = functools.partial(text.formatted, is_message=False)

__all__ = [
    "ANYTHING",
    "BREAK",
    "CONTINUE",
    "after_loop",
    "all_hold",
    "and_",
    "any_holds",
    "attribute",
    "callee",
    "catching",
    "chain",
    "collect",
    "consume",
    "contains",
    "each",
    "entered",
    "equal",
    "for_",
    "if_",
    "indexed",
    "is_",
    "looped",
    "made",
    "matched",
    "message",
    "not_",
    "optional",
    "or_",
    "ordered",
    "pass_on",
    "percent",
    "proceed",
    "python_builtins",
    "raised",
    "raised_again",
    "repeated",
    "result",
    "return_",
    "select",
    "try_",
    "uncatchable",
    "unequal",
    "unpacked",
    "value",
    "while_",
    "words",
]
