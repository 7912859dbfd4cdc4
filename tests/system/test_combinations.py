"""One set of episodes, stored in every way, under random chains of views and loaders.

test_model.py holds each view and loader to plain lists. Here the lists are stored ones, whose
lengths come from a manifest or the cache, and what must not matter is varied: the store, the
compression, the manifest, the cache and the number of ranks, also between saving and resuming.
"""

import contextlib
import functools
import io
import itertools
import json
import os
import zlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import compressed
import numpy as np
import pytest
import stores
import tfds_by_hand as hand
import wire
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import recmill as rm
from recmill import image

# Many of these chains are legal but unwise, and get a warning.
pytestmark = [
    pytest.mark.filterwarnings("ignore::recmill.RecmillWarning"),
    pytest.mark.usefixtures("loopback_hub"),
]

FEWER = settings(max_examples=max(settings().max_examples // 8, 1))  # each makes many requests
SHARDS = [range(9), range(9, 9), range(9, 17), range(17, 25)]
COMPRESSIONS = ["none", "gzip", "zlib", *compressed.WRITERS, "several"]
LENGTH = 5  # of a packed row
SCHEMA = {
    "id": rm.Fixed("int64"),
    "steps/token": rm.VarLen("int64"),
    "steps/frame": rm.VarLen("bytes"),
}
AUGMENT = image.Pipeline(
    "frame",
    [image.Decode(), image.RandomResizedCrop(4, 4, sampler="torchvision"), image.RandomHue(0.5)],
)


def tokens_of(episode):
    return [10 * episode + step + 1 for step in range(episode * 7 % 5)]


@functools.cache
def frame_of(token):
    file = io.BytesIO()
    pixels = np.random.default_rng(token % 4).integers(256, size=(9, 9, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file, "JPEG", optimize=True)
    return file.getvalue()


def shard_of(episodes, compression):
    rows = ({"id": n, "steps/token": tokens_of(n)} for n in episodes)
    rows = (row | {"steps/frame": list(map(frame_of, row["steps/token"]))} for row in rows)
    data = wire.frames(*(rm.encode_example(row, schema=SCHEMA) for row in rows))
    if compression == "several":
        compression = COMPRESSIONS[episodes.start % 5]
    if compression in ("gzip", "zlib"):
        return zlib.compress(data, wbits=31 if compression == "gzip" else 15)
    return compressed.compress(compression, data, 2000) if data and compression != "none" else data


def write_everything(folder):
    """Flat shards in data/, which is also a TFDS folder, and partitions in table/."""
    for compression, (number, episodes) in itertools.product(COMPRESSIONS, enumerate(SHARDS)):
        flat = f"data/{compression}-{number:05}-of-{len(SHARDS):05}"
        for name in (flat, f"table/part={number}/{compression}"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(shard_of(episodes, compression))
    rm.manifest([folder / "data", folder / "table/*/*"], sync=False)
    some = [folder / "data/*-00002-of-*", folder / "table/part=0/*"]
    rm.manifest(some, folder.parent / "some.manifest", sync=False)
    split = {"name": "none", "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}"}
    split["shardLengths"] = [str(len(each)) for each in SHARDS]
    steps = hand.sequence(hand.group(token=hand.tensor("int64"), frame=hand.tensor("string")))
    features = hand.group(id=hand.tensor("int64"), steps=steps)
    (folder / "data/dataset_info.json").write_text(json.dumps({"name": "toy", "splits": [split]}))
    (folder / "data/features.json").write_text(json.dumps(features))


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combinations") / "all"
    write_everything(folder)
    with stores.serving(folder) as found:
        yield found


@dataclass(frozen=True)
class Copy:
    """One way to come by the episodes."""

    layout: str
    compression: str = "none"
    store: str = "local"
    manifest: object = False

    def open(self, roots):
        root, options, _ = roots[self.store]
        options = {"storage_options": options, "manifest": self.manifest}
        if self.manifest == "some":
            options["manifest"] = Path(roots["local"].url).with_name("some.manifest")
        if self.layout == "tfds":
            return rm.open_tfds(f"{root}/data", "none", **options)
        shards = f"{root}/data/{self.compression}@{len(SHARDS)}"
        if self.layout == "partitions":
            shards = [f"{root}/table/part={n}/{self.compression}" for n in range(len(SHARDS))]
            return rm.open(shards, overrides=SCHEMA, partitions=True, **options)
        if self.layout == "raw":
            records = rm.open(shards, raw=True, **options)
            return records.map(lambda b: rm.decode_examples(b["record"], SCHEMA), schema=SCHEMA)
        return rm.open(shards, None if self.layout == "inferred" else SCHEMA, **options)


def draw_copy(draw, like):
    return replace(
        like,
        store=draw(st.sampled_from(stores.NAMES)),
        manifest=draw(st.sampled_from([True, False, "some"])),
    )


def shuffling(draw):
    seed, window = draw(st.integers(0, 3)), draw(st.sampled_from([None, 1, 3]))
    return lambda data: data.shuffle(seed, window, block_bytes=3000)


def draw_picking(draw):
    """A view that picks or moves rows, whatever their columns."""
    start, size = draw(st.integers(0, 3)), draw(st.integers(8, 25))
    return draw(
        st.sampled_from(
            [
                lambda data: data,
                shuffling(draw),
                lambda data: data[start : start + size],
                lambda data: rm.concat([data[start:], data[:start]]),
            ]
        )
    )


EPISODE_VIEWS = {
    "none": lambda data: data,
    "map": lambda data: data.map(dict),
    "map of rows": lambda data: data.map(dict, per_row=True, schema=data.schema),
    "filter": lambda data: data.filter(lambda batch: batch["id"] % 4 != 1, ["id"]),
    "group_by": lambda data: rm.concat(reversed(data.group_by("id").values())),
}


def windows(lists):
    return [
        [each[max(at - 1, 0)], each[at], each[min(at + 1, len(each) - 1)]]
        for each in lists
        for at in range(len(each))
    ]


def padded(rows):
    return [row + [0] * (LENGTH - len(row)) for row in rows if row]


def cut(lists):
    tokens = list(itertools.chain(*lists))
    return padded(tokens[at : at + LENGTH] for at in range(0, len(tokens), LENGTH))


def first_fit(lists):
    rows = []
    for at in range(0, len(lists), 6):
        group = [[] for _ in range(6)]
        for each in lists[at : at + 6]:
            next(row for row in group if len(row + each) <= LENGTH).extend(each)
        rows += group
    return padded(rows)


# A view of the episodes, and what it makes of their lists of tokens.
SHAPES = {
    "episodes": (lambda data: data, list),
    "steps": (lambda data: data.steps(windows={"token": [-1, 0, 1], "frame": [-1, 0]}), windows),
    "pack": (lambda data: data.pack(LENGTH, ["steps/token"]), cut),
    "pack whole": (lambda data: data.pack(LENGTH, ["steps/token"], False, lookahead=6), first_fit),
    "pack of steps": (
        lambda data: data.steps(windows={"token": [-1, 0, 1]}).pack(LENGTH, ["token"]),
        lambda lists: cut(windows(lists)),
    ),
}


def tokens_in(data):
    return [row.get("token", row.get("steps/token")).tolist() for row in data]


def draw_chain(draw, shape, plain):
    """A function of a dataset of the episodes. What it makes of `plain` is checked with lists."""
    before = EPISODE_VIEWS[draw(st.sampled_from(list(EPISODE_VIEWS)))], draw_picking(draw)
    first, second = draw(st.permutations(before))
    (view, model), last = SHAPES[shape], draw_picking(draw)
    episodes = second(first(plain))
    assert tokens_in(view(episodes)) == model([tokens_of(row["id"]) for row in episodes])
    return lambda data: last(view(second(first(data))))


def draw_batching(draw, chains, plain):
    """A function of a dataset of the episodes that gives a loader, and the lanes that it allows."""
    size, kind = draw(st.sampled_from([2, 4, 6])), draw(st.sampled_from(["batch", "mix", "blend"]))
    fewest = min(len(chain(plain)) for chain in chains)
    lanes = draw(st.sampled_from([n for n in (size, 2, None) if (n or 1) <= fewest] or [None]))

    def make(data):
        parts = [chain(data) for chain in chains]
        if kind == "mix" and fewest >= size:
            return rm.mix(parts, [size - 1, 1], "all", "from")
        if kind == "blend" and fewest:
            return rm.blend(parts, [3, 1], size, 5, {7: [1, 2]}, "from")
        return parts[0].batch(size)

    return make, lanes


def finish(batch, keys):
    return (AUGMENT(batch, keys) if "frame" in batch else batch) | {"key": keys}


def loop(loader, world, lanes, state=None):
    """For each step of two epochs, the rows of all ranks, and the state after it."""
    ranks = [
        loader.shard(rank, world, "pad", lanes=lanes).random_map(finish).repeat(2)
        for rank in range(world)
    ]
    for each in ranks if state else ():
        each.load_state_dict(json.loads(state))
    for parts in zip(*ranks, strict=True):
        rows = [
            {name: column[at] for name, column in part.items()}
            for part in map(wire.plain, parts)
            for at, is_valid in enumerate(part["_valid"])
            if is_valid
        ]
        (state,) = {json.dumps(each.state_dict()) for each in ranks}
        yield rows if lanes else sorted(rows, key=lambda row: row["key"]), state


@contextlib.contextmanager
def new_cache(cache_folder):
    with mock.patch.dict(os.environ, RECMILL_CACHE_DIR=f"{cache_folder}/{os.urandom(6).hex()}"):
        yield


def draw_setup(draw, roots):
    layout = draw(st.sampled_from(["schema", "inferred", "partitions", "tfds", "raw"]))
    compression = "none" if layout == "tfds" else draw(st.sampled_from(COMPRESSIONS))
    shape = draw(st.sampled_from(list(SHAPES)[::-1]))
    return Copy(layout, compression), shape, Copy(layout, compression).open(roots)


@FEWER
@given(st.data())
def test_batches_and_states_are_those_of_a_local_copy_on_one_rank(roots, cache_folder, choices):
    draw = choices.draw
    local, shape, plain = draw_setup(draw, roots)
    make, lanes = draw_batching(draw, [draw_chain(draw, shape, plain) for _ in range(2)], plain)
    expected = list(loop(make(plain), 1, lanes))
    worlds = st.sampled_from([n for n in (3, 2, 1, 6) if (lanes or n) % n == 0])
    done, state = draw(st.integers(0, max(len(expected) - 1, 0))), None
    for steps in (expected[:done], expected[done:]):
        with new_cache(cache_folder):
            data = draw_copy(draw, local).open(roots)
            with contextlib.closing(loop(make(data), draw(worlds), lanes, state)) as found:
                assert list(itertools.islice(found, len(steps))) == steps
        state = steps[-1][1] if steps else None


@FEWER
@given(st.data())
def test_a_written_view_holds_its_rows(roots, cache_folder, tmp_path, choices):
    draw = choices.draw
    local, shape, plain = draw_setup(draw, roots)
    chain, output = draw_chain(draw, shape, plain), tmp_path / os.urandom(6).hex()
    with new_cache(cache_folder):
        data = chain(draw_copy(draw, local).open(roots))
        name = draw(st.sampled_from(["a", "a@2.gz"]))
        rm.write(output / name, data, manifest=True, sync=False)
        assert rm.diff(data, output).same
    assert rm.verify(output, manifest=True).ok
    assert tokens_in(rm.open(output, data.schema)) == tokens_in(chain(plain))


def renumbered(batch):
    return {"id": batch["id"] + 100}


# Each job, and what it makes of the ids. None if it chooses their order.
JOBS = {
    "merge": (lambda a, b, **more: rm.merge(a, f"{b}/part@3", **more), list),
    "repair": (rm.repair, list),
    "shuffle": (lambda a, b, **more: rm.shuffle(a, f"{b}/part@2", **more), None),
    "edit": (
        lambda a, b, **more: rm.edit(a, b, where=lambda batch: batch["id"] % 3 != 1, **more),
        lambda ids: [n for n in ids if n % 3 != 1],
    ),
    "add_field": (
        lambda a, b, **more: rm.add_field(a, b, renumbered, ["id"], True, **more),
        lambda ids: [n + 100 for n in ids],
    ),
}


@FEWER
@given(st.data())
def test_a_chain_of_jobs_keeps_its_records_and_manifests_true(roots, tmp_path, choices):
    draw = choices.draw
    root, options, _ = roots[draw(st.sampled_from(["local", "memory", "gcs"]))]
    first = f"{root}/data/{draw(st.sampled_from(COMPRESSIONS))}@{len(SHARDS)}"
    paths, ids, folder = first, list(range(25)), None
    for _ in range(3):
        name = draw(st.sampled_from(list(JOBS)))
        if not folder or name in ("merge", "shuffle") or draw(st.booleans()):
            folder = f"{tmp_path}/{os.urandom(6).hex()}"
        job, change = JOBS[name]
        job(
            paths,
            folder,
            compression=draw(st.sampled_from(["auto", "gzip", "none"])),
            manifest=draw(st.booleans()),
            storage_options=options if paths is first else None,
            overwrite=True,
            sync=False,
        )
        paths = folder
        found = [row["id"] for row in rm.open(folder, SCHEMA)[::-1]][::-1]
        assert found == change(ids) if change else Counter(found) == Counter(ids)
        ids = found
        assert rm.verify(folder, parse=True).ok
        assert tokens_in(rm.open(folder, SCHEMA).pack(LENGTH, ["steps/token"])) == cut(
            tokens_of(n % 100) for n in ids
        )
    both = len(set(ids) & set(range(25)))
    found = rm.diff(rm.open(first, SCHEMA, storage_options=options), folder, "id")
    assert (found.unchanged, found.removed, found.added) == (both, 25 - both, len(ids) - both)
