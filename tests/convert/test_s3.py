import numpy as np
import pytest
from s3_server import s3, s3_server  # noqa: F401

import recmill as rm


@pytest.mark.parametrize("suffix", ["parquet", "jsonl.gz", "csv", "npz"])
def test_there_and_back(suffix, s3, rows_in):  # noqa: F811
    source = rm.write(s3.url("in"), {"n": np.arange(10), "s": list("abcdefghij")}).paths
    middle = rm.convert(source, s3.url(f"x.{suffix}")).paths
    assert rows_in(rm.convert(middle, s3.url("back")).paths) == rows_in(source)
    assert s3.keys() == ["back", "in", f"x.{suffix}"]
