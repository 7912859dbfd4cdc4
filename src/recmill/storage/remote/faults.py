"""Which faults pass, how long to keep trying, and what to say when they do not."""

import contextlib
import email.utils
import errno
import os
import random
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from recmill.errors import RecmillError
from recmill.storage.protocol import OutageError
from recmill.storage.remote.address import Address, fix_scheme
from recmill.threads import cancellable

T = TypeVar("T")

ATTEMPTS = 8
FIRST_PAUSE_SECONDS = 0.1  # it doubles each time: about 10 seconds in all
MOST_ASKED_SECONDS = 300  # how long a server's Retry-After may keep one operation waiting

# By name, so that no store's client has to be imported.
_PASSING_CLASSES = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteRead",
    "IncompleteReadError",
    "ResponseParserError",
    "SSLError",
    "TimeoutError",
    "TransportError",
}
_LASTING_CLASSES = {
    "ClientConnectorCertificateError",
    "OfflineModeIsEnabled",
    "SSLCertVerificationError",
}
_ERRNOS: dict[type[OSError], int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    PermissionError: errno.EACCES,
}


def is_passing_status(status: object) -> bool:
    """Whether an HTTP status says to try again."""
    return status in (408, 429, 500, 502, 503, 504)


class BusyError(ConnectionError):
    """An answer that says to try again, and perhaps when."""

    def __init__(self, said: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(said)
        self.seconds = _retry_after(headers or {})


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header holds either seconds or a date, which is by the server's clock."""
    asked = headers.get("retry-after", "").strip()
    if asked.isdecimal():
        return float(asked)
    with contextlib.suppress(ValueError, OverflowError):
        if then := email.utils.parsedate_tz(asked):
            date = email.utils.parsedate_tz(headers.get("date", ""))
            now = email.utils.mktime_tz(date) if date else time.time()
            return max(email.utils.mktime_tz(then) - now, 0)
    return 0


def _passes(error: Exception) -> bool:
    names = {kind.__name__ for kind in type(error).__mro__}
    if names & _LASTING_CLASSES or "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    status = getattr(error, "status", None) or getattr(error, "code", None)
    is_lookup = isinstance(error, socket.gaierror)
    return bool(names & _PASSING_CLASSES) or is_lookup or is_passing_status(status)


class Retrier:
    """Counts the faults in a row of one operation on one path. Setting `wake` ends its pauses."""

    def __init__(self, address: Address, path: str, wake: threading.Event | None = None) -> None:
        self._address, self._path, self._wake = address, fix_scheme(path), wake
        self._faults, self._asked_seconds = 0, 0.0

    def progress(self) -> None:
        """Starts the count again."""
        self._faults, self._asked_seconds = 0, 0.0

    def _pause(self, seconds: float) -> None:
        wake = self._wake or threading.Event()
        with cancellable(wake.set):
            wake.wait(seconds)

    def endure(self, error: Exception) -> None:
        """Waits if another attempt may succeed. Otherwise raises an OSError or RecmillError."""
        if isinstance(error, RecmillError | MemoryError):
            raise error from None
        self._faults += 1
        passes = _passes(error)
        asked = error.seconds if isinstance(error, BusyError) else 0
        self._asked_seconds += asked
        is_too_long = self._asked_seconds > MOST_ASKED_SECONDS
        if passes and self._faults < ATTEMPTS and not is_too_long:
            ours = FIRST_PAUSE_SECONDS * 2 ** (self._faults - 1) * random.uniform(0.5, 1)
            self._pause(asked + ours)  # on top, so that ranks do not all return at once
            return
        code = next((code for kind, code in _ERRNOS.items() if isinstance(error, kind)), None)
        if isinstance(error, OSError) and not passes and error.errno and error.strerror:
            code, cause = code or error.errno, error.strerror
        elif code:
            cause = os.strerror(code)
        elif isinstance(error, BusyError):
            cause = str(error)
        else:
            cause = f"{type(error).__name__}: {error}".removeprefix("ConnectionError: ")
        cause = self._address.redact(cause).removesuffix(":")
        if is_too_long:
            cause = f"{cause}, and asks for a wait of {asked:.0f} s more; try again then"
        elif passes:
            cause = f"Gave up after {ATTEMPTS} attempts; check the network and endpoint ({cause})"
        # The original may quote a signed URL, so it stays out of the traceback.
        raise (OutageError if passes else OSError)(code or errno.EIO, cause, self._path) from None

    def attempt(self, operation: Callable[[], T]) -> T:
        """The result of an operation that is safe to repeat."""
        while True:
            try:
                return operation()
            except Exception as error:
                self.endure(error)
