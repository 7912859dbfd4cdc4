"""Forged input is refused quickly, under a cap on memory and processor time."""

import bz2
import gzip
import io
import json
import os
import struct
import zlib

import numpy as np
import pytest
import tfds_by_hand as hand
import wire
from PIL import Image

import recmill as rm

CAPPED = """
import resource, subprocess, sys, warnings, recmill as rm
from recmill.storage.pipes import PipePath
from recmill.summaries.report.job import write_report
path, writers = sys.argv[1], []
def piped():
    writers.append(subprocess.Popen(["cat", path], stdout=subprocess.PIPE))
    return PipePath.of("standard input", writers[-1].stdout.fileno())
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
warnings.simplefilter("ignore")
for call in sys.argv[2:]:
    try:
        print(eval(call))
    except rm.RecmillError as error:
        print(error)
assert int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) < 256_000
"""
READERS = [
    "list(iter(rm.open(path)))",
    "len(rm.open(path))",
    "rm.merge(path, path + '2')",
    "rm.merge(piped(), path + '2')",
    "rm.edit(path, path + '2.gz', ['x'], manifest=True)",
    "rm.open(path, raw=True)[0]",
    "rm.open(path, {'x': rm.VarLen('int64')}).pack(2)[0]",
    "rm.manifest(path)",
    "rm.diff(path, path)",
    "write_report(path, path + '2')",
]


