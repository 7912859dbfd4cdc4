"""A drop-in for tf.io.TFRecordWriter."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

from recmill import settings
from recmill.aliases import BytesLike, PathLike, StorageOptions
from recmill.codec.encode import RowEncoder
from recmill.codec.kinds import KindTracker, first_kinds
from recmill.codec.schema import SchemaLike
from recmill.errors import ArgumentError, RecmillError
from recmill.signals import uninterrupted
from recmill.sources.schemas import as_schema
from recmill.storage.locate import locate
from recmill.storage.protocol import File
from recmill.storage.sink import Sink
from recmill.tfrecord.append import continue_file
from recmill.tfrecord.compressors import Compression, Encoding
from recmill.tfrecord.deflate.sink import Tuning
from recmill.tfrecord.scan import scan
from recmill.threads import closed_after

_SMALL_BUFFER_BYTES, _LARGE_BUFFER_BYTES = 256 << 10, 1 << 20
_FEW_WRITERS = 16


class TFRecordCompressionType:
    """TensorFlow's numbers for the compressions: `NONE`, `ZLIB` and `GZIP`.

    Example:
        >>> options = rm.TFRecordOptions(rm.TFRecordCompressionType.GZIP)
        >>> rm.TFRecordOptions.get_compression_type_string(options)
        'GZIP'
    """

    NONE = 0
    ZLIB = 1
    GZIP = 2


_TYPES: dict[object, Compression] = {
    "ZLIB": "zlib",
    "GZIP": "gzip",
    TFRecordCompressionType.ZLIB: "zlib",
    TFRecordCompressionType.GZIP: "gzip",
}


@dataclass
class TFRecordOptions:
    """TensorFlow's options for a TFRecordWriter. None leaves one at its default.

    Args:
        compression_type: "GZIP", "ZLIB", a TFRecordCompressionType, or "" or None for a plain file.
        flush_mode: Accepted, with no effect.
        input_buffer_size: Accepted, with no effect.
        output_buffer_size: Accepted, with no effect.
        window_bits: 9 to 15. As in zlib, it also chooses the container: add 16 for gzip, or negate
            it for none.
        compression_level: 0 to 9, or -1 for the default.
        compression_method: Only 8, which is deflate.
        mem_level: zlib's, from 1 to 9.
        compression_strategy: zlib's, from 0 to 4.

    Raises:
        ArgumentError: `compression_type` is unknown. The writer checks the others.

    Example:
        >>> options = rm.TFRecordOptions("GZIP", compression_level=9)
        >>> with rm.TFRecordWriter("a.tfrecord", options) as writer:
        ...     writer.write(b"one")
        >>> rm.verify("a.tfrecord").files[0].compression
        'gzip'
    """

    compression_type: Any = None
    flush_mode: int | None = None
    input_buffer_size: int | None = None
    output_buffer_size: int | None = None
    window_bits: int | None = None
    compression_level: int | None = None
    compression_method: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None

    def __post_init__(self) -> None:
        _compression(self)

    @classmethod
    def get_compression_type_string(cls, options: object) -> str:
        """Names the compression in any spelling of the options.

        Args:
            options: A TFRecordOptions, TensorFlow's own, a compression type or None.

        Returns:
            "GZIP", "ZLIB" or "".

        Raises:
            ArgumentError: The compression is unknown.

        Example:
            >>> rm.TFRecordOptions.get_compression_type_string(rm.TFRecordOptions("ZLIB"))
            'ZLIB'
        """
        return _compression(options).upper().removesuffix("NONE")


def _compression(options: Any) -> Compression:
    while hasattr(options, "compression_type"):  # ours or TensorFlow's, even nested
        options = options.compression_type
    if not options:
        return "none"
    if isinstance(options, str | int) and options in _TYPES:
        return _TYPES[options]
    raise ArgumentError(f'the compression must be "GZIP", "ZLIB", "" or None, not {options!r}')


def _encoding(options: Any) -> Encoding:
    compression = _compression(options)
    if compression == "none":
        return Encoding()

    def setting(name: str, default: int, *allowed: int) -> int:
        value = getattr(options, name, None)
        if value is not None and value not in allowed:
            raise ArgumentError(f"zlib has no {name} of {value!r}")
        return default if value is None else int(value)

    sizes = range(9, 16)
    bits = setting("window_bits", 0, *sizes, *(-b for b in sizes), *(b + 16 for b in sizes))
    if bits:  # as in zlib, this also chooses the container
        compression = "raw" if bits < 0 else "gzip" if bits > 15 else "zlib"
    setting("compression_method", 8, 8)
    return Encoding(
        compression,
        Tuning(
            setting("compression_level", -1, *range(-1, 10)),
            abs(bits) % 16 or 15,
            setting("mem_level", 9, *range(1, 10)),
            setting("compression_strategy", 0, *range(5)),
        ),
    )


class _OpenFile:
    """Apart from the writer, so that a finalizer can close it when the writer is collected."""

    def __init__(self, sink: Sink, encoder: RowEncoder, continued: File | None) -> None:
        self.sink, self.encoder, self._continued = sink, encoder, continued
        self.try_add = encoder.try_add
        self.buffer_bytes = _SMALL_BUFFER_BYTES
        encoder.set_try_limit(self.buffer_bytes)
        self.lock = threading.RLock()
        self.is_open = True
        self.is_inherited = self._is_draining = False
        _files.add(weakref.ref(self, _files.discard))
        _unclosed.add(self)

    def disown(self) -> None:
        """In a forked child, whose records would never reach the file."""
        self.is_inherited |= self.is_open
        self.is_open, self.lock = False, threading.RLock()
        self.encoder.set_try_limit(0)

    def drain(self, flush: bool, is_last: bool = False) -> None:
        with uninterrupted():  # so that a signal leaves a whole file with every record so far
            if not self.is_open:  # a handler has just closed it, with these records
                return
            if self._is_draining:
                raise RuntimeError("a writer was used again from inside its own write")
            self.encoder.set_try_limit(0)  # other threads must wait to learn if the file is open
            self.is_open = not is_last
            try:
                self._is_draining = True
                self.sink.write(self.encoder.take().frames().data)
                if flush:
                    self.sink.flush()
            except BaseException:  # more records after a hole would only hide it
                self.is_open = False
                self.sink.abort()
                raise
            finally:
                self._is_draining = False
            if self.is_open:
                # Large writes cost the kernel less, but a job may hold a thousand writers open.
                is_among_few = len(_unclosed) <= _FEW_WRITERS
                self.buffer_bytes = _LARGE_BUFFER_BYTES if is_among_few else _SMALL_BUFFER_BYTES
                self.encoder.set_try_limit(self.buffer_bytes)

    def close(self) -> None:
        with self.lock, uninterrupted():
            _unclosed.discard(self)
            if not self.is_open:
                return
            self.drain(flush=False, is_last=True)
            try:
                self.sink.finish(sync=False)
            finally:
                self.sink.abort()
        self._note_earlier_kinds()
        self.encoder.warn_of_mixed_kinds()

    def _note_earlier_kinds(self) -> None:
        """Only now is it known which features to look for in the records that were there."""
        old, tracker = self._continued, self.encoder.tracker
        # The records are safely written, so a failure to read them back must not suggest otherwise.
        with contextlib.suppress(OSError, RecmillError):
            if old and tracker.kinds and (file := old.storage.stat(old.path)):
                tracker.note(_first_kinds_in_file(file, tracker.kinds))


# Closed ones too: a thread may hold the lock of one at a fork, and the child needs it free.
_files: set[weakref.ref[_OpenFile]] = set()
_unclosed: weakref.WeakSet[_OpenFile] = weakref.WeakSet()


def _disown_all() -> None:
    for reference in list(_files):
        if file := reference():
            file.disown()


os.register_at_fork(after_in_child=_disown_all)


class TFRecordWriter:
    """Writes records to a file in place, as `tf.io.TFRecordWriter` does. Threads can share one.

    A crash leaves a cut file, which `rm.write` never does. At a URL, the file appears on `close`.

    Args:
        path: The file or URL. Its suffix means nothing.
        options: "GZIP", "ZLIB", a TFRecordOptions, or None for a plain file.
        append: Whether to check and continue an existing file, instead of replacing it. It keeps
            its own compression unless `options` names one.
        schema: Fixes how dicts are encoded, as in `encode_example`.
        storage_options: The arguments of a URL's fsspec file system, such as credentials.

    Raises:
        ArgumentError: The options are not valid.
        CorruptRecordError: The file to append to is damaged.
        OSError: The file cannot be written.

    Example:
        >>> with rm.TFRecordWriter("log.tfrecord", "GZIP") as writer:
        ...     writer.write({"step": 1})
        >>> with rm.TFRecordWriter("log.tfrecord", append=True) as writer:
        ...     writer.write({"step": 2})
        >>> [int(row["step"]) for row in rm.open("log.tfrecord")]
        [1, 2]
    """

    def __init__(
        self,
        path: PathLike,
        options: Any = None,
        append: bool = False,
        *,
        schema: SchemaLike | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        encoding = _encoding(options)
        fields = as_schema(schema)
        storage, self._path = locate(path, storage_options)
        found = storage.stat(self._path) if settings.flag("append", append) else None
        existing = found if found and found.size and not found.is_folder else None
        if existing:
            sink = continue_file(existing, encoding, is_chosen=options is not None)
        else:
            sink = encoding(storage.create(self._path))
        self._file = _OpenFile(
            sink, RowEncoder(fields, KindTracker() if existing else None), existing
        )
        self._finalizer = weakref.finalize(self, self._file.close)

    def write(self, record: BytesLike | str | Mapping[str, Any]) -> None:
        """Adds a record.

        Args:
            record: Anything bytes-like, text to store as UTF-8, or a dict to store as an Example.

        Raises:
            ArgumentError: The writer is closed, or an earlier write failed.
            SchemaError: A value of the dict cannot be stored, or does not fit the schema.

        Example:
            >>> with rm.TFRecordWriter("a.tfrecord") as writer:
            ...     writer.write(b"one")
            ...     writer.write("two")
            >>> list(rm.read_records("a.tfrecord"))
            [b'one', b'two']
        """
        file = self._file
        if file.try_add(record):  # the lock would cost as much as framing a small record
            return
        with file.lock:
            held = file.encoder.add(record) if file.is_open else 0
            if not file.is_open:  # a signal handler may have closed it just now
                raise self._closed()
            if held >= file.buffer_bytes:
                file.drain(flush=False)

    def flush(self) -> None:
        """Hands every record so far to the operating system, so that readers see it.

        Until `close`, a compressed file reads as cut after those records.

        Raises:
            ArgumentError: The writer is closed, or an earlier write failed.
            OSError: The records cannot be written.

        Example:
            >>> with rm.TFRecordWriter("a.tfrecord") as writer:
            ...     writer.write(b"one")
            ...     writer.flush()
            ...     print(list(rm.read_records("a.tfrecord")))
            [b'one']
        """
        with self._file.lock:
            if not self._file.is_open:
                raise self._closed()
            self._file.drain(flush=True)

    def close(self) -> None:
        """Completes the file, as leaving a `with` block does. Closing again does nothing.

        Raises:
            OSError: The last records cannot be written.

        Example:
            >>> writer = rm.TFRecordWriter("a.tfrecord")
            >>> writer.write(b"one")
            >>> writer.close()
            >>> list(rm.read_records("a.tfrecord"))
            [b'one']
        """
        if self._file.is_inherited:
            raise self._closed()
        self._file.close()
        self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _closed(self) -> ValueError:
        if self._file.is_inherited:
            return ArgumentError(
                "a writer cannot cross a fork; give each process a file of its own"
            )
        return ArgumentError(f"the writer of {self._path} is closed, or an earlier write failed")


def _first_kinds_in_file(file: File, names: Collection[str]) -> dict[str, str]:
    """Reads only until every name has been met, which is usually in the first record."""
    found: dict[str, str] = {}
    with closed_after(scan(file)) as chunks:
        for chunk in chunks:
            for records in (chunk.slice(0, 1), chunk):
                found = first_kinds(records.spans) | found
                if all(name in found for name in names):
                    return found
    return found
