"""The inputs. TensorFlow writes them, so that they have protobuf's layout and not recmill's."""

import functools

import numpy as np

from benchmarks.harness import DATA

ROWS = 100_000
FLOATS = [f"float_{i:02}" for i in range(25)]
INTS = [f"int_{i:02}" for i in range(25)]
MIX_COUNTS = [300, 100, 100]
CLICK_LISTS = [f"user/history_{i}" for i in range(6)]
CLICK_TEXTS = [f"query/token_{i}" for i in range(4)]
CLICK_SCORES = [f"item/score_{i}" for i in range(10)]


@functools.cache
def tensorflow():
    import tensorflow

    return tensorflow


def stored(name, make_records):
    """The path of an input file, written on first use."""
    path = DATA / name
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{name}")
        with tensorflow().io.TFRecordWriter(
            str(draft), "GZIP" if name.endswith(".gz") else ""
        ) as out:
            for record in make_records():
                out.write(record)
        draft.rename(path)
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


def table(suffix=""):
    """104 MB; 25 MB with the suffix ".gz"."""
    return stored(f"table.tfrecord{suffix}", _table_records)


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
