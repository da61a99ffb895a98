"""Each converter against TensorFlow: its results, its gradients, and its attributes' defaults."""

import inspect
import json

import numpy as np
import pytest
from support.saved_models import assert_matches, expected, folder, weighted_sum

import traceonce as to
from traceonce._io.tensorflow import loading  # noqa: F401
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.registry import CONVERTERS
from traceonce._io.tensorflow.conversion.values import tensor_of
from traceonce._io.tensorflow.format.folder import ModelFolder

CASES = expected("ops")
HAS_TEXT = [
    case
    for case, row in CASES.items()
    if any(each.dtype == object for each in row["inputs"] + row["outputs"])
]
NUMERIC = [case for case in CASES if case not in HAS_TEXT]


@pytest.fixture(scope="module")
def model():
    return to.load(folder("ops"))


def _specs(row):
    return [
        to.TensorSpec([None] * count + list(array.shape[count:]), array.dtype)
        for array, count in zip(row["inputs"], row["open_axes"], strict=True)
    ]


def _check(model, case, *, in_full):
    row = CASES[case]
    function, inputs = getattr(model, row["function"]), row["inputs"]
    floats = tuple(at for at, each in enumerate(inputs) if each.dtype == np.float32)
    has_gradients = in_full and any(each is not None for each in row["gradients"])

    def both(*arrays):
        if not has_gradients:
            return function(*arrays), []
        return function(*arrays), to.grad(lambda *xs: weighted_sum(function(*xs)), floats)(*arrays)

    traced = to.function(both, input_signature=_specs(row), jit_compile=in_full, autograph=False)
    # Without an example, no size can be taken for a constant.
    outputs, gradients = traced.get_concrete_function()(*inputs)
    assert_matches(outputs, row["outputs"], "output")
    for position, (found, wanted) in enumerate(zip(gradients, row["gradients"], strict=False)):
        if wanted is not None and np.isfinite(inputs[floats[position]]).all():
            assert_matches(found, wanted, f"gradient {position}", 1e-3)


@pytest.mark.parametrize("case", NUMERIC)
def test_results_with_open_sizes(model, case):
    _check(model, case, in_full=False)


@pytest.mark.slow
@pytest.mark.parametrize("case", NUMERIC)
def test_compiled_results_and_gradients(model, case):
    _check(model, case, in_full=True)


@pytest.mark.parametrize("case", HAS_TEXT)
def test_text_ops_on_constants(model, case):
    (overload,) = getattr(model, CASES[case]["function"])._overloads
    outputs = CallFrame(overload.model, overload.body).run(CASES[case]["inputs"])
    assert_matches(list(map(tensor_of, outputs)), CASES[case]["outputs"])


@pytest.mark.parametrize("case", HAS_TEXT)
def test_text_ops_on_strings_of_a_fixed_width(model, case):
    def fixed(array):
        is_safe = array.dtype == object and not any(x.endswith(b"\0") for x in array.flat)
        return array.astype(bytes) if is_safe else array

    row = CASES[case]
    function = to.function(lambda *xs: getattr(model, row["function"])(*xs), jit_compile=False)
    assert_matches(function(*map(fixed, row["inputs"])), row["outputs"])


@pytest.mark.slow
@pytest.mark.parametrize("case", NUMERIC)
def test_folded_on_constants(model, case):
    row = CASES[case]
    (overload,) = getattr(model, row["function"])._overloads

    def run():
        outputs = CallFrame(overload.model, overload.body).run(row["inputs"])
        return [tensor_of(each) for each in outputs]

    assert_matches(to.function(run, jit_compile=False, autograph=False)(), row["outputs"])


# Attributes that change no result here: counts and dtypes that the inputs show, hints, and checks.
HARMLESS = """
    N Ndense Nsparse RAGGED_RANK Truncate align allowed_devices bad_indices_policy
    clear_after_read config config_proto container debug_name element_shape executor_type grad_a
    grad_b grad_x grad_y identical_element_shapes init message num_row_partition_tensors
    num_sparse num_split output_shapes parallel_iterations seed seed2 shape shared_name sorted
    sparse_gradient summarize tensor_array_name use_cudnn_on_gpu use_locking
    use_node_name_sharing validate_indices validate_shape
"""
DEFINITIONS = json.loads(folder("definitions.json").read_text())


def test_outputs_and_defaults_are_those_of_tensorflows_registry():
    for op in CONVERTERS.keys() - {"_Restored"}:
        _check_signature(op)


def _check_signature(op):
    converter, definition = CONVERTERS[op], DEFINITIONS[op]
    if len(definition["outputs"]) > 1:
        assert converter.outputs[: len(definition["outputs"])] == tuple(definition["outputs"]), op
    for name, (kind, default) in definition["attributes"].items():
        own = converter.attributes.get(name, inspect.Parameter.empty)
        if name not in converter.attributes:
            assert kind in ("type", "list(type)") or name in HARMLESS.split(), (op, name)
        elif own is inspect.Parameter.empty:
            assert default is None, (op, name)
        elif default is not None:
            own = own.name if kind == "type" else list(own) if kind.startswith("list") else own
            assert own == (pytest.approx(default) if kind == "float" else default), (op, name)


def test_every_converter_is_in_a_fixture():
    ops = set()
    for path in folder("").glob("*/saved_model.pb"):
        graph = ModelFolder(path.parent).meta_graph(["serve"]).graph_def
        for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
            ops.update(node.op for node in nodes)
    used = {CONVERTERS[op] for op in ops & CONVERTERS.keys()}
    assert [op for op, converter in CONVERTERS.items() if converter not in used] == ["_Restored"]
