"""Finds the syntax tree that a code object was compiled from, and compiles trees in its place."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import linecache
import pickle
import sys
import warnings
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from traceonce._frontend.python.syntax import names
from traceonce._locks import ForkSafeLock

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

OWN_NAME = "<converted>"
_compiler_lock = ForkSafeLock()


class FunctionSource(NamedTuple):
    """A function's syntax tree, with what else decides how it compiles."""

    tree: Definition
    """A private copy, without what is evaluated where the function is defined."""
    owner: str | None
    """The class around it, which decides how private names are mangled."""
    imports: tuple[ast.stmt, ...] = ()
    """The imports of its module, on which the code of the functions inside it depends."""


def source_of(code: CodeType, namespace: dict[str, Any]) -> FunctionSource | None:
    """The source of some code, or None if there is none or it was edited after compiling."""
    if (given := _given.get(id(code))) is not None:
        return FunctionSource(bare(given.tree), given.owner)
    for text in _texts(code.co_filename, namespace):
        found = list(_definitions(_parse(text), code, None))
        if _is_instrumented(code):
            found = [each for each in found if _has_names_of(each[0], code)]
        elif found and not _compiles_to(text, code):
            found = []
        if len(found) > 1:
            found = _nearest(found, code)
        if found:
            return FunctionSource(bare(found[0][0]), found[0][1], _imports(_parse(text)))
    return None


_given: dict[int, FunctionSource] = {}


def give_source(code: CodeType, source: FunctionSource) -> None:
    """Say what a code object was compiled from, where no file has that."""
    _given[id(code)] = source
    weakref.finalize(code, _given.pop, id(code)).atexit = False


def compile_like(
    code: CodeType, source: FunctionSource, free: Iterable[str] | None = None
) -> CodeType:
    """Compile a definition with the file of `code`, and by default with its free variables."""
    module: Any = parse(f"class {source.owner or '_'}:\n def scope():\n  _ = None")
    variables = module.body[0].body[0].body[0]
    (blank,) = variables.targets
    given = ["<none>", *(code.co_freevars if free is None else free)]
    variables.targets = [ast.copy_location(ast.Name(name, ast.Store()), blank) for name in given]
    module.body += source.imports
    tree = source.tree
    statement = ast.copy_location(ast.Expr(tree), tree) if isinstance(tree, ast.Lambda) else tree
    module.body[0].body[0].body.append(statement)
    flags = code.co_flags & __future__.annotations.compiler_flag
    with _quietly():
        compiled: CodeType = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    for _ in ("class", "scope", "function"):
        (compiled,) = inner_codes(compiled)
    return compiled


def parse(text: str) -> ast.Module:
    with _quietly():
        return ast.parse(text)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Hide the warnings of Python's compiler, which the user has seen once.

    Neither that nor Python 3.11's parser is safe in two threads at a time.
    """
    with _compiler_lock, warnings.catch_warnings(action="ignore"):
        yield


def inner_codes(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


def _texts(file: str, namespace: dict[str, Any]) -> Iterator[str]:
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)].removeprefix("-c")
    yield "".join(linecache.getlines(file, namespace))
    linecache.checkcache(file)
    yield "".join(linecache.getlines(file, namespace))


@functools.lru_cache(maxsize=16)
def _parse(text: str) -> ast.Module:
    try:
        return parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _definitions(
    parent: ast.AST, code: CodeType, owner: str | None
) -> Iterator[tuple[Definition, str | None]]:
    """The definitions with the code's name and first line. Several lambdas can share a line."""
    line = code.co_firstlineno
    for node in ast.iter_child_nodes(parent):
        first = _first_line(node)
        if first <= line <= getattr(node, "end_lineno", line):
            name = getattr(node, "name", "<lambda>")
            if isinstance(node, Definition) and (first, name) == (line, code.co_name):
                yield node, owner
            yield from _definitions(node, code, name if isinstance(node, ast.ClassDef) else owner)


def _first_line(node: ast.AST) -> int:
    decorators = getattr(node, "decorator_list", ())
    return getattr(decorators[0] if decorators else node, "lineno", 0)


def bare(original: Definition) -> Definition:
    """A copy of a definition without its name, decorators, defaults and annotations."""
    tree: Definition = pickle.loads(pickle.dumps(original))  # Far quicker than `deepcopy`.
    tree.args.defaults, tree.args.kw_defaults = [], [None] * len(tree.args.kwonlyargs)
    for node in ast.iter_child_nodes(tree.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    if isinstance(tree, ast.FunctionDef):
        # Under its own name it would be a variable of the scope that it is compiled in.
        vars(tree).update(name=OWN_NAME, decorator_list=[], returns=None, type_params=[])
    return tree


def _is_instrumented(code: CodeType) -> bool:
    """Whether pytest has rewritten the code's assertions, so that no source compiles to it."""
    return "@pytest_ar" in code.co_names or any(map(_is_instrumented, inner_codes(code)))


def _has_names_of(tree: Definition, code: CodeType) -> bool:
    return set(names.parameters(tree.args)) <= {*code.co_varnames, *code.co_cellvars}


def _compiles_to(text: str, code: CodeType) -> bool:
    """Whether Python makes this very code from a text.

    The code of a function depends a little on the imports beside it, and a notebook compiles each
    statement of a cell apart. So the statement around it is tried alone first, which is quick.
    """
    module, line = _parse(text), code.co_firstlineno
    around = [each for each in module.body if _first_line(each) <= line <= (each.end_lineno or 0)]
    flags = code.co_flags & __future__.annotations.compiler_flag
    for statements in ([*_imports(module), *around], around):
        with _quietly(), contextlib.suppress(SyntaxError):
            pending = [_compile(tuple(statements), flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)]
            while pending:
                if _is_same_code(each := pending.pop(), code):
                    return True
                pending += inner_codes(each)
    return False


@functools.lru_cache(maxsize=16)
def _compile(statements: tuple[Any, ...], flags: int) -> CodeType:
    compiled: CodeType = compile(
        ast.Module([*statements], []), "", "exec", flags, dont_inherit=True
    )
    return compiled


@functools.lru_cache(maxsize=16)
def _imports(module: ast.Module) -> tuple[ast.stmt, ...]:
    found = (x for x in names.in_scope(module.body) if isinstance(x, ast.Import | ast.ImportFrom))
    return tuple(each for each in found if getattr(each, "module", None) != "__future__")


def _is_same_code(made: CodeType, code: CodeType) -> bool:
    """Python's own equality, but for what a decorator or a reloader may have changed."""
    if made.co_name != code.co_name or made.co_firstlineno != code.co_firstlineno:
        return False
    if made.co_varnames != code.co_varnames:  # `replace` would raise for the flag of `*args`.
        return False
    return made == code or made == code.replace(
        co_flags=made.co_flags, co_qualname=made.co_qualname
    )


def _nearest(found: list[Any], code: CodeType) -> list[Any]:
    """Of several lambdas on one line, the smallest whose body spans all that the code does."""
    spans = [x for x in code.co_positions() if None not in x and x[2:] != (0, 0)]

    def covers(body: ast.expr) -> bool:
        first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return all(first <= (x[0], x[2]) and (x[1], x[3]) <= last for x in spans)

    return [each for each in found if covers(each[0].body)][-1:] if spans else []
