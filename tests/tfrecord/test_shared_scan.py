"""Threads that read and check their own ranges give what one thread does."""

import gc
import itertools
import os
import random
import threading
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from wire import frames

import recmill as rm
from recmill import _native
from recmill.storage.local import LOCAL
from recmill.tfrecord import shared_scan, streams
from recmill.tfrecord.find import find_files
from recmill.tfrecord.scan import scan
from recmill.threads import SharedWork, current_draw, ordered_map


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setenv("RECMILL_THREADS", "3")
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256)


def stored(path, content, most=None):
    path.write_bytes(content)
    return find_files(str(path), None, most)[0]


def scanner_of(file):
    version = os.fsencode(file.path), file.size, file.modified_ns
    return _native.RangeScanner(version, file.size, file.max_record_bytes)


def outcome(chunks, threads):
    """Each record with its place, and then any error."""
    found = []
    try:
        for chunk in ordered_map(lambda chunk: chunk, chunks, threads):
            found += zip(chunk.spans.to_list(), map(chunk.locate, range(len(chunk))), strict=True)
    except rm.CorruptRecordError as error:
        found.append((str(error), error.kind))
    return found


plain = st.one_of(st.binary(max_size=40), st.integers(0, 700).map(bytes))
payloads = st.lists(
    plain | st.lists(plain, max_size=6).map(lambda inner: frames(*inner)), min_size=8, max_size=60
)


@settings(max_examples=150, deadline=None, suppress_health_check=list(HealthCheck))
@given(payloads, st.sampled_from(["sound", "flip", "cut", "limit", "range"]), st.data())
def test_records_places_and_errors_are_those_of_one_thread(tmp_path, records, case, data):
    """Payloads that hold frames mislead the search for a range's first record."""
    content, options = bytearray(frames(*records)), {"compression": "none"}
    at = data.draw(st.integers(1, len(content) - 1))
    if case == "flip":
        content[at] ^= 1 << at % 8
    elif case == "cut":
        del content[at:]
    elif case == "range":
        start, stop = (len(frames(*records[:n])) for n in (2, len(records) - 2))
        options |= {"first": 2, "start": start, "stop": stop}
    file = stored(tmp_path / "a", content, 100 if case == "limit" else None)
    found = outcome(scan(file, **options), threads=3)
    assert found == outcome(scan(file, **options), threads=0)
    if case == "sound":
        assert [payload for payload, _ in found] == records
    elif case == "range":
        assert found == outcome(scan(file), threads=0)[2:-2]


