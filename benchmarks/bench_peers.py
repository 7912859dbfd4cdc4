"""Other TFRecord readers on the table, as far as they are installed.

Their pins clash with TensorFlow's, so RECMILL_PEER_PYTHON may name the interpreter that has them.
The slow ones read only the first batches, and rates are compared.
"""

import itertools
import os
import subprocess
import sys

import recmill as rm
from benchmarks import workloads
from benchmarks.harness import OUT, Figure, benchmark, drain, seconds

TIMER = """
import itertools, sys, time
path, idx, floats, ints = *sys.argv[1:3], sys.argv[3].split(), sys.argv[4].split()
{setup}
rates = []
for _ in range(3):
    started = time.perf_counter()
    rates.append(run() / (time.perf_counter() - started))
print(max(rates))
"""
PEERS = {
    ("parse", "tfx-bsl, decoding alone"): """
import struct
from tfx_bsl.cc.tfx_bsl_extension.coders import ExamplesToRecordBatchDecoder
data, records, at = open(path, 'rb').read(), [], 0
while at < len(data):
    (size,) = struct.unpack_from('<Q', data, at)
    records.append(data[at + 12 : at + 12 + size])
    at += size + 16
decode = ExamplesToRecordBatchDecoder().DecodeBatch
def run():
    return sum(decode(records[at : at + 1024]).num_rows for at in range(0, 51200, 1024))
""",
    ("parse", "DALI"): """
from nvidia.dali import fn, pipeline_def, tfrecord
spec = {name: tfrecord.FixedLenFeature([], tfrecord.float32, 0.0) for name in floats}
spec |= {name: tfrecord.FixedLenFeature([], tfrecord.int64, 0) for name in ints}
@pipeline_def(batch_size=1024, num_threads=2, device_id=None)
def read():
    return tuple(fn.readers.tfrecord(path=path, index_path=idx, features=spec).values())
pipeline = read()
pipeline.build()
def run():
    return sum(len(pipeline.run()[0]) for _ in range(12))
""",
    ("parse", "tfrecord"): """
from tfrecord.reader import tfrecord_loader
kinds = dict.fromkeys(floats, 'float') | dict.fromkeys(ints, 'int')
def run():
    return sum(1 for _ in itertools.islice(tfrecord_loader(path, None, kinds), 4096))
""",
    ("read", "Grain, no CRC"): """
from grain.experimental import TFRecordIterDataset
def run():
    return sum(1 for _ in TFRecordIterDataset(path))
""",
}


@benchmark
def peers():
    path, idx = workloads.table(), OUT.with_name("table-for-dali.txt")
    sizes = [len(record) + 16 for record in rm.read_records(path)]
    ends = list(itertools.accumulate(sizes))
    idx.write_text("".join(f"{end - size} {size}\n" for end, size in zip(ends, sizes, strict=True)))
    jobs = {
        "read": lambda: drain(rm.read_records(path)),
        "parse": lambda: drain(rm.open(path).batch(1024)),
    }
    python = os.environ.get("RECMILL_PEER_PYTHON", sys.executable)
    arguments = [path, idx, " ".join(workloads.FLOATS), " ".join(workloads.INTS)]
    for (job, peer), setup in PEERS.items():
        done = subprocess.run(
            [python, "-c", TIMER.format(setup=setup), *arguments], capture_output=True, text=True
        )
        if done.returncode:
            print(f"{peer}: not run ({done.stderr.strip().splitlines()[-1]})")
            continue
        theirs, ours = workloads.ROWS / float(done.stdout.split()[-1]), seconds(jobs[job])
        yield Figure(
            f"{job}: {peer}", theirs / ours, "x", detail=f"{ours:.3f} s; theirs {theirs:.2f} s"
        )
