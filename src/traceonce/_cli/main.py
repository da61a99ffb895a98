"""Parses a command, carries it out, and turns whatever goes wrong into one line."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from traceonce._cli import BadInput, cache, formats, run, show
from traceonce._cli.contents import choose_function, is_keras_helper
from traceonce._cli.graphviz import dot_lines
from traceonce._errors import Error, LoadError
from traceonce._io.loading import load
from traceonce._io.tonce.files import save
from traceonce._version import __version__

_DESCRIPTION = "Look into, run and convert saved models, and manage the disk cache."
_INPUTS = """\
NAME=SOURCE, where SOURCE is a .npy, .npz or JSON file, JSON itself, or - for standard input.
A source alone is a .npz or a JSON object with the names as its keys, or else the only input"""
_TAGS = re.compile(r"tags=\[(.*?)\]")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = _parse(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report(f"warning: {message}")
            options.command(options)
        sys.stdout.flush()
    except BrokenPipeError:  # Python would meet it again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if options.traceback:
            raise
        _report(f"error: {_explained(error)}")
        return 1
    return 0


def _show(options: argparse.Namespace) -> None:
    if not options.graph and (options.signature or options.function):
        raise BadInput("--signature and --function choose a graph, so add --graph or --dot")
    root = load(options.path, options.tags)
    if not options.graph:
        _print(show.overview(root, everything=options.all))
        return
    function: Any = choose_function(root, options.signature, options.function)
    if is_keras_helper(function):
        function.is_keras_helper = False
    graphs = show.graphs_of(function)
    is_dot = options.graph == "dot"
    _print(dot_lines(graphs) if is_dot else "\n\n".join(map(repr, graphs)).split("\n"))


def _run(options: argparse.Namespace) -> None:
    if options.output is not None:
        formats.check_destination(options.output)
    root = load(options.path, options.tags)
    function = choose_function(root, options.signature, options.function)
    outputs = run.call(function, run.read_inputs(options.inputs))
    if options.output is None:
        print(formats.as_json(outputs))
    else:
        formats.write(outputs, options.output)


def _convert(options: argparse.Namespace) -> None:
    root = load(options.path, options.tags)
    save(root, options.output)


def _cache(options: argparse.Namespace) -> None:
    _print(cache.info() if options.action == "info" else cache.clear())


class _Parser(argparse.ArgumentParser):
    """Reports a usage error in one line."""

    def error(self, message: str) -> NoReturn:
        _report(f"error: {message}. See {self.prog} --help")
        raise SystemExit(2)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="traceonce", description=_DESCRIPTION)
    parser.add_argument("--version", action="version", version=f"traceonce {__version__}")
    commands = parser.add_subparsers(required=True, metavar="{show,run,convert,cache}")

    def add(name: str, command: Any, summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        own.set_defaults(command=command)
        own.add_argument("path", metavar="PATH", help="a saved file, or a SavedModel folder")
        own.add_argument(
            "--tags",
            type=lambda text: text.split(","),
            help="which graph of a SavedModel, such as serve or serve,gpu",
        )
        own.add_argument("--traceback", action="store_true", help="show where an error arose")
        return own

    showing = add("show", _show, "list signatures, objects and variables, or print a graph")
    running = add("run", _run, "call a signature or a function, and print its outputs as JSON")
    converting = add("convert", _convert, "write a TensorFlow SavedModel as a traceonce file")
    for own in (showing, running):
        which = own.add_mutually_exclusive_group()
        which.add_argument("-s", "--signature", metavar="NAME", help="default: serving_default")
        which.add_argument("-f", "--function", metavar="NAME", help="an attribute, such as a.step")
    what = showing.add_mutually_exclusive_group()
    what.add_argument("--all", action="store_true", help="list private and helper objects too")
    for flag, form, summary in (("--graph", "text", "as text"), ("--dot", "dot", "for Graphviz")):
        help = f"print a function's graph {summary}"
        what.add_argument(flag, dest="graph", action="store_const", const=form, help=help)
    running.add_argument("inputs", nargs="*", default=[], metavar="INPUT", help=_INPUTS)
    running.add_argument("-o", "--output", metavar="FILE", help="write to .npz, .npy or .json")
    converting.add_argument("output", metavar="OUT", help="the file to write")
    caching = commands.add_parser("cache", help="show or empty the cache of traces and code")
    caching.set_defaults(command=_cache, traceback=False)
    caching.add_argument("action", choices=("info", "clear"))

    # Before Python 3.12, argparse takes no more inputs once it has met an option.
    options, rest = parser.parse_known_args(arguments)
    if rest and (options.command is not _run or any(x[:1] == "-" and x != "-" for x in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.inputs = [*getattr(options, "inputs", ()), *rest]
    return options


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, LoadError):  # Its advice is spelled for `to.load`.
        return _TAGS.sub(lambda found: "--tags " + re.sub("[' ]", "", found[1]), str(error))
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _report(message: str) -> None:
    print("traceonce:", _printable(" ".join(message.split())), file=sys.stderr)


def _print(lines: Iterable[str]) -> None:
    for line in list(lines):  # An error leaves no half of a listing behind.
        print(_printable(line))


def _printable(line: str) -> str:
    """The line with control characters escaped, so that a file cannot drive the terminal."""
    return (
        line
        if line.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)
    )
