import itertools
import threading
import time
import traceback
import weakref

import numpy as np
import pytest
import wire

import recmill as rm
from recmill import _native
from recmill.loader.executor import Executor
from recmill.tfrecord.catalog import Catalog


def with_keys(batch, keys):
    return batch | {"key": keys}


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("recmill")]


def test_batches_and_their_remainder(numbers, ids):
    assert ids(numbers(5).batch(2)) == [[0, 1], [2, 3], [4]]
    assert ids(numbers(5).batch(2, drop_remainder=True).repeat(2)) == [[0, 1], [2, 3]] * 2
    assert [len(numbers(5).batch(2, drop).repeat(3)) for drop in (False, True)] == [9, 6]
    assert ids(numbers(5).batch(9, True).repeat(2)) == ids(numbers(5).batch(2).repeat(0)) == []
    with pytest.raises(TypeError, match="endless"):
        len(numbers(5).batch(2).repeat())


def test_kept_batches_are_never_overwritten(tmp_path):
    x = np.random.default_rng(0).random((40_000, 64), np.float32)
    rm.write(tmp_path / "a", {"x": x})
    for dataset in (rm.open(tmp_path / "a"), rm.from_arrays({"x": x})):
        kept = [batch["x"] for batch in dataset.batch(100).repeat(2)]
        assert all(batch.flags.writeable and batch.flags.c_contiguous for batch in kept)
        np.testing.assert_array_equal(np.concatenate(kept), np.concatenate([x, x]))


@pytest.mark.parametrize(
    ("rows", "size", "world_size"), [(10, 4, 4), (10, 8, 4), (23, 8, 8), (3, 8, 8), (21, 6, 2)]
)
def test_ranks_take_equal_steps_and_share_nothing(numbers, ids, rows, size, world_size):
    for dataset in (numbers(rows), numbers(rows).shuffle()):
        order = [row["id"] for row in dataset]
        dropping = [dataset.batch(size).shard(rank, world_size) for rank in range(world_size)]
        steps = list(zip(*map(ids, dropping), strict=True))
        assert [i for step in steps for part in step for i in part] == order[
            : rows - rows % world_size
        ]
        assert {len(loader) for loader in dropping} == {len(steps)}

        padding = [
            dataset.batch(size + 1).shard(rank, world_size, "pad") for rank in range(world_size)
        ]
        steps = list(zip(*padding, strict=True))
        assert [i for step in steps for part in step for i in part["id"][part["_valid"]]] == order
        assert all(len({len(part["id"]) for part in step}) == 1 for step in steps)
        assert {len(loader) for loader in padding} == {len(steps)}


@pytest.mark.parametrize(("size", "world_size"), [(100, 64), (100, 16), (5, 3), (3, 8)])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_padding_leaves_real_rows_even_to_within_one(size, world_size, is_mixed):
    dataset = rm.from_arrays({"id": range(1003)})
    whole = rm.mix([dataset] * 2, [size - 1, 1], 21) if is_mixed else dataset.batch(size)
    whole = whole.random_map(with_keys)
    steps = list(zip(*(whole.shard(r, world_size, "pad") for r in range(world_size)), strict=True))
    real = np.array([[part["_valid"].sum() for part in parts] for parts in steps])
    assert np.ptp(real, axis=1).max() == np.ptp(real.cumsum(0), axis=1).max() == 1
    for batch, parts in zip(whole, steps, strict=True):
        rows = [row for p in parts for row in zip(p["key"][p["_valid"]], p["id"], strict=False)]
        assert sorted(rows) == sorted(zip(batch["key"], batch["id"], strict=True))


def test_a_rank_reads_only_its_part(tmp_path, monkeypatch, ids):
    rm.write(tmp_path / "a", {"id": np.arange(64)})
    read, take = [], Catalog.take
    monkeypatch.setattr(
        Catalog, "take", lambda self, rows: (read.extend(rows), take(self, rows))[1]
    )
    batches = ids(rm.open(tmp_path / "a").batch(8).shard(1, 4))
    assert (
        sorted(read) == list(itertools.chain(*batches)) == [i for i in range(64) if i % 8 in (2, 3)]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 3), "3 ranks cannot share a batch of 4"),
        ((2, 2), "below world_size"),
        ((0, 2, "wrap"), "'drop', 'pad'"),
    ],
)
def test_bad_shards(arguments, message):
    with pytest.raises(ValueError, match=message):
        rm.from_arrays({"id": range(9)}).batch(4).shard(*arguments)


