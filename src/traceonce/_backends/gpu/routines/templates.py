"""Kernels whose text is written out, with a `$word` for whatever depends on the dtype."""

from __future__ import annotations

import string

from traceonce._backends.gpu.c.builder import KernelBuilder
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._schedule.grids.limits import GROUP_SIZE

ITEMS = 8
"""The consecutive elements that one thread takes, in a scan or a merge."""
TILE = GROUP_SIZE * ITEMS

_PADDED = """\
// One spare slot in 32 keeps threads that each read a run of their own in different banks.
FUNCTION i32 padded(i32 slot) { return slot + (slot >> 5); }"""
_WORDS = {"GROUP_SIZE": GROUP_SIZE, "ITEMS": ITEMS, "TILE": TILE, "PADDED_TILE": TILE + TILE // 32}


class TemplateBuilder(KernelBuilder):
    """Starts a kernel from a template, which has its parameters, a blank line and its body."""

    def __init__(self, template: str, *helpers: str, **words: object) -> None:
        super().__init__()
        text, *definitions = (
            string.Template(each).substitute(_WORDS, **words) for each in (template, *helpers)
        )
        parameters, _, body = text.partition("\n\n")
        self.parameter(parameters)
        self._lines.append(body)
        for definition in (_PADDED, *definitions):
            self.include(definition)

    def parameter(self, declaration: str) -> None:
        self._parameters.append(declaration)


def instantiate(stem: str, template: str, *helpers: str, **words: object) -> KernelSource:
    """A kernel that is all template. A helper's name must hold the words that it depends on."""
    return TemplateBuilder(template, *helpers, **words).finish(stem)


def ceil_divide(size: int, step: int) -> int:
    return -(-size // step)


def log2(power: int) -> int:
    return power.bit_length() - 1
