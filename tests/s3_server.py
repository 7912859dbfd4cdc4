"""A real S3 server (moto) on loopback, which logs its requests and can be told to fail.

In a conftest.py, `from s3_server import s3, s3_server` gives the `s3` fixture: a new Bucket.
If RECMILL_MINIO names a MinIO executable, that answers instead; it also checks signatures.
"""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from dataclasses import dataclass
from functools import cache

import pytest

_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def running_minio(executable):
    """Starts MinIO, and yields its URL."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    with tempfile.TemporaryDirectory() as folder:
        settings = {"ROOT_USER": "test-key", "ROOT_PASSWORD": "test-secret"}
        settings |= {"UPDATE": "off", "BROWSER": "off", "CALLHOME_ENABLE": "off"}
        environment = {"HOME": folder} | {f"MINIO_{name}": settings[name] for name in settings}
        command = [executable, "server", "--quiet", "--address", address, f"{folder}/data"]
        with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    with contextlib.suppress(OSError):
                        _LOCAL.open(f"http://{address}/minio/health/cluster").close()
                        break
                    time.sleep(0.1)
                yield f"http://{address}"
            finally:
                process.kill()


@contextlib.contextmanager
def running(behind=""):
    """Starts moto, or a front for the server `behind`, in another process. Yields its URL."""
    # The server ends when its input closes, so it cannot outlive a killed test.
    with subprocess.Popen(
        [sys.executable, __file__, behind], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}"
        finally:
            process.kill()


@cache
def _client(endpoint):
    import boto3

    return boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=endpoint,
        aws_access_key_id="test-key",
        aws_secret_access_key="test-secret",
    )


@dataclass
class Bucket:
    """Pass `options` as storage_options, or put `environment` in a child process's."""

    endpoint: str
    name: str

    @classmethod
    def make(cls, endpoint):
        bucket = cls(endpoint, f"bucket-{os.urandom(6).hex()}")
        bucket.client.create_bucket(Bucket=bucket.name)
        return bucket

    def url(self, key=""):
        return f"s3://{self.name}/{key}"

    @property
    def options(self):
        return {"endpoint_url": self.endpoint, "key": "test-key", "secret": "test-secret"}

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def client(self):
        return _client(self.endpoint)

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.name, Prefix=prefix
        )
        return [each["Key"] for page in pages for each in page.get("Contents", [])]

    def uploads(self):
        """The keys of the multipart uploads that were neither completed nor aborted."""
        found = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return [each["Key"] for each in found]

    def _control(self, **order):
        with _LOCAL.open(f"{self.endpoint}/_control", json.dumps(order).encode()) as reply:
            return json.load(reply)

    def requests(self):
        """The requests since the last call, such as "GET /bucket/key?query bytes=0-9"."""
        return self._control()

    def fill(self, objects):
        """Stores many small objects at once."""
        if os.environ.get("RECMILL_MINIO"):
            for key, data in objects.items():
                self.put(key, data)
        else:
            self._control(bucket=self.name, fill={key: data.hex() for key, data in objects.items()})
        self.requests()

    def fail(self, pattern, times=1, status=503, after_bytes=None, is_done=False):
        """Spoils the next requests that match: with a status, or by hanging up in the body.

        The pattern is tried on the request's line, and on "key=" and the access key that signed it.
        With `is_done`, the request takes effect first. `times=0` ends all faults.
        """
        self._control(fault=[pattern, times, status, after_bytes, is_done])

    def distort(self, *ways):
        """Changes every answer about an object until the next call, and keeps its ETag.

        "longer" and "shorter" by a byte, "shifted" to a range a byte earlier, "whole" whatever
        the range, or "unsized": without a Content-Length.
        """
        self._control(distort=ways)


