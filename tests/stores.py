"""A folder's files in several kinds of store at once, on loopback."""

import contextlib
import os
import runpy
import threading
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import fsspec
import gcs_server

NAMES = ["local", "memory", "gcs", "http", "hub"]
_TESTS = Path(__file__).with_name("storage")


class Root(NamedTuple):
    url: str
    options: dict | None = None
    handler: type | None = None  # of its server


@contextlib.contextmanager
def _site(module, **attributes):
    """A server with the Handler of one of the stores' own tests."""
    handler = runpy.run_path(str(_TESTS / module))["Handler"]
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        vars(site).update(attributes)
        site.socket.listen(128)
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}", handler
        finally:
            site.shutdown()


@contextlib.contextmanager
def serving(folder):
    """A Root for each of NAMES."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    memory = f"memory://{os.urandom(6).hex()}"
    fsspec.filesystem("memory").pipe({f"{memory}/{name}": data for name, data in files.items()})
    plain = {"log": [], "statuses": [], "drops": 0, "answers": {}, "missing_status": 404}
    plain |= {"files": {f"/{name}": data for name, data in files.items()}}
    with (
        gcs_server.serve() as bucket,
        _site("test_http.py", has_ranges=True, has_length=True, **plain) as (web, web_handler),
        _site("test_hub.py", files=files, requests=[], refusal=None) as (hub, hub_handler),
    ):
        for name, data in files.items():
            bucket.put(f"all/{name}", data)
        yield {
            "local": Root(str(folder)),
            "memory": Root(memory),
            "gcs": Root(bucket.url("all"), bucket.options, gcs_server._Handler),
            "http": Root(web, None, web_handler),
            "hub": Root("hf://datasets/me/set", {"endpoint": hub, "token": False}, hub_handler),
        }
