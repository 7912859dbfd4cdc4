"""TFRecord frames found with no help from recmill."""

import struct

from wire import frames, header


def sound_frames(data):
    """The offset and payload of every frame whose CRCs pass, wherever it lies."""
    for at in range(len(data) - 15):
        (length,) = struct.unpack_from("<Q", data, at)
        if at + length + 16 <= len(data):
            payload = bytes(data[at + 12 : at + 12 + length])
            if data[at : at + 12] == header(length) and data.startswith(frames(payload), at):
                yield at, payload
