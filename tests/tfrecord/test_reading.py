import csv
import gzip
import lzma
import os
import pickle
import random
import zlib
from contextlib import closing

import pytest
import wire
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill.storage.local import LOCAL
from recmill.tfrecord import streams
from recmill.tfrecord.compressors import COMPRESSORS

RECORDS = [b"first", b"", b"third record", bytes(range(256))]
FILE = wire.frames(*RECORDS)
OFFSETS = [len(wire.frames(*RECORDS[:i])) for i in range(len(RECORDS) + 1)]
COMPRESS = {"none": bytes, "gzip": gzip.compress, "zlib": zlib.compress}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.tfr"


def read_until_error(path, **options):
    found = []
    with pytest.raises(rm.CorruptRecordError) as caught:
        found.extend(rm.read_records(path, **options))
    return found, caught.value


def test_compression_is_told_by_content_in_one_glob(tmp_path):
    for name, compress in zip(["a.gz", "b.tfr", "c.zz"], COMPRESS.values(), strict=True):
        (tmp_path / name).write_bytes(compress(FILE))
    assert list(rm.read_records(tmp_path / "*")) == RECORDS * 3


@pytest.mark.parametrize("length", [35615, 559903, 40056])
def test_a_plain_file_that_starts_like_a_compressed_one(path, length):
    with rm.TFRecordWriter(path) as writer:
        writer.write(bytes(length))
    assert path.read_bytes()[:2] in (b"\x1f\x8b", b"\x78\x9c")
    assert list(rm.read_records(path)) == [bytes(length)]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_joined_streams_even_empty_or_splitting_a_record(path, compress):
    path.write_bytes(b"".join(map(compress, [FILE[:30], b"", FILE[30:], b"", FILE])))
    assert list(rm.read_records(path)) == RECORDS * 2


@pytest.mark.parametrize("empty", [b"", gzip.compress(b""), zlib.compress(b"")])
def test_an_empty_first_shard(tmp_path, empty):
    (tmp_path / "a").write_bytes(empty)
    rm.write(tmp_path / "b", {"x": [1, 2]})
    dataset = rm.open(tmp_path)
    assert (len(dataset), dataset.schema, dataset[1]) == (2, {"x": rm.Fixed("int64")}, {"x": 2})
    assert list(rm.open(tmp_path / "a")) == list(rm.open(tmp_path / "a").shuffle().batch(3)) == []


@pytest.mark.parametrize(
    ("content", "looks_like"),
    [
        (b"version https://git-lfs.example/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>404</html>", "HTML"),
        (b"x^2,y\n1,2\n3,4\n5,6\n", "CSV"),
        (gzip.compress(b"a,b\n1,2\n3,4\n5,6\n"), "CSV"),
        (b"PAR1" + bytes(40), "Parquet"),
        (b"PK\x03\x04" + bytes(40), "ZIP"),
    ],
)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_other_files_are_named(path, content, looks_like, on_error):
    path.write_bytes(content)
    assert looks_like in str(read_until_error(path, on_error=on_error)[1])


def test_every_cut_is_reported_after_the_whole_records(path):
    for size in set(range(len(FILE))) - set(OFFSETS):
        path.write_bytes(FILE[:size])
        whole = sum(offset < size for offset in OFFSETS) - 1
        found, error = read_until_error(path)
        assert (found, error.path, error.record, error.offset) == (
            RECORDS[:whole],
            str(path),
            whole,
            OFFSETS[whole],
        )
        assert "cut" in error.cause


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_every_cut_of_a_compressed_file(path, compress):
    data = compress(FILE)
    for size in range(1, len(data)):
        path.write_bytes(data[:size])
        found, error = read_until_error(path)
        inflated = len(zlib.decompressobj(47).decompress(data[:size]))
        assert found == RECORDS[: sum(offset <= inflated for offset in OFFSETS) - 1]
        assert (error.record, error.offset) == (len(found), OFFSETS[len(found)])


def test_every_bit_flip_is_detected(path):
    for bit in range(8 * len(FILE)):
        damaged = bytearray(FILE)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        found, error = read_until_error(path)
        assert found == RECORDS[: error.record]
        assert error.offset <= bit // 8 < OFFSETS[error.record + 1]


def test_no_bit_flip_of_a_gzip_file_changes_a_record(path):
    data = gzip.compress(FILE)
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        found = []
        try:
            found.extend(rm.read_records(path))
        except rm.CorruptRecordError:
            assert found == RECORDS[: len(found)]
        else:  # the time stamp and the like mean nothing
            assert found == RECORDS


@pytest.mark.parametrize("tail", [b"\0" * 9, b"junk"])
def test_bytes_after_a_gzip_stream(path, tail):
    path.write_bytes(gzip.compress(FILE) + tail)
    assert read_until_error(path)[0] == RECORDS


def test_a_wrong_gzip_trailer_withholds_no_record(path):
    path.write_bytes(gzip.compress(FILE)[:-8] + bytes(8))
    assert read_until_error(path)[0] == RECORDS


