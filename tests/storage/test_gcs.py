"""The real gcsfs against a stand-in for Cloud Storage."""

import contextlib
import json

import numpy as np
import pytest
from gcs_server import gcs, serve  # noqa: F401

import recmill as rm
from recmill.storage.locate import locate
from recmill.storage.remote import faults
from recmill.threads import ordered_map

DATA = np.random.default_rng(0).bytes(3 << 20)


@pytest.fixture
def bucket(request, monkeypatch):
    """A bucket that needs no `storage_options`, here or in a child process."""
    import fsspec.config

    bucket = request.getfixturevalue("gcs")
    monkeypatch.setitem(fsspec.config.conf, "gs", bucket.options)
    monkeypatch.setenv("FSSPEC_GS", json.dumps(bucket.options))
    return bucket


def column(paths):
    return [x for batch in rm.open(paths).batch(64) for x in batch["x"].tolist()]


def stat(url):
    storage, path = locate(url, None)
    return storage.stat(path)


def test_a_range_is_one_request_and_nothing_else(bucket):
    bucket.put("a", DATA * 4)
    file = stat(bucket.url("a"))
    assert file.read(5, 11 << 20) == (DATA * 4)[5 : 5 + (11 << 20)]
    assert (bucket.requests, bucket.bytes_sent) == (["get a", "download a"], 11 << 20)


def test_a_dropped_download_goes_on_from_where_it_was(bucket):
    bucket.put("a", DATA * 4)
    bucket.fail("download", status="drop")
    assert stat(bucket.url("a")).read(0, 12 << 20) == DATA * 4
    assert bucket.bytes_sent < 15 << 20


@pytest.mark.parametrize("change", ["replaced", "unchecked", "deleted"])
def test_another_generation_is_never_read(bucket, change):
    bucket.put("a", b"old")
    file = stat(bucket.url("a"))
    bucket.put("a", b"new")
    bucket.checks_conditions = change != "unchecked"
    if change == "deleted":
        file.storage.remove(file.path)
    with pytest.raises(rm.CorruptRecordError, match="changed after it was opened"):
        file.read(0, 3)


@pytest.mark.timeout(60)
def test_over_a_hundred_downloads_can_be_open_at_once(bucket):
    bucket.put("a", DATA)
    file = stat(bucket.url("a"))
    with contextlib.ExitStack() as stack:
        for _ in range(105):
            reader = stack.enter_context(contextlib.closing(file.storage.open(file, 0, file.size)))
            reader.read_into(memoryview(bytearray(1)))


def test_listings_have_pages_and_pass_over_folder_markers(bucket):
    rm.write(bucket.url("d/train/t"), {"x": np.arange(10)}, shards=5)
    for marker in ("d/", "d/train/", "d/empty/"):
        bucket.put(marker, b"")
    bucket.page_size = 2
    for path in ("d/train", "d/train/", "d/train/t@5", "d/*/t-*", "d/**", "**"):
        assert column(bucket.url(path)) == list(range(10))
    assert rm.add_field(bucket.url("d/**"), bucket.url("o"), lambda b: {"y": b["x"]}).records == 10
    for missing in (bucket.url("d/empty"), bucket.url("d/tra"), "gs://other/a", "gs://other"):
        with pytest.raises(FileNotFoundError):
            rm.open(missing)


@pytest.mark.parametrize("folder", ["run[1]", "a b#c?d%20{é}"])
@pytest.mark.parametrize("can_move", [True, False])
def test_names_are_taken_as_they_are(bucket, folder, can_move):
    bucket.fail("moveTo", times=0 if can_move else 99, status=400)
    for value in (0, 1):
        rm.write(bucket.url(f"{folder}/t"), {"x": [value] * 4}, shards=2, overwrite=True)
    assert column(bucket.url(folder)) == [1] * 4
    assert sorted(bucket.objects) == [f"{folder}/t-0000{i}-of-00002" for i in range(2)]


def test_a_named_file_needs_no_right_to_list(bucket):
    rm.write(bucket.url("d/t"), {"x": np.arange(9)})
    rm.write(bucket.url("d/s@2"), {"x": np.arange(4)}, manifest=True)
    bucket.may_list = False
    assert len(rm.open(bucket.url("d/s@2"), manifest=True)) == 4
    with pytest.raises(PermissionError, match="s-00000-of-00003"):
        rm.open(bucket.url("d/s@3"))
    assert len(rm.open(bucket.url("d/t"))) == 9
    assert sorted(row["x"] for row in rm.open(bucket.url("d/t")).shuffle(0)) == list(range(9))
    with pytest.raises(PermissionError, match="403.*roles.*gs://bucket/d"):
        rm.open(bucket.url("d"))


