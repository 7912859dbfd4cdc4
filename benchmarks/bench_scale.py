"""Time and memory as the input grows."""

import io
import json
import time

import numpy as np

import recmill as rm
from benchmarks import workloads
from benchmarks.harness import (
    DATA,
    OUT,
    Figure,
    benchmark,
    evict,
    peak_megabytes,
    run_python,
    seconds,
)
from tests import compressed, gcs_server, tfds_by_hand

JOBS = {
    "read": "for _ in rm.read_records(path): pass",
    "parse": "for _ in rm.open(path).batch(size): pass",
    "merge": "rm.merge(path, OUT + '/a', overwrite=True, sync=False)",
    "add_field": "rm.add_field(path, OUT + '/a', {'new': 1}, overwrite=True, sync=False)",
}


def sized_input(kind, times):
    """About 100 MB of records of one size, `times` times over."""
    path = DATA / f"{kind}-x{times}.tfrecord"
    if not path.exists():
        if times > 1:
            rm.merge([sized_input(kind, 1)] * times, path, sync=False)
        elif kind == "tiny":
            rm.write(path, {"id": np.arange(3_000_000)}, sync=False)
        elif kind == "10 MB":
            rm.write(path, {"clip": [np.random.default_rng(0).bytes(10**7)] * 10}, sync=False)
        else:
            rm.merge(workloads.table(), path, sync=False)
    return str(path)


@benchmark
def scale():
    for kind, size, largest in [("tiny", 1024, 0), ("table", 1024, 0), ("10 MB", 1, 10)]:
        paths = [sized_input(kind, times) for times in (1, 10)]
        for name, code in JOBS.items():
            warm, cold, peaks = [], [], []
            for path in paths:
                names = {"rm": rm, "OUT": str(OUT), "path": path, "size": size}

                def job(code=code, names=names):
                    exec(code, names)

                cold.append(seconds(job, runs=1, before=lambda path=path: evict(path)))
                warm.append(seconds(job, runs=3, budget=2))
                peaks.append(peak_megabytes(f"path, size = {path!r}, {size}\n{code}"))
            detail = "warm {:.3f} and {:.2f} s; cold {:.2f} and {:.2f} s".format(*warm, *cold)
            yield Figure(
                f"{name}, {kind}: 10x the input", warm[1] / warm[0], "x", at_most=11, detail=detail
            )
            limit = 256 + 4 * largest
            yield Figure(
                f"{name}, {kind}: memory",
                peaks[1],
                "MB",
                at_most=limit,
                detail=f"{peaks[0]:.0f} MB at 1x",
            )


@benchmark
def gzip_and_write_memory():
    path = sized_input("table", 10)
    jobs = {
        "merge to gzip": f"rm.merge({path!r}, OUT + '/a.gz', level=1, overwrite=True, sync=False)",
        "parse gzip": "for _ in rm.open(OUT + '/a.gz').batch(1024): pass",
        "write": (
            "rm.write(OUT + '/b', {f'c{i}': np.broadcast_to(0.5, 10**6) for i in range(50)}, "
            "sync=False)"
        ),
    }
    for name, code in jobs.items():
        yield Figure(f"{name}, 1 GB: memory", peak_megabytes(code), "MB", at_most=256)


HEAP = """
def heap():
    return int(open('/proc/self/status').read().split('RssAnon:')[1].split()[0]) * 1024 / 1e6
"""


EPISODES, SHARDS, PHOTOS = 24_000, 4, 1000  # at 1x: 64 MB of episodes, of about 40 steps each
# At 10x, the index takes up to 15 MB; the rest is for buffers that a short run does not fill.
MOST_HEAP_GROWTH = 64

