"""S3, with what fsspec's interface lacks: conditions, streams and parts."""

import contextlib
import datetime
import email.utils
import errno
import posixpath
import re
import time
from collections.abc import Iterator
from typing import Any

from recmill.errors import ArgumentError, Place, RecmillError
from recmill.storage.protocol import STAGING_FOLDER, File, Writer
from recmill.storage.remote.address import Address, fix_scheme
from recmill.storage.remote.faults import BusyError, is_passing_status
from recmill.storage.remote.multipart import TICKET, MultipartUpload, Ticket, is_in_staging
from recmill.storage.remote.s3_client import BlockingClient, body_of, chunks_of
from recmill.storage.remote.store import (
    FOLDER,
    Body,
    Info,
    PiecedBody,
    check_length,
    wrong_length,
    wrong_range,
)
from recmill.storage.remote.streaming import StreamingStore

_NO_CREDENTIALS = (
    "No credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or "
    "for a public bucket FSSPEC_S3_ANON=true (or pass key and secret, or anon, in storage_options)"
)
_LARGEST_COPY = 5 * 10**9  # in one request
_PASSING_CODES = ("RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict")
_TOKEN_CODES = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_LOGIN_CLASSES = ("SSOTokenLoadError", "TokenRetrievalError", "UnauthorizedSSOTokenError")
# An access point stands for a bucket, and its name holds slashes.
_ACCESS_POINT = re.compile(r"(arn:[^/]*:(?:outpost/[^/]+/)?accesspoint/[^/]+)/?(.*)", re.DOTALL)
_DIRECTORY_BUCKETS = ("--x-s3", "--xa-s3")  # how their names, and their access points', end


class _MissingError(FileNotFoundError):
    """The key or upload is missing, as opposed to its bucket."""


class _TokenError(PermissionError):
    """The session token is no longer good."""


class _BadRequestError(OSError):
    """A 400 with no more particular meaning."""


