"""TFRecord frames made and found with no help from recmill."""

import struct

import numpy as np


def _table():
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ (0x82F63B78 * (table & 1))
    return table.tolist()


_TABLE = _table()


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (((crc >> 15) | (crc << 17)) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))


def frame(payload):
    return header(len(payload)) + payload + masked_crc(payload)


def sound_frames(data):
    """The offset and payload of every frame whose CRCs pass, wherever it lies."""
    for at in range(len(data) - 15):
        (length,) = struct.unpack_from("<Q", data, at)
        if at + length + 16 <= len(data):
            payload = bytes(data[at + 12 : at + 12 + length])
            if data[at : at + 12] == header(length) and data.startswith(frame(payload), at):
                yield at, payload
