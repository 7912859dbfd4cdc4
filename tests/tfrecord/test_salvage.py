"""Finding the sound records of a damaged plain file."""

import itertools

import pytest
from framing_oracle import sound_frames
from hypothesis import given
from hypothesis import strategies as st
from wire import frames, header

import recmill as rm
from recmill.tfrecord import streams
from recmill.tfrecord.find import find_files
from recmill.tfrecord.scan import scan

PLACES = st.integers(0, 10**6)
HARMS = st.one_of(
    st.tuples(st.just("flip"), PLACES, st.integers(1, 255)),
    st.tuples(st.sampled_from(["zero", "lose", "cut"]), PLACES, st.integers(1, 90)),
    st.tuples(st.just("insert"), PLACES, st.binary(min_size=1, max_size=40)),
    st.tuples(st.just("insert"), PLACES, st.integers(0, 300).map(header)),
    st.tuples(st.just("insert"), PLACES, st.integers(2**31, 2**64 - 1).map(header)),
)
# Few distinct sizes, so that a length often points at a boundary by chance.
PAYLOADS = st.lists(st.sampled_from([0, 4, 20, 40, 60]), min_size=1, max_size=20).map(
    lambda sizes: [bytes([65 + i]) * size for i, size in enumerate(sizes)]
)
BLOCKS = st.sampled_from([1, 30, 2 << 20])


def harmed(data, harms):
    data = bytearray(data)
    for kind, place, how in harms:
        at = place % (len(data) or 1)
        if kind == "flip" and data:
            data[at] ^= how
        elif kind == "zero":
            data[at : at + how] = bytes(len(data[at : at + how]))
        elif kind == "insert":
            data[at:at] = how
        else:
            del data[at : at + how if kind == "lose" else None]
    return bytes(data)


@pytest.fixture
def salvage(tmp_path, monkeypatch):
    def run(data, block_bytes=2 << 20):
        monkeypatch.setattr(streams, "BLOCK_BYTES", block_bytes)
        (tmp_path / "in").write_bytes(data)
        damage, found = [], []
        for chunk in scan(find_files(tmp_path / "in")[0], damage.append, compression="none"):
            found += zip(chunk.offsets.tolist(), chunk.spans.to_list(), strict=True)
        # Records and damage tile the file, and each damage counts the records before it.
        pieces = [(at, len(payload) + 16) for at, payload in found]
        pieces = sorted(pieces + [(each.offset, each.size) for each in damage])
        ends = [0, *itertools.accumulate(size for _, size in pieces)]
        assert ends == [*(at for at, _ in pieces), len(data)]
        for each in damage:
            assert each.cause
            assert each.record == sum(at < each.offset for at, _ in found)
        return found, damage

    return run


@given(payloads=PAYLOADS, harms=st.lists(HARMS, max_size=4), block_bytes=BLOCKS)
def test_exactly_the_sound_records_are_found(salvage, payloads, harms, block_bytes):
    data = harmed(b"".join(map(frames, payloads)), harms)
    expected, end = [], 0
    for at, payload in sound_frames(data):
        if at >= end:
            expected.append((at, payload))
            end = at + len(payload) + 16
    assert salvage(data, block_bytes)[0] == expected


def test_lost_bytes_that_leave_a_length_pointing_at_a_boundary_hide_no_record(salvage):
    data = frames(b"a" * 100)[:-36] + frames(b"b" * 20) + frames(b"c")
    assert [payload for _, payload in salvage(data)[0]] == [b"b" * 20, b"c"]
    assert [payload for _, payload in salvage(data[:-17])[0]] == [b"b" * 20]


@pytest.mark.parametrize("block_bytes", [1, 2 << 20])
@pytest.mark.parametrize("after", [[b"last"], []])
def test_no_flipped_byte_turns_nested_frames_into_records(salvage, block_bytes, after):
    nested = frames(b"inner") + frames(frames(b"deep"))
    data = b"".join(map(frames, [b"first", nested, *after]))
    for at in range(21, 21 + len(nested) + 16):
        found, (damage,) = salvage(harmed(data, [("flip", at, 0x41)]), block_bytes)
        assert [payload for _, payload in found] == [b"first", *after], at
        assert (damage.offset, damage.size) == (21, len(nested) + 16)


def test_a_forged_header_that_spans_records_hides_none(salvage):
    records = frames(b"a" * 9) + frames(b"b" * 9)
    found, _ = salvage(frames(b"x") + header(len(records) - 4) + records + frames(b"y"))
    assert [payload for _, payload in found] == [b"x", b"a" * 9, b"b" * 9, b"y"]


def test_damage_in_the_middle_is_not_called_a_cut(salvage):
    _, (damage,) = salvage(frames(b"x") + frames(bytes(500))[:40] + frames(b"y"))
    assert damage.cause == "a record of 500 bytes breaks off"


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("unit", "records"),
    [
        (header(4 << 20), 0),
        (header(29 * 150_000 - 16) + frames(b"x"), 1),
        ((4 << 20).to_bytes(12, "little") + frames(b"x"), 1),
    ],
    ids=["forged", "forged-to-a-boundary", "bad-length-crc"],
)
def test_forged_lengths_do_not_make_the_search_quadratic(unit, records):
    """Reading what each of these headers claims would take a terabyte of work."""
    count = (8 << 20) // len(unit)
    spans = rm._native.salvage(unit * count, 0, 0, True, 2 << 30)[0]
    assert len(spans) == count * records