def test_the_epoch_advances_with_the_last_batch_and_not_with_a_peek(numbers, ids):
    loader = numbers(12).shuffle().batch(4)
    first, second = ids(loader), ids(loader)
    loader.set_epoch(0)
    for _ in range(5):
        assert ids([next(iter(loader))]) == first[:1]
    assert ids(itertools.islice(loader, 3)) == first  # never asked for a fourth
    assert (loader.epoch, ids(loader)) == (1, second)
    repeated = numbers(12).shuffle().batch(4).repeat(2)
    assert ids(repeated) == first + second
    assert (repeated.epoch, ids(repeated)[:3]) == (1, ids(loader))


def test_abandoning_one_shuffled_epoch_again_and_again_warns(numbers):
    def train(loader):
        for _ in range(3):
            list(itertools.islice(loader, 2))

    train(numbers(12).batch(2))
    with pytest.warns(rm.RecmillWarning, match=r"repeat\(\)"):
        train(numbers(12).shuffle().batch(2))


def test_maps_keep_order(ids):
    def slow(batch):
        time.sleep(0.002 * (batch["id"][0] % 3))
        return batch

    dataset = rm.from_arrays({"id": range(40)})
    assert ids(dataset.batch(2).map(slow, threads=4).map(slow).prefetch(9)) == ids(dataset.batch(2))
    (batch,) = (
        dataset[:3]
        .batch(3)
        .map(lambda row: {"n": row["id"] + 1, "r": [1] * row["id"]}, per_row=True)
    )
    assert wire.plain(batch) == {"n": [1, 2, 3], "r": [[], [1], [1, 1]]}


def test_keys_depend_on_seed_stage_epoch_and_position_alone(numbers, monkeypatch):
    def keys(*loaders):
        return [
            key
            for step in zip(*loaders, strict=True)
            for part in step
            for key in part["key"].tolist()
        ]

    base = numbers(24).shuffle().batch(8)
    expected = keys(base.random_map(with_keys, seed=1).repeat(2))
    monkeypatch.setenv("RECMILL_THREADS", "5")
    assert keys(base.repeat(2).map(dict).random_map(with_keys, 1, threads=3)) == expected
    assert (
        keys(
            *(
                base.shard(rank, 4).random_map(with_keys, 1).repeat(2).prefetch(0)
                for rank in range(4)
            )
        )
        == expected
    )
    others = keys(base.random_map(with_keys, 2)) + keys(
        base.random_map(with_keys, 1).random_map(with_keys, 1)
    )
    assert len({*expected, *others}) == 96
    assert next(iter(base.random_map(with_keys)))["key"].dtype == np.uint64
    with pytest.raises(ValueError, match="keys for 8 rows.* 2 rows long"):
        next(iter(base.map(lambda batch: {"id": batch["id"][:2]}).random_map(with_keys)))


def test_prefetch_fills_up_and_is_bounded():
    made = []
    batches = iter(rm.from_arrays({"id": range(999)}).batch(1).map(made.append).prefetch(5))
    next(batches)
    deadline = time.monotonic() + 30
    while len(made) < 6 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.1)
    assert len(made) == 6


def test_telling_whether_a_batch_is_the_last_does_not_read_another(tmp_path, monkeypatch):
    rm.write(tmp_path / "a", {"x": np.zeros((600, 1 << 14), np.float32)}, sync=False)
    loader, sizes, read = rm.open(tmp_path / "a").batch(200).prefetch(0), [], _native.read_into
    monkeypatch.setattr(
        _native, "read_into", lambda *each: sizes.append(len(each[2])) or read(*each)
    )
    batch = next(iter(loader))
    assert 1 < sum(sizes) / batch["x"].nbytes < 1.8


def test_records_are_let_go_once_they_are_decoded(tmp_path, monkeypatch):
    rm.write(tmp_path / "a", {"id": np.arange(99)})
    decoded, decode = [], Executor._decode_whole

    def noting(executor, group, seconds):
        decoded.append(weakref.ref(group.rows))
        return decode(executor, group, seconds)

    monkeypatch.setattr(Executor, "_decode_whole", noting)
    batches = iter(rm.open(tmp_path / "a").batch(2).prefetch(0))
    assert next(batches)["id"].tolist() == [0, 1]
    assert [rows() for rows in decoded] == [None]


