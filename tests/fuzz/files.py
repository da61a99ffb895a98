"""Loads damaged files and runs what loads. Only a clear error or an answer will do."""

import contextlib
import functools
import io
import json
import random
import shutil
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from support import saved_models

import traceonce as to
from fuzz import mutations
from fuzz.sandbox import Died, announce
from fuzz.verdicts import Verdict, difference
from traceonce._errors import Error, GraphError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.compiled import export, is_function
from traceonce._function.traces import DataPattern
from traceonce._io.tensorflow.format import checkpoint, schema
from traceonce._io.tonce import container

KEPT = Path(__file__).parents[1] / "io" / "tonce" / "kept"
MODELS = ["ops"] * 8 + ["objects", "objects", "session", "keras3_vision", "keras3_recurrent"]
CLEAR_ERRORS = (Error, ValueError, IndexError, ArithmeticError, MemoryError)
LOAD_SECONDS, RUN_SECONDS = 5, 10


def judge(kind, seed, sandbox):
    with tempfile.TemporaryDirectory(prefix="traceonce-fuzz-") as folder:
        try:
            return sandbox.run(_try, kind, seed, Path(folder))
        except Died as death:
            # An edit can make a loop endless, and running is promised no bound on its time.
            is_slow = death.cause == "timeout" and death.stage.startswith("running")
            return Verdict("undefined" if is_slow else death.cause, death.stage)


def _try(kind, seed, folder):
    announce("mutating", 30)
    rng = random.Random(seed)
    path, edits, run = _DAMAGERS[kind](folder, rng)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        announce(f"loading {edits}", LOAD_SECONDS)
        try:
            loaded = to.load(path)
        except to.LoadError as error:
            return Verdict("refused", f"{edits}: {error}")
        except Exception as error:
            return Verdict.of_error(error, edits)
        announce(f"running {edits}", RUN_SECONDS)
        try:
            return Verdict(run(loaded) or "agreed", edits)
        except Exception as error:
            if isinstance(error, CLEAR_ERRORS) and not isinstance(error, GraphError):
                return Verdict("raised", f"{edits}: {traceback.format_exception_only(error)}")
            return Verdict.of_error(error, edits)


@functools.cache
def _own_files():
    """Each kept function in a file of its own, so that a mutation hits what is then run."""
    files = {"module": (KEPT / "objects" / "format-1.tonce").read_bytes()}
    with tempfile.TemporaryDirectory() as folder:
        for name, function in dict.items(to.load(KEPT / "format-1.tonce")):
            to.save(function, path := Path(folder, "one.tonce"))
            files[name] = path.read_bytes()
    return files


def _damage_own_file(folder, rng):
    name = rng.choice([*_own_files(), "module", "module"])
    data, path, chance = _own_files()[name], folder / "damaged.tonce", rng.random()
    if chance < 0.05:
        data, edit = mutations.damage(data, rng)
        path.write_bytes(data)
        return path, f"{name}: {edit}", functools.partial(_run_own, rng)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    del members[container.CHECKSUM]
    if chance < 0.12:
        member = rng.choice(sorted(members))
        members[member], edit = mutations.damage(members[member], rng)
        edits = [f"{member} {edit}"]
    else:
        manifest, edits = json.loads(members[container.MANIFEST]), []
        # A second edit may trip over what the first left.
        with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError):
            for _ in range(rng.choice([1, 1, 1, 2, 3])):
                edits.append(mutations.edit_manifest(manifest, rng))
        members[container.MANIFEST] = json.dumps(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for member, contents in members.items():
            archive.writestr(member, contents)
        archive.writestr(container.CHECKSUM, container._checksum(archive))
    return path, f"{name}: {'; '.join(edits)}", functools.partial(_run_own, rng)


def _run_own(rng, loaded):
    """Compiled code must agree with the interpreter, or it has read what it should not have."""
    candidates = [loaded] if is_function(loaded) else vars(loaded).values()
    for function in filter(is_function, candidates):
        for trace in export(function).traces:
            sizes = dict.fromkeys(trace.size_names, rng.choice([0, 1, 4, 4, 9, 9, 33]))
            compiled = nests.flatten(_call(function, trace, sizes))[0]
            if trace.assigned:
                continue
            slow = to.function(lambda *a, f=function, **k: f(*a, **k), jit_compile=False)
            interpreted = nests.flatten(_call(slow, trace, sizes))[0]
            for pair in zip(compiled, interpreted, strict=True):
                if fault := difference(*pair, floor=1e-4):
                    return f"{fault}, compiled"
    return None


def _call(function, trace, sizes):
    rng = np.random.default_rng(0)

    def example(pattern):
        if not isinstance(pattern, DataPattern):
            return pattern.value
        shape = [sizes.get(size, size) for size in pattern.shape]
        if np.prod(shape, dtype=float) > 1e6:
            raise MemoryError
        array = np.asarray(rng.normal(size=shape))
        if pattern.dtype.hasobject:
            array = array.astype(bytes)
        array = array.astype(pattern.dtype)
        return {Kind.ARRAY: lambda: array, Kind.SCALAR: lambda: array[()]}.get(
            pattern.kind, array.item
        )()

    try:
        return function(**nests.unflatten(trace.structure, list(map(example, trace.patterns))))
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise ValueError("an edit changed how a parameter is passed") from error


def _damage_saved_model(folder, rng):
    name = rng.choice(MODELS)
    path = Path(shutil.copytree(saved_models.folder(name), folder / name))
    calls = saved_models.expected(name)
    call = calls[rng.choice(sorted(calls))] if name == "ops" else rng.choice(calls)
    model = schema.parse("SavedModel", (path / "saved_model.pb").read_bytes(), name)
    graph = next(each for each in model.meta_graphs if [*each.meta_info_def.tags] == ["serve"])
    if rng.random() < 0.12:
        file = rng.choice(sorted(x for x in path.rglob("*") if x.is_file() and x.suffix != ".json"))
        data, edit = mutations.damage(file.read_bytes(), rng)
        edit = f"{file.name} {edit}"
    else:
        part = rng.choice(_parts(graph, call))
        edit = "; ".join(mutations.edit_message(part, rng) for _ in range(rng.choice([1, 1, 2, 3])))
        file = path / "saved_model.pb"
        data = schema.new("SavedModel", meta_graphs=[graph]).SerializeToString()
    file.write_bytes(data)

    def run(loaded):
        if "function" in call:
            getattr(loaded, call["function"])(*call["inputs"])
        elif call["signature"] in loaded.signatures:
            _call_signature(loaded.signatures[call["signature"]], call["inputs"])

    return path, f"{name}, {call.get('function') or call['signature']}: {edit}", run


def _call_signature(signature, inputs):
    try:
        signature(**inputs)
    except TypeError as error:
        if "argument" not in str(error):
            raise


def _parts(graph, call):
    """What to choose among for an edit. It favours what the call runs."""
    functions = graph.graph_def.library.function
    if "function" in call:
        objects = graph.object_graph_def
        child = next(x for x in objects.nodes[0].children if x.local_name == call["function"])
        (name,) = objects.nodes[child.node_id].function.concrete_functions
        body = next(each for each in functions if each.signature.name == name)
        return [body] * 8 + [objects.concrete_functions[name]]
    return [*functions, *[graph, graph.object_graph_def] * (1 + len(functions) // 4)]


def _unchecked(folder, rng):
    """Anyone can mend a checksum, so the reader must be safe without them."""
    mock.patch.object(checkpoint, "_verify", lambda *_: None).start()
    return _damage_saved_model(folder, rng)


_DAMAGERS = {"files": _damage_own_file, "savedmodels": _unchecked}
