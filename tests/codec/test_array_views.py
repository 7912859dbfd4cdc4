"""The views that the extension makes are NumPy's own."""

import sys

import numpy as np
import pytest

import recmill as rm
from recmill import _native
from recmill.codec.batch import slice_batch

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
