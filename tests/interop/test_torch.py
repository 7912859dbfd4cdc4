import gc
import itertools
import json
import multiprocessing
import os

import ml_dtypes
import numpy as np
import pytest
import torch

import recmill as rm
from recmill.interop import to_torch

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*fork.*", "ignore:'pin_memory' argument"
)


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("workers", [0, 2, 4])
def test_each_record_comes_once_an_epoch_in_the_loaders_order(numbers, workers):
    batches, plain = (
        to_torch(numbers.shuffle(1).batch(8), workers, True),
        numbers.shuffle(1).batch(8),
    )
    assert isinstance(batches, torch.utils.data.DataLoader)
    assert (len(batches), batches.num_workers) == (13, workers)
    first, second = ids(batches), ids(batches)
    assert [first, second] == [ids(plain), ids(plain)]
    assert first != second
    assert sorted(itertools.chain(*first)) == list(range(100))


def test_a_dataset_works_in_a_plain_dataloader_with_four_workers(numbers):
    batches = torch.utils.data.DataLoader(numbers, batch_size=10, shuffle=True, num_workers=4)
    assert sorted(itertools.chain(*ids(batches))) == list(range(100))


def test_a_mix_of_99_to_1_holds_in_two_workers(numbers):
    sources = [numbers.shuffle(), numbers[:7].shuffle()]
    batches = to_torch(rm.mix(sources, [99, 1], until=20, source_column="from"), num_workers=2)
    assert [batch["from"].bincount().tolist() for batch in batches] == [[99, 1]] * 20


def test_augmentation_differs_by_record_and_epoch_but_not_by_worker(numbers):
    def augment(batch, keys):
        return np.array([np.random.default_rng(key).random() for key in keys])

    def draws(workers, **options):
        batches = to_torch(numbers.batch(10).random_map(augment).repeat(2), workers, **options)
        return torch.cat(list(batches)).tolist()

    alone = draws(0)
    assert len(set(alone)) == 200
    assert draws(3, multiprocessing_context="fork") == alone
    assert draws(1, multiprocessing_context="spawn") == alone  # with a function that is local


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2, "persistent_workers": True}], ids=["threads", "workers"]
)
def test_a_state_at_any_step_resumes_at_the_next_batch(numbers, options):
    def make():
        return numbers.shuffle(3).batch(16).shard(1, 2, "pad").repeat(2)

    batches, resumed = to_torch(make(), **options), to_torch(make(), **options)
    seen = [(batch["id"].tolist(), json.dumps(batches.state_dict())) for batch in batches]
    expected = ids(make())
    assert [batch for batch, _ in seen] == expected
    for step, (_, state) in enumerate(seen[:-1], 1):
        resumed.load_state_dict(json.loads(state))
        resumed.set_epoch(0)
        assert ids(resumed) == expected[step:]
    assert batches.epoch == resumed.epoch == 1


def test_persistent_workers_serve_every_loop_and_a_peek_disturbs_none(numbers):
    before = set(multiprocessing.active_children())
    loader = numbers.batch(10).map(lambda batch: batch | {"pid": os.getpid()})
    batches = to_torch(loader, 2, persistent_workers=True)
    pids = {batch["pid"] for batch in batches}
    assert next(iter(batches))["pid"] in pids
    assert {batch["pid"] for batch in batches} <= pids
    loop = iter(batches)
    first = next(loop)
    next(iter(batches))
    assert ids([first, *loop]) == ids(numbers.batch(10))
    workers = set(multiprocessing.active_children()) - before
    del batches, loop
    gc.collect()
    assert {worker.exitcode for worker in workers} == {0}
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.parametrize("workers", [0, 2])
def test_leaving_an_endless_loop_leaves_nothing_behind(numbers, workers, new_threads):
    before = set(multiprocessing.active_children())
    batches = to_torch(numbers.shuffle().batch(30).repeat(), workers)
    expected = ids(itertools.islice(numbers.shuffle().batch(30).repeat(), 9))
    assert ids(itertools.islice(batches, 9)) == expected
    assert [batches.state_dict()[key] for key in ("epoch", "step")] == [2, 1]
    assert not new_threads()
    assert set(multiprocessing.active_children()) <= before
    with pytest.raises(TypeError, match="endless"):
        len(batches)
    with pytest.raises(rm.ArgumentError, match="no batch to repeat"):
        list(to_torch(numbers[:0].batch(3).repeat(), workers))


