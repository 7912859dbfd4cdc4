import contextlib
import gc
import gzip
import os
import random
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import wire

import recmill as rm
from recmill.storage import local

RECORDS = [b"", b"a", b"123456789", random.Random(0).randbytes(3 << 20), b"last"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def tf_read(tf):
    return lambda path, compression="": [
        r.numpy() for r in tf.data.TFRecordDataset(str(path), compression)
    ]


def write(writer, records=RECORDS):
    with writer:
        for record in records:
            assert writer.write(record) is None


def test_plain_output_equals_tensorflows(tf, path, tmp_path):
    records = [*RECORDS, "téxt", bytearray(b"mutable")]
    write(rm.TFRecordWriter(path), records)
    write(tf.io.TFRecordWriter(str(tmp_path / "theirs")), records)
    assert path.read_bytes() == (tmp_path / "theirs").read_bytes()


@pytest.mark.parametrize("name", ["NONE", "ZLIB", "GZIP"])
def test_a_compression_type_is_tensorflows(tf, tmp_path, name):
    kind, path = getattr(rm.TFRecordCompressionType, name), str(tmp_path / "a")
    assert kind == getattr(tf.compat.v1.io.TFRecordCompressionType, name)
    with rm.TFRecordWriter(path, rm.TFRecordOptions(kind)) as writer:
        writer.write(b"one")
    records = tf.data.TFRecordDataset(path, name.removesuffix("NONE"))
    assert list(records.as_numpy_iterator()) == [b"one"]


@pytest.mark.parametrize(
    ("spellings", "compression"),
    [([None, "", 0, False], ""), (["ZLIB", 1, True], "ZLIB"), (["GZIP", 2], "GZIP")],
)
def test_every_spelling_of_options_in_both_directions(tf, tf_read, path, spellings, compression):
    for spelling in spellings:
        ours = rm.TFRecordOptions(spelling)
        for options in (spelling, ours, rm.TFRecordOptions(ours), tf.io.TFRecordOptions(spelling)):
            write(rm.TFRecordWriter(path, options), RECORDS[:3])
            assert tf_read(path, compression) == RECORDS[:3]
            assert rm.TFRecordOptions.get_compression_type_string(options) == compression
    write(rm.TFRecordWriter(path, compression))
    assert tf_read(path, compression) == RECORDS
    write(tf.io.TFRecordWriter(str(path), compression))
    assert list(rm.read_records(path)) == RECORDS


@pytest.mark.parametrize(
    "settings",
    [
        *({"compression_level": level} for level in (0, 1, 9)),
        *({"window_bits": bits} for bits in (15, 31, -15)),
        {"mem_level": 1, "compression_strategy": 2, "flush_mode": 2, "input_buffer_size": 99},
    ],
)
def test_zlib_settings(tf, path, settings):
    write(rm.TFRecordWriter(path, rm.TFRecordOptions("GZIP", **settings)))
    theirs = path.with_name("theirs")
    write(tf.io.TFRecordWriter(str(theirs), tf.io.TFRecordOptions("GZIP", **settings)))
    bits = settings.get("window_bits", 31)
    assert zlib.decompress(path.read_bytes(), bits) == zlib.decompress(theirs.read_bytes(), bits)
    assert list(rm.read_records(path)) == RECORDS


def test_bad_arguments_leave_the_file_alone(path):
    path.write_bytes(b"precious")
    for options in ("gzip", "NONE", b"GZIP", 3, rm.TFRecordOptions("GZIP", compression_level=10)):
        with pytest.raises(ValueError, match="compression"):
            rm.TFRecordWriter(path, options)
    for unopenable in (path / "child", path.parent, path.parent / "missing" / "child"):
        with pytest.raises(OSError, match=path.parent.name):
            rm.TFRecordWriter(unopenable)
    assert path.read_bytes() == b"precious"


def test_a_bad_record_is_refused_and_writing_goes_on(path):
    buffer = bytearray(b"one")
    with rm.TFRecordWriter(path) as writer:
        writer.write(memoryview(buffer))
        buffer[:] = b"two"
        for bad in (None, 3, np.zeros(3), np.float32(1), [b"x"]):
            with pytest.raises(TypeError, match="bytes-like, str or a dict"):
                writer.write(bad)
        with pytest.raises(rm.SchemaError, match="'b'.*int64"):
            writer.write({"a": 1, "b": 2**63})
        writer.write({"a": 1})
    assert list(rm.read_records(path)) == [b"one", wire.example(a=wire.ints(1))]
    writer.close()
    for after_close in (writer.flush, lambda: writer.write(b"")):
        with pytest.raises(ValueError, match="closed"):
            after_close()


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_flush_makes_records_readable_and_collection_finishes_the_file(tf_read, path, compression):
    writer = rm.TFRecordWriter(path, compression)
    writer.write(b"one")
    writer.flush()
    assert tf_read(path, compression) == [b"one"]
    writer.write(b"two")
    del writer
    gc.collect()
    assert list(rm.read_records(path)) == [b"one", b"two"]


def test_exit_finishes_the_file_and_a_forked_child_does_not(python, path):
    code = """
import os, sys, recmill as rm
writer = rm.TFRecordWriter(sys.argv[1], "GZIP")
for _ in range(1100): writer.write(bytes(1000))
if os.fork(): os.wait()
"""
    python(code, path)
    assert list(rm.read_records(path)) == [bytes(1000)] * 1100


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_append(tf, tf_read, path, compression):
    write(tf.io.TFRecordWriter(str(path), compression), RECORDS[:2])
    write(rm.TFRecordWriter(path, compression, append=True), [])
    write(rm.TFRecordWriter(path, append=True), RECORDS[2:])
    assert tf_read(path, compression) == RECORDS
    assert os.listdir(path.parent) == ["out"]

    path.write_bytes(cut := path.read_bytes()[:-2])
    with pytest.raises(rm.CorruptRecordError, match="cannot append"):
        rm.TFRecordWriter(path, append=True)
    assert wire.tree(path.parent) == {"out": cut}


def test_append_starts_a_missing_file_and_refuses_another_compression(path):
    write(rm.TFRecordWriter(path, "GZIP", append=True), [b"a"])
    with pytest.raises(ValueError, match="'zlib'.*'gzip'"):
        rm.TFRecordWriter(path, "ZLIB", append=True)
    assert gzip.decompress(path.read_bytes()) == wire.frames(b"a")


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_threads_share_a_writer(path, compression):
    with rm.TFRecordWriter(path, compression) as writer, ThreadPoolExecutor(6) as pool:
        list(
            pool.map(
                lambda t: [
                    writer.write({"id": t * 500 + i, "pad": np.zeros((9, 20))}) for i in range(500)
                ],
                range(6),
            )
        )
    assert sorted(row["id"] for row in rm.open(path)) == list(range(3000))


@pytest.mark.parametrize(("closes", "buffer_bytes"), [(True, 1 << 20), (False, 256 << 10)])
def test_a_writer_holds_less_back_among_many_open_ones(tmp_path, path, closes, buffer_bytes):
    record, held = bytes(50_000 - 16), []
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(rm.TFRecordWriter(tmp_path / str(n))) for n in range(20)]
        for other in others if closes else ():
            other.close()
        with rm.TFRecordWriter(path) as writer:
            for written in range(50_000, 3_000_001, 50_000):
                writer.write(record)
                held.append(written - path.stat().st_size)
    assert buffer_bytes - 50_000 <= max(held) < buffer_bytes
    assert list(rm.read_records(path)) == [record] * 60


