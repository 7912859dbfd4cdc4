"""The trainers on two CPU processes. Starting them is slow, so one pair runs every case."""

import datetime
import gc
import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import pytest
from trainers import DATA, unbroken

KINDS = ["plain", "endless blend in lanes"]


def run_rank(rank, folder):
    """What each case gives on this rank: batches, or an error's text."""
    import torch
    from accelerate import Accelerator, DataLoaderConfiguration
    from accelerate.data_loader import prepare_data_loader
    from trainers import accelerate_run, lightning_fit, make_loader, saving, transformers_run

    import recmill as rm
    from recmill.interop import to_torch

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    patience = datetime.timedelta(seconds=100)  # after which a rank whose partner failed ends too
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", patience, 2, rank)
    found = {}

    def fit(batches, at, step=None, **options):
        options |= {} if step else saving(at, every_n_train_steps=1)
        checkpoint = step and at / f"step={step}.ckpt"
        trainer = lightning_fit(batches, at, checkpoint, devices=2, strategy="ddp", **options)
        return trainer.lightning_module.seen

    def ids(batches):
        return [batch["id"].tolist() for batch in batches]

    def refusal(call):
        with pytest.raises(rm.ArgumentError) as caught:
            call()
        return str(caught.value)

    def warning(call):
        with pytest.warns(rm.RecmillWarning) as caught:
            seen = call()
        return str(caught.pop(rm.RecmillWarning).message), seen

    for kind in KINDS:

        def batches(trainer=None, kind=kind):
            return to_torch(make_loader(kind, rank, 2), num_workers=int(kind != "plain"))

        for step in (None, 7, 10):
            at = folder / kind
            found[f"lightning {kind} {step}"] = fit(batches, at / "l", step, max_steps=15)
            found[f"accelerate {kind} {step}"] = accelerate_run(batches(), at / "a", 15, step)
            found[f"trainer {kind} {step}"] = transformers_run(
                batches, at / "t", step, max_steps=15
            )

    def whole(trainer=None):
        return to_torch(DATA.batch(5), num_workers=1)

    def halved(trainer=None):
        return to_torch(DATA.batch(10).map(lambda batch: {"id": batch["id"][rank::2]}))

    own = DATA[rank::2]
    found["own data"] = fit(lambda: to_torch(own.batch(5)), folder / "o", max_epochs=1)
    found["lightning whole"] = warning(lambda: fit(halved, folder / "w", max_epochs=1))
    found["trainer whole"] = warning(lambda: transformers_run(halved, folder / "w", max_steps=2))
    accelerator, dealt = Accelerator(cpu=True), whole()
    found["dealt"] = ids(accelerator.prepare(dealt))
    found["dealt as one shard"] = ids(accelerator.prepare(to_torch(DATA.batch(5).shard(0, 1))))
    found["own kept"] = ids(accelerator.prepare(to_torch(own.batch(5).shard(0, 1))))
    found["own lost"] = warning(lambda: ids(accelerator.prepare(to_torch(own.batch(5)))))[0]
    loop = iter(accelerator.prepare(dealt := to_torch(DATA.batch(2))))
    next(loop)
    found["read ahead"] = rank or refusal(dealt.state_dict)
    list(loop)
    twice = prepare_data_loader(to_torch(DATA.batch(4).shard(rank, 2)), put_on_device=True)
    found["twice"] = refusal(lambda: list(twice))
    undealt = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(split_batches=True))
    found["split"] = refusal(lambda: undealt.prepare(whole()))
    (folder / f"{rank}.json").write_text(json.dumps(found))
    torch.distributed.destroy_process_group()


def run_ranks(folder):
    """Imports once, and then forks."""
    import lightning  # noqa: F401
    from transformers import Trainer  # noqa: F401

    gc.freeze()  # the trainers collect often, which is slow among so many modules
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(rank, folder)) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0, 0]


@pytest.fixture
def ranks(tmp_path, python, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, value in {
        "GLOO_SOCKET_IFNAME": "lo",
        "LOCAL_WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "WORLD_SIZE": "2",
    }.items():
        monkeypatch.setenv(name, value)
    source = "import runpy, sys; runpy.run_path(sys.argv[1], run_name='__main__')"
    python(source, __file__, tmp_path, timeout=280)
    return [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]


def test_two_processes(ranks):
    """One test, so that parallel runs of the suite start one pair."""
    for rank, found in enumerate(ranks):
        for trainer in ("lightning", "accelerate", "trainer"):
            for kind in KINDS:
                for step in (None, 7, 10):
                    case = f"{trainer} {kind} {step}"
                    assert found[case] == unbroken(kind, 15, rank, 2)[step:], case
        own = [list(range(at + rank, at + 10, 2)) for at in (0, 10)]
        assert found["own data"] == found["own kept"] == own
        assert "reads only that of the first" in found["own lost"]
        for trainer, way in [("lightning", "trainer.global_rank"), ("trainer", "args.process_")]:
            message, seen = found[f"{trainer} whole"]
            assert f"loader.shard({way}" in message
            assert seen == own
        assert found["dealt as one shard"] == found["dealt"]
        assert found["dealt"] == [list(range(at, at + 5)) for at in (5 * rank, 5 * rank + 10)]
        assert "would shard these batches a second time" in found["twice"]
        assert "loader.shard(accelerator.process_index" in found["split"]
    assert "would skip batches" in ranks[0]["read ahead"]


if __name__ == "__main__":
    run_ranks(Path(sys.argv[2]))
