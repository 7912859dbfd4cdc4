"""The private parts of other libraries that recmill uses are still there, and still work.

Most have a fallback, which would hide their loss from every other test. Some are held elsewhere:

- botocore's `_raw_stream` and urllib3's `_fp`, in storage/test_s3_reading.py ("without copies")
- aiohttp's `_read_nowait`, in storage/test_http.py ("a drop in every answer")
- aiohttp's connector's `_limit`, in storage/test_gcs.py ("over a hundred")
- Ray's `internal_kv`, in engines/test_engine.py ("a failure stops")
"""

import multiprocessing

import fsspec
import numpy as np
import pytest

import recmill as rm
from recmill import interop


def test_keras_ends_an_epoch_from_a_method_that_we_know(tf, monkeypatch):
    """`EpochIterator.reset` makes the call before training, which must not count as an epoch."""
    import keras

    from recmill.interop import keras as adapter

    batches = interop.to_keras(rm.from_arrays({"image": np.ones((2, 1)), "label": 1.0}).batch(2))
    answers = []
    monkeypatch.setattr(
        batches, "on_epoch_end", lambda: answers.append(adapter._is_keras_resetting())
    )
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(loss="mse", run_eagerly=True)
    model.fit(batches, epochs=2, verbose=0)
    assert answers[-3:] == [True, False, False]


def test_torch_stops_workers_that_are_still_referred_to():
    """Without the iterator's `_shutdown_workers`, they would live as long as the traceback."""
    before = set(multiprocessing.active_children())
    loader = rm.from_arrays({"x": np.arange(8)}).batch(1).map(lambda batch: 1 / 0)
    with pytest.raises(ZeroDivisionError) as caught:
        list(interop.to_torch(loader, num_workers=1))
    assert caught.tb
    assert set(multiprocessing.active_children()) <= before


def test_lightnings_fit_loop_is_found_with_its_loaders_counts_and_unloaded_states(tmp_path):
    import torch
    from trainers import lightning_fit, saving

    from recmill.interop import lightning as adapter
    from recmill.interop.callers import calling_module

    found = []

    class Probe(torch.utils.data.DataLoader):
        def __iter__(self):
            fit = adapter.running_fit()
            progress = fit.epoch_loop.batch_progress
            assert calling_module().endswith(adapter.FETCHER)
            assert fit._combined_loader.flattened[0] is self
            epoch = fit.epoch_progress.current.processed
            counts = epoch, progress.current.ready, progress.total.processed
            found.append((*counts, fit.restarting, fit._combined_loader_states_to_load))
            return super().__iter__()

        def state_dict(self):
            return {"saved": True}

        def load_state_dict(self, state):
            pass

    def probe():
        return Probe([{"id": np.ones(1)}] * 2)

    hooks = {"training_step": lambda module, batch: module.net.weight.sum()}
    lightning_fit(probe, tmp_path, hooks=hooks, max_epochs=1, **saving(tmp_path))
    lightning_fit(probe, tmp_path, tmp_path / "step=2.ckpt", hooks=hooks, max_epochs=2)
    assert found == [(0, 0, 0, False, []), (1, 2, 2, False, [{"saved": True}])]


def test_fabric_sets_the_epoch_from_a_method_that_we_know():
    import lightning
    import torch

    from recmill.interop.lightning import is_setting_its_own_epoch

    batches, answers = torch.utils.data.DataLoader([0]), []
    batches.sampler.set_epoch = lambda epoch: answers.append(is_setting_its_own_epoch())
    list(lightning.Fabric(accelerator="cpu").setup_dataloaders(batches))
    assert answers == [True]


def test_accelerate_keeps_what_says_that_it_is_prepared_and_asks_it_for_the_end(accelerator):
    """Through `_is_accelerate_prepared`, and its gradient state's `_add_dataloader`."""
    made, batches = accelerator(), interop.to_torch(rm.from_arrays({"x": [1, 2]}).batch(1))
    assert made.prepare(batches) is batches
    assert [made.gradient_state.end_of_dataloader for _ in batches] == [False, True]
    assert not made.gradient_state.in_dataloader


@pytest.mark.parametrize("is_dealt", [False, True])
def test_accelerates_copies_are_known_by_their_names_and_start_no_workers(accelerator, is_dealt):
    from accelerate.data_loader import prepare_data_loader

    accelerator()
    batches = interop.to_torch(rm.from_arrays({"x": [1, 2]}).batch(2).shard(0, 2), num_workers=1)
    copy = prepare_data_loader(batches, put_on_device=is_dealt, dispatch_batches=is_dealt)
    assert (batches.num_workers, copy.num_workers) == (1, 0)
    with pytest.raises(rm.ArgumentError, match="a second time"):
        list(copy)


def test_the_trainer_is_found_behind_the_batches_that_it_skips(accelerator, tmp_path):
    """`Trainer._inner_training_loop` has the epoch, and `SkipDataLoader` the number to skip."""
    from trainers import DATA, transformers_run

    first, second = (interop.to_torch(DATA.batch(10)) for _ in range(2))
    transformers_run(lambda trainer: first, tmp_path, num_train_epochs=2)
    transformers_run(lambda trainer: second, tmp_path, 3, num_train_epochs=2)
    assert (second.epoch, second.stats()["batches"]) == (2, 1)


def test_fsspec_strips_a_protocol():
    assert fsspec.filesystem("memory")._strip_protocol("memory://a/b") == "/a/b"


def test_fsspecs_inherited_move_is_known_by_its_name():
    """It reads names as globs, so `Store.move` goes round it."""

    class Plain(fsspec.AbstractFileSystem):
        pass

    assert Plain.mv.__qualname__ == "AbstractFileSystem.mv"


def test_gcsfs_sends_every_call_through_one_method():
    """`GcsClient` replaces `_request`, and builds its own from the other four."""
    from gcsfs.core import GCSFileSystem

    options = {"token": "anon", "endpoint_url": "http://127.0.0.1:9", "requester_pays": "me"}
    fs = GCSFileSystem(project="test", skip_instance_cache=True, **options)

    async def request(method, path, *names, **query):
        return 200, {}, None, fs._format_path(path, names)

    fs._request = request
    _, url = fsspec.asyn.sync(fs.loop, fs._call, "GET", "b/{}", "a/b")
    assert url == "http://127.0.0.1:9/storage/v1/b/a%2Fb"
    assert fs._get_params({"a": 1, "b": None}) == {"a": 1, "userProject": "me"}
    assert fs._get_headers({"Range": "bytes=0-1"})["Range"] == "bytes=0-1"
    assert fsspec.asyn.sync(fs.loop, fs._set_session).connector.limit


def test_zipfile_takes_a_level_for_each_member(tmp_path):
    """Through `ZipInfo._compresslevel`."""
    rm.write(tmp_path / "a", {"x": np.zeros(10_000, int)})
    for level in (0, 9):
        rm.convert(tmp_path / "a", tmp_path / f"{level}.npz", compression="gzip", level=level)
    assert (tmp_path / "9.npz").stat().st_size * 10 < (tmp_path / "0.npz").stat().st_size
