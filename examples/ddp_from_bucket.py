"""Two processes train from a bucket and are killed. One process resumes, with the same batches.

A manifest lets each rank start without a pass over the data, and lanes let it download only its own
part. The bucket is moto's, on loopback. Needs PyTorch, moto and recmill[s3]; runs on the CPU.
"""

import contextlib
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import recmill as rm

DATA = "s3://example/train"
EPOCHS = 2
LANES = 4  # so any of 1, 2 or 4 processes can run, or resume, this training
SAVE_EVERY, KILL_AT = 10, 34


def make_loader(rank, world_size):
    dataset = rm.open(DATA).shuffle(seed=0, window=2)
    return dataset.batch(64).shard(rank, world_size, lanes=LANES)  # 64 rows over all ranks


def train(folder, rank, world_size, kill_at):
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    meeting = f"file://{folder}/meeting-{world_size}"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=world_size)
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    batches = rm.interop.to_torch(make_loader(rank, world_size))
    parts = {"model": model, "optimizer": optimizer, "batches": batches}
    checkpoint, first_step = folder / "checkpoint.pt", 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        first_step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    stream = (batch for _ in range(batches.epoch, EPOCHS) for batch in batches)
    for step, batch in enumerate(stream, first_step + 1):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(parallel(batch["x"])[:, 0], batch["y"])
        loss.backward()
        optimizer.step()
        (folder / f"ids-{world_size}-{rank}-{step}").write_text(json.dumps(batch["id"].tolist()))
        if step % SAVE_EVERY == 0 and rank == 0:  # the position is global, so one state serves all
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states | {"step": step}, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
        if step == kill_at:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
    print(f"resumed after step {first_step}, and ended at step {step} with a loss of {loss:.4f}")
    del parallel, loss  # if they outlive the process group, PyTorch can hang in freeing it
    dist.destroy_process_group()


def launch(folder, world_size, kill_at=0):
    commands = [
        [sys.executable, __file__, folder, rank, world_size, kill_at] for rank in range(world_size)
    ]
    ranks = [subprocess.Popen(list(map(str, command))) for command in commands]
    return [rank.wait() for rank in ranks]


def batch_at(folder, world_size, step):
    files = (folder / f"ids-{world_size}-{rank}-{step}" for rank in range(world_size))
    return [row for file in files for row in json.loads(file.read_text())]


@contextlib.contextmanager
def loopback_bucket():
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").disabled = True
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        AWS_ACCESS_KEY_ID="example",
        AWS_SECRET_ACCESS_KEY="example",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
    )
    boto3.client("s3").create_bucket(Bucket="example")
    yield
    server.stop()


def main(folder):
    x = np.random.default_rng(0).normal(size=(1600, 8))
    columns = {"id": np.arange(len(x)), "x": x, "y": x @ np.arange(8)}
    rm.write(f"{DATA}/part.tfrecord.gz", columns, shards=16)
    rm.manifest(DATA)

    print("two ranks exited with", launch(folder, 2, KILL_AT), flush=True)
    print("one rank exited with", launch(folder, 1), flush=True)

    unbroken = [batch["id"].tolist() for batch in make_loader(0, 1).repeat(EPOCHS)]
    saved_at = KILL_AT - KILL_AT % SAVE_EVERY
    steps = range(1, len(unbroken) + 1)
    seen = [batch_at(folder, 2 if step <= saved_at else 1, step) for step in steps]
    print("same global batches:", seen == unbroken)


if __name__ == "__main__" and sys.argv[1:]:
    train(Path(sys.argv[1]), *map(int, sys.argv[2:]))
elif __name__ == "__main__":
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # both ranks are on this machine
    with tempfile.TemporaryDirectory() as scratch, loopback_bucket():
        main(Path(scratch))
