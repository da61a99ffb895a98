"""Random edits to bytes, JSON and protocol buffers. Each says what it changed."""

import copy
import reprlib

from fuzz.grammar import DTYPES

_EXTREMES = [0, 1, -1, 2, 64, 2**16, 2**31 - 1, -(2**31), 2**32, 2**40, 2**61, 2**63 - 1, -(2**63)]


def damage(data, rng):
    at, length = rng.randrange(len(data) or 1), rng.choice([1, 1, 2, 4, 8, 100])
    source = rng.randrange(len(data) or 1)
    new = rng.choice(
        [rng.randbytes(length), b"\xff" * length, bytes(length), data[source:][:length]]
    )
    end = rng.choice([at + length] * 6 + [at, len(data)])
    return data[:at] + new + data[end:], f"bytes {at}:{end} = {new[:8]!r}"


def _other_int(old, rng):
    return rng.choice(
        [old + 1, old - 1, old + 2, -old, old // 2, old * 2, *rng.sample(_EXTREMES, 3)]
    )


def _json_places(parent, path=()):
    for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
        if key not in ("origin", "error", "message"):
            yield parent, key, (*path, key)
            if isinstance(child, dict | list):
                yield from _json_places(child, (*path, key))


def edit_manifest(manifest, rng):
    """Mostly an edit that keeps the types right, since those get furthest."""
    edits = [_edit_json] * 2 + [_edit_attribute] * 4 + [_rewire] * 2 + [_edit_everywhere]
    return rng.choice(edits)(manifest, rng)


def _edit_json(tree, rng):
    places = list(_json_places(tree))
    if not places:
        return "nothing"
    parent, key, path = rng.choice(places)
    old, chance = parent[key], rng.random()
    if chance < 0.08:
        del parent[key]
        return f"{path} deleted"
    if chance < 0.14:
        new = rng.choice([None, True, -1, 0.5, "", [], {}, 2**64])
    elif type(old) is int:
        new = _other_int(old, rng)
    elif type(old) is bool:
        new = not old
    elif old in DTYPES:
        new = rng.choice([*DTYPES, "string"])
    elif key == "bytes" and type(old) is str and old:
        number = _other_int(int.from_bytes(bytes.fromhex(old), "little"), rng)
        new = (number % 16 ** len(old)).to_bytes(len(old) // 2, "little").hex()
    elif type(old) is list and old and chance < 0.6:
        new = rng.choice([old[::-1], old + old[-1:], old[1:], old * 40])
    else:
        alike = [(at, each[at]) for each, at, _ in places if type(each[at]) is type(old)]
        new = rng.choice([value for at, value in alike if at == key or chance > 0.8])
    parent[key] = copy.deepcopy(new)
    return f"{path}: {reprlib.repr(old)} -> {reprlib.repr(new)}"


def _nodes(manifest):
    for number, graph in enumerate(manifest["graphs"]):
        for position, node in enumerate(graph["nodes"]):
            yield f"graph {number}, node {position} ({node['op']})", position, node


def _edit_attribute(manifest, rng):
    """Each op is as likely as any other, however rare."""
    nodes = [each for each in _nodes(manifest) if each[2]["attributes"]]
    op = rng.choice(sorted({node["op"] for *_, node in nodes}))
    name, _, node = rng.choice([each for each in nodes if each[2]["op"] == op])
    return f"{name} {_edit_json(node['attributes'], rng)}"


def _rewire(manifest, rng):
    name, position, node = rng.choice([each for each in _nodes(manifest) if each[2]["inputs"]])
    at, source = rng.randrange(len(node["inputs"])), rng.randrange(position)
    node["inputs"][at] = source
    return f"{name} input {at} = {source}"


def _edit_everywhere(manifest, rng):
    """Change a dtype or a size throughout, so that the graph still agrees with itself."""
    places = [
        (parent, key)
        for parent, key, path in _json_places(manifest)
        if key == "dtype" or (path[-2:-1] == ("shape",) and type(parent[key]) is int)
    ]
    old = rng.choice([parent[key] for parent, key in places])
    new = _other_int(old, rng) if type(old) is int else rng.choice(DTYPES)
    for parent, key in places:
        if parent[key] == old:
            parent[key] = new
    return f"every {old} -> {new}"


def _message_places(message, path=""):
    """Each field that is set, and each element of one: its container, key, descriptor and path."""
    for field, value in message.ListFields():
        name = f"{path}.{field.name}"
        if field.message_type and field.message_type.GetOptions().map_entry:
            inner = field.message_type.fields_by_name["value"]
            entries = [(value, key, inner, f"{name}[{key}]") for key in sorted(value)]
        elif field.is_repeated:
            entries = [(value, at, field, f"{name}[{at}]") for at in range(len(value))]
        else:
            entries = [(_Fields(message), field.name, field, name)]
        for container, key, kind, name in entries:
            if key != "_output_shapes":
                yield container, key, kind, name
                if kind.message_type:
                    yield from _message_places(container[key], name)


class _Fields:
    """A message's fields, with the interface of its lists and maps."""

    def __init__(self, message):
        self._message = message

    def __getitem__(self, name):
        return getattr(self._message, name)

    def __setitem__(self, name, value):
        setattr(self._message, name, value)

    def __delitem__(self, name):
        self._message.ClearField(name)


def edit_message(message, rng):
    places = list(_message_places(message))
    if not places:
        return "nothing"
    field = rng.choice(sorted({each[2].full_name for each in places}))
    alike = [each for each in places if each[2].full_name == field]
    container, key, kind, path = rng.choice(alike)
    old, other = container[key], rng.choice([each[at] for each, at, *_ in alike])
    if rng.random() < 0.15:
        del container[key]
        return f"{path} deleted"
    if kind.message_type:
        old.ParseFromString(other.SerializeToString())
        return f"{path} replaced"
    if kind.enum_type:
        new = rng.randrange(25)
    elif type(old) is bytes and rng.random() < 0.7:
        new = damage(old, rng)[0]
    elif type(old) is int:
        new = _other_int(old, rng)
    elif type(old) is float:
        new = rng.choice([0, -old, 1e30, float("nan")])
    else:
        new = not old if type(old) is bool else other
    try:
        container[key] = new
    except ValueError:  # It is out of the field's range.
        return "nothing"
    return f"{path}: {reprlib.repr(old)} -> {reprlib.repr(new)}"
