"""S3, with what fsspec's interface lacks: conditions, streams and parts."""

import contextlib
import datetime
import email.utils
import errno
import posixpath
import time
from typing import Any

from recmill.errors import ArgumentError, Place, RecmillError
from recmill.files.remote.address import Address, mended
from recmill.files.remote.faults import is_passing_status
from recmill.files.remote.multipart import TICKET, MultipartUpload, Ticket, is_staged
from recmill.files.remote.s3_client import BlockingClient, body_of
from recmill.files.remote.store import FOLDER, Body, Info, PiecedBody, Store, tag_of
from recmill.files.storage import STAGING_FOLDER, File, Writer

_NO_CREDENTIALS = (
    "No credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or "
    "for a public bucket FSSPEC_S3_ANON=true (or pass key and secret, or anon, in storage_options)"
)
_LARGEST_COPY = 5 * 10**9  # in one request
_PASSING_CODES = ("RequestTimeout", "SlowDown", "InternalError", "ConditionalRequestConflict")


class _MissingError(FileNotFoundError):
    """The key or upload is missing, as opposed to its bucket."""


class S3Store(Store):
    """Amazon S3, and the stores that speak its protocol."""

    streams = True

    def __init__(self, fs: Any) -> None:
        super().__init__(fs)
        fs.retries = 1  # the layers' retries would multiply
        # Each open file holds a connection, so a small pool could deadlock a mix of many.
        ours = {"max_pool_connections": 1024, "retries": {"total_max_attempts": 1}}
        fs.config_kwargs = {**ours, **fs.config_kwargs}
        self._clock_offset_ns = 0
        # The credentials of a session that the user made can be used only through that session.
        self._client = None if fs.session else BlockingClient(fs)

    def call(self, method: str, path: str, **arguments: Any) -> Any:
        """One request about the object at a path."""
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
                self._clock_offset_ns = (
                    _ns(email.utils.parsedate_to_datetime(date)) - time.time_ns()
                )
        return reply

    def head(self, path: str) -> Any:
        """An object's headers, or None."""
        with contextlib.suppress(_MissingError):
            return self.call("head_object", path)
        return None

    def info(self, address: Address, path: str) -> Info | None:
        key = _split(path)[1]
        if key and not key.endswith("/") and (found := self.head(path)):
            return Info(found["ContentLength"], _ns(found["LastModified"]), found["ETag"])
        # This also tells a missing bucket from a missing key.
        below = self.call("list_objects_v2", path, Prefix=_as_prefix(key), MaxKeys=1)
        return FOLDER if below.get("Contents") or not key else None

    def entries(self, folder: str, prefix: str = "", deep: bool = False) -> dict[str, Info]:
        bucket, key = _split(folder)
        if bucket in ("", STAGING_FOLDER):  # what lies beside a bucket
            return {}
        root = _as_prefix(key)
        found: dict[str, Info] = {}
        prefix = prefix.rstrip(".")  # MinIO refuses what looks like a relative path
        query = {"Prefix": root + prefix} | ({} if deep else {"Delimiter": "/"})
        while True:
            page = self.call("list_objects_v2", folder, **query)
            for each in page.get("CommonPrefixes", []):
                found.setdefault(each["Prefix"][len(root) : -1], FOLDER)
            for each in page.get("Contents", []):
                if not each["Key"].endswith("/"):  # consoles mark folders with empty objects
                    info = Info(each["Size"], _ns(each["LastModified"]), each["ETag"])
                    found[each["Key"][len(root) :]] = info
            if not page.get("IsTruncated"):
                found.pop("", None)
                return found
            query["ContinuationToken"] = page["NextContinuationToken"]

    def read(self, address: Address, file: File, start: int, stop: int) -> Body:
        asked = {"IfMatch": tag_of(file), "Range": f"bytes={start}-{stop - 1}"}
        try:
            reply = self.call("get_object", file.path, **asked)
        except (_MissingError, FileExistsError):
            raise file.changed() from None
        body = self._body(reply)
        if (reply["ETag"], reply["ContentLength"]) != (tag_of(file), stop - start):
            body.close()  # not every store honours the condition
            raise file.changed()
        return body

    def _body(self, reply: Any) -> Body:
        if self._client:
            return body_of(reply["Body"], reply["ContentLength"])
        return PiecedBody(self._pieces(reply["Body"].read, reply["Body"].close))

    def create(self, address: Address, path: str, destination: str | None) -> Writer:
        if not _split(path)[1] or path.endswith("/"):
            raise IsADirectoryError(path)
        return MultipartUpload(self, address, path, destination)

    def metadata(self, **ours: str) -> dict[str, str]:
        """Our metadata on top of what the user asked for."""
        return {**self.fs.s3_additional_kwargs.get("Metadata", {}), **ours}

    def swap(self, address: Address, path: str, data: bytes, old: File | None) -> None:
        condition = {"IfMatch": tag_of(old)} if old else {"IfNoneMatch": "*"}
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

    def move(self, source: str, target: str) -> None:
        headers = self.call("head_object", source)
        ticket = self._ticket(source, headers)
        if ticket and _tidy(ticket.path) == _tidy(target):
            self.complete(ticket)
        elif ticket and not is_staged(target):
            raise RecmillError(f"this was uploaded to become {ticket.path}", Place(target))
        elif headers["ContentLength"] <= _LARGEST_COPY:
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
        try:
            self.call(
                "complete_multipart_upload",
                ticket.path,
                UploadId=ticket.upload_id,
                MultipartUpload={"Parts": parts},
            )
        except OSError as error:
            found = self.head(ticket.path)
            if found and ticket.mark in found["Metadata"].values():
                return
            if isinstance(error, _MissingError):
                raise RecmillError(
                    "its upload was aborted, perhaps by a lifecycle rule; delete the folder "
                    f"{STAGING_FOLDER} beside it, check the files there, and run the job again",
                    Place(ticket.path),
                ) from None
            raise

    def abandon(self, ticket: Ticket) -> None:
        """Frees an upload's parts."""
        with contextlib.suppress(_MissingError):
            self.call("abort_multipart_upload", ticket.path, UploadId=ticket.upload_id)

    def remove(self, path: str) -> None:
        with contextlib.suppress(_MissingError):
            if is_staged(path) and (ticket := self._ticket(path, self.call("head_object", path))):
                self.abandon(ticket)
            if _split(path)[1]:
                self.call("delete_object", path)

    def now_ns(self) -> int:
        return time.time_ns() + self._clock_offset_ns


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = mended(path).partition("://")[2].partition("/")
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
    if code == "NoSuchBucket":
        cause = f"The bucket {bucket!r} does not exist; create it, or check its name and endpoint"
        return FileNotFoundError(errno.ENOENT, cause)
    if status == 404:
        return _MissingError(errno.ENOENT, "No such object")
    if status in (412, 416):
        return FileExistsError(errno.EEXIST, "Another writer changed the object")
    if status == 501:
        return NotImplementedError(said)
    if status in (401, 403):
        return PermissionError(
            errno.EACCES, f"S3 refused ({code}); check the credentials and what they may do"
        )
    if is_passing_status(status) or code in _PASSING_CODES:
        return ConnectionError(said)
    return OSError(errno.EIO, f"S3 refused ({said})")
