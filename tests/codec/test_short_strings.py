"""Strings that become objects a batch at a time are those that decoding gives at once."""

import sys

import numpy as np
import pytest
import wire
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill._native import ShortStrings, Spans
from recmill.codec.batch import batch_bytes, slice_batch
from recmill.codec.decode import Decoder
from recmill.tfrecord.records import Records

ROWS = 3000
COLUMNS = {
    "one value": lambda row: "cat",
    "categories": lambda row: f"kind {row % 37}",
    "ids": lambda row: f"user {row}",
    "empty": lambda row: "",
    "zeros at the end": lambda row: "a" + "\0" * (row % 20),
    "categories, then ids": lambda row: f"user {row * (row > 400)}",
    "categories and a few sentences": lambda row: f"word {row} " * 9 if row % 50 == 0 else "a",
    "one huge": lambda row: "h" * 100_000 if row == 1500 else "",
    "accents": lambda row: "é" if row == 2999 else "e",
    "long": lambda row: f"{row:300}",
}


def decoded_for_slicing(field, values):
    records = [rm.encode_example({"x": value}) for value in values]
    return Decoder({"x": field}).decode_for_slicing(Records(Spans.from_objects(records)))


@pytest.mark.parametrize("kind", ["bytes", "str"])
@pytest.mark.parametrize("name", COLUMNS)
def test_a_loader_gives_every_string(tmp_path, name, kind):
    texts = list(map(COLUMNS[name], range(ROWS)))
    values = texts if kind == "str" else [text.encode() for text in texts]
    waits = type(decoded_for_slicing(rm.Fixed(kind), texts)["x"]) is ShortStrings
    assert waits == (name != "long" and (name, kind) != ("accents", "str"))

    rm.write(tmp_path / "a", {"x": texts, "row": np.arange(ROWS)})
    dataset = rm.open(tmp_path / "a", {"x": rm.Fixed(kind), "row": rm.Fixed("int64")})
    for loader in (dataset.batch(32), dataset.shuffle(seed=0).batch(7).map(dict)):
        batches = list(loader)
        assert all(batch["x"].dtype == object and batch["x"].flags.writeable for batch in batches)
        rows, found = (np.concatenate([batch[key] for batch in batches]) for key in ("row", "x"))
        assert found[np.argsort(rows)].tolist() == values


@given(st.lists(st.binary(max_size=20), min_size=1, max_size=6), st.integers(0, 600), st.data())
def test_any_slice(choices, count, data):
    values = [choices[row * row % len(choices)] for row in range(count)]
    batch = decoded_for_slicing(rm.Fixed("bytes"), values)
    start, stop = sorted(data.draw(st.integers(0, count)) for _ in range(2))
    assert slice_batch(batch, start, stop)["x"].tolist() == values[start:stop]
    with pytest.raises(IndexError):
        slice_batch(batch, start, count + 1)


def test_absent_rows_get_the_default():
    batch = decoded_for_slicing(rm.Fixed("str", default="none"), ["a", None, ""] * 200)
    assert slice_batch(batch, 0, 600)["x"].tolist() == ["a", "none", ""] * 200


def test_bad_text_is_placed_after_the_batches_before_it(tmp_path):
    values = [b"\xff" if row == 2001 else b"text" for row in range(ROWS)]
    with rm.TFRecordWriter(tmp_path / "a") as writer:
        for value in values:
            writer.write(wire.example(x=wire.strings(value)))
    batches = []
    with pytest.raises(rm.SchemaError, match="UTF-8") as caught:
        batches.extend(rm.open(tmp_path / "a", {"x": rm.Fixed("str")}).batch(10))
    assert (caught.value.record, len(batches)) == (2001, 200)


@pytest.mark.parametrize("name", ["categories", "ids"])
def test_a_slice_alone_keeps_its_strings(name):
    batch = decoded_for_slicing(rm.Fixed("bytes"), map(COLUMNS[name], range(ROWS)))
    assert 4 * ROWS < batch_bytes(batch) < 16 * ROWS
    part, control = slice_batch(batch, 5, 6)["x"], np.array([bytes(9)], object)
    del batch
    counts = [sys.getrefcount(column[0]) for column in (part, control)]
    assert counts[0] == counts[1]
