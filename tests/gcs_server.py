"""As much of Cloud Storage's JSON API as gcsfs needs, on loopback, with one bucket.

In a test module, `from gcs_server import gcs` gives the `gcs` fixture: an empty Bucket.
Elsewhere, use `with serve(latency=0.05) as bucket`.
Like the real service, it inflates an object that has a Content-Encoding, and ignores the range,
for a client that does not accept gzip.
"""

import contextlib
import datetime
import gzip
import ipaddress
import itertools
import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

_PIECE_BYTES = 256 << 10


def _error(status, message):
    return status, {"error": {"code": status, "message": message}}, {}


class Bucket:
    """Pass `options` as storage_options. `distort` changes the body of every download.

    `requests` holds a line for each, such as "download a/b", "get a/b" or "list a/".
    `bytes_sent` counts the bodies of downloads, as far as the client's socket took them.
    `latency` is the seconds that each answer waits.
    """

    def __init__(self, endpoint, latency=0.0):
        self.latency, self.requests, self.bytes_sent = latency, [], 0
        self.page_size, self.may_list, self.checks_conditions = 1000, True, True
        self.lock, self._faults = threading.RLock(), []
        self.endpoint = endpoint
        self.options = {"token": "anon", "project": "test", "endpoint_url": endpoint}
        self.objects = {}
        self.distort = None
        self.always_inflates = False
        self._resources, self._uploads = {}, {}
        self._generations = itertools.count(1)

    def url(self, key=""):
        return f"gs://bucket/{key}"

    def put(self, key, data, **metadata):
        self.objects[key] = data
        self._resources[key] = {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": key,
            "size": str(len(data)),
            "generation": str(next(self._generations)),
            "updated": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3] + "Z",
            **metadata,
        }
        return self._resources[key]

    def put_encoded(self, key, data):
        """Stores the data as `gcloud storage cp --gzip-local` does."""
        self.put(key, gzip.compress(data), contentEncoding="gzip")

    def fail(self, pattern, times=1, status=503, is_done=False):
        """Refuses the next requests whose lines match, after doing them if `is_done`.

        With the status "drop", the connection ends halfway through the answer.
        """
        self._faults += [(pattern, status, is_done)] * times

    def answer(self, method, target, headers, body):
        """The status, body and headers for one request."""
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        service, found, rest = url.path.partition("/storage/v1/b/bucket/o")
        if not found:
            return _error(404, "No such bucket")
        parts = [unquote(part) for part in rest.split("/")[1:]]
        kind = {"GET": "get" if parts else "list", "DELETE": "delete"}.get(method)
        kind = "chunk" if "upload_id" in query and not kind else service[1:] or kind or parts[1]
        line = f"{kind} {parts[-1] if parts else query.get('prefix', '')}"
        self.requests.append(line)
        fault = next((each for each in self._faults if re.match(each[0], line)), None)
        if not fault:
            return self._do(method, service, parts, query, headers, body)
        self._faults.remove(fault)
        _, status, is_done = fault
        if status == "drop":
            status, data, extra = self._do(method, service, parts, query, headers, body)
            return status, data[: len(data) // 2], {**extra, "Content-Length": len(data)}
        if is_done:
            self._do(method, service, parts, query, headers, body)
        return _error(status, f"The test refused to {kind}.")

    def _meets(self, key, query):
        generation = self._resources.get(key, {}).get("generation", "0")
        return (
            query.get("ifGenerationMatch", generation) == generation or not self.checks_conditions
        )

    def _do(self, method, service, parts, query, headers, body):
        if service == "/upload":
            return (499, b"", {}) if method == "DELETE" else self._upload(query, headers, body)
        if not parts:
            return (200, self._list(query), {}) if self.may_list else _error(403, "No list access")
        key = parts[0]
        if key not in self.objects:  # only those who may list are told what is missing
            return _error(404, "No such object") if self.may_list else _error(403, "No get access")
        if not self._meets(key, query):
            return _error(412, "Precondition Failed")
        if service == "/download":
            return self._download(key, headers)
        if method == "GET":
            return 200, self._resources[key], {}
        if method == "DELETE":
            self._delete(key)
            return 204, b"", {}
        copy = self.put(parts[-1], self.objects[key])
        if parts[1] == "moveTo":
            self._delete(key)
            return 200, copy, {}
        return 200, {"done": True, "resource": copy}, {}

    def _delete(self, key):
        del self.objects[key], self._resources[key]

    def _list(self, query):
        prefix, found = query.get("prefix", ""), {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                found[f"{prefix}{name}/"] = None
            else:
                found[key] = self._resources[key]
        start = int(query.get("pageToken", 0))
        stop = start + min(self.page_size, int(query.get("maxResults", 1000)))
        names = list(found)[start:stop]
        page = {
            "kind": "storage#objects",
            "items": [found[name] for name in names if found[name]],
            "prefixes": [name for name in names if not found[name]],
            "nextPageToken": str(stop) if stop < len(found) else None,
        }
        return {field: value for field, value in page.items() if value}

    def _download(self, key, headers):
        data, status = self.objects[key], 200
        extra = {"X-Goog-Generation": self._resources[key]["generation"]}
        if self._resources[key].get("contentEncoding") == "gzip":
            if self.always_inflates or "gzip" not in headers.get("Accept-Encoding", ""):
                return 200, gzip.decompress(data), {}
            extra["Content-Encoding"] = "gzip"
        if asked := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", "")):
            start, stop = int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))
            extra["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = memoryview(data)[start:stop], 206
        return status, self.distort(bytes(data)) if self.distort else data, extra

    def _upload(self, query, headers, body):
        if "upload_id" in query:
            key, data = self._uploads[query["upload_id"]]
            data[int(re.search(r"\d+", headers["Content-Range"])[0]) :] = body
            if headers["Content-Range"].endswith(f"/{len(data)}"):
                return 200, self.put(key, bytes(data)), {}
            return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"}
        if query["uploadType"] == "resumable":
            number = str(next(self._generations))
            self._uploads[number] = json.loads(body)["name"], bytearray()
            location = f"{self.endpoint}/upload/storage/v1/b/bucket/o?upload_id={number}"
            return 200, b"", {"Location": location}
        if query["uploadType"] == "media":
            key, data = query["name"], body
        else:
            boundary = re.search(r'boundary="(.*)"', headers["Content-Type"])[1]
            parts = body.split(f"\n--{boundary}".encode())
            metadata, data = (part.partition(b"\n\n")[2] for part in parts[-3:-1])
            key = json.loads(metadata)["name"]
        if not self._meets(key, query):
            return _error(412, "Precondition Failed")
        return 200, self.put(key, data), {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # clients drop requests that they no longer need
            super().handle()

    def do_GET(self):
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        bucket = self.server.bucket
        time.sleep(bucket.latency)
        with bucket.lock:
            status, body, headers = bucket.answer(self.command, self.path, self.headers, request)
        body = memoryview(json.dumps(body).encode() if isinstance(body, dict) else body)
        self.close_connection = "Content-Length" in headers  # the answer is cut short
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        for start in range(0, len(body), _PIECE_BYTES):
            piece = body[start : start + _PIECE_BYTES]
            if self.path.startswith("/download") and status < 400:
                with bucket.lock:
                    bucket.bytes_sent += len(piece)
            self.wfile.write(piece)

    do_POST = do_PUT = do_DELETE = do_GET


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


def _certify(path):
    """Writes a key and a certificate for 127.0.0.1 to one file, and returns a server's context."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name.from_rfc4514_string("CN=recmill tests")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = draft.add_extension(hosts, False).sign(key, hashes.SHA256())
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(secret + certificate.public_bytes(pem))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@contextlib.contextmanager
def serve(latency=0.0, certificate=None):
    """An empty Bucket. With a Path as `certificate`, it uses TLS: name that in SSL_CERT_FILE."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        if certificate:
            server.socket = _certify(certificate).wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        scheme = "https" if certificate else "http"
        server.bucket = Bucket(f"{scheme}://127.0.0.1:{server.server_port}", latency)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.bucket
        finally:
            server.shutdown()


@pytest.fixture
def gcs():
    from absent_libraries import require  # which the benchmarks cannot import

    require("gcsfs")
    with serve() as bucket:
        yield bucket
