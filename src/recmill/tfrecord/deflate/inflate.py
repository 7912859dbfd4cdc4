"""Reading gzip, zlib and bare deflate."""

from contextlib import closing, suppress
from typing import Any

from zlib_ng import zlib_ng

from recmill import _native, magic
from recmill.aliases import Stream
from recmill.storage.protocol import File
from recmill.tfrecord.deflate.ahead import inflate_ahead
from recmill.tfrecord.deflate.matches import MatchLog
from recmill.tfrecord.deflate.members import NotPlainlySoundError
from recmill.tfrecord.deflate.sound import COMPRESSED_BLOCK_BYTES, inflate_sound, read_compressed
from recmill.tfrecord.deflate.wrappers import GZIP, LAST_BLOCK, MOST_INFLATION, RAW, Wrapper
from recmill.tfrecord.streams import (
    Block,
    BrokenStreamError,
    ByteStream,
    InflatedStream,
    inflated_block_bytes,
)


def is_start(wrapper: Wrapper, head: bytes) -> bool:
    """Whether a file that starts so is wrapped in this way."""
    if wrapper is GZIP:
        return len(head) >= 2 and magic.GZIP.startswith(head[:3])
    start = inflate_start(wrapper, head, 12)
    holds_record = _native.header_length(start or b"") is not None
    if wrapper is RAW:
        return holds_record or head == LAST_BLOCK
    # The zlib header is only two bytes, and some text starts with them.
    is_prose = head[:2] == b"x^" and magic.is_text(head)
    has_header = start is not None and len(head) >= 2 and head[0] == 0x78
    return holds_record or (has_header and not is_prose)


def inflate_start(wrapper: Wrapper, head: bytes, size: int) -> bytes | None:
    """The first bytes that a file holds, unless its start does not inflate."""
    try:
        return bytes(zlib_ng.decompressobj(wrapper.window_bits).decompress(head, size))
    except zlib_ng.error:
        return None


def open_inflated(
    wrapper: Wrapper, file: File, start: int, stop: int | None, log: MatchLog | None = None
) -> ByteStream:
    """Starts reading a range of the inflated bytes. Their matches go to `log`."""
    # After the kernel has given up, a pipe could not start again.
    blocks = _inflate_with_zlib(file, wrapper) if file.is_pipe else _inflate(file, wrapper, log)
    if file.size > COMPRESSED_BLOCK_BYTES:
        blocks = inflate_ahead(blocks)
    return InflatedStream(blocks, start, MOST_INFLATION * file.size if stop is None else stop)


def _inflate(file: File, wrapper: Wrapper, log: MatchLog | None) -> Stream[Block]:
    """If the kernel gives up, zlib-ng starts again: it can say what is wrong, and where."""
    delivered = 0
    with suppress(NotPlainlySoundError), closing(inflate_sound(file, wrapper, log)) as blocks:
        for block in blocks:
            delivered += len(block)
            yield block
        return
    with closing(_inflate_with_zlib(file, wrapper)) as again:
        for inflated in again:
            yield inflated[delivered:]
            delivered = max(0, delivered - len(inflated))


def _inflate_with_zlib(file: File, wrapper: Wrapper) -> Stream[bytes]:
    inflater, offset = None, 0
    with closing(read_compressed(file)) as stored:
        for block in stored:
            data: bytes | memoryview = block
            is_full = False  # the inflater may hold more output even when it has no input left
            while data or is_full:
                is_new = inflater is None or inflater.eof
                if inflater is None or inflater.eof:
                    inflater = zlib_ng.decompressobj(wrapper.window_bits)
                before, most = inflater.copy(), inflated_block_bytes()
                try:
                    inflated = inflater.decompress(data, most)
                except zlib_ng.error as error:
                    yield (rescued := inflate_up_to_fault(before, data)[0])
                    reason = str(error).rpartition(": ")[2]
                    if is_new and not rescued and (offset or len(data) < len(block)):
                        reason = "other bytes follow its end"
                    cause = f"the {wrapper.name} stream is damaged ({reason})"
                    raise BrokenStreamError(cause) from None
                del before
                yield inflated
                is_full = len(inflated) == most and not inflater.eof
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            offset += len(block)
    if inflater and not inflater.eof:
        raise BrokenStreamError(f"the file is cut: its {wrapper.name} stream has no end")


def inflate_up_to_fault(inflater: Any, data: bytes | memoryview) -> tuple[bytes, int]:
    """What inflates before the fault in `data`, and where the fault is."""
    # A call that fails returns nothing, so close in on the fault with ever smaller steps.
    pieces, at = [], 0
    for step in (4096, 64, 1):
        while at < len(data):
            trial = inflater.copy()
            try:
                pieces.append(trial.decompress(data[at : at + step]))
            except zlib_ng.error:
                break
            inflater, at = trial, at + step
    return b"".join(pieces), at
