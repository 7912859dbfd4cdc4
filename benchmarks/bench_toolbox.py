"""Verifying, repairing, editing, splitting and shuffling the table."""

import filecmp
import os
import shutil

import numpy as np

import recmill as rm
from benchmarks import tf_peer, workloads
from benchmarks.harness import DATA, OUT, Figure, benchmark, peak_megabytes, race, seconds

OUTPUT = str(OUT / "out.tfrecord")
ID = "int_04"  # practically unique


def ids(paths):
    return np.concatenate([batch[ID] for batch in rm.open(paths, columns=[ID]).batch(8192)])


def check_same_records(paths):
    np.testing.assert_array_equal(np.sort(ids(paths)), np.sort(workloads.table_columns()[ID]))


def best_of_alternating(*jobs):
    """The last job's output stays, to be checked."""
    return np.min([[seconds(job) for job in jobs] for _ in range(2)], axis=0)


def beside_merge(name, job):
    path = workloads.table()
    copy, ours = best_of_alternating(lambda: rm.merge(path, OUTPUT, sync=False), job)
    return Figure(f"{name} / merge", ours / copy, "x", detail=f"{ours:.3f} s; {copy:.3f} s")


@benchmark
def verify():
    path = workloads.table()

    def ours(**options):
        found = rm.verify(path, **options)
        assert (found.ok, found.records) == (True, workloads.ROWS)

    def theirs():  # no record crosses into Python
        batches = tf_peer.dataset(path).batch(1024).prefetch(2)
        assert sum(len(batch) for batch in batches) == workloads.ROWS

    yield race("verify", ours, theirs, target=8, peer="tf.data")
    gigabytes = os.path.getsize(path) / 1e9
    yield Figure("verify: throughput", gigabytes / seconds(ours, runs=20), "GB/s", at_least=2)
    yield Figure("verify, parse=True", gigabytes / seconds(lambda: ours(parse=True)), "GB/s")


@benchmark
def repair():
    path, damaged = workloads.table(), DATA / f"damaged-{os.getpid()}.tfrecord"
    data = np.fromfile(path, np.uint8)
    data[500_000::1_000_000] ^= 0xFF
    data.tofile(damaged)
    try:
        yield beside_merge("repair", lambda: rm.repair(damaged, OUTPUT, sync=False))
    finally:
        damaged.unlink()
    found = ids(OUTPUT)
    assert len(found) == workloads.ROWS - len(data[500_000::1_000_000])
    assert np.isin(found, workloads.table_columns()[ID]).all()
    rm.repair(path, OUTPUT, overwrite=True, sync=False)
    assert filecmp.cmp(path, OUTPUT, shallow=False)


@benchmark
def edit():
    path, columns = workloads.table(), workloads.table_columns()
    pred = {"pred": np.arange(workloads.ROWS, dtype=np.float32)}
    others = columns.keys() - {"float_03", "int_07", ID}
    for name, options, expected in [
        (
            "drop and rename",
            {"drop": ["float_03", "int_07"], "rename": {ID: "id"}},
            {"id": columns[ID]} | {name: columns[name] for name in others},
        ),
        ("keep", {"keep": [ID]}, {ID: columns[ID]}),
        (
            "where",
            {"where": lambda batch: batch["int_00"] == 1, "columns": ["int_00"]},
            {name: column[columns["int_00"] == 1] for name, column in columns.items()},
        ),
    ]:
        adding, ours = best_of_alternating(
            lambda: rm.add_field(path, OUTPUT, pred, sync=False),
            lambda options=options: rm.edit(path, OUTPUT, **options, sync=False),
        )
        (found,) = rm.open(OUTPUT).batch(workloads.ROWS)
        np.testing.assert_equal(found, expected)
        detail = f"{ours:.3f} s; add_field {adding:.3f} s"
        yield Figure(f"edit: {name} / add_field", ours / adding, "x", at_most=1.5, detail=detail)


@benchmark
def split():
    path, parts = workloads.table(), {OUT / "train": 0.8, OUT / "test": 0.2}
    for name, options in [("split", {}), ("split, stratified", {"stratify": "int_01"})]:
        yield beside_merge(name, lambda o=options: rm.split(path, parts, **o, sync=False))
        check_same_records(OUT)
        assert len(ids(OUT / "test")) == workloads.ROWS // 5


@benchmark
def shuffle_files():
    path, tf = workloads.table(), workloads.tensorflow()

    def theirs():
        with tf.io.TFRecordWriter(OUTPUT) as out:
            for batch in tf_peer.dataset(path).shuffle(workloads.ROWS).batch(1024).prefetch(2):
                for record in batch.numpy():
                    out.write(record)

    for name, options in [("in memory", {}), ("through the disk", {"memory_bytes": 16 << 20})]:
        yield race(
            f"shuffle, {name}",
            lambda options=options: rm.shuffle(path, OUTPUT, **options, sync=False),
            theirs,
            check=lambda: check_same_records(OUTPUT),
        )


@benchmark
def toolbox_memory():
    """Naming the table several times makes a large input."""
    table, large = workloads.table(), str(OUT / "large.tfrecord")
    shutil.rmtree(OUT, ignore_errors=True)
    rm.merge([table] * 5, large, sync=False)
    parts = "{OUT + '/a': 0.8, OUT + '/b': 0.2}"
    for name, arguments in [
        ("verify", "parse=True"),
        ("repair", "OUT + '/a'"),
        ("edit", "OUT + '/a', drop=['int_00'], where=lambda batch: batch['float_00'] < 2"),
        ("split", f"{parts}, group={ID!r}"),
        ("shuffle", "OUT + '/a', shards=16"),
    ]:
        times, limit = (4, 512) if name == "shuffle" else (1, 256)
        paths = [large] * times if times > 1 else large
        options = "" if name == "verify" else ", overwrite=True, sync=False"
        code = f"assert rm.{name}({paths!r}, {arguments}{options}).records == "
        peak = peak_megabytes(code + str(5 * times * workloads.ROWS))
        size = times * os.path.getsize(large) / 1e9
        yield Figure(f"{name} of {size:.1f} GB: memory", peak, "MB", at_most=limit)
