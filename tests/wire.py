"""TFRecord frames and protobuf messages built by hand, independently of recmill."""

import struct

import numpy as np

import recmill as rm


def _crc_table():
    for crc in range(256):
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        yield crc


_TABLE = list(_crc_table())


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _TABLE[(crc ^ byte) & 255]
    return crc ^ 0xFFFFFFFF


def masked(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def header(length):
    return struct.pack("<Q", length) + masked(struct.pack("<Q", length))


def frames(*payloads):
    return b"".join(header(len(payload)) + payload + masked(payload) for payload in payloads)


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    body = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def ints(*values):
    return field(3, field(1, *map(varint, values)) if values else b"")


def floats(*values):
    return field(2, field(1, struct.pack(f"<{len(values)}f", *values)) if values else b"")


def strings(*values):
    return field(1, *(field(1, value) for value in values))


def entry(key, feature):
    return field(1, field(1, key.encode() if isinstance(key, str) else key), field(2, feature))


def example(**features):
    return field(1, *(entry(key, feature) for key, feature in features.items()))


def feature_lists(**lists):
    steps = {key: b"".join(field(1, step) for step in steps) for key, steps in lists.items()}
    return field(2, *(entry(key, value) for key, value in steps.items()))


def plain(value):
    """Batches, rows and columns as plain Python, to compare with ==."""
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | rm.Ragged) or (
        isinstance(value, np.ndarray) and value.dtype == object and value.ndim
    ):
        return [plain(each) for each in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def tree(folder):
    """Everything under a folder, hidden or not, with the files' bytes."""
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }
