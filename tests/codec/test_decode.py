import struct

import numpy as np
import pytest
from wire import entry, example, feature_lists, field, floats, ints, plain, strings

import recmill as rm

KEY = field(1, b"a")
UNKNOWN = (
    b"\x48\x01" + b"\x55abcd" + b"\x59abcdefgh" + field(12, b"x") + b"\x6b\x73\x08\x01\x74\x6c"
)


@pytest.fixture
def read(tmp_path):
    """Decodes records as one batch."""

    def read(records, schema=None, **options):
        rm.write(tmp_path / "a", records, overwrite=True)
        return next(iter(rm.open(tmp_path / "a", schema, **options).batch(len(records))))

    return read


@pytest.mark.parametrize(
    ("record", "values"),
    [
        (example(a=field(3, b"\x08\x01\x08\x02")), [1, 2]),
        (example(a=field(3, field(1, b"\x01"), b"\x08\x02", field(1, b"\x03"))), [1, 2, 3]),
        (example(a=ints(1) + ints(2)), [1, 2]),
        (example(a=floats(9) + ints(1)), [1]),
        (example(a=ints(9) + floats(9) + ints(1)), [1]),
        (field(1, field(1, field(2, ints(1)), KEY)), [1]),
        (field(1, field(1, KEY, field(2, ints(1)), field(2, ints(2)))), [1, 2]),
        (field(1, field(1, field(1, b"other"), field(2, ints(1)), KEY)), [1]),
        (field(1, entry("a", strings(b"old")), entry("a", ints(1))), [1]),
        (example(a=ints(9)) + example(a=ints(1)), [1]),
        (example(a=ints(9)) + example(a=b""), []),
        (field(1, field(1, KEY)), []),
        (
            UNKNOWN
            + field(1, UNKNOWN, entry("a", UNKNOWN + field(3, UNKNOWN, b"\x08\x01") + UNKNOWN)),
            [1],
        ),
        (example(a=ints(1)) + field(2, b"not feature lists"), [1]),
        (b"\x0a\x8c\x80\x80\x80\x00" + entry("a", ints(1)), [1]),
        (
            example(a=ints(-1, -(2**63), 2**63 - 1, 2**56, 2**56 - 1)),
            [-1, -(2**63), 2**63 - 1, 2**56, 2**56 - 1],
        ),
        (example(a=ints()), []),
        (b"", []),
    ],
)
def test_all_that_protobuf_accepts(tf, read, record, values):
    assert tf.train.Example.FromString(record).features.feature["a"].int64_list.value == values
    assert plain(rm.decode_example(record).get("a", [])) == values
    assert read([record] * 2, {"a": rm.VarLen("int64")})["a"].to_list() == [values] * 2
    if values:
        assert plain(read([record] * 2)["a"]) == [values if len(values) > 1 else values[0]] * 2


def test_unpacked_floats_and_odd_keys(read):
    unpacked = field(2, b"\x0d" + struct.pack("<f", 1.5), field(1, struct.pack("<f", 2.5)))
    record = field(1, entry(b"\xff\xfe", unpacked), entry("", ints(1)), entry("k" * 200, ints(2)))
    assert plain(read([record])) == {"\udcff\udcfe": [[1.5, 2.5]], "": [1], "k" * 200: [2]}
    assert rm.decode_example(rm.encode_example({"\udcff\udcfe": 1})).keys() == {"\udcff\udcfe"}


def test_keys_that_differ_in_any_one_byte_are_told_apart(read):
    for size in range(1, 34):
        keys = ["k" * size] + ["k" * at + "x" + "k" * (size - at - 1) for at in range(size)]
        batch = read(
            [field(1, entry(key, ints(1))) for key in keys], {keys[0]: rm.Fixed("int64", default=0)}
        )
        assert batch[keys[0]].tolist() == [1] + [0] * size