@pytest.fixture(scope="session")
def s3_server():
    from absent_libraries import require  # which the benchmarks cannot import

    require("moto")
    minio = os.environ.get("RECMILL_MINIO")
    other = running_minio(minio) if minio else contextlib.nullcontext("")
    with other as behind, running(behind) as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A new bucket. The environment points at it too, so its URLs need no options."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    for name, value in Bucket(s3_server, "").environment.items():
        monkeypatch.setenv(name, value)
    bucket = Bucket.make(s3_server)
    bucket.requests()
    yield bucket
    bucket.fail("", times=0)
    bucket.distort()


def _relay(behind, request, start):
    with contextlib.closing(http.client.HTTPConnection(behind.partition("://")[2])) as connection:
        target = request.environ["RAW_URI"]
        connection.request(request.method, target, request.get_data(), dict(request.headers))
        reply = connection.getresponse()
        own = ("date", "server", "connection", "transfer-encoding")
        headers = [pair for pair in reply.getheaders() if pair[0].lower() not in own]
        start(f"{reply.status} {reply.reason}", headers)
        return [reply.read()]


def _serve(behind):
    import logging

    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.s3.models import s3_backends
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    moto, log, faults, lock = create_backend_app("s3"), [], [], threading.Lock()

    ways = []

    def store(environ, start):
        return _relay(behind, Request(environ), start) if behind else moto(environ, start)

    def answer(environ, start):
        if not ways or environ["REQUEST_METHOD"] not in ("GET", "HEAD") or environ["QUERY_STRING"]:
            return store(environ, start)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", environ.get("HTTP_RANGE", "")):
            if "shifted" in ways and int(asked[1]):
                environ["HTTP_RANGE"] = f"bytes={int(asked[1]) - 1}-{int(asked[2]) - 1}"
            if "whole" in ways:
                del environ["HTTP_RANGE"]
        reply = Response.from_app(store, environ, buffered=True)
        if asked:
            reply.data = b"9" * ("longer" in ways) + reply.data["shorter" in ways :]
        if "unsized" in ways:
            del reply.headers["Content-Length"]
        # With a checksum, botocore would notice before recmill has to.
        start(reply.status, [pair for pair in reply.headers if "checksum" not in pair[0].lower()])
        return [reply.data]

    def control(order):
        if "fault" in order:
            faults[:] = [*faults, order["fault"]] if order["fault"][1] else []
        elif "distort" in order:
            ways[:] = order["distort"]
        elif "fill" in order:
            backend = s3_backends["123456789012"]["aws"]
            for key, data in order["fill"].items():
                backend.put_object(order["bucket"], key, bytes.fromhex(data))
        else:
            seen, log[:] = log[:], []
            return seen
        return []

    def cut(body, size, connection):
        yield body[:size]
        connection.shutdown(socket.SHUT_RDWR)

    def app(environ, start):
        request = Request(environ)
        if request.path == "/_control":
            return Response(json.dumps(control(json.loads(request.get_data()))))(environ, start)
        extra = request.headers.get("Range") or ("copy" * ("x-amz-copy-source" in request.headers))
        line = f"{request.method} {request.full_path.rstrip('?')} {extra}".strip()
        signer = re.findall(r"Credential=([^/]*)", request.headers.get("Authorization", ""))
        texts = [line, *(f"key={key}" for key in signer)]
        with lock:
            log.append(line)
            armed = (each for each in faults if each[1])
            fault = next((f for f in armed if any(re.search(f[0], text) for text in texts)), None)
            if fault:
                fault[1] -= 1
        if not fault:
            return answer(environ, start)
        _, _, status, after_bytes, is_done = fault
        if after_bytes is not None:
            return cut(b"".join(answer(environ, start)), after_bytes, environ["werkzeug.socket"])
        if is_done:
            b"".join(answer(environ, lambda *_: None))
        else:
            request.get_data()
        code = "AccessDenied" if status == 403 else "ServiceUnavailable"
        body = f"<Error><Code>{code}</Code><Message>As ordered</Message></Error>"
        return Response(body, status)(environ, start)

    logging.getLogger("werkzeug").disabled = True
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve(sys.argv[1])