@pytest.mark.parametrize("compression", COMPRESS)
@given(sizes=st.lists(st.integers(0, 400), max_size=12), block=st.integers(32, 500))
def test_records_may_straddle_blocks_in_any_way(tmp_path_factory, compression, sizes, block):
    records = [random.Random(size).randbytes(size) for size in sizes]
    path = tmp_path_factory.getbasetemp() / "straddling"
    path.write_bytes(COMPRESS[compression](wire.frames(*records)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", block)
        assert (
            list(rm.read_records(path)) == list(rm.read_records(path, on_error="skip")) == records
        )


@pytest.mark.parametrize("compression", COMPRESS)
def test_records_larger_than_any_buffer(path, compression):
    records = [b"a", random.Random(0).randbytes(1 << 20) * 10, b"b", bytes(5 << 20)]
    rm.write(path, records, compression=compression, level=1)
    assert list(rm.read_records(path)) == records


@pytest.mark.parametrize("compression", COMPRESS)
def test_skipping_one_damaged_record(path, compression):
    damaged = bytearray(FILE)
    damaged[OFFSETS[2] + 14] ^= 1
    path.write_bytes(COMPRESS[compression](damaged))
    with pytest.warns(rm.RecmillWarning, match=f"record 2, offset {OFFSETS[2]}.*28 bytes"):
        assert list(rm.read_records(path, on_error="skip")) == [*RECORDS[:2], RECORDS[3]]


@pytest.mark.parametrize("change", ["shrink", "rewrite"])
def test_a_file_that_changes_while_it_is_read(path, change):
    rm.write(path, [bytes(1000)] * 40_000)
    records = rm.read_records(path)
    next(records)
    if change == "shrink":
        os.truncate(path, 1016 * 30_000)
    else:
        with path.open("r+b") as file:
            file.seek(1016 * 30_000)
            file.write(wire.frames(b"x" * 1000))
    with pytest.raises(rm.CorruptRecordError, match="changed"):
        list(records)


def test_errors_pickle(path):
    path.write_bytes(FILE[:-1])
    error = read_until_error(path)[1]
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.place) == (
        rm.CorruptRecordError,
        str(error),
        (str(path), 3, OFFSETS[3]),
    )
    assert pickle.loads(pickle.dumps(rm.SchemaError("bad", feature="x"))).feature == "x"


def test_every_corpus_file_reads_as_in_tensorflow(corpus, tf):
    with (corpus / "MANIFEST.tsv").open() as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    assert rows
    for row in rows:
        path = str(corpus / row["file"])
        if not row["records"]:
            assert "not a TFRecord" in str(read_until_error(path)[1])
            continue
        compression = row["compression"].upper().removesuffix("NONE")
        expected = list(tf.compat.v1.io.tf_record_iterator(path, compression))
        assert list(rm.read_records(path)) == expected
        assert len(rm.open(path)) == len(expected) == int(row["records"])


def test_another_compressor_is_one_more_row_of_the_table(tmp_path, monkeypatch):
    def open_range(file, start, stop):
        blocks = (block for block in [lzma.decompress(file.read(0, file.size))])
        return streams.InflatedStream(blocks, start, 2**40 if stop is None else stop)

    row = COMPRESSORS["none"]._replace(
        is_start=lambda head: head.startswith(b"\xfd7zXZ"),
        inflate_start=lambda head, size: lzma.LZMADecompressor().decompress(head, size),
        open=open_range,
        open_damaged=lambda file, _: open_range(file, 0, None),
    )
    monkeypatch.setitem(COMPRESSORS, "xz", row)
    rm.write(tmp_path / "plain", {"id": range(9)})
    (tmp_path / "a").write_bytes(lzma.compress((tmp_path / "plain").read_bytes()))
    assert [row["id"] for row in rm.open(tmp_path / "a")[::-1]] == list(range(9))[::-1]
    assert rm.verify(tmp_path / "a").files[0].compression == "xz"


@pytest.mark.parametrize("seconds", [-86_400, 2**33 + 2**31])
@pytest.mark.parametrize("read", [list, lambda dataset: dataset[1]])
def test_a_file_dated_before_1970_or_far_ahead_is_read_and_watched(tmp_path, seconds, read):
    rm.write(tmp_path / "a", {"x": [0, 1, 2]})
    os.utime(tmp_path / "a", (0, seconds))
    dataset = rm.open(tmp_path / "a")
    assert [row["x"] for row in (*dataset, dataset[2])] == [0, 1, 2, 2]
    os.utime(tmp_path / "a", (0, 5))
    with pytest.raises(rm.CorruptRecordError, match="changed"):
        read(dataset)


def test_a_failed_read_names_its_file(path):
    path.write_bytes(FILE)
    reader = LOCAL.open(LOCAL.stat(str(path)), 0, len(FILE))
    with path.open("ab") as write_only:
        os.dup2(write_only.fileno(), reader._handle.fileno())
    with closing(reader), pytest.raises(OSError, match=f"Bad file descriptor.*{path.name}"):
        reader.read_into(memoryview(bytearray(4)))