def test_an_error_in_a_worker_keeps_its_place_and_the_batches_before_it(tmp_path):
    before = set(multiprocessing.active_children())
    rm.write(tmp_path / "a", [{"id": i} for i in range(77)] + [{"id": [1, 2]}])
    loop = iter(to_torch(rm.open(tmp_path / "a", {"id": rm.Fixed("int64")}).batch(2), 2))
    assert len(ids(itertools.islice(loop, 38))) == 38
    with pytest.raises(rm.SchemaError) as caught:
        next(loop)
    assert (caught.value.path, caught.value.record) == (str(tmp_path / "a"), 77)
    assert set(multiprocessing.active_children()) <= before


def test_an_error_in_a_map_brings_its_traceback(numbers):
    def broken(batch):
        return 1 / 0

    with pytest.raises(ZeroDivisionError, match="in broken"):
        list(to_torch(numbers.batch(10).map(broken), 1))


def test_a_batch_that_cannot_be_pickled_is_an_error_and_no_hang(numbers):
    loader = numbers.batch(10).map(lambda batch: batch | {"later": [lambda: 0]})
    with pytest.raises(ValueError, match="cannot send its batch.*num_workers=0"):
        list(to_torch(loader, 1, timeout=120))


def test_workers_are_seeded_by_epoch_and_rank_and_leave_the_global_generator_alone(numbers):
    def draws(rank, epochs):
        loader = numbers.batch(100).shard(rank, 2).map(lambda _: torch.rand(1).item())
        batches = to_torch(loader, 1)
        return [draw for _ in range(epochs) for draw in batches]

    before = torch.get_rng_state()
    seen = draws(0, 2) + draws(1, 1)
    assert torch.equal(torch.get_rng_state(), before)
    assert len(set(seen)) == 3
    assert draws(0, 1) == seen[:1]


@pytest.mark.parametrize("workers", [0, 1])
def test_every_form_of_column(varied, workers):
    dataset, columns = varied
    (batch,) = to_torch(dataset.batch(3), workers)
    for name in ("name", "text", "words"):
        assert batch[name] == columns[name]
    assert (batch["image"].dtype, batch["image"].tolist()) == (torch.uint8, columns["image"])
    assert batch["ids"].to_padded_tensor(0).tolist() == [[1, 2], [0, 0], [3, 0]]
    assert batch["steps"][0].offsets().tolist() == [0, 1, 1]


@pytest.mark.parametrize("workers", [0, 1])
def test_large_flipped_and_nested_results_of_a_map(workers):
    images = np.arange(2 * 300 * 300, dtype=np.float32).reshape(2, 300, 300)
    loader = rm.from_arrays({"image": images, "half": np.ones(2, ml_dtypes.bfloat16)}).batch(2)
    ((flipped, [half]),) = to_torch(
        loader.map(lambda b: (b["image"][:, ::-1], [b["half"]])), workers
    )
    np.testing.assert_array_equal(flipped.numpy(), images[:, ::-1])
    assert (half.dtype, half.tolist()) == (torch.bfloat16, [1, 1])


def test_misuse_is_explained(numbers):
    with pytest.raises(TypeError, match=r"\.batch\(size\)"):
        to_torch(numbers)
    rewrapped = torch.utils.data.DataLoader(to_torch(numbers.batch(5)).dataset, num_workers=1)
    with pytest.raises(ValueError, match="repeat every batch"):
        list(rewrapped)


@pytest.mark.parametrize("workers", [0, 1])
def test_repeat_counts_from_the_current_epoch_and_needs_a_batch(numbers, workers):
    loader = numbers.shuffle().batch(50)
    list(loader)
    expected = [batch["id"].tolist() for batch in itertools.islice(loader.repeat(), 6)]
    batches = to_torch(loader.repeat(3), workers)
    assert [batch["id"].tolist() for batch in batches] == expected
    with pytest.raises(ValueError, match="no batch to repeat"):
        list(to_torch(numbers.batch(200, drop_remainder=True).repeat(), workers))
