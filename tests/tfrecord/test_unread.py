"""A loader that leaves long records to its threads gives what one thread does."""

import gc
import gzip
import os
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from wire import frames

import recmill as rm
from recmill.tfrecord import streams, unread
from recmill.tfrecord.find import find_files
from recmill.threads import current_draw, ordered_map


@pytest.fixture(autouse=True, scope="module")
def page_cache(tmp_path_factory):
    (path := tmp_path_factory.mktemp("probe") / "a").write_bytes(b"a")
    with open(path, "rb") as file:
        try:
            os.preadv(file.fileno(), [bytearray(1)], 0, os.RWF_NOWAIT)
        except (AttributeError, OSError, NotImplementedError):
            pytest.skip("this file system cannot say what is cached")


@pytest.fixture(autouse=True)
def reads(monkeypatch):
    """Makes records of 40 bytes long ones. For each read of some, whether it held others up."""
    monkeypatch.setenv("RECMILL_THREADS", "3")
    monkeypatch.setattr(streams, "BLOCK_BYTES", 256)
    monkeypatch.setattr(unread, "_LONG_BYTES", 40)
    monkeypatch.setattr(unread, "_open_runs", set())
    monkeypatch.setattr(unread, "_HEADERS_AT_ONCE", 7)
    monkeypatch.setattr(unread, "_MOST_BYTES_AT_ONCE", 300)
    read, in_turn = unread.UnreadRecords.read, []
    monkeypatch.setattr(
        unread.UnreadRecords, "read", lambda *given: in_turn.append(current_draw()) or read(*given)
    )
    return in_turn


def numbered(count, size=50):
    return [b"%*d" % (size, number) for number in range(count)]


def outcome(loader):
    """The batches, and then any error."""
    found = []
    try:
        found.extend(batch["record"].tolist() for batch in loader)
    except rm.CorruptRecordError as error:
        found.append((str(error), error.kind))
    return found


def kinds(file):
    return [
        (type(run).__name__, len(run))
        for run in ordered_map(lambda run: run, unread.scan_unread(file))
    ]


plain = st.integers(10, 400).map(lambda size: random.Random(size).randbytes(size))
payloads = st.lists(
    plain | st.lists(st.binary(max_size=9), max_size=4).map(lambda inner: frames(*inner)),
    min_size=8,
    max_size=40,
)
faults = st.lists(st.tuples(st.sampled_from(["flip", "cut", "tear"]), st.floats(0, 1)), max_size=2)


LOADERS = {
    "keep": lambda a, b, gz, size: rm.open(a, raw=True).batch(size),
    "drop": lambda a, b, gz, size: rm.open(a, raw=True).batch(size, drop_remainder=True),
    "two files": lambda a, b, gz, size: rm.open([b, a], raw=True).batch(size),
    "rank": lambda a, b, gz, size: rm.open([a, gz], raw=True).batch(2 * size).shard(1, 2),
    "mix": lambda a, b, gz, size: rm.mix([rm.open(p, raw=True) for p in (b, a)], [2, size]),
    "mix of 3 steps": lambda a, b, gz, size: rm.mix(
        [rm.open(p, raw=True) for p in (b, a)], [2, size], until=3
    ),
}


@settings(max_examples=400, deadline=None, suppress_health_check=list(HealthCheck))
@given(payloads, faults, st.integers(1, 9), st.sampled_from(list(LOADERS)))
def test_batches_errors_and_positions_are_those_of_one_thread(tmp_path, records, faults, size, how):
    content = bytearray(frames(bytes(300), *records))
    for fault, share in faults:
        at = 12 + int(share * (len(content) - 13))
        if fault == "flip":
            content[at] ^= 1 << at % 8
        else:
            del content[at + 1 : None if fault == "cut" else at + 4]
    (tmp_path / "a").write_bytes(content)
    (tmp_path / "b").write_bytes(frames(*numbered(13)))
    (tmp_path / "c.gz").write_bytes(gzip.compress(frames(*numbered(5))))

    def run(ahead):
        loaders = []

        def batches():  # a mix may meet the damage as it is made
            paths = (tmp_path / name for name in ["a", "b", "c.gz"])
            loaders.append(LOADERS[how](*paths, size).prefetch(ahead))
            yield from loaders[0]

        return outcome(batches()), [loader.epoch for loader in loaders]

    found, epochs = run(4)
    assert (found, epochs) == run(0)
    if not faults and how == "keep":
        assert [record for batch in found for record in batch] == [bytes(300), *records]


def flipped(records, number):
    content = bytearray(frames(*records))
    content[len(frames(*records[:number])) + 20] ^= 1
    return content


def test_a_mix_names_damage_in_the_step_that_it_cannot_fill(tmp_path, reads):
    (tmp_path / "a").write_bytes(flipped(numbered(20), 10))
    (tmp_path / "a.idx").write_text("".join(f"{66 * n} 66\n" for n in range(20)))
    (tmp_path / "b").write_bytes(frames(*numbered(10)))
    *batches, (error, _) = outcome(rm.mix([rm.open(tmp_path / n, raw=True) for n in "ab"], [1, 1]))
    assert len(batches) == 10
    assert "record 10" in error
    assert reads


def test_few_files_are_kept_open_for_a_batch_of_many(tmp_path):
    for number in range(150):
        (tmp_path / f"{number:03}").write_bytes(frames(*numbered(1, 300)))
    gc.collect()
    source, before = rm.open(tmp_path, raw=True)._source, len(os.listdir("/proc/self/fd"))
    held = list(ordered_map(lambda rows: rows, source.stream_unread(0)))
    assert 0 < len(os.listdir("/proc/self/fd")) - before <= unread._MOST_OPEN
    assert sum(len(rows.decode()["record"]) for rows in held) == 150


