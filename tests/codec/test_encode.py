import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from wire import example, feature_lists, floats, ints, plain, strings

import recmill as rm

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()  # noqa: SIM905
VALUES = {
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 63).map(lambda bits: 2**bits - 1),
    "float32": st.floats(width=32, allow_nan=False),
    "bytes": st.binary(max_size=150),
}


@st.composite
def tables(draw):
    """Rows, and the schema that they fit."""
    schema, values = {}, {}
    for name in draw(st.lists(st.text(max_size=45), min_size=1, max_size=5, unique=True)):
        kind = draw(st.sampled_from(list(VALUES)))
        value = VALUES[kind]
        schema[name], values[name] = draw(
            st.sampled_from(
                [
                    (rm.Fixed(kind), value),
                    (rm.Fixed(kind, (2,)), st.lists(value, min_size=2, max_size=2)),
                    (rm.VarLen(kind), st.lists(value, max_size=20)),
                    (rm.Sequence(rm.Fixed(kind)), st.lists(value, max_size=3)),
                    (
                        rm.Sequence(rm.VarLen(kind)),
                        st.lists(st.lists(value, max_size=3), max_size=3),
                    ),
                ]
            )
        )
    return schema, [
        {name: draw(values[name]) for name in schema} for _ in range(draw(st.integers(1, 4)))
    ]


@given(tables())
def test_rows_and_columns_round_trip_and_agree_with_protobuf(tf, tmp_path_factory, table):
    schema, rows = table
    path = tmp_path_factory.getbasetemp() / "round-trip"
    rm.write(
        path,
        {name: [row[name] for row in rows] for name in schema},
        schema,
        overwrite=True,
        sync=False,
    )
    records = list(rm.read_records(path))
    assert records == [rm.encode_example(row, schema=schema) for row in rows]
    assert plain(list(rm.open(path, schema))) == rows

    for row, record in zip(rows, records, strict=True):
        message = tf.train.SequenceExample()
        message.context.SetInParent()
        for name, spec in schema.items():
            is_list = isinstance(spec, rm.Sequence)
            steps = message.feature_lists.feature_list[name].feature if is_list else None
            for value in row[name] if is_list else [row[name]]:
                feature = steps.add() if is_list else message.context.feature[name]
                kind = (spec.feature if is_list else spec).kind.replace("32", "")
                getattr(feature, f"{kind}_list").SetInParent()
                getattr(feature, f"{kind}_list").value.extend(
                    value if isinstance(value, list) else [value]
                )
        assert tf.train.SequenceExample.FromString(record) == message
        assert len(record) == message.ByteSize()
        assert plain(rm.decode_example(message.SerializeToString(), schema)) == row


@pytest.mark.parametrize(
    ("value", "feature"),
    [
        (True, ints(1)),
        (np.uint8(7), ints(7)),
        (np.array(7), ints(7)),
        (np.uint64(2**63 - 1), ints(2**63 - 1)),
        (0.1, floats(0.1)),
        (np.float16(0.5), floats(0.5)),
        (float("inf"), floats(float("inf"))),
        ([1, 2.5], floats(1, 2.5)),
        ((1, np.int8(2)), ints(1, 2)),
        (np.arange(6)[::2], ints(0, 2, 4)),
        (np.array([1, 2], ">i4"), ints(1, 2)),
        (np.array([1, 2], ">f4"), floats(1, 2)),
        (np.zeros(0, np.int32), ints()),
        ([], b""),
        ("é", strings("é".encode())),
        (b"a\0", strings(b"a\0")),
        (bytearray(b"ab"), strings(b"ab")),
        (["a", b"b"], strings(b"a", b"b")),
        (np.array(["a", "bc"]), strings(b"a", b"bc")),
    ],
)
def test_values_without_a_schema(tmp_path, value, feature):
    assert rm.encode_example({"a": value, "absent": None}) == example(a=feature)
    rm.write(tmp_path / "a", {"a": [value, None, value]})
    assert list(rm.read_records(tmp_path / "a")) == [
        example(a=feature),
        example(),
        example(a=feature),
    ]