@pytest.mark.parametrize("capacity", [256, 1 << 20])
@pytest.mark.parametrize("length", [(256 << 10) + 1, 512 << 10, (768 << 10) - 3])
def test_long_records_are_checked_piece_by_piece(tmp_path, monkeypatch, capacity, length):
    monkeypatch.setattr(streams, "BLOCK_BYTES", capacity)
    records = list(map(random.Random(0).randbytes, [length, 5, length, length, length]))
    content = frames(*records)
    file = stored(tmp_path / "a", content)
    with closing(shared_scan.SharedScan(file, 0, file.size)) as shared:
        assert [p for spans, _ in iter(shared.next_run, None) for p in spans.to_list()] == records
    for back in (1, 5, length // 2, length + 4):
        damaged = bytearray(content)
        damaged[-back] ^= 1
        file = stored(tmp_path / "a", damaged)
        found = outcome(scan(file), threads=3)
        assert found == outcome(scan(file), threads=0)
        assert found == outcome(scan(file, stop=file.size), threads=0)
        assert "record 4" in found[-1][0]


def test_ranges_are_read_outside_the_turn(tmp_path, monkeypatch):
    is_in_turn = []

    def noted(compute):
        return SharedWork(lambda: is_in_turn.append(current_draw() is not None) or compute())

    monkeypatch.setattr(shared_scan, "SharedWork", noted)
    file = stored(tmp_path / "a", frames(*[b"%20d" % n for n in range(2000)]))
    chunks = list(ordered_map(lambda chunk: chunk, scan(file)))
    assert sum(map(len, chunks)) == 2000
    assert len(is_in_turn) == len(chunks) - 1  # every guess was right
    assert sum(is_in_turn) < len(chunks) / 2


@pytest.mark.parametrize("per_draw", [1, 3])
def test_only_the_next_draws_ranges_are_read_ahead(tmp_path, monkeypatch, per_draw):
    offered, taken, leads = [], [], []
    monkeypatch.setattr(shared_scan, "SharedWork", lambda f: offered.append(1) or SharedWork(f))
    chunks = scan(stored(tmp_path / "a", frames(*[b"%20d" % n for n in range(2000)])))

    def draws():
        while drawn := list(itertools.islice(chunks, per_draw)):
            taken.extend(drawn)
            leads.append(1 + len(offered) - len(taken))
            yield drawn

    assert sum(len(chunk) for drawn in ordered_map(list, draws()) for chunk in drawn) == 2000
    assert max(leads) == per_draw + 1


@pytest.mark.parametrize("filler", [b"\x07", b"\x00", b"\x07\0\0\0"])
def test_a_header_is_found_at_any_distance(tmp_path, filler):
    file = stored(tmp_path / "a", frames((filler * 600)[:600], b"next", bytes(300)))
    scanner = scanner_of(file)
    for start in range(1, 617):
        spans, _, first, *_ = scanner.scan(start, 617, 4096, False)
        assert (first, spans.to_list()[0]) == (616, b"next")


@pytest.mark.parametrize("byte", [0, 1, 2, 3, 7, 9])
@pytest.mark.parametrize("number", [4, 7, 19])
def test_a_damaged_length_among_long_records_comes_in_its_place(
    tmp_path, monkeypatch, number, byte
):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256 << 10)
    content = bytearray(frames(*[random.Random(n).randbytes(70_000) for n in range(20)]))
    content[number * 70_016 + byte] ^= 0x82
    file = stored(tmp_path / "a", content)
    found = outcome(scan(file), threads=3)
    assert found == outcome(scan(file), threads=0)
    assert f"record {number}" in found[-1][0]


@pytest.mark.parametrize("how", ["cut", "rewritten"])
def test_a_file_may_not_change(tmp_path, how):
    path, content = tmp_path / "a", frames(bytes(20)) * 2000
    file = stored(path, content)
    chunks = ordered_map(len, scan(file))
    next(chunks)
    if how == "cut":
        os.truncate(path, 36 * 1000)
    else:
        path.write_bytes(frames(b"x" * 20) * 2000)
        os.utime(path, ns=(0, file.modified_ns + 1))
    with pytest.raises(rm.CorruptRecordError, match="changed"):
        list(chunks)


def test_an_open_file_may_be_removed_and_a_missing_one_is_named(tmp_path):
    file = stored(path := tmp_path / "a", frames(bytes(20)) * 2000)
    chunks = ordered_map(len, scan(file))
    first = next(chunks)
    path.unlink()
    assert first + sum(chunks) == 2000
    with pytest.raises(FileNotFoundError, match=str(path)):
        list(ordered_map(len, scan(file)))


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="needs Linux's /proc")
def test_leaving_early_leaves_nothing_open(tmp_path):
    (tmp_path / "a").write_bytes(frames(bytes(20)) * 2000)
    gc.collect()
    before = len(os.listdir("/proc/self/fd")), streams.count_open(), threading.active_count()
    chunks = ordered_map(len, scan(LOCAL.stat(str(tmp_path / "a"))))
    next(chunks)
    chunks.close()
    after = len(os.listdir("/proc/self/fd")), streams.count_open(), threading.active_count()
    assert after == before


def test_shared_work_runs_side_by_side_and_its_error_comes_in_its_place():
    both = threading.Barrier(2, timeout=20)

    def items():
        works = [SharedWork(both.wait), SharedWork(both.wait), SharedWork(lambda: 1 // 0)]
        yield "first"
        yield sorted(work.result() for work in works[:2])
        yield works[2].result()

    results = ordered_map(lambda item: item, items(), threads=2)
    assert [next(results), next(results)] == ["first", [0, 1]]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_shared_work_begins_during_the_draw_that_offers_it():
    begun = threading.Event()

    def items():
        work = SharedWork(begun.set)
        yield begun.wait(20)
        work.result()

    assert list(ordered_map(bool, items(), threads=2)) == [True]
