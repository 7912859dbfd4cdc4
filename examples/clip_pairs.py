"""Build pairs of 32-frame clips on three workers, kill it all, resume, then merge and read."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import recmill as rm

PAIRS = [(video, video + 1000) for video in range(96)]


def load_model():
    """Runs once in each worker. A real one would load a network onto the worker's GPU."""
    return np.linspace(0, 1, 32)[:, None, None, None]


def render(video, fade):
    still = np.random.default_rng(video).integers(256, size=(16, 16, 3))
    return (still * fade).astype(np.uint8)


def make_pair(pair, model):
    return {"id": pair[0], "left": render(pair[0], model), "right": render(pair[1], model)}


def build(folder, progress, fn=make_pair):
    return rm.build(
        Path(folder, "clips/pairs.tfrecord"),
        PAIRS,
        fn,
        shards=12,
        devices=[0, 1, 2],
        setup=load_model,
        progress=progress,
    )


def build_until_the_power_fails(folder):
    def fails_halfway(pair, model):
        if pair[0] == 60:
            os.killpg(0, signal.SIGKILL)  # this worker, the other two, and their parent
        return make_pair(pair, model)

    os.setpgid(0, 0)
    build(folder, False, fails_halfway)


def main(folder):
    killed = subprocess.run([sys.executable, __file__, folder])
    assert killed.returncode == -signal.SIGKILL
    print("killed; shards that a reader could find:", list(Path(folder).glob("clips/pairs*")))

    counts = []
    result = build(folder, lambda done, _: counts.append(done))
    assert 40 <= counts[0] < len(PAIRS)
    print(f"resumed with {counts[0]} pairs kept; {len(result.paths)} shards are now in place")

    merged = rm.merge(result.paths, Path(folder, "all.tfrecord"))
    shards = rm.open(Path(folder, "clips"))
    model = load_model()
    for pair, *rows in zip(PAIRS, shards, rm.open(merged.paths), strict=True):
        for row in rows:
            np.testing.assert_equal(row, make_pair(pair, model))
    print(f"the merged file and the shards hold the same {len(shards)} pairs")
    print("a shuffled batch:", next(iter(shards.shuffle().batch(8)))["left"].shape)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        build_until_the_power_fails(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(scratch)
