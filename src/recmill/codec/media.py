"""Telling from its first bytes what a byte string holds."""

import codecs
import re
import struct

IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "WebP", "BMP")

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff[\xc0-\xfe]",
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "GIF": rb"GIF8[79]a",
    "WebP": rb"RIFF....WEBP",
    "BMP": rb"BM....\0\0\0\0....[\x28\x38\x6c\x7c]\0\0\0",
    "TIFF": rb"II\*\0\x08\0\0\0|MM\0\*\0\0\0\x08",
    "WAV": rb"RIFF....WAVE",
    "FLAC": rb"fLaC[\0\x80]",
    "Ogg": rb"OggS\0",
    "MP4": rb"\0\0\0.ftyp",
    "NumPy": rb"\x93NUMPY",
    "gzip": rb"\x1f\x8b\x08",
}
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), start) for name, start in _SIGNATURES.items()),
    re.DOTALL,
)
_NEVER_IN_TEXT = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_TEXT_SAMPLE_BYTES = 4096
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def content_of(value: bytes) -> str:
    """The name of a file format, or "text" or "binary"."""
    if match := _SIGNATURE.match(value):
        return str(match.lastgroup)
    start = value[:_TEXT_SAMPLE_BYTES]
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) == len(value))
    except UnicodeDecodeError:
        return "binary"
    return "binary" if _NEVER_IN_TEXT.search(start) else "text"


def image_size(value: bytes) -> tuple[int, int] | None:
    """The width and height that an encoded image's header claims."""
    size: tuple[int, ...] | None = None
    try:
        match content_of(value):
            case "JPEG":
                size = _jpeg_size(value)
            case "PNG":
                size = struct.unpack_from(">II", value, 16)
            case "GIF":
                size = struct.unpack_from("<HH", value, 6)
            case "BMP":
                size = struct.unpack_from("<ii", value, 18)
            case "WebP":
                size = _webp_size(value)
    except struct.error:
        return None
    return (abs(size[0]), abs(size[1])) if size and all(size) else None


def _jpeg_size(value: bytes) -> tuple[int, ...] | None:
    at = 2
    for _ in range(1000):
        lead, marker, length = struct.unpack_from(">BBH", value, at)
        if lead != 0xFF:
            break
        if marker in _JPEG_FRAME_MARKERS:
            return struct.unpack_from(">HH", value, at + 5)[::-1]
        at += 1 if marker == 0xFF else 2 + length
    return None


def _webp_size(value: bytes) -> tuple[int, ...]:
    if value[12:16] == b"VP8X":
        sizes = struct.unpack_from("3s3s", value, 24)
        return tuple(int.from_bytes(size, "little") + 1 for size in sizes)
    if value[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", value, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(size & 0x3FFF for size in struct.unpack_from("<HH", value, 26))
