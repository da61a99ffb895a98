"""Finds the syntax tree that a code object was compiled from, and compiles trees in its place."""

from __future__ import annotations
import __future__

import ast
import bisect
import dis
import functools
import inspect
import linecache
import pickle
import sys
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_NOISE = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "COPY_FREE_VARS"}
_JUMPS = frozenset(dis.hasjrel)
_OWN_NAME = "<converted>"


class Source(NamedTuple):
    tree: Definition
    """A private copy, without what is evaluated where the function is defined."""
    owner: str | None
    """The class around it, which decides how private names are mangled."""


def source_of(code: CodeType, namespace: dict[str, Any]) -> Source | None:
    """None if there is no source, or if it has been edited since it was compiled."""
    for text in _texts(code.co_filename, namespace):
        for tree, owner in _definitions(_parse(text), code, None):
            source = Source(_bare(tree), owner)
            if _is_instrumented(code) or _outline(compile_like(code, source)) == _outline(code):
                return source
    return None


def compile_like(code: CodeType, source: Source) -> CodeType:
    """Compile a definition with the free variables, file and class of `code`."""
    variables = " = ".join([*code.co_freevars, "None"])
    text = f"class {source.owner or '_'}:\n def scope():\n  {variables}"
    module: Any = ast.parse(text)
    tree = source.tree
    statement = ast.copy_location(ast.Expr(tree), tree) if isinstance(tree, ast.Lambda) else tree
    module.body[0].body[0].body.append(statement)
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # The user has seen them once.
        compiled: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("class", "scope", "function"):
        (compiled,) = inner_codes(compiled)
    return compiled


def inner_codes(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def _texts(file: str, namespace: dict[str, Any]) -> Iterator[str]:
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)].removeprefix("-c")
    yield "".join(linecache.getlines(file, namespace))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, namespace))


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Pass()


def _definitions(
    parent: ast.AST, code: CodeType, owner: str | None
) -> Iterator[tuple[Definition, str | None]]:
    """Those with the code's name and first line. Several lambdas can share a line."""
    line = code.co_firstlineno
    for node in ast.iter_child_nodes(parent):
        decorators = getattr(node, "decorator_list", ())
        first = getattr(decorators[0] if decorators else node, "lineno", 0)
        if first <= line <= getattr(node, "end_lineno", line):
            name = getattr(node, "name", "<lambda>")
            if isinstance(node, Definition) and (first, name) == (line, code.co_name):
                yield node, owner
            yield from _definitions(node, code, name if isinstance(node, ast.ClassDef) else owner)


def _bare(original: Definition) -> Definition:
    tree: Definition = pickle.loads(pickle.dumps(original))  # Far quicker than `deepcopy`.
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for node in ast.iter_child_nodes(tree.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    if isinstance(tree, ast.FunctionDef):
        # Under its own name it would be a variable of the scope that it is compiled in.
        vars(tree).update(name=_OWN_NAME, decorator_list=[], returns=None, type_params=[])
    return tree


def _is_instrumented(code: CodeType) -> bool:
    """Whether pytest has rewritten its assertions, so that no source would match."""
    return "@pytest_ar" in code.co_names or any(map(_is_instrumented, inner_codes(code)))


def _outline(code: CodeType) -> list[Any]:
    """The bytecode, less what depends on the rest of the module."""
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return []
    kept = [each for each in dis.get_instructions(code) if each.opname not in _NOISE]
    offsets = [each.offset for each in kept]

    def operand(instruction: dis.Instruction) -> Any:
        value = instruction.argval
        if instruction.opcode in _JUMPS:
            return bisect.bisect_left(offsets, value)
        if instruction.opcode in dis.hasconst:  # `dis` does not look up the names of keywords.
            value = code.co_consts[instruction.arg or 0]
        if isinstance(value, CodeType):
            return _outline(value)
        # The text tells (1,) from (1.0,), and 0.0 from -0.0.
        return value if isinstance(value, frozenset) else repr(value)

    steps = [(each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(each)) for each in kept]
    return [code.co_varnames, code.co_argcount, *steps]
