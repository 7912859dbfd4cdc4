"""Writing, reading, parsing, merging, extending and mixing tables."""

import filecmp
import os
import shutil
import subprocess

import numpy as np

import recmill as rm
from benchmarks import tf_peer, workloads
from benchmarks.harness import OUT, Figure, benchmark, drain, race, seconds

OUTPUT = str(OUT / "out.tfrecord")


def consume(items):
    for _ in items:
        pass


def check_table(batches, extra=None):
    """The batches hold exactly the table's columns."""
    batches = list(batches)
    for name, expected in (workloads.table_columns() | (extra or {})).items():
        np.testing.assert_array_equal(np.concatenate([batch[name] for batch in batches]), expected)


def check_output(compression="", extra=None):
    """TensorFlow reads the table from our output."""
    tf = workloads.tensorflow()
    spec = tf_peer.table_spec() | {
        name: tf.io.FixedLenFeature([], tf.float32) for name in extra or {}
    }
    check_table(tf_peer.parse(tf_peer.dataset(OUTPUT, compression).batch(1024), spec), extra)


def durable(name, job):
    return Figure(f"{name}, sync=True", seconds(job, runs=3), "s")


@benchmark
def write():
    columns = workloads.table_columns()
    lists = {name: column.tolist() for name, column in columns.items()}
    yield race(
        "write",
        lambda: rm.write(OUTPUT, columns, sync=False),
        lambda: tf_peer.write(OUTPUT, lists),
        target=10,
        check=check_output,
    )
    yield durable("write", lambda: rm.write(OUTPUT, columns))


@benchmark
def writer():
    records = list(rm.read_records(workloads.table()))

    def write_with(writer_type):
        with writer_type(OUTPUT) as out:
            for record in records:
                out.write(record)

    theirs = workloads.tensorflow().io.TFRecordWriter
    yield race(
        "TFRecordWriter",
        lambda: write_with(rm.TFRecordWriter),
        lambda: write_with(theirs),
        check=check_output,
    )


@benchmark
def read():
    path = workloads.table()
    assert list(rm.read_records(path)) == list(tf_peer.records(path))
    yield race(
        "read",
        lambda: consume(rm.read_records(path)),
        lambda: consume(tf_peer.records(path)),
        target=5,
    )


def race_to_parse(name, path, compression, target):
    check_table(rm.open(path).batch(1024))
    return race(
        name,
        lambda: consume(rm.open(path).batch(1024)),
        lambda: consume(
            tf_peer.parse(tf_peer.dataset(path, compression).batch(1024), tf_peer.table_spec())
        ),
        target,
    )


@benchmark
def parse():
    yield race_to_parse("parse", workloads.table(), "", target=8)


@benchmark
def parse_gzip():
    yield race_to_parse("parse_gzip", workloads.table(".gz"), "GZIP", target=3.5)


@benchmark
def parse_clicks():
    path, spec = workloads.clicks(), tf_peer.clicks_spec()

    def ours():
        return rm.open(path, spec).batch(1024)

    def theirs():
        return tf_peer.parse(tf_peer.dataset(path).batch(1024), spec)

    for found, expected in zip(ours(), theirs(), strict=True):
        for name in spec:
            pair = found[name], expected[name]
            np.testing.assert_array_equal(*(getattr(column, "values", column) for column in pair))
    yield race("parse_clicks", lambda: consume(ours()), lambda: consume(theirs()), target=5)


@benchmark
def merge():
    parts = workloads.table_parts()

    def ours():
        rm.merge(parts, OUTPUT, sync=False)

    def check():
        assert filecmp.cmp(OUTPUT, workloads.table(), shallow=False)

    def cat():
        with open(OUTPUT, "wb") as out:
            subprocess.run(["cat", *parts], stdout=out, check=True)

    yield race("merge", ours, lambda: tf_peer.merge(parts, OUTPUT), target=5, check=check)
    yield race("merge, beside cat", ours, cat, peer="cat")
    yield durable("merge", lambda: rm.merge(parts, OUTPUT))


PRED = {"pred": np.arange(workloads.ROWS, dtype=np.float32)}


@benchmark
def add_field():
    path = workloads.table()
    yield race(
        "add_field",
        lambda: rm.add_field(path, OUTPUT, PRED, sync=False),
        lambda: tf_peer.add_field(path, OUTPUT),
        target=6,
        check=lambda: check_output(extra=PRED),
    )
    yield durable("add_field", lambda: rm.add_field(path, OUTPUT, PRED))


@benchmark
def add_field_gzip():
    path = workloads.table(".gz")
    their_time = seconds(lambda: tf_peer.add_field(path, OUTPUT, "GZIP"), runs=3)
    their_size = os.path.getsize(OUTPUT)
    for name, level, target, largest in [
        ("add_field_gzip", None, 2.5, 1.1),
        ("add_field_gzip, level=1", 1, 10, None),
    ]:
        our_time = seconds(
            lambda level=level: rm.add_field(path, OUTPUT, PRED, level=level, sync=False)
        )
        check_output("GZIP", PRED)
        yield Figure(
            name,
            their_time / our_time,
            "x",
            target,
            detail=f"{our_time:.3f} s; TensorFlow {their_time:.3f} s",
        )
        yield Figure(f"{name}: size", os.path.getsize(OUTPUT) / their_size, "x", at_most=largest)


def forget_indexes():
    shutil.rmtree(os.environ["RECMILL_CACHE_DIR"], ignore_errors=True)


@benchmark
def mix():
    parts = workloads.table_parts()

    def ours():
        return rm.mix([rm.open(path).shuffle() for path in parts], workloads.MIX_COUNTS)

    seen = np.concatenate([batch["int_04"] for batch in ours()])
    np.testing.assert_array_equal(np.sort(seen), np.sort(workloads.table_columns()["int_04"]))
    assert drain(tf_peer.mix(parts)) == len(ours())
    yield race("mix", lambda: consume(ours()), lambda: consume(tf_peer.mix(parts)), target=10)
    yield Figure(
        "mix, building its indexes", seconds(lambda: consume(ours()), before=forget_indexes), "s"
    )


@benchmark
def shuffle():
    dataset = rm.open(workloads.table())
    ordered, shuffled = dataset.batch(1024), dataset.shuffle().batch(1024)
    times = [
        (seconds(lambda: consume(ordered)), seconds(lambda: consume(shuffled))) for _ in range(3)
    ]
    in_order, at_random = np.min(times, axis=0)
    yield Figure(
        "shuffled epoch / ordered",
        at_random / in_order,
        "x",
        at_most=1.5,
        detail=f"{at_random:.3f} s; {in_order:.3f} s",
    )
