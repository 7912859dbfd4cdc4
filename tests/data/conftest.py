import numpy as np
import pytest

import recmill as rm


@pytest.fixture(params=["memory", "none", "gzip"])
def numbers(request, tmp_path):
    """Makes a dataset of the ids from `start` to `stop`, held in each of three ways."""

    def make(start, stop=None):
        ids = np.arange(start) if stop is None else np.arange(start, stop)
        columns = {"id": ids, "list": rm.Ragged(np.repeat(ids, ids % 3), np.cumsum([0, *ids % 3]))}
        if request.param == "memory":
            return rm.from_arrays(columns)
        path = tmp_path / f"{start}-{stop}"
        if not list(tmp_path.glob(f"{path.name}-0*")):
            rm.write(path, columns, shards=3, compression=request.param, sync=False)
        return rm.open(f"{path}@3", {"id": rm.Fixed("int64"), "list": rm.VarLen("int64")})

    return make


@pytest.fixture
def ids():
    """The ids of each batch of a loop, once its columns are seen to belong together."""

    def of(batches):
        found = []
        for batch in batches:
            found.append(batch["id"].tolist())
            if "list" in batch:
                assert batch["list"].to_list() == [[i] * (i % 3) for i in found[-1]]
        return found

    return of
