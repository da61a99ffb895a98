"""Finds the loops and branches of TensorFlow 1 among its dataflow ops, and makes While and If.

Whatever does not have the form that `tf.while_loop` and `tf.cond` give is left as it is, and so
is reported as unsupported if a signature reaches it.
"""

from __future__ import annotations

from collections import defaultdict

from traceonce._errors import LoadError
from traceonce._io.tensorflow.format.graphs import Operation, Output, Subgraph

Nodes = dict[str, Operation]


def functionalize_control_flow(nodes: Nodes) -> None:
    by_op: dict[str, list[Operation]] = defaultdict(list)
    for node in nodes.values():
        by_op[node.op.removeprefix("Ref")].append(node)
    readers = {(op, node.inputs[0]): node for op in ("Merge", "Exit") for node in by_op[op]}
    for switch in by_op["Switch"]:
        if nodes[switch.inputs[1].node].op == "LoopCond":
            readers["Switch", switch.inputs[0]] = switch
    frames: dict[str, list[Operation]] = defaultdict(list)
    for enter in by_op["Enter"]:
        frames[enter.attributes["frame_name"]].append(enter)
    for name, enters in frames.items():
        _make_loop(f"{name}/While", enters, readers, nodes)

    # An inner branch is written first, and so is an If by the time that the outer one is read.
    scopes: dict[str, list[Operation]] = defaultdict(list)
    for merge in by_op["Merge"]:
        scopes[merge.name.rpartition("/")[0]].append(merge)
    for scope, merges in scopes.items():
        if f"{scope}/pred_id" in nodes and all(len(merge.inputs) == 2 for merge in merges):
            _make_branch(scope, merges, by_op["Switch"], nodes)


def _make_loop(
    name: str, enters: list[Operation], readers: dict[tuple[str, Output], Operation], nodes: Nodes
) -> None:
    """Each variable goes Enter, Merge, Switch, and then to Exit or back by NextIteration."""
    fixed = [each for each in enters if each.attributes.get("is_constant")]
    changing = [each for each in enters if not each.attributes.get("is_constant")]
    try:
        merges = [readers["Merge", Output(each.name)] for each in changing]
        switches = [readers["Switch", Output(each.name)] for each in merges]
        (going_on,) = nodes[switches[0].inputs[1].node].inputs
        following = [nodes[each.inputs[1].node].inputs[0] for each in merges]
    except LookupError:
        return
    same = [Output(each.name) for each in fixed]
    test = Subgraph(name, nodes, [Output(each.name) for each in merges] + same, [going_on])
    body = Subgraph(
        name, nodes, [Output(each.name, 1) for each in switches] + same, following + same
    )
    inputs = tuple(each.inputs[0] for each in changing + fixed)
    after = tuple(earlier for each in enters for earlier in each.after)
    nodes[name] = Operation(name, "While", inputs, after, {"cond": test, "body": body})
    for position, switch in enumerate(switches):
        if leaving := readers.get(("Exit", Output(switch.name))):
            _take_from(Output(name, position), leaving, nodes)


def _make_branch(
    scope: str, merges: list[Operation], switches: list[Operation], nodes: Nodes
) -> None:
    """Each value enters by a Switch, on port 1 if the condition holds, and leaves by a Merge."""
    name, choice = f"{scope}/If", Output(f"{scope}/pred_id")
    own = [each for each in switches if each.inputs[1] == choice or each.name == f"{scope}/Switch"]

    def side(port: int, entries: list[Operation]) -> Subgraph:
        parameters = [Output(each.name, port) for each in entries]
        return Subgraph(name, nodes, parameters, [merge.inputs[port] for merge in merges])

    # The gradient's switches share the condition, and they come after the results.
    read: set[str] = set()
    for body in (side(0, own), side(1, own)):
        try:
            read.update(each.node for node in body.schedule for each in node.inputs)
        except LoadError:
            return
        read.update(each.node for each in body.results)
    used = [each for each in own if each.name in read]
    inputs = (choice, *(each.inputs[0] for each in used))
    branches = {"else_branch": side(0, used), "then_branch": side(1, used)}
    nodes[name] = Operation(name, "If", inputs, (), branches)
    for position, merge in enumerate(merges):
        _take_from(Output(name, position), merge, nodes)


def _take_from(source: Output, node: Operation, nodes: Nodes) -> None:
    nodes[node.name] = Operation(node.name, "Identity", (source,), (), {})
