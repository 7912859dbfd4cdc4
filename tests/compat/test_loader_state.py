"""States saved in version 1, with the ids and first key of the batch that each resumes at."""

import numpy as np
import pytest
import wire

import recmill as rm

SAVED = {
    "ordered": (
        {
            "version": 1,
            "epoch": 2,
            "step": 2,
            "counts": [4],
            "until": "first",
            "keep_remainder": True,
            "shuffle_seeds": [],
            "random_seeds": [3],
            "data": "bbe969d367a9cb11ae19a3c52214204e",
        },
        [8, 9, 10, 11],
        187675499460804256,
    ),
    "shuffled": (
        {
            "version": 1,
            "epoch": 2,
            "step": 2,
            "counts": [4],
            "until": "first",
            "keep_remainder": True,
            "shuffle_seeds": [7],
            "random_seeds": [3],
            "data": "9222e83a1e0bd57bc9fd456ed7f56e0f",
        },
        [22683, 32020],
        6202618807636458717,
    ),
    "windowed": (
        {
            "version": 1,
            "epoch": 2,
            "step": 2,
            "counts": [4],
            "until": "first",
            "keep_remainder": True,
            "shuffle_seeds": [7],
            "random_seeds": [3],
            "data": "ec2ebf568ae36c34bd9e331c01725757",
        },
        [16, 13, 15, 19],
        187675499460804256,
    ),
    "joined": (
        {
            "version": 1,
            "epoch": 2,
            "step": 2,
            "counts": [4],
            "until": "first",
            "keep_remainder": True,
            "shuffle_seeds": [-1],
            "random_seeds": [3],
            "data": "7c44983f80a728104e6b147c35c92ab3",
        },
        [202, 208, 211, 5],
        187675499460804256,
    ),
    "mixed": (
        {
            "version": 1,
            "epoch": 2,
            "step": 2,
            "counts": [4, 6, 2],
            "until": "all",
            "keep_remainder": False,
            "shuffle_seeds": [1, 2],
            "random_seeds": [3],
            "data": "bcf36d9b8d9dd7ccc123eefc4e5f7ae8",
        },
        [7, 109, 108, 204, 12, 100],
        962281042396206680,
    ),
}


@pytest.fixture(scope="module")
def loaders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("states")
    records = [wire.example(id=wire.ints(i)) for i in range(40_000)]
    (folder / "small").write_bytes(wire.frames(*records[:20]))
    rm.write(folder / "large", records, sync=False)
    small, large = rm.open(folder / "small"), rm.open(folder / "large")
    memory = rm.from_arrays({"id": np.arange(100, 110)})
    fixed = rm.from_fixed_length(np.arange(200, 212).tobytes(), 8, layout=[("id", "<i8")])
    return {
        "ordered": small.batch(4),
        "shuffled": large.shuffle(7).batch(4).shard(1, 2),
        "windowed": small.shuffle(7, window=2, block_bytes=100).batch(4),
        "joined": rm.interleave([rm.concat([small[2:9], memory[[3, 1]]]), fixed], [2, 1])
        .shuffle(-1)
        .batch(4),
        "mixed": rm.mix([small.shuffle(1), memory.shuffle(2), fixed], [4, 6, 2], until="all").shard(
            0, 2
        ),
    }


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_state_resumes_with_the_same_order_and_keys(loaders, name):
    state, ids, key = SAVED[name]
    loader = loaders[name].random_map(lambda batch, keys: batch | {"key": keys}, seed=3)
    loader.load_state_dict(state)
    batch = next(iter(loader))
    assert (batch["id"].tolist(), batch["key"][0]) == (ids, key)
