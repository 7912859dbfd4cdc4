import contextlib
import gzip
import json
import os
import pty
import subprocess
import sys
import threading
import zlib
from pathlib import Path

import compressed
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import recmill as rm
from recmill.storage import pipes
from recmill.storage.pipes import PipePath

COMMAND = [sys.executable, "-m", "recmill"]
PACKERS = {
    "none": bytes,
    "gzip": lambda data: gzip.compress(data, 1),
    "zlib": lambda data: zlib.compress(data, 1),
    **{name: lambda data, n=name: compressed.compress(n, data) for name in compressed.WRITERS},
}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rm.write("a", {"id": np.arange(300), "name": ["x", "y", "z"] * 100}, sync=False)
    return Path("a").read_bytes()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Far more than a pipe keeps, even when compressed."""
    noise, path = np.random.default_rng(0), tmp_path_factory.mktemp("large") / "large"
    rm.write(path, ({"id": i, "noise": noise.bytes(10_000)} for i in range(2400)), sync=False)
    return path.read_bytes()


@contextlib.contextmanager
def piped(data, stays_open=False):
    """What `<(...)` gives."""
    reader, writer = os.pipe()

    def feed():
        with contextlib.suppress(BrokenPipeError), open(writer, "wb", closefd=not stays_open) as to:
            to.write(data)

    thread = threading.Thread(target=feed, daemon=True)
    thread.start()
    try:
        yield f"/dev/fd/{reader}"
    finally:
        while thread.is_alive() and os.read(reader, 1 << 20):
            thread.join(0.1 if stays_open else 0)
        thread.join()
        for descriptor in [reader, writer][: 1 + stays_open]:
            os.close(descriptor)


def same_as_file(cli, data, line, code=0):
    """Runs a command on a file and on a pipe, which must print and write the same."""
    Path("input").write_bytes(data)
    found = []
    with piped(data) as pipe:
        for path in (os.path.abspath("input"), pipe):
            printed = cli(*(path if word == "IN" else word for word in line.split()), code=code)
            outputs = {each.name: each for each in Path().glob("out*")}
            written = {name: list(content(each)) for name, each in outputs.items()}
            found.append(([text.replace(path, "IN") for text in printed], written))
            for each in outputs.values():
                each.unlink()
    assert found[0] == found[1]
    return printed


def content(path):
    return [path.read_bytes()] if path.suffix == ".jsonl" else rm.read_records(path)


@pytest.mark.parametrize(
    "line",
    [
        "count IN a --json",
        "count IN --where id<7",
        "head IN --skip 3 -c id",
        "cat a IN --where name==y --skip 98 -n 4",
        "schema IN",
        "schema IN --infer all",
        "stats IN --json",
        "verify IN --parse --schema schema.json",
        "repair IN -o out",
        "merge IN a -o out",
        "merge IN -o out --shards 3",
        "add-field IN -o out --name w --value 1",
        "edit IN -o out --drop name --where id>=290",
        "shuffle IN -o out --seed 3",
        "convert IN -o out.jsonl --schema schema.json",
        "convert IN -o out.jsonl --schema schema.json --shards 2",
    ],
)
@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_a_pipe_gives_what_a_file_gives(cli, data, line, compression):
    Path("schema.json").write_text(cli("schema", "a", "--json").out)
    assert same_as_file(cli, PACKERS[compression](data), line).out


@pytest.mark.parametrize("line", ["count IN", "head IN", "cat IN", "verify IN", "merge IN -o out"])
def test_an_empty_pipe_has_no_records(cli, line):
    same_as_file(cli, b"", line)


@pytest.mark.parametrize("compression", PACKERS)
def test_a_cut_or_damage_is_reported_as_in_a_file(cli, data, compression):
    packed = PACKERS[compression](data)
    assert same_as_file(cli, packed, "count IN").out == "300\n"
    assert "record " in same_as_file(cli, packed[:-7], "merge IN -o out", code=1).err

    @settings(max_examples=15)
    @given(st.integers(0, len(packed) - 1), st.booleans())
    def check(at, is_cut):
        bad = packed[:at] + (b"" if is_cut else bytes([packed[at] ^ 0x55]) + packed[at + 1 :])
        Path("bad").write_bytes(bad)
        same_as_file(cli, bad, "verify IN --json", code=int(not rm.verify("bad")))

    check()


@pytest.mark.parametrize("compression", ["none", "gzip", "hadoop-lz4", "zstd"])
def test_damage_far_into_a_pipe(cli, large, compression):
    packed = PACKERS[compression](large)
    bad = packed[:20_000_000] + packed[20_000_100:-50]
    assert "record 19" in same_as_file(cli, bad, "count IN", code=1).err
    assert "lost bytes" in same_as_file(cli, bad, "repair IN -o out --compression none").out


def test_a_pipe_of_another_format_is_lost_at_its_true_size(cli):
    packed = b"\xfd7zXZ\0" + bytes(3 << 20)
    assert f"({len(packed)} bytes)" in same_as_file(cli, packed, "verify IN", code=1).out


def test_waiting_for_one_files_start_holds_up_no_other_file():
    reader, writer = os.pipe()
    pipe = PipePath.of("pipe", reader).storage
    waiting = threading.Thread(target=lambda: pipe.stat("pipe").head, daemon=True)
    waiting.start()
    while not pipe._lock.locked():
        assert waiting.is_alive()
    assert len(rm.open("a")) == 300
    os.close(writer)
    waiting.join()
    os.close(reader)


def test_an_error_does_not_wait_for_a_named_pipes_writer(large):
    Path("cut").write_bytes(large[:-1])
    os.mkfifo("unwritten")
    command, environment = [*COMMAND, "count", "cut", "unwritten"], {"RECMILL_THREADS": "2"}
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, timeout=60)
    assert (done.returncode, b"the file is cut" in done.stderr) == (1, True)


def test_damage_in_a_frame_whose_start_is_gone(cli, large):
    packed = compressed.zstd(large)
    with piped(packed[:20_000_000] + packed[20_000_100:] + bytes(200)) as pipe:
        assert "zstd stream is damaged" in cli("repair", pipe, "-o", "out").out
    assert len(rm.open("out")) > 1950


def test_a_sample_of_large_records_is_replayed(cli):
    rm.write("huge", ({"id": i, "blob": bytes(3 << 20)} for i in range(10)), sync=False)
    printed = same_as_file(cli, Path("huge").read_bytes(), "cat IN -c id --where id>7")
    assert printed.out == '{"id":8}\n{"id":9}\n'


def test_a_pipe_keeps_a_bounded_part_and_refuses_a_second_pass(large):
    with piped(large * 2) as name:
        path = PipePath.of(name)
        held = [len(path.storage._blocks) for _ in rm.read_records(path)]
        assert len(held) == 4800
        assert max(held) * pipes._BLOCK_BYTES <= 24 << 20
        with pytest.raises(rm.ArgumentError, match="only once"):
            list(rm.read_records(path))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_head_does_not_wait_for_the_end(cli, data, compression):
    with piped(PACKERS[compression](data), stays_open=True) as pipe:
        assert "record 1," in cli("head", pipe, "-n", 2).out


def test_names_that_come_late_or_never(cli, large):
    rm.write("late", {"late": [1]})
    both = large + Path("late").read_bytes()
    same_as_file(cli, both, "edit IN -o out --rename late=soon")
    assert "'nosie'" in same_as_file(cli, both, "edit IN -o out --drop nosie", code=1).err
    with piped(both) as pipe:
        assert "start of the pipe" in cli("count", pipe, "--where", "late==1", code=1).err


def test_too_few_values_for_a_pipe(cli, large):
    np.save("few.npy", np.arange(3))
    line = "add-field IN -o out --name w --values few.npy"
    assert "2400 records" in same_as_file(cli, large, line, code=1).err


def test_a_schema_from_a_pipe(cli):
    with piped(cli("schema", "a", "--json", "-c", "id").out.encode()) as pipe:
        assert cli("cat", "a", "--schema", pipe, "-n", 1).out == '{"id":0}\n'


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("split IN -o b=0.5 -o c=0.5", "two passes"),
        ("report IN -o b.html", "two passes"),
        ("report a -o b.html --against IN", "two passes"),
        ("diff a IN --key id", "two passes"),
        ("convert IN -o b.csv", "without --schema, convert needs two passes"),
        ("convert IN -o b --input-format jsonl", "two passes"),
        ("index IN", "only once"),
        ("manifest IN", "only once"),
        ("count IN IN", "twice"),
        ("merge IN -o b --engine ray", "--engine ray"),
        ("edit IN -o b/ --drop id", "a file as the output"),
        ("repair IN a -o b", "the pipe alone"),
        ("add-field a -o b --name w --values IN", "cannot be a pipe"),
        ("merge a -o - --shards 2", "--shards needs files"),
        ("shuffle a -o - --manifest", "--manifest needs files"),
        ("edit a a -o - --drop id", "recmill merge"),
        ("convert a -o -", "--output-format"),
        ("split a -o -=0.5 -o b=0.5", "cannot be a pipe"),
        ("manifest a -o -", "cannot be a pipe"),
        ("build m:f -o -", "cannot be a pipe"),
    ],
)
def test_what_a_pipe_cannot_do(cli, data, line, message):
    with piped(data) as pipe:
        printed = cli(*(pipe if word == "IN" else word for word in line.split()), code=2)
    assert message in printed.err
    assert os.listdir() == ["a"]


@pytest.mark.parametrize(
    "line",
    [
        "merge a a --json",
        "merge a --compression gzip",
        "repair a",
        "edit a --keep id",
        "add-field a --name w --value 1",
        "shuffle a --memory-bytes 20000",
        "convert a --output-format jsonl",
        "convert a --output-format csv",
        "convert a --output-format parquet",
        "convert a --output-format npz",
    ],
)
def test_standard_output_gets_what_a_file_gets(cli, line):
    said = cli(*line.split(), "-o", "file").out
    kept = os.dup(1)
    with open("redirected", "wb") as file:
        try:
            os.dup2(file.fileno(), 1)
            printed = cli(*line.split(), "-o", "-")
        finally:
            os.dup2(kept, 1)
            os.close(kept)
    assert (printed.out, printed.err) == ("", said.replace("file", "standard output"))
    assert Path("redirected").read_bytes() == Path("file").read_bytes()
    assert sorted(os.listdir()) == ["a", "file", "redirected"]


def test_a_real_pipeline():
    script = """set -o pipefail
    "$@" merge - <(gzip < a) -o - --compression zlib < a | "$@" cat - --skip 599"""
    done = subprocess.run(["bash", "-c", script, "bash", *COMMAND], capture_output=True, check=True)
    assert json.loads(done.stdout) == {"id": 299, "name": "z"}
    assert done.stderr == b"wrote 600 records to standard output\n"


def test_a_closed_output_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "merge", "a", "-o", "-"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_lost_reader_of_another_pipe_is_an_error(cli, large):
    Path("large").write_bytes(large)
    os.mkfifo("named")
    reader = threading.Thread(target=lambda: open("named", "rb").close(), daemon=True)
    reader.start()
    assert "reader left" in cli("merge", "large", "-o", "named", code=1).err
    reader.join()


@pytest.mark.parametrize(
    ("line", "side", "message"),
    [("merge a -o -", "stdout", b"terminal"), ("count -", "stdin", b"nothing is piped")],
)
def test_a_terminal_is_no_pipe(line, side, message):
    ends = pty.openpty()
    done = subprocess.run([*COMMAND, *line.split()], stderr=subprocess.PIPE, **{side: ends[1]})
    for end in ends:
        os.close(end)
    assert (done.returncode, message in done.stderr) == (2, True)


def test_in_python_a_dash_is_a_file(cli, data):
    assert rm.merge("a", "-").paths == ["-"]
    assert (Path("-").read_bytes(), len(rm.open("-"))) == (data, 300)
    assert cli("count", "./-").out == "300\n"
