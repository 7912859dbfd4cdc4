"""Random chains of sources, views and loaders, each compared with the same chain on plain lists.

A new source, view, loader or step joins by one function under the matching decorator. It draws its
own arguments, and does the same thing to recmill's object and to the lists.
"""

import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import compressed
import numpy as np
import pytest
import tfds_by_hand
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import recmill as rm

# Many of these chains are legal but unwise, and get a warning.
pytestmark = pytest.mark.filterwarnings("ignore::recmill.RecmillWarning")

SOURCES, VIEWS, LOADERS, STEPS = [], [], [], []
SIZES = [0, 1, 7, 12, 30]
TFDS_IDS = [i for size in SIZES for i in range(100 * size, 101 * size)]
LISTED = ["zstd", None, "hadoop-lz4"]  # the compressions of the files with a manifest
SCHEMA = {"id": rm.Fixed("int64"), "twice": rm.Fixed("int64")}


def entry_in(table):
    return lambda function: table.append(function) or function


def draw_entry(draw, table):
    return {each.__name__: each for each in table}[
        draw(st.sampled_from([f.__name__ for f in table]))
    ]


def columns_of(ids):
    return {"id": np.array(ids, np.int64), "twice": 2 * np.array(ids, np.int64)}


def ids_of(batch):
    assert (batch["twice"] == 2 * batch["id"]).all()
    return batch["id"].tolist()


def read_epoch(dataset, epoch):
    loader = dataset.batch(1000).prefetch(0)
    loader.set_epoch(epoch)
    return [i for batch in loader for i in ids_of(batch)]


@dataclass(frozen=True)
class Data:
    """A dataset, and the ids that it must give in each epoch."""

    real: rm.Dataset
    ids: Callable[[int], list[int]]

    def __len__(self):
        return len(self.ids(0))


def fixed(real, ids):
    return Data(real, lambda epoch: ids)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for size, compression in itertools.product(SIZES, ["none", "gzip"]):
        columns = columns_of(range(100 * size, 101 * size))
        path = folder / f"{compression}{size}"
        rm.write(path, columns, shards=3, compression=compression, sync=False)
    for size in SIZES:
        (listed := folder / f"listed{size}").mkdir()
        for path, kind in zip(sorted(folder.glob(f"none{size}-*")), LISTED, strict=True):
            data = path.read_bytes()
            (listed / path.name).write_bytes(compressed.compress(kind, data) if kind else data)
        rm.manifest(listed, sync=False)
        for i in range(100 * size, 101 * size):  # `twice` is in the folder's name alone
            name = "part.gz" if i % 2 else "part"
            row = {"id": float(i) if i % 3 else i}
            rm.write(folder / f"table{size}/twice={2 * i}" / name, [row], sync=False)
        rm.write(folder / f"table{size}/twice=0/empty", [], sync=False)
    features = dict.fromkeys(SCHEMA, tfds_by_hand.tensor("int64"))
    tfds_by_hand.write(folder / "tfds", features, columns_of(TFDS_IDS), shards=7)
    return folder


@entry_in(SOURCES)
def arrays(ids, folder):
    return rm.from_arrays(columns_of(ids))


@entry_in(SOURCES)
def plain_files(ids, folder):
    return rm.open(folder / f"none{len(ids)}@3", SCHEMA)


@entry_in(SOURCES)
def gzip_files(ids, folder):
    return rm.open(folder / f"gzip{len(ids)}@3", SCHEMA)


@entry_in(SOURCES)
def listed_files(ids, folder):
    return rm.open(folder / f"listed{len(ids)}", SCHEMA, manifest=True)


@entry_in(SOURCES)
def raw_records(ids, folder):
    records = rm.open(folder / f"gzip{len(ids)}@3", raw=True)
    return records.map(lambda batch: rm.decode_examples(batch["record"], SCHEMA), schema=SCHEMA)


@entry_in(SOURCES)
def partitions_of_two_kinds(ids, folder):
    overrides = dict.fromkeys(SCHEMA, rm.Fixed("int64", cast=True))
    return rm.open(folder / f"table{len(ids)}", overrides=overrides, partitions=True)


