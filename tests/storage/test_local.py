"""Writing to the local disk."""

import os

import pytest

from recmill import _native
from recmill.storage.local import LOCAL

PIECE = bytes(range(256)) * 4099


@pytest.mark.parametrize("replaces", [False, True])
def test_blocks_are_reserved_only_for_a_new_file_and_leave_no_trace(
    tmp_path, monkeypatch, replaces
):
    sizes, reserve = [], _native.reserve_at_end
    monkeypatch.setattr(_native, "reserve_at_end", lambda *a: (sizes.append(a[1]), reserve(*a)))
    if replaces:
        (tmp_path / "out").touch()
    writer = LOCAL.create(str(tmp_path / "staged"), destination=str(tmp_path / "out"))
    for piece in (PIECE, b"short", PIECE):
        writer.write(piece)
    writer.finish(sync=True)
    assert sizes == ([] if replaces else [len(PIECE)] * 2)
    assert (tmp_path / "staged").read_bytes() == PIECE + b"short" + PIECE
    assert os.stat(tmp_path / "staged").st_blocks * 512 < 2 * len(PIECE) + (256 << 10)
