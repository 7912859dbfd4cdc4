"""Reading on after damage to a compressed file."""

import gzip
import io
import itertools
import random
import zlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from wire import frames

import recmill as rm

WINDOW_BITS = {"gzip": 31, "zlib": 15}


def payload(number, size=60):
    return b"record %06d " % number + random.Random(number).randbytes(size // 2).hex().encode()


GROUPS = [[payload(10 * group + i) for i in range(10)] for group in range(8)]
RECORDS = list(itertools.chain(*GROUPS))
PLAIN = [b"".join(map(frames, group)) for group in GROUPS]


def named_member(data):
    with gzip.GzipFile("part.tfrecord", "wb", fileobj=(out := io.BytesIO()), mtime=0) as file:
        file.write(data)
    return out.getvalue()


def pieces_of(layout):
    """The compressed bytes of each group, and then the end of the stream."""
    if layout == "members":
        return [*(gzip.compress(data, mtime=0) for data in PLAIN), b""]
    if layout == "named":
        return [*map(named_member, PLAIN), b""]
    level = 0 if layout == "stored" else 6
    stream = zlib.compressobj(level, wbits=WINDOW_BITS.get(layout, 31))
    return [*(stream.compress(d) + stream.flush(zlib.Z_FULL_FLUSH) for d in PLAIN), stream.flush()]


@pytest.fixture
def repaired(tmp_path):
    def run(data):
        (tmp_path / "in").write_bytes(data)
        result = rm.repair(tmp_path / "in", tmp_path / "out", overwrite=True, sync=False)
        return list(rm.read_records(tmp_path / "out")), result.lost

    return run


LAYOUTS = ["members", "named", "gzip", "zlib", "stored"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sound_file_loses_nothing(repaired, layout):
    assert repaired(b"".join(pieces_of(layout))) == (RECORDS, [])


@example(layout="stored", group=4, place=343, size=177, kind="lose")  # runs into the next block
@example(layout="members", group=1, place=393, size=132, kind="lose")  # and through the next
@example(layout="members", group=0, place=3, size=107, kind="insert")  # claims a long header
@given(
    layout=st.sampled_from(LAYOUTS),
    group=st.integers(0, 7),
    place=st.one_of(st.integers(0, 30), st.integers(0, 10**6)),
    size=st.integers(1, 200),
    kind=st.sampled_from(["flip", "zero", "lose", "insert"]),
)
def test_damage_costs_only_its_own_block_or_member(repaired, layout, group, place, size, kind):
    pieces = pieces_of(layout)
    piece = bytearray(pieces[group])
    at = place % (len(piece) - 4)
    stop = min(at + size, len(piece) - 4)  # the marker survives
    if kind == "flip":
        piece[at] ^= size
    elif kind == "insert":
        piece[at:at] = random.Random(size).randbytes(size)
    else:
        piece[at:stop] = bytes(stop - at if kind == "zero" else 0)
    pieces[group] = bytes(piece)
    found, lost = repaired(b"".join(pieces))
    assert found == [record for record in RECORDS if record in found]
    assert set(RECORDS) - set(found) <= set(GROUPS[group])
    assert lost or found == RECORDS


@pytest.mark.parametrize("layout", ["members", "zlib"])
def test_any_cut_keeps_what_zlib_can_inflate_and_is_reported(repaired, layout):
    data = pieces_of(layout)[0] if layout == "members" else zlib.compress(PLAIN[0])
    for size in [*range(3, len(data), 23), *range(len(data) - 9, len(data))]:
        inflated = zlib.decompressobj(WINDOW_BITS.get(layout, 31)).decompress(data[:size])
        found, (lost,) = repaired(data[:size])
        assert found == GROUPS[0][: len(inflated) // len(frames(RECORDS[0]))]
        assert "cut" in lost.cause


@pytest.mark.parametrize("missing", [1, 8, 10, 300])
def test_a_member_appended_after_a_crash_is_whole(repaired, missing):
    first, second = pieces_of("members")[:2]
    found, lost = repaired(first[:-missing] + second)
    assert found[-10:] == GROUPS[1]
    assert found[:-10] == GROUPS[0][: 10 if missing < 10 else len(found) - 10]
    assert len(lost) == 1


def test_bytes_between_members_are_reported_though_no_record_is_lost(repaired):
    first, second = pieces_of("members")[:2]
    found, (lost,) = repaired(first + bytes(100_000) + second)
    assert found == GROUPS[0] + GROUPS[1]
    assert (lost.record, lost.offset) == (10, len(PLAIN[0]))
    assert f"inflates again from compressed byte {len(first) + 100_000}" in lost.cause


def test_a_wrong_checksum_is_reported_and_spares_a_record_that_spans_members(repaired):
    first = bytearray(gzip.compress(PLAIN[0][:100]))
    first[-6] ^= 1
    found, (lost,) = repaired(first + gzip.compress(PLAIN[0][100:]))
    assert found == GROUPS[0]
    assert "checksum" in lost.cause


def test_a_gzip_file_inside_a_stored_record_is_not_unpacked(repaired):
    records = [gzip.compress(PLAIN[0]), b"after"]
    assert repaired(gzip.compress(b"".join(map(frames, records)), 0)[:-10])[0] == records[:1]


@pytest.mark.timeout(60)
def test_many_false_starts_end(repaired):
    found, _ = repaired(
        gzip.compress(PLAIN[0]) + b"\x1f\x8b\x08\x00" * 3000 + named_member(PLAIN[1])
    )
    assert found == GROUPS[0] + GROUPS[1]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Five blocks of recmill's own output, with the second and fourth damaged."""
    path = tmp_path_factory.mktemp("large") / "data.gz"
    records = [payload(number, 1000) for number in range(5000)]
    rm.write(path, records, level=1)
    data = bytearray(path.read_bytes())
    for fraction in (0.3, 0.7):
        at = int(len(data) * fraction)
        data[at : at + 50] = random.Random(0).randbytes(3000)
    path.write_bytes(data)
    ends = itertools.accumulate(len(record) + 16 for record in records)
    safe = {
        record
        for record, end in zip(records, ends, strict=True)
        if {(end - len(record) - 16) >> 20, end >> 20} <= {0, 2, 4}
    }
    return path, records, safe


def test_own_output_loses_at_most_the_damaged_blocks(large, tmp_path, tf):
    path, records, safe = large
    result = rm.repair(path, tmp_path / "out", level=1)
    found = list(tf.compat.v1.io.tf_record_iterator(result.paths[0], "GZIP"))
    assert safe <= set(found) < set(records)
    assert found == sorted(set(found))
    assert len(result.lost) >= 2


def test_skipping_reads_what_repair_keeps(large, tmp_path):
    rm.repair(large[0], tmp_path / "out", compression="none")
    with pytest.warns(rm.RecmillWarning, match="skipped"):
        found = list(rm.read_records(large[0], on_error="skip"))
    assert found == list(rm.read_records(tmp_path / "out"))


@pytest.mark.filterwarnings("ignore::recmill.RecmillWarning")
def test_skipping_gives_positions_after_the_damage(tmp_path):
    members = [
        gzip.compress(b"".join(frames(rm.encode_example({"n": n})) for n in range(at, at + 50)))
        for at in (0, 50, 100)
    ]
    (tmp_path / "in").write_bytes(members[0] + members[1][:10] + b"\xff" * 30 + members[2])
    dataset, expected = rm.open(tmp_path / "in", on_error="skip"), [*range(50), *range(100, 150)]
    assert [row["n"] for row in dataset] == expected
    assert [row["n"] for row in dataset[60:70]] == expected[60:70]
    assert sorted(row["n"] for row in dataset.shuffle()) == expected
