"""The calls and values behind the files in released/0.2.0/. Edit nothing."""

import json

import numpy as np

import recmill as rm
from recmill import image

LISTS = {"id": rm.Fixed("int64"), "steps/x": rm.VarLen("int64")}


def tfds(split="train"):
    return rm.open_tfds("tfds", split)


def steps():
    return tfds().steps(windows={"x": [-1, 0]})


def groups():
    return {n: rows.shuffle(n) for n, rows in table().group_by("day").items()}


def table():
    return rm.open("table", overrides={"day": rm.Fixed("int64")}, partitions=True)


# Over the files in files.json. "table" has a gzip and a bzip2 file, each with a manifest.
LOADERS = {
    "TFDS in windows": lambda: tfds().shuffle(1, 2, block_bytes=150).batch(4),
    "TFDS slices": lambda: tfds("train[75%:]+train[1:9]").shuffle(1, 1, block_bytes=150).batch(4),
    "steps": lambda: steps().shuffle(2).batch(6),
    "steps in lanes": lambda: (
        steps().shuffle(2, 2, block_bytes=150).batch(6).shard(2, 3, "pad", lanes=3)
    ),
    "pack in windows": lambda: tfds().pack(3).shuffle(3, 2, block_bytes=150).batch(2),
    "pack whole": lambda: tfds().shuffle(4).pack(4, None, False, lookahead=5).batch(2),
    "map": lambda: tfds().map(lambda batch: {"id": -batch["id"]}).shuffle(5).batch(4),
    "partitions": lambda: table().shuffle(6, 1).batch(4).shard(0, 1, lanes=2),
    "raw": lambda: rm.open("tfds", raw=True).shuffle(7).batch(4),
    "blend of groups": lambda: rm.blend(groups(), [3, 1], 4, 5, {3: [1, 4]}, "from"),
    "blend in lanes": lambda: rm.blend(groups(), [0.3, 0.7], 6, 5).shard(1, 2, lanes=2),
    "mix in lanes": lambda: rm.mix(groups(), [3, 1], "all", "from").shard(0, 2, lanes=2),
}


def with_keys(name):
    return LOADERS[name]().random_map(lambda batch, keys: batch | {"key": keys}, seed=3).repeat(2)


def as_json(batch):
    def lists(column):
        return column.to_list() if isinstance(column, rm.Ragged) else column.tolist()

    return json.loads(json.dumps({n: lists(each) for n, each in batch.items()}, default=bytes.hex))


# Each was interrupted at its second rename. "d" had three files and a manifest.
CALLS = {
    "add_field": lambda: rm.add_field("d", "d", {"w": np.arange(6) / 2}, overwrite=True),
    "edit, listed": lambda: rm.edit("d", "d", rename={"id": "n"}, manifest=True, overwrite=True),
    "merge, listed": lambda: rm.merge("d/a@3", "d/a", 2, manifest=True, overwrite=True),
    "shuffle": lambda: rm.shuffle("d", "d/a", 5, 3, overwrite=True),
    "split": lambda: rm.split("d", {"d/a@3": 0.5, "e/b": 0.5}, 1, overwrite=True),
    "edit of TFDS": lambda: rm.edit("tfds", "tfds", rename={"id": "n"}, overwrite=True),
}


def add_noise(pixels, rng):
    return pixels + rng.random(3, np.float32)


STEPS = {
    "RandomHue": [image.RandomHue(0.5), image.RandomHue(0.1)],
    "RandomSaturation": [image.RandomSaturation(0.2, 1.8)],
    "Apply": [image.Apply(add_noise), image.RandomFlip(), image.Apply(add_noise)],
    "torchvision": [image.RandomResizedCrop(2, 2, method="bicubic", sampler="torchvision")],
    "PadTo": [
        image.Resize(longer_side=5, method="lanczos3", antialias=True),
        image.PadTo(6, 6),
        image.RandomCrop(3, 3),
    ],
}


def pipeline_of(steps):
    return image.Pipeline(["a", "b"], [*steps, image.CenterCrop(2, 2)], masks=["mask"])


def augmented(pipeline):
    places = np.tile(np.arange(9 * 12).reshape(9, 12, 1), (3, 1, 1, 1))
    pixels = (places * [2, 7, 13] % 256).astype(np.float32)
    batch = {"a": pixels, "b": pixels[:, ::-1], "mask": places.astype(np.uint8)}
    return pipeline(batch, np.uint64([0, 1, 2**64 - 1]))


def picklable():
    """Values that are new or have new fields. Run it among the files."""
    return {
        "steps": [
            image.Decode(1, values="uint16", exif=True, fallback=(2, 3)),
            image.Apply(np.add, dtype="float32"),
            *(step for name, each in STEPS.items() if name != "Apply" for step in each),
        ],
        "diff": rm.diff(tfds()[1:], tfds()[:-1].map(lambda b: b | {"y": b["id"]}), "id"),
        "stats": rm.stats("tfds", split="train").features,
        "pipeline": pipeline_of(STEPS["RandomHue"] + STEPS["PadTo"]),
        "error": rm.SchemaError("a cause", feature="x", kind="count", line=3, remedy="a remedy"),
    }
