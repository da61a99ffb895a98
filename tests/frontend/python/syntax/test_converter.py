"""Outside a trace, converted code means just what the original does."""

import traceback

import pytest
from support.scripts import run

from traceonce._frontend.python import hooks
from traceonce._frontend.python.syntax.converter import SourceConverter

convert = SourceConverter(hooks)

# `log` records its argument and returns it, which shows the order of evaluation.
BODIES = {
    "short circuits": "return log(x) and log(x - 1) or log(5), log(0) < log(x) < log(2) < log(3)",
    "operands": "return log(x) - -log(2) ** log(2), log(x) not in log([1]), [log(x)] * log(2)",
    "targets": "a = [0, 0, 0]; a[log(x)] += log(7); a[log(0)], b = log(1), log(2); return a, b",
    "nested targets": "(a, b), *c = d = (x, 1), 2, 3; return a, b, c, d",
    "spreads": "return dict({log('a'): x, **{'b': 1}}, **{'c': 2}), {*range(x)}, max(*[x, 1])",
    "text": "return f'{x:>{x + 2}}', '%03d' % x, '{}'.format(x)",
    "a walrus": "return (y := log(x)) and (z := y + 1) and z, (y := 2) if x else y, y",
    "comprehensions": """
        return (
            [log(a + b) for a in range(x + 1) if a for b in (1, 2)],
            {a: b for a, b in enumerate('ab')},
            [g() for g in [lambda: a for a in range(3)]],
        )
    """,
    "searches stop early": """
        return any(log(a) >= x for a in range(4)), next((a for a in range(x) if log(a)), None)
    """,
    "exits": """
        for a in range(3):
            for b in range(3):
                if b > x: break
                if a == b: continue
                if a + b == 3: return log(a), b
            else: log('else')
        while log(x) < 2: x += 1
        else: return 'end'
    """,
    "every clause of try": """
        for a in range(2):
            try:
                if a: continue
                log(1 / x)
            except ZeroDivisionError as error: log(type(error))
            else: log('else')
            finally: log('finally')
    """,
    "a raise that is passed on": """
        try:
            try: assert x, 'zero'
            except AssertionError: raise
        except Exception as error: return error.args
    """,
    "with": """
        import contextlib
        from math import floor as down
        with contextlib.suppress(IndexError), contextlib.nullcontext(x) as y: return down([1.5][y])
    """,
    "match": """
        match [x, 1]:
            case [0, b]: return b
            case [a, _] if a > 1: return a
    """,
    "outer variables": """
        global total
        total = count = x
        def bump():
            nonlocal count
            count += 1
        if x: bump()
        total += 1
        return total, count
    """,
    "a generator": """
        def items():
            for a in range(3):
                if a == x: return
                yield log(a)
            yield from 'ab'
        return [log(a) for a in items()]
    """,
}


def define(body):
    lines = [line.removeprefix(" " * 8) for line in body.strip("\n").splitlines()]
    script = run("\n ".join(["def f(x):", *lines]), {"logged": []})
    script["log"] = lambda value: script["logged"].append(value) or value
    return script


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_results_and_order_of_evaluation(body):
    plain, script = define(body), define(body)
    converted = convert(script["f"])
    assert convert.has_made(converted.__code__)
    assert [converted(x) for x in range(3)] == [plain["f"](x) for x in range(3)]
    assert script["logged"] == plain["logged"]


@pytest.mark.parametrize(
    "text",
    [
        "def f(x): return locals()",
        "def f(x): return eval('x')",
        "async def f(x): return x",
        "def f(x):\n global g\n def g(): pass",
    ],
)
def test_what_cannot_be_converted_is_left_alone(text):
    f = run(text, {})["f"]
    assert convert(f) is f


def test_code_is_converted_once():
    make = run("def make(k): return lambda x: x * k", {})["make"]
    double, triple = convert(make(2)), convert(make(3))
    assert (double(1), triple(1), double.__code__) == (2, 3, triple.__code__)
    assert convert(double) is double


def test_a_traceback_shows_the_original_name_and_line():
    f = define("for a in [x]:\n if a == 0:\n  return 1 / a")["f"]
    with pytest.raises(ZeroDivisionError) as caught:
        convert(f)(0)
    own = [x for x in traceback.extract_tb(caught.tb) if x.filename == f.__code__.co_filename]
    assert ({frame.name for frame in own}, own[-1].lineno) == ({"f"}, 4)
