import fsspec
import numpy as np
import pytest

import recmill as rm


def column(paths, name="x", **options):
    return [v for batch in rm.open(paths, **options).batch(64) for v in batch[name].tolist()]


def names(root):
    fs, path = fsspec.url_to_fs(root, skip_instance_cache=True)
    return sorted(name[len(path) :].lstrip("/") for name in fs.find(path))


@pytest.mark.parametrize(
    ("root", "suffix"), [("memory", "tfrecord"), ("s3", "tfrecord.gz")], indirect=["root"]
)
def test_write_merge_and_add_field(root, suffix):
    written = rm.write(f"{root}in/a.{suffix}", {"x": np.arange(100)}, shards=2)
    assert written.paths == [f"{root}in/a-0000{i}-of-00002.{suffix}" for i in range(2)]
    rm.merge(f"{root}in", f"{root}all.{suffix}")
    assert column(f"{root}all.{suffix}") == list(range(100))
    rm.add_field(f"{root}in/", f"{root}in/", {"y": np.arange(100) * 2}, overwrite=True)
    assert column(f"{root}in/a.{suffix}@2", "y") == list(range(0, 200, 2))
    assert names(root) == [f"all.{suffix}", *(path[len(root) :] for path in written.paths)]


def test_shuffles_equal_those_of_a_local_copy(root, tmp_path):
    for folder in (root, f"{tmp_path}/"):
        rm.write(f"{folder}a.tfrecord", ({"x": i} for i in range(200)), shards=2)
    for options in ({}, {"window": 2}):
        remote, local = (
            [row["x"] for row in rm.open(folder).shuffle(3, **options)]
            for folder in (root, tmp_path)
        )
        assert remote == local != sorted(local)


def test_the_writer_appends_and_shows_nothing_until_it_closes(root):
    with rm.TFRecordWriter(f"{root}w", "GZIP") as writer:
        writer.write(b"one")
        writer.flush()
        assert names(root) == []
    with rm.TFRecordWriter(f"{root}w", append=True) as writer:
        writer.write(b"two")
        assert list(rm.read_records(f"{root}w")) == [b"one"]
    assert list(rm.read_records(f"{root}w")) == [b"one", b"two"]


def test_fixed_length_records(root):
    with fsspec.open(f"{root}f.bin", "wb", skip_instance_cache=True) as file:
        file.write(bytes(range(60)))
    dataset = rm.from_fixed_length(f"{root}*.bin", 3)
    assert dataset[7]["record"].tolist() == [21, 22, 23]
    assert next(iter(dataset.batch(20)))["record"].tobytes() == bytes(range(60))


def test_outputs_are_kept_unless_overwritten_and_stale_shards_go(root):
    rm.write(f"{root}a.tfrecord", [b"1", b"2"], shards=2)
    with pytest.raises(FileExistsError):
        rm.write(f"{root}a.tfrecord", [b"3"], shards=1)
    rm.write(f"{root}a.tfrecord", [b"3"], shards=1, overwrite=True)
    assert names(root) == ["a-00000-of-00001.tfrecord"]


def test_files_at_the_very_top_of_a_store():
    rm.write("memory://top.tfrecord", [b"1", b"2"], shards=2)
    result = rm.merge("memory://top.tfrecord@2", "memory://top-all")
    assert result.paths == ["memory://top-all"]
    assert list(rm.read_records("memory://top-*")) == [b"1", b"2"] * 2


def test_the_command_line(s3, cli):
    rm.write(s3.url("a.tfrecord"), {"x": np.arange(7)})
    cli("merge", s3.url("a.tfrecord"), s3.url("a.tfrecord"), "-o", s3.url("b.tfrecord"))
    assert "14" in cli("count", s3.url("b.tfrecord")).out


def test_every_other_job(s3):
    root = s3.url()
    rm.build(f"{root}built", range(20), lambda i: {"x": i}, shards=2, workers=1)
    rm.shuffle(f"{root}built@2", f"{root}shuffled", seed=1)
    rm.split(f"{root}shuffled", {f"{root}p/a": 0.5, f"{root}q/b": 0.5}, seed=0)
    rm.edit([f"{root}p/a", f"{root}q/b"], f"{root}edited", rename={"x": "y"})
    rm.repair(f"{root}edited", f"{root}repaired")
    rm.convert(f"{root}repaired", f"{root}t.parquet")
    rm.convert(f"{root}t.parquet", f"{root}back.tfrecord")
    assert sorted(column(f"{root}back.tfrecord", "y")) == list(range(20))
    assert rm.stats(f"{root}repaired").records == 20
    assert not [name for name in names(root) if ".recmill-tmp" in name]


def test_verify_and_stats_say_what_they_say_of_a_local_copy(s3, tmp_path):
    for name in ("a", "b.gz"):
        rm.write(tmp_path / name, {"x": np.arange(5)})
    plain, packed = ((tmp_path / name).read_bytes() for name in ("a", "b.gz"))
    files = {"a": plain, "b.gz": packed, "c": plain[:45] + b"?" + plain[46:], "d": packed[:-9]}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        s3.put(name, content)
    remote, local = rm.verify(s3.url("?*")), rm.verify([tmp_path / name for name in files])
    assert [len(file.faults) for file in remote.files] == [0, 0, 1, 1]
    assert repr(remote).replace(s3.url(), f"{tmp_path}/") == repr(local)
    remote, local = (rm.stats(f"{folder}[ab]*") for folder in (s3.url(), f"{tmp_path}/"))
    assert remote.records == 10
    assert repr(remote).replace(s3.url(), f"{tmp_path}/") == repr(local)


def test_an_outage_is_not_taken_for_damage(s3):
    rm.write(s3.url("a"), {"x": np.arange(5)})
    s3.fail("GET .*bytes=", times=1000)
    ((fault,),) = (file.faults for file in rm.verify(s3.url("a")).files)
    assert fault.cause.startswith("cannot be read: Gave up")
    with pytest.raises(OSError, match="Gave up"):
        list(rm.read_records(s3.url("a"), on_error="skip"))
