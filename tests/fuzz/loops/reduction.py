"""The cuts that shrink a loop nest. One that breaks it is judged undefined, and so is not kept."""

import ast
import dataclasses

from fuzz import reduction


def reduce(nest, has_fault, keep_uses=False):
    """With `keep_uses`, work that may raise still feeds the result, and so must still raise."""
    cuts = [_with_fewer_statements, _with_smaller_expressions]
    passes = [_with_plainer_calls, *cuts * (not keep_uses), _without_unused_parameters]
    return reduction.reduce(nest, has_fault, passes)


def _with_plainer_calls(nest):
    calls = nest.calls
    changes = [{"calls": calls[:at] + calls[at + 1 :]} for at in reversed(range(len(calls)))]
    changes += [{"grain": None}, {"signature": ""}, {"optimize": True}]
    for at, call in enumerate(calls):
        for axis, size in enumerate(call):
            halved = (*call[:axis], (size + 1) // 2, *call[axis + 1 :])
            changes.append({"calls": (*calls[:at], halved, *calls[at + 1 :])})
    plainer = (dataclasses.replace(nest, **change) for change in changes)
    return [lambda each=each: each for each in plainer if each != nest]


def _with_fewer_statements(nest):
    def replacements(parent, node):
        if isinstance(parent, ast.Module) or not isinstance(node, ast.stmt):
            return []
        blocks = [node.body, node.orelse] if isinstance(node, ast.If | ast.For | ast.While) else []
        return [*[[]] * (parent.body != [node]), *filter(None, blocks)]

    return reduction.edits(nest, replacements)[::-1]


def _with_smaller_expressions(nest):
    def replacements(parent, node):
        match node:
            case ast.Name() if isinstance(parent, ast.List):
                return [[]]
            case ast.BinOp(left, _, right):
                return [[left], [right]]
            case ast.BoolOp(_, parts) | ast.Call(ast.Name("abs" | "min" | "max"), parts):
                return [[each] for each in parts]
            case ast.IfExp(_, body, orelse):
                return [[body], [orelse]]
        return []

    return reduction.edits(nest, replacements)


def _without_unused_parameters(nest):
    tree = ast.parse(nest.source)
    used, signature = {getattr(x, "id", None) for x in ast.walk(tree)}, tree.body[0].args
    if all(each.arg in used for each in signature.args):
        return []
    signature.args = [each for each in signature.args if each.arg in used]
    return [lambda: dataclasses.replace(nest, source=ast.unparse(tree) + "\n")]