def test_a_folder_needs_no_right_to_the_object_of_its_name(bucket):
    rm.write(bucket.url("team/t"), {"x": [1]})
    bucket.fail("get team$", times=9, status=403)
    assert column(bucket.url("team")) == [1]


@pytest.mark.parametrize(("status", "remedy"), [(401, "gcloud auth"), (403, "roles")])
@pytest.mark.parametrize("kind", ["get", "download", "upload"])
def test_a_refusal_names_its_cause_and_remedy(bucket, caplog, kind, status, remedy):
    rm.write(bucket.url("a"), {"x": [1]})
    bucket.fail(kind, times=99, status=status)
    with pytest.raises(PermissionError, match=f"{status}: The test refused.*{remedy}.*gs://bucket"):
        rm.merge(bucket.url("a"), bucket.url("b"))
    assert not caplog.records


@pytest.mark.parametrize("kind", ["get", "list", "download", "upload", "moveTo"])
def test_an_outage_costs_the_documented_attempts(bucket, kind):
    rm.write(bucket.url("d/a"), {"x": [1]})
    file = stat(bucket.url("d/a"))
    bucket.fail(kind, times=99)
    bucket.requests.clear()
    with pytest.raises(OSError, match="Gave up after 8 attempts.*503"):
        {
            "get": file.has_changed,
            "list": lambda: file.storage.list_names(bucket.url("d")),
            "download": lambda: file.read(0, 1),
            "upload": lambda: file.storage.create(bucket.url("b")).finish(False),
            "moveTo": lambda: file.storage.replace(file.path, bucket.url("b")),
        }[kind]()
    assert sum(line.startswith(kind) for line in bucket.requests) == faults.ATTEMPTS


@pytest.mark.parametrize("kind", ["upload", "moveTo .*00001-of", "delete"])
def test_a_request_whose_answer_is_lost_is_safe_to_repeat(bucket, kind):
    bucket.fail(kind, is_done=True)
    rm.write(bucket.url("a"), [b"1", b"2"], shards=2)
    assert [len(data) for data in bucket.objects.values()] == [17, 17]


def test_a_large_upload_repeats_only_the_chunk_that_failed(bucket):
    bucket.fail("chunk", times=faults.ATTEMPTS - 1)
    rm.write(bucket.url("a"), [DATA, DATA])
    assert list(rm.read_records(bucket.url("a"))) == [DATA, DATA]
    assert "chunk ," * faults.ATTEMPTS in ",".join(bucket.requests)
    bucket.fail("chunk", times=faults.ATTEMPTS)
    with pytest.raises(OSError, match="Gave up.*gs://bucket"):
        rm.write(bucket.url("b"), [DATA, DATA])
    assert list(bucket.objects) == ["a"]


@pytest.mark.parametrize("is_stale", [False, True])
def test_renewing_a_login_outlasts_the_network_but_not_a_refusal(bucket, is_stale):
    from google.auth import credentials, exceptions

    failures = []

    class Login(credentials.Credentials):
        def refresh(self, request):
            if failures:
                raise failures.pop()
            self.token = "token"

    bucket.put("a", b"data")
    login = Login()
    login.refresh(None)
    storage, path = locate(bucket.url("a"), {"token": login})
    file = storage.stat(path)
    login.token = None
    failures += [exceptions.TransportError("no route"), exceptions.RefreshError(retryable=True)]
    if is_stale:
        failures.insert(0, exceptions.RefreshError("invalid_grant"))
        with pytest.raises(PermissionError, match="invalid_grant.*gcloud auth"):
            file.read(0, 4)
    assert (file.read(0, 4), failures) == (b"data", [])


@pytest.mark.parametrize("kind", ["get", "download"])
def test_an_outage_is_not_taken_for_a_missing_or_bad_manifest(bucket, kind):
    def outage():
        bucket.fail(f"{kind} d/.recmill-manifest", times=faults.ATTEMPTS)

    rm.write(bucket.url("d/a@2"), {"x": [1, 2]}, manifest=True)
    before = dict(bucket.objects)
    outage()
    with pytest.warns(rm.RecmillWarning, match="manifest cannot be read.*503"):
        assert len(rm.open(bucket.url("d"))) == 2
    outage()
    with pytest.raises(OSError, match="Gave up.*503"):
        rm.open(bucket.url("d"), manifest=True)
    for name, lists in ("a@2", False), ("b", True):  # would leave stale entries, or lose sound ones
        outage()
        with pytest.raises(OSError, match="Gave up.*503"):
            rm.write(bucket.url(f"d/{name}"), {"x": [3, 4]}, overwrite=True, manifest=lists)
        assert bucket.objects == before