def test_defaults_and_shapes(read):
    schema = {
        "xy": rm.Fixed("float32", (2,), default=0.5),
        "grid": rm.Fixed("int64", (2, 2), default=[[1, 2], [3, 4]]),
        "name": rm.Fixed("str", default="nobody"),
        "pairs": rm.VarLen("int64", (2,)),
        "blobs": rm.VarLen("bytes"),
    }
    full = example(
        xy=floats(1, 2),
        grid=ints(5, 6, 7, 8),
        name=strings("é".encode()),
        pairs=ints(1, 2, 3, 4),
        blobs=strings(b"\xff\0", b""),
    )
    batch = read([full, example(xy=b"", unwanted=ints(1))], schema)
    assert plain(batch) == {
        "xy": [[1, 2], [0.5, 0.5]],
        "grid": [[[5, 6], [7, 8]], [[1, 2], [3, 4]]],
        "name": ["é", "nobody"],
        "pairs": [[[1, 2], [3, 4]], []],
        "blobs": [[b"\xff\0", b""], []],
    }
    assert [column.dtype for column in batch.values()] == [
        np.float32,
        np.int64,
        object,
        np.int64,
        object,
    ]
    assert plain(rm.decode_example(full, schema)) == {
        name: rows[0] for name, rows in plain(batch).items()
    }


def test_feature_lists(read):
    records = [
        example(n=ints(1)) + feature_lists(s=[ints(1, 2), b"", ints(3)], f=[floats(1, 2)]),
        example(n=ints(2)),
    ]
    batch = read(records)
    assert plain(batch) == {"n": [1, 2], "s": [[[1, 2], [], [3]], []], "f": [[[1, 2]], []]}
    assert batch["s"].to_padded(-1).tolist() == [[[1, 2], [-1, -1], [3, -1]], [[-1, -1]] * 3]
    assert plain(rm.decode_example(records[0])) == {"n": [1], "s": [[1, 2], [], [3]], "f": [[1, 2]]}


def test_one_key_in_both_the_context_and_the_lists(read, tmp_path):
    record = example(x=ints(1)) + feature_lists(x=[floats(2)])
    assert plain(read([record])) == {"x": [1], "x:steps": [[2.0]]}
    dataset = rm.open(tmp_path / "a")
    assert rm.encode_example(dataset[0], schema=dataset.schema) == record


