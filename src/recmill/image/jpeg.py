"""The JPEGs that the kernel declines, through libjpeg-turbo as simplejpeg wraps it.

libjpeg fills what it cannot read with grey and only warns, so here its warnings are errors.
Harmless quirks draw warnings too, and hide any later one: those are removed, not ignored.
"""

import io
import math
import re
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recmill import _native, settings
from recmill.codec.media import JPEG_FRAME_MARKERS, JPEG_SCAN, jpeg_segments
from recmill.errors import CorruptRecordError, warn

Shape = tuple[int, int, int]

_SEQUENTIAL, _JFIF, _EXIF, _PROFILE, _ADOBE = (0xC0, 0xC1), 0xE0, 0xE1, 0xE2, 0xEE
_PROGRESSIVE = 0xC2
# In a Huffman code each block takes a bit, and the finest channel's covers at most 256 pixels.
_MOST_PIXELS_PER_BYTE = 2048
_UNUSED_BYTES = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_READ_AHEAD_BYTES = 10  # the decoder's bit buffer, and a last code or two that look like filler
_WIPE_BYTES = 16  # so many equal bytes in a scan with leftovers are taken for a wipe
_MOST_TRIALS = 64
_COLOURS = {1: "GRAY", 3: "RGB", 4: "RGBA"}


def library() -> Any:
    """simplejpeg, or an error that says how to install it."""
    return settings.require("simplejpeg", "decoding JPEG", "image")


def has_library() -> bool:
    """Whether `library` has been imported."""
    return sys.modules.get("simplejpeg") is not None


def decode(
    data: bytes, size: tuple[int, int], channels: int | None, strict: bool
) -> NDArray[np.uint8]:
    """The pixels of a JPEG whose size is known. Without `channels`, grey stays grey."""
    if strict and math.prod(size) > _MOST_PIXELS_PER_BYTE * len(data) and _is_huffman_coded(data):
        raise _cut_or_damaged(f"{len(data)} bytes cannot hold {size[0]}x{size[1]} pixels")
    shape = *size, channels or (1 if _components(data) == 1 else 3)
    if isinstance(outcome := _attempt(data, shape), str):
        outcome = _attempt(data := _without_quirks(data), shape)
    if not isinstance(problem := outcome, str):
        return problem
    if "subsampling" in problem:
        return _decode_odd_sampling(data, shape[2])
    if isinstance(pixels := _attempt(data, shape, strict=False), str):
        raise CorruptRecordError(f"the JPEG cannot be decoded ({problem})")
    if _ends_in_padding(data, problem):
        return pixels
    if _has_only_leftovers(data, shape, problem):
        warn("a JPEG has leftover bytes after complete pixel data, which were passed over")
    elif strict:
        raise _cut_or_damaged(problem)
    else:
        warn(f"a JPEG is cut or damaged ({problem}), so part of it may be grey or wrong")
    return pixels


def exif(data: bytes) -> bytes:
    """The EXIF data, which may be empty."""
    bodies = (data[at + 4 : end] for marker, at, end in jpeg_segments(data) if marker == _EXIF)
    return next((body for body in bodies if body.startswith(b"Exif\0\0")), b"")


def _attempt(data: bytes, shape: Shape, strict: bool = True) -> NDArray[np.uint8] | str:
    """The pixels, or the library's first complaint."""
    pooled = _native.allocate(math.prod(shape))
    try:
        pixels: NDArray[np.uint8] = library().decode_jpeg(
            data, _COLOURS[shape[2]], buffer=pooled, strict=strict
        )
    except ValueError as error:
        return re.sub(r"^\w+\(\): ", "", str(error))
    return pixels


def _cut_or_damaged(problem: str) -> CorruptRecordError:
    return CorruptRecordError(
        f"the JPEG is cut or damaged ({problem}); Decode(strict=False) takes what can be read"
    )


def _is_huffman_coded(data: bytes) -> bool:
    return any(marker in (*_SEQUENTIAL, _PROGRESSIVE) for marker, _, _ in jpeg_segments(data))


