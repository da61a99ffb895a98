"""TensorFlow's answers for the signatures of a saved model."""

import tensorflow as tf

from .ops import weighted_sum


def answers(folder, calls, tags=None, gradients=False):
    """`calls` pairs a signature's name with its inputs. They are made in order, on one load."""
    model, found = tf.saved_model.load(folder, tags), []
    for name, inputs in calls:
        tensors = {key: tf.constant(value) for key, value in inputs.items()}
        with tf.GradientTape() as tape:
            outputs = model.signatures[name](**tensors)
            total = weighted_sum([outputs[key] for key in sorted(outputs)]) if gradients else None
        found.append({"signature": name, "inputs": inputs, "outputs": dict(outputs)})
        if gradients:
            slopes = tape.gradient(total, list(model.trainable_variables), None, "zero")
            found[-1]["gradients"] = list(map(tf.convert_to_tensor, slopes))
    return found
