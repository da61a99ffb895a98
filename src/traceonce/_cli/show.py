"""`traceonce show`: what a file holds, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from traceonce._cli import BadInput
from traceonce._cli.contents import children_of, is_keras_helper, paths_in, signatures_of
from traceonce._cli.prototypes import describe, input_names, prototypes_of
from traceonce._errors import LoadError
from traceonce._function.compiled import export
from traceonce._function.loaded import LoadedFunction
from traceonce._io.tonce.library_classes import saved_name
from traceonce._io.tonce.restored import output_names
from traceonce._io.tonce.traversal import as_nest, has_attributes
from traceonce._ir.graph.graph import Graph
from traceonce._state.variable import Variable

Row = tuple[str, ...]
Paths = dict[tuple[str, ...], Any]


def overview(root: Any, *, everything: bool) -> Iterator[str]:
    paths = paths_in(root)
    yield "Signatures" if root.signatures else "No signatures"
    for name, function in signatures_of(root).items():
        reason = function.why_it_cannot_run()
        yield f"  {name}: {'can run' if reason is None else ' '.join(reason.split())}"
        yield from _table(list(_signature_rows(function)), indent=4)
    if objects := list(_object_rows(paths, everything)):
        yield from ("", "Objects", *_table(objects))
    variables = {".".join(path): x for path, x in paths.items() if isinstance(x, Variable)}
    if variables:
        size = sum(each.size for each in variables.values())
        trainable = sum(each.size for each in variables.values() if each.trainable)
        yield from ("", f"Variables: {size:,} values, of which {trainable:,} are trainable")
        yield from _table([_variable_row(path, each) for path, each in variables.items()])


def graphs_of(function: LoadedFunction) -> list[Graph]:
    if (reason := function.why_it_cannot_run()) is not None:
        raise BadInput(reason)
    return list(dict.fromkeys(trace.graph for trace in export(function).traces))


def _signature_rows(function: LoadedFunction) -> Iterator[Row]:
    try:
        prototypes = prototypes_of(function)
    except LoadError:  # It has been given as the reason why this cannot run.
        return
    for number, each in enumerate(prototypes, 1):
        if len(prototypes) > 1:
            yield (f"trace {number}",)
        names = input_names(function, each)
        for name, leaf in zip(names, each.inputs, strict=True):
            yield "input", name, describe(leaf)
        for name, leaf in zip(output_names(each.result), each.outputs, strict=True):
            yield "output", name, describe(leaf)
        for position in each.written:
            yield "writes", names[position], describe(each.inputs[position])


def _object_rows(paths: Paths, everything: bool) -> Iterator[Row]:
    for path, value in paths.items():
        name = ".".join(path) or "(root)"
        if isinstance(value, Variable) or not (everything or _is_of_interest(path, value)):
            continue
        if isinstance(value, LoadedFunction):
            first, *others = _function_lines(value)
            yield from [(name, first), *(("", line) for line in others)]
        elif has_attributes(value):
            yield name, saved_name(type(value)) or "module"
        elif value is not None and (nest := as_nest(value)):
            yield name, f"{nest[0].__name__} of {len(nest[1])}"
        else:
            yield name, describe(value)


def _is_of_interest(path: tuple[str, ...], value: Any) -> bool:
    """Whether an object gets a row without `--all`. A container shows in its items' paths."""
    if is_keras_helper(value) or any(name[:1] == "_" and name != "__call__" for name in path):
        return False
    if has_attributes(value):
        return bool(children_of(value))
    return as_nest(value) is None


def _function_lines(function: LoadedFunction) -> list[str]:
    try:
        lines = dict.fromkeys(f"function{each}" for each in prototypes_of(function))
        return list(lines) or ["function, saved without a trace"]
    except LoadError as error:
        return [f"function that cannot run: {error}"]


def _variable_row(path: str, variable: Variable) -> Row:
    name = "" if variable.name in ("Variable", path.rpartition(".")[2]) else repr(variable.name)
    return path, describe(variable._value), "trainable" if variable.trainable else "fixed", name


def _table(rows: Sequence[Row], indent: int = 2) -> Iterator[str]:
    count = max(map(len, rows), default=0)
    widths = [max(len(row[at]) for row in rows if at < len(row)) for at in range(count)]
    for row in rows:
        yield " " * indent + "  ".join(map(str.ljust, row, widths)).rstrip()
