"""Inflating another writer's stream on several threads, against zlib."""

import gzip
import threading
import zlib
from contextlib import closing

import numpy as np
import pytest
from deflating import deflate, outcome, store, text
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill import _native
from recmill.tfrecord import streams
from recmill.tfrecord.deflate import ahead, inflate, sound
from recmill.tfrecord.deflate.matches import MatchLog
from recmill.tfrecord.deflate.members import Members
from recmill.tfrecord.deflate.wrappers import GZIP, RAW, ZLIB

TEXT = text(6 << 20)  # which deflates to a third
NOISE = np.random.default_rng(0).bytes(3 << 20)


def inflate_all(inflater, data, wanted, blocks=None):
    found, inflated = b"", bytes(wanted)
    while len(inflated) >= wanted:
        (inflated, _), used = inflater.inflate(data, wanted, blocks)
        found, data = found + inflated, data[used:]
    return found


@pytest.fixture
def guesses(monkeypatch):
    """Whether a thread found blocks in each stretch that it tried."""
    monkeypatch.setenv("RECMILL_THREADS", "4")
    monkeypatch.setattr(sound, "_MOST_GUESSED_BYTES", 150_000)
    monkeypatch.setattr(ahead, "_in_turn", set())
    found, decode_ahead = [], _native.decode_ahead

    def spy(data):
        assert threading.current_thread() is not threading.main_thread()
        found.append((blocks := decode_ahead(data)) is not None)
        return blocks

    monkeypatch.setattr(_native, "decode_ahead", spy)
    return found


@given(st.integers(1, 9), st.integers(0, 3), st.integers(300, 4000), st.integers(1, 9000))
def test_any_stretches_and_pieces_give_the_same_bytes(level, strategy, step, wanted):
    plain = TEXT[:9000] + NOISE[:700] + bytes(3000) + TEXT[:6000]
    data, inflater, found = (
        deflate([plain], -15, level, strategy, memory=1),
        _native.Inflater(False),
        b"",
    )
    for at in range(0, len(data), step):
        stretch = data[at : at + step]
        found += inflate_all(inflater, stretch, wanted, _native.decode_ahead(stretch))
    assert (found, inflater.has_ended) == (plain, True)


def test_decoded_blocks_are_not_decoded_again():
    data, inflater = deflate([TEXT[:1_000_000]], -15), _native.Inflater(False)
    start, rest = data[:50_001], data[50_001:]
    hollow = rest[:80_000] + bytes(len(rest) - 160_000) + rest[-80_000:]
    found = inflate_all(inflater, start, 1 << 20)
    found += inflate_all(inflater, hollow, 1 << 20, _native.decode_ahead(rest))
    assert found == TEXT[:1_000_000]


def test_a_decoded_match_may_not_reach_before_the_stream():
    deflater = zlib.compressobj(6, zlib.DEFLATED, -15, zdict=TEXT[:9000])
    data = deflater.compress(TEXT[:99_000]) + deflater.flush(zlib.Z_SYNC_FLUSH) + deflater.flush()
    inflater, blocks = _native.Inflater(False), _native.decode_ahead(data)
    assert blocks
    assert TEXT.startswith(inflate_all(inflater, data, 1000, blocks))
    assert inflater.is_damaged


@pytest.mark.parametrize("wrapper", [GZIP, ZLIB, RAW], ids=lambda wrapper: wrapper.name)
def test_a_long_stream_is_shared_out(tmp_path, guesses, wrapper):
    file = store(tmp_path, deflate([TEXT], wrapper.window_bits))
    assert b"".join(sound.inflate_sound(file, wrapper, None)) == TEXT
    assert sum(guesses) >= 8
    assert guesses.count(False) <= 1


def test_tensorflows_file_is_shared_out(tf, tmp_path, guesses):
    records = [TEXT[at : at + 999] for at in range(0, len(TEXT), 999)]
    with tf.io.TFRecordWriter(str(tmp_path / "a"), "GZIP") as writer:
        for record in records:
            writer.write(record)
    assert list(rm.read_records(tmp_path / "a")) == records
    assert sum(guesses) >= 6


