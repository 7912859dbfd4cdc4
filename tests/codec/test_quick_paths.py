"""The quick ways to read and write give what the general ones do."""

import numpy as np
import pytest
import wire
from hypothesis import given
from hypothesis import strategies as st

import recmill as rm
from recmill import _native
from recmill._native import Spans
from recmill.codec.decode import Decoder
from recmill.codec.encode import RowEncoder
from recmill.tfrecord.records import Records


@pytest.fixture(params=_native.varint_paths())
def _each_path(request):
    _native.use_varint_path(request.param)
    yield
    _native.use_varint_path(_native.varint_paths()[0])


def decode(field, records):
    return Decoder({"x": field}).decode(Records(Spans.from_objects(records)))["x"]


def packed(data):
    """An Example whose x is these bytes as packed varints, sound or not."""
    return wire.example(x=wire.field(3, wire.field(1, data)))


@pytest.mark.usefixtures("_each_path")
@pytest.mark.parametrize("bits", [7, 14, 21, 28, 29, 49, 56, 57, 63])
def test_varints_of_every_size_at_every_place(tf, bits):
    rng = np.random.default_rng(bits)
    rows = [rng.integers(2**bits, size=n) >> rng.integers(bits, size=n) for n in range(0, 700, 3)]
    for number, row in enumerate(rows[1::2]):
        row[number % len(row)] = [-1, 2**28, 2**28 - 1][number % 3]
    records = [rm.encode_example({"x": row}) for row in rows]
    found = decode(rm.VarLen("int64"), records)
    assert found.to_list() == [row.tolist() for row in rows]
    theirs = tf.io.parse_example(records, {"x": tf.io.VarLenFeature(tf.int64)})["x"]
    np.testing.assert_array_equal(found.values, theirs.values)


@pytest.mark.usefixtures("_each_path")
def test_padded_and_broken_varints_at_every_place():
    for before in range(140):
        start, end = b"\x05" * before, b"\x06" * 80
        found = decode(rm.VarLen("int64"), [packed(start + b"\x81\x80\x80\x00" + end)])
        assert found.values.tolist() == [5] * before + [1] + [6] * 80
        for bad in (start + b"\x80" * 10 + end, start + b"\x80"):
            with pytest.raises(rm.SchemaError, match="does not parse"):
                decode(rm.VarLen("int64"), [packed(bad)])


@pytest.mark.usefixtures("_each_path")
@pytest.mark.parametrize("kind", ["int64", "float32"])
def test_vectors_that_are_read_in_place(kind):
    rows = np.arange(40 * 300).reshape(40, 300).astype(kind)
    records = [rm.encode_example({"x": row}) for row in rows]
    records[3], rows[3] = rm.encode_example({"other": 1}), -1
    field = rm.Fixed(kind, (300,), default=np.full(300, -1, kind))
    np.testing.assert_array_equal(decode(field, records), rows, strict=True)
    for row, count in [(0, 299), (7, 301), (7, 50_000), (39, 301)]:
        wrong = [
            *records[:row],
            rm.encode_example({"x": np.ones(count, kind)}),
            *records[row + 1 :],
        ]
        with pytest.raises(rm.SchemaError, match=f"has {count} values") as caught:
            decode(field, wrong)
        assert caught.value.row == row


