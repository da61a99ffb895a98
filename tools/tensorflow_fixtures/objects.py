"""Modules that use each part of the object graph."""

import collections
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from .signatures import answers

Pair = collections.namedtuple("Pair", "low high")
VECTOR = tf.TensorSpec([None], tf.float32)
r = tf.raw_ops


class Objects(tf.Module):
    def __init__(self, vocabulary):
        self.weights = tf.Variable([1.0, 2.0, 3.0], name="weights")
        self.count = tf.Variable(0, trainable=False, name="count")
        self.half = tf.Variable(np.float16([0.5, -1.25]))
        self.label = tf.Variable("a label")
        self.offset = tf.constant([10.0, 20.0, 30.0])
        self.child = tf.Module()
        self.child.parent, self.child.shared = self, self.weights
        self.listed = [tf.Variable(4.0), "not saved", {"deep": (tf.Variable(5.0), (self.count,))}]
        self.bounds = Pair(tf.Variable(-1.0), tf.Variable(1.0))
        self.slots = [tf.Variable([0.5, 0.25, 1.0], trainable=False) for _ in range(3)]
        self.vocabulary = tf.saved_model.Asset(vocabulary)
        from_file = tf.lookup.TextFileInitializer(self.vocabulary, tf.string, 0, tf.int64, -1)
        self.words = tf.lookup.StaticHashTable(from_file, -1)
        from_file = tf.lookup.TextFileInitializer(self.vocabulary, tf.int64, 1, tf.string, -2, 2)
        self.lines = tf.lookup.StaticHashTable(from_file, "")
        listed = tf.lookup.KeyValueTensorInitializer(np.int64([3, 8]), [0.5, 1.5])
        self.prices = tf.lookup.StaticHashTable(listed, 0.0)
        self.learnt = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, -1)
        self.learnt.insert(np.int64([5]), np.int64([50]))

    @tf.function
    def __call__(self, x, scale=2.0, *, negate=False):
        y = x * tf.cast(self.weights, x.dtype) * scale
        return -y if negate else y

    @tf.function
    def nested(self, inputs, *rest, **options):
        total = inputs["b"] - inputs["a"][0] * rest[0] + options["z"] / options["c"]
        return {"pair": Pair(total, None), "all": [total + self.offset]}

    @tf.function
    def never_traced(self, x):
        return x

    @tf.function(input_signature=[tf.TensorSpec(None, tf.float32)])
    def any_rank(self, x):
        return tf.reduce_sum(x) * tf.cast(tf.rank(x), tf.float32)

    @tf.function(input_signature=[tf.TensorSpec([None, 1], tf.float32)])
    def squeezed(self, x):
        return tf.squeeze(x)

    @tf.function(
        input_signature=[tf.SparseTensorSpec([None, 3]), tf.RaggedTensorSpec([None, None])]
    )
    def composite(self, sparse, ragged):
        return tf.sparse.to_dense(sparse), ragged * 2

    @tf.function(input_signature=[VECTOR])
    def noisy(self, x):
        shape = tf.shape(x)
        return (
            tf.random.uniform(shape),
            tf.random.normal(shape),
            tf.random.uniform(shape, 3, 7, tf.int32),
            tf.random.categorical(tf.math.log([[0.25, 0.75]]), shape[0])[0],
        )

    @tf.function(input_signature=[VECTOR])
    def checked(self, x):
        tf.debugging.assert_positive(x, message="x must be positive")
        tf.print("sum:", tf.reduce_sum(x), output_stream=sys.stdout)
        return x

    @tf.function(input_signature=[VECTOR])
    def rounded(self, x):
        @tf.custom_gradient
        def inner(x):
            def pull(cotangent, variables):
                return cotangent * 3, [cotangent * x]

            return tf.round(x * self.weights), pull

        return inner(x)

    @tf.function(input_signature=[])
    def tables(self):
        return (
            self.words.export(),
            self.lines.export(),
            self.prices.export(),
            self.learnt.export(),
            self.words.size(),
        )

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int64)]
    )
    def look_up(self, words, ids):
        return self.words[words], self.lines[ids], self.prices[ids], self.learnt.lookup(ids)

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, "by")])
    def advance(self, by=1):
        before = self.count.read_value()
        for _ in tf.range(by):
            self.count.assign_add(2)
        self.count.assign_sub(1)
        return {"before": before, "after": self.count.read_value()}

    @tf.function(input_signature=[VECTOR])
    def update(self, x):
        w, (velocity, mean, square) = self.weights.handle, (each.handle for each in self.slots)
        seen = []
        for name in ("Update", "Add", "Sub", "Max", "Min"):
            getattr(r, f"ResourceScatter{name}")(resource=w, indices=[2, 0], updates=x[:2])
            getattr(r, f"ResourceScatterNd{name}")(ref=w, indices=[[1]], updates=x[2:] * len(seen))
            seen.append(self.weights.read_value())
        self.weights[1:].assign(x[:2])
        r.ResourceApplyGradientDescent(var=w, alpha=0.1, delta=x)
        for flag in (False, True):
            r.ResourceApplyKerasMomentum(
                var=w, accum=velocity, lr=0.1, grad=x, momentum=0.9, use_nesterov=flag
            )
            r.ResourceApplyAdam(
                var=w,
                m=mean,
                v=square,
                beta1_power=0.8,
                beta2_power=0.9,
                lr=0.1,
                beta1=0.9,
                beta2=0.95,
                epsilon=0.01,
                grad=x,
                use_nesterov=flag,
            )
        return {
            "seen": tf.stack(seen),
            "rows": self.weights.sparse_read([2, 2, 0, 1]),
            "places": self.weights.gather_nd([[1]]),
            "shape": r.VariableShape(input=w),
            "has_value": self.weights.is_initialized(),
        }


