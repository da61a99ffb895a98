"""Runs text as a script, whose functions have their source or not."""

import itertools
import linecache
import textwrap

_numbers = itertools.count()


def run(text, namespace, *, has_source=True):
    text, file = textwrap.dedent(text), f"<script {next(_numbers)}>"
    if has_source:
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), namespace)
    return namespace
