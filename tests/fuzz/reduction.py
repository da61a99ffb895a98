"""Shrinks a program for as long as it keeps its fault."""

import ast
import dataclasses


def reduce(case, has_fault, passes=None):
    """Greedy passes, each of which goes on from where its last cut was made."""
    passes = passes or (_with_less_data, _with_fewer_statements, _with_smaller_expressions)
    while True:
        before = case
        for smaller in passes:
            position = 0
            while position < len(options := smaller(case)):
                if has_fault(candidate := options[position]()):
                    case = candidate
                else:
                    position += 1
        if case == before:
            return case


def _with_less_data(case):
    def but(**changes):
        return lambda: dataclasses.replace(case, **changes)

    sizes, inputs = case.sizes, case.inputs
    options = [but(sizes=sizes[:at] + sizes[at + 1 :]) for at in range(len(sizes))][::-1]
    for at, each in enumerate(inputs):
        if each.layout != "C":
            plainer = dataclasses.replace(each, layout="C")
            options.append(but(inputs=(*inputs[:at], plainer, *inputs[at + 1 :])))
    return options


def _places(tree):
    """Each node, with the function that puts a list of others in its place."""
    for parent in ast.walk(tree):
        for name, value in ast.iter_fields(parent):
            if isinstance(value, ast.AST):
                yield parent, value, lambda new, p=parent, name=name: setattr(p, name, *new)
            elif isinstance(value, list):
                for at, node in enumerate(value):
                    yield (
                        parent,
                        node,
                        lambda new, v=value, at=at: v.__setitem__(slice(at, at + 1), new),
                    )


def edits(case, replacements):
    """For each list of nodes that may take some node's place, a function that makes that case."""

    def edit(place, choice):
        tree = ast.parse(case.source)
        parent, node, put = list(_places(tree))[place]
        put(replacements(parent, node)[choice])
        return dataclasses.replace(case, source=ast.unparse(tree) + "\n")

    return [
        lambda place=place, choice=choice: edit(place, choice)
        for place, (parent, node, _) in enumerate(_places(ast.parse(case.source)))
        for choice in range(len(replacements(parent, node)))
    ]


def _with_fewer_statements(case):
    def replacements(parent, node):
        if isinstance(parent, ast.List) and isinstance(node, ast.Name) and len(parent.elts) > 1:
            return [[]]
        if isinstance(parent, ast.Module) or not isinstance(node, ast.stmt):
            return []
        blocks = [node.body, node.orelse] if isinstance(node, ast.If | ast.For) else []
        is_alone = parent.body == [node] or isinstance(node, ast.Return)
        return [*filter(None, blocks), *[[]] * (not is_alone)]

    return edits(case, replacements)[::-1]


def _with_smaller_expressions(case):
    def replacements(parent, node):
        if isinstance(node, ast.BinOp):
            parts = [node.left, node.right]
        elif isinstance(node, ast.Call):
            parts = [*node.args, getattr(node.func, "value", None)]
        elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Load):
            is_called = isinstance(parent, ast.Call) and parent.func is node
            parts = [] if is_called else [node.value]
        elif isinstance(node, ast.Name) and isinstance(parent, ast.List | ast.BinOp | ast.Call):
            parts = [ast.Name("v1")] * (node.id[0] == "v" and node.id != "v1")
        else:
            parts = []
        return [[each] for each in parts if each is not None]

    return edits(case, replacements)
