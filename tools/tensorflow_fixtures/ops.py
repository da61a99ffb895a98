"""One model with a function for each case, and TensorFlow's results and gradients."""

import inspect
import re

import numpy as np
import tensorflow as tf

from .op_cases import CASES, INPUTS


class _RawOps:
    def __getattr__(self, name):
        op = getattr(tf.raw_ops, name)
        keywords = list(inspect.signature(op).parameters)
        return lambda *inputs, **rest: op(**dict(zip(keywords, inputs, strict=False)), **rest)


@tf.custom_gradient
def straight_through(x):
    return tf.round(x), lambda cotangent: cotangent * tf.cos(x)


@tf.function
def keep_positive(values):
    kept = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for value in values:
        if value > 0:
            kept = kept.write(kept.size(), value)
    return kept.stack()


@tf.function
def append_squares(values):
    scalar = tf.zeros([0], tf.int32)
    items = tf.raw_ops.EmptyTensorList(
        element_shape=scalar, max_num_elements=-1, element_dtype=tf.float32
    )
    for value in values:
        items = tf.raw_ops.TensorListPushBack(input_handle=items, tensor=value * value)
    return tf.raw_ops.TensorListStack(
        input_handle=items, element_shape=scalar, element_dtype=tf.float32
    )


_NAMES = {
    "np": np,
    "tf": tf,
    "r": _RawOps(),
    "none": np.zeros(0, np.int32),
    "xla": lambda body: tf.function(body, jit_compile=True)(),  # The only kernels for NCHW.
    "ragged": tf.RaggedTensor.from_row_splits,
    **{each.__name__: each for each in (straight_through, keep_positive, append_squares)},
}


def _spec(name):
    array, open_axes = INPUTS[name]
    dtype = tf.string if array.dtype == object else array.dtype
    return tf.TensorSpec([None] * open_axes + list(array.shape[open_axes:]), dtype)


def _function(case, names):
    def run(*inputs):
        found = eval(case, _NAMES | dict(zip(names, inputs, strict=True)))
        return tf.nest.flatten(list(found) if isinstance(found, map) else found, True)

    return tf.function(run, input_signature=list(map(_spec, names)), autograph=False)


def weighted_sum(outputs):
    """The scalar whose gradient is recorded. The tests compute the same."""
    return sum(
        tf.reduce_sum(tf.reshape(y, [-1]) * tf.cos(tf.range(tf.size(y), dtype=tf.float32)))
        for y in outputs
        if y.dtype == tf.float32
    )


def _gradients(function, inputs):
    """None where TensorFlow has none, for want of a rule or of a kernel."""

    @tf.function(autograph=False)
    def run(*tensors):
        floats = [each for each in tensors if each.dtype == tf.float32]
        total = weighted_sum(function.python_function(*tensors))
        found = tf.gradients(total, floats) if floats and tf.is_tensor(total) else [None]
        return [each if each is None else tf.convert_to_tensor(each) for each in found]

    try:
        return run(*inputs)
    except (LookupError, ValueError, TypeError, tf.errors.OpError):
        return []


def write(folder):
    module, expected = tf.Module(), {}
    for number, case in enumerate(CASES):
        words = re.findall(r"(?<![.'\w])\w+\b(?!=[^=])", case)
        names = [name for name in INPUTS if name in words]
        function, inputs = _function(case, names), [tf.constant(INPUTS[n][0]) for n in names]
        setattr(module, f"case_{number}", function)
        expected[case] = {
            "function": f"case_{number}",
            "inputs": [INPUTS[name][0] for name in names],
            "open_axes": [INPUTS[name][1] for name in names],
            "outputs": function(*inputs),
            "gradients": _gradients(function, inputs),
        }
    tf.saved_model.save(module, folder)
    return expected
