"""Parsing records of bytes, one at a time."""

from functools import partial

import numpy as np

from benchmarks.workload import OURS, Faster, Workload


def records():
    return (
        [row.tobytes() for row in np.random.default_rng(0).integers(0, 256, (20_000, 4), "u1")],
    )


def parse(record, substr, decode_raw):
    head, tail = substr(record, 0, 2), substr(record, 2, 2)
    return decode_raw(head, np.uint8), decode_raw(tail, np.uint8)


decode = Workload(
    "decode",
    "`vectorized_map` over a list of 20,000 four-byte records: two substrings, decoded to uint8.",
    inputs=records,
    expected=lambda records: np.uint8([[[*x[:2]] for x in records], [[*x[2:]] for x in records]]),
    target=Faster(1, "TensorFlow batched by hand"),
    tolerance=0,
)


@decode.contender(OURS)
def _(records):
    import traceonce as to

    one = partial(parse, substr=to.strings.substr, decode_raw=to.strings.decode_raw)
    return partial(to.function(lambda records: to.vectorized_map(one, records)), records)


def in_tensorflow(mapped, records):
    """It is given the records as a tensor, so their conversion is not timed."""
    import tensorflow as tf

    one = partial(parse, substr=tf.strings.substr, decode_raw=tf.io.decode_raw)
    whole = (lambda records: tf.vectorized_map(one, records)) if mapped else one
    return partial(tf.function(whole), tf.constant(records))


decode.contender("TensorFlow batched by hand")(partial(in_tensorflow, False))
decode.contender("TensorFlow mapped")(partial(in_tensorflow, True))
