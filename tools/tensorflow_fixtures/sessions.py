"""A TensorFlow 1 model with two graphs, dataflow loops and branches, and partitioned variables."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def _signatures():
    x = v1.placeholder(tf.float32, [None, 2], name="x")
    is_training = v1.placeholder_with_default(False, [])
    parts = v1.get_variable(
        "parts",
        [130, 2],
        initializer=v1.random_uniform_initializer(seed=0),
        partitioner=v1.fixed_size_partitioner(2),
    )
    gain = v1.Variable(1.5, name="gain", use_resource=False)
    calls = v1.Variable(0, name="calls", trainable=False, use_resource=False)
    local = v1.Variable([7.0, 8.0], collections=[v1.GraphKeys.LOCAL_VARIABLES])

    def choose(total):
        inner = lambda: v1.cond(total > 9, lambda: (x * 2, gain * 1), lambda: (x * 3, total))  # noqa: E731
        return v1.cond(total > 0, inner, lambda: (-x, tf.constant(4.0)))

    def step(state, row):
        _, row = v1.while_loop(lambda k, _: k < 2, lambda k, y: (k + 1, y * gain), (0, row))
        return v1.cond(row[0] > 0, lambda: tf.tanh(state + row), lambda: state - 1)

    chosen, number = choose(tf.reduce_sum(x))
    sparse = v1.sparse_placeholder(tf.float32, [None, 3])
    outputs = {
        "branches": {
            "chosen": chosen,
            "number": number,
            "phase": v1.cond(is_training, lambda: 0 * x, lambda: x),
        },
        "loops": {
            "states": v1.scan(step, x, tf.zeros(2)),
            "size": tf.TensorArray(tf.float32, 0, True).unstack(x).size(),
        },
        "variables": {
            "sum": x + tf.convert_to_tensor(parts)[63:66] + local,
            "calls": v1.assign_sub(v1.assign_add(calls, 3), 1),
        },
    }
    made = {
        name: v1.saved_model.predict_signature_def({"x": x}, out) for name, out in outputs.items()
    }
    dense = {"dense": tf.sparse.to_dense(sparse)}
    made["odd_names"] = v1.saved_model.predict_signature_def({"in/put:0": x}, {"out/put": x * gain})
    return made | {"sparse": v1.saved_model.predict_signature_def({"s": sparse}, dense)}


def write(folder):
    v1.disable_control_flow_v2()
    with tf.Graph().as_default(), v1.Session() as session:
        signatures = _signatures()
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(folder)
        main = v1.local_variables_initializer()
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=main, strip_default_attrs=True
        )
        builder.add_meta_graph(["train", "cpu"], {"loops": signatures["loops"]})
        builder.save()
    v1.enable_control_flow_v2()
    x = np.float32([[1, 2], [-3, 1], [0.5, 0.25]])
    sparse = {
        "s_indices": np.int64([[0, 1], [1, 2]]),
        "s_values": x[0],
        "s_dense_shape": np.int64([2, 3]),
    }
    calls = [("branches", {"x": x * scale}) for scale in (1, 9, -1)]
    calls += [
        ("loops", {"x": x}),
        ("variables", {"x": x}),
        ("variables", {"x": x}),
        ("sparse", sparse),
    ]
    calls.append(("odd_names", {"in/put:0": x}))
    with tf.Graph().as_default(), v1.Session() as session:
        loaded = v1.saved_model.load(session, ["serve"], folder).signature_def
        return [_answer(session, name, loaded[name], inputs) for name, inputs in calls]


def _answer(session, name, signature, inputs):
    def tensor_name(key):
        if key in signature.inputs:
            return signature.inputs[key].name
        whole, _, part = key.partition("_")
        return getattr(signature.inputs[whole].coo_sparse, f"{part}_tensor_name")

    fetches = {key: output.name for key, output in signature.outputs.items()}
    outputs = session.run(fetches, {tensor_name(key): value for key, value in inputs.items()})
    return {"signature": name, "inputs": inputs, "outputs": outputs}
