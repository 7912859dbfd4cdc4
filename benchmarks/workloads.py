"""The inputs. TensorFlow writes them, so that they have protobuf's layout and not recmill's."""

import functools
import os

import numpy as np

from benchmarks.harness import DATA, warm

ROWS = 100_000
FLOATS = [f"float_{i:02}" for i in range(25)]
INTS = [f"int_{i:02}" for i in range(25)]
MIX_COUNTS = [300, 100, 100]
CLICK_LISTS = [f"user/history_{i}" for i in range(6)]
CLICK_TEXTS = [f"query/token_{i}" for i in range(4)]
CLICK_SCORES = [f"item/score_{i}" for i in range(10)]
TEXTS = [f"text_{i}" for i in range(20)]


@functools.cache
def tensorflow():
    import tensorflow

    return tensorflow


def stored(name, make_records):
    """The path of an input file, which is written on first use and is in the page cache."""
    path = DATA / name
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{os.getpid()}-{name}")
        with tensorflow().io.TFRecordWriter(
            str(draft), "GZIP" if name.endswith(".gz") else ""
        ) as out:
            for record in make_records():
                out.write(record)
        draft.rename(path)
    warm(path)
    return str(path)


def example(row):
    """Protobuf's bytes for a dict of lists."""
    message = tensorflow().train.Example()
    for name, values in row.items():
        kind = {float: "float_list", bytes: "bytes_list"}.get(
            type(next(iter(values), 0)), "int64_list"
        )
        getattr(message.features.feature[name], kind).value[:] = values
    return message.SerializeToString()


@functools.cache
def table_columns():
    """25 floats, and 25 integers that take one to six bytes as varints."""
    rng = np.random.default_rng(0)
    limits = [2, 100, 10**4, 10**7, 10**12] * 5
    floats = {name: rng.random(ROWS, np.float32) for name in FLOATS}
    return floats | {
        name: rng.integers(limit, size=ROWS) for name, limit in zip(INTS, limits, strict=True)
    }


@functools.cache
def _table_records():
    columns = table_columns()
    rows = zip(*(column[:, None].tolist() for column in columns.values()), strict=True)
    return [example(dict(zip(columns, row, strict=True))) for row in rows]


def table():
    """104 MB; 25 MB as gzip."""
    return stored("table.tfrecord", _table_records)


def gzipped(plain):
    """From the file, since protobuf orders a record's keys anew in each process."""
    name = f"{os.path.basename(plain)}.gz"
    return stored(name, lambda: tensorflow().data.TFRecordDataset(plain).as_numpy_iterator())


def table_parts():
    """The table cut 60/20/20."""
    cuts = {"neg": slice(60_000), "pos1": slice(60_000, 80_000), "pos2": slice(80_000, None)}
    return [
        stored(f"{name}.tfrecord", lambda cut=cut: _table_records()[cut])
        for name, cut in cuts.items()
    ]


def clicks():
    """20 features, of which each record has 16 in an order of its own; six are lists of ids."""
    rng = np.random.default_rng(1)

    def entry(name):
        if name in CLICK_LISTS:
            values = rng.integers(10**6, size=rng.integers(20)).tolist()
        else:
            values = [rng.random()] if name in CLICK_SCORES else [b"w%d" % rng.integers(10**9)]
        return example({name: values})[2:]  # without the two bytes that open the map

    def records():
        choices = [
            [entry(name) for _ in range(500)] for name in CLICK_LISTS + CLICK_TEXTS + CLICK_SCORES
        ]
        for picks in rng.integers(500, size=(ROWS, 20)):
            entries = b"".join(choices[i][picks[i]] for i in rng.permutation(20)[:16])
            high, low = divmod(len(entries), 128)
            yield bytes([0x0A, 0x80 | low, high]) + entries

    return stored("clicks.tfrecord", records)


def table_dicts(rows=30_000):
    """The table's first rows, as Python numbers."""
    lists = {name: column[:rows].tolist() for name, column in table_columns().items()}
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def text_columns():
    """Ten lists of 100 categories, five of unique ids, and five of 40 to 120 bytes of text."""
    rng = np.random.default_rng(0)

    def column(number):
        if number < 10:
            return [b"category_%d" % n for n in rng.integers(100, size=ROWS).tolist()]
        if number < 15:
            return [b"id%012d" % n for n in rng.integers(10**12, size=ROWS).tolist()]
        return [b"%d " % n * (8 + n % 16) for n in rng.integers(1000, 9999, ROWS).tolist()]

    return {name: column(number) for number, name in enumerate(TEXTS)}


def strings():
    def records():
        for row in zip(*text_columns().values(), strict=True):
            yield example({name: [value] for name, value in zip(TEXTS, row, strict=True)})

    return stored("strings.tfrecord", records)


def _vectors_in(name, make_rows):
    rng = np.random.default_rng(0)
    return stored(name, lambda: (example({"x": row.tolist()}) for row in make_rows(rng)))


def tokens():
    """10,000 rows of 2,048 ids, which take one to three bytes in no pattern."""
    return _vectors_in(
        "token_ids.tfrecord", lambda rng: (50_257 ** rng.random((10_000, 2048))).astype(np.int64)
    )


def vectors():
    """20,000 rows of 1,024 floats."""
    return _vectors_in("vectors.tfrecord", lambda rng: rng.random((20_000, 1024)))


def videos():
    """300 SequenceExamples of 300 steps of 1,024 bytes, as in YouTube-8M."""
    rng = np.random.default_rng(0)

    def video():
        message = tensorflow().train.SequenceExample()
        steps = message.feature_lists.feature_list["rgb"].feature
        for _ in range(300):
            steps.add().bytes_list.value.append(rng.bytes(1024))
        return message.SerializeToString()

    return stored("videos.tfrecord", lambda: (video() for _ in range(300)))
