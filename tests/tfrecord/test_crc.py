import random
import threading
import time

import pytest
import wire

from recmill import _native


@pytest.fixture(params=_native.crc32c_paths())
def crc32c(request):
    _native.use_crc32c_path(request.param)
    yield _native.crc32c
    _native.use_crc32c_path(_native.crc32c_paths()[0])


def test_known_values(crc32c):
    assert [crc32c(data) for data in (b"", b"a", b"123456789")] == [0, 0xC1D04330, 0xE3069283]


def test_every_size_and_alignment_around_the_lanes(crc32c):
    data = random.Random(0).randbytes(20_000)
    sizes = [
        *range(1100),
        *(lanes + off for lanes in (768, 960, 6144, 7104, 12288) for off in (-1, 0, 1, 9)),
    ]
    for size in sizes:
        piece = memoryview(data)[size % 9 :][:size]
        assert crc32c(piece) == wire.crc32c(piece), size
        assert crc32c(piece[size // 3 :], crc32c(piece[: size // 3])) == wire.crc32c(piece)


def test_kernels_release_the_gil():
    """With switching turned off, another thread can run only if the kernel lets it."""
    import sys

    import numpy as np

    import recmill as rm
    from recmill.codec.decode import Decoder
    from recmill.codec.encode import ColumnEncoder
    from recmill.tfrecord.records import Records

    encoder = ColumnEncoder({"x": np.arange(200_000)})
    spans = encoder.encode(0, 200_000)
    framed, decoder = spans.frames(), Decoder({"x": rm.Fixed("int64")})
    calls = [
        lambda: _native.scan(framed, 0, 100),
        lambda: encoder.encode(0, 200_000),
        lambda: decoder.decode(Records(spans)),
        lambda: _native.Splicer([]).splice(spans),
    ]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        for call in calls:
            go, ran = threading.Event(), []
            other = threading.Thread(target=lambda go=go, ran=ran: (go.wait(), ran.append(True)))
            other.start()
            go.set()
            deadline = time.monotonic() + 20
            while not ran and time.monotonic() < deadline:
                call()
            assert ran
            other.join()
    finally:
        sys.setswitchinterval(interval)
