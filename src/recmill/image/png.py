"""PNG: its chunks are checked here, and Pillow's decoder is entered once, without the GIL.

Pillow's own reader skips the checksums of the pixel data, leaves missing rows black, takes cut
files if any code in the process has set LOAD_TRUNCATED_IMAGES, and loses the low bytes of colours.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from recmill import magic, settings
from recmill.errors import CorruptRecordError
from recmill.image.samples import as_colours
from recmill.tfrecord.deflate.wrappers import MOST_INFLATION

_HEADER = struct.Struct(
    ">4sIIBBxBB"
)  # name, width, height, depth, colour type, filter, interlacing
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}  # in a pixel
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
# For each number of bits in a pixel: a mode that Pillow can decode straight into an array, the raw
# mode that leaves the numbers as they are, and the bytes of a pixel there.
_MODES = {
    1: ("P", "P;1", 1),
    2: ("P", "P;2", 1),
    4: ("P", "P;4", 1),
    8: ("P", "P", 1),
    16: ("I;16B", "I;16B", 2),
    24: ("RGBX", "RGB", 4),
    32: ("RGBA", "RGBA", 4),
}
# The first row and column of each pass, and the steps between them.
_ONE_PASS = [(0, 0, 1, 1)]
_INTERLACED = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]


def size(data: bytes) -> tuple[int, int]:
    """The height and width."""
    if len(data) < 12 + _HEADER.size:
        raise CorruptRecordError(f"the PNG is cut: its {len(data)} bytes end in the header")
    name, width, height, depth, colour_type, filter_method, _ = _HEADER.unpack_from(data, 12)
    depths = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)}.get(colour_type, (8, 16))
    if name != b"IHDR" or colour_type not in _SAMPLES or depth not in depths or filter_method:
        raise CorruptRecordError("the PNG is damaged: it does not start with a valid header")
    return height, width


def decode(data: bytes, channels: int | None) -> tuple[NDArray[Any], bytes]:
    """The pixels, or without `channels` the stored numbers; and the EXIF data.

    As in TensorFlow, 16 bits lose their low byte, and alpha is dropped unblended.
    """
    chunks = _chunks(data)
    width, height, depth, colour_type = _HEADER.unpack_from(data, 12)[1:5]
    deflated = chunks.get(b"IDAT", b"")
    try:
        if width * height * depth * _SAMPLES[colour_type] > 8 * MOST_INFLATION * len(deflated):
            _check_length(data, deflated)  # which fails, before room is made for the pixels
        try:
            samples = _samples(data, deflated)
        except ValueError:
            _check_length(data, deflated)  # it may have the better explanation
            raise
        # A blank row may be a missing one. Interlacing fills either of the last two rows last.
        if len(samples) == 1 or not (samples[-1].any() and samples[-2].any()):
            _check_length(data, deflated)
    except (OSError, ValueError, OverflowError, zlib_ng.error) as error:
        raise CorruptRecordError(f"the PNG cannot be decoded ({error})") from None
    exif, clear = chunks.get(b"eXIf", b""), chunks.get(b"tRNS", b"")
    if channels is None:
        return samples[..., : _SAMPLES[colour_type]], exif
    if colour_type == _PALETTE:
        return _palette(chunks, channels).take(samples[..., 0], axis=0), exif
    pixels = (samples >> 8).astype(np.uint8) if depth == 16 else samples
    pixels = as_colours(pixels * (255 // (2**depth - 1)) if depth < 8 else pixels, channels)
    count = _SAMPLES[colour_type]
    if channels == 4 and colour_type in (_GREY, _RGB) and len(clear) >= 2 * count:
        colour = np.frombuffer(clear, ">u2", count) & (2**depth - 1)
        pixels[(samples[..., :count] == colour).all(axis=2), 3] = 0
    return pixels, exif


def _chunks(data: bytes) -> dict[bytes, bytes]:
    """What makes the picture, checked, and EXIF. Text, profiles and animation are left out."""
    parts: dict[bytes, list[memoryview]] = {}
    view, end, name = memoryview(data), len(magic.PNG), b""
    while name != b"IEND":
        start, name = end, data[end + 4 : end + 8]
        end += 12 + int.from_bytes(data[start : start + 4])
        if end > len(data):
            raise CorruptRecordError(f"the PNG is cut: its {len(data)} bytes lack its last chunk")
        if name == b"IHDR" and parts:
            raise CorruptRecordError("the PNG is damaged: it has two headers")
        if name in _PIXEL_CHUNKS or name == b"eXIf":
            if zlib_ng.crc32(view[start + 4 : end - 4]) == int.from_bytes(data[end - 4 : end]):
                parts.setdefault(name, []).append(view[start + 8 : end - 4])
            elif name in _PIXEL_CHUNKS:
                raise CorruptRecordError(f"the PNG is damaged: bad checksum at its byte {end - 4}")
    return {name: b"".join(pieces) for name, pieces in parts.items()}


def _samples(data: bytes, deflated: bytes) -> NDArray[Any]:
    """Height, width and the stored numbers. 8-bit RGB comes with a fourth that is 255."""
    pillow = settings.require("PIL.Image", "decoding PNG", "image")
    _, width, height, depth, colour_type, _, is_interlaced = _HEADER.unpack_from(data, 12)
    if (bits := depth * _SAMPLES[colour_type]) in _MODES:
        mode, raw_mode, pixel_bytes = _MODES[bits]
        samples: NDArray[Any] = np.zeros((height, width, pixel_bytes), np.uint8)
        picture = pillow.frombuffer(mode, (width, height), samples, "raw", mode, 0, 1)
        picture.frombytes(deflated, "zip", raw_mode, is_interlaced)
        if not picture.readonly:  # this Pillow made a copy to write to
            samples.ravel()[:] = np.frombuffer(picture.tobytes(), np.uint8)
        if depth == 16:
            samples = samples.view(">u2").astype(np.uint16)
    else:  # Pillow keeps one byte of each, and which one goes by the byte order that it is told
        mode = "RGB" if colour_type == _RGB else "RGBA"
        high, low = (
            np.asarray(pillow.frombytes(mode, (width, height), deflated, "zip", raw, is_interlaced))
            for raw in (f"{mode};16B", f"{mode};16L")
        )
        samples = high.astype(np.uint16) << 8 | low
    return samples


def _check_length(data: bytes, deflated: bytes) -> None:
    _, width, height, depth, colour_type, _, is_interlaced = _HEADER.unpack_from(data, 12)
    needed = 0
    for top, left, down, across in _INTERLACED if is_interlaced else _ONE_PASS:
        row_bits = len(range(left, width, across)) * depth * _SAMPLES[colour_type]
        needed += len(range(top, height, down)) * (1 + (row_bits + 7) // 8) if row_bits else 0
    found = len(zlib_ng.decompressobj().decompress(deflated, needed))
    if found < needed:
        raise CorruptRecordError(f"the PNG is cut: it has {found} of {needed} bytes of pixels")


def _palette(chunks: dict[bytes, bytes], channels: int) -> NDArray[np.uint8]:
    """A colour for each of the 256 indices. Those that the file leaves out are black."""
    if b"PLTE" not in chunks:
        raise CorruptRecordError("the PNG is damaged: it lacks its palette")
    colours = np.frombuffer(chunks[b"PLTE"][:768].ljust(768, b"\0"), np.uint8).reshape(1, 256, 3)
    alpha = np.frombuffer(chunks.get(b"tRNS", b"")[:256].ljust(256, b"\xff"), np.uint8)
    return as_colours(np.dstack([colours, alpha[None]]), channels).reshape(256, channels)