@pytest.fixture
def outcomes(python, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")

    def run(content, *calls):
        if content is not None:
            (tmp_path / "a").write_bytes(content)
        lines = python(CAPPED, tmp_path / "a", *calls).splitlines()
        assert len(lines) == len(calls)
        return lines

    return run


@pytest.mark.parametrize("length", [2**30, 2**31 + 1, 2**63, 2**64 - 1])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_forged_length_with_a_valid_crc(outcomes, length, compress):
    *errors, salvaged = outcomes(
        compress(wire.header(length) + wire.frames(b"") * 1000),
        *READERS,
        "len(rm.open(path, on_error='skip'))",
    )
    assert all(
        f"record 0, offset 0: the file is cut: it ends inside a record of {length}" in e
        for e in errors
    )
    assert salvaged == "1000"


def bomb(start):
    """4 GiB of zeros in 4 MB."""
    deflater = zlib.compressobj(9, zlib.DEFLATED, 31)
    head = deflater.compress(start) + deflater.flush(zlib.Z_FULL_FLUSH)
    return head + (deflater.compress(bytes(1 << 24)) + deflater.flush(zlib.Z_FULL_FLUSH)) * 256


def test_a_gzip_bomb(outcomes):
    assert all("not a TFRecord" in error for error in outcomes(bomb(b""), *READERS))
    assert all(
        "over the limit of 2147483648" in error
        for error in outcomes(bomb(wire.header(3 << 30)), *READERS)
    )


def zstd_bomb(start):
    """One frame: a stored block, and then 4 GiB in blocks that each repeat a byte."""
    runs = [((1 << 20) + 2 + is_last).to_bytes(3, "little") + b"\0" for is_last in (0, 1)]
    stored = (len(start) << 3).to_bytes(3, "little") + start
    return b"\x28\xb5\x2f\xfd\x00\x58" + stored + runs[0] * 32767 + runs[1]


def bzip2_bomb(start):
    return bz2.compress(start) + bz2.compress(bytes(1 << 22)) * 1024


@pytest.mark.parametrize("make", [zstd_bomb, bzip2_bomb])
def test_a_bomb_in_a_compression_that_is_only_read(outcomes, make):
    errors = outcomes(make(wire.header(3 << 30)), *READERS)
    assert all("over the limit of 2147483648" in error for error in errors)


@pytest.mark.parametrize("kind", ["tensorflow-snappy", "hadoop-snappy", "hadoop-lz4"])
def test_a_block_that_claims_two_gigabytes(outcomes, kind):
    claim, frame = 2**31 - 1, wire.frames(wire.example(x=wire.ints(1)))
    lz4, snappy = bytes([0xF0, len(frame) - 15]), wire.varint(claim) + bytes([len(frame) - 1 << 2])
    block = (lz4 if "lz4" in kind else snappy) + frame
    content = claim.to_bytes(4) * ("hadoop" in kind) + len(block).to_bytes(4) + block
    said = "it ends inside the LZ4 block" if "lz4" in kind else "a block's sizes do not agree"
    assert all(said in error for error in outcomes(content, *READERS))


def test_a_tfds_shard_that_claims_ten_billion_records(outcomes, tmp_path):
    steps = hand.sequence(hand.group(x=hand.tensor("int64")))
    file = hand.write(tmp_path / "a", {"steps": steps}, {"steps/x": [[1, 2], [3]]})
    info = json.loads((file := file / "dataset_info.json").read_text())
    info["splits"][0]["shardLengths"] = [str(10**10)]
    file.write_text(json.dumps(info))
    views = [
        "[0]",
        ".shuffle(0).batch(2)",
        ".shuffle(0, window=1).batch(2)",
        ".batch(4).shard(1, 2, lanes=2)",
        ".steps()[0]",
        ".map(dict).pack(2)[0]",
    ]
    errors = outcomes(None, *(f"next(iter(rm.open_tfds(path, 'train'){v}))" for v in views))
    assert all("has 2 records, but dataset_info.json says 10000000000" in e for e in errors)


def test_a_shape_that_no_record_could_fill(outcomes, tmp_path):
    hand.write(tmp_path / "a", {"x": hand.tensor("int64", 2**20, 2**14)}, {"x": [[1, 2]]})
    *errors, records = outcomes(
        None,
        "rm.open_tfds(path, 'train')[0]",
        "rm.open(path, {'x': rm.Fixed('int64', (2**20, 2**14))})[0]",
        "rm.verify(path, parse=True).faults[0]",
        "write_report(path, path + '2').records",
    )
    said = "record 0, offset 0: feature 'x' should have 17179869184 values, but the whole record"
    assert all(said in error for error in errors)
    assert records == "1"


def test_images_that_claim_or_ask_for_too_many_pixels(outcomes):
    file = io.BytesIO()
    Image.new("RGB", (16, 16)).save(file, "JPEG")
    sound = file.getvalue()
    forged = sound.replace(struct.pack(">BHH", 8, 16, 16), struct.pack(">BHH", 8, 60000, 60000))

    def run(row, steps):
        pipeline = f"(image := rm.image).Pipeline('x', [{steps}])"
        return f"next(iter(rm.open(path)[{row}:].batch(1).map({pipeline})))"

    *errors, records = outcomes(
        wire.frames(*(wire.example(x=wire.strings(each)) for each in (sound, forged))),
        run(1, "image.Decode(exif=True), image.CenterCrop(2, 2)"),
        run(0, "image.Decode(), image.PadTo(10**6, 10**6)"),
        run(0, "image.Decode(), image.Resize(longer_side=10**6, method='lanczos3')"),
        run(0, "image.Decode(fallback=(10**6, 10**6))"),
        "rm.verify(path, images=True).faults[0]",
        "write_report(path, path + '2').records",
    )
    assert all("over the limit of 256000000" in error for error in errors)
    assert records == "2"


def test_a_packed_row_is_no_longer_than_its_positions_can_count():
    with pytest.raises(rm.ArgumentError, match=r"length must be under 2\*\*31"):
        rm.from_arrays({"x": [[1], [2, 3]]}).pack(2**31)


def test_many_forged_headers_are_searched_in_linear_time(outcomes):
    forged = b"x" + wire.header(4_000_000) * 400_000
    assert outcomes(
        forged + bytes(4_000_000) + wire.frames(b""), "len(rm.open(path, on_error='skip'))"
    ) == ["1"]


@pytest.mark.parametrize("shape", [[2**31], [2**20, 2**20], [2**62, 2**62, 0]])
def test_a_tensor_with_a_huge_shape(outcomes, shape):
    dimensions = (wire.field(2, b"\x08" + wire.varint(size)) for size in shape)
    tensor = b"\x08\x01" + wire.field(2, *dimensions) + wire.field(5, struct.pack("<f", 1))
    content = wire.frames(wire.example(t=wire.strings(tensor)))
    error, inferred = outcomes(
        content, "rm.open(path, {'t': rm.Tensor()})[0]", "rm.open(path).schema"
    )
    assert "over the limit of 2147483648" in error
    assert inferred == "{'t': Fixed('bytes')}"


def test_deep_nesting(outcomes):
    content = wire.frames(b"\x0b" * 500_000 + b"\x0c" * 500_000)
    calls = (
        READERS[0],
        "rm.add_field(path, path + '2', {'x': 1})",
        "rm.decode_example(next(rm.read_records(path)))",
        "rm.decode_examples(list(rm.read_records(path)))",
    )
    *errors, same, listed, reported = outcomes(
        content,
        *calls,
        "rm.diff(path, path).same",
        "rm.manifest(path).records",
        "write_report(path, path + '2').records",
    )
    assert all("not an Example" in error for error in errors)
    assert (same, listed, reported) == ("True", "1", "1")


def test_a_million_distinct_keys(outcomes, tmp_path):
    rm.write(tmp_path / "wide", [dict.fromkeys(map(str, range(10**6)), 1)])
    calls = (
        "rm.open(path).schema",
        "rm.decode_example(next(rm.read_records(path)))",
        "rm.stats(path)",
        "rm.decode_examples(list(rm.read_records(path)))",
        "rm.manifest(path) and rm.open(path, infer='all').schema",
        "write_report(path, path + '2')",
    )
    *errors, row = outcomes(
        (tmp_path / "wide").read_bytes(), *calls, "rm.open(path, {'7': rm.Fixed('int64')})[0]"
    )
    assert all("more than 100000 distinct features" in error for error in errors)
    assert row == "{'7': np.int64(1)}"


def test_each_limit_has_an_option(tmp_path, monkeypatch):
    rm.write(tmp_path / "a", [{"a": bytes(99), "b": 1}])
    with pytest.raises(rm.CorruptRecordError, match="limit of 50"):
        list(rm.read_records(tmp_path / "a", max_record_bytes=50))
    with pytest.raises(rm.SchemaError, match="more than 1 distinct"):
        rm.open(tmp_path / "a", max_features=1)[0]
    monkeypatch.setenv("RECMILL_MAX_RECORD_BYTES", "50")
    with pytest.raises(rm.CorruptRecordError, match="limit of 50"):
        rm.merge(tmp_path / "a", tmp_path / "b")


def test_a_gigabyte_record_and_offsets_past_four(tmp_path):
    """The file is sparse, so that the test costs little disk."""
    image = np.zeros((1 << 15, 1 << 15), np.uint8)
    image[-1, -1] = 7
    path = tmp_path / "a"
    rm.write(path, {"id": [0], "image": image[None]}, sync=False)
    size = path.stat().st_size
    with path.open("r+b") as file:
        start, end = file.read(4096), os.pread(file.fileno(), 4096, size - 4096)
        file.truncate(0)
        for copy in range(4):
            os.pwrite(file.fileno(), start, copy * size)
            os.pwrite(file.fileno(), end, (copy + 1) * size - 4096)
        os.pwrite(file.fileno(), wire.frames(wire.example(id=wire.ints(4))), 4 * size)
    dataset = rm.open(path, {"id": rm.Fixed("int64")})
    assert (4 * size > 2**32, len(dataset), dataset[4], list(dataset[4:])) == (
        True,
        5,
        {"id": 4},
        [{"id": 4}],
    )
    found = rm.open(path, {"image": rm.Tensor("uint8", image.shape)})[3]["image"]
    assert (found.shape, found[-1, -1], found[-1].sum()) == (image.shape, 7, 7)
    path.unlink()