def test_a_full_disk_is_an_error_that_names_the_file():
    writer = rm.TFRecordWriter("/dev/full")
    writer.write(b"lost")
    with pytest.raises(OSError, match="No space.*/dev/full"):
        writer.close()


def test_a_tensorflow_string_is_written_as_its_bytes(tf, path):
    rm.write(path, tf.data.Dataset.from_tensor_slices([b"one", rm.encode_example({"a": 1})]))
    assert next(rm.read_records(path)) == b"one"
    assert rm.decode_example(list(tf.data.TFRecordDataset(str(path)))[1]) == {"a": [1]}
    for bad in (tf.constant([b"a", b"b"]), tf.constant(1.5), np.array([b"a"], object), np.uint8(1)):
        with pytest.raises(TypeError, match="bytes-like"):
            rm.write(path.with_name("bad"), [bad])


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_ctrl_c_in_mid_write_leaves_a_whole_file(path, monkeypatch, compression):
    def interrupted(self, data, write=local._LocalWriter.write):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        write(self, data)

    monkeypatch.setattr(local._LocalWriter, "write", interrupted)
    given = []
    with pytest.raises(KeyboardInterrupt), rm.TFRecordWriter(path, compression) as writer:  # noqa: PT012
        for number in range(10_000):
            given.append(bytes([number % 256]) * 10_000)
            writer.write(given[-1])
    assert list(rm.read_records(path)) == given


def test_a_forked_child_cannot_write_the_parents_records_again(python, path):
    code = """
import os, sys, recmill as rm
writer = rm.TFRecordWriter(sys.argv[1])
writer.write(b"once")
if not os.fork():
    try: writer.flush()
    except ValueError as error: print(error)
    sys.exit()
os.wait()
"""
    assert "cannot cross a fork" in python(code, path)
    assert list(rm.read_records(path)) == [b"once"]


def test_the_second_of_two_appenders_fails_and_loses_nothing_written(path):
    write(rm.TFRecordWriter(path, "GZIP"), [b"old"])
    first, second = (rm.TFRecordWriter(path, append=True) for _ in range(2))
    write(first, [b"first"])
    with pytest.raises(rm.CorruptRecordError, match="changed"):
        write(second, [b"second"])
    assert (list(rm.read_records(path)), os.listdir(path.parent)) == ([b"old", b"first"], ["out"])


