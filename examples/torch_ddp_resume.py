"""Train on scikit-learn's digits in two processes, stop in mid-epoch, resume, and lose nothing.

The resumed run ends with the same weights, bit for bit, as one that never stopped.
Needs PyTorch and scikit-learn; runs on the CPU.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits

import recmill as rm
from recmill import interop

WORLD_SIZE = 2
EPOCHS = 4


def add_noise(batch, keys):
    """A row's key does not depend on the rank or worker that makes it, nor on restarts."""
    noise = [np.random.default_rng(key).normal(0, 0.05, 64) for key in keys]
    return batch | {"pixels": batch["pixels"] + np.float32(noise)}


def make_loader(folder):
    dataset = rm.open(folder / "train.tfrecord").shuffle(seed=0)
    return dataset.batch(64).random_map(add_noise, seed=0)  # 64 rows over all ranks


def make_model():
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    return model, torch.optim.Adam(model.parameters(), 0.01)


def save(checkpoint, **parts):
    partial = checkpoint.with_suffix(".partial")
    torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(checkpoint)


def restore(checkpoint, **parts):
    saved = torch.load(checkpoint)
    for name, part in parts.items():
        part.load_state_dict(saved[name])


def work(rank, checkpoint, meeting, most_steps):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=WORLD_SIZE)
    model, optimizer = make_model()
    batches = interop.to_torch(make_loader(checkpoint.parent).shard(rank, WORLD_SIZE))
    parts = {"model": model, "optimizer": optimizer, "batches": batches}
    restore(checkpoint, **parts)
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    # The first loop runs the rest of the restored epoch.
    stream = (batch for _ in range(batches.epoch, EPOCHS) for batch in batches)
    for steps, batch in enumerate(stream, 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(parallel(batch["pixels"]), batch["digit"]).backward()
        optimizer.step()
        if steps == most_steps:
            break

    if rank == 0:  # the position is global, so one rank's state serves all
        save(checkpoint, **parts)
    del parallel  # if it outlives the process group, PyTorch can hang in freeing it
    dist.barrier()
    dist.destroy_process_group()


def train(checkpoint, most_steps=None):
    with tempfile.TemporaryDirectory() as scratch:
        arguments = checkpoint, Path(scratch, "meeting"), most_steps
        torch.multiprocessing.start_processes(work, arguments, WORLD_SIZE, start_method="fork")
    saved = torch.load(checkpoint)
    position = saved["batches"]
    print(f"{checkpoint.name}: at epoch {position['epoch']}, step {position['step']}")
    return saved["model"]


def main(folder):
    pixels, digits = load_digits(return_X_y=True)
    rows = rm.from_arrays({"pixels": pixels / 16, "digit": digits})
    rm.write(folder / "train.tfrecord", rows[:1400])
    rm.write(folder / "test.tfrecord", rows[1400:])

    torch.manual_seed(0)
    model, optimizer = make_model()
    for name in ("straight.pt", "resumed.pt"):
        save(folder / name, model=model, optimizer=optimizer, batches=make_loader(folder))

    straight = train(folder / "straight.pt")
    train(folder / "resumed.pt", most_steps=30)
    resumed = train(folder / "resumed.pt")
    print("same weights:", all(torch.equal(straight[name], resumed[name]) for name in straight))

    model.load_state_dict(resumed)
    (test,) = interop.to_torch(rm.open(folder / "test.tfrecord").batch(1000))
    print(f"accuracy: {(model(test['pixels']).argmax(1) == test['digit']).float().mean():.3f}")


if __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # both ranks are on this machine
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
