"""Reading several compressed files at once."""

import os
import threading
import time

import numpy as np
import pytest

import recmill as rm
from recmill._native import Spans
from recmill.tfrecord import chain, streams
from recmill.tfrecord.chain import FileScan, chain_scans
from recmill.tfrecord.deflate import ahead, sound
from recmill.tfrecord.records import Records

PAYLOAD = bytes(1 << 20)


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    monkeypatch.setenv("RECMILL_THREADS", "3")


class Files:
    """Files of chunks of 1 MiB, which note how they are read."""

    def __init__(self, lengths, is_slow=True, on_chunk=lambda file, chunk: None):
        self.made, self.open, self.threads = [], set(), set()
        self._on_chunk = on_chunk
        scans = (FileScan(self._read(*file), is_slow) for file in enumerate(lengths))
        self.chain = chain_scans(scans, len(lengths))

    def _read(self, file, length):
        self.open.add(file)
        try:
            for chunk in range(length):
                self._on_chunk(file, chunk)
                self.made.append((file, chunk))
                self.threads.add(threading.current_thread())
                yield Records(Spans.from_objects([PAYLOAD]), lambda _, at=(file, chunk): at)
        finally:
            self.open.remove(file)


def places(lengths):
    return [(file, chunk) for file, length in enumerate(lengths) for chunk in range(length)]


@pytest.mark.parametrize("lengths", [[], [5], [1, 1, 1, 0, 1], [3, 0, 40, 1, 0], [100] * 9])
def test_the_order_holds_and_memory_is_bounded(lengths):
    files, found = Files(lengths), []
    for records in files.chain:
        found.append(records.locate(0))
        assert len(files.made) - len(found) <= 64 + 3
    assert (found, files.open) == (places(lengths), set())


def test_files_are_read_at_the_same_time():
    together = threading.Barrier(3, timeout=20)
    files = Files(
        [3, 1, 1], on_chunk=lambda *at: at in [(0, 2), (1, 0), (2, 0)] and together.wait()
    )
    assert len(list(files.chain)) == 5


@pytest.mark.parametrize(("length", "most_ahead"), [(40, 2), (3, 7)])
def test_more_files_are_read_ahead_if_they_fit_whole(monkeypatch, length, most_ahead):
    monkeypatch.setenv("RECMILL_THREADS", "16")
    due, begun = 3, threading.Event()
    files = Files([length] * 14, on_chunk=lambda *at: at == (due + most_ahead, 0) and begun.set())
    places_read = (records.locate(0) for records in files.chain)
    assert (due + 1, 0) in places_read
    assert begun.wait(20)
    files.chain.close()  # while threads wait for permission to begin a file
    assert max(file for file, _ in files.made) <= due + 1 + most_ahead
    assert files.open == set()


@pytest.mark.parametrize("lengths", [[3, 3, 3, 3] + [30] * 8, [30, 1, 30, 1] + [30] * 8])
def test_files_of_another_size_than_expected_keep_to_the_memory(monkeypatch, lengths):
    monkeypatch.setenv("RECMILL_THREADS", "16")
    files, most = Files(lengths, on_chunk=lambda file, _: time.sleep(0.003 * (file > 3))), 0
    for found, _ in enumerate(files.chain, 1):
        time.sleep(0.001)
        most = max(most, len(files.made) - found)
    assert 8 < most <= 64


@pytest.mark.parametrize(
    ("chains", "lengths", "most"), [(2, [30] * 4, 64), (5, [30] * 4, 64), (4, [3] * 40, 20)]
)
def test_several_chains_share_the_memory(monkeypatch, chains, lengths, most):
    monkeypatch.setenv("RECMILL_THREADS", "16")
    mixed, found = [Files(lengths) for _ in range(chains)], 0
    for step in zip(*(files.chain for files in mixed), strict=True):
        time.sleep(0.001)
        found += len(step)
        assert sum(len(files.made) for files in mixed) - found <= (most if found > 60 else 64)
    assert found == chains * 120


def test_a_slow_file_is_handed_over_soon_after_it_is_due():
    files = Files([3, 20], on_chunk=lambda file, _: time.sleep(0.1 * file))
    assert (1, 0) in (records.locate(0) for records in files.chain)
    files.chain.close()
    assert (1, 19) not in files.made


