"""Reading from S3 on loopback, beside a download that throws the bytes away.

The server is moto, or MinIO if RECMILL_MINIO names its executable.
"""

import os

import numpy as np

import recmill as rm
from benchmarks.harness import Figure, benchmark, peak_megabytes, race, seconds
from tests import s3_server

RECORD_BYTES = 100_000
RECORDS = 2560


def _records():
    rng = np.random.default_rng(0)
    return (rng.bytes(RECORD_BYTES) for _ in range(RECORDS))


def _bare_downloads(bucket, keys):
    import s3fs

    fs = s3fs.S3FileSystem(**bucket.options)

    def with_boto3():
        bodies = (bucket.client.get_object(Bucket=bucket.name, Key=key)["Body"] for key in keys)
        return sum(len(chunk) for body in bodies for chunk in body.iter_chunks(1 << 20))

    def with_s3fs():
        return sum(len(fs.cat_file(bucket.url(key), max_concurrency=1)) for key in keys)

    return {"boto3": with_boto3, "s3fs": with_s3fs}


def _read_figure(server, bucket, shards):
    folder = f"in-{shards}/"
    rm.write(bucket.url(f"{folder}a"), _records(), shards=shards, storage_options=bucket.options)
    downloads = _bare_downloads(bucket, bucket.keys(folder))
    peer = min(downloads, key=lambda name: seconds(downloads[name], runs=2))

    def read():
        return rm.read_records(bucket.url(folder), storage_options=bucket.options)

    def check():
        assert downloads[peer]() == RECORDS * (RECORD_BYTES + 16)
        assert all(ours == theirs for ours, theirs in zip(read(), _records(), strict=True))

    name = f"{server}: read 256 MB in {shards}"
    return race(name, lambda: sum(map(len, read())), downloads[peer], 0.8, peer, check)


def _figures(server, endpoint):
    bucket = s3_server.Bucket.make(endpoint)
    for shards in (1, 4):
        yield _read_figure(server, bucket, shards)
    code = (
        f"rm.merge({bucket.url('in-1')!r}, {bucket.url('out')!r}, storage_options={bucket.options})"
    )
    yield Figure(f"{server}: merge's peak memory", peak_megabytes(code), "MB", at_most=256)
    size = bucket.client.head_object(Bucket=bucket.name, Key="out")["ContentLength"]
    assert size == RECORDS * (RECORD_BYTES + 16)


@benchmark
def s3():
    minio = os.environ.get("RECMILL_MINIO")
    with s3_server.running_minio(minio) if minio else s3_server.running() as endpoint:
        yield from _figures("MinIO" if minio else "moto", endpoint)
