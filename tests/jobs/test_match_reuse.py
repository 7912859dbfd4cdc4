"""Compressing an edit with the matches of its input."""

import gzip
import io
import os
import zlib
from concurrent.futures import Future, wait
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill import _native
from recmill.storage.sink import Sink
from recmill.tfrecord.compressors import Encoding
from recmill.tfrecord.deflate import sink
from recmill.tfrecord.deflate.wrappers import FLUSH_MARKER, OWN_BLOCK_BYTES

ROWS = 7000
NEW = np.arange(ROWS, dtype=np.float32)
JOBS = {
    "add_field": lambda path, out, **o: rm.add_field(path, out, {"new": NEW}, **o),
    "function": lambda path, out, **o: rm.add_field(
        path, out, lambda batch: {"float_3": batch["int_2"]}, ["int_2"], True, batch_size=700, **o
    ),
    "edit": lambda path, out, **o: rm.edit(path, out, ["float_2"], {"int_3": "another name"}, **o),
    "filter": lambda path, out, **o: rm.edit(path, out, where=lambda b: b["float_0"] < 0.9, **o),
    "merge": lambda path, out, **o: rm.merge([path, path], out, **o),
    "split": lambda path, out, **o: rm.split(path, {out: 0.9, f"{out}.rest": 0.1}, **o),
}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """About 3.5 blocks."""
    rng = np.random.default_rng(0)
    columns = {f"float_{n}": rng.random(ROWS, np.float32) for n in range(12)}
    columns |= {f"int_{n}": rng.integers(10 ** (n + 1), size=ROWS) for n in range(12)}
    return Path(*rm.write(tmp_path_factory.mktemp("reuse") / "plain", columns).paths)


@pytest.fixture(scope="module")
def packed(plain):
    (path := plain.with_name("packed")).write_bytes(gzip.compress(plain.read_bytes(), 6))
    return path


@pytest.fixture
def reused(monkeypatch):
    """For each whole block that had hints, whether they were used."""
    found, real = [], sink._deflate_hinted

    def spy(block, hints):
        data = real(block, hints)
        found.extend([data is not None] * (len(block) == OWN_BLOCK_BYTES))
        return data

    monkeypatch.setattr(sink, "_deflate_hinted", spy)
    return found


def run(job, path, out, **options):
    JOBS[job](path, out, sync=False, overwrite=True, **options)
    return out.read_bytes()


@pytest.mark.parametrize("job", JOBS)
def test_the_records_are_right_and_the_file_small(job, plain, packed, tmp_path, reused):
    expected, found = run(job, plain, tmp_path / "a"), run(job, packed, tmp_path / "b.gz")
    inflater = zlib.decompressobj(31)
    assert inflater.decompress(found) == expected
    assert (inflater.eof, inflater.unused_data) == (True, b"")  # one member
    assert len(found) < 1.07 * len(zlib.compress(expected))
    assert len(reused) >= 2
    assert all(reused)
    for number, block in enumerate(found[10:].split(FLUSH_MARKER)[:-1]):
        alone = zlib.decompressobj(-15).decompress(block + FLUSH_MARKER)
        assert alone == expected[number * OWN_BLOCK_BYTES :][:OWN_BLOCK_BYTES]


@pytest.mark.parametrize("job", JOBS)
def test_the_bytes_depend_on_neither_threads_nor_reads(job, packed, tmp_path, monkeypatch):
    rm.merge(packed, own := tmp_path / "own.gz", sync=False)
    found = set()
    for threads, size in [(1, 2 << 20), (5, 2 << 20), (3, 100_000)]:
        monkeypatch.setenv("RECMILL_THREADS", str(threads))
        monkeypatch.setattr("recmill.tfrecord.streams.BLOCK_BYTES", size)
        found.add(run(job, own, tmp_path / "a.gz"))
    assert len(found) == 1


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_tensorflow_reads_an_edit_of_its_own_file(tf, plain, tmp_path, reused, compression):
    with tf.io.TFRecordWriter(theirs := str(tmp_path / "theirs"), compression.upper()) as out:
        for record in rm.read_records(plain):
            out.write(record)
    run("add_field", theirs, tmp_path / "ours"), run("add_field", plain, tmp_path / "expected")
    (found,) = tf.data.TFRecordDataset(str(tmp_path / "ours"), compression.upper()).batch(ROWS)
    assert found.numpy().tolist() == list(rm.read_records(tmp_path / "expected"))
    assert reused == [True] * 3


def test_members_of_every_kind_and_plain_files_merge(plain, tmp_path, reused):
    data, parts = plain.read_bytes(), [(6, 0), (0, 0), (6, zlib.Z_FIXED), (9, 0), (1, 0)]
    with open(mixed := tmp_path / "mixed", "wb") as out:
        for number, (level, strategy) in enumerate(parts):
            deflater = zlib.compressobj(level, zlib.DEFLATED, 31, 8, strategy)
            out.write(deflater.compress(data[number * 900_001 :][:900_001]) + deflater.flush())
    rm.merge([mixed, plain, mixed], tmp_path / "a.gz", sync=False)
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == data * 3
    assert set(reused) == {True, False}


@pytest.mark.parametrize("level", [0, 1])
def test_a_badly_compressed_input_is_searched_again(plain, tmp_path, level):
    (tmp_path / "bad").write_bytes(gzip.compress(plain.read_bytes(), level))
    found = run("add_field", tmp_path / "bad", tmp_path / "a.gz")
    assert found == run("add_field", plain, tmp_path / "b.gz")