# The folders under `root` hold the same episodes. Only "listed" has a manifest and TFDS's metadata.
LOADERS = {
    "raw records": "rm.open(root + '/plain', raw=True).batch(256)",
    "zstd": "rm.open(root + '/zstd').batch(256)",
    "Snappy in partitions": "rm.open(root + '/table', partitions=True).batch(256)",
    "map": "tfds().map(lambda b: {'n': b['steps/token'].row_lengths()}).batch(256)",
    "steps, lanes": "lanes(tfds().steps(windows={'action': [0, 1]}).shuffle(0, 1).batch(4096))",
    "steps from GCS": "tfds(url, **options).steps().shuffle(0, 1).batch(4096)",
    "pack gzip, no manifest": "rm.open(root + '/gzip').pack(512, ['steps/token']).batch(64)",
    "pack whole, shuffled": "tfds().pack(512, ['steps/token'], False).shuffle(0, 1).batch(64)",
    "blend, lanes": "lanes(rm.blend([tfds(), tfds().shuffle(0, 1)], [3, 1], 256, rows // 128))",
    "blend of groups": "rm.blend(tfds().group_by('label'), [1] * 10, 256, rows // 256)",
    "JPEG and masks": "rm.open(root + '/photos').batch(50).random_map(augment)",
}
VIEWS_AND_JOBS = {name: f"for _ in {code}: pass" for name, code in LOADERS.items()} | {
    "manifest": "rm.manifest(root + '/plain', OUT + '/m', **writing)",
    "merge, listed": "rm.merge(root + '/plain', OUT + '/a@4', manifest=True, **writing)",
    "merge from a pipe": "rm.merge(piped(root + '/plain/*'), OUT + '/a', **writing)",
    "edit gzip": "rm.edit(root + '/gzip', OUT, ['label'], **writing)",
    "add_field to TFDS": "rm.add_field(root + '/listed', OUT, {'steps/w': 1.0}, **writing)",
    "TFRecordWriter": "write_each(rm.read_records(root + '/plain'))",
    "diff": "assert rm.diff(root + '/plain', root + '/gzip').same",
    "diff by key": "assert rm.diff(root + '/plain', root + '/zstd', 'id').same",
    "report": "write_report(root + '/listed', OUT + '/a.html', **writing)",
}
PRELUDE = """
import os, shutil, subprocess, threading, time
from recmill import image
from recmill.storage.pipes import PipePath
from recmill.summaries.report.job import write_report

writing, writers = {'overwrite': True, 'sync': False}, []
steps = [image.Decode(), image.RandomResizedCrop(64, 64, method='bicubic'), image.RandomHue(0.1)]
augment = image.Pipeline('image', steps, masks=['mask'])

def tfds(path=None, **options):
    return rm.open_tfds(path or root + '/listed', 'train', storage_options=options or None)

def lanes(loader):
    return loader.shard(1, 2, lanes=2)

def piped(pattern):
    writers.append(subprocess.Popen(f'cat {pattern}', shell=True, stdout=subprocess.PIPE))
    return PipePath.of('standard input', writers[-1].stdout.fileno())

def write_each(records):
    with rm.TFRecordWriter(OUT + '/a') as writer:
        for record in records:
            writer.write(record)

def watch_heap():
    while not time.sleep(0.005):
        heaps.append(heap())

def timed(job):
    for folder in (OUT, os.environ['RECMILL_CACHE_DIR']):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir(OUT)
    wall, cpu = time.perf_counter(), time.process_time()
    job()
    return time.perf_counter() - wall, time.process_time() - cpu

os.environ['RECMILL_CACHE_DIR'], heaps = OUT + '/cache', [heap()]
threading.Thread(target=watch_heap, daemon=True).start()
"""


def episode_columns(count):
    rng = np.random.default_rng(0)
    splits = np.cumsum([0, *rng.integers(20, 60, count)])
    actions = rng.integers(16, size=16 * splits[-1], dtype=np.uint8).astype(np.float32)
    return {
        "id": np.arange(count),
        "label": rng.integers(10, size=count),
        "steps/token": rm.Ragged(rng.integers(50_000, size=splits[-1]), splits),
        "steps/action": rm.Ragged(actions, 16 * splits),
    }


def photo_columns(count):
    from PIL import Image

    def encoded(shape, most, kind):
        pixels = np.random.default_rng(0).integers(most, size=shape, dtype=np.uint8)
        Image.fromarray(pixels).save(file := io.BytesIO(), kind)
        return [file.getvalue()] * count

    return {"image": encoded((96, 96, 3), 256, "JPEG"), "mask": encoded((96, 96), 4, "PNG")}