@pytest.mark.parametrize(
    ("value", "spec", "message"),
    [
        (2**63, None, "past the range of int64"),
        ([-1, 2**63], None, "past the range of int64"),
        (np.uint64(2**63), None, "int64 cannot hold"),
        (1e39, None, "float32 cannot hold"),
        ([1, "a"], None, "holds int and str"),
        ([1, None], None, "None inside a list"),
        (1j, None, "Tensor"),
        (np.datetime64("2020"), None, "datetime64"),
        ({"nested": 1}, None, "dict"),
        ("\ud800", None, "not valid Unicode"),
        (0.5, rm.Fixed("int64"), "0.5, which int64 cannot hold"),
        (float("nan"), rm.Fixed("int64"), "nan, which int64 cannot hold"),
        ("a", rm.Fixed("int64"), "holds bytes or text"),
        (1, rm.Fixed("bytes"), "holds int64"),
        ([1, 2, 3], rm.Fixed("int64", (2,)), "row of 3 values"),
        ([1, 2, 3], rm.VarLen("int64", (2,)), "row of 3 values"),
        ([300], rm.Raw("uint8", (1,)), "300, which uint8 cannot hold"),
        (b"abc", rm.Raw("uint8", (2,)), "row of 3 bytes"),
        (np.zeros((2, 3)), rm.Tensor(shape=(3, 2)), r"shape \(2, 3\)"),
        (1, rm.Sequence(rm.Fixed("int64")), "list of steps"),
    ],
)
def test_values_that_would_change_are_refused(tmp_path, value, spec, message):
    schema = spec and {"a": spec}
    with pytest.raises(rm.SchemaError, match=f"'a'.*{message}"):
        rm.encode_example({"a": value}, schema=schema)
    with pytest.raises(rm.SchemaError, match=f"'a'.*{message}"):
        rm.write(tmp_path / "a", {"a": [value]}, schema)


def test_a_misspelt_feature_is_noticed(tmp_path):
    for data in ({"lable": [1]}, [{"lable": 1}]):
        with pytest.raises(rm.SchemaError, match="'label' is in the schema but not.*'lable'"):
            rm.write(tmp_path / "a", data, {"label": rm.Fixed("int64")})


def test_masked_and_ragged_columns(tmp_path):
    steps = rm.Ragged(rm.Ragged([1, 2, 3], [0, 1, 3]), [0, 2, 2])
    rm.write(
        tmp_path / "a",
        {"m": np.ma.array([1, 2], mask=[1, 0]), "r": rm.Ragged([0.5], [0, 0, 1]), "s": steps},
    )
    assert list(rm.read_records(tmp_path / "a")) == [
        example(r=floats()) + feature_lists(s=[ints(1), ints(2, 3)]),
        example(m=ints(2), r=floats(0.5)) + feature_lists(s=[]),
    ]
    with pytest.raises(rm.SchemaError, match="unequal length"):
        rm.encode_example({"s": [[1], [2, 3]]})
    assert rm.encode_example({"s": steps[0]}) == example() + feature_lists(s=[ints(1), ints(2, 3)])


@given(
    arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0, max_side=3))
)
def test_tensors_equal_tensorflows_bytes(tf, array):
    serialized = tf.io.serialize_tensor(array).numpy()
    assert rm.encode_example({"t": array}, schema={"t": rm.Tensor()}) == example(
        t=strings(serialized)
    )
    typed = tf.make_tensor_proto(array).SerializeToString()
    for payload in (serialized, typed):
        for spec in (rm.Tensor(), rm.Tensor(array.dtype, array.shape)):
            found = np.asarray(rm.decode_example(example(t=strings(payload)), {"t": spec})["t"])
            np.testing.assert_array_equal(found, array, strict=True)