def write(folder):
    vocabulary = Path(folder).with_name("words.txt")
    vocabulary.write_bytes(b"cat\t7\r\nhat\t9\r\nmat\t4")
    module = Objects(str(vocabulary))
    for dtype in (tf.float32, tf.float64):
        module.__call__.get_concrete_function(tf.TensorSpec([None, 3], dtype))
    scalar = tf.TensorSpec([])
    module.__call__.get_concrete_function(tf.TensorSpec([None, 3]), scalar, negate=True)
    module.nested.get_concrete_function({"b": scalar, "a": [scalar]}, scalar, z=scalar, c=scalar)
    module.concrete = tf.function(lambda a, b: a - b).get_concrete_function(VECTOR, scalar)
    signatures = {"advance": module.advance, "update": module.update, "look_up": module.look_up}
    tf.saved_model.save(module, folder, signatures)
    vocabulary.unlink()
    calls = [
        ("advance", {"by": np.int32(3)}),
        ("advance", {"by": np.int32(0)}),
        ("update", {"x": np.float32([0.5, -1, 2])}),
        ("update", {"x": np.float32([3, 1, -2])}),
        ("look_up", {"words": np.array([b"hat", b"dog"], object), "ids": np.int64([7, 3, 5, 4])}),
    ]
    return answers(folder, calls)


def write_obstacles(folder):
    def gradient_needs(x):
        return tf.custom_gradient(lambda x: (2 * x, lambda dy: dy * r.BesselY0(x=x)))(x)

    bodies = {
        "fine": lambda x: x + 1,
        "unsupported": lambda x: tf.cond(x[0] > 0, lambda: r.BesselY0(x=x), lambda: r.Dawsn(x=x)),
        "reads": lambda x: tf.strings.to_number(tf.io.read_file("number.txt")) + x,
        "runs_python": lambda x: tf.numpy_function(np.sin, [x], tf.float32),
        "narrow": lambda x: tf.cast(tf.cast(x, tf.bfloat16), tf.float32),
        "gradient_needs": gradient_needs,
    }
    module = tf.Module()
    signatures = {name: tf.function(f, input_signature=[VECTOR]) for name, f in bodies.items()}
    vars(module).update(signatures)
    tf.saved_model.save(module, folder, signatures)
    return []


def write_many_variables(folder):
    """Long keys make an index of several blocks, and a limit on their size makes several shards."""
    module = tf.Module()
    module.values = {}
    for number in range(70):
        module.values[f"{number:02}{'x' * 4000}"] = tf.Variable([float(number)] * 3)
    options = tf.saved_model.SaveOptions(
        experimental_sharding_callback=tf.train.experimental.MaxShardSizePolicy(250)
    )
    tf.saved_model.save(module, folder, options=options)
    return []
