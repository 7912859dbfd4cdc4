"""The Hugging Face Hub, which allows few API calls and many more downloads."""

import contextlib
import errno
import posixpath
import re
import time
from collections.abc import Iterator
from typing import Any

from recmill.storage.protocol import File
from recmill.storage.remote.address import Address, fix_scheme
from recmill.storage.remote.faults import BusyError, is_passing_status
from recmill.storage.remote.store import (
    FOLDER,
    Body,
    Info,
    PiecedBody,
    Store,
    wrong_length,
    wrong_range,
)
from recmill.threads import call_cancellably

LISTING_SECONDS = 5.0  # long enough for one `open` to ask about each folder once


class HubStore(Store):
    """A file's version is the hash of its content, which each download also states."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        self._listings: dict[str, tuple[float, dict[str, Info]]] = {}
        self._keeps_listings = True  # until it writes: leases and commits need fresh answers

    @contextlib.contextmanager
    def _at(self, path: str) -> Iterator[str]:
        with self._turn, _translate_errors():
            self.fs.dircache.clear()  # `invalidate_cache` would also forget that the repo exists
            yield self.fs._strip_protocol(fix_scheme(path))

    def _resolve(self, path: str) -> Any:
        with self._at(path) as name:
            try:
                return self.fs.resolve_path(name)
            except FileNotFoundError:
                self.fs.invalidate_cache()  # it may be made, or shared, before the next try
                raise

    def info(self, address: Address, path: str) -> Info | None:
        try:
            place = self._resolve(path)
        except FileNotFoundError:
            return None
        if not hasattr(place, "repo_id"):  # a storage bucket
            return super().info(address, path)
        folder, name = posixpath.split(path.rstrip("/"))
        return self.entries(folder).get(name) if place.path_in_repo else FOLDER

    def entries(self, folder: str, prefix: str = "", deep: bool = False) -> dict[str, Info]:
        if deep or not self._keeps_listings:
            return super().entries(folder, prefix, deep)
        folder = folder.rstrip("/")
        with self._turn:
            now = time.monotonic()
            self._listings = {key: kept for key, kept in self._listings.items() if kept[0] > now}
            if folder not in self._listings:
                found = super().entries(folder)
                self._listings[folder] = time.monotonic() + LISTING_SECONDS, found
            return self._listings[folder][1]

    def read(self, address: Address, file: File, start: int, stop: int) -> Body:
        from huggingface_hub import constants, get_session, hf_hub_url
        from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

        place = self._resolve(file.path)
        if not hasattr(place, "repo_id"):  # a storage bucket
            return super().read(address, file, start, stop)
        where = {"repo_type": place.repo_type, "revision": place.revision}
        url = hf_hub_url(place.repo_id, place.path_in_repo, endpoint=self.fs.endpoint, **where)
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        headers |= build_hf_headers(token=self.fs.token)
        with _translate_errors():
            timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
            reply = call_cancellably(
                lambda: get_session().get(url, headers=headers, timeout=timeout)
            )
            if not _is_of(reply, file):  # the listing has the last word
                with self._turn:
                    self._listings.clear()
                now = self.info(address, file.path)
                if now is None or not now.describes(file):
                    raise file.changed()
            hf_raise_for_status(reply)
        if len(reply.content) != stop - start:
            raise wrong_length(len(reply.content), stop - start)
        if not reply.headers.get("Content-Range", f"bytes {start}-").startswith(f"bytes {start}-"):
            raise wrong_range()
        return PiecedBody([chunk] for chunk in [reply.content])

    def make_folder(self, folder: str) -> None:
        """A repository has no empty folders. Every upload starts here."""
        self._keeps_listings = False

    def swap(self, address: Address, path: str, data: bytes, old: File | None) -> None:
        self._keeps_listings = False
        super().swap(address, path, data, old)

    def move(self, source: str, target: str) -> None:
        self._keeps_listings = False
        super().move(source, target)

    def remove(self, path: str) -> None:
        self._keeps_listings = False
        super().remove(path)


def _is_of(reply: Any, file: File) -> bool:
    """Whether nothing in the answer points to another version. Mirrors may state no hash."""
    if reply.status_code >= 400:  # its ETag is that of the error's text
        return reply.status_code not in (404, 416)
    linked = (hop.headers.get("X-Linked-ETag") for hop in [*reply.history, reply])
    etag = next(filter(None, linked), None) or reply.headers.get("ETag", file.tag)
    size = reply.headers.get("Content-Range", "*").rpartition("/")[2]
    return etag.removeprefix("W/").strip('"') == file.tag and size in ("*", str(file.size))


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reply: Any = getattr(error, "response", None)
        status = getattr(reply, "status_code", None)
        if status in (401, 403):
            remedy = "run `hf auth login` or set HF_TOKEN, and accept a gated dataset's terms"
            raise PermissionError(errno.EACCES, f"The Hub answered {status}; {remedy}") from None
        if is_passing_status(status):
            # As in `RateLimit: "api";r=0;t=55`, where t is the seconds until more are allowed.
            reset = re.search(r"\br=0;\s*t=(\d+)", reply.headers.get("RateLimit", ""))
            headers = {"retry-after": reset[1]} if reset else reply.headers
            raise BusyError(f"The Hub answered {status}", headers) from None
        raise
