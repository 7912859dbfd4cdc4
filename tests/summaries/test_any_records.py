"""Whatever the records hold, every way of looking at them gives an answer."""

import json
import math

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import recmill as rm
from recmill.codec.tensor import serialize_tensor, tensor_header
from recmill.summaries.any_record import features_of
from recmill.summaries.json_rows import JsonRows, guess_schema, json_lines
from recmill.summaries.report.job import write_report
from recmill.tfrecord.catalog import Catalog
from recmill.tfrecord.find import find_files

DTYPES = ["bool", "uint8", "int8", "int64", "uint64", "float16", "float64", "complex64", "S1"]
SHAPES = st.sampled_from([(), (0,), (3,), (0, 3), (8, 8), (8, 8, 3), (1, 8, 8), (0, 8, 8, 1)])
NUMBERS = hnp.arrays(st.sampled_from(["int64", "float32"]), st.sampled_from([1, 1, 1, 4]))
VALUES = st.one_of(
    NUMBERS,
    NUMBERS.map(lambda values: rm.Ragged(values, [0, 0, len(values)])),
    hnp.arrays(st.sampled_from(DTYPES), SHAPES).map(serialize_tensor),
    st.lists(st.binary(max_size=8), max_size=2),
    st.just(np.zeros((8, 8), np.uint8)),
)
NAMES = st.sampled_from(["a", "a:steps", "label", "height", "width", "bbox", ""])
RECORDS = st.dictionaries(NAMES, VALUES).map(rm.encode_example) | st.binary(max_size=12)


@settings(max_examples=settings().max_examples // 2)
@given(records=st.lists(RECORDS, max_size=4), others=st.lists(RECORDS, max_size=2))
def test_stats_cat_and_report_take_any_records(write, records, others):
    path = write(records)
    catalog, found = Catalog(find_files(path)), rm.stats(path)
    rows = JsonRows(guess_schema(catalog), is_strict=False)
    lines = b"".join(json_lines(rows.rows(run)) for run in catalog.stream()).splitlines()
    assert found.records == len(lines) == len(records)
    assert found.first_other == rows.first_other
    assert json.loads(json.dumps(found.to_json(), allow_nan=False))["records"] == len(records)
    output, other = path.with_name("report.html"), write(others, "other")
    for against in (None, other):
        write_report(path, output, against=against, overwrite=True, sync=False)
        assert output.read_text().endswith("</html>\n")


@pytest.mark.parametrize("shape", [(10**9, 0), (2**40, 2**40, 0), (1,) * 70], ids=range(3))
@pytest.mark.parametrize("command", ["head", "cat", "stats"])
def test_tensors_of_absurd_shapes(write, cli, command, shape):
    size = math.prod(shape)
    path = write([{"t": tensor_header("uint8", shape, size) + bytes(size)}])
    assert 0 < len(cli(command, path).out) < 1000


def test_a_name_that_a_feature_list_would_take_hides_nothing(write, cli):
    schema = {"list": rm.Sequence(rm.Fixed("int64"), key="a")}
    path = write([{"a": 1, "a:steps": 2, "list": [3]}], schema=schema)
    assert sorted(each.values.max for each in rm.stats(path).features.values()) == [1, 2, 3]
    assert sorted(filter(str.isdigit, cli("cat", path).out)) == ["1", "2", "3"]


@pytest.mark.parametrize("others", [["context"], ["list"], ["context", "list"]])
def test_all_readers_name_a_displaced_list_alike(others, write, tmp_path):
    row, schema = {"a": 1, "l": [2]}, {"l": rm.Sequence(rm.Fixed("int64"), key="a")}
    expected = {"a": 1, "a:steps:steps": 2}
    if "context" in others:
        row["a:steps"] = expected["a:steps"] = 3
    if "list" in others:
        row["m"], schema["m"] = [4], rm.Sequence(rm.Fixed("int64"), key="a:steps")
        expected["a:steps:steps:steps" if "context" in others else "a:steps"] = 4
    path = write([row], schema=schema)
    (record,) = rm.read_records(path)

    def values(row):
        return {name: np.ravel(value)[0] for name, value in row.items()}

    def converted(**options):
        (output,) = rm.convert(path, tmp_path / "out.parquet", overwrite=True, **options).paths
        return values(pq.read_table(output).to_pylist()[0])

    assert values(rm.open(path)[0]) == values(rm.decode_example(record)) == expected
    assert values({name: each.steps for name, each in features_of(record).items()}) == expected
    assert {name: each.values.max for name, each in rm.stats(path).features.items()} == expected
    assert converted() == expected
    assert converted(columns=["a:steps:steps"]) == {"a:steps:steps": 2}
    empty = rm.write(tmp_path / "empty", [{}]).paths
    assert rm.diff(path, empty).features.keys() == expected.keys()
