"""recmill's own inflater, against zlib."""

import functools
import gzip
import struct
import threading
import zlib

import numpy as np
import pytest
from deflating import deflate, outcome, store, text
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill import _native
from recmill.tfrecord import streams
from recmill.tfrecord.deflate import inflate, sound
from recmill.tfrecord.deflate.wrappers import FLUSH_MARKER, GZIP, RAW, ZLIB

MIB = 1 << 20


def member(data, flags=0, fields=b""):
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6) + fields
    header += struct.pack("<I", zlib.crc32(header))[: flags & 2]
    return header + deflate([data], -15) + struct.pack("<II", zlib.crc32(data), len(data))


@pytest.fixture
def stored(tmp_path):
    return functools.partial(store, tmp_path)


def by_kernel(file, wrapper=GZIP):
    return b"".join(sound.inflate_sound(file, wrapper, None))


@given(
    st.lists(st.binary(max_size=40), min_size=1, max_size=8).flatmap(
        lambda words: st.lists(st.sampled_from(words), max_size=200)
    ),
    st.integers(0, 9),
    st.integers(0, 4),
    st.sampled_from([zlib.Z_NO_FLUSH, zlib.Z_SYNC_FLUSH, zlib.Z_PARTIAL_FLUSH]),
    st.integers(1, 100),
)
def test_any_blocks_in_any_pieces_give_their_bytes_and_true_matches(
    parts, level, strategy, flush, step
):
    data, inflater, found = deflate(parts, -15, level, strategy, flush), _native.Inflater(True), b""
    for at in range(0, len(data), step):
        unused, inflated = (data + b"next")[at : at + step], bytes(300)
        while len(inflated) >= 300:
            (inflated, matches), used = inflater.inflate(unused, 300)
            start, found, unused = len(found), found + inflated, unused[used:]
            listed = b"" if matches is None else matches.tobytes()
            for place, size, distance in struct.iter_unpack("<iHH", listed):
                assert found[start + place :][:size] == found[start + place - distance :][:size]
        assert unused == b"next"[: max(at + step - len(data), 0)]
    assert (found, inflater.has_ended) == (b"".join(parts), True)


@pytest.mark.parametrize(("bit", "expected"), [("0", bytes(4)), ("1", bytes(1))])
def test_the_unused_half_of_a_lone_distance_code_is_damage(bit, expected):
    header = "1 01 10000 00000 0111 000 000 100" + " 000" * 12 + " 010 000 010"
    lengths = "10 0 1111111 0 0101011 11 11 10"  # of a zero, the end, length 3 and distance 1
    bits = f"{header} {lengths} 0 11 {bit} 10".replace(" ", "")
    inflater = _native.Inflater(False)
    (inflated, _), _ = inflater.inflate(int(bits[::-1], 2).to_bytes(20, "little"), 100)
    assert inflated == expected
    assert (inflater.has_ended, inflater.is_damaged) == (bit == "0", bit == "1")


@pytest.mark.parametrize("wrapper", [GZIP, ZLIB, RAW], ids=lambda wrapper: wrapper.name)
def test_several_members_of_every_block_type(stored, wrapper):
    kinds = [(0, 0), (6, zlib.Z_FIXED), (6, 0), (6, zlib.Z_HUFFMAN_ONLY), (6, zlib.Z_RLE)]
    parts = [text(300_000, seed) for seed in range(len(kinds))]
    members = [deflate([p], wrapper.window_bits, *k) for p, k in zip(parts, kinds, strict=True)]
    empty = deflate([], wrapper.window_bits)
    assert by_kernel(stored(empty.join(members)), wrapper) == b"".join(parts)


@pytest.mark.parametrize("step", [1, 3, 1000])
def test_headers_and_trailers_may_lie_across_reads(stored, monkeypatch, step):
    monkeypatch.setattr(sound, "COMPRESSED_BLOCK_BYTES", step)
    extras = {0: b"", 2: b"", 4: b"\3\0a\0c", 8: b"name\0", 30: b"\1\0\0name\0comment\0"}
    data = b"".join(member(b"abc" * flags, flags, fields) for flags, fields in extras.items())
    assert by_kernel(stored(data)) == gzip.decompress(data) == b"abc" * sum(extras)


def test_a_header_of_any_length_is_read(stored):
    file = stored(member(b"a") + member(b"b", 8, b"n" * 300_000 + b"\0"))
    assert outcome(inflate._inflate(file, GZIP, None)) == (b"ab", None)


