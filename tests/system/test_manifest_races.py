"""Another job changes a folder after `manifest` has read it, and before it publishes."""

import pytest

import recmill as rm
from recmill.storage.transaction import Transaction


@pytest.mark.parametrize("replaced", ["a", "b"])
def test_no_stale_entry_is_published(tmp_path, replaced):
    for name in "ab":
        rm.write(tmp_path / name, {"x": [1, 2]}, manifest=True, sync=False)

    def after_a_rival(transaction, records):
        monkeypatch.undo()
        rm.write(tmp_path / replaced, {"x": [3, 4]}, manifest=True, overwrite=True, sync=False)
        return transaction.commit(records)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Transaction, "commit", after_a_rival)
        with pytest.raises(rm.CorruptRecordError, match="changed after it was opened"):
            rm.manifest(tmp_path / "a")
    assert [row["x"] for row in rm.open(tmp_path / replaced, manifest=True)] == [3, 4]
    assert rm.verify(tmp_path, manifest=True).ok
