"""Guards in a form that outlives their process.

Most guards say that a source still has the value that it had. A *probe* keeps the source and the
kind of check, but not the value. Another process makes the guard anew from the value that it finds,
and the fingerprints tell whether that is the same. So one list of probes serves every value of the
globals, and the fingerprint that it leads to names the trace.
"""

from __future__ import annotations

import array
import copy
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from traceonce._frontend.capture.guards import (
    Check,
    Guard,
    GuardEvaluator,
    ValueSnapshot,
    brief,
)
from traceonce._function.persistence.encoding import Decoder, Encoder
from traceonce._function.persistence.fingerprints import Fingerprint, Unstable

_OPERANDS: dict[Check, Callable[[Any], tuple[Any, ...]]] = {
    Check.EQUAL: lambda x: (copy.copy(x) if isinstance(x, bytearray | array.array) else x,),
    Check.IS: lambda x: (x,),
    Check.IS_REFERENT: lambda x: (weakref.ref(x),),
    Check.TYPE: lambda x: (type(x),),
    Check.CODE: lambda x: (type(x), x.__code__, x.__globals__),
    Check.KEYS: lambda x: (tuple(x),),
}
"""The operands of the checks that compare with an earlier value, given that value."""
_CHECKSUM_BYTES = 8


def write_probes(
    guards: Iterable[Guard], found: GuardEvaluator, fingerprint: Fingerprint, encoder: Encoder
) -> list[Any]:
    """The probes for some guards, whose operands go into the fingerprint."""
    probes = []
    for guard in guards:
        try:
            probes.append(_write(guard, found, fingerprint, encoder))
        except Unstable as cause:
            raise Unstable(f"{guard.label}: {cause}") from None
    return probes


def _write(guard: Guard, found: GuardEvaluator, fingerprint: Fingerprint, encoder: Encoder) -> Any:
    if guard.check is Check.NEVER:
        raise Unstable("it serves one call only")
    operand = next(iter(guard.operands), None)
    is_snapshot = isinstance(operand, ValueSnapshot)
    if not is_snapshot and (guard.check not in _OPERANDS or guard.compares_sources):
        return encoder.encode(tuple(guard)), None
    head = encoder.encode((guard.source, guard.check, type(operand) if is_snapshot else None))
    if (value := found.value(guard.source)) is GuardEvaluator.GONE:
        raise Unstable("it has gone")
    return head, _add(guard, value, fingerprint)


def read_probes(
    probes: Iterable[Any], found: GuardEvaluator, fingerprint: Fingerprint, decoder: Decoder
) -> list[Guard] | None:
    """The guards for the values in this process, or None if those are not of the same kinds."""
    guards = []
    for head, checksum in probes:
        if checksum is None:
            guard = Guard(*decoder.decode(head))
            if not found.holds(guard):
                return None
        else:
            source, check, snapshot = decoder.decode(head)
            if (value := found.value(source)) is GuardEvaluator.GONE:
                return None
            operands = (snapshot(value),) if snapshot else _OPERANDS[check](value)
            guard = Guard(source, check, operands, brief(value))
            if _add(guard, value, fingerprint) != checksum:
                return None
        guards.append(guard)
    return guards


def _add(guard: Guard, value: Any, fingerprint: Fingerprint) -> bytes:
    """Add a guard's operands. Returns a checksum of them if later sources rely on them.

    Following a source through an object of another class could run the user's code.
    """
    fingerprint.bind(value)
    if guard.check is Check.CODE:
        fingerprint.add_namespace(guard.operands[-1])
    is_unordered = guard.check is Check.KEYS and isinstance(value, set)
    step = fingerprint.add(frozenset(*guard.operands) if is_unordered else guard.operands)
    is_data = guard.check in (Check.EQUAL, Check.CONTENTS, Check.HOLDS)
    return b"" if is_data else step[:_CHECKSUM_BYTES]
