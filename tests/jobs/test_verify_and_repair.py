import csv
import gzip
import json
import os
import random
import re

import numpy as np
import pytest
from wire import frames

import recmill as rm
from recmill.jobs import runner
from recmill.jobs import verify as verify_module

RECORDS = [b"record %d" % number for number in range(10)]
DATA = b"".join(map(frames, RECORDS))
SIZE = len(frames(RECORDS[0]))


def flipped(data, *places):
    data = bytearray(data)
    for at in places:
        data[at] ^= 0x10
    return bytes(data)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_each_fault_has_its_file_record_and_offset(tmp_path):
    (tmp_path / "a").write_bytes(DATA)
    (tmp_path / "b").write_bytes(flipped(DATA, 2 * SIZE + 14, 5 * SIZE + 1)[:-3])
    found = rm.verify(tmp_path)
    assert not found
    assert [file.records for file in found.files] == [10, 7]
    assert [(f.path, f.record, f.offset, f.size) for f in found.faults] == [
        (str(tmp_path / "b"), 2, 2 * SIZE, SIZE),
        (str(tmp_path / "b"), 4, 5 * SIZE, SIZE),
        (str(tmp_path / "b"), 7, 9 * SIZE, SIZE - 3),
    ]
    for fault, words in zip(found.faults, ["data fails", "length fails", "cut"], strict=True):
        assert words in fault.cause
    assert rm.verify("a").ok


def test_parse_and_schema_find_every_bad_record():
    rows = [rm.encode_example({"x": n, "text": b"ok"}) for n in range(300)]
    rows[3] = rm.encode_example({"x": 1, "text": b"\xff"})
    rows[7], rows[8] = b"\xff\xff", rm.encode_example({"x": 0.5, "text": b"ok"})
    rows[299] = rm.encode_example({"text": b"ok"})
    rm.write("in", rows)
    assert rm.verify("in")
    assert [fault.record for fault in rm.verify("in", parse=True).faults] == [7]
    schema = {"x": rm.Fixed("int64"), "text": rm.Fixed("str")}
    faults = rm.verify("in", schema=schema).faults
    assert [fault.record for fault in faults] == [3, 7, 8, 299]
    assert faults[2].offset == sum(len(row) + 16 for row in rows[:8])
    (file,) = rm.verify("in", schema=schema, max_faults=2).files
    assert (file.faults, file.has_more, file.records) == (faults[:2], True, 300)


@pytest.mark.parametrize("sizes", [(0, 80), (100, 3000), (20_000, 30_000)])
@pytest.mark.parametrize("harm", ["none", "flips", "cut", "nested"])
def test_a_file_checked_in_pieces_gives_the_same_answer(tmp_path, monkeypatch, sizes, harm):
    rng = random.Random(0)
    filler = frames(b"inner") * 1500 if harm == "nested" else rng.randbytes(sizes[1])
    count = 400_000 // sum(sizes)
    rm.write("in", [{"x": filler[: rng.randint(*sizes)]} for _ in range(count)], sync=False)
    data = (tmp_path / "in").read_bytes()
    data = flipped(data, 70_000, 150_000) if harm == "flips" else data
    (tmp_path / "in").write_bytes(data[:-5] if harm == "cut" else data)
    whole = rm.verify("in", parse=True)
    monkeypatch.setattr(verify_module, "_PIECE_BYTES", 8192)
    progress = []
    assert rm.verify("in", parse=True, progress=lambda *now: progress.append(now)) == whole
    assert progress[-1][0] == progress[-1][1] == os.path.getsize("in")
    assert whole.ok == (harm in ("none", "nested"))
    assert harm != "none" or len(progress) > 5


def test_a_file_that_cannot_be_read_is_a_fault_and_the_others_are_checked(tmp_path, monkeypatch):
    for name in "abc":
        (tmp_path / name).write_bytes(DATA)
    files = runner.find_files(tmp_path)
    monkeypatch.setattr(runner, "find_files", lambda *_: files)
    os.remove("b")
    found = rm.verify(tmp_path)
    assert [file.records for file in found.files] == [10, 0, 10]
    assert "cannot be read" in str(found.faults[0])


