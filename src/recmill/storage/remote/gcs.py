"""Google Cloud Storage, through its JSON API."""

import contextlib
import datetime
import errno
import functools
import time
from collections.abc import Iterator
from typing import Any

from recmill.storage.protocol import WILDCARD, File
from recmill.storage.remote.address import Address, fix_scheme
from recmill.storage.remote.gcs_client import GcsClient
from recmill.storage.remote.store import (
    ENCODED,
    FOLDER,
    Body,
    Info,
    PiecedBody,
    Store,
    check_length,
    parse_details,
    wrong_range,
)
from recmill.storage.remote.streaming import StreamingStore


class GcsStore(StreamingStore):
    """Names are never read as globs, and only folders need the right to list."""

    def __init__(self, address: Address) -> None:
        self._client = GcsClient(address)
        super().__init__(self._client.fs)

    def _split(self, path: str) -> tuple[str, str, str | None]:
        """The bucket, the key, and the generation that the path names, if it does."""
        bucket, key, generation = self.fs.split_path(fix_scheme(path))
        return bucket, key, generation

    def _call(self, method: str, template: str, *names: str, **query: Any) -> Any:
        send = functools.partial(self.fs._call, method, template, *names, **query)
        if method == "GET":
            return self._wait(lambda: send(json_out=True))
        return Store._wait(self, send)  # a change that was cancelled could still land later

    def _pages(self, bucket: str, **query: Any) -> Iterator[dict[str, Any]]:
        """A listing. Any page may be empty, even with more to come."""
        while True:
            yield (page := self._call("GET", "b/{}/o", bucket, **query))
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def info(self, address: Address, path: str) -> Info | None:
        bucket, key, generation = self._split(path)
        refusal = None
        if key and not key.endswith("/"):
            try:
                return _describe(self._call("GET", "b/{}/o/{}", bucket, key, generation=generation))
            except FileNotFoundError:
                pass
            except PermissionError as error:  # a role on team/* says nothing of "team"
                refusal = error
        try:
            pages = self._pages(bucket, prefix=_as_prefix(key), maxResults=1)
            if any(page.get("items") for page in pages) or not key:
                return FOLDER
        except FileNotFoundError:
            return None
        except PermissionError as error:
            raise refusal or error from None
        if refusal and not WILDCARD.search(key):
            raise refusal
        return None

    def entries(self, folder: str, prefix: str = "", deep: bool = False) -> dict[str, Info]:
        bucket, key, _ = self._split(folder)
        root, found = _as_prefix(key), {}
        with contextlib.suppress(FileNotFoundError):
            for page in self._pages(bucket, prefix=root + prefix, delimiter=None if deep else "/"):
                folders = list(page.get("prefixes", ()))
                for item in page.get("items", ()):
                    if item["name"].endswith("/"):  # as the console and gcsfuse mark a folder
                        folders.append(item["name"])
                    else:
                        found[item["name"].removeprefix(root)] = _describe(item)
                for name in folders:
                    found.setdefault(name.removeprefix(root).rstrip("/"), FOLDER)
        found.pop("", None)
        return found

    def read(self, address: Address, file: File, start: int, stop: int) -> Body:
        generation = file.tag.removesuffix(ENCODED)
        # The size counts the stored bytes. Unless a client accepts gzip, GCS inflates an object
        # that has a Content-Encoding, and ignores the range.
        encoding = "gzip" if file.tag.endswith(ENCODED) else "identity"
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": encoding}
        url, query = self.fs.url(fix_scheme(file.path)), {"ifGenerationMatch": generation}
        try:
            reply = self._wait_for_reply(
                lambda: self._client.send("GET", url, query, headers, auto_decompress=False)
            )
        except (FileNotFoundError, FileExistsError):
            raise file.changed() from None
        # Emulators and proxies may pass over the condition.
        is_same = reply.headers.get("X-Goog-Generation", generation) == generation
        sent = reply.headers.get("Content-Range", f"bytes {start}-")
        if not is_same or not sent.startswith(f"bytes {start}-"):
            self.fs.loop.call_soon_threadsafe(reply.close)
            raise wrong_range() if is_same else file.changed()
        pieces = self._pieces(reply.content.read, reply.close)
        framing = reply.headers.get("Transfer-Encoding", "")
        return PiecedBody(check_length(pieces, stop - start, reply.content_length, framing))

    def swap(self, address: Address, path: str, data: bytes, old: File | None) -> None:
        bucket, key, _ = self._split(path)
        generation = old.tag.removesuffix(ENCODED) if old else "0"  # 0 means no object
        # Only the newest gcsfs can put this condition on an upload of its own.
        query = {"uploadType": "media", "name": key, "ifGenerationMatch": generation}
        url = f"{self.fs._location}/upload/storage/v1/b/{{}}/o"
        with contextlib.suppress(FileExistsError):
            self._call("POST", url, bucket, data=data, **query)

    def move(self, source: str, target: str) -> None:
        (bucket, old, _), (other, new, _) = self._split(source), self._split(target)
        if bucket == other:
            try:
                self._call("POST", "b/{}/o/{}/moveTo/o/{}", bucket, old, new)
                return
            except OSError as error:  # emulators lack this call; a copy tells if the source is gone
                if error.errno not in (errno.EIO, errno.EACCES, errno.ENOENT):
                    raise
        self.fs.cp_file(fix_scheme(source), fix_scheme(target))
        self.remove(source)

    def remove(self, path: str) -> None:
        bucket, key, _ = self._split(path)
        with contextlib.suppress(FileNotFoundError):
            if key:
                self._call("DELETE", "b/{}/o/{}", bucket, key)

    def now_ns(self) -> int:
        return time.time_ns() + self._client.clock_offset_ns


def _as_prefix(key: str) -> str:
    return f"{key.rstrip('/')}/" if key else ""


def _describe(resource: dict[str, Any]) -> Info:
    updated = resource.get("updated") and datetime.datetime.fromisoformat(resource["updated"])
    return parse_details({"size": 0, **resource, "type": "file", "updated": updated})
