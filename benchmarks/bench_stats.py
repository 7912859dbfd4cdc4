"""Describing a dataset, and printing it as JSON."""

import json
import os

import numpy as np

import recmill as rm
from benchmarks import tf_peer, workloads
from benchmarks.harness import OUT, Figure, benchmark, peak_megabytes, race, run_python, seconds


def tensorflow_stats(path):
    """Tuned tf.data, then NumPy. It is given the schema and holds every column in memory."""
    batches = list(tf_peer.parse(tf_peer.dataset(path).batch(4096), tf_peer.table_spec()))
    found = {}
    for name in batches[0]:
        column = np.concatenate([batch[name] for batch in batches])
        values, counts = np.unique(column, return_counts=True)
        top = counts.argpartition(-min(10, len(counts)))[-10:]
        moments = column.mean(), column.std(), np.isnan(column).sum()
        found[name] = values[0], values[-1], moments, values[top], np.histogram(column, 32)
    return found


def check_table_stats(found):
    for name, column in workloads.table_columns().items():
        values = found.features[name].values
        ends = np.array([values.min, values.max], column.dtype)
        np.testing.assert_array_equal(ends, [column.min(), column.max()])
        np.testing.assert_allclose(values.mean, column.mean(dtype=float))
        np.testing.assert_array_equal(values.counts, np.histogram(column, values.edges)[0])


def command(*arguments):
    """Code that runs a command, with its output in a file."""
    return (
        "import contextlib, sys\nfrom recmill.cli.main import app\n"
        "with open(OUT + '/printed', 'w') as out, contextlib.redirect_stdout(out):\n"
        f"    app({list(arguments)!r}, standalone_mode=False)"
    )


@benchmark
def stats():
    table, clicks = workloads.table(), workloads.clicks()
    yield race(
        "stats",
        lambda: rm.stats(table),
        lambda: tensorflow_stats(table),
        peer="tf.data and NumPy",
        check=lambda: check_table_stats(rm.stats(table)),
    )
    assert sum(each.present for each in rm.stats(clicks).features.values()) == 16 * workloads.ROWS
    megabytes = os.path.getsize(clicks) / 1e6
    yield Figure("stats of clicks", megabytes / seconds(lambda: rm.stats(clicks), runs=3), "MB/s")


@benchmark
def cat():
    code = command("cat", workloads.table())
    took = seconds(lambda: run_python(code), runs=2)
    rows = list(map(json.loads, (OUT / "printed").read_text().splitlines()))
    for name, column in workloads.table_columns().items():
        np.testing.assert_array_equal(np.array([row[name] for row in rows], column.dtype), column)
    yield Figure("cat", workloads.ROWS / took / 1000, "k/s", detail="records, start-up included")


def tokens():
    """200 MB of one-byte integers, which take eight times that once decoded."""
    rng = np.random.default_rng(2)
    records = [
        workloads.example({"ids": rng.integers(128, size=2000).tolist()}) for _ in range(100)
    ]
    return workloads.stored("tokens.tfrecord", lambda: records * (workloads.ROWS // 100))


@benchmark
def stats_memory():
    table = workloads.table()
    tables, rows = [table] * 20, 20 * workloads.ROWS
    jobs = {
        "stats of 2 GB": f"assert rm.stats({tables!r}).records == {rows}",
        "stats of tokens": f"assert rm.stats({tokens()!r}).features['ids'].distinct == 128",
        "report": command("report", table, "-o", str(OUT / "report.html"), "--overwrite"),
        "cat": command("cat", table),
    }
    for name, code in jobs.items():
        yield Figure(f"memory, {name}", peak_megabytes(code), "MB", at_most=256)
