"""Switches on a value that is one of a few constants, by a chain of branches."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.python.containers import columns
from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.python.staging.branches import select
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.values.constants import is_known
from traceonce._frontend.tracer.tracer import Tracer

_MOST_KEYS = 32

Use = Callable[[Any], Any]


def switch_on(choice: OneOf, use: Use) -> Any:
    """`use(option)`, for the option that is chosen."""
    *others, last = choice.options
    return _first_match(choice.position, range(len(others)), others, use, lambda: use(last))


def can_switch_on_key(key: Any, mapping: Any) -> bool:
    """Whether a traced integer can be tried against each key of a dict."""
    if type(key) is not Tracer or type(mapping) is not dict or not 0 < len(mapping) <= _MOST_KEYS:
        return False
    if not isinstance(key, int | np.integer | np.bool) or is_known(key):
        return False
    # A loop over the keys is better unrolled than made to copy an array in each iteration.
    is_cheap = all(columns.is_number_type(item.__class__) for item in mapping.values())
    return all(type(each) in (int, bool) for each in mapping) and (
        is_cheap or not staging_stack().can_fall_back
    )


def switch_on_key(key: Any, mapping: Any, use: Use, missing: Callable[[], Any]) -> Any:
    """`use(each)` for the key of the mapping that equals a traced one, or else `missing()`."""
    return _first_match(key, list(mapping), list(mapping), use, missing)


def _first_match(
    code: Any, codes: Sequence[Any], options: Sequence[Any], use: Use, otherwise: Callable[[], Any]
) -> Any:
    if not options:
        return otherwise()
    rest = functools.partial(_first_match, code, codes[1:], options[1:], use, otherwise)
    return select(code == codes[0], functools.partial(use, options[0]), rest)
