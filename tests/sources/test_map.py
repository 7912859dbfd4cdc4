import pickle

import numpy as np
import pytest
import tfds_by_hand as hand

import recmill as rm
from recmill.codec import fitting


def doubled(batch):
    return {"twice": 2 * batch["id"], "list": batch["list"]}


def test_all_that_follows_sees_the_result(numbers, tmp_path):
    mapped = pickle.loads(pickle.dumps(numbers(9).map(doubled)))
    assert mapped.schema == {"twice": rm.Fixed("int64"), "list": rm.VarLen("int64")}
    rm.write(tmp_path / "out", mapped)
    assert [row["twice"] for row in rm.open(tmp_path / "out")] == list(range(0, 18, 2))
    assert rm.interop.to_arrow(mapped).read_all()["twice"].to_pylist() == list(range(0, 18, 2))
    other = rm.from_arrays({"twice": [-1, -2], "list": [[1], []]})
    assert next(iter(rm.mix([mapped[4:], other], [2, 1])))["twice"].tolist() == [8, 10, -1]


def test_it_is_lazy_and_decodes_only_its_columns(write):
    path, seen = write([{"x": 1, "odd": 1}, {"x": 2, "odd": "text"}]), []
    dataset = rm.open(path, {"x": rm.Fixed("int64"), "odd": rm.Fixed("int64")})
    mapped = dataset.map(lambda batch: seen.append(list(batch)) or batch, columns=["x"])
    assert (len(mapped), seen) == (2, [])
    assert (mapped[1], seen[-1]) == ({"x": 2}, ["x"])
    assert mapped.batch(1).state_dict() == dataset.batch(1).state_dict()


def test_forms_come_from_the_first_stored_rows_and_a_later_one_that_differs_is_named(tmp_path):
    rm.write(tmp_path / "a", {"n": np.arange(100)})

    def fn(row):
        return {"x": np.zeros(2 + (row["n"] == 70))}

    mapped = rm.open(tmp_path / "a").shuffle(3).map(fn, per_row=True)
    assert mapped.schema == {"x": rm.Fixed("float32", (2,))}
    with pytest.raises(rm.SchemaError, match=r"a, record 70.*'x'.*\(2,\).*schema"):
        list(mapped.batch(100))
    ragged = rm.open(tmp_path / "a").map(fn, per_row=True, schema={"x": rm.VarLen("float32")})
    assert [batch["x"].row_lengths().sum() for batch in ragged.batch(50)] == [100, 101]


def test_a_list_stays_one_though_the_first_are_equally_long():
    lengths = [3] * 70 + [0, 5]
    lists = rm.Ragged(np.ones((sum(lengths), 2)), np.cumsum([0, *lengths]))
    mapped = rm.from_arrays({"x": lists}).map(
        lambda row: {"y": row["x"] * 2, "z": [1, 2]}, per_row=True
    )
    first, last = next(iter(mapped.batch(2))), mapped[71]
    assert (type(first["y"]), first["z"].shape, last["y"].shape) == (rm.Ragged, (2, 2), (5, 2))


def test_a_schema_converts_but_changes_no_integer():
    dataset = rm.from_arrays({"x": [1.0, 2.5], "t": ["a", "é"]})
    schema = {"x": rm.Fixed("int64"), "t": rm.Fixed("bytes")}
    mapped = dataset.map(dict, schema=schema)
    assert (mapped.schema, mapped[0], mapped[0]["x"].dtype) == (
        schema,
        {"x": 1, "t": b"a"},
        np.int64,
    )
    with pytest.raises(rm.SchemaError, match="record 1.*float64.*the schema says int64"):
        mapped[1]


@pytest.mark.parametrize(
    ("fn", "error", "said"),
    [
        (lambda batch: batch["x"], rm.ArgumentError, "must return a dict"),
        (lambda batch: {"a": {"b": batch["x"]}}, rm.SchemaError, "names are flat, as in 'a/x'"),
        (lambda batch: {"x": batch["x"][:1]}, rm.SchemaError, "has 1 rows"),
        (lambda batch: {"x": [None] * len(batch["x"])}, rm.SchemaError, "is None"),
        (lambda batch: {"x" if batch["x"][0] < 80 else "y": 1}, rm.SchemaError, "returned 'y'"),
        (lambda batch: {"x": 1 if batch["x"][0] < 80 else 0.5}, rm.SchemaError, "float64"),
    ],
)
def test_bad_results_are_errors(fn, error, said):
    with pytest.raises(error, match=said):
        rm.from_arrays({"x": np.arange(100)}).map(fn)[90]