@entry_in(SOURCES)
def tfds_split(ids, folder):
    first = TFDS_IDS.index(ids[0]) if ids else 0
    return rm.open_tfds(folder / "tfds", f"train[{first}:{first + (len(ids) or 1)}]")[: len(ids)]


@entry_in(SOURCES)
def narrower_fixed_length(ids, folder):
    table = np.array([(i, 2 * i) for i in ids], [("id", "<i4"), ("twice", "<i4")])
    return rm.from_fixed_length(table.tobytes(), 8, layout=table.dtype)


@entry_in(SOURCES)
def zipped_columns(ids, folder):
    left = rm.open(folder / f"gzip{len(ids)}@3", SCHEMA, columns=["id"])
    return left.zip(rm.from_arrays({"twice": columns_of(ids)["twice"]}))


@entry_in(VIEWS)
def sliced(draw, data, draw_other):
    key = draw(st.slices(len(data) + 1))
    return fixed(data.real[key], data.ids(0)[key])


@entry_in(VIEWS)
def indexed(draw, data, draw_other):
    picks = draw(st.lists(st.integers(-len(data), len(data) - 1))) if len(data) else []
    picks = sorted(picks) if draw(st.booleans()) else picks
    return fixed(data.real[picks], [data.ids(0)[pick] for pick in picks])


@entry_in(VIEWS)
def masked(draw, data, draw_other):
    mask = np.random.default_rng(draw(st.integers(0, 9))).random(len(data)) < 0.7
    return fixed(data.real[mask], list(itertools.compress(data.ids(0), mask)))


@entry_in(VIEWS)
def filtered(draw, data, draw_other):
    name, factor = draw(st.sampled_from([("id", 1), ("twice", 2)]))
    columns = draw(st.sampled_from([[name], ["twice", "id"], None]))
    real = data.real.filter(lambda batch: batch[name] % 3 != 1, columns)
    return fixed(real, [i for i in data.ids(0) if factor * i % 3 != 1])


@entry_in(VIEWS)
def concatenated(draw, data, draw_other):
    parts = draw(st.permutations([data, *(draw_other() for _ in range(draw(st.integers(0, 2))))]))
    real = rm.concat([part.real for part in parts])
    return Data(real, lambda epoch: [i for part in parts for i in part.ids(epoch)])


@entry_in(VIEWS)
def interleaved(draw, data, draw_other):
    parts = [data, *(draw_other() for _ in range(draw(st.integers(1, 2))))]
    blocks, cycle = [draw(st.integers(1, 4)) for _ in parts], draw(st.integers(1, 3))

    def ids(epoch):
        waiting = [(iter(part.ids(epoch)), n) for part, n in zip(parts, blocks, strict=True)]
        slots, found = [None] * cycle, []
        while waiting or any(slots):
            for at in range(cycle):
                if slot := slots[at] or (waiting and waiting.pop(0)):
                    turn = list(itertools.islice(*slot))
                    found += turn
                    slots[at] = slot if len(turn) == slot[1] else None
        return found

    return Data(rm.interleave([part.real for part in parts], blocks, cycle), ids)


@entry_in(VIEWS)
def zipped(draw, data, draw_other):
    """An extra column would not fit later joins, so the zip is checked here and then left."""
    places = rm.from_arrays({"place": np.arange(len(data))})
    pair = places.zip(data.real) if draw(st.booleans()) else data.real.zip(places)
    columns = draw(st.sampled_from([["place"], ["id", "place"]]))
    loader = pair.filter(lambda batch: batch["place"] % 2 == 0, columns).batch(5)
    loader.set_epoch(1)
    found = [row for batch in loader for row in zip(batch["place"], ids_of(batch), strict=True)]
    assert found == list(enumerate(data.ids(0)))[::2]
    return data


