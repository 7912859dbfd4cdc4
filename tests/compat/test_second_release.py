"""What 0.2.0 stored and drew: manifests, states, orders, image draws, journals and pickles."""

import json
import os
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import recmill as rm

HERE = Path(__file__).parent
RELEASED = HERE / "released" / "0.2.0"
PINNED = runpy.run_path(str(HERE / "pinned_calls_2.py"))


def saved(name):
    return json.loads((RELEASED / f"{name}.json").read_text())


def restore(files):
    """A journal knows the files that it replaces by their times."""
    for name, (modified_ns, content) in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(bytes.fromhex(content))
        os.utime(name, ns=(modified_ns, modified_ns))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    restore(saved("files"))


def test_hidden_manifests_of_compressed_files_are_found_and_still_true(files):
    assert rm.verify("table/*/*", manifest=True).ok
    dataset = rm.open("table", manifest=True, partitions=True, infer="all")
    for path in Path("table").glob("*/part*"):
        path.unlink()
    assert dataset.schema == PINNED["LISTS"] | {"day": rm.Fixed("str")}
    assert (len(dataset), len(dataset.steps())) == (20, 30)


@pytest.mark.parametrize("name", PINNED["LOADERS"])
def test_a_seed_gives_the_same_batches_and_a_state_resumes_among_them(files, name):
    pinned, loader = saved("loaders")[name], PINNED["with_keys"](name)
    assert list(map(PINNED["as_json"], loader)) == pinned["batches"]
    loader = PINNED["with_keys"](name)
    loader.load_state_dict(pinned["state after 2"])
    assert list(map(PINNED["as_json"], loader)) == pinned["batches"][2:]


@pytest.mark.parametrize("name", PINNED["STEPS"])
def test_a_key_gives_the_same_image_and_mask(name):
    found = PINNED["augmented"](PINNED["pipeline_of"](PINNED["STEPS"][name]))
    for column, values in saved("images")[name].items():
        np.testing.assert_allclose(found[column].ravel(), values, atol=0.01)


@pytest.mark.parametrize("name", PINNED["CALLS"])
def test_a_journal_of_version_2_is_finished(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pinned = saved("interrupted")[name]
    restore(pinned["left"])
    with pytest.raises(rm.RecmillError, match="only some of its files"):
        rm.open("tfds" if "TFDS" in name else "d")
    with pytest.warns(rm.RecmillWarning, match="finished the renames"):
        PINNED["CALLS"][name]()
    found = {str(path): path.read_bytes().hex() for path in Path().rglob("*") if path.is_file()}
    assert found == pinned["finished"]


def test_pickles(files):
    old, new = pickle.loads((RELEASED / "values.pickle").read_bytes()), PINNED["picklable"]()
    assert (old["steps"], old["stats"]) == (new["steps"], new["stats"])
    for name in ("same", "added", "removed", "changed", "features"):
        assert getattr(old["diff"], name) == getattr(new["diff"], name)
    assert [each.values for each in old["diff"].examples] == [
        each.values for each in new["diff"].examples
    ]
    assert (str(old["error"]), vars(old["error"])) == (str(new["error"]), vars(new["error"]))
    then, now = (PINNED["augmented"](each["pipeline"]) for each in (old, new))
    np.testing.assert_equal(then, now)
