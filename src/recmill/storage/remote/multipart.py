"""Uploading to S3 in parallel parts.

A staged file is uploaded straight to its destination, but left incomplete, so nothing shows there.
A small ticket takes its place in the staging folder. Moving the ticket completes the upload, so no
byte is copied; removing the ticket aborts it. Any process can do either.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from recmill.aliases import BytesLike
from recmill.errors import Place, RecmillError
from recmill.storage.protocol import STAGING_FOLDER
from recmill.storage.remote.address import Address
from recmill.storage.remote.faults import Retrier

if TYPE_CHECKING:
    from recmill.storage.remote.s3 import S3Store

TICKET = "recmill-ticket"  # the metadata key that marks one
_TICKET_VERSION = 1
_FIRST_PART_BYTES = 8 << 20
_PARTS_OF_EACH_SIZE = 1000  # then it doubles, so that S3's 10,000 parts hold 8 TB
_MOST_PARTS = 10_000
_PARTS_IN_FLIGHT = 4

Part = dict[str, str]


def is_in_staging(path: str) -> bool:
    """Whether the path lies in a staging folder."""
    return f"/{STAGING_FOLDER}/" in path


@dataclass(frozen=True)
class Ticket:
    """An incomplete upload. It lists no parts until all have arrived."""

    path: str
    upload_id: str
    mark: str  # in the object's metadata, to tell a completed upload from an aborted one
    parts: list[Part] = field(default_factory=list)
    version: int = _TICKET_VERSION

    @classmethod
    def parse(cls, content: bytes, path: str) -> Ticket:
        """The ticket stored at a path."""
        try:
            fields = json.loads(content)
            if fields["version"] == _TICKET_VERSION:
                return cls(**fields)
        except (ValueError, TypeError, KeyError):
            return cls("", "", "")  # a damaged one stands for no upload
        raise RecmillError("this staged upload is from a newer recmill; upgrade", Place(path))


class MultipartUpload:
    """A Writer. It holds at most five parts in memory."""

    def __init__(
        self, store: S3Store, address: Address, path: str, destination: str | None
    ) -> None:
        self._store, self._address, self._path = store, address, path
        self._destination = destination
        self._buffer = bytearray()
        self._pool = ThreadPoolExecutor(_PARTS_IN_FLIGHT, "recmill")
        self._sending: deque[Future[Part]] = deque()
        self._parts: list[Part] = []
        self._ticket: Ticket | None = None
        self._process = os.getpid()
        if not is_in_staging(path):
            self._begin()  # a path that cannot be written fails now, not hours later

    def _retrier(self) -> Retrier:
        return Retrier(self._address, self._destination or self._path)

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        return self._retrier().attempt(lambda: self._store.call(method, path, **arguments))

    def _begin(self) -> Ticket:
        path, mark = self._destination or self._path, os.urandom(16).hex()
        metadata = self._store.metadata(**{"recmill-upload": mark})
        reply = self._call("create_multipart_upload", path, Metadata=metadata)
        self._ticket = Ticket(path, reply["UploadId"], mark)
        return self._ticket

    def _stage(self, ticket: Ticket) -> None:
        body = json.dumps(asdict(ticket)).encode()
        self._call("put_object", self._path, Body=body, Metadata={TICKET: "1"})

    def _next_number(self) -> int:
        return len(self._parts) + len(self._sending) + 1

    def _part_bytes(self) -> int:
        options = {**self._store.fs.storage_options, **self._address.options}
        if options.get("fixed_upload_size"):
            return int(options.get("default_block_size") or _FIRST_PART_BYTES)
        doublings = (self._next_number() - 1) // _PARTS_OF_EACH_SIZE
        if doublings and self._store.is_r2:  # which takes only parts of one size
            return _FIRST_PART_BYTES
        return _FIRST_PART_BYTES << doublings

    def write(self, data: BytesLike) -> None:
        rest = memoryview(data).cast("B") if len(data) else memoryview(b"")
        while rest:
            part_bytes = self._part_bytes()
            if len(self._buffer) == part_bytes:
                self._send_buffer()
                continue
            room = part_bytes - len(self._buffer)
            self._buffer += rest[:room]
            rest = rest[room:]

    def _send_buffer(self) -> None:
        if self._next_number() == _MOST_PARTS:  # and more is to come
            cause = (
                f"the file needs over {_MOST_PARTS:,} parts, which is S3's limit; write more "
                "shards, or pass fixed_upload_size=True and a larger default_block_size in "
                "storage_options"
            )
            raise RecmillError(cause, Place(self._destination or self._path))
        ticket = self._ticket
        if ticket is None:
            ticket = self._begin()
            if self._destination:
                self._stage(ticket)  # so that whoever clears up after a crash aborts the upload
        self._settle(_PARTS_IN_FLIGHT - 1)
        body, self._buffer = self._buffer, bytearray()
        try:
            self._sending.append(self._pool.submit(self._send, ticket, self._next_number(), body))
        except RuntimeError:  # no thread starts once the interpreter is exiting
            self._settle(0)
            self._parts.append(self._send(ticket, self._next_number(), body))

    def _send(self, ticket: Ticket, number: int, body: bytearray) -> Part:
        part = {"UploadId": ticket.upload_id, "PartNumber": number, "Body": body}
        return {"ETag": self._call("upload_part", ticket.path, **part)["ETag"]}

    def _settle(self, leave: int) -> None:
        while len(self._sending) > leave:
            self._parts.append(self._sending[0].result())
            self._sending.popleft()

    def finish(self, sync: bool) -> None:
        if self._ticket is None and self._destination is None:
            self._call("put_object", self._path, Body=self._buffer)
        else:
            ticket = self._ticket or self._begin()
            last = self._send(ticket, self._next_number(), self._buffer)
            self._settle(0)
            ticket = Ticket(ticket.path, ticket.upload_id, ticket.mark, [*self._parts, last])
            if self._destination:
                self._stage(ticket)
            else:
                self._retrier().attempt(lambda: self._store.complete(ticket))
        self._ticket = None
        self.abort()

    def abort(self) -> None:
        ticket, self._ticket, self._buffer = self._ticket, None, bytearray()
        if os.getpid() != self._process:
            return
        self._pool.shutdown(cancel_futures=True)  # a part that arrived later would stay
        if ticket:
            with contextlib.suppress(OSError, RecmillError):
                self._retrier().attempt(lambda: self._store.abandon(ticket))
