"""Each model is a folder in one archive, with TensorFlow's answers in `expected.json`."""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from traceonce._io.tensorflow import ops as _converters  # noqa: F401
from traceonce._io.tensorflow.conversion.registry import CONVERTERS

from . import keras_models, objects, ops, sessions

ARCHIVE = Path(__file__).parents[2] / "tests" / "io" / "tensorflow" / "fixtures.tar.xz"
MODELS = {
    "ops": ops.write,
    "objects": objects.write,
    "obstacles": objects.write_obstacles,
    "many_variables": objects.write_many_variables,
    "session": sessions.write,
    **keras_models.MODELS,
}


def _as_json(tensor):
    array = np.asarray(tensor, object if isinstance(tensor, bytes) else None)
    if array.dtype == object:
        values = [each.decode("latin-1") for each in array.flat]
    else:
        values = [str(each) for each in array.flat]
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def _default(attribute):
    kind = attribute.default_value.WhichOneof("value")
    if kind is None:
        return None
    value = getattr(attribute.default_value, kind)
    if kind == "list":
        return [*value.i, *value.f, *(each.decode() for each in value.s)]
    if kind == "type":
        return tf.as_dtype(value).name if value else None
    return None if kind == "shape" else value.decode() if kind == "s" else value


def _definitions():
    """What TensorFlow's registry says of each op that has a converter."""
    return {
        op: {
            "outputs": [each.name for each in definition.output_arg],
            "attributes": {each.name: [each.type, _default(each)] for each in definition.attr},
        }
        for op in sorted(CONVERTERS)
        if (definition := op_def_registry.get(op))
    }


def _plain(entry):
    entry.mtime, entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, 0, "", ""
    return None if entry.name.endswith(("fingerprint.pb", "keras_metadata.pb")) else entry


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for name, write in MODELS.items():
            expected = write(f"{scratch}/{name}")
            Path(scratch, name, "expected.json").write_text(json.dumps(expected, default=_as_json))
        Path(scratch, "definitions.json").write_text(json.dumps(_definitions()))
        with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
            for path in sorted(Path(scratch).iterdir()):
                archive.add(path, path.name, filter=_plain)
    print(f"{ARCHIVE.name}: {ARCHIVE.stat().st_size // 1000} kB, TensorFlow {tf.__version__}")


if __name__ == "__main__":
    main()