def test_a_file_that_waits_its_turn_starts_no_threads_for_its_blocks(monkeypatch):
    monkeypatch.setattr(streams, "count_open", lambda: 1)
    with ahead.reading_ahead():
        assert sound._spare_threads(1 << 30) == 0
    assert sound._spare_threads(1 << 30) == 3


@pytest.mark.parametrize("failing", [(0, 0), (0, 3), (1, 0), (2, 2), (2, 29)])
def test_an_error_comes_in_its_place(failing):
    def fail(*at):
        if at in [failing, (3, 0)]:
            raise ValueError(at)

    files, found = Files(lengths := [4, 2, 30, 5], on_chunk=fail), []
    with pytest.raises(ValueError, match=str(failing)):
        found.extend(records.locate(0) for records in files.chain)
    assert (found, files.open) == ([at for at in places(lengths) if at < failing], set())


@pytest.mark.parametrize("count", [1, 3, 40])
def test_closing_early_leaves_nothing_behind(count):
    files = Files([30] * 6)
    for _ in range(count):
        next(files.chain)
    files.chain.close()
    assert (files.open, chain._chains) == (set(), set())
    assert [thread for thread in files.threads if thread.is_alive()] == [threading.current_thread()]
    assert count > 1 or files.made == [(0, 0)]


def test_a_file_gets_a_thread_for_inflating_only_once_it_is_waited_for():
    def inflate():
        yield from (threading.current_thread() for _ in range(4))

    blocks = ahead.inflate_ahead(inflate())
    with ahead.reading_ahead():
        assert [next(blocks), next(blocks)] == [threading.current_thread()] * 2
    assert [thread is threading.current_thread() for thread in blocks] == [False, False]


def test_closing_a_file_that_was_read_ahead_closes_its_inflater():
    inflater = (bytes(1) for _ in range(4))
    blocks = ahead.inflate_ahead(inflater)
    with ahead.reading_ahead():
        next(blocks)
    blocks.close()
    assert list(inflater) == []


def test_plain_files_are_read_in_turn():
    files = Files([4] * 3, is_slow=False)
    assert len(list(files.chain)) == 12
    assert files.threads == {threading.current_thread()}


def test_damage_in_a_later_file_follows_the_records_before_it(tmp_path):
    x = np.random.default_rng(0).integers(9, size=(800, 10_000), dtype=np.uint8)
    records = [row.tobytes() for row in x]
    paths = rm.write(tmp_path / "x.gz", records, shards=4, level=1, sync=False).paths
    assert list(rm.read_records(paths)) == records
    os.truncate(paths[2], os.path.getsize(paths[2]) // 2)
    found = []
    with pytest.raises(rm.CorruptRecordError, match="is cut") as caught:
        found.extend(rm.read_records(paths))
    assert caught.value.path == paths[2]
    assert found == records[: 400 + caught.value.record]
    assert caught.value.record > 50


@pytest.mark.parametrize(("streams_in_turn", "most_ahead"), [(2, 40), (4, 0)])
def test_what_other_streams_hold_comes_off_the_memory(streams_in_turn, most_ahead):
    others = [ahead.inflate_ahead(bytes(1) for _ in range(9)) for _ in range(streams_in_turn)]
    assert all(map(next, others))
    files, most = Files([30] * 5), 0
    for found, _ in enumerate(files.chain, 1):
        time.sleep(0.001)
        most = max(most, len(files.made) - found)
    assert most_ahead // 4 <= most <= most_ahead
    for blocks in others:
        blocks.close()
    assert ahead.count_in_turn() == 0


def test_small_files_are_read_ahead_in_little_memory_on_many_threads(monkeypatch):
    monkeypatch.setenv("RECMILL_THREADS", "16")
    monkeypatch.setattr(chain, "_AHEAD_BYTES", 16 << 20)
    begun = threading.Event()
    files = Files([3, 3] + [1] * 30, on_chunk=lambda *at: at == (21, 0) and begun.set())
    assert (20, 0) in (records.locate(0) for records in files.chain)
    assert begun.wait(20)
    files.chain.close()
