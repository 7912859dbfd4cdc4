"""Building with several workers, records of 10 MB, and reading into Ray Data."""

import logging
import shutil
from pathlib import Path

import numpy as np

import recmill as rm
from benchmarks import workloads
from benchmarks.harness import DATA, OUT, Figure, benchmark, peak_megabytes, race, seconds

OUTPUT = str(OUT / "out.tfrecord")
ITEMS = 384
LARGE_RECORDS = 50
RAY_ROWS = 2000
CLIP = (32, 320, 325, 3)  # 10 MB


def churn(item):
    """Some 30 ms of the interpreter's time."""
    state = item
    for _ in range(200_000):
        state = (state * 48271 + 1) % 2147483647
    return {"item": item, "state": state}


@benchmark
def build():
    """The times include starting the workers, syncing and publishing."""
    outputs = {}

    def run(workers):
        result = rm.build(OUTPUT, range(ITEMS), churn, shards=64, workers=workers)
        outputs[workers] = list(rm.read_records(result.paths))

    times = {1: [], 2: []}
    for workers in (1, 2, 1, 2):
        times[workers].append(seconds(lambda workers=workers: run(workers), runs=1))
    assert outputs[1] == outputs[2]
    assert outputs[2][-1] == rm.encode_example(churn(ITEMS - 1))
    one, two = min(times[1]), min(times[2])
    yield Figure("build, two workers", one / two, "x", 1.85, detail=f"{two:.2f} s; one {one:.2f} s")


def clips():
    """Each has memory of its own, so that none is still in the processor's cache."""
    first = np.random.default_rng(0).integers(256, size=CLIP, dtype=np.uint8)
    return [first ^ number for number in range(LARGE_RECORDS)]


def own_peak():
    """This process's peak resident memory, in megabytes."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


@benchmark
def large_records():
    arrays = clips()
    path = workloads.stored(
        "large.tfrecord", lambda: (rm.encode_example({"clip": clip}) for clip in arrays)
    )
    records = list(rm.read_records(path))

    def against_a_copy(name, job, check=None):
        return race(name, job, lambda: shutil.copyfile(path, OUTPUT), 0.8, "a file copy", check)

    def check_output():
        read = workloads.tensorflow().data.TFRecordDataset(OUTPUT).as_numpy_iterator()
        assert all(ours == theirs for ours, theirs in zip(records, read, strict=True))

    def with_writer():
        with rm.TFRecordWriter(OUTPUT) as writer:
            for record in records:
                writer.write(record)

    def read():
        assert sum(map(len, rm.read_records(path))) == sum(map(len, records))

    def decode():
        corners = [row["clip"][-1, -1, -1, -1] for row in rm.open(path, {"clip": rm.Tensor()})]
        assert corners == [clip[-1, -1, -1, -1] for clip in arrays]

    rows = [{"clip": clip} for clip in arrays]
    writes = {
        "write 10 MB records": lambda: rm.write(OUTPUT, records, sync=False),
        "write 10 MB arrays": lambda: rm.write(OUTPUT, rows, sync=False),
        "TFRecordWriter, 10 MB records": with_writer,
    }
    for name, job in writes.items():
        yield against_a_copy(name, job, check_output)
    yield against_a_copy("read 10 MB records", read)
    yield against_a_copy("read 10 MB arrays", decode)

    made = f"{{'clip': np.full({CLIP}, n, np.uint8)}}"
    programs = {
        "write": f"rm.write(OUT + '/a', ({made} for n in range({LARGE_RECORDS})), sync=False)",
        "read": f"for _ in rm.read_records({path!r}): pass",
        "decode": f"for _ in rm.open({path!r}): pass",
    }
    for name, program in programs.items():
        yield Figure(f"{name} 10 MB records, peak", peak_megabytes(program), "MB", at_most=256 + 40)
    result = rm.build(
        OUT / "built",
        range(LARGE_RECORDS),
        lambda n: {"clip": np.full(CLIP, n, np.uint8), "peak": own_peak()},
        shards=1,
        sync=False,
    )
    peak = max(row["peak"] for row in rm.open(result.paths, columns=["peak"]))
    yield Figure("build 10 MB records, worker's peak", peak, "MB", at_most=256 + 40)


@benchmark
def read_ray():
    """Compares rates, since Ray's reader makes an Arrow table of each record and takes minutes.

    It reads the table's first rows, and what any job costs to start is taken off its time alone.
    Each side has two files, since Ray's reader gives a file only one core.
    """
    from tests import ray_cluster

    table = rm.open(workloads.table())

    def halves(rows):
        return rm.write(DATA / f"halves/{rows}@2.tfrecords", table[:rows], overwrite=True).paths

    with ray_cluster.running({"num_cpus": 2, "object_store_memory": 500 << 20}):
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().execution_options.preserve_order = True

        def time(read, rows, runs):
            paths, datasets = halves(rows), []
            best = seconds(lambda: datasets.append(read(paths).materialize()), runs)
            (found,) = datasets[-1].iter_batches(batch_size=rows, batch_format="pyarrow")
            for name, expected in workloads.table_columns().items():
                np.testing.assert_array_equal(found[name].to_numpy(), expected[:rows])
            return best

        ours = time(rm.interop.read_ray, workloads.ROWS, 5)
        start = time(ray.data.read_tfrecords, 2, 2)  # the first run imports TensorFlow
        theirs = time(ray.data.read_tfrecords, RAY_ROWS, 2) - start
    ratio = (workloads.ROWS / ours) / (RAY_ROWS / theirs)
    detail = (
        f"{workloads.ROWS:,} rows in {ours:.3f} s; "
        f"read_tfrecords, the first {RAY_ROWS:,} in {theirs:.1f} s"
    )
    yield Figure("read_ray, rows a second", ratio, "x", at_least=10, detail=detail)
