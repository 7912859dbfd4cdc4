"""Single requests to Cloud Storage's JSON API, with gcsfs's credentials, session and options."""

import asyncio
import contextlib
import email.utils
import errno
import json
import time
from typing import Any

from recmill.storage.remote.address import Address
from recmill.storage.remote.faults import BusyError, Retrier, is_passing_status

_LOG_IN = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"


class GcsClient:
    """Takes the place of gcsfs's `_request`, which would try six times within each attempt."""

    def __init__(self, address: Address) -> None:
        # `gcsfs.GCSFileSystem` adds a gRPC channel, which crashes a forked child.
        from gcsfs.core import GCSFileSystem

        self.fs = GCSFileSystem(**{**address.options, "skip_instance_cache": True})
        self.fs._request = self._request
        self.clock_offset_ns = 0  # how far the service's clock is ahead of this machine's
        self._address = address

    async def send(
        self, method: str, url: str, query: dict[str, Any], headers: Any = None, **options: Any
    ) -> Any:
        """A good answer, with its body unread. A refusal is an OSError."""
        fs = self.fs
        session = await fs._set_session()
        session.connector._limit = 0  # or the 101st open file would wait for the others to end
        reply = await session.request(
            method,
            url,
            params=fs._get_params(query),
            headers=self._authorize(headers),
            timeout=fs.requests_timeout,
            **options,
        )
        with contextlib.suppress(KeyError, ValueError):
            now = email.utils.parsedate_to_datetime(reply.headers["Date"]).timestamp()
            self.clock_offset_ns = int((now - time.time()) * 1e9)
        if reply.status >= 400:
            async with reply:
                raise _refusal(reply.status, reply.headers, await reply.read())
        return reply

    def _authorize(self, headers: Any) -> Any:
        from gcsfs.retry import HttpError
        from google.auth.exceptions import GoogleAuthError, TransportError

        try:
            return self.fs._get_headers(headers)
        except (HttpError, GoogleAuthError) as error:
            # A newer gcsfs wraps the fault, alike for a busy token server and a stale login.
            fault = error.__cause__ if isinstance(error, HttpError) else error
            cause = f"The credentials could not be renewed: {fault}; {_LOG_IN}"
            is_network = fault is None or isinstance(fault, TransportError) or fault.__cause__
            if is_network or getattr(fault, "retryable", True):
                raise ConnectionError(cause) from None
            raise PermissionError(errno.EACCES, self._address.redact(cause)) from None

    async def _request(
        self,
        method: str,
        path: str,
        *names: str,
        headers: Any = None,
        json: Any = None,
        data: Any = None,
        **query: Any,
    ) -> tuple[int, Any, Any, bytes]:
        url = self.fs._format_path(path, names)

        async def once() -> tuple[int, Any, Any, bytes]:
            if hasattr(data, "seek"):
                data.seek(0)
            async with await self.send(method, url, query, headers, json=json, data=data) as reply:
                return reply.status, reply.headers, reply.request_info, await reply.read()

        if "upload_id=" not in url:
            return await once()
        if method == "DELETE":  # abandoning an upload must not hide why it failed
            with contextlib.suppress(Exception):
                await once()
            return 499, {}, None, b""
        # A chunk is safe to repeat, and an attempt at the whole upload would start from nothing.
        retrier = _LoopRetrier(self._address, "")
        while True:
            try:
                return await once()
            except Exception as error:
                retrier.endure(error)
            await asyncio.sleep(retrier.seconds)


class _LoopRetrier(Retrier):
    """Leaves the pause to its caller, since sleeping would hold up every other request."""

    seconds = 0.0

    def _pause(self, seconds: float) -> None:
        self.seconds = seconds


def _refusal(status: int, headers: Any, body: bytes) -> OSError:
    said = f"Cloud Storage answered {status}"
    with contextlib.suppress(ValueError, LookupError, TypeError):
        said += f": {json.loads(body)['error']['message']}".removesuffix(".")
    if is_passing_status(status):
        return BusyError(said, headers)
    if "requester pays" in said.lower():
        said += "; pass storage_options={'requester_pays': 'your-project'}"
    elif status == 401:
        said += f"; {_LOG_IN}"
    elif status == 403:
        said += "; check the account's roles on the bucket"
    codes = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 412: errno.EEXIST}
    return OSError(codes.get(status, errno.EIO), said)