class S3Store(StreamingStore):
    """Amazon S3, and the stores that speak its protocol."""

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        fs.retries = 1  # the layers' retries would multiply
        # Each open file holds a connection, so a small pool could deadlock a mix of many.
        ours = {"max_pool_connections": 1024, "retries": {"total_max_attempts": 1}}
        fs.config_kwargs = {**ours, **fs.config_kwargs}
        self._clock_offset_ns = 0
        self._directory_buckets: set[str] = set()  # those whose names do not tell
        # The credentials of a session that the user made can be used only through that session.
        self._client = None if fs.session else BlockingClient(fs)

    @property
    def is_r2(self) -> bool:
        """Whether this is Cloudflare's store."""
        endpoint = self._client.endpoint if self._client else self.fs.s3.meta.endpoint_url
        return ".r2.cloudflarestorage.com" in endpoint

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        """One request about the object at a path. After an expired token, one with the newest."""
        try:
            return self._call(method, path, **arguments)
        except _TokenError:
            if not self._client:
                raise
            self._client.renew()
        return self._call(method, path, **arguments)

    def _call(self, method: str, path: str, **arguments: Any) -> Any:
        try:
            return self._send(method, path, **arguments)
        except _BadRequestError:
            if method == "head_object":  # its answer has no body to name the cause in
                with contextlib.suppress(FileExistsError):  # it is empty
                    self._discard(self._send("get_object", path, Range="bytes=0-0"))
            raise

    def _discard(self, reply: Any) -> None:
        if self._client:
            reply["Body"].close()
        else:
            self.fs.loop.call_soon_threadsafe(reply["Body"].close)

    def _send(self, method: str, path: str, **arguments: Any) -> Any:
        bucket, key = _split(path)
        if method != "list_objects_v2":
            arguments["Key"] = key
        try:
            if self._client:
                reply = self._client.call(method, Bucket=bucket, **arguments)
            else:
                reply = self.fs.call_s3(method, Bucket=bucket, **arguments)
        except Exception as error:
            raise _explain(error, bucket, path) from None
        if date := reply["ResponseMetadata"]["HTTPHeaders"].get("date"):
            with contextlib.suppress(ValueError):
                theirs = _ns(email.utils.parsedate_to_datetime(date))
                self._clock_offset_ns = theirs - time.time_ns()
        return reply

    def head(self, path: str) -> Any:
        """An object's headers, or None."""
        try:
            return self.call("head_object", path)
        except _MissingError:
            return None
        except _TokenError:
            raise
        except PermissionError:
            # Under a policy for team/*, S3 refuses `team`, and may refuse what is missing below it.
            with contextlib.suppress(OSError):
                if self._is_folder(path) or not self._find(path):
                    return None
            raise

    def _pages(self, path: str, prefix: str, **query: Any) -> Iterator[Any]:
        """A listing. A directory bucket takes only a folder as prefix, so it lists more."""
        bucket, folder = _split(path)[0], prefix[: prefix.rfind("/") + 1]
        is_directory = bucket.endswith(_DIRECTORY_BUCKETS) or bucket in self._directory_buckets
        query["Prefix"] = folder if is_directory else prefix
        try:
            page = self.call("list_objects_v2", path, **query)
        except _BadRequestError:
            if query["Prefix"] == folder:
                raise
            query["Prefix"] = folder
            page = self.call("list_objects_v2", path, **query)
            self._directory_buckets.add(bucket)
        yield page
        query.pop("MaxKeys", None)
        while page.get("IsTruncated"):  # even an empty page may have a next one
            query["ContinuationToken"] = page["NextContinuationToken"]
            yield (page := self.call("list_objects_v2", path, **query))

    def _is_folder(self, path: str) -> bool:
        pages = self._pages(path, _as_prefix(_split(path)[1]), MaxKeys=1)
        return any(page.get("Contents") for page in pages)

    def _find(self, path: str) -> Info | None:
        """What a listing says of an object."""
        key = _split(path)[1]
        for page in self._pages(path, key, Delimiter="/", MaxKeys=1):
            for each in page.get("Contents", []):
                if each["Key"] == key:
                    return _listed(each)
        return None

    def info(self, address: Address, path: str) -> Info | None:
        key = _split(path)[1]
        if key and not key.endswith("/") and (found := self.head(path)):
            if "ContentLength" in found:
                return Info(found["ContentLength"], _ns(found["LastModified"]), found["ETag"])
            # A proxy may drop that header, but a listing always has the size.
            if listed := self._find(path):
                return listed
            raise ConnectionError("the store states no size for this object")  # or it just went
        # This also tells a missing bucket from a missing key.
        return FOLDER if self._is_folder(path) or not key else None

    def entries(self, folder: str, prefix: str = "", deep: bool = False) -> dict[str, Info]:
        bucket, key = _split(folder)
        name = re.split("[:/]accesspoint[:/]?", bucket)[-1]
        if name in ("", STAGING_FOLDER):  # what lies beside a bucket or an access point
            return {}
        root = _as_prefix(key)
        found: dict[str, Info] = {}
        prefix = prefix.rstrip(".")  # MinIO refuses what looks like a relative path
        for page in self._pages(folder, root + prefix, **({} if deep else {"Delimiter": "/"})):
            for each in page.get("CommonPrefixes", []):
                found.setdefault(each["Prefix"][len(root) : -1], FOLDER)
            for each in page.get("Contents", []):
                if not each["Key"].endswith("/"):  # consoles mark folders with empty objects
                    found[each["Key"][len(root) :]] = _listed(each)
        found.pop("", None)
        return found

    def read(self, address: Address, file: File, start: int, stop: int) -> Body:
        asked = {"IfMatch": file.tag, "Range": f"bytes={start}-{stop - 1}"}
        try:
            reply = self.call("get_object", file.path, **asked)
        except (_MissingError, FileExistsError):
            raise file.changed() from None
        if error := _fault_in(reply, file, start, stop):
            self._discard(reply)
            raise error
        return self._body(reply, stop - start)

    def _body(self, reply: Any, due: int) -> Body:
        body, stated = reply["Body"], reply.get("ContentLength")
        if self._client and stated is not None:
            return body_of(body, stated)
        pieces = chunks_of(body) if self._client else self._pieces(body.read, body.close)
        framing = reply["ResponseMetadata"]["HTTPHeaders"].get("transfer-encoding", "")
        return PiecedBody(check_length(pieces, due, stated, framing))

    def create(self, address: Address, path: str, destination: str | None) -> Writer:
        if not _split(path)[1] or path.endswith("/"):
            raise IsADirectoryError(path)
        return MultipartUpload(self, address, path, destination)

    def metadata(self, **ours: str) -> dict[str, str]:
        """Our metadata on top of what the user asked for."""
        return {**self.fs.s3_additional_kwargs.get("Metadata", {}), **ours}

    def swap(self, address: Address, path: str, data: bytes, old: File | None) -> None:
        condition = {"IfMatch": old.tag} if old else {"IfNoneMatch": "*"}
        try:
            self.call("put_object", path, Body=data, **condition)
        except (_MissingError, FileExistsError):
            pass
        except NotImplementedError:
            self.call("put_object", path, Body=data)

    def _ticket(self, path: str, headers: Any) -> Ticket | None:
        """The upload that a staged object stands for, if it stands for one."""
        if TICKET not in {name.lower() for name in headers["Metadata"]}:
            return None
        body = self.call("get_object", path)["Body"]
        return Ticket.parse(body.read() if self._client else self._wait(body.read), path)

    def has_whole_upload(self, path: str) -> bool | None:
        """Whether the ticket at a path can be completed. None if the path holds a plain object."""
        headers = self.head(path)
        ticket = self._ticket(path, headers) if headers and is_in_staging(path) else None
        if ticket is None:
            return None if headers else False
        try:
            if ticket.parts:
                self.call("list_parts", ticket.path, UploadId=ticket.upload_id, MaxParts=1)
        except _MissingError:
            return self._is_complete(ticket)
        except (PermissionError, NotImplementedError):  # it is optional: completing will tell
            pass
        return bool(ticket.parts)

    def _is_complete(self, ticket: Ticket) -> bool:
        found = self.head(ticket.path)
        return bool(found) and ticket.mark in found["Metadata"].values()

    def move(self, source: str, target: str) -> None:
        headers = self.call("head_object", source)
        ticket = self._ticket(source, headers)
        if ticket and not ticket.path:
            raise FileNotFoundError(errno.ENOENT, "The ticket of its upload is damaged")
        if ticket and _tidy(ticket.path) == _tidy(target):
            self.complete(ticket)
        elif ticket and not is_in_staging(target):
            raise RecmillError(f"this was uploaded to become {ticket.path}", Place(target))
        elif headers.get("ContentLength", 0) <= _LARGEST_COPY:
            bucket, key = _split(source)
            self.call("copy_object", target, CopySource={"Bucket": bucket, "Key": key})
        else:
            self.fs.invalidate_cache()
            self.fs.cp_file("/".join(_split(source)), "/".join(_split(target)))
        self.call("delete_object", source)

    def complete(self, ticket: Ticket) -> None:
        """Makes an upload appear. Safe to repeat."""
        parts = [{**part, "PartNumber": n} for n, part in enumerate(ticket.parts, 1)]
        if not parts:
            raise RecmillError("the upload was never finished", Place(ticket.path))
        upload = {"UploadId": ticket.upload_id, "MultipartUpload": {"Parts": parts}}
        try:
            self.call("complete_multipart_upload", ticket.path, **upload)
        except OSError:
            if not self._is_complete(ticket):
                raise

    def abandon(self, ticket: Ticket) -> None:
        """Frees an upload's parts."""
        with contextlib.suppress(_MissingError):
            if ticket.upload_id:
                self.call("abort_multipart_upload", ticket.path, UploadId=ticket.upload_id)

    def remove(self, path: str) -> None:
        with contextlib.suppress(_MissingError):
            if is_in_staging(path) and (
                ticket := self._ticket(path, self.call("head_object", path))
            ):
                self.abandon(ticket)
            if _split(path)[1]:
                self.call("delete_object", path)

    def now_ns(self) -> int:
        return time.time_ns() + self._clock_offset_ns