def test_string_bfloat16_and_filled_tensors(tf):
    for tensor in (tf.constant([[b"a\0", b""]]), tf.constant([[1.5]], tf.bfloat16)):
        record = example(t=strings(tf.io.serialize_tensor(tensor).numpy()))
        assert rm.encode_example({"t": tensor.numpy()}) == record
        np.testing.assert_array_equal(
            rm.decode_example(record, {"t": rm.Tensor()})["t"], tensor.numpy(), strict=True
        )
    filled = tf.make_tensor_proto([1, -2], tf.int16, shape=[2, 3]).SerializeToString()
    found = rm.decode_example(example(t=strings(filled)), {"t": rm.Tensor()})["t"]
    assert (
        found.tolist()
        == tf.io.parse_tensor(filled, tf.int16).numpy().tolist()
        == [[1, -2, -2], [-2] * 3]
    )


def test_tensor_and_raw_columns(tmp_path, tf):
    rng = np.random.default_rng(0)
    columns = {
        "exact": rng.random(3),
        "image": rng.integers(255, size=(3, 4, 2, 2), dtype=np.uint8).transpose(0, 2, 3, 1),
        "clip": [rng.random((n, 2)) for n in (1, 0, 3)],
        "raw": rng.random((3, 2), np.float32),
        "frames": [rng.integers(9, size=(n, 2, 2)) for n in (2, 1, 0)],
    }
    schema = {
        "exact": rm.Tensor("float64", ()),
        "raw": rm.Raw("float32", (2,)),
        "frames": rm.Sequence(rm.Tensor("int64", (2, 2))),
    }
    rm.write(tmp_path / "a", columns, schema)
    dataset = rm.open(tmp_path / "a", rm.open(tmp_path / "a").schema | schema)
    (batch,) = dataset.batch(3)
    assert plain(batch) == plain(columns)
    assert (batch["image"].dtype, batch["clip"].dtype, batch["clip"][0].dtype) == (
        np.uint8,
        object,
        np.float64,
    )
    rm.write(tmp_path / "b", dataset)
    rm.write(tmp_path / "c", list(dataset), dataset.schema)
    assert (
        (tmp_path / "a").read_bytes()
        == (tmp_path / "b").read_bytes()
        == (tmp_path / "c").read_bytes()
    )
    parsed = tf.io.parse_example(
        list(rm.read_records(tmp_path / "a")), {"raw": tf.io.FixedLenFeature([], tf.string)}
    )
    np.testing.assert_array_equal(tf.io.decode_raw(parsed["raw"], tf.float32), columns["raw"])
    for spec, message in [
        (rm.Tensor(shape=(1, 2)), r"record 1.*shape \(0, 2\)"),
        (rm.Tensor("int8"), "of float64.*of int8"),
    ]:
        with pytest.raises(rm.SchemaError, match=message):
            list(rm.open(tmp_path / "a", {"clip": spec}))


@given(
    st.lists(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=3), max_size=5), st.data()
)
def test_ragged_indexes_like_a_list(rows, data):
    steps = [step for row in rows for step in row]
    inner = rm.Ragged([v for step in steps for v in step], np.cumsum([0, *map(len, steps)]))
    ragged = rm.Ragged(inner, np.cumsum([0, *map(len, rows)]))
    cut = data.draw(st.slices(len(rows)))
    assert ragged[cut].to_list() == rows[cut]
    assert [ragged[i].to_list() for i in range(-len(rows), 0)] == rows
    assert inner.to_padded(-1, length=2).tolist() == [[*step, -1, -1][:2] for step in steps]


@pytest.mark.parametrize("splits", [[], [1, 2], [0, 1], [0, 3, 2], [0.0, 2.0]])
def test_ragged_checks_its_splits(splits):
    with pytest.raises(ValueError, match="row_splits"):
        rm.Ragged([1, 2], splits)


def test_masks_count_inside_lists_too(tmp_path):
    rm.write(tmp_path / "a", {"x": list(np.ma.array([1, 2], mask=[1, 0]))})
    assert list(rm.read_records(tmp_path / "a")) == [example(), example(x=ints(2))]
    with pytest.raises(rm.SchemaError, match="partly masked"):
        rm.encode_example({"x": np.ma.array([1, 2], mask=[1, 0])})


def test_padding_must_fit_the_dtype():
    with pytest.raises(ValueError, match="cannot be padded with 0.5"):
        rm.Ragged([1], [0, 0, 1]).to_padded(0.5)