def _components(data: bytes) -> int:
    frames = (at for marker, at, _ in jpeg_segments(data) if marker in JPEG_FRAME_MARKERS)
    return next((int.from_bytes(data[at + 9 : at + 10]) for at in frames), 0)


def _without_quirks(data: bytes) -> bytes:
    """The same picture, without its profile, stray bytes between segments, or wrong values."""
    parts, is_sequential = [data[:2]], False
    for marker, start, end in jpeg_segments(data):
        segment = data[start:end]
        is_sequential |= marker in _SEQUENTIAL
        if marker == _JFIF and segment[4:9] == b"JFIF\0" and len(segment) > 9:
            segment = segment[:9] + b"\1" + segment[10:]  # the major version
        elif marker == _ADOBE and segment[4:9] == b"Adobe" and segment[15:16] > b"\0":
            # libjpeg takes any transform but 0 for YCbCr, or for YCCK, after a warning.
            segment = segment[:15] + (b"\2" if _components(data) == 4 else b"\1") + segment[16:]
        elif marker == JPEG_SCAN and is_sequential:
            segment = segment[:-3] + b"\0\x3f\0"  # all coefficients, all bits
        if marker != _PROFILE:
            parts.append(segment)
    return b"".join([*parts, data[end:]])


def _ends_in_padding(data: bytes, problem: str) -> bool:
    """Whether all that the decoder did not need is filler, such as cameras write."""
    unused = _UNUSED_BYTES.search(problem)
    if not unused or unused[2] != "d9":
        return False
    body = data[: data.rfind(b"\xff\xd9")]
    filler = len(body) - len(body.rstrip(body[-1:]))
    # A longer run was in part decoded as pixels: the file's end was wiped, not padded.
    return 0 <= filler - int(unused[1]) <= _READ_AHEAD_BYTES


def _has_only_leftovers(data: bytes, shape: Shape, problem: str) -> bool:
    """Whether the scans are whole, once the bytes that the decoder did not need are taken out.

    Damage can end a scan early too. That shows as a wipe, or in how the scan ends.
    """
    if (
        not _UNUSED_BYTES.search(problem)
        or (is_complete := _native.jpeg_is_complete(data)) is False
    ):
        return False
    *_, (_, _, scan) = jpeg_segments(data)
    trimmed = _without_leftovers(data, scan, shape, problem)
    if trimmed is None and not is_complete:
        return False
    used = (trimmed or data)[scan:].partition(b"\xff\xd9")[0]
    values = np.frombuffer(used, np.uint8)
    changes = np.flatnonzero(values[1:] != values[:-1])
    return bool(np.diff(changes, prepend=-1, append=len(used) - 1).max() < _WIPE_BYTES)


def _without_leftovers(data: bytes, start: int, shape: Shape, problem: str) -> bytes | None:
    """A file that draws no complaint, if there is one. libjpeg names a marker but not its place."""
    for _ in range(_MOST_TRIALS):
        if not (unused := _UNUSED_BYTES.search(problem)):
            break
        if (at := data.find(bytes([0xFF, int(unused[2], 16)]), start)) < 0:
            break
        cut, start = max(at - int(unused[1]), start), at + 2
        if not isinstance(outcome := _attempt(trimmed := data[:cut] + data[at:], shape), str):
            return trimmed
        if _UNUSED_BYTES.search(outcome):  # or else these bytes were needed
            data, start, problem = trimmed, cut + 2, outcome
    return None


def _decode_odd_sampling(data: bytes, channels: int) -> NDArray[np.uint8]:
    """simplejpeg takes only the named sampling factors. Pillow takes all, but hides warnings."""
    *_, (_, _, scan) = jpeg_segments(data)
    if data.find(b"\xff\xd9", scan) < 0:
        raise CorruptRecordError("the JPEG is cut: it has no end marker")
    plugin = settings.require("PIL.JpegImagePlugin", "decoding this JPEG", "image")
    try:
        picture = plugin.JpegImageFile(io.BytesIO(data))
        pixels = np.asarray(picture.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels]))
    except (OSError, SyntaxError, ValueError) as error:
        raise CorruptRecordError(f"the JPEG cannot be decoded ({error})") from None
    return np.atleast_3d(pixels)