def test_ranks_that_share_a_cache_index_and_copy_a_file_once(bucket):
    def rank(number):
        loader = rm.open(bucket.url("a"), {"x": rm.Fixed("int64")}).shuffle(0).batch(20)
        return sum(len(batch["x"]) for batch in loader.shard(number, 4))

    rm.write(bucket.url("a"), {"x": np.arange(100), "pad": [DATA[:10_000]] * 100})
    bucket.latency, bucket.bytes_sent = 0.05, 0
    assert list(ordered_map(rank, range(4), 4)) == [25] * 4
    assert bucket.bytes_sent < 2.2 * len(bucket.objects["a"])


def test_only_one_of_two_racers_takes_a_lease(bucket):
    storage, path = locate(bucket.url("lease"), None)
    storage.swap(path, b"first", None)
    storage.swap(path, b"second", None)
    old = storage.stat(path)
    assert bucket.objects["lease"] == b"first"
    storage.swap(path, b"third", old)
    storage.swap(path, b"fourth", old)
    assert bucket.objects["lease"] == b"third"
    assert abs(old.age()) < 30


def test_jobs(bucket):
    root = bucket.url()
    rm.build(f"{root}built", range(20), lambda i: {"x": i}, shards=2, workers=1)
    rm.shuffle(f"{root}built@2", f"{root}shuffled.gz", seed=1)
    rm.split(f"{root}shuffled.gz", {f"{root}p/a": 0.5, f"{root}q/b": 0.5}, seed=0)
    rm.merge([f"{root}p/a", f"{root}q/b"], f"{root}merged")
    rm.convert(f"{root}merged", f"{root}t.parquet")
    rm.convert(f"{root}t.parquet", f"{root}back.tfrecord")
    assert sorted(column(f"{root}back.tfrecord")) == list(range(20))
    assert rm.verify(f"{root}merged").ok
    assert not [key for key in bucket.objects if ".recmill-tmp" in key]


def test_a_rerun_finishes_interrupted_renames_and_applies_nothing_twice(bucket):
    url = bucket.url("d")
    rm.write(f"{url}/a", {"x": np.arange(6)}, shards=3)

    def increment():
        return rm.add_field(url, url, lambda b: {"x": b["x"] + 1}, replace=True, overwrite=True)

    bucket.fail("(moveTo|rewriteTo) d/a-00001", times=2, status=403)
    with pytest.raises(PermissionError):
        increment()
    with pytest.raises(rm.RecmillError, match="only some of its files"):
        rm.open(url)
    with pytest.warns(rm.RecmillWarning, match="finished the renames"):
        assert increment().records == 6
    assert column(url) == [1, 2, 3, 4, 5, 6]


def test_the_next_job_clears_up_after_a_killed_one(bucket, python):
    code = """if True:
        import os, sys, recmill
        from recmill.jobs.runner import Job

        job = Job("write", {})
        with job.begin(job.targets(sys.argv[1])) as job:
            with job.outputs[0].open() as sink:
                sink.write(b"data")
            os.kill(os.getpid(), 9)
    """
    python(code, bucket.url("a"), code=-9)
    assert b"data" in bucket.objects.values()
    rm.write(bucket.url("b"), [b"1"])
    assert list(bucket.objects) == ["b"]


@pytest.mark.needs("torch")
def test_forked_workers_over_tls(tmp_path, monkeypatch, python):
    """Over TLS, gcsfs's default client would open a gRPC channel, which cannot cross a fork."""
    code = """if True:
        import recmill as rm
        from recmill import interop

        rm.write("gs://bucket/d/t", {"x": list(range(100))}, shards=2)
        dataset = rm.open("gs://bucket/d")
        # The workers download for the first, and the parent for the second.
        for loader in dataset.shuffle(0).batch(50), dataset.shuffle(0, window=2).batch(9).map(dict):
            batches = interop.to_torch(loader, 2, timeout=40, multiprocessing_context="fork")
            print(sum(int(batch["x"].sum()) for batch in batches))
    """
    monkeypatch.delenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
    with serve(certificate=tmp_path / "pem") as bucket:
        monkeypatch.setenv("FSSPEC_GS", json.dumps(bucket.options))
        assert python(code).split() == ["4950"] * 2


def test_an_unknown_certificate_is_refused(tmp_path):
    with serve(certificate=tmp_path / "pem") as bucket, pytest.raises(OSError, match="CERTIFICATE"):
        rm.open(bucket.url("a"), storage_options=bucket.options)
    assert bucket.requests == []
