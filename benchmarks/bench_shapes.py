"""Parsing records that are not tables of numbers."""

import functools

import recmill as rm
from benchmarks import tf_peer, workloads
from benchmarks.checks import check_same_batches
from benchmarks.harness import benchmark, consume, race

FRAMES = {"rgb": rm.Sequence(rm.Raw("uint8", (1024,)))}


def race_to_parse(name, path, schema, batch_size, parse, target):
    """`parse` is TensorFlow's function for a batch of records."""
    ours = rm.open(path, schema).batch(batch_size)
    theirs = functools.partial(tf_peer.mapped, tf_peer.dataset(path).batch(batch_size), parse)
    check_same_batches(ours, theirs())
    return race(name, lambda: consume(ours), tf_peer.tunings(theirs), target)


def race_on_examples(name, path, keys, shape, dtype, batch_size, target):
    io = workloads.tensorflow().io
    spec = dict.fromkeys(keys, io.FixedLenFeature(shape, dtype))
    return race_to_parse(
        name, path, spec, batch_size, lambda batch: io.parse_example(batch, spec), target
    )


@benchmark
def tokens():
    yield race_on_examples("tokens", workloads.tokens(), ["x"], [2048], "int64", 64, target=7)


@benchmark
def vectors():
    yield race_on_examples("vectors", workloads.vectors(), ["x"], [1024], "float32", 256, target=7)


@benchmark
def strings():
    path = workloads.strings()
    yield race_on_examples("strings", path, workloads.TEXTS, [], "string", 1024, target=4)


@benchmark
def videos():
    tf = workloads.tensorflow()
    spec = {"rgb": tf.io.FixedLenSequenceFeature([], tf.string)}

    def parse(batch):
        steps = tf.io.parse_sequence_example(batch, {}, spec)[1]["rgb"]
        return {"rgb": tf.io.decode_raw(steps, tf.uint8)}

    yield race_to_parse("videos", workloads.videos(), FRAMES, 16, parse, target=5)