@pytest.mark.parametrize(
    ("bad", "spec", "message"),
    [
        (
            example(lable=ints(1)),
            rm.Fixed("int64"),
            "'label' is missing.*nearest names are 'lable'",
        ),
        (
            example(label=floats()),
            rm.VarLen("int64"),
            "'label' holds float32 values, but the schema says int64",
        ),
        (
            example(label=ints(1, 2)),
            rm.Fixed("int64"),
            "'label' has 2 values, but the schema says 1",
        ),
        (example(label=ints()), rm.Fixed("int64", default=0), "'label' has 0 values"),
        (example(label=ints(1, 2, 3)), rm.VarLen("int64", (2,)), "3 values, which is no multiple"),
        (example(label=strings(b"", b"\xff")), rm.VarLen("str"), "'label' is not UTF-8"),
        (example(label=strings(b"abc")), rm.Raw("uint16", (1,)), "has 3 bytes, but .* need 2"),
        (example(label=strings(b"abc")), rm.Tensor(), "not a serialized tensor"),
        (feature_lists(label=[ints(1)]), rm.VarLen("int64"), "is a feature list"),
        (example(label=ints(1)), rm.Sequence(rm.Fixed("int64")), "is a feature list"),
        (example(label=ints(1))[:-1], rm.Fixed("int64"), "not an Example"),
        (example(label=field(3, field(1, b"\x80"))), rm.VarLen("int64"), "not an Example"),
        (
            example(label=field(3, field(1, b"\x80" * 10 + b"\1"))),
            rm.VarLen("int64"),
            "not an Example",
        ),
        (example(label=field(2, field(1, b"abc"))), rm.VarLen("float32"), "not an Example"),
        (field(1, example(nested=ints(1))), rm.VarLen("int64"), "another type of message"),
        (b"\x6b" * 100_000, rm.VarLen("int64"), "not an Example"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_record_after_the_rows_before_it(tmp_path, bad, spec, message):
    value = (
        "a"
        if getattr(spec, "kind", "") == "str"
        else [1, 2]
        if getattr(spec, "shape", ()) == (2,)
        else [1]
    )
    good = rm.encode_example({"label": value}, schema={"label": spec})
    rm.write(tmp_path / "a", [good] * 21 + [bad] * 2)
    for rows, count in (
        (dataset := rm.open(tmp_path / "a", {"label": spec}), 21),
        (dataset.batch(2), 10),
    ):
        found = []
        with pytest.raises(rm.SchemaError, match=message) as caught:
            found.extend(rows)
        assert (len(found), caught.value.place) == (
            count,
            (str(tmp_path / "a"), 21, 21 * (len(good) + 16)),
        )


def test_the_earliest_bad_record_is_the_one_reported(read):
    records = [example(a=ints(1), b=ints(1)), example(a=ints(1)), example(b=ints(1)), b"\xff"]
    with pytest.raises(rm.SchemaError, match="record 1, .*'b' is missing"):
        read(records, {"a": rm.Fixed("int64"), "b": rm.Fixed("int64")})


def test_tensorflows_specs_give_tensorflows_values(tf, read):
    records = [
        example(f=floats(1, 2), v=ints(1, 2, 3), r=strings(b"a"), s=ints(1, 2, 3, 4))
        + feature_lists(q=[floats(1)], w=[ints(1, 2)]),
        example(v=ints()) + feature_lists(q=[floats(2), floats(3)]),
    ]
    context = {
        "f": tf.io.FixedLenFeature([2], tf.float32, [7, 8]),
        "t": tf.io.FixedLenFeature([], tf.string, "none"),
        "v": tf.io.VarLenFeature(tf.int64),
        "r": tf.io.RaggedFeature(tf.string),
        "s": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
    }
    lists = {"q": tf.io.FixedLenSequenceFeature([], tf.float32), "w": tf.io.VarLenFeature(tf.int64)}
    theirs = (
        tf.io.parse_example(records, context)
        | tf.io.parse_sequence_example(records, None, lists)[1]
    )
    for name, column in read(records, context | lists).items():
        dense = (
            tf.sparse.to_dense(theirs[name])
            if name in "vw"
            else theirs[name].to_tensor()
            if name == "r"
            else theirs[name]
        )
        assert (
            column.to_padded() if isinstance(column, rm.Ragged) else column
        ).tolist() == dense.numpy().tolist()
    with pytest.raises(rm.SchemaError, match="'r'.*value_key"):
        read(records, {"r": tf.io.RaggedFeature(tf.int64, value_key="v")})


@pytest.mark.parametrize(
    "make",
    [
        lambda: rm.Fixed("float64"),
        lambda: rm.Fixed("int64", (None,)),
        lambda: rm.Fixed("int64", (-1,)),
        lambda: rm.Fixed("int64", default=0.5),
        lambda: rm.Fixed("int64", (3,), default=[1, 2]),
        lambda: rm.Fixed("bytes", default=0),
        lambda: rm.Tensor("datetime64[s]"),
        lambda: rm.Raw(">u2", (1,)),
        lambda: rm.Sequence(rm.Sequence(rm.Fixed("int64"))),
        lambda: rm.decode_example(b"", {"a": "int64"}),
    ],
)
def test_impossible_fields_are_refused(make):
    with pytest.raises(rm.SchemaError):
        make()


def test_corpus_features_equal_protobufs(corpus, tf):
    def values(feature):
        kind = feature.WhichOneof("kind")
        return list(getattr(feature, kind).value) if kind else []

    def flat(value):
        return np.asarray(plain(value), object).ravel().tolist()

    checked = 0
    for line in (corpus / "MANIFEST.tsv").read_text().splitlines()[1:]:
        name, *_, count, contents = line.split("\t")
        if count in ("", "0") or name.endswith("plots"):
            continue
        if not contents.partition(": ")[2].startswith(("Example;", "SequenceExample;")):
            for decode in (
                lambda p: list(rm.open(p)),
                lambda p: list(map(rm.decode_example, rm.read_records(p))),
            ):
                with pytest.raises(rm.SchemaError, match="not an Example"):
                    decode(corpus / name)
            continue
        for row, record in zip(rm.open(corpus / name), rm.read_records(corpus / name), strict=True):
            message = tf.train.SequenceExample.FromString(record)
            expected = {key: values(feature) for key, feature in message.context.feature.items()}
            for key, steps in message.feature_lists.feature_list.items():
                expected[key] = [value for step in steps.feature for value in values(step)]
            assert {k: flat(v) for k, v in row.items() if flat(v)} == {
                k: v for k, v in expected.items() if v
            }
            checked += 1
    assert checked > 4700
