"""What the tests of recmill's inflater share."""

import zlib

import numpy as np

from recmill.storage.local import LOCAL
from recmill.tfrecord.streams import BrokenStreamError


def text(size, seed=0):
    words = np.random.default_rng(seed).integers(3000, size=size // 4 + 1).tolist()
    return b"".join(b"w%d, " % word for word in words)[:size]


def deflate(parts, bits=31, level=6, strategy=0, flush=zlib.Z_NO_FLUSH, memory=8):
    deflater = zlib.compressobj(level, zlib.DEFLATED, bits, memory, strategy)
    flushed = (deflater.compress(part) + deflater.flush(flush) for part in parts)
    return b"".join(flushed) + deflater.flush()


def store(folder, data):
    (folder / "file").write_bytes(data)
    return LOCAL.stat(str(folder / "file"))


def outcome(blocks):
    found = []
    try:
        for block in blocks:
            found.append(bytes(block))
    except BrokenStreamError as error:
        return b"".join(found), str(error)
    return b"".join(found), None