def test_bytes_do_not_land_inside_a_dict_that_another_thread_is_encoding(path):
    class Slow:
        def __array__(self, dtype=None, copy=None):
            waiting.append(pool.submit(writer.write, b"bytes"))
            wait(waiting, 0.05)
            return np.arange(2)

    waiting = []
    with rm.TFRecordWriter(path) as writer, ThreadPoolExecutor(1) as pool:
        writer.write({"a": 1, "b": Slow()})
    expected = [wire.example(a=wire.ints(1), b=wire.ints(0, 1))] + [b"bytes"] * len(waiting)
    assert waiting
    assert list(rm.read_records(path)) == expected


@pytest.mark.parametrize("ending", ["close", "failure"])
def test_bytes_that_come_as_the_file_ends_are_refused_and_not_lost(path, monkeypatch, ending):
    def slow(self, data, write=local._LocalWriter.write):
        late.append(pool.submit(writer.write, b"late"))
        wait(late, 0.05)
        if ending == "failure":
            raise OSError("no space")
        write(self, data)

    late, writer = [], rm.TFRecordWriter(path)
    writer.write(b"early")
    monkeypatch.setattr(local._LocalWriter, "write", slow)
    with ThreadPoolExecutor(1) as pool, contextlib.suppress(OSError):
        writer.close() if ending == "close" else writer.flush()
    assert "closed" in str(late[0].exception())
    with pytest.raises(ValueError, match="closed"):
        writer.write(b"later")


@pytest.mark.parametrize("inner", [b"bytes", {"pad": b"p" * 300}, {"bad": object()}, "flush"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_handler_may_use_the_writer_while_a_dict_is_encoded(path, inner, fails):
    class Interrupted:
        def __array__(self, dtype=None, copy=None):
            with contextlib.suppress(rm.SchemaError):
                writer.flush() if inner == "flush" else writer.write(inner)
                expected.extend([] if inner == "flush" else [inner])
            if fails:
                raise KeyboardInterrupt
            return np.arange(2)

    expected, row = [b"first"], {"a": 1, "steps": rm.Ragged(np.arange(3), np.array([0, 1, 3]))}
    with rm.TFRecordWriter(path) as writer:
        writer.write(b"first")
        with contextlib.suppress(KeyboardInterrupt):
            writer.write(row | {"b": Interrupted(), "c": 2})
            expected.append(row | {"b": [0, 1], "c": 2})
    encoded = [each if type(each) is bytes else rm.encode_example(each) for each in expected]
    assert list(rm.read_records(path)) == encoded


def test_a_dict_that_a_handlers_close_overtakes_is_refused(path):
    class Interrupted:
        def __array__(self, dtype=None, copy=None):
            writer.close()
            return np.arange(2)

    (writer := rm.TFRecordWriter(path)).write(b"first")
    with pytest.raises(ValueError, match="closed"):
        writer.write({"a": 1, "b": Interrupted()})
    assert list(rm.read_records(path)) == [b"first"]


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("closes", [False, True])
def test_a_handler_of_sigterm_leaves_a_whole_file(path, monkeypatch, compression, closes):
    def interrupted(self, data, write=local._LocalWriter.write):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)
        write(self, data)

    def stop(*_):
        if closes:
            writer.close()
        raise SystemExit

    monkeypatch.setattr(local._LocalWriter, "write", interrupted)
    given, before = [], signal.signal(signal.SIGTERM, stop)
    try:
        with pytest.raises(SystemExit), rm.TFRecordWriter(path, compression) as writer:  # noqa: PT012
            for number in range(10_000):
                given.append(bytes([number % 256]) * 10_000)
                writer.write(given[-1])
    finally:
        assert signal.signal(signal.SIGTERM, before) is stop
    assert list(rm.read_records(path)) == given


def test_a_flush_from_inside_a_flush_is_an_error(path, monkeypatch):
    (writer := rm.TFRecordWriter(path)).write(b"one")
    monkeypatch.setattr(local._LocalWriter, "write", lambda *_: writer.flush())
    with pytest.raises(RuntimeError, match="inside its own write"):
        writer.flush()


def test_a_forked_child_is_refused_its_first_record_even_if_a_thread_was_writing(python, path):
    code = """
import os, signal, sys, threading, recmill as rm
writer, has_begun, may_end = rm.TFRecordWriter(sys.argv[1]), threading.Event(), threading.Event()
class Slow:
    def __array__(self, dtype=None, copy=None):
        has_begun.set(); may_end.wait(); raise SystemExit
def fork():
    if not os.fork():
        signal.alarm(20)
        for use in (lambda: writer.write(b"lost"), writer.close):
            try: use()
            except ValueError as error: print(error, flush=True)
        os._exit(0)
    os.wait()
fork()
threading.Thread(target=writer.write, args=[{"x": Slow()}]).start(); has_begun.wait()
fork(); may_end.set(); writer.write(b"kept")
"""
    assert python(code, path).count("cannot cross a fork") == 4
    assert list(rm.read_records(path)) == [b"kept"]