def test_the_functions_own_error_gets_a_note_of_the_place(write):
    rows = rm.open(write([{"x": 1}, {"x": 0}]))
    mapped = rows.map(
        lambda row: {"y": 1 // int(row["x"])}, per_row=True, schema={"y": rm.Fixed("int64")}
    )
    with pytest.raises(ZeroDivisionError, match="data.tfrecord, record 1"):
        mapped[1]


@pytest.mark.parametrize("bad", [5, 700])  # among the first rows, and after them
def test_the_row_that_fails_is_found_among_many(bad):
    def fn(batch):
        return {"y": [1 // int(x - bad) for x in batch["x"]]}

    with pytest.raises(ZeroDivisionError) as raised:
        next(iter(rm.from_arrays({"x": np.arange(999)}).map(fn).batch(999)))
    assert raised.value.__notes__ == [f"in map, on record {bad}"]


@pytest.mark.parametrize("size", [None, 10])
def test_the_rows_before_a_failure_arrive_and_are_changed_once(size):
    def fn(batch):
        batch["x"] += 1
        if (batch["x"] == 701).any():
            raise ValueError("bad")
        return batch

    mapped, seen = rm.from_arrays({"x": np.arange(999)}).map(fn), []
    with pytest.raises(ValueError, match="record 700"):  # noqa: PT012
        for each in mapped.batch(size) if size else mapped:
            seen += np.ravel(each["x"]).tolist()
    assert seen == list(range(1, 701))


@pytest.mark.parametrize(
    ("even", "odd", "due"),
    [(0.5, 1, 1.0), (2, True, 1), ([0.5], [1, 2], [1.0, 2.0]), (b"a", "é", "é".encode())],
)
def test_a_row_fits_alone_if_it_fits_beside_others(even, odd, due):
    def fn(row):
        return {"y": odd if row["x"] % 2 else even}

    mapped = rm.from_arrays({"x": np.arange(4)}).map(fn, per_row=True)
    for found in (mapped[1]["y"], next(iter(mapped.batch(4)))["y"][1]):
        assert repr(found.tolist() if hasattr(found, "tolist") else found) == repr(due)


@pytest.mark.parametrize("size", [1, 100])
@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.parametrize(
    ("first", "later", "said"),
    [
        (0.5, 1, "int64"),
        (np.int64(1), np.int8(1), "int8"),
        ([0.5], [1], "int64"),
        (np.zeros(2), np.zeros(2, np.float32), "float32"),
        (b"a", "a", "str"),
    ],
)
def test_a_later_row_of_another_dtype_is_an_error(write, first, later, said, per_row, size):
    def fn(given):
        values = [later if x == 80 else first for x in np.atleast_1d(given["x"])]
        return {"y": values[0] if per_row else values}

    mapped = rm.open(write({"x": x} for x in range(100))).map(fn, per_row=per_row)
    with pytest.raises(rm.SchemaError, match=f"record 80.*returned {said}.*first rows"):
        list(mapped.batch(size))


def test_lists_are_checked_together_and_not_row_by_row(monkeypatch):
    looks, look = [], fitting.whole_column
    monkeypatch.setattr(fitting, "whole_column", lambda *given: looks.append(1) or look(*given))
    rows = [[1, n] for n in range(100)] + [(), (0.5,)]
    assert fitting.dtypes_in("y", rows) == {"int64", "float64"}
    assert len(looks) == 2


def test_bytes_among_text_are_refused_in_any_batch():
    mapped = rm.from_arrays({"x": [0, 1]}).map(lambda r: {"y": ("a", b"b")[r["x"]]}, per_row=True)
    with pytest.raises(rm.SchemaError, match="record 1.*returned bytes"):
        next(iter(mapped.batch(2)))


@pytest.mark.parametrize("per_row", [False, True])
def test_a_feature_stays_absent_until_it_gets_a_value(write, per_row):
    def fill(batch):
        batch["filled"] += 8  # in place, where it is an array
        return batch

    number, text = rm.Fixed("float32", default=np.nan), rm.Fixed("bytes", default=b"?")
    schema = {"filled": rm.Fixed("int64", default=-1), "x": number, "text": text}
    rows = [{"filled": 1, "x": 0.5, "text": b"a", "list": [1, 2]}, {"other": 1}]
    dataset = rm.open(write(rows), schema | {"list": rm.VarLen("int64")})
    assert rm.interop.to_arrow(dataset.map(fill, per_row=per_row)).read_all().to_pylist() == [
        {"filled": 9, "x": 0.5, "text": b"a", "list": [1, 2]},
        {"filled": 7, "x": None, "text": None, "list": None},
    ]


def test_it_reshapes_what_no_schema_can_hold(tmp_path):
    deep = hand.sequence(hand.sequence(hand.sequence(hand.tensor("int64"))))
    stored = {"x/ragged_flat_values": [4, 5], "x/ragged_row_lengths_0": [1], "id": 3}
    stored["x/ragged_row_lengths_1"] = [2]
    hand.write(tmp_path, {"x": deep, "id": hand.tensor("int64")}, [stored])
    dataset = rm.open_tfds(tmp_path, "train")
    with pytest.raises(rm.SchemaError, match="reshape it with map"):
        dataset.schema  # noqa: B018
    flat = dataset.map(lambda batch: batch | {"x": batch["x"].values.values})
    assert flat.schema == {"x": rm.VarLen("int64"), "id": rm.Fixed("int64")}
