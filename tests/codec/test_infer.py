import numpy as np
import pytest
from wire import example, feature_lists, floats, ints, strings

import recmill as rm


def test_the_narrowest_fields(tmp_path):
    def row(n):
        return {
            "scalar": 1,
            "pair": [0.5, 1.5],
            "ragged": [1] * n,
            "rare": 1 if n == 1 else None,
            "empty": np.zeros(0, int),
            "never": [],
            "text": "t",
            "image": np.zeros((2, 3), np.uint8),
            "clip": np.zeros((n, 2)),
            "almost": b"\x08\x03\x12\x00\x22\x03abc",
        }

    rm.write(tmp_path / "a", [row(1), row(2)])
    assert rm.open(tmp_path / "a").schema == {
        "scalar": rm.Fixed("int64"),
        "pair": rm.Fixed("float32", (2,)),
        "ragged": rm.VarLen("int64"),
        "rare": rm.VarLen("int64"),
        "empty": rm.VarLen("int64"),
        "text": rm.Fixed("bytes"),
        "image": rm.Tensor("uint8", (2, 3)),
        "clip": rm.Tensor("float64"),
        "almost": rm.Fixed("bytes"),
    }


def test_the_sample_is_spread_over_the_files(tmp_path):
    for number in range(100):
        rm.write(tmp_path / f"s{number}", [{"x": [1] * (2 if number == 99 else 1)}], sync=False)
    assert rm.open(tmp_path).schema == {"x": rm.VarLen("int64")}


def test_a_lone_record_among_empty_files_is_found(tmp_path):
    for number in range(100):
        rm.write(tmp_path / f"s{number}", [{"x": 1}] * (number == 1), sync=False)
    assert rm.open(tmp_path).schema == {"x": rm.Fixed("int64")}


@pytest.mark.parametrize(
    ("late", "message"),
    [
        (example(x=ints(1, 2)), "'x' has 2 values"),
        (b"", "'x' is missing"),
        (example(x=ints(1), new=floats(1)), "'new' is not in the schema"),
        (example(x=ints(1)) + feature_lists(new=[strings(b"")]), "'new' is not in the schema"),
    ],
)
def test_a_later_record_that_differs_is_an_error_with_the_remedy(tmp_path, late, message):
    rm.write(tmp_path / "a", [example(x=ints(1))] * 100_000 + [late])
    with pytest.raises(rm.SchemaError, match=f'record 100000.*{message}.*infer="all"'):
        list(rm.open(tmp_path / "a").batch(5000))
    assert len(list(rm.open(tmp_path / "a", infer="all").batch(5000))) == 21


def test_columns_leave_other_features_unexamined(tmp_path):
    rm.write(
        tmp_path / "a", [example(x=ints(1), mixed=ints(1)), example(x=ints(2), mixed=floats(1))]
    )
    with pytest.raises(
        rm.SchemaError, match="record 1.*'mixed' holds float32 values here and int64"
    ):
        list(rm.open(tmp_path / "a"))
    assert list(rm.open(tmp_path / "a", columns=["x"])) == [{"x": 1}, {"x": 2}]
    with pytest.raises(rm.SchemaError, match="no feature 'mixd'.*'mixed'"):
        list(rm.open(tmp_path / "a", columns=["mixd"]))


def test_a_field_reads_back_from_its_repr():
    fields = [
        rm.Fixed("str", default="x"),
        rm.Fixed(np.float32, 2, [1, 2]),
        rm.VarLen(int, [2]),
        rm.Tensor(),
        rm.Tensor(shape=()),
        rm.Raw(np.uint8, ()),
        rm.Sequence(rm.VarLen(bytes), key="k"),
    ]
    assert eval(repr(fields), vars(rm)) == fields
