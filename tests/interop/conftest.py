import threading

import numpy as np
import pytest

import recmill as rm


@pytest.fixture
def numbers(tmp_path):
    """100 records: `id` counts them, `x` is a pair, and `label` follows from `id`."""
    ids = np.arange(100)
    path = tmp_path / "numbers.tfrecord"
    rm.write(path, {"id": ids, "x": np.stack([ids, -ids], 1) / 100, "label": ids % 2}, sync=False)
    return rm.open(path)


@pytest.fixture
def varied(tmp_path):
    """Three records with a column of each form."""
    schema = {
        "name": rm.Fixed("bytes"),
        "text": rm.Fixed("str"),
        "ids": rm.VarLen("int64"),
        "words": rm.VarLen("bytes"),
        "steps": rm.Sequence(rm.VarLen("float32")),
        "image": rm.Tensor("uint8", (2, 2)),
    }
    columns = {
        "name": [b"a\0", b"", b"\xff"],
        "text": ["é", "b", ""],
        "ids": [[1, 2], [], [3]],
        "words": [[b"x"], [], [b"y", b"z"]],
        "steps": [[[1.0], []], [], [[2.0, 3.0]]],
        "image": np.arange(12, dtype=np.uint8).reshape(3, 2, 2).tolist(),
    }
    rm.write(tmp_path / "varied.tfrecord", columns, schema, sync=False)
    return rm.open(tmp_path / "varied.tfrecord", schema), columns


@pytest.fixture
def new_threads():
    """Lists recmill's threads that began during this test and still run."""
    before = set(threading.enumerate())
    return lambda: [t for t in set(threading.enumerate()) - before if t.name == "recmill"]
