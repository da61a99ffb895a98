"""Random functions that nest Python's control flow. Values are integers, so answers are exact."""

import contextlib
import random

import numpy as np

from support.scripts import run

HEAD = """
def program(x):
    a, b, k = x[0], x[-1], 0
    u, v = x, np.zeros(len(x), int)
    log, box, seen = [], Box(), None
    def bump(by):
        nonlocal k
        if by % 2:
            k = (k + int(by)) % 11
        return by % 3
"""
RESULT = "return np.array([a, b, k, box.total, len(log)]), u + 0, v + 0, np.array(log, int)"


class Box:
    def __init__(self):
        self.total = 0


class Writer:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0

    def pick(self, *options):
        return self.random.choice(options)

    def number(self, indices, depth=2):
        if not depth or self.random.random() < 0.3:
            return self.pick("a", "b", "k", "box.total", "len(log)", "2", "len(x)", *indices * 2)
        left, right = self.number(indices, depth - 1), self.number(indices, depth - 1)
        return self.pick(
            f"({left} + {right})",
            f"({left} * {right} - 1) % 13",
            f"{self.pick('u', 'v')}[({left}) % len(x)]",
            f"max({left}, {right})",
            f"({left} if {self.test(indices, depth - 1)} else {right})",
            f"({left} or {right})",
            "(log[-1] if log else 1)",
            "(0 if seen is None else seen)",
            f"bump({left})",
        )

    def test(self, indices, depth=2):
        left, right = self.number(indices, depth // 2), self.number(indices, depth // 2)
        options = [f"{left} < {right}", f"({left}) % 3 == 0", f"0 < {left} <= {right} + 2"]
        if depth:
            one, other = self.test(indices, depth - 1), self.test(indices, depth - 1)
            options += [f"({one} and {other})", f"({one} or not {other})"]
        return self.pick(*options)

    def simple(self, indices):
        value, place = f"({self.number(indices)}) % 17", f"({self.number(indices, 1)}) % len(x)"
        return self.pick(
            f"{self.pick('a', 'b', 'seen')} = {value}",
            f"k = int({value})",
            f"box.total += {value}",
            f"a, b = b, {value}",
            f"{self.pick('u', 'v')}[{place}] = {value}",
            f"log.append({value})",
            self.pick("u, v = v, u", "v = (u + v) % 7", "u += 1", "v = u", "log and log.pop()"),
        )

    def block(self, indices, depth, in_loop):
        lines = []
        for _ in range(self.random.randint(1, 3)):
            lines += self.statement(indices, depth, in_loop)
        return ["    " + line for line in lines]

    def statement(self, indices, depth, in_loop):
        chance = self.random.random()
        if chance < 0.15 and depth < 3:
            exits = [RESULT, "raise KeyError(int(a))", *["break", "continue"] * 3 * in_loop]
            before = self.block(indices, 0, in_loop) * self.pick(0, 1)
            return [f"if {self.test(indices)}:", *before, f"    {self.pick(*exits)}"]
        if not depth or chance < 0.45:
            return [self.simple(indices)]
        if chance < 0.7:
            lines = [f"if {self.test(indices)}:", *self.block(indices, depth - 1, in_loop)]
        else:
            lines = self.loop(indices, depth)
        if self.random.random() < 0.4:
            lines += ["else:", *self.block(indices, depth - 1, in_loop)]
        return lines

    def loop(self, indices, depth):
        self.names += 1
        i = f"i{self.names}"
        body = self.block([*indices, i], depth - 1, in_loop=True)
        if self.random.random() < 0.3:
            test = f"{i} < {self.pick(3, 9, 'len(x)')} and {self.pick('True', self.test(indices))}"
            return [f"{i} = 0", f"while {test}:", f"    {i} += 1", *body]
        over = self.pick("range(2)", "range(9)", "range(len(x))", "range(a % 4)", "u", "(1, 5)")
        return [f"for {i} in {over}:", *body]


def make(seed, longest=30):
    """A function and its source. It may raise `KeyError`, but not in all of `calls(seed)`."""
    writer = Writer(seed)
    while True:
        if longest // 3 <= len(lines := writer.block([], 3, in_loop=False)) <= longest:
            source = HEAD + "\n".join([*lines, f"    {RESULT}\n"])
            program = run(source, {"np": np, "Box": Box, "__name__": __name__})["program"]
            for args in calls(seed):
                with contextlib.suppress(KeyError):
                    program(*args)
                    return program, source


def calls(seed):
    rng = np.random.default_rng(seed)
    return [(rng.integers(0, 9, size),) for size in (3, 3, 10, 1)]