def test_so_is_data_that_does_not_compress(tmp_path):
    records = [np.random.default_rng(seed).bytes(5000) for seed in range(300)]
    rm.write(tmp_path / "a.gz", records, sync=False)
    rm.merge(tmp_path / "a.gz", tmp_path / "b.gz", sync=False)
    assert (tmp_path / "b.gz").read_bytes() == (tmp_path / "a.gz").read_bytes()


def test_and_so_is_a_small_part_of_the_records(plain, packed, tmp_path):
    for path in (plain, packed):
        rm.edit(path, tmp_path / f"{path.name}.gz", where=lambda batch: batch["float_0"] < 0.2)
    assert (tmp_path / "packed.gz").read_bytes() == (tmp_path / "plain.gz").read_bytes()


@pytest.mark.parametrize("level", [1, 5])
def test_a_given_level_is_obeyed(plain, packed, tmp_path, level):
    found = run("add_field", packed, tmp_path / "a.gz", level=level)
    assert found == run("add_field", plain, tmp_path / "b.gz", level=level)


def test_repeated_edits_do_not_bloat_a_file(packed, tmp_path):
    path, options = tmp_path / "a.gz", {"overwrite": True, "sync": False}
    rm.merge(packed, path)
    for turn in range(12):
        rm.add_field(path, path, {"n" * (1 + turn * 7): NEW * turn}, **options)
        rm.edit(
            path, path, ["n" * (1 + turn * 7)], {"int_1": "int_11", "int_11": "int_1"}, **options
        )
        assert os.path.getsize(path) < 1.1 * os.path.getsize(packed)
    assert gzip.decompress(path.read_bytes()) == gzip.decompress(packed.read_bytes())


def test_a_manifest_changes_no_byte(packed, tmp_path):
    found = run("add_field", packed, tmp_path / "listed/a.gz", manifest=True)
    assert found == run("add_field", packed, tmp_path / "a.gz")


def test_a_sink_that_does_not_pass_hints_on_stays_right(plain, packed, tmp_path, monkeypatch):
    expected, make = run("add_field", plain, tmp_path / "a.gz"), Encoding.__call__

    class Wrapping(Sink):
        def finish(self, sync):
            self._writer.finish(sync)

    monkeypatch.setattr(Encoding, "__call__", lambda *both: Wrapping(make(*both)))
    assert run("add_field", packed, tmp_path / "b.gz") == expected


@pytest.mark.parametrize("job", JOBS)
def test_damage_is_the_same_error_as_with_a_level(job, packed, tmp_path):
    (tmp_path / "cut").write_bytes(packed.read_bytes()[:-100_000])
    messages = set()
    for level in (None, 1):
        with pytest.raises(rm.CorruptRecordError, match="is cut") as caught:
            run(job, tmp_path / "cut", tmp_path / "a.gz", level=level)
        messages.add(str(caught.value))
    assert (len(messages), os.listdir(tmp_path)) == (1, ["cut"])


def test_a_filter_that_keeps_little_holds_little(python, tmp_path):
    rm.write(tmp_path / "a.gz", {"n": np.arange(8000), "pad": b"pad" * 20_000}, level=1)
    code = """if True:
        import sys, numpy, recmill as rm
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        before = peak()  # NumPy's own memory varies with its version
        rm.edit(*sys.argv[1:], keep=["n"], where=lambda batch: batch["n"] % 20 == 0, columns=["n"])
        print(peak() - before)
    """
    if not os.path.exists("/proc/self/status"):
        pytest.skip("needs Linux's /proc")
    assert int(python(code, tmp_path / "a.gz", tmp_path / "b.gz")) < 256 << 10
    assert len(rm.open(tmp_path / "b.gz")) == 400


@given(
    st.lists(st.sampled_from([b"\0" * 9, b"abcdefg", b"abcxyz", b"q"]), min_size=30, max_size=90),
    st.lists(st.tuples(st.integers(-9, 400), st.integers(0, 300), st.integers(0, 40))),
    st.integers(-20, 20),
)
def test_wrong_hints_cannot_change_the_data(words, matches, shift):
    spans = _native.Spans.from_objects([b"".join(words[:20]), b"".join(words[20:])])
    block = spans.frames().tobytes()
    matches = np.array(sorted(matches), "<i4,<u2,<u2").view(np.int64)
    hints = _native.Hints(spans, np.array([0, 100]), [(0, matches)])
    data = (_native.deflate_hinted(block, [(hints, shift)], 100) or [None])[0]
    assert data is None or zlib.decompress(data.tobytes() + b"\3\0", -15) == block


@pytest.mark.parametrize(
    "job",
    ["merge('in', 'a.gz', sync=False)", "split('in', {'a.gz': 0.9, 'b.gz': 0.1}, sync=False)"],
)
def test_many_files_on_many_threads_stay_in_bounded_memory(
    python, packed, tmp_path, monkeypatch, job
):
    if not os.path.exists("/proc/self/status"):
        pytest.skip("needs Linux's /proc")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECMILL_THREADS", "16")
    rm.merge([packed] * 3, "in/0.gz", sync=False)
    for number in range(1, 10):
        os.link("in/0.gz", f"in/{number}.gz")
    code = f"""if True:
        import recmill as rm
        print(rm.{job}.records, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    records, peak = map(int, python(code).split())
    assert (records, peak < 250_000) == (30 * ROWS, True), peak


def test_a_sink_holds_no_finished_block(monkeypatch):
    """Or each of a split's many outputs would hold two for every thread."""
    monkeypatch.setenv("RECMILL_THREADS", "16")
    deflating = Encoding("gzip")(written := io.BytesIO())
    for _ in range(3):
        deflating.write(np.random.default_rng(0).bytes(OWN_BLOCK_BYTES))
        wait([each for each in deflating._deflating if isinstance(each, Future)])
    assert written.tell() > 2 * OWN_BLOCK_BYTES
    deflating._pool.shutdown()