@entry_in(VIEWS)
def mapped_rows(draw, data, draw_other):
    def remake(rows):
        return {"id": rows["twice"] // np.int64(2) + 1, "twice": rows["twice"] + np.int64(2)}

    options = {"columns": draw(st.sampled_from([["twice"], None])), "per_row": draw(st.booleans())}
    schema = SCHEMA if draw(st.booleans()) or not len(data) else None
    real = data.real.map(remake, schema=schema, **options)
    return Data(real, lambda epoch: [i + 1 for i in data.ids(epoch)])


@entry_in(VIEWS)
def stepped(draw, data, draw_other):
    """Each row becomes an episode of up to two steps."""

    def unroll(row):
        return {"steps/id": [row["id"] + step for step in range(row["id"] % 3)]}

    steps = data.real.map(unroll, per_row=True, schema={"steps/id": rm.VarLen("int64")}).steps()
    real = steps.map(lambda batch: columns_of(batch["id"]), schema=SCHEMA)
    return fixed(real, [i + step for i in data.ids(0) for step in range(i % 3)])


@entry_in(VIEWS)
def packed(draw, data, draw_other):
    """Rows of one value undo the lists."""
    lists = data.real.map(
        lambda row: {"id": [row["id"]] * (row["id"] % 3)},
        per_row=True,
        schema={"id": rm.VarLen("int64")},
    )
    real = lists.pack(1).map(lambda batch: columns_of(batch["id"][:, 0]), schema=SCHEMA)
    return fixed(real, [i for i in data.ids(0) for _ in range(i % 3)])


@entry_in(VIEWS)
def grouped(draw, data, draw_other):
    real = rm.concat(data.real.group_by("twice").values()) if len(data) else data.real[:]
    return fixed(real, sorted(data.ids(0)))


@entry_in(VIEWS)
def shuffled(draw, data, draw_other):
    """The permutation depends on the length alone, so shuffling the positions shows it."""
    seed = draw(st.integers(0, 3))
    places = rm.from_arrays(columns_of(range(len(data)))).shuffle(seed)

    @functools.cache
    def ids(epoch):
        order, before = read_epoch(places, epoch), data.ids(epoch)
        assert sorted(order) == list(range(len(data)))
        return [before[place] for place in order]

    return Data(data.real.shuffle(seed), ids)


@entry_in(VIEWS)
def shuffled_in_windows(draw, data, draw_other):
    """The order depends on the storage, so one plain pass sets what all other reads must give."""
    real = data.real.shuffle(draw(st.integers(0, 3)), draw(st.integers(1, 3)), block_bytes=70)

    @functools.cache
    def ids(epoch):
        found = read_epoch(real, epoch)
        assert sorted(found) == sorted(data.ids(epoch))
        return found

    return Data(real, ids)


def draw_data(draw, folder, most_views=4):
    size = draw(st.sampled_from([30, 12, 7, *SIZES]))
    ids = list(range(100 * size, 101 * size))
    data = fixed(draw_entry(draw, SOURCES)(ids, folder), ids)
    for _ in range(draw(st.integers(0, most_views))):
        data = draw_entry(draw, VIEWS)(draw, data, lambda: draw_data(draw, folder, most_views // 3))
    return data


@dataclass(frozen=True)
class Batches:
    """A way to make a loader, and the global batches that it must give in each epoch."""

    make: Callable[[], rm.Loader]
    batches: Callable[[int], list[list[int]]]
    size: int
    repeats: int = 1
    is_mixed: bool = False
    is_blended: bool = False


@entry_in(LOADERS)
def batched(draw, draw_source):
    data, size, drops = draw_source(), draw(st.integers(1, 8)), draw(st.booleans())

    def batches(epoch):
        ids = data.ids(epoch)
        cut = [ids[at : at + size] for at in range(0, len(ids), size)]
        return [batch for batch in cut if len(batch) == size or not drops]

    return Batches(lambda: data.real.batch(size, drops), batches, size)


@entry_in(LOADERS)
def mixed(draw, draw_source):
    parts = [draw_source() for _ in range(draw(st.integers(1, 3)))]
    parts = [part or fixed(arrays([5, 6], None), [5, 6]) for part in parts]
    counts = [draw(st.integers(1, min(len(part), 4))) for part in parts]
    until = draw(st.sampled_from(["first", "all", 1, 5]))
    lasts = [len(part) / count for part, count in zip(parts, counts, strict=True)]
    steps = {"first": int(min(lasts)), "all": int(np.ceil(max(lasts)))}.get(until, until)
    blocks = int(np.gcd.reduce(counts))
    pattern = [k for k, count in enumerate(counts) for _ in range(count // blocks)] * blocks

    def restarting(part, epoch):
        for number in itertools.count():
            yield from part.ids(epoch + (number << 32))

    def batches(epoch):
        feeds = [restarting(part, epoch) for part in parts]
        return [[next(feeds[k]) for k in pattern] for _ in range(steps)]

    reals = [part.real for part in parts]
    return Batches(lambda: rm.mix(reals, counts, until), batches, sum(counts), is_mixed=True)


@entry_in(LOADERS)
def blended(draw, draw_source):
    """The sequence of sources depends on the weights alone, so blending their numbers shows it."""
    parts = [draw_source() for _ in range(draw(st.integers(1, 3)))]
    parts = [part or fixed(arrays([5, 6], None), [5, 6]) for part in parts]
    arguments = (
        [draw(st.integers(1, 9)) for _ in parts],
        draw(st.integers(1, 8)),
        draw(st.integers(1, 4)),
    )
    numbers = rm.blend([arrays([k], None) for k in range(len(parts))], *arguments).prefetch(0)

    def batches(epoch):
        feeds = [itertools.chain.from_iterable(map(part.ids, itertools.count())) for part in parts]
        numbers.set_epoch(0)
        drawn = [[next(feeds[k]) for k in batch["id"]] for batch in numbers.repeat(epoch + 1)]
        return drawn[-len(numbers) :]

    reals = [part.real for part in parts]
    return Batches(lambda: rm.blend(reals, *arguments), batches, arguments[1], is_blended=True)


@entry_in(STEPS)
def repeated(draw, model):
    count = draw(st.integers(1, 2))
    return replace(model, make=lambda: model.make().repeat(count), repeats=model.repeats * count)


@entry_in(STEPS)
def mapped(draw, model):
    threads = draw(st.integers(1, 2))
    return replace(model, make=lambda: model.make().map(dict, threads))


@entry_in(STEPS)
def prefetched(draw, model):
    batches = draw(st.sampled_from([0, 5]))
    return replace(model, make=lambda: model.make().prefetch(batches))


def draw_loader(draw, folder):
    model = draw_entry(draw, LOADERS)(draw, lambda: draw_data(draw, folder, 2))
    first_epoch = draw(st.integers(0, 2))
    plain = model

    def make():
        loader = plain.make()
        loader.set_epoch(first_epoch)
        return loader

    model = replace(model, make=make)
    for _ in range(draw(st.integers(0, 2))):
        model = draw_entry(draw, STEPS)(draw, model)
    return model, first_epoch


class World:
    """The loaders of all ranks, stepped together."""

    def __init__(self, draw, model):
        self.model, self.pads = model, draw(st.booleans())
        sizes = [n for n in range(1, 5) if self.pads or model.size % n == 0]
        self.size = draw(st.sampled_from(sizes))
        remainder = "pad" if self.pads else "drop"
        self.ranks = [model.make().shard(rank, self.size, remainder) for rank in range(self.size)]

    def expect(self, first_epoch, after=(0, 0)):
        """The (epoch, step, ids) of a loop, from the (epoch, step) `after` on."""
        return [
            (epoch, step, kept)
            for epoch in range(first_epoch, first_epoch + self.model.repeats)
            for step, ids in enumerate(self.model.batches(epoch))
            if (kept := ids if self.pads else ids[: len(ids) - len(ids) % self.size])
            and (epoch, step) >= after
        ]

    def check_loop(self, expected):
        """Runs one loop, and returns the state after each step."""
        states, real_rows = [], Counter()
        for (epoch, step, ids), *parts in zip(expected, *self.ranks, strict=True):
            assert len({len(part["id"]) for part in parts}) == 1
            shares = [np.array(ids_of(part))[part.get("_valid", ...)].tolist() for part in parts]
            found = list(itertools.chain(*shares))
            assert sorted(found) == sorted(ids)
            assert found == ids or (self.model.is_mixed and self.size > 1)
            assert np.ptp([len(share) for share in shares]) <= 1
            if step == 0 or real_rows[epoch, 0]:
                real_rows.update({(epoch, rank): len(share) for rank, share in enumerate(shares)})
                assert np.ptp([real_rows[epoch, rank] for rank in range(self.size)]) <= 1
            assert len({json.dumps(loader.state_dict()) for loader in self.ranks}) == 1
            states.append(json.loads(json.dumps(self.ranks[0].state_dict())))
        return states


@given(st.data())
def test_a_dataset_gives_the_rows_of_its_lists(folder, choices):
    data = draw_data(choices.draw, folder)
    assert len(data.real) == len(data)
    assert [row["id"] for row in data.real] == data.ids(0)
    assert [data.real[at]["id"] for at in range(0, len(data), 5)] == data.ids(0)[::5]
    assert read_epoch(data.real, 1) == data.ids(1)


@given(st.data())
def test_a_loader_gives_the_batches_of_its_lists_and_resumes_on_any_ranks(folder, choices):
    draw = choices.draw
    model, first_epoch = draw_loader(draw, folder)
    before = World(draw, model)
    expected = before.expect(first_epoch)
    assert {len(loader) for loader in before.ranks} == {len(expected)}
    states = before.check_loop(expected)
    if not states:
        return
    done, after = draw(st.integers(0, len(states) - 1)), World(draw, model)
    for loader in after.ranks:
        loader.load_state_dict(states[done])
    if done < len(states) - 1:
        after.check_loop(after.expect(first_epoch, after=expected[done + 1][:2]))
    after.check_loop(after.expect(first_epoch + model.repeats))


@given(st.data())
def test_lanes_give_each_row_as_often_as_the_lists_do_on_any_ranks(folder, choices):
    model, first_epoch = draw_loader(choices.draw, folder)
    assume(not model.is_blended)  # its lanes repeat runs of their own, as below
    lanes = choices.draw(st.sampled_from([n for n in range(1, 9) if model.size % n == 0]))

    def loop(world, state=None):
        ranks = [model.make().shard(rank, world, "pad", lanes=lanes) for rank in range(world)]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        for parts in zip(*ranks, strict=True):
            real = [np.array(ids_of(part))[part["_valid"]].tolist() for part in parts]
            yield list(itertools.chain(*real)), ranks[0].state_dict()

    steps = list(loop(1))
    assert list(loop(lanes)) == steps
    epochs = range(first_epoch, first_epoch + model.repeats)
    expected = [ids for epoch in epochs for ids in model.batches(epoch)]
    assert [len(ids) for ids, _ in steps] == list(map(len, expected))
    assert Counter(i for ids, _ in steps for i in ids) == Counter(itertools.chain(*expected))
    if len(steps) > 1:
        done = choices.draw(st.integers(0, len(steps) - 2))
        assert list(loop(lanes, steps[done][1])) == steps[done + 1 :]


@settings(max_examples=max(settings().max_examples // 8, 1))  # each has three runs
@given(st.data())
def test_a_blends_lanes_repeat_their_runs_through_resumes_with_other_weights(folder, choices):
    draw = choices.draw
    lanes = draw(st.sampled_from([4, 2, 3]))
    parts = [draw_data(draw, folder, 2) for _ in range(3)]
    parts = [
        p if len(p) >= lanes else fixed(arrays([5, 6, 7, 8], None), [5, 6, 7, 8]) for p in parts
    ]

    def run_of(part, lane):
        for number in itertools.count():
            yield from np.array_split(part.ids(number), lanes)[lane]

    feeds = [[run_of(part, lane) for part in parts] for lane in range(lanes)]
    state = None
    for _ in range(3):
        keys = draw(st.lists(st.integers(0, 2), min_size=1, unique=True))
        weights, each = [draw(st.integers(1, 9)) for _ in keys], draw(st.integers(1, 4))
        blend = rm.blend({k: parts[k].real for k in keys}, weights, each * lanes, None, None, "key")
        world = draw(st.sampled_from([n for n in range(1, 5) if lanes % n == 0]))
        ranks = [blend.shard(rank, world, lanes=lanes) for rank in range(world)]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        for batches in itertools.islice(zip(*ranks, strict=True), draw(st.integers(1, 4))):
            drawn = np.concatenate([batch["key"] for batch in batches]).reshape(lanes, each)
            assert (drawn == drawn[0]).all()
            expected = [next(own[key]) for own in feeds for key in drawn[0]]
            assert [i for batch in batches for i in ids_of(batch)] == expected
            state = json.loads(json.dumps(ranks[-1].state_dict()))
