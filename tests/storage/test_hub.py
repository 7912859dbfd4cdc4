"""The real huggingface_hub against a stand-in for the Hub, with one dataset."""

import hashlib
import json
import posixpath
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest

import recmill as rm
from recmill.storage.locate import locate
from recmill.storage.remote import faults
from recmill.storage.remote import hub as hub_store
from recmill.threads import ordered_map

URL = "hf://datasets/me/set"


def describe(path, data):
    """Files named *.tfrecord are kept in LFS, and others in git."""
    entry = {"type": "file", "path": path, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
    if path.endswith(".tfrecord"):
        oid = hashlib.sha256(data).hexdigest()
        entry["lfs"] = {"oid": oid, "size": len(data), "pointerSize": 130}
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, path):
        site = self.server
        if path == "/api/datasets/me/set":
            return 200, {"id": "me/set"}, {}
        if found := re.fullmatch("/api/datasets/me/set/tree/main/?(.*)", path):
            entries = [describe(*file) for file in site.files.items()]
            entries.append({"type": "directory", "path": "data", "oid": "0"})
            if inside := [each for each in entries if posixpath.dirname(each["path"]) == found[1]]:
                return 200, inside, {}
        found = re.fullmatch("/(cdn|datasets/me/set/resolve/main)/(.*)", path)
        if not found or found[2] not in site.files:
            code = "EntryNotFound" if "me/set" in path else "RepoNotFound"
            return 404, {}, {"X-Error-Code": code}
        if site.refusal:
            return site.refusal
        data = site.files[found[2]]
        entry = describe(found[2], data)
        if "lfs" in entry and found[1] != "cdn":
            hashed = {"X-Linked-ETag": f'"{entry["lfs"]["oid"]}"'}
            return 302, b"", {"Location": f"/cdn/{found[2]}", **hashed}
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        etag = "the CDN's own" if "lfs" in entry else entry["oid"]
        headers = {"ETag": f'"{etag}"', "Content-Range": f"bytes {start}-{last}/{len(data)}"}
        return 206, data[start : last + 1], headers

    def do_GET(self):
        self.server.requests.append(path := unquote(urlsplit(self.path).path))
        status, body, headers = self.answer(path)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def hub(monkeypatch, loopback_hub):
    monkeypatch.setattr(hub_store, "LISTING_SECONDS", 300)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.files, site.requests, site.refusal = {}, [], None
        site.options = {"endpoint": f"http://127.0.0.1:{site.server_port}", "token": False}
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield site
        site.shutdown()


def stat(hub, name):
    storage, path = locate(f"{URL}/{name}", hub.options)
    return storage.stat(path)


def test_a_dataset_takes_a_few_api_calls_and_is_cached(hub, tmp_path, cache_folder):
    rm.write(tmp_path / "t.tfrecord", {"x": np.arange(80)}, shards=8)
    hub.files = {f"data/{path.name}": path.read_bytes() for path in tmp_path.glob("t-*")}
    cached = []
    for path in ("data", "data/t-*", "data/t.tfrecord@8"):
        shuffled = rm.open(f"{URL}/{path}", storage_options=hub.options).shuffle(0)
        assert sorted(row["x"] for row in shuffled) == list(range(80))
        cached.append({file: file.stat().st_ino for file in cache_folder.iterdir()})
    assert cached[0] == cached[1] == cached[2] != {}
    assert sum(path.startswith("/api") for path in hub.requests) <= 5


@pytest.mark.parametrize("name", ["data/a.tfrecord", "data/a.txt"])
def test_a_download_tells_its_own_version(hub, name):
    hub.files[name] = b"old"
    file = stat(hub, name)
    hub.requests.clear()
    assert file.read(1, 2) == b"ld"
    assert not [path for path in hub.requests if path.startswith("/api")]
    hub.files[name] = b"new"
    with pytest.raises(rm.CorruptRecordError, match="changed after it was opened"):
        file.read(0, 3)
    assert stat(hub, name).version != file.version
    assert stat(hub, name).read(0, 3) == b"new"


def test_a_listing_is_not_kept_for_long(hub, monkeypatch):
    monkeypatch.setattr(hub_store, "LISTING_SECONDS", 0)
    hub.files["data/a"] = b"1"
    assert stat(hub, "data/b") is None
    hub.files["data/b"] = b"2"
    assert stat(hub, "data/b").size == 1
    with pytest.raises(FileNotFoundError):
        rm.open("hf://datasets/me/other/a", storage_options=hub.options)


@pytest.mark.parametrize(
    ("status", "headers", "message", "attempts"),
    [
        (403, {}, "403.*HF_TOKEN", 1),
        (503, {"ETag": 'W/"of the error"'}, "Gave up.*503", faults.ATTEMPTS),
        (429, {"RateLimit": '"resolvers";r=0;t=999'}, "wait of 999 s", 1),
    ],
)
def test_refusals(hub, status, headers, message, attempts):
    hub.files["data/a"], hub.refusal = b"1", (status, b"", headers)
    with pytest.raises(OSError, match=f"{message}.*data/a"):
        stat(hub, "data/a").read(0, 1)
    assert sum("resolve" in path for path in hub.requests) == attempts
    assert sum("tree" in path for path in hub.requests) <= 2


def test_offline_mode_is_not_taken_for_an_outage(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(OSError, match=r"HF_HUB_OFFLINE.*data/a") as caught:
        stat(hub, "data/a")
    assert "attempts" not in str(caught.value)
    assert not hub.requests


def test_a_dropped_connection_is_retried(hub, monkeypatch):
    hub.files["data/a"] = b"1"
    file, drops = stat(hub, "data/a"), [1, 2]
    monkeypatch.setattr(
        Handler, "do_GET", lambda self, get=Handler.do_GET: drops.pop() if drops else get(self)
    )
    assert (file.read(0, 1), drops) == (b"1", [])


def test_closing_a_stream_does_not_wait_for_a_download(hub, monkeypatch):
    hub.files["data/a"] = b"1"
    file, is_asked, may_end = stat(hub, "data/a"), threading.Event(), threading.Event()
    ended = []
    monkeypatch.setattr(
        Handler, "do_GET", lambda _: is_asked.set() or ended.append(may_end.wait(8))
    )
    reads = ordered_map(lambda size: size and file.read(0, size), [0, 1], 1)
    next(reads)
    assert is_asked.wait(30)
    reads.close()
    assert not ended
    may_end.set()
