import numpy as np
import pytest

import recmill as rm


def _plain(value):
    return (
        value.tolist()
        if isinstance(value, np.ndarray)
        else list(map(_plain, value))
        if isinstance(value, list)
        else value
    )


@pytest.fixture(scope="session")
def rows_in():
    """The records of a file as dicts of lists."""

    def read(path):
        examples = map(rm.decode_example, rm.read_records(path))
        return [{name: _plain(value) for name, value in row.items()} for row in examples]

    return read


@pytest.fixture
def imported(tmp_path, rows_in):
    """Converts the content of a text file, and returns the records."""

    def run(content, name="in.csv", schema=None, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        result = rm.convert(path, tmp_path / "out", schema, overwrite=True, sync=False, **options)
        rows = rows_in(result.paths)
        assert result.records == len(rows)
        return rows

    return run


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Text is read a few bytes at a time, so that every kind of cut is met."""
    monkeypatch.setattr("recmill.jobs.convert.text.BLOCK_BYTES", 7)
