"""Parsing and editing gzip files."""

import functools
import itertools
import os

import numpy as np

import recmill as rm
from benchmarks import harness, tf_peer, workloads
from benchmarks.checks import check_columns
from benchmarks.harness import (
    OUT,
    Figure,
    benchmark,
    best_times,
    consume,
    peak_megabytes,
    race,
    race_to_write,
)

OUTPUT = str(OUT / "out.tfrecord")
SHARDS = 8


def table_shards():
    records = functools.cache(lambda: list(tf_peer.records(workloads.table())))
    size = workloads.ROWS // SHARDS
    return [
        workloads.stored(f"table-{n}.tfrecord.gz", lambda n=n: records()[n * size :][:size])
        for n in range(SHARDS)
    ]


def table_by_recmill():
    path = harness.DATA / "table-by-recmill.tfrecord.gz"
    if not path.exists():
        rm.merge(workloads.table(), path)
    harness.warm(path)
    return str(path)


def race_to_parse(name, paths, target=None):
    loader = rm.open(paths).batch(1024)
    check_columns(loader, workloads.table_columns())
    tf = workloads.tensorflow()
    readers = [tf_peer.dataset(paths, "GZIP")]
    if isinstance(paths, list):  # reading files at once mixes their records, but may be quicker
        readers.append(tf.data.TFRecordDataset(paths, "GZIP", 4 << 20, os.cpu_count()))
    builds = (
        functools.partial(tf_peer.parse, reader.batch(1024), tf_peer.table_spec())
        for reader in readers
    )
    theirs = [job for build in builds for job in tf_peer.tunings(build)]
    return race(name, lambda: consume(loader), theirs, target)


@benchmark
def parse_gzip():
    yield race_to_parse("parse_gzip", workloads.gzipped(workloads.table()), target=5.3)
    yield race_to_parse("parse_gzip, written by recmill", table_by_recmill())
    yield race_to_parse(f"parse_gzip, {SHARDS} files", table_shards())


def uneven():
    """60 MB in runs of records that compress to between a sixth and all of their size."""
    rng = np.random.default_rng(0)
    runs = (rng.integers(rng.choice([2, 4, 16, 256]), size=(2500, 1000)) for _ in range(24))
    rows = (row.tobytes() for run in runs for row in run.astype(np.uint8))
    return workloads.stored(
        "uneven.tfrecord.gz", lambda: (workloads.example({"x": [row]}) for row in rows)
    )


@benchmark
def gzip_mix_memory():
    for name, paths in {"table": table_shards(), "uneven": [uneven()] * 4}.items():
        for threads, sources in itertools.product((2, 16), (1, 2, 3, 4, 8, 16)):
            peak = peak_megabytes(
                f"import os; os.environ['RECMILL_THREADS'] = '{threads}'\n"
                f"datasets = [rm.open({paths!r}) for _ in range({sources})]\n"
                f"for _ in rm.mix(datasets, [256] * {sources}): pass"
            )
            yield Figure(f"mix of {sources}, {name}, {threads} threads", peak, "MB", at_most=256)


def race_to_add(name, plain, target=None):
    path, their_sizes = workloads.gzipped(plain), []
    pred = {"pred": np.arange(len(rm.open(plain)), dtype=np.float32)}

    def theirs():
        tf_peer.add_field(path, OUTPUT, "GZIP")
        their_sizes.append(os.path.getsize(OUTPUT))

    def check():
        """TensorFlow reads what the same edit of the plain file gives."""
        expected = rm.add_field(plain, OUT / "expected", pred, sync=False).paths
        assert list(tf_peer.records(OUTPUT, "GZIP")) == list(tf_peer.records(expected))

    ours = functools.partial(rm.add_field, path, OUTPUT, pred)
    yield race_to_write(name, ours, theirs, target, check)
    yield Figure(f"{name}: size", os.path.getsize(OUTPUT) / their_sizes[0], "x", at_most=1.1)


@benchmark
def add_field_gzip():
    yield from race_to_add("add_field_gzip", workloads.table(), target=10)


@benchmark
def add_field_gzip_shapes():
    for shape in (workloads.clicks, workloads.tokens, workloads.strings):
        yield from race_to_add(f"add_field_gzip, {shape.__name__}", shape())


@benchmark
def edit_gzip():
    """TensorFlow has no such jobs, so the peer is recmill itself, searching at level 5."""
    table, shards = workloads.gzipped(workloads.table()), table_shards()
    jobs = {
        "edit": functools.partial(rm.edit, table, OUT / "a.gz", ["float_03"], {"int_01": "label"}),
        "merge": functools.partial(rm.merge, shards, OUT / "a.gz"),
        "split": functools.partial(rm.split, table, {OUT / "a.gz": 0.8, OUT / "b.gz": 0.2}),
    }
    for name, job in jobs.items():
        ways = [functools.partial(job, level=level, sync=False) for level in (None, 5)]
        ours, theirs = best_times(ways)
        sizes, records = [], []
        for way in ways:
            paths = way(overwrite=True).paths
            sizes.append(sum(map(os.path.getsize, paths)))
            records.append(list(tf_peer.records(paths, "GZIP")))
        assert len(records[0]) == workloads.ROWS
        assert records[0] == records[1]
        detail = f"{ours:.3f} s; level=5 {theirs:.3f} s"
        yield Figure(f"{name}_gzip, sync=False", theirs / ours, "x", detail=detail)
        yield Figure(f"{name}_gzip: size", sizes[0] / sizes[1], "x", at_most=1.1)