@pytest.mark.parametrize("count", [127, 128, 129, 1021])
def test_large_columns_of_floats_at_every_alignment(count):
    rows = np.random.default_rng(count).random((600_000 // count, count), np.float32)
    records = [rm.encode_example({"x": row}) for row in rows]
    halves = (wire.field(1, half.tobytes()) for half in np.split(rows[5], [100]))
    records[5] = wire.example(x=wire.field(2, *halves))
    np.testing.assert_array_equal(decode(rm.Fixed("float32", (count,)), records), rows, strict=True)


@pytest.mark.parametrize("size", [511, 512, 577, 70_001])
def test_large_columns_of_raw_bytes_at_every_alignment(size):
    rows = np.random.default_rng(size).integers(256, size=(2_400_000 // size, size), dtype=np.uint8)
    records = [wire.example(x=wire.strings(row.tobytes())) for row in rows]
    np.testing.assert_array_equal(decode(rm.Raw("uint8", (size,)), records), rows, strict=True)
    records[-2] = wire.example(x=wire.strings(bytes(size + 1)))
    with pytest.raises(rm.SchemaError, match=f"has {size + 1} bytes") as caught:
        decode(rm.Raw("uint8", (size,)), records)
    assert caught.value.row == len(rows) - 2


@pytest.mark.parametrize(
    "step",
    [
        wire.strings(b""),
        wire.strings(bytes(range(200))),
        b"\x0a\x85\x00\x0a\x82\x00ab",  # padded lengths
        wire.strings(b"a", b"b"),
        wire.strings(),
        wire.ints(1),
        wire.strings(b"ab")[:-1],
        wire.field(1, wire.field(1, b"ab")[:-1]),
    ],
)
def test_steps_of_one_string_as_tensorflow_reads_them(tf, step):
    record = wire.feature_lists(x=[wire.strings(b"first"), step, wire.strings(b"last")])
    spec = {"x": tf.io.FixedLenSequenceFeature([], tf.string)}
    try:
        theirs = tf.io.parse_single_sequence_example(record, {}, spec)[1]["x"].numpy().tolist()
    except tf.errors.InvalidArgumentError:
        with pytest.raises(rm.SchemaError):
            decode(rm.Sequence(rm.Fixed("bytes")), [record])
    else:
        assert wire.plain(decode(rm.Sequence(rm.Fixed("bytes")), [record])) == [theirs]


@pytest.mark.parametrize("kind", ["bytes", "str"])
def test_strings_that_repeat_stay_apart_from_those_that_nearly_do(kind):
    near = [
        "a" * at + letter + "a" * (size - at - 1)
        for size in range(1, 20)
        for at in range(size)
        for letter in "a\0"
    ]
    texts = [text for text in ["", "é", *near] for _ in range(3)] * 2
    values = texts if kind == "str" else [text.encode() for text in texts]
    assert decode(rm.VarLen(kind), [rm.encode_example({"x": values})]).values.tolist() == values


KEYS = st.sampled_from(["", "a", "é", "\udcff", b"b", *("k" * n for n in (22, 23, 54, 55))])
SCALARS = st.one_of(
    st.integers(-(2**63), 2**63 - 1),
    st.floats(width=32),
    st.booleans(),
    st.text(max_size=5),
    st.integers(0, 130).map(lambda size: b"v" * size),
    st.sampled_from([None, [], [1, 2], np.float64(0.5), np.int32(3)]),
)


@given(st.lists(KEYS, unique=True), st.data())
def test_a_row_has_the_same_bytes_whatever_came_before(keys, data):
    rows = [{key: data.draw(SCALARS) for key in keys} for _ in range(3)]
    rows += data.draw(st.lists(st.dictionaries(KEYS, SCALARS), max_size=3))
    encoder = RowEncoder()
    encoder.set_try_limit(data.draw(st.sampled_from([0, 100, 10_000])))
    for row in rows:
        assert encoder.try_add(row) or encoder.add(row)
    assert encoder.take().to_list() == list(map(rm.encode_example, rows))


def test_wide_rows_with_a_list_at_any_place():
    scalars = {f"key{number}": number for number in range(130)}
    encoder, rows = RowEncoder(), []
    encoder.set_try_limit(1 << 30)
    for key in scalars:
        rows += [scalars, scalars, scalars | {key: [1, 2]}]
    tried = [encoder.try_add(row) or not encoder.add(row) for row in rows]
    assert tried[3:] == [False, True, False] * 129
    assert encoder.take().to_list() == list(map(rm.encode_example, rows))


def test_a_schema_holds_for_every_row(tmp_path):
    rm.write(tmp_path / "a", [{"x": 0.5}] * 5 + [{"x": 1}], {"x": rm.Fixed("float32")})
    assert list(rm.read_records(tmp_path / "a"))[-1] == wire.example(x=wire.floats(1))


@pytest.mark.parametrize("bad", [2**63, 1e300, "\ud800", object()])
def test_a_known_key_refuses_what_a_new_one_does(bad):
    with pytest.raises(rm.SchemaError) as first:
        rm.encode_example({"a": 1, "b": bad})
    encoder = RowEncoder()
    encoder.add({"a": 1, "b": 2})
    with pytest.raises(rm.SchemaError) as later:
        encoder.add({"a": 1, "b": bad})
    assert (str(later.value), len(encoder.take())) == (str(first.value), 1)


def test_a_known_key_is_watched_for_another_kind():
    encoder = RowEncoder()
    for value in (1, 2, 0.5):
        encoder.add({"same": 1, "label".upper().lower(): value})
    with pytest.warns(rm.RecmillWarning, match="^'?label'? was written"):
        encoder.warn_of_mixed_kinds()


@pytest.mark.parametrize("key_size", [1, 22, 23, 54, 55])
def test_text_columns_of_every_length(tmp_path, key_size):
    key, values = "k" * key_size, [b"v" * size for size in range(140)]
    expected = [wire.example(**{key: wire.strings(value)}) for value in values]
    strided = np.repeat(np.array(values, object), 2)[::2]
    mixed = [values[0], *map(bytearray, values[1:])]
    for column in (values, [value.decode() for value in values], strided, mixed):
        rm.write(tmp_path / "a", {key: column}, overwrite=True, sync=False)
        assert list(rm.read_records(tmp_path / "a")) == expected
