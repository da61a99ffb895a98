"""The variables that are live after a statement. In each row, a comment lists them."""

import ast
import re
import textwrap

import pytest

from traceonce._frontend.python.syntax.liveness import Liveness

BODIES = {
    "an assignment kills": """
        a = 1  # live: c
        a = c  # live: a
        return a
    """,
    "an update reads": """
        a = 1  # live: a
        a += 1  # live:
    """,
    "one arm does not kill": """
        a = b = 1  # live: a c
        if c:  # live: a b
            a = b = 2
        else:
            b = 3  # live: a b
        return a, b
    """,
    "a back edge": """
        a = 1  # live: a b items
        for item in items:  # live:
            a, b = b, a  # live: a b
    """,
    "break skips else": """
        while c:
            a = 1  # live: a b c d
            if d:
                break
        else:
            a = b
        return a
    """,
    "continue skips the rest": """
        for item in items:
            a = 1  # live: a c
            if c:
                continue
            a = 2
        return a
    """,
    "a walrus may be skipped": """
        a = 1  # live: a c
        c and (a := 2)
        return a
    """,
    "a bare annotation does not kill": """
        a = 1  # live: a
        a: int
        return a
    """,
    "a handler may run at any point": """
        try:
            a = 1  # live: a E
            a = 2
        except E:
            return a
    """,
    "finally runs after return": """
        try:
            a = 1  # live: a
            return 0
        finally:
            a
    """,
    "a closure reads at any later time": """
        def f():
            return a
        a = 1  # live: a f
        return f()
    """,
    "nothing follows raise": """
        a = b = 1  # live: b
        raise b
        return a
    """,
    "no case may match": """
        a = 1  # live: a c
        match c:
            case 1:
                a = 2
        return a
    """,
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_live_after_a_statement(body):
    tree = ast.parse(source := textwrap.dedent(body))
    liveness = Liveness(tree.body)
    statements = {node.lineno: node for node in ast.walk(tree) if isinstance(node, ast.stmt)}
    expected = {
        number: set(found[1].split())
        for number, line in enumerate(source.splitlines(), 1)
        if (found := re.search(r"# live:(.*)", line))
    }
    assert expected
    assert {number: liveness.leaving(statements[number]).after for number in expected} == expected


def test_each_way_out_of_an_iteration():
    loop, _ = body = ast.parse("while a:\n a = b\nelse:\n c = d\nreturn c").body
    liveness = Liveness(body)
    head = {"a", "b", "d"}
    assert liveness.leaving_iteration(loop) == (head, head, {"c"}, set())
    assert liveness.entering(loop) == head
