"""What code does with each name, as far as its bytecode tells."""

from __future__ import annotations

import dis
import functools
import os
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any, TypeAlias

from traceonce._graph.failures import Origin

Use: TypeAlias = tuple[str, Any]
"""`("item", key)`, `("attribute", name)` or `WHOLE`."""

WHOLE: Use = ("whole", None)

_GLOBAL_OPS = {"LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL"}
_ATTRIBUTE_OPS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "STORE_ATTR"}
_CELL_OPS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF", "STORE_DEREF"}
_NOISE = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP"}
_WRITING_METHODS = {"append", "appendleft", "extend", "add", "clear"}
_REFLECTION = {"getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller"}

_CORE = tuple(
    f"traceonce.{name}"
    for names in (
        "_graph _ops _transforms _special _runtime _frontend",
        "_numpy _state _function _api _saving _tensorflow random prob data lookup strings",
    )
    for name in names.split()
)
_INSTALLED = tuple({sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib")})


@dataclass
class Usage:
    """Names are pooled over all the code, since an object can be handed from one to another."""

    uses: dict[str, set[Use]] = field(default_factory=dict)
    """A name that is only written to, appended to or counted up has none."""
    globals: set[str] = field(default_factory=set)
    attributes: set[str] = field(default_factory=set)
    stored: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)
    """Names whose value is asked whether it is there, as by `is None`, `not` or `in`."""
    imports: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)
    lines: dict[str, Origin] = field(default_factory=dict)
    """Where each name is stored, or else first used."""
    seeds_from_entropy: bool = False

    @property
    def is_reflective(self) -> bool:
        """Whether attributes may be read under names that the code does not spell out."""
        return not _REFLECTION.isdisjoint(self.uses)

    def include(self, other: Usage) -> None:
        for name, uses in other.uses.items():
            self.uses.setdefault(name, set()).update(uses)
        for name, line in other.lines.items():
            if name not in self.lines or name in other.stored:
                self.lines[name] = line
        self.globals |= other.globals
        self.attributes |= other.attributes
        self.stored |= other.stored
        self.tested |= other.tested
        self.imports |= other.imports
        self.strings |= other.strings
        self.seeds_from_entropy |= other.seeds_from_entropy


def usage_of(code: CodeType) -> Usage:
    """For a function and those that it defines. The result is shared: do not change it."""
    return _usage(code, code.co_filename)  # Code from different files can compare equal.


@functools.lru_cache(maxsize=4096)
def _usage(code: CodeType, file: str) -> Usage:
    usage = Usage(strings={each for each in code.co_consts if isinstance(each, str)})
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _NOISE]
    for position, instruction in enumerate(instructions):
        op, name = instruction.opname, instruction.argval
        if op == "IMPORT_NAME":
            usage.imports.update({name, name.partition(".")[0]})
        elif op == "MATCH_CLASS":
            usage.uses.setdefault("getattr", set())
        elif op in _GLOBAL_OPS or op in _ATTRIBUTE_OPS or op in _CELL_OPS:
            if op not in _CELL_OPS:
                (usage.globals if op in _GLOBAL_OPS else usage.attributes).add(name)
            uses = usage.uses.setdefault(name, set())
            following = instructions[position + 1 : position + 7]
            if is_store := op.startswith(("STORE", "DELETE")):
                usage.stored.add(name)
            elif use := _use(following):
                uses.add(use)
                usage.tested.update([name] * _is_test(following))
            if is_store or name not in usage.lines:
                line = instruction.positions and instruction.positions.lineno
                usage.lines[name] = Origin(file, line or code.co_firstlineno)
            if name in ("default_rng", "RandomState", "Random") and following:
                usage.seeds_from_entropy |= following[0].opname == "CALL"
    if any(isinstance(each, ModuleType) for each in code.co_consts):
        # Converted code, which a body may leave behind, names attributes by strings.
        usage.attributes |= usage.strings
        for name in usage.strings:
            usage.uses.setdefault(name, set()).add(WHOLE)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            usage.include(usage_of(inner))
    return usage


def _use(following: Sequence[dis.Instruction]) -> Use | None:
    """What the next instructions do with a value just loaded. None if they only write to it."""
    if _counts_up(following):
        return None
    match [each.opname for each in following]:
        case ["LOAD_ATTR" | "LOAD_METHOD", *_]:
            name = following[0].argval
            return None if name in _WRITING_METHODS else ("attribute", name)
        case ["LOAD_CONST", "BINARY_SUBSCR", *_]:
            return ("item", following[0].argval)
        case ["LOAD_CONST", "STORE_SUBSCR", *_]:
            return None
        case ["LOAD_CONST", "COPY", "COPY", "BINARY_SUBSCR", *_] if _counts_up(following[4:]):
            return None
    return WHOLE


def _is_test(following: Sequence[dis.Instruction]) -> bool:
    first, second = (*(each.opname for each in following), "", "")[:2]
    if first in ("LOAD_ATTR", "LOAD_METHOD"):
        return following[0].argval in ("get", "setdefault")
    return "JUMP" in first or first in ("TO_BOOL", "UNARY_NOT", "CONTAINS_OP") or second == "IS_OP"


def _counts_up(following: Sequence[dis.Instruction]) -> bool:
    names = [each.opname for each in following[:2]]
    return names == ["LOAD_CONST", "BINARY_OP"] and following[1].argrepr == "+="


def is_core(module: str) -> bool:
    return module.startswith(_CORE)


def is_settled(module: str) -> bool:
    """Whether a module's own names are taken never to change."""
    package = module.partition(".")[0]
    if package in ("numpy", "scipy") or module == "traceonce" or is_core(module):
        return True
    if package not in sys.stdlib_module_names:
        return False
    # The user's own `code.py` or `test.py` may hide the standard one.
    file = getattr(sys.modules.get(module), "__file__", None)
    return file is None or file.startswith(sys.base_prefix)


def is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return file.startswith(_INSTALLED) and not module.startswith("traceonce.")
