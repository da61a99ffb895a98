"""The cuts that shrink a module. One that breaks it is judged undefined, and so is not kept."""

import ast
import dataclasses
import functools

from fuzz import reduction


def reduce(script, has_fault, keep_uses=False):
    """With `keep_uses`, work that may raise still feeds the result, and so must still raise."""
    statements = functools.partial(_with_fewer_statements, keep_returns=keep_uses)
    passes = [_with_plainer_options, statements, _without_unused_parameters]
    return reduction.reduce(
        script, has_fault, passes + [_with_smaller_expressions] * (not keep_uses)
    )


def _with_plainer_options(script):
    plainer = (
        dataclasses.replace(script, jit_compile=False),
        dataclasses.replace(script, has_source=True),
    )
    return [lambda each=each: each for each in plainer if each != script]


def _with_fewer_statements(script, keep_returns):
    def replacements(parent, node):
        if not isinstance(node, ast.stmt) or (keep_returns and isinstance(node, ast.Return)):
            return []
        if isinstance(node, ast.Pass) and parent.body == [node]:
            return []
        blocks = []
        if isinstance(node, ast.If | ast.For | ast.While | ast.Try | ast.With):
            blocks = [node.body, getattr(node, "orelse", [])]
        elif isinstance(node, ast.Match):
            blocks = [case.body for case in node.cases]
        return [[ast.Pass()] if parent.body == [node] else [], *filter(None, blocks)]

    # Calls come last in the module, and each one that goes makes the later trials quicker.
    options = reduction.edits(script, replacements)
    count = sum(
        len(replacements(tree, x)) for tree in [ast.parse(script.source)] for x in tree.body
    )
    return options[:count][::-1] + options[count:]


def _with_smaller_expressions(script):
    def replacements(parent, node):
        match node:
            case ast.Tuple(items) if isinstance(parent, ast.Return):
                parts = items
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
                parts = [left, right]
            case ast.BoolOp(_, values):
                parts = values
            case ast.UnaryOp(_, operand) if not isinstance(operand, ast.Constant):
                parts = [operand]
            case ast.IfExp(_, body, orelse):
                parts = [body, orelse]
            # These casts keep a merged number's type out of text and of dtypes.
            case ast.Call(ast.Name("int" | "float" | "call")) | ast.Call(
                ast.Attribute(_, "array" | "floor")
            ):
                parts = []
            case ast.Call(_, arguments):
                parts = [x for x in arguments if not isinstance(x, ast.Starred)]
            case _:
                parts = []
        if isinstance(node, ast.Call | ast.BinOp) and not isinstance(parent, ast.Expr):
            parts = [*parts, ast.Constant(2)]
        return [[each] for each in parts]

    return reduction.edits(script, replacements)


def _without_unused_parameters(script):
    def find(tree):
        return [x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef) and x.name == "f"]

    def without(from_end):
        tree = ast.parse(script.source)
        del find(tree)[0].args.args[-from_end]
        for node in tree.body:
            match node:
                case ast.Expr(ast.Call(ast.Name("call"), arguments)):
                    del arguments[-from_end]
        return dataclasses.replace(script, source=ast.unparse(tree) + "\n")

    return [
        functools.partial(without, from_end)
        for function in find(ast.parse(script.source))
        for from_end, parameter in enumerate(reversed(function.args.args), 1)
        if parameter.arg not in {"self", *(getattr(x, "id", None) for x in ast.walk(function))}
    ]
