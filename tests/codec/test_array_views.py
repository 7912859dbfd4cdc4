"""The extension's quick ways with arrays and spans agree with the plain ones."""

import sys

import numpy as np
import pytest
import wire
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill import _native
from recmill.codec.batch import batch_bytes, slice_batch

TEXT = "U" if np.__version__.startswith("1.") else "T"
TABLE = np.arange(120).reshape(6, 5, 4)
COLUMNS = {
    "vector": np.arange(6, dtype=np.float32),
    "strided": TABLE[::-1, ::2],
    "fortran": np.asfortranarray(TABLE),
    "read_only": np.broadcast_to(np.int8(3), (6, 2)),
    "no_values": np.zeros((6, 0)),
    "unaligned": np.zeros(49, np.uint8)[1:].view(">f8"),
    "objects": np.array([b"%d" % n for n in range(6)], object),
    "text": np.array(["long enough for the heap" * n for n in range(6)], TEXT),
    "many_axes": np.zeros((6, *[1] * 9)),
    "masked": np.ma.masked_less(np.arange(6), 3),
}


@pytest.mark.parametrize(("start", "stop"), [(0, 6), (2, 3), (1, 5), (3, 3), (4, 9), (-2, 6)])
def test_slices_are_those_of_numpy(start, stop):
    part = slice_batch(COLUMNS, start, stop)
    assert list(part) == list(COLUMNS)
    for name, column in COLUMNS.items():
        found, expected = part[name], column[start:stop]
        assert (type(found), found.flags) == (type(expected), expected.flags), name
        assert found.__array_interface__ == expected.__array_interface__, name
        assert found.base is expected.base or name == "masked", name
        assert found.tolist() == expected.tolist(), name


def test_other_columns_slice_themselves_and_no_reference_leaks():
    batch = {"x": np.zeros(3, [("a", "i4")]), "lists": rm.Ragged([1, 2, 3], [0, 2, 2, 3])}
    before = sys.getrefcount(batch["x"]), sys.getrefcount(batch["x"].dtype)
    assert slice_batch(batch, 1, 3)["lists"].to_list() == [[], [3]]
    after = sys.getrefcount(batch["x"]), sys.getrefcount(batch["x"].dtype)
    assert after == before
    with pytest.raises(IndexError):
        slice_batch({"x": np.array(1)}, 0, 1)


def test_checked_frames_cannot_be_made_writeable():
    frames = _native.Spans.from_objects([b"a"]).frames()
    with pytest.raises(ValueError, match="WRITEABLE"):
        frames.flags.writeable = True
    own = _native.allocate(4)
    own.flags.writeable = False
    own.flags.writeable = True
    own[:] = 7
    assert own.tolist() == [7] * 4


def test_the_size_of_a_batch_is_that_of_its_columns():
    batch = {"ints": TABLE[::2, 1], "floats": np.zeros(7, np.float32), "bytes": np.zeros(5, "u1")}
    assert batch_bytes(batch) == 3 * 4 * 8 + 7 * 4 + 5


ROWS = np.array([2, 0, 1, 2])
VECTORS = {
    "plain": ROWS,
    "strided": ROWS.repeat(2)[::2],
    "reversed": ROWS[::-1].copy()[::-1],
    "narrow": ROWS.astype(np.int32),
    "other_64_bits": ROWS.astype(np.longlong),
    "subclass": np.ma.array(ROWS),
}


@pytest.mark.parametrize("rows", VECTORS.values(), ids=VECTORS)
def test_a_kernel_takes_any_vector_of_integers(rows):
    spans, before = _native.Spans.from_objects([b"a", b"b", b"c"]), sys.getrefcount(rows)
    assert spans.take(rows).to_list() == [b"c", b"a", b"b", b"c"]
    assert sys.getrefcount(rows) == before
    with pytest.raises(TypeError):
        spans.take(rows.reshape(2, 2))
    for outside in rows + 1, rows - 1:
        with pytest.raises(IndexError):
            spans.take(outside)


@given(st.lists(st.binary(max_size=9), min_size=1, max_size=9), st.data())
def test_spans_know_their_size_and_frames_however_they_were_made(items, data):
    loose = _native.Spans.from_objects(items)
    made = [loose, _native.scan(loose.frames(), 0, 99)[0]]
    for _ in range(6):
        spans, other = data.draw(st.sampled_from(made)), data.draw(st.sampled_from(made))
        start, stop = sorted(data.draw(st.integers(0, len(spans))) for _ in range(2))
        picks = np.arange(start, stop)[::-2]
        made += spans.slice(start, stop), spans.take(picks), _native.Spans.concat([spans, other])
        for each in made[-3:]:
            assert each.nbytes == sum(map(len, each.to_list()))
            assert each.frames().tobytes() == wire.frames(*each.to_list())


@pytest.mark.parametrize(("start", "stop"), [(0, 5), (-2, 1), (3, 3), (4, 1), (2**40, 2**40 + 2)])
def test_counting_up_is_numpys_range(start, stop):
    np.testing.assert_array_equal(
        _native.count_up(start, stop), np.arange(start, stop), strict=True
    )