@pytest.mark.parametrize("error", [ZeroDivisionError, StopIteration])
def test_an_exception_arrives_in_its_place_with_its_traceback(numbers, error):
    def fails_at_five(batch):
        if batch["id"][0] == 5:
            raise error
        return batch

    loader, found = numbers(99).batch(1).map(fails_at_five, threads=3).prefetch(8), []
    with pytest.raises((ZeroDivisionError, RuntimeError)) as caught:
        found.extend(loader)
    assert "fails_at_five" in "".join(traceback.format_exception(caught.value))
    assert (len(found), loader.state_dict()["step"], our_threads()) == (5, 5, [])


def test_a_cut_file_fails_after_its_whole_batches_and_stays_in_its_epoch(tmp_path):
    (tmp_path / "a").write_bytes(wire.frames(*[wire.example(id=wire.ints(1))] * 5)[:-1])
    loader, found = rm.open(tmp_path / "a").batch(2), []
    with pytest.raises(rm.CorruptRecordError, match="record 4"):
        found.extend(iter(loader))
    assert (len(found), loader.epoch) == (2, 0)


def test_leaving_a_loop_stops_its_threads(numbers):
    for dataset in (numbers(300), numbers(300).shuffle(window=1)):
        for _ in dataset.batch(2).repeat().map(dict, threads=2).prefetch(20):
            assert our_threads()
            break
        assert our_threads() == []


PROLOGUE = """
import multiprocessing, os, signal, sys, threading, time, numpy as np, recmill as rm
rm.write(sys.argv[1], {"id": np.arange(200_000)})
loader = rm.open(sys.argv[1]).shuffle().batch(100)
"""


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("batches = iter(loader.repeat().map(dict)); next(batches); print('exits')", "exits"),
        (
            """
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    for _ in loader.repeat().map(lambda batch: time.sleep(0.01)): pass
except KeyboardInterrupt:
    pass
print([t.name for t in threading.enumerate() if t.name == "recmill"])
""",
            "[]",
        ),
        (
            """
batches = iter(loader); next(batches)
if os.fork() == 0:
    try: next(batches)
    except rm.RecmillError as error: print("fork" in str(error), len(list(loader)), flush=True)
    sys.exit()
os.wait(); print(len(list(batches)))
""",
            "True 2000\n1999",
        ),
        (
            "with multiprocessing.get_context('spawn').Pool(1) as pool: "
            "print(len(pool.apply(list, [loader])))",
            "2000",
        ),
    ],
    ids=["exit", "ctrl-c", "fork", "spawn"],
)
def test_nothing_hangs(python, tmp_path, code, printed):
    assert python(PROLOGUE + code, tmp_path / "a.gz").strip() == printed


def test_stats_show_where_the_time_goes(numbers):
    def slow(batch):
        time.sleep(0.02)

    loader = numbers(10).batch(2).map(slow).prefetch(0)
    list(loader)
    stats = loader.stats()
    assert (stats["batches"], list(stats["stages"])) == (5, ["read", "decode", "1: map(slow)"])
    assert stats["waited"] >= stats["stages"]["1: map(slow)"] >= 0.1


def test_stop_iteration_in_a_map_does_not_end_the_epoch():
    few = iter(range(3))
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(rm.from_arrays({"id": range(9)}).batch(1).map(lambda _: next(few)).prefetch(0))


def test_padding_stays_marked_through_an_earlier_map():
    loader = rm.from_arrays({"id": range(3)}).batch(4).map(lambda batch: {"x": batch["id"]})
    assert wire.plain(list(loader.shard(1, 2, "pad"))) == [{"x": [2, 2], "_valid": [True, False]}]


def test_habits_that_repeat_data_get_a_warning():
    loader = rm.from_arrays({"id": range(9)}).shuffle().batch(3)
    with pytest.warns(rm.RecmillWarning, match="runs epoch 0 again"):
        [list(loader.map(lambda batch: batch).prefetch(2)) for _ in range(3)]
    with pytest.warns(rm.RecmillWarning, match="one made from it has"):
        loader.state_dict()
    for epoch in range(4):
        loader.set_epoch(epoch)
        list(loader.prefetch(2))
    list(loader)
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(rm.RecmillWarning, match="drops the restored position, which is in epoch 4"):
        loader.set_epoch(3)
