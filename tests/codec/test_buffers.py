"""The memory that kernels fill."""

import pytest

from recmill import _native

MIB = 1 << 20
FREED_ON_THREADS = """
import threading
from recmill import _native
def resident():
    return int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) >> 10
def fill():
    held = []
    for _ in range(12):
        held.append(_native.allocate(2 << 20))
        held[-1][:] = 1
        kept.append(_native.allocate(9000))
    together.wait()
kept, together, before = [], threading.Barrier(16), resident()
bytes(bytearray(30 << 20))  # from then on, glibc takes smaller blocks from its heaps
threads = [threading.Thread(target=fill) for _ in range(16)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(resident() - before)
"""


@pytest.mark.parametrize("size", [1, MIB // 4 + 1, MIB, 2 * MIB, 2 * MIB + 1, 32 * MIB + 1])
def test_buffers_are_aligned_and_do_not_overlap(size):
    buffers = [_native.allocate(size) for _ in range(5)]
    for number, buffer in enumerate(buffers):
        buffer[:] = number
    for number, buffer in enumerate(buffers):
        assert (len(buffer), buffer.min(), buffer.max()) == (size, number, number)
        assert buffer.ctypes.data % (64 if size <= MIB else 2 * MIB) == 0


def test_what_the_pool_cannot_hold_goes_back_to_the_system(python):
    assert int(python(FREED_ON_THREADS)) < 96 + 30
