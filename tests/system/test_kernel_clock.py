"""The clock from which the benchmarks work out a job's serial share."""

import threading
import time

from recmill import _native

DATA = bytes(8 << 20)


def test_it_counts_kernels_only_while_on_and_for_each_thread():
    before, own = _native.kernel_ns(), _native.kernel_ns(this_thread=True)
    _native.crc32c(DATA)
    assert _native.kernel_ns() == before
    started = time.process_time_ns()
    _native.time_kernels(True)
    try:
        (thread := threading.Thread(target=_native.crc32c, args=[DATA])).start()
        thread.join()
    finally:
        _native.time_kernels(False)
    assert 0 < _native.kernel_ns() - before <= time.process_time_ns() - started
    assert _native.kernel_ns(this_thread=True) == own
