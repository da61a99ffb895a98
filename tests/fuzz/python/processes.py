"""Runs a module in one process, and then it and edits of it in another that shares the cache."""

import os
import random
import re
import tempfile
import threading
import weakref
from dataclasses import replace
from unittest import mock

import traceonce as to
from fuzz import campaign
from fuzz.python import differential
from fuzz.sandbox import Died, Sandbox
from fuzz.verdicts import FROM_DISK, WHOLE, Verdict

EDITS = 4
_EDITABLE = re.compile(r"(?<![\w.\[])[1-8](?![\w\]])| [-+<>] |\bTrue\b|\b(min|max)\(")
_SWAPS = {" + ": " - ", " - ": " + ", " < ": " > ", " > ": " < ", "True": "None"}
_SWAPS |= {"min(": "max(", "max(": "min("}
_thread = threading.local()


class CacheFuzzer(campaign.Fuzzer):
    def judge(self, script, sandbox):
        if not hasattr(_thread, "earlier"):
            _thread.earlier = Sandbox()
            weakref.finalize(sandbox, _thread.earlier.__exit__)
        return judge(script, _thread.earlier, sandbox)


def judge(script, earlier, later):
    with tempfile.TemporaryDirectory() as folder:
        try:
            if (verdict := earlier.run(_compare, script, folder)).kind != "agreed":
                return verdict
            verdict = later.run(_compare, script, folder)
            for place, edited in _edits(script):
                found = later.run(_compare, edited, folder)
                # An edit may break the contract, and then goes wrong without a cache too.
                if found.is_fault and not later.run(_compare, edited, "").is_fault:
                    return Verdict(f"stale: {found.kind}", f"{place}: {found.detail}")
        except Died as death:
            return Verdict("undefined" if death.stage == "running Python" else str(death))
    return verdict


def _compare(script, folder):
    before = to.stats().restored_traces
    with mock.patch.dict(os.environ, TRACEONCE_CACHE_DIR=folder):
        verdict = differential.compare(script)
    is_restored = verdict.detail == WHOLE and to.stats().restored_traces > before
    return verdict._replace(detail=FROM_DISK) if is_restored else verdict


def _edits(script):
    """Scripts that differ in one token, and have every other token where it was."""
    source = script.source
    tokens = list(_EDITABLE.finditer(source))
    for token in random.Random(source).sample(tokens, min(EDITS, len(tokens))):
        new = _SWAPS.get(token[0]) or str(int(token[0]) + 1)
        line = source.count("\n", 0, token.start()) + 1
        edited = source[: token.start()] + new + source[token.end() :]
        yield f"with {new!r} for {token[0]!r} in line {line}", replace(script, source=edited)
