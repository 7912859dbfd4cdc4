"""What reading uses: descriptors, threads, memory, the cache and the disk."""

import gc
import os
import re
import threading
import tracemalloc
import warnings
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest

import recmill as rm
from recmill.storage import local
from recmill.tfrecord import streams
from recmill.tfrecord.compressors import open_stream
from recmill.tfrecord.scan import scan

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux's /proc")

ROWS = 1500


def noise(path, rows=ROWS, size=1000, **options):
    x = np.random.default_rng(0).random((rows, size // 4), np.float32)
    return rm.write(path, {"id": np.arange(rows), "x": x}, **options).paths


@pytest.fixture
def crowd(monkeypatch):
    """Makes every stream act as one of hundreds."""
    monkeypatch.setattr(local, "_MOST_HELD_FILES", 0)
    monkeypatch.setattr(streams, "_FEW_STREAMS", 0)
    monkeypatch.setattr(streams, "_BYTES_OF_ALL_STREAMS", 0)


@pytest.mark.parametrize("name", ["a", "a.gz"])
def test_hundreds_of_streams_share_descriptors_threads_and_memory(tmp_path, monkeypatch, name):
    monkeypatch.setenv("RECMILL_THREADS", "2")
    file = local.LOCAL.stat(*noise(tmp_path / name))
    gc.collect()
    descriptors, threads = len(os.listdir("/proc/self/fd")), threading.active_count()
    with ExitStack() as stack:
        scans = [stack.enter_context(closing(scan(file))) for _ in range(200)]
        firsts = [next(each) for each in scans]
        assert len(os.listdir("/proc/self/fd")) - descriptors <= 64 + 2
        assert threading.active_count() - threads <= 16 + 2
        assert sum(chunk.nbytes for chunk in firsts) < 64 << 20
        for number in (0, 20, 199):
            assert len(firsts[number]) + sum(map(len, scans[number])) == ROWS
    assert streams.block_bytes() == streams.BLOCK_BYTES


@pytest.mark.parametrize("name", ["a", "a.gz"])
@pytest.mark.parametrize("how", ["cut", "removed", "replaced"])
def test_a_file_that_is_not_kept_open_may_not_change(tmp_path, crowd, name, how):
    path = Path(*noise(tmp_path / name))
    file = local.LOCAL.stat(str(path))
    with closing(scan(file)) as chunks:
        next(chunks)
        if how == "cut":
            os.truncate(path, file.size // 2)
        elif how == "removed":
            path.unlink()
        else:  # by one of the same size and time
            (other := tmp_path / "other").write_bytes(path.read_bytes())
            os.utime(other, ns=(file.modified_ns, file.modified_ns))
            other.replace(path)
        with pytest.raises(rm.CorruptRecordError, match="changed"):
            list(chunks)


def test_damage_comes_in_its_place_among_many_streams(tmp_path, request):
    path = Path(*noise(tmp_path / "a.gz"))
    os.truncate(path, path.stat().st_size // 2)

    def message():
        with pytest.raises(rm.CorruptRecordError, match="is cut") as caught:
            list(rm.read_records(path))
        return str(caught.value)

    alone = message()
    request.getfixturevalue("crowd")
    assert message() == alone


def test_what_a_compressed_stream_skips_is_not_held(tmp_path):
    file = local.LOCAL.stat(*rm.write(tmp_path / "a.gz", [bytes(1 << 20)] * 40, level=1).paths)
    tracemalloc.start()
    try:
        with closing(open_stream(file, "gzip", 39 << 20)) as stream:
            assert stream.extend(memoryview(b""), 1)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("how", ["mix", "concat"])
def test_datasets_that_evict_each_other_warn_with_remedies_that_work(tmp_path, monkeypatch, how):
    paths = [noise(tmp_path / f"{k}.gz", 24, 40_000, shards=2, level=1) for k in range(3)]

    def read(**options):
        gc.collect()
        parts = [rm.open(each) for each in paths]
        if how == "mix":
            loader = rm.mix([part.shuffle(1, **options) for part in parts], [2] * 3)
        else:
            loader = rm.concat(parts).shuffle(1, **options).batch(6)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                assert sum(len(batch["id"]) for batch in loader) == 72
        return [str(each.message) for each in caught if "cache" in str(each.message)]

    monkeypatch.setenv("RECMILL_CACHE_BYTES", "2200000")
    (message,) = read()
    assert read(window=2) == []
    monkeypatch.setenv("RECMILL_CACHE_BYTES", re.search(r"CACHE_BYTES to (\d+)", message)[1])
    assert read() == []


@pytest.mark.parametrize("size", [8000, 40_000])  # mapped, and read
def test_a_rank_makes_a_cold_disk_deliver_about_its_share(tmp_path, size):
    total = 32_000_000
    (path,) = noise(tmp_path / "a", total // size, size)

    def delivered():
        return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])

    for arrange in (lambda rows: rows, lambda rows: rows.shuffle(1)):
        list(arrange(rm.open(path)).batch(192).shard(1, 64))  # so that imports are done
        gc.collect()  # mapped pages are not dropped
        dataset = rm.open(path)
        assert len(dataset)
        assert dataset.schema
        with open(path, "rb") as handle:
            os.posix_fadvise(handle.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        before = delivered()
        assert list(arrange(dataset).batch(192).shard(1, 64))
        if delivered() == before:
            pytest.skip("the temporary folder is not on a disk")
        assert delivered() - before < 3 * total / 64
        del dataset


def test_a_reader_of_everything_gets_large_reads(tmp_path):
    (path,) = noise(tmp_path / "a")
    dataset = rm.open(path)

    def is_page_by_page():
        maps = Path("/proc/self/smaps").read_text()
        return "rr" in re.search(rf"{re.escape(path)}\n.*?VmFlags:(.*?)\n", maps, re.S)[1].split()

    assert dataset[700]["id"] == 700
    assert is_page_by_page()
    assert list(dataset.shuffle(1).batch(100))
    assert not is_page_by_page()