def _fault_in(reply: Any, file: File, start: int, stop: int) -> Exception | None:
    """Not every store honours a request's condition and range."""
    # An answer that names no range is the whole object.
    extent = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", reply.get("ContentRange", "bytes 0-0/*"))
    if reply["ETag"] != file.tag or (extent and extent[2] not in ("*", str(file.size))):
        return file.changed()
    if reply.get("ContentLength", stop - start) != stop - start:
        return wrong_length(reply["ContentLength"], stop - start)
    if not extent or int(extent[1]) != start:
        return wrong_range()
    return None


def _listed(entry: Any) -> Info:
    return Info(entry["Size"], _ns(entry["LastModified"]), entry["ETag"])


def _split(path: str) -> tuple[str, str]:
    rest = fix_scheme(path).partition("://")[2]
    if found := _ACCESS_POINT.fullmatch(rest):
        return found[1], found[2]
    bucket, _, key = rest.partition("/")
    return bucket, key


def _tidy(path: str) -> str:
    return posixpath.normpath("/".join(_split(path)))


def _as_prefix(key: str) -> str:
    return f"{key.removesuffix('/')}/" if key else ""


def _ns(when: datetime.datetime) -> int:
    return int(when.timestamp()) * 10**9  # listings can be finer than headers


def _explain(error: Exception, bucket: str, path: str) -> Exception:
    kind = type(error).__name__
    if kind in ("NoCredentialsError", "PartialCredentialsError"):
        return PermissionError(errno.EACCES, _NO_CREDENTIALS)
    if kind in _LOGIN_CLASSES:
        return PermissionError(errno.EACCES, f"{error}; log in again with `aws sso login`")
    if kind == "ParamValidationError" and "bucket name" in str(error):
        return ArgumentError(f"{bucket!r} is not a valid bucket name", Place(path))
    if isinstance(error, TypeError) and "keyword argument" in str(error):
        return ArgumentError(f"s3fs has no storage option {str(error).rpartition('argument ')[2]}")
    # s3fs wraps the client's error.
    reply = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if not isinstance(reply, dict):
        return error
    code, status = reply["Error"].get("Code"), reply["ResponseMetadata"].get("HTTPStatusCode")
    said = f"{code}: {reply['Error'].get('Message')}"
    if code in _TOKEN_CODES:
        cause = f"The session token has expired or is invalid ({code}); log in again, or renew it"
        return _TokenError(errno.EACCES, cause)
    if code == "InvalidPart" and "same length" in said:
        remedy = "pass fixed_upload_size=True in storage_options"
        return OSError(errno.EIO, f"This store takes only parts of one size; {remedy}")
    if code == "NoSuchBucket":
        cause = f"The bucket {bucket!r} does not exist; create it, or check its name and endpoint"
        return FileNotFoundError(errno.ENOENT, cause)
    if code == "NoSuchUpload":
        return _MissingError(errno.ENOENT, "Its upload was aborted, perhaps by a lifecycle rule")
    if status == 404:
        return _MissingError(errno.ENOENT, "No such object")
    if status in (412, 416):
        return FileExistsError(errno.EEXIST, "Another writer changed the object")
    if status == 501:
        return NotImplementedError(said)
    if status in (401, 403):
        cause = f"S3 refused ({code}); check the credentials and what they may do"
        return PermissionError(errno.EACCES, cause)
    if is_passing_status(status) or code in _PASSING_CODES:
        return BusyError(said, reply["ResponseMetadata"].get("HTTPHeaders"))
    return (_BadRequestError if status == 400 else OSError)(errno.EIO, f"S3 refused ({said})")