@pytest.mark.parametrize("wrapper", [GZIP, ZLIB], ids=lambda wrapper: wrapper.name)
def test_every_cut_and_flip_is_reported_as_zlib_reports_it(stored, wrapper):
    data = member(text(200), 10, b"n\0") if wrapper is GZIP else deflate([text(200)], 15)
    data *= 2
    flips = (
        data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :] for at in range(len(data))
    )
    errors = set()
    for damaged in [*flips, *(data[:at] for at in range(len(data))), data + b"\0"]:
        file = stored(damaged)
        expected = outcome(inflate._inflate_with_zlib(file, wrapper))
        assert outcome(inflate._inflate(file, wrapper, None)) == expected
        errors.add(expected[1])
    assert len(errors) > 6


@pytest.fixture
def alone(monkeypatch):
    """Whether each stretch that was tried on a thread inflated there."""
    monkeypatch.setenv("RECMILL_THREADS", "4")
    monkeypatch.setattr(streams, "count_open", lambda: 1)
    tries, real = [], _native.inflate_alone

    def spy(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        tries.append((piece := real(*arguments)) is not None)
        return piece

    monkeypatch.setattr(_native, "inflate_alone", spy)
    return tries


@pytest.mark.parametrize("name", ["a.gz", "a.zlib"])
@pytest.mark.parametrize("level", [None, 1])
def test_recmills_own_blocks_inflate_in_parallel(tmp_path, alone, name, level):
    records = [text(100_000, seed) for seed in range(7)] * 9
    rm.write(tmp_path / name, records, level=level, sync=False)
    assert list(rm.read_records(tmp_path / name)) == records
    assert sum(alone) >= 4
    assert alone.count(False) <= 1


@pytest.mark.parametrize("case", ["linked", "markers in data", "longer", "two members"])
def test_blocks_that_only_look_independent(stored, alone, case):
    noise = np.random.default_rng(0).bytes(3000)
    block = (noise + FLUSH_MARKER + deflate([noise], -15, flush=zlib.Z_FULL_FLUSH)[:-2]) * 200
    parts = [block[:MIB] if case == "markers in data" else text(MIB)] * 4
    parts[2] *= 2 if case == "longer" else 1
    flush = zlib.Z_SYNC_FLUSH if case == "linked" else zlib.Z_FULL_FLUSH
    data = deflate(parts, level=0 if case == "markers in data" else 1, flush=flush)
    repeats = 2 if case == "two members" else 1
    assert by_kernel(stored(data * repeats)) == b"".join(parts) * repeats
    assert 0 < len(alone) < 40


@pytest.mark.parametrize("where", [0.5, 0.9, 1])
def test_damage_in_a_parallel_block_comes_in_its_place(stored, alone, where):
    data = bytearray(deflate([text(MIB)] * 5, level=1, flush=zlib.Z_FULL_FLUSH))
    data[int(where * len(data)) - 6] ^= 0x55
    for file in map(stored, [data, data[: int(where * len(data)) - 7]]):
        expected = outcome(inflate._inflate_with_zlib(file, GZIP))
        assert expected[1]
        assert outcome(inflate._inflate(file, GZIP, None)) == expected
    assert alone


def test_a_last_record_that_ends_as_it_starts_is_whole(tmp_path, monkeypatch):
    """A piece ends one byte into it, and after the next piece comes an empty one."""
    framed = (_native.Spans.from_objects([b"%d" % n]).frames().tobytes() for n in range(10_000))
    frame = next(each for each in framed if each[0] == each[-1])
    deflater = zlib.compressobj(0, zlib.DEFLATED, 31)
    data = deflater.compress(frame * 2) + deflater.flush(zlib.Z_SYNC_FLUSH) + deflater.flush()
    (tmp_path / "a").write_bytes(data)
    for step in range(1, len(data)):
        monkeypatch.setattr(sound, "COMPRESSED_BLOCK_BYTES", step)
        assert list(rm.read_records(tmp_path / "a")) == [frame[12:-4]] * 2


@pytest.mark.parametrize(("blocks", "is_shared"), [(8, False), (20, True)])
def test_among_several_files_only_a_long_read_gets_threads(
    tmp_path, alone, monkeypatch, blocks, is_shared
):
    monkeypatch.setattr(streams, "count_open", lambda: 2)
    records = [text(MIB)] * blocks
    rm.write(tmp_path / "a.gz", records, level=1, sync=False)
    assert list(rm.read_records(tmp_path / "a.gz")) == records
    assert any(alone) == is_shared