@pytest.mark.parametrize("case", ["deflate in stored blocks", "members", "zeros", "fixed"])
def test_guesses_that_are_wrong_or_fail_change_nothing(tmp_path, guesses, case):
    data = {
        "deflate in stored blocks": lambda: deflate([deflate([TEXT], -15) * 2], level=0),
        "members": lambda: b"".join(
            deflate([TEXT[:size]]) for size in (3 << 20, 0, 9, 1 << 20) * 2
        ),
        "zeros": lambda: deflate([NOISE[: 2 << 20] + bytes(40 << 20) + TEXT]),
        "fixed": lambda: deflate([TEXT], strategy=zlib.Z_FIXED),
    }[case]()
    assert b"".join(sound.inflate_sound(store(tmp_path, data), GZIP, None)) == gzip.decompress(data)
    assert guesses


def test_it_seldom_guesses_where_nothing_is_found(tmp_path, guesses):
    file = store(tmp_path, deflate([NOISE * 3], level=0))
    assert b"".join(sound.inflate_sound(file, GZIP, None)) == NOISE * 3
    assert 0 < len(guesses) < 20


def test_it_guesses_again_after_data_that_did_not_compress(tmp_path, guesses):
    file = store(tmp_path, deflate([NOISE * 4 + TEXT * 2]))
    assert b"".join(sound.inflate_sound(file, GZIP, None)) == NOISE * 4 + TEXT * 2
    assert 8 <= guesses.count(False) < 30  # of some 70 stretches of noise
    assert sum(guesses) >= 10


def test_it_guesses_only_while_no_other_file_is_read(tmp_path, guesses):
    file = store(tmp_path, deflate([TEXT * 4], level=1))
    blocks, found = sound.inflate_sound(file, GZIP, None), []
    while not guesses:
        found.append(next(blocks))
    others = [ahead.inflate_ahead(bytes(1) for _ in range(9)) for _ in range(2)]
    assert all(map(next, others))
    before = len(guesses)
    while sum(map(len, found)) < 2.5 * len(TEXT):
        found.append(next(blocks))
    assert len(guesses) <= before + 5  # those that had been drawn
    for other in others:
        other.close()
    assert b"".join([*found, *blocks]) == TEXT * 4
    assert len(guesses) > before + 15


@pytest.mark.parametrize("where", [0.6, 0.83, 1])
def test_damage_comes_in_its_place(tmp_path, guesses, where):
    data = bytearray(deflate([TEXT]))
    data[int(where * len(data)) - 6] ^= 0x55
    for damaged in data, data[: int(where * len(data)) - 7]:
        file = store(tmp_path, damaged)
        expected = outcome(inflate._inflate_with_zlib(file, GZIP))
        assert expected[1]
        assert outcome(inflate._inflate(file, GZIP, None)) == expected
    assert guesses


@pytest.mark.parametrize("reason", ["one thread", "matches", "before its turn", "a mix", "a crowd"])
def test_it_does_not_guess_where_that_would_only_add_work(tmp_path, guesses, monkeypatch, reason):
    monkeypatch.setenv("RECMILL_THREADS", "1" if reason == "one thread" else "4")
    monkeypatch.setattr(ahead._reader, "is_ahead", reason == "before its turn")
    monkeypatch.setattr(ahead, "_in_turn", {1, 2} if reason == "a mix" else set())
    monkeypatch.setattr(streams, "are_many_open", lambda: reason == "a crowd")
    log = MatchLog(0) if reason == "matches" else None
    assert b"".join(sound.inflate_sound(store(tmp_path, deflate([TEXT])), GZIP, log)) == TEXT
    assert not guesses


def test_inferring_a_schema_inflates_little_more_than_its_sample(tmp_path, guesses, monkeypatch):
    rm.write(tmp_path / "plain", {"text": [TEXT[at : at + 999] for at in range(0, len(TEXT), 333)]})
    file = store(tmp_path, deflate([(tmp_path / "plain").read_bytes()]))
    sizes, note = [], Members._note
    monkeypatch.setattr(Members, "_note", lambda *each: sizes.append(len(each[1])) or note(*each))
    assert list(rm.open(file.path).schema) == ["text"]
    assert 2 << 20 < sum(sizes) < 6 << 20
    assert not guesses


def test_closing_early_leaves_no_thread(tmp_path, guesses):
    before = set(threading.enumerate())
    with closing(sound.inflate_sound(store(tmp_path, deflate([TEXT])), GZIP, None)) as blocks:
        assert any(guesses for _ in blocks)
    assert set(threading.enumerate()) <= before