def stored_episodes(times):
    root, hand = DATA / f"episodes-x{times}", tfds_by_hand
    if (root / "photos").exists():  # which is written last
        return root
    steps = hand.sequence(hand.group(token=hand.tensor("int64"), action=hand.tensor("float32", 16)))
    features = {"id": hand.tensor("int64"), "label": hand.tensor("int64"), "steps": steps}
    columns = episode_columns(EPISODES * times)
    hand.write(root / "listed", features, columns, SHARDS * times, manifest=True, overwrite=True)
    for number, path in enumerate(sorted(root.glob("listed/train-*"))):
        data = path.read_bytes()
        for folder, content in {
            "plain": data,
            "zstd": compressed.compress("zstd", data, 1 << 22),
            f"table/day={number}": compressed.compress("hadoop-snappy", data),
        }.items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            (root / folder / f"part{number:02}").write_bytes(content)
    rm.merge(root / "plain", root / "gzip/part.gz", SHARDS * times, overwrite=True, sync=False)
    rm.write(root / "photos", photo_columns(PHOTOS * times), sync=False)
    return root


@benchmark
def scale_views():
    """Each run has an empty cache. Mapped files are no part of the heap.

    The best of many short runs is luckier than that of a few long ones, so 1x takes the median.
    """

    def measure(code, times, runs):
        names = str(stored_episodes(times)), EPISODES * times, bucket.url(f"x{times}")
        setup = f"root, rows, url = {names}\noptions = {bucket.options}\n{HEAP}{PRELUDE}"
        report = (
            f"print([*sorted(timed(job) for _ in range({runs}))[{(runs - 1) // 2}], max(heaps)])"
        )
        return json.loads(run_python(f"{setup}\ndef job():\n    {code}\n{report}"))

    with gcs_server.serve() as bucket:
        for times in (1, 10):
            for path in (stored_episodes(times) / "listed").iterdir():
                bucket.put(f"x{times}/{path.name}", path.read_bytes())
        for name, code in VIEWS_AND_JOBS.items():
            wall, cpu, heap = zip(measure(code, 1, 5), measure(code, 10, 2), strict=True)
            detail = "{:.3f} and {:.2f} s; CPU {:.3f} and {:.2f} s".format(*wall, *cpu)
            yield Figure(f"{name}: 10x", wall[1] / wall[0], "x", None, 11, detail)
            growth, detail = heap[1] - heap[0], "{:.0f} and {:.0f} MB".format(*heap)
            yield Figure(f"{name}: more heap", growth, "MB", None, MOST_HEAP_GROWTH, detail)


@benchmark
def ten_million_records():
    path = DATA / "ten-million.tfrecord"
    if not path.exists():
        rm.write(path, {"id": np.arange(10**7)}, sync=False)
    code = f"""{HEAP}
peak = total = 0
for batch in rm.open({str(path)!r}).shuffle().batch(4096):
    peak, total = max(peak, heap()), total + int(batch['id'].sum())
assert total == 10**7 * (10**7 - 1) // 2
print(peak)
"""
    yield Figure(
        "10M shuffled: heap",
        float(run_python(code)),
        "MB",
        at_most=80 + 256,
        detail="80 MB is the index",
    )

    def resume_at(step):
        loader = rm.open(path).shuffle().batch(1000)
        loader.load_state_dict(loader.state_dict() | {"step": step})
        batches = iter(loader)
        started = time.perf_counter()
        next(batches)
        return time.perf_counter() - started

    first, last = (min(resume_at(step) for _ in range(7)) for step in (0, 9999))
    yield Figure(
        "10M: resume last / first",
        last / first,
        "x",
        at_most=1.25,
        detail=f"{last:.3f} s; {first:.3f} s",
    )


@benchmark
def thousand_epochs():
    code = f"""{HEAP}
import os, threading
lists = [[1] * (i % 5) for i in range(2000)]
rm.write(OUT + '/leak.gz', {{'id': np.arange(2000), 'text': 'a', 'list': lists}}, overwrite=True)
for epoch in range(1100):
    data = rm.open(OUT + '/leak.gz')
    sources = [data, data.shuffle(epoch), data.shuffle(window=1)]
    for _ in rm.mix(sources, [50, 50, 50]).map(dict): pass
    if epoch == 99:
        before = heap(), len(os.listdir('/proc/self/fd')), threading.active_count()
assert before[1:] == (len(os.listdir('/proc/self/fd')), threading.active_count())
print(heap() - before[0])
"""
    yield Figure("heap growth in 1,000 epochs", float(run_python(code)), "MB", at_most=8)