def test_every_corpus_file_gets_a_useful_answer(corpus, cli):
    with open(corpus / "MANIFEST.tsv") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    for row in rows:
        code = 0 if row["records"] else 1
        (file,) = json.loads(cli("verify", corpus / row["file"], "--json", code=code).out)["files"]
        assert (file["records"], file["compression"]) == (
            int(row["records"] or 0),
            row["compression"],
        )
        assert ["not a TFRecord" in fault["cause"] for fault in file["faults"]] == [True] * code
        if re.search(r": (Sequence)?Example;", row["contents"]):
            assert rm.verify(corpus / row["file"], parse=True)
        elif re.search("GffRecord|ExampleList|plain strings", row["contents"]):
            assert "not an Example" in cli("verify", corpus / row["file"], "--parse", code=1).out


def test_repair_gives_tensorflow_a_whole_file(tmp_path, tf):
    (tmp_path / "in").write_bytes(flipped(DATA, 0, 4 * SIZE + 13)[:-1])
    result = rm.repair("in", "out")
    assert list(tf.data.TFRecordDataset("out").as_numpy_iterator()) == RECORDS[1:4] + RECORDS[5:9]
    lost = [(each.offset, each.size) for each in result.lost]
    assert lost == [(0, SIZE), (4 * SIZE, SIZE), (9 * SIZE, SIZE - 1)]
    assert result.records == 7


def test_a_damaged_start_does_not_hide_the_compression(tmp_path):
    os.mkdir("in")
    (tmp_path / "in/a").write_bytes(flipped(gzip.compress(DATA), 0))
    (tmp_path / "in/b").write_bytes(b"\x1f\x8b\x08" + DATA[3:])
    assert rm.repair("in", "in", overwrite=True).records == 19
    assert gzip.decompress((tmp_path / "in/a").read_bytes()) == DATA
    assert (tmp_path / "in/b").read_bytes() == DATA[SIZE:]


@pytest.mark.parametrize("content", [b"a,b\n1,2\n3,4\n5,6\n", np.arange(99.0).tobytes()])
def test_repair_never_replaces_another_kind_of_file(tmp_path, content):
    (tmp_path / "in").write_bytes(content)
    with pytest.raises(rm.CorruptRecordError, match="not a TFRecord"):
        rm.repair("in", "in", overwrite=True)
    assert (tmp_path / "in").read_bytes() == content


@pytest.mark.parametrize("flips", [[], [DATA.index(RECORDS[-1])]])
def test_repair_never_drops_a_record_for_its_size(tmp_path, monkeypatch, flips):
    content = flipped(DATA, *flips) + frames(bytes(5000)) + DATA
    (tmp_path / "in").write_bytes(content)
    monkeypatch.setenv("RECMILL_MAX_RECORD_BYTES", "1000")
    with pytest.raises(rm.CorruptRecordError, match="over the limit") as raised:
        rm.repair("in", "in", overwrite=True)
    assert (tmp_path / "in").read_bytes() == content
    monkeypatch.setenv(*re.search(r"(RECMILL_\w+)=(\d+)", str(raised.value)).groups())
    assert rm.repair("in", "in", overwrite=True, sync=False).records == 21 - len(flips)


def test_the_commands(tmp_path, cli):
    (tmp_path / "in").write_bytes(flipped(DATA, SIZE + 13))
    out = cli("verify", "in", code=1).out
    assert f"in, record 1, offset {SIZE}: the record's data fails its CRC" in out
    assert "1 fault in 1 of 1 file; 9 records" in out
    assert f"lost bytes {SIZE} to {2 * SIZE}" in cli("repair", "in", "-o", "out").out
    assert cli("verify", "out").out == "ok: 9 records in 1 file\n"
    assert json.loads(cli("repair", "in", "-o", "again", "--json").out)["lost"][0]["size"] == SIZE
    rm.write("table", {"x": [1, 2]})
    rm.write("other", {"x": [0.5]})
    (tmp_path / "schema.json").write_text(cli("schema", "table", "--json").out)
    assert "'x' holds float32" in cli("verify", "other", "--schema", "schema.json", code=1).out