def test_long_records_are_read_outside_the_turn(tmp_path, reads):
    (tmp_path / "a").write_bytes(frames(*(records := numbered(100))))
    found = outcome(rm.open(tmp_path / "a", raw=True).batch(3))
    assert [record for batch in found for record in batch] == records
    assert len(reads) >= 100 / 7
    assert set(reads) == {None}


def test_damage_is_found_in_the_rows_that_are_dropped(tmp_path):
    (tmp_path / "a").write_bytes(flipped(numbered(22), 21))
    loader = rm.open(tmp_path / "a", raw=True).batch(10, drop_remainder=True)
    *batches, (error, _) = outcome(loader)
    assert (len(batches), loader.epoch) == (2, 0)
    assert "record 21" in error


def test_plain_and_compressed_files_may_alternate(tmp_path, reads):
    columns = {"n": np.arange(120), "x": np.random.default_rng(0).random((120, 20), np.float32)}
    for at, name in enumerate(["a", "b", "c.gz", "d"]):
        rm.write(tmp_path / name, {k: v[30 * at : 30 * at + 30] for k, v in columns.items()})
    batches = list(rm.open(tmp_path).batch(11))
    for name, column in columns.items():
        assert np.array_equal(np.concatenate([batch[name] for batch in batches]), column)
    assert reads


def test_a_wrong_value_is_named_by_its_record(tmp_path, reads):
    rows = [{"x": np.zeros(19 if number == 33 else 20, np.float32)} for number in range(50)]
    (tmp_path / "a").write_bytes(frames(*map(rm.encode_example, rows)))
    found = []
    with pytest.raises(rm.SchemaError) as info:
        found.extend(rm.open(tmp_path / "a", {"x": rm.Fixed("float32", (20,))}).batch(4))
    offset = len(frames(*map(rm.encode_example, rows[:33])))
    assert (len(found), info.value.record, info.value.offset) == (8, 33, offset)
    assert reads


def test_short_records_end_the_skimming(tmp_path):
    (tmp_path / "a").write_bytes(frames(*numbered(14), *numbered(7, 2), *numbered(14)))
    found = kinds(find_files(str(tmp_path / "a"), None, None)[0])
    assert found[:2] == [("UnreadRecords", 7)] * 2
    assert {kind for kind, _ in found[2:]} == {"Chunk"}
    assert sum(count for _, count in found) == 35


def test_a_file_that_is_not_cached_is_read_in_order(tmp_path):
    with open(tmp_path / "a", "wb") as out:
        out.write(frames(bytes(4 << 20)) * 8)
        out.flush()
        os.fsync(out.fileno())
        os.posix_fadvise(out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    (file,) = find_files(str(tmp_path / "a"), None, None)
    assert kinds(file)[-1] == ("Chunk", 1)
    assert kinds(file) == [("UnreadRecords", 7), ("UnreadRecords", 1)]


def test_a_record_over_the_limit_is_refused(tmp_path):
    (tmp_path / "a").write_bytes(frames(*numbered(9), bytes(101), b""))
    *batches, (error, _) = outcome(rm.open(tmp_path / "a", raw=True, max_record_bytes=100).batch(3))
    assert len(batches) == 3
    assert "record 9" in error
    assert "over the limit of 100" in error


def test_any_rows_of_a_run_can_be_read(tmp_path):
    (tmp_path / "a").write_bytes(frames(*(records := numbered(20))))
    (file,) = find_files(str(tmp_path / "a"), None, None)
    _, run, _ = ordered_map(lambda run: run, unread.scan_unread(file))
    for rows in ([], [6], [5, 1, 1, 3], [2, 3]):
        found = run.read(np.array(rows, np.int64))
        assert found.spans.to_list() == [records[7 + row] for row in rows]
        assert [found.locate(n).record for n in range(len(rows))] == [7 + row for row in rows]


@pytest.mark.parametrize("how", ["cut", "rewritten", "disguised"])
def test_a_file_may_not_change_before_its_records_are_read(tmp_path, how):
    (path := tmp_path / "a").write_bytes(frames(*numbered(20)))
    (file,) = find_files(str(path), None, None)
    run, *_ = ordered_map(lambda run: run, unread.scan_unread(file))
    if how == "cut":
        os.truncate(path, 66 * 3)
    else:
        path.write_bytes(frames(*(numbered(40, 17) if how == "disguised" else [b"x" * 50] * 20)))
        os.utime(path, ns=(0, file.modified_ns + (how == "rewritten")))
    with pytest.raises(rm.CorruptRecordError, match="changed"):
        run.read(np.arange(7))


def test_an_open_file_may_be_removed(tmp_path):
    (path := tmp_path / "a").write_bytes(frames(*numbered(3000), *numbered(3000, 4)))
    batches = iter(rm.open(path, raw=True).batch(2))
    next(batches)
    path.unlink()
    assert sum(1 for _ in batches) == 2999


def test_leaving_early_leaves_nothing_open(tmp_path):
    (tmp_path / "a").write_bytes(frames(*numbered(3000)))
    loader = rm.open(tmp_path / "a", raw=True).batch(2)
    gc.collect()
    before = len(os.listdir("/proc/self/fd")), streams.count_open()
    for _ in loader:
        break
    assert (len(os.listdir("/proc/self/fd")), streams.count_open()) == before
