"""Converting the table to and from other formats, beside pyarrow doing its side alone."""

import functools

import numpy as np

import recmill as rm
from benchmarks import workloads
from benchmarks.harness import DATA, OUT, Figure, benchmark, peak_megabytes, seconds

OUTPUT = str(OUT / "out.tfrecord")


@functools.cache
def arrow_table():
    import pyarrow

    return pyarrow.table(workloads.table_columns())


def check_records(path):
    (batch,) = rm.open(path).batch(workloads.ROWS)
    assert batch.keys() == workloads.table_columns().keys()
    for name, expected in workloads.table_columns().items():
        np.testing.assert_array_equal(batch[name], expected, strict=True)


def cost(name, ours, theirs, at_most=None):
    """Our whole conversion, in units of the time that pyarrow needs for one side of it."""
    our_time = their_time = float("inf")
    for _ in range(2):
        their_time = min(their_time, seconds(theirs, budget=1.0))
        our_time = min(our_time, seconds(ours, budget=1.5))
    detail = f"{our_time:.3f} s; pyarrow alone {their_time:.3f} s"
    return Figure(name, our_time / their_time, "x", at_most=at_most, detail=detail)


@benchmark
def convert_parquet():
    import pyarrow.parquet as pq

    table, source, output = arrow_table(), workloads.table(), OUT / "out.parquet"
    yield cost(
        "to Parquet, time over pyarrow's",
        lambda: rm.convert(source, output, sync=False),
        lambda: pq.write_table(table, output),
        at_most=2,
    )
    written = pq.read_table(output)
    assert all(written[name].equals(table[name]) for name in table.column_names)
    pq.write_table(table, parquet := DATA / "table.parquet")
    yield cost(
        "from Parquet, time over pyarrow's",
        lambda: rm.convert(parquet, OUTPUT, sync=False),
        lambda: pq.read_table(parquet),
        at_most=2,
    )
    check_records(OUTPUT)
    records = (OUT / "out.tfrecord").read_bytes()
    writing = seconds(lambda: (OUT / "copy").write_bytes(records))
    yield Figure("writing those records' bytes alone", writing, "s")


def there_and_back(suffix, runs):
    source, output = workloads.table(), OUT / f"out.{suffix}"
    there = seconds(lambda: rm.convert(source, output, sync=False), runs)
    yield Figure(f"to {suffix}", there, "s")
    middle = output.rename(DATA / f"table.{suffix}")
    yield Figure(
        f"from {suffix}", seconds(lambda: rm.convert(middle, OUTPUT, sync=False), runs), "s"
    )
    check_records(OUTPUT)


@benchmark
def convert_csv():
    yield from there_and_back("csv", runs=2)


@benchmark
def convert_jsonl():
    yield from there_and_back("jsonl", runs=1)


@benchmark
def convert_npz():
    yield from there_and_back("npz", runs=3)


@benchmark
def convert_memory():
    """For Parquet and .npz the records outweigh the limit. Text is slower, so it gets fewer."""
    for suffix, copies in {"parquet": 6, "npz": 3, "csv": 3, "jsonl": 2}.items():
        middle = str(OUT / f"big.{suffix}")
        steps = {"to": ([workloads.table()] * copies, middle), "from": (middle, OUTPUT)}
        for way, (source, output) in steps.items():
            peak = peak_megabytes(
                f"done = rm.convert({source!r}, {output!r}, overwrite=True, sync=False)\n"
                f"assert done.records == {copies * workloads.ROWS}"
            )
            limit = 256 if suffix == "npz" or (way, suffix) == ("to", "jsonl") else 512
            detail = f"{copies} times the table"
            yield Figure(f"memory, {way} {suffix}", peak, "MB", at_most=limit, detail=detail)
